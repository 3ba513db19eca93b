"""A fit's input columns as its user knows them, and slices through them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.core.spec import list_of, number, one_of, whole_number
from posterity.core.weights import weights_of
from posterity.effects.units import Units
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.reporting.plots.canvas import short
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Source

_MOST_NAMED = 5
_MOST_FOR_MEDIAN = 50_000


def check_finite(result: Result) -> None:
    """A diverged fit has nothing to draw."""
    for values in result.posterior.thinned(10).draws.values():
        if not np.isfinite(values).all():
            raise InputError("This fit's estimates are not finite. Follow its checks' advice.")


def training_rows(result: Result) -> pd.DataFrame:
    if (rows := result.ready_made("This plot")[1].rows) is None:
        raise InputError(
            "This plot needs the training rows, and the fit was streamed or saved without them. "
            "Give them again: po.load(path, data=table)."
        )
    return rows


class Slice(NamedTuple):
    """Rows to predict. Each group whose level they name has that level's effect."""

    typical: Rows
    """The other groups' effects are 0."""
    unseen: Rows
    """The other groups' levels are new."""
    others: list[str]
    maps: list[str]
    """Those in which no area is named. Their effects are 0 in both."""

    @property
    def note(self) -> str:
        names = ", ".join(self.others + self.maps)
        return f"The effects of {short(names)} are set to 0." * bool(names)


