"""`po.impute`."""

import warnings
from collections.abc import Collection
from functools import partial

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError, listed
from posterity.core.spec import whole_number
from posterity.fitting.arguments import checked_seed
from posterity.imputation.analysis import Analysis
from posterity.imputation.chain import Chain
from posterity.imputation.columns import Column, usable_columns
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import Model
from posterity.system.progress import tracked
from posterity.tables import TableSource, read_table
from posterity.tables.reading import mistakes
from posterity.tables.reading.source import Source

_WARM_UP, _WEIGHED_SWEEPS, _MOST_COPIES = 3, 10, 1000


def impute(
    table: TableSource,
    copies: int = 20,
    *,
    group: str | None = None,
    model: Model | None = None,
    seed: int | None = None,
) -> list[pd.DataFrame]:
    """Completed copies of the table. Fit one model to each, and give the fits to `po.pool`.

    `group` names the column that says which rows belong together, such as a patient's visits.
    With the `model` that will be fitted, its inputs are drawn to agree with its interactions,
    curves and censoring. Rows that lack its response are then left as they are.

    >>> table = {"age": [31, 45, None, 52, 38], "smokes": ["no", "yes", "no", None, "yes"]}
    >>> [int(copy.isna().sum().sum()) for copy in impute(table, copies=2, seed=1)]
    [0, 0]
    """
    count = whole_number("copies", copies, least=2, most=_MOST_COPIES)
    whole, rng = read_table(table), np.random.default_rng(checked_seed(seed))
    mistakes.refuse_totals_row(Source(whole))
    if not isinstance(group, str | None):
        raise InputError(f"group must be the name of one column, not {group!r:.80}.")
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # the fits will give them
        analysis = None if model is None else Analysis(model, whole)
    rows = analysis.rows if analysis else np.arange(len(whole))
    source = Source(frame := whole.iloc[rows])
    labels = source.headed([group]) if group else analysis.groups if analysis else ()
    columns, left = usable_columns(source, analysis.as_category if analysis else {})
    left += [each.name for each in columns if each.name in labels and each.gaps.any()]
    if left and not analysis:
        message = f"Left the gaps in {listed(left)}. Ids, dates and free text are not imputed."
        warnings.warn(message, DataWarning, stacklevel=2)
    columns = [each for each in columns if each.name not in labels]
    if not any(each.gaps.any() for each in columns):
        return [whole.copy() for _ in range(count)]
    chain, found = Chain(columns, _groups(source, labels), rng), []
    guide = analysis if analysis and analysis.has_independent_rows else None
    with single_threaded_blas(), warnings.catch_warnings(action="ignore", category=DataWarning):
        for _ in range(_WARM_UP):  # the regressions' own chains go on from copy to copy
            chain.restart()
        for column in () if guide else chain.gappy:
            chain.seek_outcome(column)
        for _ in tracked("Imputing", range(count), count):
            chain.restart()
            if guide:
                _agree(chain, columns, frame, guide, rng)
            for column in chain.gappy * _WEIGHED_SWEEPS if chain.outcomes else ():
                chain.redraw(column)
            found.append(_completed(whole, rows, chain, columns))
    return found


def _groups(source: Source, names: Collection[str]) -> Array | None:
    """Each row's group, from 0. A row with no label is a group of its own."""
    if not names:
        return None
    codes = np.array([source.categories(name).codes for name in sorted(names)])
    alone = np.where((codes < 0).any(axis=0), np.arange(codes.shape[1]), -1)
    return np.unique([*codes, alone], axis=1, return_inverse=True)[1]


def _agree(
    chain: Chain,
    columns: list[Column],
    frame: pd.DataFrame,
    model: Analysis,
    rng: np.random.Generator,
) -> None:
    outcomes = [each for each in columns if each.name in model.outcomes]
    inputs = [each for each in columns if each.name in model.reads - model.outcomes]
    frame = frame.loc[:, frame.columns.map(str).isin(model.reads)].rename(columns=str)
    completed = partial(_completed, frame, np.arange(len(frame)), chain, inputs)
    for _ in range(_WEIGHED_SWEEPS if {*inputs} & {*chain.gappy} else 0):
        model.draw(completed(), rng)
        for column in chain.gappy:
            if column in inputs:
                chain.redraw_input(
                    column, inputs, outcomes, partial(model.log_likelihood, completed())
                )
            else:
                chain.redraw(column)


def _completed(
    frame: pd.DataFrame, rows: Array, chain: Chain, columns: list[Column]
) -> pd.DataFrame:
    """The chain runs over these `rows` of the frame."""
    found, source = frame.copy(), Source(frame)
    for column in (each for each in columns if each.gaps.any()):
        cells = source.column(column.name).array.copy()
        cells[rows[column.gaps]] = column.as_cells(chain.values(column)[column.gaps])
        at = source.position(column.name)
        found.isetitem(at, pd.Series(cells, frame.index, frame.dtypes.iloc[at]))
    return found
