"""Starts for the sds, from a scan of each over decades.

A smooth with many turns needs an sd far above its own size. Between there and a straight line with
much noise lies a valley that no local search crosses.
"""

from dataclasses import replace

import numpy as np

from posterity.core.data import Data
from posterity.densities.space import Space
from posterity.models.common.noise import Noise
from posterity.models.regression.density import Parts
from posterity.models.regression.linear import GaussianLinear
from posterity.models.regression.multilevel.cross_products import Arrangement
from posterity.models.regression.multilevel.gaussian import GaussianMultilevel
from posterity.models.regression.scales import PARTIAL
from posterity.models.regression.terms.random import Random
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.priors import Flat

_FACTORS = 10.0 ** np.arange(-2, 5.1, 0.5)
_MOST_EFFECTS = 3000  # beside the largest group
_FAR_LOWER = 20.0  # in log density


def peaks(model: GaussianMultilevel, sd: float, theta: Array, groups: bool) -> list[Array]:
    """Each holds the noise sd, then the scales. The highest comes first.

    The scan starts from `sd` and `theta`, and covers the smooths, or the `groups` too.
    """
    scales, best = model.random.scales, np.append(sd, theta)
    found: list[tuple[float, Array]] = []
    for at, entry in enumerate(scales.inferred, 1):
        if entry.variable != PARTIAL and (groups or not entry.is_group_sd):
            grid = np.tile(best, (len(_FACTORS), 1))
            grid[:, at] *= _FACTORS
            parts = blocks(len(grid), model.elimination.batch(with_effects=False))
            values = np.concatenate([_profiled(model, grid[some]) for some in parts])
            padded = np.pad(values, 1, constant_values=-np.inf)
            tops = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
            tops = tops[np.argsort(-values[tops])]
            found += [(values[top] - values[tops[0]], grid[top]) for top in tops[1:]]
            best = grid[tops[0]] if len(tops) else best
    return [best, *(point for drop, point in found if drop > -_FAR_LOWER)]


def _profiled(model: GaussianMultilevel, points: Array) -> Array:
    """Their log densities, after scaling all their sds in place to suit the residuals."""
    scales, count = model.random.scales, len(points)
    space = Space(*scales.blocks)

    def roots() -> list[Array]:
        return scales.triangles(space.split(points[:, 1:]), count)

    with np.errstate(all="ignore"):
        if model.linear.noise.prior:
            is_sd = [True, *(entry.variable != PARTIAL for entry in scales.inferred)]
            points[:, is_sd] *= (model.best_sd(points[:, 0], roots()) / points[:, 0])[:, None]
        values = model.log_likelihood(points[:, 0], roots())
        values += space.log_prior(space.unconstrain(points[:, 1:]), points[:, 1:], jacobian=True)
    return np.where(values < np.inf, values, -np.inf)


def working_peak(parts: Parts, random: Random, theta: Array) -> Array:
    """For any family: the scales at the highest peak of a Gaussian on its working response."""
    data, scales = parts.data, random.scales
    if Arrangement(scales).rest_size > _MOST_EFFECTS:
        return theta
    guesses, precisions = parts.family.working_response(data.rows)
    # The terms of a parameter's formula say nothing here, and keep their starts.
    terms = tuple(replace(term, parameter=None) for term in scales.terms)
    each = zip(scales.terms, data.rows.random, strict=True)
    own = tuple(replace(rows, z=rows.z * (term.parameter is None)) for term, rows in each)
    rows = replace(data.rows, y=guesses, random=own, named={"noise_sd": precisions**-0.5})
    linear = GaussianLinear(Data.of(data.layout, rows), parts.fixed.prior, Noise(Flat(), 1), None)
    model = GaussianMultilevel(linear, Random(replace(scales, terms=terms)))
    found = peaks(model, model.rough_sd * model.noise_unit, theta, groups=False)[0][1:]
    is_scanned = [
        e.variable == "smooth_sd" and not scales.pieces[e.term].parameter for e in scales.inferred
    ]
    return np.where(is_scanned, found, theta)
