"""Climb a density by Newton's method, to a mode and the Gaussian that fits there."""

import math
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density, Kinks
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner
from posterity.densities.trail import Trail
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import solve_lower
from posterity.numerics.newton import Iterate, Step, ascend
from posterity.numerics.roots import cholesky_from_root
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint

_NEWTON_STEPS = 60
CONVERGED_STEP = 1e-3  # in posterior sds. That step is still taken, which squares the error
_LEAST_CURVATURE = 1e-8  # below this share of the diagonal, differences are rounding noise
_HESSIANS_AT_THE_MODE = 4
_PLAUSIBLE_DROP = 0.005, 50.0  # one sd from the mode, a Gaussian's log density is 0.5 lower
_CLOSE = 0.01  # in posterior sds
_MANY = 100  # parameters, past which eigenvectors cost far more than Cholesky factors


@struct
class Mode:
    """Where a search ended. `laplace` is the Gaussian there if `definite`, else only a guess."""

    laplace: DensePreconditioner
    value: float
    last_step: float
    definite: bool
    search: Check | None = None
    """On the largest of several modes: whether the search went on until it found no more."""
    tolerance: float = CONVERGED_STEP

    @property
    def converged(self) -> bool:
        return self.last_step <= self.tolerance

    @property
    def log_mass(self) -> float:
        """Laplace's approximation to the integral of the density around the mode."""
        size = len(self.laplace.shift)
        return self.value + size / 2 * math.log(2 * math.pi) + self.laplace.log_volume

    def check(self) -> Check:
        advice = (
            "The search found no mode: the posterior may be a funnel, or improper. "
            "Use method 'nuts', or give firmer priors."
        )
        return Check.at_most("last step to the mode", self.last_step, self.tolerance, advice)


def newton(
    density: Density,
    start: DensePreconditioner,
    *,
    point_only: bool = False,
    trail: Trail | None = None,
    steps: int = _NEWTON_STEPS,
) -> Mode:
    """Climb to a mode. Unless only the point is wanted, take Hessians there until they agree."""

    def evaluate(point: Array) -> tuple[float, Array]:
        value, gradient = density.value_and_gradient(point)
        return value if np.isfinite(gradient).all() else math.nan, gradient

    solver, kinked = _WhitenedSteps(density, start.axes, trail), density.kinks is not None
    at = Iterate(start.shift, *density.value_and_gradient(start.shift))
    tolerance = CONVERGED_STEP * density.geometry.coarseness
    ended = partial(Mode, tolerance=tolerance)
    for repeat in range(_HESSIANS_AT_THE_MODE):
        at, last = ascend(evaluate, solver.step, at, tolerance, steps - solver.count)
        if last is None:
            break
        if solver.definite or kinked:
            at = Iterate(last.target, *density.value_and_gradient(last.target))
        if point_only and solver.definite:
            return ended(
                DensePreconditioner(at.point, solver.whitened), at.value, last.length, True
            )
        at_the_mode = repeat > 0 or last.length < CONVERGED_STEP**2
        if (at_the_mode and (kinked or solver.settled)) or repeat + 1 == _HESSIANS_AT_THE_MODE:
            # Triangular axes, so that draws do not depend on the path here.
            laplace = DensePreconditioner(at.point, cholesky_from_root(solver.whitened))
            definite = solver.definite and _describes(density, laplace, at.value)
            return ended(laplace, at.value, last.length, definite)
    guess = DensePreconditioner(at.point, start.axes)
    return Mode(guess, at.value, max(solver.length, 2 * CONVERGED_STEP), False)


def quasi_newton(
    density: Density,
    start: Preconditioner,
    steps: int,
    trail: Trail | None = None,
    slope: float = 1e-3,
) -> tuple[float, Array]:
    """The value and the point where L-BFGS finds no `slope`, in the start's coordinates."""
    first = density.value_and_gradient(start.shift)
    worst = -first[0]
    if not math.isfinite(worst):
        return -math.inf, start.shift
    if not steps:
        return -worst, start.shift
    from scipy.optimize import minimize

    def cost(z: Array) -> tuple[float, Array]:
        checkpoint()
        value, gradient = density.value_and_gradient(start.place(z)) if z.any() else first
        if not math.isfinite(value + gradient.sum()):  # the line search needs a finite refusal
            return worst + abs(worst) + 1, np.zeros_like(z)
        return -value, -start.pull_back(gradient)

    def note(intermediate_result: Any) -> None:
        if trail is not None:
            trail.visit(-intermediate_result.fun, start.place(intermediate_result.x))

    options = {"maxiter": steps, "maxcor": 20, "ftol": 1e-10, "gtol": slope}
    end = minimize(
        cost, np.zeros(density.size), jac=True, method="L-BFGS-B", callback=note, options=options
    )
    return -float(end.fun), start.place(end.x)


