"""An inferred factor τ on the widths of the slopes' Normal priors."""

from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.noise import positive_variable
from posterity.numerics.arrays import Array
from posterity.priors.base import ScalarPrior


def scaled_coefficients(
    coefficients: Coefficients, scale: ScalarPrior, data: Data, noise_sd: float
) -> Any:
    """`coef` in the enclosing model, with slope j ~ Normal(meanⱼ, τ·sdⱼ).

    A centred form has a funnel where τ is small, and a non-centred one where the data outweigh
    the prior. Here each slope is non-centred while τ·sdⱼ is below its standard error, and
    centred beyond. `noise_sd` sets those errors roughly, and affects only the coordinates.
    """
    import pymc as pm
    import pytensor.tensor as pt

    layout = data.layout
    slopes = np.array([i for i in range(len(layout.columns)) if i != layout.intercept])
    mean, sd = np.transpose([coefficients.each[i].typical for i in slopes])
    pm.modelcontext(None).add_coord("slope", [layout.columns[i] for i in slopes])

    tau = positive_variable("prior_scale", scale)
    widening = pt.sqrt(1 + tau**2 * _precisions(data, slopes, sd / noise_sd))
    raw = pm.Normal("raw_slopes", 0.0, widening, dims="slope")
    coef = pt.zeros(len(layout.columns))[slopes].set(mean + sd * tau * raw / widening)
    if (first := layout.intercept) is not None:
        if (centred := coefficients.joint) is None:
            level = coefficients.each[first].pymc("level")
        else:
            weights = centred.rows[0] / centred.rows[0, first]
            level = pm.Normal("level", centred.centre[first], 1 / centred.rows[0, first])
            level = level - weights @ coef
        coef = coef[first].set(level)
    return pm.Deterministic("coef", coef, dims="term")


def _precisions(data: Data, slopes: Array, widths: Array) -> Array:
    """Of each slope by itself, in units of its prior's width. Near 0 for dependent columns."""
    statistics = data.statistics
    rows = statistics.stand_in_rows if data.layout.intercept is None else statistics.root
    scaled = rows[:, slopes] * widths
    lengths = np.maximum(np.linalg.norm(scaled, axis=0), 1e-100)
    correlation = (scaled / lengths).T @ (scaled / lengths) + 1e-10 * np.eye(len(slopes))
    return np.asarray(lengths**2 / np.diag(np.linalg.inv(correlation)))
