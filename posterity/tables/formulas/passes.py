"""Run over a table's design matrix in pieces, without ever holding all of it."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.numerics.threads import blocks, parallel_map
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.tally import Tally
from posterity.tables.reading import mistakes
from posterity.tables.reading.blocks import Blocks
from posterity.tables.reading.source import Source

_CELLS_PER_PIECE = 2**19


def fold[T](
    design: Design,
    table: Blocks,
    revision: object,
    work: Callable[[Rows], T],
    merge: Callable[[T, T], T],
) -> T:
    """Merge `work` on each piece of the usable rows. A piece may have no rows."""
    if table.revision != revision:
        raise InputError("The streamed file has changed since the fit began. Fit it again.")
    return counted_fold(design, table, work, merge)[1]


def counted_fold[T](
    design: Design,
    table: pd.DataFrame | Blocks,
    work: Callable[[Rows], T],
    merge: Callable[[T, T], T],
) -> tuple[Tally, T]:
    """With a tally of the rows that are left out."""
    if not isinstance(table, Blocks):
        return _on_frame(design, work, merge, table)
    on_frame = partial(_on_frame, design, work, merge)
    columns = Source(table.head).headed(design.reads)
    found: tuple[Tally, T] = table.fold(on_frame, partial(_joined, merge), columns)
    return found


def _on_frame[T](
    design: Design, work: Callable[[Rows], T], merge: Callable[[T, T], T], frame: pd.DataFrame
) -> tuple[Tally, T]:
    source, width = Source(frame, design.dates), max(len(design.layout.columns), 1)
    mistakes.refuse_totals_row(source)
    usable, size = design.usable(source), max(_CELLS_PER_PIECE // width, 8 * width)
    if isinstance(usable, np.ndarray):
        pieces: list[slice | np.ndarray] = [usable[at] for at in blocks(len(usable), size)]
    else:
        pieces = list(blocks(len(frame), size))
    results = parallel_map(
        lambda rows: work(design.arrays(source, rows, "F")), pieces or [slice(0)]
    )
    return design.tally(source, usable), reduce(merge, results)


def _joined[T](
    merge: Callable[[T, T], T], first: tuple[Tally, T], second: tuple[Tally, T]
) -> tuple[Tally, T]:
    return first[0] + second[0], merge(first[1], second[1])
