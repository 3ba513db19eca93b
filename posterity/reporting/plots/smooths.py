"""Each smooth as a curve or a map: its wiggles, with its straight part from the fixed terms."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.core.rows import RandomRows, Rows
from posterity.core.spec import one_of, probability
from posterity.core.weights import weights_of
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.reporting.plots import canvas
from posterity.reporting.plots.canvas import COLOURS, GREY, Figure, colour, short
from posterity.reporting.plots.input_columns import check_finite, dated
from posterity.reporting.plots.term_scale import scale_of
from posterity.tables.bases import smooths as bases
from posterity.tables.formulas.expressions import Call, Column
from posterity.tables.reading.source import Source

_STEPS, _SURFACE_STEPS = 300, 60
_SHADES = 12
_MOST_PANELS = 6
_MOST_DRAWS = 4000
_MOST_IN_RUG = 500
_RUG_HEIGHT = 0.025  # of the panel


def smooth_names(result: Result) -> list[str]:
    terms = result.table.design.layout.random if result.table else ()
    return [term.name for term in terms if term.kind == "smooth"]


def smooths(fit: Fit, term: str | None = None, *, prob: float = 0.95) -> Figure:
    """What each smooth, or only `term` such as "s(x)", adds to the linear predictor, with a band.

    A surface is a map of its mean. A smooth that joins up shows one cycle.
    A curve includes its straight part, and averages 0 over its rows. Under a numeric `by` it is
    that column's slope, and is not centred. One in a parameter's formula, such as
    "noise_sd: s(x)", adds to that parameter's log or logit. Classes have a panel each.
    """
    result, prob = result_of(fit), probability("prob", prob)
    if not (names := smooth_names(result)):
        raise InputError("This fit has no smooth such as s(x). Try curve.")
    if term is not None:
        one_of("term", term, *names)
    check_finite(result)
    coef = next(variable for variable in result.variables if variable.name == "coef")
    classes: list[Any] = list(enumerate(coef.dims.get("class", ()))) or [None]
    wanted = [(name, each) for name in (names if term is None else [term]) for each in classes]
    drawn = [_Smooth(result, names.index(name), each) for name, each in wanted[:_MOST_PANELS]]
    curves = [smooth for smooth in drawn if len(smooth.inputs) == 1]
    maps = [(each, level) for each in drawn if each not in curves for level in each.levels()]
    is_wide = any(each.term.levels for each in curves) or any(each.are_dates[0] for each in drawn)
    columns = 1 if is_wide else 2  # a legend needs the width, and so do dates
    count = len(curves) + len(maps)
    figure, places = canvas.panels(count, columns, 3.4 if count == 1 else 2.4)
    scales = dict.fromkeys(scale_of(result, smooth.term.parameter) for smooth in drawn)
    notes = [
        f"On {' or '.join(scales)}, with the straight part included.",
        f"Each {'smooth' if maps else 'curve'} averages 0 over the rows."
        * any(smooth.multiplier is None for smooth in drawn),
        "A point fit has no bands."
        if result.posterior.kind == "point"
        else f"Band: {100 * prob:.4g}% for the curve." * bool(curves),
        "Ticks mark the rows." * bool(curves and drawn[0].seen is not None),
    ]
    for axes, smooth in zip(places, curves, strict=False):
        _curves(axes, smooth, prob)
    for axes, (smooth, level) in zip(places[len(curves) :], maps, strict=True):
        _map(axes, smooth, level)
    notes += [note for smooth in drawn for note in _notes(smooth)]
    if len(drawn) < len(wanted):
        notes.append(f"Shows the first {len(drawn)} of {len(wanted)} smooths.")
    return canvas.finished(
        figure, " ".join(filter(None, notes[:4])), *dict.fromkeys(notes[4:]), of=result
    )


class _Smooth:
    """One smooth's curves, from its basis and the statistics. It needs no training rows."""

    def __init__(self, result: Result, position: int, of_class: tuple[int, Label] | None) -> None:
        problem, table = result.ready_made("This plot")
        self.result, self.data, self.design = result, problem.data, table.design
        self.eta, self.of_class = problem.eta, of_class
        design = self.design
        self.place = len(design.groups) + position
        self.term = design.layout.random[self.place]
        of = self.term.parameter
        self.fixed = design.terms if of is None else design.predictors[of]
        self.by = design.smooths[position].by
        self.inputs, self.multiplier, self.state = self._parts(position)
        # The curves of s(x, by=g) are departures from an s(x) beside it, so that is added.
        self.bases = {self.place: self.state}
        for other, smooth in enumerate(design.smooths if self.by is not None else ()):
            inputs, multiplier, state = self._parts(other)
            term = design.layout.random[place := len(design.groups) + other]
            beside = (term.parameter, term.state.get("period")) == (of, self.period)
            if beside and (inputs, multiplier, smooth.by) == (self.inputs, None, None):
                self.bases[place] = state
        self.seen: Array | None = None
        """(rows, inputs)"""
        if table.rows is not None:
            source, low = Source(table.rows, design.dates), self.state["low"]
            seen = np.column_stack([design.values(at, source, slice(None)) for at in self.inputs])
            self.seen = low + (seen - low) % self.period if self.period else seen

    @property
    def period(self) -> float | None:
        return self.term.state.get("period")

    def _parts(self, position: int) -> tuple[list[int], int | None, Any]:
        """The factors that are its inputs and its numeric `by`, and the state of its basis."""
        design, smooth = self.design, self.design.smooths[position]
        state = design.factors[smooth.basis].states[design.basis_call(smooth).text]
        return design.smooth_inputs(smooth), smooth.multiplier, state

    @cached_property
    def _origins(self) -> dict[int, tuple[int, float]]:
        """For each factor that is an input or its center(): which input, less what."""
        factors, inputs = self.design.factors, [] if self.period else self.inputs
        found = {at: (which, 0.0) for which, at in enumerate(inputs)}
        own = [(factors[at].parsed.expression,) for at in inputs]
        for at, call in enumerate(factor.parsed.expression for factor in factors):
            if isinstance(call, Call) and call.function == "center" and call.arguments in own:
                found[at] = own.index(call.arguments), factors[at].states[call.text]["mean"]
        return found

    def _blocks(self) -> Iterator[tuple[set[int], dict[int, bool], slice]]:
        """Each block of the fixed terms: its factors among `_origins`, the others, its columns."""
        start, factors = 0, self.design.factors
        for block in (block for term in self.fixed for block in term.blocks):
            widths = [len(factors[factor].column_labels(reduced)) for factor, reduced in block]
            others = {factor: reduced for factor, reduced in block if factor not in self._origins}
            at = slice(start, start := start + int(np.prod(widths)))
            yield dict(block).keys() - others.keys(), others, at

    @property
    def interacts(self) -> bool:
        """Whether an input's slope depends on a column that this smooth does not show."""
        return any(
            own
            and self.multiplier in (None, *others)
            and others.keys() - {self.by, self.multiplier}
            for own, others, _ in self._blocks()
        )

    def levels(self) -> list[int]:
        """The positions of the commonest levels."""
        if self.seen is None:
            return list(range(min(self.term.shape[0], len(COLOURS))))
        counts = np.bincount(self.data.rows.random[self.place].codes, weights_of(self.data))
        return sorted(np.argsort(-counts, kind="stable")[: min(len(COLOURS), (counts > 0).sum())])

    def members(self, level: int) -> Array:
        return np.flatnonzero(self.data.rows.random[self.place].codes == level)

    def grid(self, level: int, steps: int) -> Array:
        """(steps, inputs)"""
        if self.seen is None or self.period:
            shares = np.linspace(0, 1, steps)[:, None]
            return np.asarray(self.state["low"] + shares * self.state["span"])
        own = self.seen[self.members(level)]
        return np.linspace(own.min(axis=0), own.max(axis=0), steps)

    def values(self, draws: Parameters, grid: Array, level: int) -> Array:
        """(S, len(grid))"""
        layout, count, of = self.design.layout, len(grid), self.term.parameter
        x = np.zeros((count, len((layout if of is None else layout.predictors[of]).columns)))
        for own, others, at in self._blocks():
            if self.multiplier is not None:
                if set(others) == {self.multiplier}:
                    x[:, at] = self._product(own, grid)
            elif own and set(others) <= {self.by}:
                x[:, at] = self._product(own, grid) - self._mean_product(own, level)
                for by, reduced in others.items():
                    x[:, at] *= self.design.factors[by].columns(np.r_[level], reduced)
        random = []
        for t, term in enumerate(layout.random):
            z = np.zeros((count, len(term.columns)))
            if t in self.bases:
                z = bases.apply(grid, **self.bases[t])
                if self.seen is not None and self.multiplier is None:  # over all rows, it has none
                    z -= self._mean(self.data.rows.random[t].z, level)
            random.append(RandomRows(np.full(count, level * (t == self.place)), z))
        rows = Rows(x, random=tuple(random), predictors={} if of is None else {of: x})
        eta = self.eta(draws, rows, of)
        return eta[..., self.of_class[0]] if self.of_class else eta

    def _product(self, factors: set[int], points: Array) -> Array:
        """(len(points), 1)"""
        each = (
            points[:, [which]] - origin for which, origin in map(self._origins.__getitem__, factors)
        )
        return math.prod(each, start=np.ones((len(points), 1)))

    def _mean_product(self, factors: set[int], level: int) -> Array:
        if self.seen is not None:
            return self._mean(self._product(factors, self.seen), level)
        # It is a column of its own, or else is split among the levels' columns.
        each = [(set(others), at) for own, others, at in self._blocks() if own == factors]
        places = [at for wanted in (set(), {self.by}) for others, at in each if others == wanted]
        of = self.term.parameter
        data = self.data if of is None else self.data.of_predictor(of)
        return np.asarray(data.statistics.mean[places[0]].sum())

    def _mean(self, values: Array, level: int) -> Array:
        own = self.members(level)
        return np.asarray(np.average(values[own], axis=0, weights=weights_of(self.data)[own]))

    @property
    def are_dates(self) -> list[bool]:
        each = (self.design.factors[at].parsed.expression for at in self.inputs)
        return [isinstance(own, Column) and own.name in self.design.dates for own in each]

    def as_given(self, points: Array) -> list[Any]:
        """Each input's values, as dates if it is a column of them."""
        return [
            pd.to_datetime(values * 86_400, unit="s").to_numpy() if is_date else values
            for values, is_date in zip(points.T, self.are_dates, strict=True)
        ]

    def marks(self, level: int) -> list[Any]:
        """Each input at some of the level's rows."""
        own = (
            np.empty((0, len(self.inputs))) if self.seen is None else self.seen[self.members(level)]
        )
        return self.as_given(own[canvas.sampled(len(own), _MOST_IN_RUG)[0]])

    @property
    def class_label(self) -> str:
        return f", {self.of_class[1]}" if self.of_class else ""

    @property
    def axis_labels(self) -> list[str]:
        return [short(self.design.factors[at].label, 30) for at in self.inputs]


