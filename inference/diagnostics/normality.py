"""How nearly N(0, I) a density is once preconditioned, from a few gradients."""

import numpy as np

from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner
from posterity.numerics.arrays import Array

_PAIRS, _FEW, _LEAST_IN_LOCKSTEP = 64, 40, 50
_LEAST_GAINING = 8  # parameters. With fewer, plain steps are as few, and mix the squares better
# Limits on the sd of the gradient less that of N(0, I). Among many coordinates no single one limits
# the step size, so a larger residual is harmless.
_SMALL_RESIDUAL, _FAIR_RESIDUAL, _MANY = 0.3, 0.6, 100
# The sd of the log weights may be 120/size, since adapting a proposal costs more as the size grows.
_SPREAD_BY_SIZE, _HARMLESS_SPREAD = 120, 0.5
_AMPLE_ROWS = 100  # for each parameter. The probe would then seldom repay its passes
_CHEAP_SPREAD = 1.5  # cheap values can make up for weights that waste nine in ten
_QUARTILES_PER_SD = 1.349


def probe(density: Density, preconditioner: Preconditioner) -> tuple[Array, Array, Array]:
    """Opposite pairs of z from N(0, I), and the density's values and gradients by z there."""
    # A generator of its own leaves a fit's draws as they would be without a probe.
    z = np.random.default_rng(0).standard_normal((_PAIRS, density.size))
    z = np.vstack([z, -z])
    if suits_lockstep(density):  # load no compiler
        assert density.concave is not None
        gradients = density.concave.rough_gradients(preconditioner.dense())(z)
        return z, density.values(preconditioner.place(z)), gradients
    values, gradients = density.values_and_gradients(preconditioner.place(z))
    return z, values, preconditioner.pull_back(gradients)


def suits_lockstep(density: Density) -> bool:
    """Whether chains that step together are quicker than NUTS."""
    return density.size > _LEAST_IN_LOCKSTEP and density.concave is not None


def is_near_standard(density: Density, preconditioners: list[Preconditioner]) -> bool:
    """Whether NUTS may solve the Gaussian part of its motion exactly, and tune briefly."""
    if density.geometry.near_standard:
        return True
    if (
        density.size < _LEAST_GAINING
        or len(preconditioners) > 1
        or not isinstance(preconditioner := preconditioners[0], DensePreconditioner)
    ):
        return False
    z, _, gradients = probe(density, preconditioner)
    rays = preconditioner.axes / np.linalg.norm(preconditioner.axes, axis=1, keepdims=True)
    residual = np.sqrt((gradients + z).var(axis=0).mean())  # tuning finds the mean
    small = residual < (_FAIR_RESIDUAL if density.size > _MANY else _SMALL_RESIDUAL)
    return bool(small) and density.falls_off(preconditioner.shift, rays @ preconditioner.axes.T)


def suits_importance(density: Density, preconditioner: Preconditioner) -> bool:
    """Whether importance weights could be even enough to save work over NUTS."""
    is_cheap = density.geometry.cheap_values
    if density.size <= _FEW or (is_cheap and not suits_lockstep(density)):
        return True
    if is_cheap and (density.independent_rows or 0) > _AMPLE_ROWS * density.size:
        return True
    z, values, gradients = probe(density, preconditioner)
    ratios = values + (z**2).sum(axis=1) / 2 - z @ gradients.mean(axis=0)
    low, high = np.quantile(ratios, [0.25, 0.75])
    most = max(_SPREAD_BY_SIZE / density.size, _CHEAP_SPREAD if is_cheap else _HARMLESS_SPREAD)
    if density.geometry.may_have_funnel:  # no adapted proposal follows what is left of one
        most = _HARMLESS_SPREAD
    return bool(high - low < _QUARTILES_PER_SD * most)
