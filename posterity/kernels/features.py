"""Functions drawn from a kernel's prior, which can then be read at any point (Rahimi and Recht)."""

import math

import numpy as np
from scipy import special

from posterity.kernels.base import Leaf, Values
from posterity.kernels.linear import Linear
from posterity.kernels.periodic import Periodic
from posterity.kernels.stationary import Matern, RationalQuadratic
from posterity.numerics.arrays import Array

_TILT = 4
_MOST_HARMONICS = 1e12


def features(
    leaf: Leaf, values: Values, shape: tuple[int, int, int], rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """J independent functions with the leaf's covariance for each draw, as slopes, levels, sizes.

    Each is size·cos(2π·(slopes·x + level)), or for a linear kernel size·(slopes·x + level).
    `shape` is (S, J, D), and each setting is (S, 1, 1) or (S, 1, D). The sum of many is Gaussian.
    """
    each = *shape[:2], 1
    if isinstance(leaf, Linear):
        slopes = values["amplitude"] * rng.choice([-1, 1], shape)
        levels = values["offset"] * rng.choice([-1, 1], each)
        centre = np.broadcast_to(leaf.centre or 0.0, shape[2])
        return slopes, levels - slopes @ centre[:, None], np.ones(each)
    sizes = values["amplitude"] * np.full(each, math.sqrt(2))
    frequencies = rng.standard_normal(shape) / values["lengthscale"]
    if isinstance(leaf, Periodic):  # the difference of two Poisson counts has this spectrum
        rates = np.minimum(values["lengthscale"] ** -2.0 / 2, _MOST_HARMONICS)
        frequencies = np.subtract(*rng.poisson(rates, (2, *shape))) * 2 * np.pi / values["period"]
    elif isinstance(leaf, RationalQuadratic):
        frequencies *= np.sqrt(rng.gamma(values["alpha"], 1 / values["alpha"], each))
    elif isinstance(leaf, Matern):
        # Between close points only the rare high frequencies matter, so they get more features.
        spread = (np.arange(shape[1])[:, None] + 1 - rng.random(each)) / shape[1]
        spread = rng.permuted(spread, axis=1)
        frequencies *= np.sqrt(leaf.order / special.gammaincinv(leaf.order, spread**_TILT))
        sizes *= np.sqrt(_TILT * spread ** (_TILT - 1))
    return frequencies / (2 * np.pi), rng.uniform(size=each), sizes
