"""The lasso by scikit-learn's LARS, finished by an active-set method.

LARS has absolute tolerances and takes one column at a time, so it strays on ties, dependent
columns and mixed units. Where it was right, the finish costs one factorisation.
"""

import math

import numpy as np
from scipy import linalg

from posterity.models.penalised.base import DEPENDENT, Slopes
from posterity.models.penalised.convergence_warnings import quiet
from posterity.models.penalised.convex import PenaltyPath
from posterity.numerics.arrays import Array

_ROUNDING = 1e-13


class LassoPath(PenaltyPath):
    def __init__(self, slopes: Slopes) -> None:
        super().__init__(slopes)
        self._top = 2 * float(np.abs(slopes.y @ slopes.x).max(initial=0))
        self._reached, self._knots, self._corners = math.inf, np.empty(0), np.empty(0)

    def at(self, penalty: float) -> Array:
        slopes = self.slopes
        if penalty >= self._top:
            return np.zeros(slopes.width)
        # Too small to matter, but it still picks the shortest of several perfect fits.
        penalty = max(penalty, 1e-40 * np.linalg.norm(slopes.y) * slopes.lengths.min())
        start = self._lars(penalty) * slopes.lengths
        rates = penalty / 2 / slopes.lengths
        return np.asarray(_finished(slopes.unit, slopes.y, rates, start) / slopes.lengths)

    def _lars(self, penalty: float) -> Array:
        if penalty < self._reached:
            # One penalty needs only the path so far. A second means that more will follow.
            self._follow(penalty if self._reached == math.inf else 0.0)
        position = np.interp(-penalty, -self._knots, np.arange(len(self._knots)))
        before, after = self._corners[math.floor(position)], self._corners[math.ceil(position)]
        return np.asarray(before + position % 1 * (after - before))

    def _follow(self, penalty: float) -> None:
        from sklearn.linear_model import lars_path

        slopes, rows = self.slopes, len(self.slopes.y)
        x_unit, y_unit = slopes.lengths.min(), np.linalg.norm(slopes.y) / rows
        to_penalty = 2 * rows * x_unit * y_unit
        with quiet, np.errstate(all="ignore"):
            alphas, _, corners = lars_path(
                slopes.x / x_unit,
                slopes.y / y_unit,
                method="lasso",
                alpha_min=penalty / to_penalty,
                max_iter=4 * min(slopes.x.shape),
            )
        self._knots = np.minimum.accumulate(np.nan_to_num(alphas)) * to_penalty
        self._reached, self._corners = penalty, corners.T * (y_unit / x_unit)

    def size(self, weights: Array) -> float:
        return float(np.abs(weights).sum())

    def span(self) -> tuple[float, float]:
        shortest = np.linalg.norm(self.slopes.y) * self.slopes.lengths.min()
        return self._top, 1e-4 * min(self._top, float(shortest))

    def enough(self, bound: float) -> float:
        return self._top

    def freedom(self, penalty: float, weights: Array) -> float:
        return float(np.count_nonzero(weights))

    def imbalance(self, penalty: float, weights: Array, correlations: Array) -> Array:
        held = np.maximum(np.abs(correlations) - penalty / 2, 0)
        return np.where(weights == 0, held, np.abs(correlations - penalty / 2 * np.sign(weights)))


def _finished(x: Array, y: Array, rates: Array, start: Array) -> Array:
    """Minimise ‖y − xv‖²/2 + Σ rates·|v| over unit columns. The active ones stay independent."""
    v = _usable(x, y, rates, start)
    signs = np.sign(v)
    for _ in range(100 + 20 * min(x.shape)):
        active = np.flatnonzero(signs)
        q, r = np.linalg.qr(x[:, active])
        held_back = linalg.solve_triangular(r, (rates * signs)[active], trans="T")
        target = linalg.solve_triangular(r, y @ q - held_back)
        if (target * signs[active] <= 0).any():
            _step_to_a_zero(v, signs, active, target - v[active])
            continue
        v[active] = target
        # The residual's two parts are kept apart, so that a tiny penalty is not lost in rounding.
        correlations = (y - q @ (y @ q)) @ x
        correlations[np.abs(correlations) < _ROUNDING * np.linalg.norm(y)] = 0
        correlations += q @ held_back @ x
        excess = np.abs(correlations) - rates * (1 + 1e-10) - _ROUNDING * np.linalg.norm(held_back)
        excess[active] = 0
        if excess[new := excess.argmax()] <= 0:
            break
        signs[new], inside = np.sign(correlations[new]), x[:, new] @ q
        if np.linalg.norm(x[:, new] - q @ inside) < DEPENDENT:
            # The same fit comes cheaper with the new column in place of an active one.
            direction = -signs[new] * linalg.solve_triangular(r, inside)
            direction[np.abs(direction) < DEPENDENT] = 0
            if not (direction * signs[active] < 0).any():
                break
            v[new] = signs[new] * _step_to_a_zero(v, signs, active, direction)
    return v


def _usable(x: Array, y: Array, rates: Array, start: Array) -> Array:
    """`start` on independent columns, or zeros if those are better."""
    v = np.zeros(len(start))
    with np.errstate(all="ignore"):
        cost = np.sum((y - x @ start) ** 2) + 2 * rates @ np.abs(start)
    if cost < y @ y:
        active = np.flatnonzero(start)
        r, order = linalg.qr(x[:, active], mode="r", pivoting=True)
        kept = active[order[: np.count_nonzero(np.abs(np.diag(r)) > DEPENDENT)]]
        v[kept] = start[kept]
    return v


def _step_to_a_zero(v: Array, signs: Array, active: Array, direction: Array) -> float:
    """Move until an active weight reaches 0, and drop it. Returns the step's length."""
    with np.errstate(all="ignore"):
        room = np.where(direction * signs[active] < 0, np.abs(v[active] / direction), np.inf)
    room[(v[active] == 0) & (direction == 0)] = 0
    first = room.argmin()
    v[active] += room[first] * direction
    v[active[first]] = signs[active[first]] = 0
    return float(room[first])
