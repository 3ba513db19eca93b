"""The scale of the default covariance prior, inferred from the rows (empirical Bayes).

EM first runs under a scale too faint to widen any component. Each solution that it finds suggests
a scale, and the pair with the most posterior mass wins.
"""

import math
from dataclasses import replace

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.models.common.columns import spread
from posterity.models.common.wishart_scale import compact, narrowed_scale, narrowed_variances
from posterity.models.mixture.em import MixtureSteps, rough_tolerance
from posterity.models.mixture.merging import log_mass
from posterity.models.mixture.prior import MixturePrior
from posterity.models.mixture.start_clusters import (
    resolution,
    some_rows,
    split_at_gaps,
    within_variances,
)
from posterity.numerics.arrays import Array
from posterity.problems.em import State, run_em

_FAINT = 1e-12  # of a column's scatter within clusters
_MOST_FOR_TIES = 0.02  # of a column's scatter
_STARTS = 8  # and one for each component
_LEAST_STARTS, _FEW_ROWS = 3, 2000
_SAME_HEIGHT = 0.5  # nats


def inferred_scale(prior: MixturePrior, data: Data) -> Array:
    """(D, D), or (D,) if it is diagonal. The scale in `prior` is ignored."""
    components, sds = prior.coordinates.components, spread(data.statistics.mean, data.statistics.sd)
    x = some_rows(data.x, np.random.default_rng(0))
    x = x[np.lexsort(x.T)]
    z = (x - data.statistics.mean) / sds
    floor = sds**2 * _floor_for_ties(z)
    faint = floor + _FAINT * len(z) * sds**2 * within_variances(z, split_at_gaps(z, components))
    sample = Data.of(data.layout, Rows(x))

    def steps(scale: Array) -> MixtureSteps:
        return MixtureSteps(sample, replace(prior, scale=scale), uses_prior=True)

    def mass(state: State, scale: Array) -> float:
        own = steps(scale + np.diag(floor))
        settled = run_em(own, state, 2, 0)
        return log_mass(own.prior, sample, settled.state) if settled else -math.inf

    search = steps(np.diag(faint))
    # With many rows, only a very thin cluster feels the scale, and few starts show that one.
    starts = int((_STARTS + components) * min(_FEW_ROWS / data.count, 1))
    ends = search.rough_fits(max(starts, _LEAST_STARTS), rough_tolerance(len(x)))
    falls = -np.diff([end.objective[-1] for end in ends], prepend=math.inf)
    states = [end.state for end, fall in zip(ends, falls, strict=True) if fall > _SAME_HEIGHT]
    widest = sds**2 / components ** (2 / len(sds))
    pairs = [(state, _suggested(search, state, widest)) for state in states]
    scale = max(pairs, key=lambda pair: mass(*pair))[1] + np.diag(floor * data.count / len(x))
    return compact(scale)


def _suggested(search: MixtureSteps, state: State, widest: Array) -> Array:
    """(D, D): the scale that one solution suggests. Components on tied values are ignored."""
    at, moments = search.prior.coordinates, search.expect(state)[1]
    counts, scatters = moments.counts, moments.scatter
    if at.covariance == "shared":
        counts, scatters = counts.sum(keepdims=True), scatters.sum(axis=0, keepdims=True)
    squares = np.diagonal(scatters, 0, 1, 2)
    varies = squares > np.diag(search.prior.scale)
    if not at.correlated:
        return np.diag(narrowed_variances(widest, counts, squares * varies))
    return narrowed_scale(widest, counts, scatters * (varies[:, None] & varies[..., None]))


def _floor_for_ties(z: Array) -> Array:
    """For each column, the least scale under which no component gains by sitting on one value.

    Its density there is then at most 1 over the step that the column was rounded to. A column of
    very few values would be blurred by that, and so gets less.
    """
    ties = np.array([np.unique(column, return_counts=True)[1].max() for column in z.T])
    least = np.where(ties < len(z), ties * resolution(z) ** 2 / (2 * math.pi), 0)
    return np.minimum(least, _MOST_FOR_TIES * len(z))
