"""A formula with its learned state: the map from any table to a model's arrays."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self, cast

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT, Gaps, Layout, Learner, Margin, RandomTerm
from posterity.core.rows import RandomRows, Rows
from posterity.core.spec import one_of
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases import smooths
from posterity.tables.formulas.coding import ColumnBlock
from posterity.tables.formulas.expressions import Call
from posterity.tables.formulas.factor import (
    CodedTerm,
    Factor,
    as_read,
    blank_rows,
    lacking_rows,
    unfittable_rows,
    usable_rows,
)
from posterity.tables.formulas.grouping import Groups
from posterity.tables.formulas.magnitudes import is_moderate, refuse_huge
from posterity.tables.formulas.margins import Monomial, margins, monomial
from posterity.tables.formulas.random_terms import CodedCall, CodedGroup, CodedSmooth
from posterity.tables.formulas.series import CodedSeries
from posterity.tables.formulas.tally import Tally
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Selection, Source

# Columns are written into a row-major matrix, so the rows in hand should fit the cache.
_ROWS_AT_ONCE = 8192
_EXPOSURE_CURE = (
    "An offset must be finite, so an exposure must be above 0. A row with none says nothing about "
    "the rate: remove it, or correct the cell."
)


class _Column(NamedTuple):
    name: str
    term: str
    categorical: bool
    monomial: Monomial


@dataclass(frozen=True)
class Design:
    """Made by `learn_design`. `dates` names the columns that hold dates."""

    formula: str | None
    factors: tuple[Factor, ...]
    terms: tuple[CodedTerm, ...]
    outcome: Factor | None
    dates: tuple[str, ...]
    weights: Weights | None = None
    extras: tuple[int, ...] = ()
    """Positions in `factors`."""
    groups: tuple[CodedGroup, ...] = ()
    smooths: tuple[CodedSmooth, ...] = ()
    predictors: Mapping[str, tuple[CodedTerm, ...]] = field(default_factory=dict)
    named: Mapping[str, Factor] = field(default_factory=dict)
    marks: Mapping[str, Factor] = field(default_factory=dict)
    ordered: bool = False
    gaps: Gaps = "never"
    """As in `Inputs`. It is not saved, since the model says it."""
    calls: tuple[CodedCall, ...] = ()
    """Those without a bar. The others are among the `groups`."""
    learners: Mapping[str, Learner] = field(default_factory=dict, compare=False)
    """`Inputs.learners`, which is not saved either."""
    series: CodedSeries | None = None

    @cached_property
    def layout(self) -> Layout:
        """The meaning of the columns of `rows`, and of `response`."""
        return replace(
            self._fixed_layout(self.terms, self.ordered),
            response=self.outcome.text if self.outcome else None,
            classes=(self.outcome.levels or ()) if self.outcome else (),
            extras=tuple(self.factors[position].text for position in self.extras),
            random=(
                *map(self._group_layout, self.groups),
                *map(self._smooth_layout, self.smooths),
                *map(_call_layout, self.calls),
            ),
            predictors={name: self._fixed_layout(own) for name, own in self.predictors.items()},
            named=(*self.named, *self.marks),
            weights_are=(self.weights.are if self.weights else None) or "counts",
            series=self.series.layout if self.series else None,
        )

    def _fixed_layout(self, terms: Sequence[CodedTerm], ordered: bool = False) -> Layout:
        columns = self._columns(terms)
        intercept = next((i for i, each in enumerate(columns) if each.name == INTERCEPT), None)
        centred = ordered or intercept is not None
        return Layout(
            tuple(column.name for column in columns),
            tuple(column.term for column in columns),
            tuple(column.categorical for column in columns),
            intercept=intercept,
            ordered=ordered,
            margins=margins([column.monomial for column in columns], centred=centred),
        )

    def _columns(self, terms: Sequence[CodedTerm]) -> list[_Column]:
        columns: list[_Column] = []
        for term in terms:
            for block in term.blocks:
                labels = [self.factors[f].column_labels(reduced) for f, reduced in block]
                limits.check_size(0, len(columns) + math.prod(map(len, labels)))
                kinds = [self.factors[use.factor].levels is not None for use in block]
                for cell in itertools.product(*map(enumerate, reversed(labels))):
                    name = ":".join(label for _, label in reversed(cell)) if block else INTERCEPT
                    parts = zip(block, reversed(cell), strict=True)
                    own = monomial([(self.factors[use.factor], at) for use, (at, _) in parts])
                    columns.append(_Column(name, term.label, bool(kinds) and all(kinds), own))
        return columns

    def _group_layout(self, group: CodedGroup) -> RandomTerm:
        if group.call:
            return replace(_call_layout(group.call), levels=group.grouping.levels)
        columns, sets, contained = list[str](), [], list[Margin]()
        for slopes in group.slopes:
            own, first = self._columns(slopes.terms), len(columns)
            columns += [column.name for column in own]
            sets += [(slopes.order, 0 if slopes.correlated else i) for i in range(len(own))]
            if slopes.correlated:
                found = margins([column.monomial for column in own], centred=False)
                contained += [Margin(*(tuple(first + i for i in at) for at in m)) for m in found]
        name, levels = _qualified(group.grouping.name, group.parameter), group.grouping.levels
        return RandomTerm(
            "group", name, levels, tuple(columns), tuple(sets), group.parameter, tuple(contained)
        )

    def _smooth_layout(self, smooth: CodedSmooth) -> RandomTerm:
        levels = () if smooth.by is None else self.factors[smooth.by].levels or ()
        numbers = tuple(map(str, range(1, len(self._columns(smooth.terms)) + 1)))
        name = _qualified(smooth.term.label, smooth.parameter)
        call, state = self.basis_call(smooth), dict[str, object]()
        if len(call.arguments) > 1:
            state["inputs"] = [self.factors[at].label for at in self.smooth_inputs(smooth)]
            state["knots"] = smooths.counts(len(call.arguments), call.settings["k"])
            state["penalties"] = self.factors[smooth.basis].states[call.text]["penalties"]
        elif call.settings["period"]:
            state["period"] = call.settings["period"]
        return RandomTerm("smooth", name, levels, numbers, parameter=smooth.parameter, state=state)

    def basis_call(self, smooth: CodedSmooth) -> Call:
        return cast("Call", self.factors[smooth.basis].parsed.expression)

    def smooth_inputs(self, smooth: CodedSmooth) -> list[int]:
        """Their positions among the factors."""
        numbers = [f.parsed.expression if f.levels is None else None for f in self.factors]
        return list(map(numbers.index, self.basis_call(smooth).arguments))

    def rows(self, frame: pd.DataFrame, groups: Groups = "fitted", seed: int | None = None) -> Rows:
        """The inputs of every row of `frame`, for prediction. It needs no response or weights.

        With a `seed`, each new level of a group gets an effect of its own.
        """
        one_of("groups", groups, "fitted", "new", "none")
        count, layout = len(frame), self.layout
        widths = [len(part.columns) for part in (layout, *layout.predictors.values())]
        widths += [len(term.columns) for term in layout.random]
        limits.check_size(count, sum(widths) + len(self.extras))
        source = Source(frame, self.dates)
        if groups == "fitted":
            for group in self.groups:
                group.grouping.require_columns(source)
        needed = [*self.factors, *self.named.values(), *self._groupings * (groups == "fitted")]
        if self.series and groups == "fitted" and self.series.is_named_in(source):
            needed += self.series.factors
        lacking = lacking_rows(needed, source) if self.gaps == "never" else self._blank(source)
        x, *others = matrices = [np.empty((count, width)) for width in widths]
        predictors = dict(zip(self.predictors, others, strict=False))
        zs = others[len(predictors) :]
        extras = {name: np.full(count, np.nan) for name in layout.extras}
        for start in range(0, count, _ROWS_AT_ONCE):
            at: Selection = slice(start, start + _ROWS_AT_ONCE)
            if lacking[at].any():
                at = start + np.flatnonzero(~lacking[at])
            parts = [matrix[at] for matrix in matrices]  # views, unless rows are lacking
            for name, values in self._fill(parts, source, at).items():
                extras[name][at] = values
            for matrix, part in zip(matrices, parts, strict=True):
                matrix[at] = part
        for z in zs[: len(self.groups) * (groups == "none")]:
            z[:] = 0
        for matrix in matrices:
            matrix[lacking] = np.nan
        inputs = (self._padded_inputs(c, source, lacking) if c else None for c in self.each_call)
        random = tuple(map(RandomRows, self._codes(source, lacking, groups, seed), zs, inputs))
        named = {role: factor.numbers(source) for role, factor in self.named.items()}
        gaps = lacking if lacking.any() else None
        precisions = self.weights.precisions(source, slice(None)) if self.weights else None
        series = None
        if own := self.series:
            times = self._padded_inputs(own.call, source, lacking)
            series = RandomRows(own.codes(source, lacking, groups, seed), times)
        return Rows(x, None, None, extras, gaps, random, predictors, named, precisions, series)

    @property
    def each_call(self) -> list[CodedCall | None]:
        """For each of `layout.random`."""
        return [*(group.call for group in self.groups), *[None] * len(self.smooths), *self.calls]

    def read_by_terms(self, but: Collection[int] = ()) -> set[str]:
        """The columns that terms read, but for offsets, groupings and the calls at these places."""
        parts = [self.terms, *self.predictors.values()]
        parts += [own.terms for part in (self.groups, self.smooths) for own in part]
        used = {use.factor for terms in parts for t in terms for block in t.blocks for use in block}
        used.update(
            *(call.inputs for t, call in enumerate(self.each_call) if call and t not in but)
        )
        return {name for at in used for name, _ in self.factors[at].reads}

    def inputs(self, call: CodedCall, source: Source, rows: Selection) -> Array:
        return np.column_stack([self.values(at, source, rows) for at in call.inputs]).astype(float)

    def _padded_inputs(self, call: CodedCall, source: Source, lacking: Array) -> Array:
        found = np.full((len(lacking), len(call.inputs)), np.nan)
        found[~lacking] = self.inputs(call, source, np.flatnonzero(~lacking))
        return found

    def _blank(self, source: Source) -> Array:
        blocks = (block for term in self.terms for block in term.blocks)
        return blank_rows(([self.factors[use.factor] for use in each] for each in blocks), source)

    def observed(self, frame: pd.DataFrame, groups: Groups = "fitted") -> Rows:
        """The inputs, with the response and its marks."""
        rows, source = self.rows(frame, groups), Source(frame, self.dates)
        marks = {role: factor.numbers(source) for role, factor in self.marks.items()}
        return replace(rows, y=self.response(frame), named={**rows.named, **marks})

    def fitted(self, frame: pd.DataFrame) -> Rows:
        """`observed`, with what each of these usable rows counts for."""
        return replace(self.observed(frame), weights=self.counts(Source(frame), slice(None)))

    def counts(self, source: Source, rows: Selection) -> Array | None:
        return self.weights.counts(source, rows) if self.weights else None

    def _codes(self, source: Source, lacking: Array, groups: Groups, seed: int | None) -> Array:
        """(random terms, N)"""
        codes = np.zeros((len(self.layout.random), len(lacking)), dtype=np.intp)
        rows = np.flatnonzero(~lacking) if len(codes) else np.empty(0, dtype=int)
        for i, group in enumerate(self.groups):
            codes[i, rows] = group.grouping.codes(source, rows, groups, seed)
        for i, smooth in enumerate(self.smooths, len(self.groups)):
            if smooth.by is not None:
                codes[i, rows] = self.values(smooth.by, source, rows)
        return codes

    def with_groups_of(self, source: Source, rows: Selection = slice(None)) -> Self:
        """With the levels that the groups have in these complete rows, which may be new ones."""
        groups = (replace(g, grouping=g.grouping.learned(source, rows)) for g in self.groups)
        design = replace(self, groups=tuple(groups))
        if (effects := sum(term.size for term in design.layout.random)) > limits.EFFECTS:
            raise InputError(
                f"The group terms have {effects:,} effects, and the limit is {limits.EFFECTS:,}. "
                "Use fewer slopes, or a sample of the levels."
            )
        return design

    @property
    def _groupings(self) -> list[Factor]:
        return [factor for group in self.groups for factor in group.grouping.factors]

    def response(self, frame: pd.DataFrame) -> Array | None:
        """Return float64 (N,): the response, or positions in `layout.classes`. NaN is missing."""
        if self.outcome is None:
            return None
        source = Source(frame, self.dates)
        lacking = lacking_rows([self.outcome], source)
        rows = np.flatnonzero(~lacking) if lacking.any() else slice(None)
        response = np.full(len(frame), np.nan)
        response[rows] = self._outcomes(self.outcome, source, rows)
        return response

    @property
    def _needed(self) -> list[Factor]:
        named = *self.named.values(), *self.marks.values()
        series = self.series.factors if self.series else ()
        return [*filter(None, [self.outcome]), *self.factors, *self._groupings, *series, *named]

    @property
    def _reads(self) -> list[tuple[str, bool]]:
        found = [read for factor in self._needed for read in factor.reads]
        return [*found, (self.weights.column, False)] if self.weights else found

    @property
    def reads(self) -> list[str]:
        """The columns that a fit needs."""
        return [name for name, _ in self._reads]

    def lacking(self, frame: pd.DataFrame) -> Array:
        """Mark the rows without an input or the response that a fit needs."""
        return unfittable_rows(self._needed, Source(frame, self.dates), self.gaps)

    def used(self, source: Source) -> pd.DataFrame:
        """The rows that a fit can use, in the columns that it needs."""
        return as_read(self._reads, source, self.usable(source))

    def arrays(self, source: Source, rows: Selection, order: Literal["C", "F"] = "C") -> Rows:
        """For rows that are usable, of a design with only fixed terms and extras."""
        x = np.empty((source.count(rows), len(self.layout.columns)), order=order)
        extras = self._fill([x], source, rows)
        y = self._outcomes(self.outcome, source, rows) if self.outcome else None
        precisions = self.weights.precisions(source, rows) if self.weights else None
        return Rows(x, y, self.counts(source, rows), extras, precisions=precisions)

    def usable(self, source: Source) -> Selection:
        return usable_rows(self._needed, self.weights, source, self.gaps)[0]

    def tally(self, source: Source, usable: Selection) -> Tally:
        dropped = len(source.frame) - len(usable) if isinstance(usable, np.ndarray) else 0
        if self.weights is None:
            return Tally(dropped)
        return Tally(dropped, int((source.numbers(self.weights.column) == 0).sum()))

    def unseen(self, frame: pd.DataFrame) -> Array:
        """Mark the rows, all complete, with a level or a class that was not in the fitted data."""
        source, marked = Source(frame, self.dates), np.zeros(len(frame), dtype=bool)
        for factor in (*self.factors, self.outcome):
            if factor is not None and factor.levels is not None:
                cells = factor.cells(source, slice(None))
                marked |= positions_among(factor.levels, cells.labels)[cells.codes] < 0
        return marked

    def _fill(self, matrices: list[Array], source: Source, rows: Selection) -> dict[str, Array]:
        """Write rows of each fixed design, then of each random term. Return the extras."""
        absent = self._absent(source, rows)
        values = [
            self._padded(at, source, rows, absent[at])
            if at in absent
            else self.values(at, source, rows)
            for at in range(len(self.factors))
        ]
        each = [self.terms, *self.predictors.values()]
        each += [own.terms for part in (self.groups, self.smooths, self.calls) for own in part]
        for out, terms in zip(matrices, each, strict=True):
            start, places = 0, []
            for term in terms:
                for block in term.blocks:
                    columns = self._product(block, values, len(out))
                    place = slice(start, start := start + columns.shape[1])
                    places.append((term.label, block, place))
                    out[:, place] = columns
            if not is_moderate(out):
                for label, block, place in places:
                    factors = [self.factors[use.factor] for use in block]
                    refuse_huge(label, factors, out[:, place], source, rows)
            for _, block, place in places:
                for factor in absent.keys() & {use.factor for use in block}:
                    out[absent[factor], place] = np.nan
        first = len(matrices) - len(self.calls) - len(self.smooths)
        for smooth, out in zip(self.smooths, matrices[first:], strict=False):
            if smooth.origin:
                out[:] -= smooth.origin * values[smooth.basis]
        return {self.factors[at].text: np.asarray(values[at], dtype=float) for at in self.extras}

    def _absent(self, source: Source, rows: Selection) -> dict[int, Array]:
        """For each factor that some of `rows` lack, by its position: marks on those."""
        if self.gaps == "never":
            return {}
        marks = (lacking_rows([factor], source, rows) for factor in self.factors)
        return {position: absent for position, absent in enumerate(marks) if absent.any()}

    def _padded(self, position: int, source: Source, rows: Selection, absent: Array) -> Array:
        """A factor's values, with zeros where it is `absent`."""
        if not isinstance(rows, np.ndarray):
            rows = np.arange(*rows.indices(len(source.frame)))
        seen = self.values(position, source, rows[~absent])
        padded = np.zeros((len(rows), *seen.shape[1:]), seen.dtype)
        padded[~absent] = seen
        return padded

    def values(self, position: int, source: Source, rows: Selection) -> Array:
        """Those of one of `factors`."""
        cure = _EXPOSURE_CURE if position in self.extras else None
        return self.factors[position].values(source, rows, cure)

    def multiplier(self, smooth: CodedSmooth, source: Source, rows: Selection) -> Array | float:
        """What the smooth's basis is multiplied by."""
        if smooth.multiplier is None:
            return 1.0
        return self.values(smooth.multiplier, source, rows) - smooth.origin

    def _outcomes(self, outcome: Factor, source: Source, rows: Selection) -> Array:
        values = outcome.values(source, rows).astype(float, copy=False)
        if not is_moderate(values):
            refuse_huge(outcome.label, [outcome], values[:, None], source, rows)
        return values

    def _product(self, block: ColumnBlock, values: list[Array], count: int) -> Array:
        if not block:
            return np.ones((count, 1))
        product, *others = (self.factors[f].columns(values[f], reduced) for f, reduced in block)
        for other in others:
            width = other.shape[1] * product.shape[1]
            with np.errstate(over="ignore", invalid="ignore"):
                product = (other[:, :, None] * product[:, None, :]).reshape(count, width)
        return product


def _call_layout(call: CodedCall) -> RandomTerm:
    name = _qualified(call.name, call.parameter)
    return RandomTerm(call.kind, name, (), ("1",), parameter=call.parameter, state=call.state)


def _qualified(name: str, parameter: str | None) -> str:
    return name if parameter is None else f"{parameter}: {name}"
