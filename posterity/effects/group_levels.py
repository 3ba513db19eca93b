"""Which group effects a mean, contrast or slope uses."""

from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import NEW_LEVEL, Rows
from posterity.core.spec import one_of
from posterity.effects.inputs import InputColumns
from posterity.effects.population import Population
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Source

type GroupEffects = Literal["population", "fitted", "new", "none"] | None
"""None is "fitted" for the groups that a given table lists, and otherwise "population"."""


class GroupLevels:
    """A group term takes the level that the question names. `groups` settles the other terms.

    A question names a level by its labels: the grouping columns that are in no other term. So
    setting a treatment never moves a row to another plot.
    """

    def __init__(
        self,
        inputs: InputColumns,
        given: list[str],
        within: list[str],
        groups: GroupEffects,
        population: Population,
    ) -> None:
        one_of(
            "groups",
            "population" if groups is None else groups,
            "population",
            "fitted",
            "new",
            "none",
        )
        self._design, self._given = inputs.design, [n for n in given if n in inputs.categories]
        labels = [name for name in (*given, *within) if name in inputs.labels]
        if groups in ("new", "none"):
            for name in inputs.labels.intersection(given):
                raise InputError(
                    f'{name!r} names the levels of a group, which groups="{groups}" sets aside. '
                    "Leave out one or the other."
                )
            labels = []
        self._groupings, every = inputs.groupings, set[str]().union(*inputs.groupings)
        listed = set(filter(population.has, every)) if groups in (None, "fitted") else set()
        self._outer = _outer_levels(inputs, sorted(listed & inputs.labels), every - listed)
        for label in labels:  # a table's own outer levels stand, unless the label is set
            outers = every - {*labels} - (set() if label in given else listed)
            self._outer |= _outer_levels(inputs, [label], outers)
        known, terms = {*labels, *self._outer}, list(enumerate(inputs.groupings))
        named = {*known, *self._given, *within}
        self.named = {t for t, columns in terms if columns & known and columns <= named}
        # A label such as the `rep` of (1 | arm:rep) has effects only together with other columns.
        idle = set(labels).difference(*(inputs.groupings[t] for t in self.named))
        self.named |= {t for t, columns in terms if columns & idle}
        others = tuple(t for t, _ in terms if t not in self.named)
        self.kept = [t for t in others if groups == "fitted" or inputs.groupings[t] <= listed]
        is_averaged = groups in (None, "population")
        self.integrated = tuple(t for t in others if is_averaged and t not in self.kept)
        self.unnamed: Literal["new", "none"] = "none" if groups == "none" else "new"
        """The `groups` setting with which to build the rows for `placed`."""
        self.own_columns = set[str]().union(
            *(inputs.groupings[t] for t in self.kept),
            *(inputs.groupings[t] - {*self._given, *self._outer} for t in self.named),
            {inner for inner, _ in self._outer.values()}.difference(given),
        )
        """The columns whose fitted values say which level a row is in."""

    def placed(self, rows: Rows, own: pd.DataFrame, changed: pd.DataFrame) -> Rows:
        """`rows` with their level codes. `own` is as fitted, and `changed` has the set values."""
        moved = own.assign(**{name: changed[name] for name in self._given})
        for outer, (inner, values) in self._outer.items():
            cells = Source(moved[[inner]], self._design.dates).categories(inner)
            places = positions_among(values.index.tolist(), cells.labels)[cells.codes]
            moved[outer] = values.array.take(places, allow_fill=True)  # an unseen level has none
        random = list(rows.random)
        for t in (*self.named, *self.kept):
            keys = (moved if t in self.named else own)[sorted(self._groupings[t])]
            grouping, codes = self._design.groups[t].grouping, np.full(len(rows), NEW_LEVEL)
            at = np.flatnonzero(keys.notna().all(axis="columns"))
            codes[at] = grouping.codes(Source(keys, self._design.dates), at, "fitted", None)
            if (new := codes < 0).any():  # each gets its own effect, the same in every piece
                hashes = pd.util.hash_pandas_object(keys[new].astype(str), index=False)
                codes[new] -= 1 + (hashes.to_numpy() >> 3).astype(int)
            random[t] = replace(random[t], codes=codes)
        return replace(rows, random=tuple(random))


def _outer_levels(
    inputs: InputColumns, labels: list[str], outers: set[str]
) -> dict[str, tuple[str, pd.Series]]:
    """Those of the `outers` that a label is nested in, as a pupil is in a school."""
    if inputs.rows is None:
        return {}
    found = {}
    for inner in labels:
        for outer in sorted(outers):
            pairs = inputs.rows[[inner, outer]].drop_duplicates()
            if pairs[inner].is_unique:
                found[outer] = inner, pairs.set_index(inner)[outer]
    return found
