"""Responses that are only known to lie above or below a value."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import ClassVar, TypeGuard

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import number
from posterity.distributions.censored import CensoredPredictive, Censoring
from posterity.distributions.survival import Times
from posterity.models.regression.family import Family, column_name
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Censorable(Family):
    """`event` is a column or expression: 1 where y was seen, and 0 where the true value is above y.

    `lower` and `upper` are detection limits, as numbers or columns. A value at or past one is
    censored there.
    """

    _: KW_ONLY
    event: str | None = None
    lower: float | str | None = None
    upper: float | str | None = None

    times: ClassVar[Times | None] = Times()

    @staticmethod
    def log_tail(eta: float, y: float, side: float, parameters: Array, gradient: Array) -> float:
        """log P(Y > y) if `side` is 1, and log P(Y < y) if it is −1, for numba to compile.

        It writes the derivatives by the parameters to `gradient`, and that by η to its end. A
        family with `tile_inputs` needs none.
        """
        raise NotImplementedError

    def __post_init__(self) -> None:
        super().__post_init__()
        column_name("event", self.event)
        for name, limit in self._limits.items():
            if not isinstance(limit, str):
                self._store(**{name: number(f"{name}, unless it names a column,", limit)})
        lower, upper = self.lower, self.upper
        if isinstance(lower, float) and isinstance(upper, float) and not lower < upper:
            raise InputError(f"lower must be below upper, and they are {lower:g} and {upper:g}.")

    @property
    def _limits(self) -> dict[str, float | str]:
        return {n: own for n in ("lower", "upper") if (own := getattr(self, n)) is not None}

    @property
    def is_censored(self) -> bool:
        return bool(self.event or self._limits)

    @property
    def _when_censored(self) -> str:
        is_condition = set(self.event or "") & set("=<>")
        return f"unless {self.event}" if is_condition else f"where {self.event} is 0"

    def inputs(self, usual: Inputs) -> Inputs:
        given = {"event": self.event, **self._limits}
        marks = {role: column for role, column in given.items() if isinstance(column, str)}
        return replace(usual, marks=marks)

    def _censoring(self, rows: Rows) -> Censoring:
        given = {"lower": -np.inf, "upper": np.inf, **self._limits, **rows.named}
        lower, upper = (np.full(len(rows), given[name], dtype=float) for name in ("lower", "upper"))
        unseen = rows.named["event"] == 0 if self.event else None
        return Censoring(lower, upper, unseen, rows.named.get("entry"))

    def recorded(self, rows: Rows) -> Array:
        """y, moved to the limit that it is past."""
        return self._censoring(rows).values(rows.response) if self._limits else rows.response

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from super().impossible(rows)
        if self.event:
            name = self.event if self.event.isidentifier() else f"`{self.event}`"
            cause = (
                f"event={self.event!r} must be 1 where the response was seen, and 0 where the true "
                "value is larger. Codes such as 1 and 2 could mean either: recode it, as in "
                f'event="{name} == {np.nanmax(rows.named["event"], initial=1):g}".'
            )
            yield ~np.isin(rows.named["event"], (0, 1)), cause
        if self.is_censored:
            censoring = self._censoring(rows)
            yield (
                censoring.lower >= censoring.upper,
                "lower must be below upper. Correct the limits.",
            )
            if censoring.unseen is not None:
                cause = "A row cannot be both below lower= and above its response. Correct it."
                yield censoring.unseen & (rows.response <= censoring.lower), cause

    def description(self, layout: Layout) -> tuple[str, ...]:
        causes = [self._when_censored] * bool(self.event)
        for name, limit in self._limits.items():
            shown = limit if isinstance(limit, str) else f"{limit:g}"
            causes.append(f"at or {'below' if name == 'lower' else 'above'} {shown}")
        line = f"Censored {', and '.join(causes)}. Predictions are of the uncensored value."
        return *super().description(layout), *[line] * self.is_censored

    def open_sides(self, rows: Rows) -> Array:
        return self._censoring(rows).sides(rows.response)


def is_censored(family: Family) -> TypeGuard[Censorable]:
    return isinstance(family, Censorable) and family.is_censored


def censoring_of(family: Family, rows: Rows) -> Censoring | None:
    return family._censoring(rows) if is_censored(family) else None


def as_recorded(
    family: Family, eta: Array, parameters: Parameters, layout: Layout, rows: Rows
) -> Predictive:
    """The family's `predictive`, censored unless these are rows to predict."""
    inner = family.predictive(eta, parameters, layout)
    censoring = None if rows.y is None else censoring_of(family, rows)
    return CensoredPredictive(inner, censoring) if censoring else inner