def _map(axes: Any, smooth: _Smooth, level: int) -> None:
    sides = smooth.grid(level, _SURFACE_STEPS)
    grid = np.reshape(np.meshgrid(*sides.T), (2, -1)).T
    means = {k: v.mean(axis=0, keepdims=True) for k, v in smooth.result.posterior.draws.items()}
    heights = smooth.values(means, grid, level).reshape(len(sides), -1)
    shades = axes.contourf(*smooth.as_given(sides), heights, _SHADES, cmap="viridis")
    axes.scatter(*smooth.marks(level), s=5, color="white", edgecolors="black", linewidths=0.3)
    name = smooth.term.name + (f"[{smooth.term.levels[level]}]" if smooth.term.levels else "")
    axes.figure.colorbar(shades, ax=axes, label=short(name + smooth.class_label, 28))
    axes.set(**dict(zip(("xlabel", "ylabel"), smooth.axis_labels, strict=True)))
    dated(axes)


def _curves(axes: Any, smooth: _Smooth, prob: float) -> None:
    levels, labels, lines = smooth.levels(), smooth.term.levels, []
    some = smooth.result.posterior.thinned(_MOST_DRAWS).draws
    for k, level in enumerate(levels):
        grid = smooth.grid(level, _STEPS)
        draws, (x,) = smooth.values(some, grid, level), smooth.as_given(grid)
        lines += axes.plot(x, draws.mean(axis=0), color=colour(k), linewidth=1.6)
        if smooth.result.posterior.kind != "point":
            low, high = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
            alpha = max(0.3 / len(levels) ** 0.5, 0.1)
            axes.fill_between(x, low, high, color=colour(k), alpha=alpha, linewidth=0)
        if smooth.seen is not None:
            ends = _RUG_HEIGHT * k, _RUG_HEIGHT * (k + 1)
            style = {"linewidth": 0.6, "alpha": 0.7, "transform": axes.get_xaxis_transform()}
            axes.vlines(*smooth.marks(level), *ends, color=colour(k), **style)
    axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    low, high = axes.get_ylim()
    axes.set_ylim(low - (high - low) * _RUG_HEIGHT * len(levels), high)  # room for the rug
    axes.set(xlabel=smooth.axis_labels[0], ylabel=short(smooth.term.name + smooth.class_label, 28))
    dated(axes)
    if smooth.by is not None:
        names = [short(labels[level], 14) for level in levels]
        place = {"loc": "center left", "bbox_to_anchor": (1, 0.5)}
        title = short(smooth.design.factors[smooth.by].label, 16)
        axes.legend(lines, names, title=title, frameon=False, fontsize=9, **place)


def _notes(smooth: _Smooth) -> list[str]:
    factors, name = smooth.design.factors, short(smooth.term.name)
    levels, labels, notes = smooth.levels(), smooth.term.levels, []
    marks = "A curve's ticks" if len(smooth.inputs) == 1 else "A map's dots"
    if smooth.seen is not None and len(smooth.inputs) > 1:
        notes.append("A map shows the mean. Dots mark the rows, and far from them it is unsure.")
    if smooth.multiplier is not None:
        notes.append(f"{name} is the slope of {short(factors[smooth.multiplier].label)}.")
    if smooth.interacts:
        notes.append(f"{name} leaves out its input's interactions with other columns.")
    if len(levels) < len(labels):
        which = f"first {len(levels)}" if smooth.seen is None else f"{len(levels)} commonest"
        notes.append(f"{name} shows the {which} of {len(labels):,} levels.")
    if smooth.seen is not None and max(len(smooth.members(at)) for at in levels) > _MOST_IN_RUG:
        notes.append(f"{marks} are a sample of {_MOST_IN_RUG} rows.")
    return notes
