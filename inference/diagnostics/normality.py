"""How nearly N(0, I) a density is in a frame's coordinates, from a few gradients."""

import numpy as np

from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner
from posterity.numerics.arrays import Array

_PAIRS, _FEW = 64, 40
_LEAST_GAINING = 8  # parameters. With fewer, plain steps are as few, and mix the squares better
# The gradient's departure from the Gaussian's, whose own is about 1 in each coordinate. Among many
# coordinates no single one sets the step, so more is harmless.
_SMALL_RESIDUAL, _FAIR_RESIDUAL, _MANY = 0.3, 0.6, 100
# The log weights' sd may be this over the size, since each parameter makes adapting dearer.
_SPREAD_BY_SIZE, _HARMLESS_SPREAD = 120, 0.5
_QUARTILES_PER_SD = 1.349


def probe(density: Density, frame: Preconditioner) -> tuple[Array, Array, Array]:
    """Opposite pairs of z from N(0, I), and the density's values and gradients by z there."""
    # A generator of its own leaves a fit's draws as they would be without a probe.
    z = np.random.default_rng(0).standard_normal((_PAIRS, density.size))
    z = np.vstack([z, -z])
    values, gradients = density.values_and_gradients(frame.place(z))
    return z, values, frame.pull_back(gradients)


def is_near_standard(density: Density, frames: list[Preconditioner]) -> bool:
    """Whether NUTS may solve the Gaussian part of its motion exactly, and tune briefly."""
    if density.geometry.near_standard:
        return True
    if (
        density.size < _LEAST_GAINING
        or len(frames) > 1
        or not isinstance(frame := frames[0], DensePreconditioner)
    ):
        return False
    z, _, gradients = probe(density, frame)
    rays = frame.axes / np.linalg.norm(frame.axes, axis=1, keepdims=True)
    residual = np.sqrt((gradients + z).var(axis=0).mean())  # tuning finds the mean
    small = residual < (_FAIR_RESIDUAL if density.size > _MANY else _SMALL_RESIDUAL)
    return bool(small) and density.falls_off(frame.shift, rays @ frame.axes.T)


def suits_importance(density: Density, frame: Preconditioner) -> bool:
    """Whether importance weights could be even enough to save work over NUTS."""
    if density.size <= _FEW or density.geometry.cheap_values:
        return True
    z, values, gradients = probe(density, frame)
    ratios = values + (z**2).sum(axis=1) / 2 - z @ gradients.mean(axis=0)
    low, high = np.quantile(ratios, [0.25, 0.75])
    most = max(_SPREAD_BY_SIZE / density.size, _HARMLESS_SPREAD)
    return bool(high - low < _QUARTILES_PER_SD * most)
