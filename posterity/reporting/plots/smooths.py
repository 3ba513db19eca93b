"""Each smooth as a curve: its wiggles, with the straight part that lies among the fixed terms."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import RandomRows, Rows
from posterity.core.spec import one_of, probability
from posterity.core.weights import weights_of
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import check_finite, dated
from posterity.reporting.plots.term_scale import scale_of
from posterity.tables.bases import smooths as bases
from posterity.tables.formulas.coding import ColumnBlock, Use
from posterity.tables.formulas.expressions import Call, Column
from posterity.tables.reading.source import Source

_STEPS = 300
_MOST_PANELS = 6
_MOST_DRAWS = 4000
_MOST_IN_RUG = 500
_RUG_HEIGHT = 0.025  # of the panel


def smooth_names(result: Result) -> list[str]:
    terms = result.table.design.layout.random if result.table else ()
    return [term.name for term in terms if term.kind == "smooth"]


def smooths(fit: Fit, term: str | None = None, *, prob: float = 0.95) -> Figure:
    """What each smooth, or only `term` such as "s(x)", adds to the linear predictor, with a band.

    A curve includes its straight part, and averages 0 over its rows. Under a numeric `by` it is
    that column's slope, and is not centred. One in a parameter's formula, such as
    "noise_sd: s(x)", adds to that parameter's log or logit.
    """
    result, prob = result_of(fit), probability("prob", prob)
    if not (names := smooth_names(result)):
        raise InputError("This fit has no smooth such as s(x). Try curve.")
    if term is not None:
        one_of("term", term, *names)
    check_finite(result)
    wanted = names if term is None else [term]
    drawn = [_Smooth(result, names.index(name)) for name in wanted[:_MOST_PANELS]]
    columns = 1 if any(smooth.term.levels for smooth in drawn) else 2  # a legend needs the width
    figure, places = canvas.panels(len(drawn), columns, 3.4 if len(drawn) == 1 else 2.4)
    scales = dict.fromkeys(scale_of(result, smooth.term.parameter) for smooth in drawn)
    notes = [
        f"On {' or '.join(scales)}, with the straight part included.",
        "Each curve averages 0 over the rows." * any(s.multiplier is None for s in drawn),
        "A point fit has no bands."
        if result.posterior.kind == "point"
        else f"Band: {100 * prob:.4g}% for the curve.",
        "Ticks mark the rows." if drawn[0].seen is not None else "",
    ]
    for axes, smooth in zip(places, drawn, strict=True):
        notes += _panel(axes, smooth, prob)
    if len(drawn) < len(wanted):
        notes.append(f"Shows the first {len(drawn)} of {len(wanted)} smooths.")
    return canvas.finished(figure, " ".join(notes[:4]), *dict.fromkeys(notes[4:]), of=result)


class _Smooth:
    """One smooth's curves, from its basis and the statistics. It needs no training rows."""

    def __init__(self, result: Result, position: int) -> None:
        problem, table = result.ready_made("This plot")
        self.result, self.data, self.design = result, problem.data, table.design
        self.eta = problem.eta
        design = self.design
        self.place = len(design.groups) + position
        self.term = design.layout.random[self.place]
        of = self.term.parameter
        self.fixed = design.terms if of is None else design.predictors[of]
        self.by = design.smooths[position].by
        self.input, self.multiplier, self.state = self._parts(position)
        # The curves of s(x, by=g) are departures from an s(x) beside it, so that is added.
        self.bases = {self.place: self.state}
        for other, smooth in enumerate(design.smooths if self.by is not None else ()):
            own_input, multiplier, state = self._parts(other)
            beside = smooth.parameter == self.term.parameter
            if beside and (own_input, multiplier, smooth.by) == (self.input, None, None):
                self.bases[len(design.groups) + other] = state
        self.seen: Array | None = None
        if table.rows is not None:
            self.seen = design.values(self.input, Source(table.rows, design.dates), slice(None))

    def _parts(self, position: int) -> tuple[int, int | None, Any]:
        """The factors that are its input and its numeric `by`, and the state of its basis."""
        factors = self.design.factors
        basis, *by = (use.factor for use in self.design.smooths[position].term.blocks[0])
        call = cast(Call, factors[basis].parsed.expression)
        numbers = [f.parsed.expression if f.levels is None else None for f in factors]
        state = factors[basis].states[call.text]
        return numbers.index(call.arguments[0]), next(iter(by), None), state

    def _blocks(self) -> Iterator[tuple[ColumnBlock, slice]]:
        """Each block of the fixed terms, with its columns. center(x) counts as x."""
        start, factors = 0, self.design.factors
        own = (factors[self.input].parsed.expression,)
        centred = {
            at
            for at, call in enumerate(factor.parsed.expression for factor in factors)
            if isinstance(call, Call) and (call.function, call.arguments) == ("center", own)
        }
        for block in (block for term in self.fixed for block in term.blocks):
            widths = [len(factors[factor].column_labels(reduced)) for factor, reduced in block]
            uses = (Use(self.input, False) if use.factor in centred else use for use in block)
            yield tuple(uses), slice(start, start := start + int(np.prod(widths)))

    @property
    def interacts(self) -> bool:
        """Whether the input's slope depends on a column that this curve does not show."""
        each = ({use.factor for use in block} for block, _ in self._blocks())
        own = {self.input, self.by, self.multiplier}
        return any({self.input, self.multiplier} - {None} <= uses and uses - own for uses in each)

    def levels(self) -> list[int]:
        """The positions of the commonest levels."""
        if self.seen is None:
            return list(range(min(self.term.shape[0], len(COLOURS))))
        counts = np.bincount(self.data.rows.random[self.place].codes, weights_of(self.data))
        return sorted(np.argsort(-counts, kind="stable")[: min(len(COLOURS), (counts > 0).sum())])

    def members(self, level: int) -> Array:
        return np.flatnonzero(self.data.rows.random[self.place].codes == level)

    def grid(self, level: int) -> Array:
        if self.seen is None:
            return np.asarray(self.state["low"] + self.state["span"] * np.linspace(0, 1, _STEPS))
        own = self.seen[self.members(level)]
        return np.linspace(own.min(), own.max(), _STEPS)

    def draws(self, grid: Array, level: int) -> Array:
        """(S, len(grid))"""
        layout, count = self.design.layout, len(grid)
        centre, means = self._centre(level)
        of = self.term.parameter
        x = np.zeros((count, len((layout if of is None else layout.predictors[of]).columns)))
        for block, at in self._blocks():
            uses = dict(block)
            if self.multiplier is not None:
                if set(uses) - {self.input} == {self.multiplier}:
                    x[:, at] = grid[:, None] if self.input in uses else 1
            elif set(uses) - {self.by} == {self.input}:
                x[:, at] = (grid - centre)[:, None]
                if self.by is not None and self.by in uses:
                    x[:, at] *= self.design.factors[self.by].columns(np.r_[level], uses[self.by])
        random = []
        for t, term in enumerate(layout.random):
            z = np.zeros((count, len(term.columns)))
            if t in self.bases:
                z = bases.apply(grid, **self.bases[t]) - means.get(t, 0)
            random.append(RandomRows(np.full(count, level * (t == self.place)), z))
        draws = self.result.posterior.thinned(_MOST_DRAWS).draws
        rows = Rows(x, random=tuple(random), predictors={} if of is None else {of: x})
        return self.eta(draws, rows, of)

    def _centre(self, level: int) -> tuple[float, dict[int, Array]]:
        """The means of the input and of each basis. Over all rows, a basis has none."""
        if self.multiplier is not None:
            return 0, {}
        if self.seen is None:
            # The input is a column of its own, or else is split among the levels' columns.
            places = [at for b, at in self._blocks() if set(dict(b)) == {self.input}]
            places += [at for b, at in self._blocks() if set(dict(b)) == {self.input, self.by}]
            of = self.term.parameter
            data = self.data if of is None else self.data.of_predictor(of)
            return data.statistics.mean[places[0]].sum(), {}
        own = self.members(level)
        shares = weights_of(self.data)[own] / weights_of(self.data)[own].sum()
        means = {t: shares @ self.data.rows.random[t].z[own] for t in self.bases}
        return shares @ self.seen[own], means

    def as_given(self, values: Array) -> Any:
        """Dates, if the input is a column of them."""
        expression = self.design.factors[self.input].parsed.expression
        is_date = isinstance(expression, Column) and expression.name in self.design.dates
        return pd.to_datetime(values * 86_400, unit="s").to_numpy() if is_date else values


