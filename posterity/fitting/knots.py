"""Give a smooth more knots while the residuals keep a pattern along its input."""

import numpy as np
import pandas as pd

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


def with_enough_knots(
    model: Model, design: Design, rows: pd.DataFrame
) -> tuple[Design, tuple[str, ...]]:
    """The design with more knots where needed, and a note for each pattern that remains."""
    growing = [i for i, each in enumerate(design.smooths) if each.grows and not each.parameter]
    if not growing:
        return design, ()
    source = Source(rows, design.dates)
    inputs = {
        i: np.unique(knots.inputs(design, i, source), return_inverse=True)[1] for i in growing
    }
    while True:
        data = Data.of(design.layout, design.fitted(rows))
        residuals = model.bind(data).rough_residuals() * least_squares_weights(data)
        finer, notes = design, []
        for i, ranks in inputs.items():
            smooth, own = design.smooths[i], data.rows.random[len(design.groups) + i]
            slopes = residuals * design.multiplier(smooth, source, slice(None))
            if not _has_pattern(slopes, ranks, own.codes, count := knots.count(design, i)):
                continue
            most = min(knots.most(design, i), int(ranks.max()) + 1)
            if count < most:
                finer = knots.with_count(finer, i, min(2 * count, most), rows)
            else:
                notes.append(
                    f"The residuals keep a pattern along {smooth.term.label}, though it has all "
                    f"{count} knots that it can take. Add terms for any short cycle. If "
                    "neighbouring rows are alike for other reasons, the intervals are too narrow."
                )
        if finer is design:
            return design, tuple(notes)
        design = finer


def _has_pattern(residuals: Array, ranks: Array, levels: Array, count: int) -> bool:
    """Whether the sums over neighbouring stretches of the input agree in sign, within each level.

    The statistic scales itself, so uneven noise and ties do not disturb it.
    """
    distinct = ranks.max() + 1
    for bins in {min(each * count, distinct, _MOST_BINS) for each in _BINS_PER_KNOT}:
        cells, where = np.unique(levels * bins + ranks * bins // distinct, return_inverse=True)
        sums = np.bincount(where, residuals)
        products = (sums[1:] * sums[:-1])[np.diff(cells // bins) == 0]
        if products.sum() > _CLEAR * np.linalg.norm(products):
            return True
    return False
