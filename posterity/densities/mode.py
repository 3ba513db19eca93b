"""Climb a density by Newton's method, to a mode and the Gaussian that fits there."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density, Kinks
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.trail import Trail
from posterity.numerics.arrays import Array
from posterity.numerics.roots import cholesky_from_root
from posterity.numerics.threads import checkpoint

_NEWTON_STEPS = 60
_HALVINGS = 60
CONVERGED_STEP = 1e-3  # in posterior sds. That step is still taken, which squares the error
_LEAST_CURVATURE = 1e-8  # below this share of the diagonal, differences are rounding noise
_REFRAMINGS = 3
_PLAUSIBLE_DROP = 0.005, 50.0  # one sd from the mode, a Gaussian's log density is 0.5 lower
_CLOSE = 0.01  # in posterior sds


@dataclass(frozen=True, eq=False)
class Mode:
    """Where a search ended. `laplace` is the Gaussian there if `definite`, else only a guess."""

    laplace: DensePreconditioner
    value: float
    last_step: float
    definite: bool
    search: Check | None = None
    """On the largest of several modes: whether the search went on until it found no more."""

    @property
    def converged(self) -> bool:
        return self.last_step <= CONVERGED_STEP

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
        return Check.at_most("last step to the mode", self.last_step, CONVERGED_STEP, advice)


def newton(
    density: Density,
    frame: DensePreconditioner,
    *,
    point_only: bool = False,
    trail: Trail | None = None,
    steps: int = _NEWTON_STEPS,
) -> Mode:
    """Damped Newton ascent. Each Hessian is taken in the frame that the last one whitened."""
    point, axes = frame.shift, frame.axes
    value, gradient = density.value_and_gradient(point)
    length, reframings = math.inf, 0
    for _ in range(steps):
        if trail is not None:
            trail.visit(value, point)
        precision = -density.hessian(DensePreconditioner(point, axes))
        if not np.isfinite(precision).all() or not np.isfinite(gradient).all():
            break
        root, curvatures = _inverse_root(precision)
        # A flat direction ends at a kink, so it can be narrowed, which limits rounding error.
        if density.kinks is not None:
            root[:, np.abs(curvatures) < _LEAST_CURVATURE] /= 100
        whitened = axes @ root
        step = density.without_kinks(point, gradient) @ whitened
        if curvatures[0] < -math.sqrt(_LEAST_CURVATURE):  # slide off a saddle
            step[0] = math.copysign(max(abs(step[0]), 1.0), step[0])
        target = point + whitened @ step
        if density.kinks is not None:
            step, target = _proximal_step(DensePreconditioner(point, whitened), step, density.kinks)
        length = float(np.linalg.norm(step))
        if length <= CONVERGED_STEP:
            if curvatures[0] > _LEAST_CURVATURE or density.kinks is not None:
                point, (value, gradient) = target, density.value_and_gradient(target)
            if point_only and curvatures[0] > _LEAST_CURVATURE:
                return Mode(DensePreconditioner(point, whitened), value, length, True)
            settled = np.abs(np.log(np.linalg.svd(root, compute_uv=False))).max() < math.log(10)
            reframings += 1
            current = length < CONVERGED_STEP**2 or reframings > 1  # the Hessian is the mode's
            if (current and (settled or density.kinks is not None)) or reframings > _REFRAMINGS:
                # Triangular axes, so that draws do not depend on the path here.
                fitted = DensePreconditioner(point, cholesky_from_root(whitened))
                definite = curvatures[0] > _LEAST_CURVATURE and _describes(density, fitted, value)
                return Mode(fitted, value, length, definite)
        else:
            moved = _line_search(density, point, target, value)
            if moved is None:
                break
            point, value, gradient = moved
        if density.kinks is None:  # kinks hide curvature, so their frame would grow without end
            axes = whitened
    return Mode(
        DensePreconditioner(point, frame.axes), value, max(length, 2 * CONVERGED_STEP), False
    )


def _inverse_root(precision: Array) -> tuple[Array, Array]:
    """R with RRᵀ = |precision|⁻¹, and the eigenvalues after scaling the diagonal to ±1."""
    scale = np.sqrt(np.abs(np.diag(precision)))
    scale[scale < 1e-100] = 1.0
    curvatures, vectors = np.linalg.eigh(precision / np.outer(scale, scale))
    widths = np.maximum(np.abs(curvatures), _LEAST_CURVATURE) ** -0.5
    return vectors * widths / scale[:, None], curvatures


def _proximal_step(
    frame: DensePreconditioner, newton_step: Array, kinks: Kinks
) -> tuple[Array, Array]:
    """Maximise −½‖z − newton_step‖² − Σ rate·|u − location| through its box-bounded dual."""
    from scipy.optimize import lsq_linear

    on_kinks = frame.shift.copy()
    on_kinks[kinks.index] = kinks.location
    subgradients = frame.axes[kinks.index].T * kinks.rate
    wanted, steps = newton_step - frame.locate(on_kinks), 20 * len(kinks.index)
    dual = lsq_linear(subgradients, wanted, (-1, 1), method="bvls", tol=1e-14, max_iter=steps)
    step = newton_step - subgradients @ dual.x
    target = frame.place(step)
    held = dual.active_mask == 0
    target[kinks.index[held]] = kinks.location[held]
    return step, target


def _line_search(
    density: Density, point: Array, target: Array, value: float
) -> tuple[Array, float, Array] | None:
    rounding = 1e-14 * abs(value)
    for _ in range(_HALVINGS):
        checkpoint()
        found, gradient = density.value_and_gradient(target)
        if value - rounding < found < math.inf and np.isfinite(gradient).all():
            return target, found, gradient
        target = (point + target) / 2
    return None


def _describes(density: Density, frame: DensePreconditioner, peak: float) -> bool:
    """Whether the density falls roughly as the Gaussian does. A flat direction does not.

    A peak between steep walls, such as a rare feature's coefficient has, does so only close by.
    A flat top, whose curvature is an accident of where the search stopped, does not even there.
    """

    def drops(steps: Array) -> Array:
        return peak - density.values(frame.shift + np.vstack([steps, -steps])).reshape(2, -1)

    least, most = _PLAUSIBLE_DROP
    far = drops(frame.axes.T)
    if not (far.max(axis=0) > least).all():
        return False
    walled = frame.axes.T[far.min(axis=0) >= most]
    return not len(walled) or bool((drops(_CLOSE * walled).mean(axis=0) < _CLOSE**2).all())