class Columns:
    """`numbers` can take any value in their range. The other `names` take only those seen.

    `groups` are the columns that only name the levels of a group, so a slice can do without them.
    `known` are those that only the family reads, such as the trials.
    """

    def __init__(self, result: Result) -> None:
        self.rows = training_rows(result)
        check_finite(result)
        problem, table = result.ready_made("This plot")
        self.data, self.design = problem.data, table.design
        categories: dict[str, bool] = {}
        for factor in self.design.factors:
            for name, as_categories in factor.reads:
                levels = as_categories or factor.levels is not None
                categories[name] = categories.get(name, False) or levels
        self.names = list(categories)
        self.observations = problem.observations
        self.units = Units(result)
        known = dict(read for factor in self.design.named.values() for read in factor.reads)
        self.known = [name for name in known if name not in categories]
        if (weights := self.design.weights) and weights.are == "precision":
            self.known += [weights.column] * (weights.column not in categories)
        self._groupings = [
            (group.grouping, {name for f in group.grouping.factors for name, _ in f.reads})
            for group in self.design.groups
        ]
        grouped = dict.fromkeys(name for _, reads in self._groupings for name in sorted(reads))
        self.groups = [name for name in grouped if name not in categories]
        # In `year + (1 | year)`, the rows hold the numbers as labels.
        source = Source(self.rows, self.design.dates)
        for name in [name for name in grouped if not categories.get(name, True)]:
            read = source.moments if name in self.design.dates else source.numbers
            self.rows = self.rows.assign(**{name: read(name)})
        self.numbers = [n for n in self.names if not (categories[n] or self._is_a_switch(n))]
        self._maps = dict(self._area_columns())

    def _area_columns(self) -> Iterator[tuple[int, str]]:
        """By its term's place, each column of declared levels that only that term reads."""
        design = self.design
        for t, call in enumerate(design.each_call):
            if call and (first := design.factors[call.inputs[0]]).in_grouping:
                name = first.reads[0][0]
                if len(call.inputs) == 1 and name not in design.read_by_terms(but=[t]):
                    yield t, name

    def _is_a_switch(self, name: str) -> bool:
        values = self.rows[name].to_numpy()
        return values.dtype.kind != "M" and bool(((values == 0) | (values == 1)).all())

    def chosen(self, label: str, name: str | None, among: list[str]) -> str:
        """The user's column, checked, or else the first."""
        if not among:
            raise InputError(f"This model has no input that could be the plot's {label}.")
        if name is not None:
            one_of(label, name, *among)
        return among[0] if name is None else name

    def levels(self, name: str, most: int) -> tuple[list[Any], str]:
        """The commonest values in the formula's order, and a note if there are others."""
        values = self.rows[name].reset_index(drop=True)
        counts = pd.Series(weights_of(self.data)).groupby(values).sum()
        kept = counts.nlargest(most).sort_index().index.tolist()
        for factor in self.design.factors:
            if factor.levels and factor.reads == ((name, True),):
                kept = [
                    kept[at] for at in positions_among(factor.levels, kept).argsort(stable=True)
                ]
        note = f"Shows the {most} commonest of {len(counts):,} levels of {short(name)}."
        return kept, note if len(counts) > most else ""

    def level_of(self, name: str, value: Any) -> list[Any]:
        """The level that a user's value spells, if the rows have it."""
        known = self.rows[name].unique().tolist()
        labels = Source(pd.DataFrame({name: [value]}), ()).categories(name).labels
        return [known[at] for at in positions_among(known, labels) if at >= 0]

    def typical(self, name: str) -> Any:
        """The median or the commonest level: always a value that was seen."""
        if name not in self.numbers + self.known or self.rows[name].dtype.kind == "O":
            return self.levels(name, 1)[0][0]
        values = self.rows[name].to_numpy()
        if (weights := self.data.weights) is None:
            values = values[:: len(values) // _MOST_FOR_MEDIAN + 1]
            weights = np.ones(len(values))
        order = np.argsort(values)
        ends = np.cumsum(weights[order])
        return values[order[np.searchsorted(ends, ends[-1] / 2)]]

    def held(self, free: list[str], at: Mapping[str, Any] | None) -> tuple[dict[str, Any], str]:
        """A value for each other input, and a note that names them."""
        if not isinstance(at, Mapping | None) or not all(map(is_scalar, (at or {}).values())):
            raise InputError(f"at must give one value for each column, not {at!r:.80}.")
        given = dict(at or {})
        for name, value in given.items():
            one_of("A column in at", name, *self.names, *self.groups, *self.known)
            if name in free or pd.isna(value):
                raise InputError(f"at cannot hold {name!r} at {value!r} here. Leave it out.")
        roles = {factor.text: role for role, factor in self.design.named.items()}
        for name in given.keys() & {*roles, *self.known}:
            check = whole_number if roles.get(name) == "trials" else partial(number, positive=True)
            check(f"{name!r} in at", given[name])
        settled = {*free, *given, *self._maps.values()}
        others = [name for name in self.names + self.known if name not in settled]
        values = given | {name: self.typical(name) for name in others}
        named = [f"{short(n, 30)} = {_shown(v)}" for n, v in list(values.items())[:_MOST_NAMED]]
        if len(values) > _MOST_NAMED:
            named.append(f"and {len(values) - _MOST_NAMED:,} more")
        note = f"Held at {', '.join(named)}; the dots keep their own values."
        return values, note if values else ""

    def slice(self, new: pd.DataFrame, at: Mapping[str, Any] | None) -> Slice:
        """A numeric input names a group's level only if the user holds it `at` that."""
        maps = {t: name for t, name in self._maps.items() if name not in new}
        rows = self.design.rows(new.assign(**{n: self.typical(n) for n in maps.values()}), "new")
        each = (own.without_effect() if t in maps else own for t, own in enumerate(rows.random))
        rows, areas = replace(rows, random=(*each,)), list(maps.values())
        if "trials" in rows.named:  # they may also be the input along the axis
            trials = np.maximum(rows.named["trials"].round(), 1)
            rows = replace(rows, named={**rows.named, "trials": trials})
        if not self._groupings:
            return Slice(rows, rows, [], areas)
        given = new.drop(columns=[name for name in self.numbers if name not in (at or {})])
        new = self._with_outer_levels(given)
        source, used, others = Source(new, self.design.dates), set[str](), []
        typical, unseen = list(rows.random), list(rows.random)
        for t, (grouping, reads) in enumerate(self._groupings):
            own = rows.random[t]
            if reads <= set(new):
                codes = grouping.codes(source, np.arange(len(new)), "fitted", None)
                typical[t] = unseen[t] = replace(own, codes=codes)
                used |= reads
            else:
                typical[t] = own.without_effect()
                others += [grouping.name] * (grouping.name not in others)
        if idle := [name for name in self.groups if name in given and name not in used]:
            grouping, reads = next(each for each in self._groupings if idle[0] in each[1])
            raise InputError(
                f"{idle[0]!r} has effects only as a part of {grouping.name}. Hold "
                f"{min(reads - set(new))!r} at one of its levels with at=."
            )
        usual, fresh = (replace(rows, random=(*each,)) for each in (typical, unseen))
        return Slice(usual, fresh, others, areas)

    def _with_outer_levels(self, new: pd.DataFrame) -> pd.DataFrame:
        """A pupil who is in one school brings that school's effect along."""
        for inner in [name for name in self.groups if name in new]:
            given = Source(new, ()).categories(inner)
            for outer in [name for name in self.groups if name not in new]:
                pairs = self.rows[[inner, outer]].drop_duplicates()
                if pairs[inner].is_unique:
                    at = positions_among(pairs[inner].tolist(), given.labels)[given.codes]
                    if (at >= 0).all():
                        new = new.assign(**{outer: pairs[outer].array.take(at)})
        return new

    def steps(self, values: pd.Series, count: int, span: Any = None) -> Array:
        """Evenly spaced numbers or dates, over the values' range or the user's `span`."""
        kind = values.to_numpy().dtype
        try:
            given = [values.min(), values.max()] if span is None else list_of("span", span, 2)
            ends = np.array(given, dtype=kind)
            usable = ends.shape == (2,) and np.isfinite(ends).all()
        except (TypeError, ValueError):
            usable = False
        if not usable or (span is not None and not ends[0] < ends[1]):
            raise InputError(f"span must be (low, high) of {values.name!r}, not {span!r:.80}.")
        return np.asarray(ends[0] + (ends[1] - ends[0]) * np.linspace(0, 1, count))


def dated(axes: Any) -> None:
    """Short labels, if the x axis holds dates."""
    from matplotlib import dates

    if isinstance(locator := axes.xaxis.get_major_locator(), dates.DateLocator):
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _shown(value: object) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    return f"{value:.6g}" if isinstance(value, float) else short(value, 30)
