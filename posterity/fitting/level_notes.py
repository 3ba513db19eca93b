"""Notes on levels whose response is at one end of its range, and warnings on unfitted ones."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import linalg

from posterity.core.errors import DataWarning, listed
from posterity.core.layout import Label
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.problems.model import BoundModel
from posterity.tables import Design
from posterity.tables.formulas.coding import ColumnBlock
from posterity.tables.reading.source import Source

_ROUNDING = 1e-11  # of the total weight
_MOST_EXAMINED = 1000

type _Levels = dict[int, tuple[Label, ...]]
"""Each factor's levels, by its position."""


def one_sided_notes(problem: BoundModel, design: Design) -> tuple[str, ...]:
    """Name the levels, and the cells of interactions, in which the response is at one end."""
    if not (levels := _levels(problem, design)) or not (ends := problem.ends()):
        return ()
    statistics, size = problem.data.statistics, len(design.layout.columns)
    everywhere = statistics.count * np.append(statistics.mean[:size], 1)
    totals = np.column_stack([everywhere, *(end.elsewhere for end in ends)])
    found: dict[frozenset[tuple[int, int]], str] = {}
    for factors, cells, own in _totals_by_cell(design, levels, totals):
        is_none = own < _ROUNDING * statistics.count
        for at in np.flatnonzero(~is_none[:, 0] & is_none[:, 1:].any(axis=1)):
            cell = list(zip(factors, cells[at].tolist(), strict=True))
            wider = (c for k in range(1, len(cell)) for c in itertools.combinations(cell, k))
            if any(frozenset(each) in found for each in wider):
                continue
            name = " with ".join(f"{design.factors[f].label} = {levels[f][i]!r}" for f, i in cell)
            count = f"{own[at, 0]:,.6g}"
            state = ends[is_none[at, 1:].argmax()].state
            found[frozenset(cell)] = f"{state} where {name} ({count} row{'s' * (count != '1')})"
    if not found:
        return ()
    note = (
        f"{design.layout.response} {listed(list(found.values()))}. The data bound such a level's "
        "effect on one side only, so its size is set by the prior. Merge levels, give a prior "
        "that you believe in coef=, or pool the levels in a group term."
    )
    return (note,)


def _levels(problem: BoundModel, design: Design) -> _Levels:
    """The levels of the categories, and of the numbers that are only ever 0 or 1."""
    switches = set(itertools.compress(design.layout.columns, problem.data.statistics.is_binary))
    return {
        position: factor.levels or (0, 1)
        for position, factor in enumerate(design.factors)
        if factor.levels or factor.label in switches
    }


def _totals_by_cell(
    design: Design, levels: _Levels, totals: Array
) -> Iterator[tuple[list[int], Array, Array]]:
    """For each term of such factors: the factors, the cells' codes, and the totals in each cell.

    A column's total is the sum over the cells of its value there times the cell's total. Solving
    that serves any coding, and takes no pass over the rows.
    """
    places, start = {}, 0
    for block in (block for term in design.terms for block in term.blocks):
        width = math.prod(len(design.factors[f].column_labels(reduced)) for f, reduced in block)
        places[block] = range(start, start := start + width)
    terms = dict.fromkeys(frozenset(use.factor for use in block) for block in places if block)
    for term in sorted((term for term in terms if term <= levels.keys()), key=len):
        factors = sorted(term)
        inside = [block for block in places if block and {use.factor for use in block} <= term]
        columns = [-1, *(column for block in inside for column in places[block])]
        shape = [len(levels[f]) for f in factors]
        if math.prod(shape) > len(columns):
            continue
        cells = np.indices(shape).reshape(len(shape), -1)
        codes = dict(zip(factors, cells, strict=True))
        values = np.hstack([_values(design, b, codes, cells.shape[1]) for b in [(), *inside]])
        own, _, rank, _ = linalg.lstsq(values.T, totals[columns], 1e-10, lapack_driver="gelsy")
        if rank == len(values):
            yield factors, cells.T, own


def _values(design: Design, block: ColumnBlock, codes: dict[int, Array], count: int) -> Array:
    product = np.ones((count, 1))
    for factor, reduced in block:
        own = design.factors[factor].columns(codes[factor], reduced)
        product = (own[:, :, None] * product[:, None, :]).reshape(count, -1)
    return product


def warn_of_undetermined(
    problem: BoundModel, design: Design, rows: Rows, frame: pd.DataFrame
) -> None:
    """Name the joint values in new rows of which the fitted rows say nothing."""
    for found in problem.dependences:
        # With more columns than rows, nearly every new row is of that kind, as a note has said.
        layout = found.layout
        if found.is_thin and layout.categorical.count(False) > (layout.intercept is not None):
            continue
        if not len(marked := np.flatnonzero(found.undetermined(rows))):
            continue
        terms = design.terms if found.parameter is None else design.predictors[found.parameter]
        reads = {
            term.label: [n for b in term.blocks for f, _ in b for n, _ in design.factors[f].reads]
            for term in terms
        }
        source, examined = Source(frame, design.dates), marked[:_MOST_EXAMINED]
        cells: dict[str, None] = {}
        wanted = {name for names in reads.values() for name in names}
        values = {name: source.column(name).iloc[examined].tolist() for name in wanted}
        for i, labels in enumerate(found.terms_at_fault(rows.take(examined))):
            names = dict.fromkeys(n for label in reads if label in labels for n in reads[label])
            cells[" with ".join(f"{name} = {values[name][i]!r}" for name in names)] = None
        warnings.warn(
            f"No fitted row has {listed(list(cells), 'or')}, and the other rows do not determine "
            f"the answer there. The prior sets the prediction for {len(marked):,} of "
            f"{len(rows):,} rows. Fit again with such rows, or with fewer terms.",
            DataWarning,
            stacklevel=5,
        )