class _WhitenedSteps:
    """Newton steps. Each Hessian is taken in coordinates that the last one made standard."""

    def __init__(self, density: Density, axes: Array, trail: Trail | None) -> None:
        self._density, self._first_axes, self._trail = density, axes, trail
        self.whitened, self.count, self.length, self.definite = axes, 0, math.inf, False

    @property
    def settled(self) -> bool:
        """Whether the last Hessian changed no width by a factor of 10."""
        return bool(np.abs(np.log(np.linalg.svdvals(self._root))).max() < math.log(10))

    def step(self, at: Iterate[Array]) -> Step:
        density, point, kinks = self._density, at.point, self._density.kinks
        self.count += 1
        if self._trail is not None:
            self._trail.visit(at.value, point)
        # Kinks hide curvature, so whitening again and again would widen the axes without end.
        axes = self.whitened if kinks is None else self._first_axes
        precision = -density.hessian(DensePreconditioner(point, axes))
        if not (np.isfinite(precision).all() and np.isfinite(at.state).all()):
            return Step(point, math.nan)
        self._root, curvatures = _inverse_root(precision)
        if kinks is not None:  # a flat direction ends at a kink, and narrowing it limits rounding
            self._root[:, np.abs(curvatures) < _LEAST_CURVATURE] /= 100
        self.whitened, self.definite = axes @ self._root, bool(curvatures[0] > _LEAST_CURVATURE)
        step = density.without_kinks(point, at.state) @ self.whitened
        if curvatures[0] < -math.sqrt(_LEAST_CURVATURE):  # slide off a saddle
            step[0] = math.copysign(max(abs(step[0]), 1.0), step[0])
        target = point + self.whitened @ step
        if kinks is not None:
            step, target = _proximal_step(DensePreconditioner(point, self.whitened), step, kinks)
        self.length = float(np.linalg.norm(step))
        return Step(target, self.length)


def _inverse_root(precision: Array) -> tuple[Array, Array]:
    """R with RRᵀ = |precision|⁻¹, and the eigenvalues after scaling the diagonal to ±1.

    Ones may stand for the eigenvalues if all are safely positive.
    """
    scale = np.sqrt(np.abs(np.diag(precision)))
    scale[scale < 1e-100] = 1.0
    scaled = precision / np.outer(scale, scale)
    if len(scale) > _MANY:
        with suppress(np.linalg.LinAlgError):
            np.linalg.cholesky(scaled - _LEAST_CURVATURE * np.eye(len(scale)))
            root = solve_lower(np.linalg.cholesky(scaled), np.diag(1 / scale)).T
            return root, np.ones(len(scale))
    curvatures, vectors = np.linalg.eigh(scaled)
    widths = np.maximum(np.abs(curvatures), _LEAST_CURVATURE) ** -0.5
    return vectors * widths / scale[:, None], curvatures


def _proximal_step(
    laplace: DensePreconditioner, newton_step: Array, kinks: Kinks
) -> tuple[Array, Array]:
    """Maximise −½‖z − newton_step‖² − Σ rate·|u − location| through its box-bounded dual."""
    from scipy.optimize import lsq_linear

    on_kinks = laplace.shift.copy()
    on_kinks[kinks.index] = kinks.location
    subgradients = laplace.axes[kinks.index].T * kinks.rate
    wanted, steps = newton_step - laplace.locate(on_kinks), 20 * len(kinks.index)
    dual = lsq_linear(subgradients, wanted, (-1, 1), method="bvls", tol=1e-14, max_iter=steps)
    step = newton_step - subgradients @ dual.x
    target = laplace.place(step)
    held = dual.active_mask == 0
    target[kinks.index[held]] = kinks.location[held]
    return step, target


def _describes(density: Density, laplace: DensePreconditioner, peak: float) -> bool:
    """Whether the density falls roughly as the Gaussian does. A flat direction does not.

    A peak between steep walls, such as a rare feature's coefficient has, does so only close by.
    A flat top, whose curvature is an accident of where the search stopped, does not even there.
    """

    def drops(steps: Array) -> Array:
        return peak - density.values(laplace.shift + np.vstack([steps, -steps])).reshape(2, -1)

    least, most = _PLAUSIBLE_DROP
    far = drops(laplace.axes.T)
    if not (far.max(axis=0) > least).all():
        return False
    walled = laplace.axes.T[far.min(axis=0) >= most]
    return not len(walled) or bool((drops(_CLOSE * walled).mean(axis=0) < _CLOSE**2).all())