def _panel(axes: Any, smooth: _Smooth, prob: float) -> list[str]:
    """Draw it, and return its notes."""
    levels, labels, lines = smooth.levels(), smooth.term.levels, []
    for k, level in enumerate(levels):
        grid = smooth.grid(level)
        draws, x = smooth.draws(grid, level), smooth.as_given(grid)
        lines += axes.plot(x, draws.mean(axis=0), color=colour(k), linewidth=1.6)
        if smooth.result.posterior.kind != "point":
            low, high = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            alpha = max(0.3 / len(levels) ** 0.5, 0.1)
            axes.fill_between(x, low, high, color=colour(k), alpha=alpha, linewidth=0)
        if smooth.seen is not None:
            own = smooth.seen[smooth.members(level)]
            marks = smooth.as_given(own[canvas.sampled(len(own), _MOST_IN_RUG)[0]])
            ends = _RUG_HEIGHT * k, _RUG_HEIGHT * (k + 1)
            style = {"linewidth": 0.6, "alpha": 0.7, "transform": axes.get_xaxis_transform()}
            axes.vlines(marks, *ends, color=colour(k), **style)
    axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    low, high = axes.get_ylim()
    axes.set_ylim(low - (high - low) * _RUG_HEIGHT * len(levels), high)  # room for the rug
    factors, name = smooth.design.factors, short(smooth.term.name)
    axes.set(xlabel=short(factors[smooth.input].label, 30), ylabel=short(name, 28))
    dated(axes)
    if smooth.by is not None:
        names = [short(labels[level], 14) for level in levels]
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        title = short(factors[smooth.by].label, 16)
        axes.legend(lines, names, title=title, frameon=False, fontsize=9, **place)
    notes = []
    if smooth.multiplier is not None:
        notes.append(f"{name} is the slope of {short(factors[smooth.multiplier].label)}.")
    if smooth.interacts:
        notes.append(f"{name} leaves out its input's interactions with other columns.")
    if len(levels) < len(labels):
        which = f"first {len(levels)}" if smooth.seen is None else f"{len(levels)} commonest"
        notes.append(f"{name} shows the {which} of {len(labels):,} levels.")
    if smooth.seen is not None and max(len(smooth.members(at)) for at in levels) > _MOST_IN_RUG:
        notes.append(f"A curve's ticks are a sample of {_MOST_IN_RUG} rows.")
    return notes
