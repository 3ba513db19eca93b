"""What ridge, lasso and best subset share: their settings, and the problem in the slopes alone."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.core.spec import Tuned, list_of, number
from posterity.core.variables import Variable
from posterity.models.common.columns import (
    check_formula,
    check_switch,
    refuse_extreme_units,
    refuse_unresolvable,
    spread,
)
from posterity.models.common.least_squares import dependent_columns
from posterity.models.common.point_predictive import PointPredictive
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.model import BoundModel, PointModel

DEPENDENT = 1e-11
"""What is left of a unit column, outside the span of others, if that is only rounding."""
_LARGEST = 1e40  # leaves room for squares of ratios


def not_negative(label: str, value: object) -> float:
    if (checked := number(label, value)) < 0:
        raise InputError(f"{label} must be 0 or more, not {value!r}.")
    return checked


def check_columns(data: Data) -> None:
    if not data.layout.columns:
        raise InputError("The formula has no terms. For a mean alone, write 'y ~ 1'.")
    refuse_extreme_units(data, _LARGEST)
    refuse_unresolvable(data)


def checked_penalties(penalties: object) -> list[float]:
    given: list[object] = []
    if isinstance(penalties, Iterable) and not isinstance(penalties, str):
        given = list_of("The penalties", penalties)
    if not given:
        raise InputError(f"penalties must be numbers such as [10, 1, 0.1], not {penalties!r}.")
    return [not_negative("Each penalty", each) for each in given]


class Slopes:
    """‖y − xw‖², with the best intercept put in, as a few rows with the table's cross products.

    w holds the penalised weights. A column that cannot affect the fit has none.
    """

    def __init__(self, data: Data, standardize: bool | None) -> None:
        statistics, self.layout, self.count = data.statistics, data.layout, data.count
        rows = statistics.stand_in_rows if self.layout.intercept is None else statistics.root
        self._mean = statistics.mean
        self.kept = np.flatnonzero(rows[:, :-1].any(axis=0))
        units = spread(statistics.mean, statistics.sd) if standardize else np.ones(len(self._mean))
        self._units = units[self.kept]
        self.x, self.y = rows[:, self.kept] / self._units, rows[:, -1]
        self.lengths = np.linalg.norm(self.x, axis=0)
        self.width = len(self.kept)

    @cached_property
    def unit(self) -> Array:
        """`x` with columns of length 1, on which tolerances ignore the data's units."""
        return np.asarray(self.x / self.lengths)

    def error(self, weights: Array) -> float:
        return float(np.sum((self.y - self.x @ weights) ** 2))

    def coef(self, weights: Array) -> Array:
        """Every coefficient, in the data's units."""
        coef = np.zeros(len(self.layout.columns))
        coef[self.kept] = weights / self._units + 0.0  # adding 0 turns −0 into 0
        if self.layout.intercept is not None:
            coef[self.layout.intercept] = self._mean[-1] - self._mean[:-1] @ coef
        return coef

    def weights(self, coef: Array) -> Array:
        """The inverse of `coef`."""
        return np.asarray(coef[self.kept] * self._units)

    def table(
        self, penalties: Sequence[float], bounds: Sequence[float], weights: Sequence[Array]
    ) -> pd.DataFrame:
        names = [f"coef[{column}]" for column in self.layout.columns]
        coefs = pd.DataFrame([self.coef(each) for each in weights], columns=names)
        return pd.concat([pd.DataFrame({"penalty": penalties, "bound": bounds}), coefs], axis=1)


@dataclass(frozen=True)
class Penalised(PointModel):
    """Minimise ‖y − Φw‖² + penalty·Ω(w), or ‖y − Φw‖² subject to Ω(w) ≤ bound."""

    formula: str
    _: KW_ONLY
    penalty: float | Tuned | None = None
    bound: float | Tuned | None = None
    standardize: bool | None = None
    """By default true, unless a penalty or a bound is given, which is in the columns' units."""

    measure: ClassVar[str]
    """Ω in words."""

    def __post_init__(self) -> None:
        check_formula(self.formula)
        if self.standardize is not None:
            check_switch("standardize", self.standardize)
        if self.penalty is not None and self.bound is not None:
            raise InputError("Give penalty= or bound=, not both: each determines the other.")
        for name in ("penalty", "bound"):
            if not isinstance(value := getattr(self, name), Tuned | None):
                self._store(**{name: not_negative(name, value)})

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula)

    def _setting(self, name: str) -> float | None:
        value = getattr(self, name)
        return value.value if isinstance(value, Tuned) else value

    @abstractmethod
    def _chosen(self, slopes: Slopes) -> Self:
        """The model with a penalty or a bound that suits the data."""

    def resolve(self, data: Data) -> Self:
        check_columns(data)
        if self.penalty == 0 and len(
            dependent := dependent_columns(data.statistics.stand_in_rows[:, :-1])
        ):
            names = ", ".join(data.layout.columns[i] for i in dependent[:8])
            raise InputError(
                f"penalty=0 is least squares, and these {data.count:,} rows cannot tell apart the "
                f"coefficients of {names}. Give a penalty above 0, or drop a column."
            )
        chooses = self._setting("penalty") is None and self._setting("bound") is None
        model = replace(self, standardize=chooses) if self.standardize is None else self
        return model._chosen(Slopes(data, model.standardize)) if chooses else model


class BoundPenalised(BoundModel):
    model: Penalised

    @cached_property
    def _slopes(self) -> Slopes:
        return Slopes(self.data, self.model.standardize)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return (Variable("coef", {"term": self.layout.columns}),)

    def predictive(self, parameters: Parameters, rows: Rows) -> PointPredictive:
        return PointPredictive(parameters["coef"] @ rows.x.T)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        columns = "standardised columns" if self.model.standardize else "columns as given"
        lines = [f"Penalised: {self.model.measure}, on the {columns}."]
        kept = {*self._slopes.kept, self.layout.intercept}
        if idle := [name for i, name in enumerate(self.layout.columns) if i not in kept]:
            more = ", …" * (len(idle) > 8)
            lines.append(f"Constant, so given a coefficient of 0: {', '.join(idle[:8])}{more}.")
        return *lines, self._penalty_line(posterior)

    def _penalty_line(self, posterior: Posterior) -> str:
        given, other = ("bound", "penalty") if self.model.penalty is None else ("penalty", "bound")
        line = f"{given.capitalize()} = {self.model._setting(given):.6g}"
        if isinstance(setting := getattr(self.model, given), Tuned):
            line += f" (chosen by {setting.criterion})"
        if not math.isnan(value := float(posterior.records.get(other, math.nan))):
            line += f", the same fit as {other} = {value:.6g}"
        return line + "."
