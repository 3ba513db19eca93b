"""Least squares, as a baseline for regression and for classification."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import DegenerateError, InputError
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.variables import Variable
from posterity.models.common.columns import check_formula, check_switch, refuse_unresolvable
from posterity.models.common.labels import check_classes
from posterity.models.common.least_squares import column_lengths, dependent_columns, least_squares
from posterity.models.common.point_predictive import PointPredictive, ScorePredictive
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.model import BoundModel, PointModel


@dataclass(frozen=True)
class LeastSquares(PointModel, tag="LeastSquares"):
    """w = (ΦᵀΦ)⁻¹Φᵀy. With `one_hot`, y holds one indicator column for each class.

    >>> import posterity as po
    >>> table = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
    >>> po.fit(LeastSquares("y ~ x"), table).summary()["mean"].round(3).tolist()
    [-69.0, 0.8]
    """

    formula: str
    _: KW_ONLY
    one_hot: bool = False

    command = "least-squares"
    title = "Least squares"

    def __post_init__(self) -> None:
        check_formula(self.formula)
        check_switch("one_hot", self.one_hot)

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, response="label" if self.one_hot else "number")

    def resolve(self, data: Data) -> Self:
        columns = data.layout.columns
        if not columns:
            raise InputError("The formula has no terms. For a mean alone, write 'y ~ 1'.")
        if self.one_hot:
            check_classes(data.layout)
        refuse_unresolvable(data)
        if len(dependent := dependent_columns(data.statistics.stand_in_rows[:, :-1])):
            raise DegenerateError(
                f"The design is rank-deficient: these {data.count:,} rows cannot tell apart the "
                f"coefficients of {', '.join(columns[i] for i in dependent[:8])}. Drop a column, "
                "add rows, or use a model with priors."
            )
        return self


class BoundLeastSquares(BoundModel, of=LeastSquares):
    model: LeastSquares

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        classes = {"class": self.layout.classes} if self.model.one_hot else {}
        return (Variable("coef", {"term": self.layout.columns, **classes}),)

    def maximum_likelihood(self) -> Parameters:
        data = self.data
        coef = _one_hot_coef(data) if self.model.one_hot else least_squares(data.statistics).coef
        return {"coef": coef[None]}

    def solve(self, rng: np.random.Generator) -> Solution:
        return Solution(self.maximum_likelihood())

    def predictive(self, parameters: Parameters, rows: Rows) -> PointPredictive:
        if self.model.one_hot:
            return ScorePredictive(rows.x @ parameters["coef"], self.layout.classes)
        return PointPredictive(parameters["coef"] @ rows.x.T)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        warning = "The predicted p[...] are scores, not probabilities: they may leave [0, 1]."
        return (warning,) if self.model.one_hot else ()


def _one_hot_coef(data: Data) -> Array:
    """(D, K). An indicator is constant within a class, so it shows only in the row of means."""
    parts, targets = data.class_statistics, []
    for k, part in enumerate(parts):
        targets.append(np.zeros((1 + len(part.root), len(parts))))
        targets[-1][0, k] = math.sqrt(part.count)
    rows = np.vstack([part.stand_in_rows for part in parts])
    lengths = column_lengths(rows)
    scaled = np.linalg.lstsq(rows / lengths, np.vstack(targets), rcond=0)[0]
    return np.asarray(scaled / lengths[:, None])
