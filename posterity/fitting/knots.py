"""Give a smooth more knots while the residuals keep a pattern along its input."""

import numpy as np
import pandas as pd
from scipy import linalg

from posterity.core.data import Data
from posterity.core.weights import least_squares_weights
from posterity.numerics.arrays import Array
from posterity.problems.model import Model
from posterity.tables import Design, limits
from posterity.tables.formulas import knots
from posterity.tables.reading.source import Source

_CLEAR = 3.0  # standard errors. False alarms are rare: a fit's residuals correlate negatively
_BINS_PER_KNOT = 2, 4, 8, 16, 32
_MOST_BINS = 4 * limits.SMOOTH_KNOTS
_FEW_VALUES, _RIDGE = 64, 1e-6
# By the number of inputs: what multiplies the knots in the tests for more.
_TRIALS: dict[int, list[tuple[float, ...]]] = {
    1: [(3.2,)],
    2: [(1.5, 1), (1, 1.5), (1.5, 1.5), (3, 1), (1, 3)],
}


def with_enough_knots(
    model: Model, design: Design, rows: pd.DataFrame
) -> tuple[Design, tuple[str, ...]]:
    """The design with more knots where needed, and a note for each pattern that remains."""
    growing = [i for i, each in enumerate(design.smooths) if each.grows and not each.parameter]
    if not growing:
        return design, ()
    source = Source(rows, design.dates)
    inputs = {
        i: [np.unique(x, return_inverse=True)[1] for x in knots.inputs(design, i, source)]
        for i in growing
    }
    while True:
        data = Data.of(design.layout, design.fitted(rows))
        residuals = model.bind(data).rough_residuals() * least_squares_weights(data)
        finer, notes = design, []
        for i, ranks in inputs.items():
            smooth, levels = design.smooths[i], data.rows.random[len(design.groups) + i].codes
            slopes = residuals * design.multiplier(smooth, source, slice(None))
            counts = np.array(knots.counts(design, i))
            coarse = _too_coarse(slopes, levels, ranks, counts)
            most = {
                at: min(knots.most(design, i, at, len(rows)), ranks[at].max() + 1) for at in coarse
            }
            if (at := next((at for at in coarse if counts[at] < most[at]), None)) is not None:
                counts[at] = min(2 * counts[at], most[at])
                finer = knots.with_counts(finer, i, counts.tolist(), rows)
            elif coarse:
                notes.append(
                    f"The residuals keep a pattern along {smooth.term.label}, though it has all "
                    f"{' × '.join(map(str, counts))} knots that it can take. Add terms for any "
                    "short cycle. If neighbouring rows are alike for other reasons, the intervals "
                    "are too narrow."
                )
        if finer is design:
            return design, tuple(notes)
        design = finer


def _too_coarse(residuals: Array, levels: Array, ranks: list[Array], counts: Array) -> list[int]:
    """The inputs that need more knots, the neediest first."""
    distinct = np.array([own.max() + 1 for own in ranks])
    short = np.flatnonzero(counts < distinct).tolist()
    found = [at for at in short if _has_pattern(residuals, ranks[at], levels, counts[at])]
    # That test misses what alternates in sign between few values, and most of a surface's patterns.
    if found or not short or (len(ranks) == 1 and distinct[0] > _FEW_VALUES):
        return found
    scores = np.zeros(len(ranks))
    for factors in _TRIALS[len(ranks)]:
        finer = np.minimum(counts * factors, distinct).astype(int)
        if (finer > counts).any() and finer.prod() <= limits.SMOOTH_COEFFICIENTS:
            trial = levels, ranks, np.minimum(counts, finer), finer
            score = max(_lack_of_fit(each, *trial) for each in np.atleast_2d(residuals))
            scores = np.maximum(scores, score * (finer > counts))
    return [at for at in np.lexsort([counts, -scores]).tolist() if scores[at] > _CLEAR]


def _has_pattern(residuals: Array, ranks: Array, levels: Array, count: int) -> bool:
    """Whether the sums over neighbouring stretches of the input agree in sign, within each level.

    The statistic scales itself, so uneven noise and ties do not disturb it.
    """
    distinct = ranks.max() + 1
    for bins in {min(each * count, distinct, _MOST_BINS) for each in _BINS_PER_KNOT}:
        cells, where = np.unique(levels * bins + ranks * bins // distinct, return_inverse=True)
        sums = np.transpose([np.bincount(where, each) for each in np.atleast_2d(residuals)])
        products = np.vecdot(sums[1:], sums[:-1])[np.diff(cells // bins) == 0]
        if products.sum() > _CLEAR * np.linalg.norm(products):
            return True
    return False


def _lack_of_fit(
    residuals: Array, levels: Array, ranks: list[Array], counts: Array, finer: Array
) -> float:
    """In standard errors: a robust score test for `finer` counts, with cosines for the splines."""
    shape = [min(2 * size, own.max() + 1) for own, size in zip(ranks, finer, strict=True)]
    bins = [own * size // (own.max() + 1) for own, size in zip(ranks, shape, strict=True)]
    cells, orders = np.ravel_multi_index(bins, shape), np.indices([*finer]).reshape(len(finer), -1)
    is_new = (counts <= orders.T).any(axis=1)
    orders, old = orders[:, np.argsort(is_new, kind="stable")], counts.prod()
    residuals, excess, variance = residuals / (np.abs(residuals).max() or 1), 0.0, 0.0
    for members in (levels == level for level in np.unique(levels)):
        seen, where = np.unique(cells[members], return_inverse=True)
        sizes, sums, squares = (np.bincount(where, residuals[members] ** p) for p in range(3))
        each = zip(np.unravel_index(seen, shape), shape, orders, strict=True)
        waves = np.prod([np.cos(np.outer(np.pi * (at + 0.5) / n, j)) for at, n, j in each], axis=0)
        # The ridge silences the waves that no row reaches.
        gram = (waves.T * sizes) @ waves + _RIDGE * len(where) * np.eye(len(is_new))
        white = linalg.solve_triangular(np.linalg.cholesky(gram), waves.T, lower=True)
        freedom = max(len(where) - (white[:old] ** 2 @ sizes).sum(), 1)
        covariance = (white[old:] * squares) @ white[old:].T * len(where) / freedom
        excess += ((white[old:] @ sums) ** 2).sum() - np.trace(covariance)
        variance += 2 * (covariance**2).sum()
    return float(excess / (variance**0.5 or 1))
