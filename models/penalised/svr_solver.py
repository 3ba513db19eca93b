"""Minimise ‖w‖²/2 + cost·Σ max(0, |y − f(x)| − epsilon), and measure the duality gap."""

import math

import numpy as np
from scipy import linalg

from posterity.models.penalised.convergence_warnings import quiet
from posterity.models.penalised.scaled_svd import decomposed
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_CELLS = 2**20
_NEWTON_STEPS = 150
_SIDES = np.array([[1.0], [-1.0]])


def radial_sum(x: Array, centres: Array, weights: Array) -> Array:
    """Σₘ weightsₘ·exp(−‖x − centresₘ‖²/2) for each row of `x`."""
    from scipy.spatial.distance import cdist

    total = np.zeros(len(x))
    for rows in blocks(len(x), _CELLS // max(len(centres), 1)):
        total[rows] = np.exp(-cdist(x[rows], centres, "sqeuclidean") / 2) @ weights
    return total


@struct
class Tube:
    """`x` is centred, and `y` is centred and of about unit size."""

    x: Array
    y: Array
    cost: float
    epsilon: float

    def radial(self) -> tuple[Array, float, float]:
        """Each row's weight, the intercept and the gap, by libsvm."""
        from sklearn.svm import SVR

        steps = max(2_000_000, 200 * len(self.y))
        solver = SVR(gamma=0.5, C=self.cost, epsilon=self.epsilon, tol=1e-8, max_iter=steps)
        with quiet:
            found = solver.fit(self.x, self.y)
        duals, intercept = np.zeros(len(self.y)), float(found.intercept_[0])
        duals[found.support_] = found.dual_coef_.ravel()
        f = radial_sum(self.x, self.x[duals != 0], duals[duals != 0])
        square = float(duals @ f)
        return duals, intercept, self._gap(f + intercept, square, duals, square)

    def _gap(self, f: Array, square: float, duals: Array, dual_square: float) -> float:
        """The relative duality gap."""
        primal = square / 2 + self.cost * np.maximum(np.abs(self.y - f) - self.epsilon, 0).sum()
        dual = self.y @ duals - self.epsilon * np.abs(duals).sum() - dual_square / 2
        # An objective near 0, as when the tube holds every row, is measured against one row's loss.
        return float(abs(primal - dual) / (primal + 1e-2 * self.cost))

    def _linear_gap(self, slopes: Array, intercept: float, duals: Array) -> float:
        implied = duals @ self.x
        # In a column of huge numbers this sum cancels, and leaves rounding that is no gap.
        rounding = 1e-12 * np.abs(duals) @ np.abs(self.x)
        implied = np.where(np.abs(implied - slopes) <= rounding, slopes, implied)
        f = self.x @ slopes + intercept
        return self._gap(f, float(slopes @ slopes), duals, float(implied @ implied))

    def linear(self) -> tuple[Array, float, float]:
        """The slopes, the intercept and the gap, by Mehrotra's interior-point method.

        Its objective is divided by the cost, and a step is linear in the rows. libsvm would hold
        the kernel in single precision, and crawl on long tables and raw units.
        """
        # A rotation keeps ‖w‖, and leaves out the directions that no row can see.
        axes, lengths, _ = decomposed(self.x, self.y)
        lengths = np.append(lengths, math.sqrt(len(self.y)))
        design = np.column_stack([self.x @ axes, np.ones(len(self.y))]) / lengths
        curvature = np.append(lengths[:-1] ** -2, 0) / self.cost
        u = np.zeros(len(lengths))
        # For each side of the tube: the room to it and the excess past it, then their multipliers.
        excess = np.maximum(_SIDES * self.y - self.epsilon, 0) + 1
        room = self.epsilon + excess - _SIDES * self.y
        state = np.array([[room, excess], np.full((2, *room.shape), 0.5)])
        best = np.zeros(len(axes)), 0.0, math.inf
        for _ in range(_NEWTON_STEPS):
            slopes, intercept = axes @ (u / lengths)[:-1], float(u[-1] / lengths[-1])
            duals = self.cost * (_SIDES * state[1, 0]).sum(axis=0)
            if (gap := self._linear_gap(slopes, intercept, duals)) < best[2]:
                best = slopes, intercept, gap
            if best[2] < 1e-12 or not np.mean(state[0] * state[1]) > 1e-18:
                break
            u, state = _newton_step(design, curvature, u, state)
        return best


def _newton_step(design: Array, curvature: Array, u: Array, state: Array) -> tuple[Array, Array]:
    values, multipliers = state
    stiffness = 1 / (values / multipliers).sum(axis=0)
    weighted = np.sqrt(stiffness.sum(axis=0))[:, None] * design
    root = np.linalg.qr(np.vstack([weighted, np.diag(np.sqrt(curvature))]), mode="r")

    def towards(change: Array) -> tuple[Array, Array, float]:
        """The direction that changes each value·multiplier by `change`, and how far it can go."""
        push = stiffness * (change[0] / multipliers[0] - change[1] / multipliers[1])
        descent = (_SIDES * (multipliers[0] + push)).sum(axis=0) @ design - curvature * u
        du = linalg.cho_solve((root, False), descent, check_finite=False)
        first = push - stiffness * _SIDES * (design @ du)
        both = np.array([first, -first])
        move = np.array([(change - values * both) / multipliers, both])
        return du, move, 1 / max(float((-move / state).max()), 1)

    products = values * multipliers
    _, move, reach = towards(-products)
    centring = (np.prod(state + reach * move, axis=0).mean() / products.mean()) ** 3
    du, move, reach = towards(centring * products.mean() - products - move[0] * move[1])
    return u + 0.99 * reach * du, state + 0.99 * reach * move
