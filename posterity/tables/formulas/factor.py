"""One factor of a formula, with all that was learned about it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import INTERCEPT, Gaps, Label
from posterity.numerics.arrays import Array
from posterity.numerics.threads import parallel_map
from posterity.tables.bases import contrasts
from posterity.tables.bases.transforms import Learned
from posterity.tables.formulas.allow_list import Parsed
from posterity.tables.formulas.coding import ColumnBlock
from posterity.tables.formulas.expressions import Column, Evaluator, IsLevel, leaves
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading import mistakes
from posterity.tables.reading.categories import Categories, categories_of, positions_among
from posterity.tables.reading.source import Selection, Source

_MANY_ROWS = 200_000


@dataclass(frozen=True)
class Factor:
    """A column or an expression. It is a category if it has `levels`."""

    text: str
    is_column: bool
    parsed: Parsed
    levels: tuple[Label, ...] | None = None
    baseline: int = 0
    states: dict[str, Learned] = field(default_factory=dict)
    in_grouping: bool = False
    """Whether it stands on the right of a bar, where its `Grouping` learns its levels, or has
    levels from `Inputs.levels`."""

    @property
    def label(self) -> str:
        return f"`{INTERCEPT}`" if self.text == INTERCEPT else self.text

    @cached_property
    def reads(self) -> tuple[tuple[str, bool], ...]:
        """The columns it needs, each with whether it is read as categories."""
        expression = self.parsed.expression
        if self.levels is not None and isinstance(expression, Column):
            return ((expression.name, True),)
        return tuple((leaf.name, isinstance(leaf, IsLevel)) for leaf in leaves(expression))

    def column_labels(self, reduced: bool) -> list[str]:
        """Name its design columns."""
        if self.levels is not None:
            coded = contrasts.names(self.parsed.contrasts, self.levels, self.baseline)
            return [f"{self.label}[{name}]" for name in (coded if reduced else self.levels)]
        if self.parsed.fields is not None:
            return [f"{self.label}[{name}]" for name in self.parsed.fields]
        return [self.label]

    def columns(self, values: Array, reduced: bool) -> Array:
        """Turn the result of `values` into design columns, shape (rows, columns)."""
        if self.levels is not None and reduced:
            return np.take(self._contrasts, values, axis=0)
        if self.levels is not None:
            return np.asarray(values[:, None] == np.arange(len(self.levels)))
        return values[:, None] if values.ndim == 1 else values

    def values(self, source: Source, rows: Selection, cure: str | None = None) -> Array:
        """Return its numbers in complete rows or, for a category, positions in `levels`."""
        if self.levels is None:
            return Evaluator(self.label, source, rows, self.states, cure)(self.parsed.expression)
        positions = self.positions(source, rows)
        if (unseen := positions < 0).any():
            cells = self.cells(source, rows)
            level = cells.labels[cells.codes[unseen.argmax()]]
            known = [str(known) for known in self.levels]
            near = suggestion(level, known) if isinstance(level, str) else ""
            where = source.locate(dict(self.reads), rows, unseen)
            if self.in_grouping:
                raise InputError(
                    f"{self.reads[0][0]} has the level {level!r} at {where}, which neighbours= or "
                    f"group_cov= lacks.{near} Add it there. An area with no neighbour has an empty "
                    "list, or a row with an empty partner."
                )
            raise InputError(
                f"The level {level!r} of {self.label} was not in the fitted data: see {where}."
                f"{near} Use one of {', '.join(known[:20])}{', ...' * (len(known) > 20)}, "
                "or fit again with rows of that level."
            )
        return positions

    def positions(self, source: Source, rows: Selection) -> Array:
        """Of its labels in complete rows, among `levels`. An unseen one has -1."""
        cells, levels = self.cells(source, rows), self.levels or ()
        matches = positions_among(levels, cells.labels)
        mistakes.warn_if_respelled(self.label, cells.labels, matches, levels)
        return np.asarray(matches[cells.codes])

    def numbers(self, source: Source) -> Array:
        """Its value in every row, or NaN where a cell is missing."""
        if self.is_column:
            return source.numbers(self.text)
        rows = np.flatnonzero(~lacking_rows([self], source))
        found = np.full(len(source.frame), np.nan)
        found[rows] = self.values(source, rows)
        return found

    def cells(self, source: Source, rows: Selection) -> Categories:
        """Return its labels in complete rows, as this table spells them."""
        expression = self.parsed.expression
        if isinstance(expression, Column):
            whole = source.categories(expression.name)
            return Categories(whole.codes[rows], whole.labels)
        values = Evaluator(self.label, source, rows, self.states)(expression)
        if values.dtype != bool and np.all((values % 1 == 0) & (np.abs(values) < 2**53)):
            values = values.astype(np.int64)
        return categories_of(self.label, pd.Series(values))

    @cached_property
    def _contrasts(self) -> Array:
        return contrasts.matrix(self.parsed.contrasts, len(self.levels or ()), self.baseline)


def lacking_rows(factors: Sequence[Factor], source: Source, rows: Selection = slice(None)) -> Array:
    """Mark those of `rows` that lack a value which one of the factors needs."""
    reads = dict.fromkeys(read for factor in factors for read in factor.reads)
    return source.missing(
        numbers=[name for name, as_categories in reads if not as_categories],
        categories=[name for name, as_categories in reads if as_categories],
        rows=rows,
    )


def blank_rows(terms: Iterable[Sequence[Factor]], source: Source) -> Array:
    """Mark the rows that lack a value in every term."""
    blank = np.ones(len(source.frame), dtype=bool)
    for factors in terms:
        blank &= lacking_rows(factors, source)
        if not blank.any():
            break
    return blank


def unfittable_rows(factors: Sequence[Factor], source: Source, gaps: Gaps) -> Array:
    """Mark the rows that lack more than a fit can do without."""
    if gaps == "always":
        return blank_rows(([factor] for factor in factors), source)
    return lacking_rows(factors, source)


def usable_rows(
    factors: Sequence[Factor], weights: Weights | None, source: Source, gaps: Gaps = "never"
) -> tuple[Selection, Array | None]:
    """The rows that a fit can use and that have some weight, and their weights."""
    lacking, given = unfittable_rows(factors, source, gaps), None
    if weights is not None:
        given = weights.read(source)
        lacking |= ~(given > 0)
    rows: Selection = np.flatnonzero(~lacking) if lacking.any() else slice(None)
    return rows, None if given is None else given[rows]


@dataclass(frozen=True)
class CodedTerm:
    """A term of the formula, and the blocks of design columns that code it."""

    label: str
    blocks: tuple[ColumnBlock, ...]


def as_read(reads: Sequence[tuple[str, bool]], source: Source, rows: Selection) -> pd.DataFrame:
    """A copy of the columns in some factors' `reads`, as numbers, dates and labels."""
    categorical = {name for name, as_categories in reads if as_categories}
    names, index = list(dict(reads)), source.frame.index[rows].copy(deep=True)

    def copied(name: str) -> pd.Series:
        if name in categorical:
            cells = source.categories(name)
            return pd.Series(pd.Series(cells.labels).array.take(cells.codes[rows]), index)
        if name in source.dates:
            return pd.Series(source.moments(name)[rows], index, copy=True)
        kind = np.float32 if source.is_single(name) else float
        return pd.Series(source.numbers(name)[rows].astype(kind), index, copy=False)

    # Most of a large copy's time goes on getting fresh memory, which threads share out.
    columns = parallel_map(copied, names) if len(index) > _MANY_ROWS else map(copied, names)
    return pd.DataFrame(dict(zip(names, columns, strict=True)), index, copy=False)
