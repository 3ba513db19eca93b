"""A fit's input columns, and the values that a question gives them."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.core.spec import list_of
from posterity.effects.units import Units
from posterity.fitting.expected import with_response
from posterity.fitting.result import Result
from posterity.fitting.time_order import TIME_NAME
from posterity.numerics.arrays import Array
from posterity.tables.reading.categories import in_order, positions_among
from posterity.tables.reading.source import Source

type At = Mapping[str, Any] | None
type By = str | Iterable[str] | None

_FEW_VALUES, _MOST_ROWS = 10, 5000


def refuse_many(count: int) -> None:
    if count > _MOST_ROWS:
        raise InputError(
            f"The answer would have {count:,} rows, and the limit is {_MOST_ROWS:,}. Choose some "
            "values with at=, or use fewer columns in by=."
        )


class InputColumns:
    """`names` are the columns that the expected response reads. `categories` are among them.

    `groupings` has the columns of each group term, and `labels` are those in no other term.
    """

    def __init__(self, result: Result, purpose: str) -> None:
        self._data = with_response(result, purpose).data
        table = result.ready_made(purpose)[1]
        self.design, self.rows, self.units = table.design, table.rows, Units(result)
        design = self.design
        grouping = [factor for group in design.groups for factor in group.grouping.factors]
        reads = [read for f in (*design.factors, *design.named.values()) for read in f.reads]
        names = [name for name, _ in reads]
        self.names = list(dict.fromkeys([*names, *(n for f in grouping for n, _ in f.reads)]))
        self.terms = {name for factor in design.factors for name, _ in factor.reads}
        self.groupings = [
            {name for factor in group.grouping.factors for name, _ in factor.reads}
            for group in design.groups
        ]
        self.labels = set(self.names).difference(names)
        self.categories = self.labels | {name for name, as_categories in reads if as_categories}
        sds = design.named.get("noise_sd")
        self.known_sds = {name for name, _ in (sds.reads if sds else ())} - self.terms
        self._declared = {
            factor.reads[0][0]: list(factor.levels)
            for factor in (*grouping, *design.factors)
            if factor.levels is not None and len(factor.reads) == 1 and factor.reads[0][1]
            if factor.reads[0][0] in self.categories
        }
        if self.rows is not None:  # in `year + (1 | year)`, they hold the numbers as labels
            both = set[str]().union(*self.groupings) - self.categories
            self.rows = self.rows.assign(**{name: self._numbers(self.rows, name) for name in both})

    def _numbers(self, frame: pd.DataFrame, name: str) -> Array:
        source = Source(frame, self.design.dates)
        return (source.moments if name in self.design.dates else source.numbers)(name)

    @property
    def mix(self) -> Array:
        """What each row counts for in an average: its weight, times its trials or exposure."""
        return self.weights * (self.units.of(self._data.rows) if self.units.name else 1)

    def is_time(self, name: str) -> bool:
        """A date, the time of a process or of correlated noise, or a name such as `study_week`."""
        design = self.design
        calls = [call for call in design.each_call if call and "clock" in call.state]
        calls += [design.series.call] if design.series else []
        clocks = {read for call in calls for read, _ in design.factors[call.inputs[0]].reads}
        is_named = any(map(TIME_NAME.fullmatch, re.split(r"[\W_]", name)))
        return is_named or name in clocks or name in design.dates

    def any_value(self, name: str) -> Any:
        return 1.0 if self.rows is None else self.rows[name].iloc[0]

    @property
    def weights(self) -> Array:
        assert self.rows is not None
        counts = self.design.counts(Source(self.rows), slice(None))
        return np.ones(len(self.rows)) if counts is None else counts

    def checked(self, label: str, name: object) -> str:
        if not isinstance(name, str) or name not in self.names:
            hint = suggestion(str(name), self.names)
            raise InputError(
                f"{label} must be one column that the model reads, not {name!r:.80}.{hint} "
                f"It reads: {', '.join(self.names[:20]) or 'none'}."
            )
        return name

    def listed(
        self, label: str, names: By, is_other: Callable[[Any], bool] = lambda _: False
    ) -> list[str]:
        """`is_other` admits columns that the model does not read."""
        given: Any = [] if names is None else names if isinstance(names, list | tuple) else [names]
        return list(dict.fromkeys(n if is_other(n) else self.checked(label, n) for n in given))

    def fixed(self, at: At) -> dict[str, list[Any]]:
        """Each column's values, spelled as in the fitted rows."""
        if not isinstance(at, Mapping | None):
            raise InputError(f"at must be like {{'age': [30, 60], 'sex': 'f'}}, not {at!r:.80}.")
        found = {}
        for name, given in (at or {}).items():
            self.checked("A column in at", name)
            many = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
            values = list_of(f"The values of {name!r} in at", given) if many else [given]
            if not values or not all(map(pd.api.types.is_scalar, values)) or pd.isna(values).any():
                raise InputError(f"at needs one or more values of {name!r}, not {given!r:.80}.")
            found[name] = list(dict.fromkeys(self._spelled(name, values)))
            refuse_many(len(found[name]))
        return found

    def _spelled(self, name: str, values: list[Any]) -> list[Any]:
        frame = pd.DataFrame({name: values})
        if name not in self.categories:
            with suppress(InputError):  # its message would speak of a table's cells
                if not pd.isna(numbers := self._numbers(frame, name)).any():
                    return list(pd.Series(numbers))
            kind = "dates such as 2024-01-31" if name in self.design.dates else "numbers"
            raise InputError(f"at needs {kind} for {name!r}, not {values!r:.80}.")
        cells, known = Source(frame, self.design.dates).categories(name), self.levels(name)
        if (cells.codes < 0).any():
            raise InputError(f"at needs a level of {name!r}, not {values!r:.80}.")
        places = positions_among(known, cells.labels)
        return [known[places[c]] if places[c] >= 0 else cells.labels[c] for c in cells.codes]

    def levels(self, name: str) -> list[Any]:
        """The fitted levels, in the formula's order."""
        if name in self._declared or self.rows is None:
            return self._declared.get(name, [])
        values = self.rows[name].drop_duplicates()
        return in_order(values.tolist()) if name in self.categories else list(values.sort_values())

    def fitted_values(self, name: str) -> list[Any]:
        if not (found := self.levels(name)):
            raise InputError(f"This fit has no rows, so give the values of {name!r} in at=.")
        return found

    def usual_values(self, name: str, shares: list[float]) -> list[Any]:
        """Every level, or each of a few numbers. Of many numbers, those at these quantiles."""
        found = self.fitted_values(name)
        if name in self.categories or len(found) <= _FEW_VALUES:
            return found
        assert self.rows is not None
        order = self.rows[name].to_numpy().argsort()
        ends = np.cumsum(self.mix[order])
        places = order[np.searchsorted(ends, np.array(shares) * ends[-1])]
        picked = list(self.rows[name].iloc[places].drop_duplicates())
        return picked if len(picked) > 1 else [found[0], found[-1]]
