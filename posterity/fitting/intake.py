"""From a user's table to the `Data` that a model sees, in memory or streamed."""

import warnings
from functools import partial

import pandas as pd

from posterity.core.data import Data, Summary, merged, summarise
from posterity.core.errors import DataWarning, InputError
from posterity.core.rows import Rows
from posterity.numerics.patterns import Patterns
from posterity.numerics.structs import struct
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import Model
from posterity.tables import Blocks, Design, TableSource, learn_design, learn_streamed, open_table
from posterity.tables.formulas import passes
from posterity.tables.formulas.survey import no_usable_rows
from posterity.tables.formulas.tally import Tally
from posterity.tables.reading import mistakes
from posterity.tables.reading.files import FileBlocks
from posterity.tables.reading.source import Source

HEAD_ROWS = 5000


@struct
class Table:
    """The training table as a model saw it. `rows` is None if they were not kept."""

    design: Design
    rows: pd.DataFrame | None
    tally: Tally
    given: Model | None = None
    """The model before its defaults were filled in. Some saved fits lack it."""
    patterns: tuple[str, ...] = ()
    """Notes on residual patterns that the smooths could not fit."""
    head: pd.DataFrame | None = None
    """The table's first rows with all of their columns, until the fit's notes are written."""
    other_copies: tuple[pd.DataFrame, ...] = ()
    """In a pooled fit, `rows` are those of the first completed table, and these of the others."""

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"rows": self.unlabelled_rows}

    @property
    def unlabelled_rows(self) -> pd.DataFrame | None:
        """For files and pickles. An index may name people, so it stays only if it counts rows."""
        if self.rows is None:
            return None
        index = self.rows.index
        is_rising = index.dtype.kind == "i" and index.is_monotonic_increasing
        if is_rising and index[0] >= 0 and index[-1] < len(index) + self.dropped:
            return self.rows.rename_axis(None)
        return self.rows.reset_index(drop=True)

    @property
    def dropped(self) -> int:
        return self.tally.dropped


def read_data(
    model: Model, source: TableSource, design: Design | None = None
) -> tuple[Data, Table]:
    """Read or stream a table for a model. The design is learned, unless it is given."""
    table, patterns = open_table(source), tuple[str, ...]()
    if isinstance(table, Blocks) and model.needs == "rows":
        if table is source or not isinstance(table, FileBlocks):
            raise InputError(
                f"This {type(model).__name__} needs all its rows in memory, so it cannot stream. "
                "Give it po.read_table(table) (--no-stream)."
            )
        table = table.whole()
    if isinstance(table, Blocks):
        design = design or learn_streamed(model.inputs, table)
        revision = table.revision
        data, rows = (
            Data(design.layout, 0, passes=partial(passes.fold, design, table, revision)),
            None,
        )
        tally = _summarise_into(data, model, design, table)
    else:
        if design is None:
            design, rows = learn_design(model.inputs, table)
        else:
            mistakes.refuse_totals_row(Source(table))
            rows = design.used(Source(table, design.dates))
        tally = tally_of(design, table, rows)
        data, design, patterns = in_memory(model, design, rows, table)
    if not data.count:
        raise no_usable_rows()
    warn_of_dropped(tally, data.count)
    head = None if isinstance(table, Blocks) else table.iloc[:HEAD_ROWS]
    return data, Table(design, rows, tally, model, patterns, head)


def in_memory(
    model: Model, design: Design, rows: pd.DataFrame, whole: pd.DataFrame
) -> tuple[Data, Design, tuple[str, ...]]:
    """The data of the usable `rows` of the `whole` table, its final design, and any notes."""
    data = data_of(design, rows)
    if model.needs == "statistics":  # computed in pieces, so no whole matrix is built
        _summarise_into(data, model, design, rows)
    if model.needs == "rows":
        refuse_impossible(model, design, data.rows, whole, usable=True)
    if not design.smooths:
        return data, design, ()
    from posterity.fitting.knots import with_enough_knots

    with single_threaded_blas():
        finer, notes = with_enough_knots(model, design, rows)
    return data if finer is design else data_of(finer, rows), finer, notes


def tally_of(design: Design, table: pd.DataFrame, rows: pd.DataFrame) -> Tally:
    if not design.weights:
        return Tally(len(table) - len(rows))
    return design.tally(whole := Source(table, design.dates), design.usable(whole))


def warn_of_dropped(tally: Tally, kept: int) -> None:
    if tally.dropped:
        cause = (
            f": {tally.causes.replace(' dropped', '')}"
            if tally.weightless
            else ", which lack a needed value"
        )
        total = kept + tally.dropped
        cure = " To keep those that have a response, use po.impute (--impute)."
        cure *= tally.dropped > tally.weightless
        warnings.warn(f"Dropped {tally.dropped:,} of {total:,} rows{cause}.{cure}", DataWarning, 5)


def refuse_impossible(
    model: Model, design: Design, rows: Rows, frame: pd.DataFrame, *, usable: bool = False
) -> None:
    """Name the first row that the model cannot have made. `rows` are all, or the `usable` ones."""
    if design.outcome is None:
        return
    for marked, cause in model.impossible(rows):
        if marked.any():
            source = Source(frame, design.dates)
            factors = list(design.named.values())
            factors += [] if rows.y is None else [design.outcome, *design.marks.values()]
            names = dict.fromkeys(name for factor in factors for name, _ in factor.reads)
            where = source.locate(names, design.usable(source) if usable else slice(None), marked)
            raise InputError(f"See {where}. {cause}")


def data_of(
    design: Design, rows: pd.DataFrame, statistics: Summary | None = None, missing_cells: int = 0
) -> Data:
    # This is pickled with the fit, so it is no closure, and holds no labels of rows.
    later = partial(design.fitted, rows.reset_index(drop=True))
    return Data(
        design.layout, len(rows), statistics=statistics, later=later, missing_cells=missing_cells
    )


def _summarise_into(
    data: Data, model: Model, design: Design, table: pd.DataFrame | Blocks
) -> Tally:
    """Give `data` its count and its statistics, in one pass."""
    with single_threaded_blas():
        if design.gaps == "always":
            tally, patterns = passes.counted_fold(design, table, _patterns_of, Patterns.merge)
            data.count = round(patterns.count)
            data.summarise_by(patterns)
        else:
            work = partial(summarise, design.layout, model.needs == "statistics")
            tally, (data.count, statistics) = passes.counted_fold(design, table, work, merged)
            data.known_statistics |= statistics
    return tally


def _patterns_of(rows: Rows) -> Patterns:
    return Patterns.of(rows.x)
