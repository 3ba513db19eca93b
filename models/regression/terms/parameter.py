"""The fixed columns of a parameter's own formula."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.term import Steps
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct


@struct
class ParameterFixed(Fixed):
    """`layout` is that of the parameter's formula."""

    of: str

    @property
    def parameter(self) -> str:
        return self.of

    @property
    def name(self) -> str:
        return f"{self.parameter}_coef"

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (Variable(self.name, {f"{self.parameter}_term": self.layout.columns}),)

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return (replace(self.prior.block, name=self.name),)

    def start(self, data: Data, level: float) -> tuple[Array, Array]:
        """Coefficients that put the predictor near `level` in every row, and their axes."""
        statistics, size = data.of_predictor(self.parameter).statistics, len(self.layout.columns)
        rows = statistics.stand_in_rows[:, :size]
        target = np.eye(len(rows))[0] * level * statistics.count**0.5
        return gaussian_update(rows, target, self.prior.as_gaussian())

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        coef = self.prior.pymc(self.name, f"{self.parameter}_term")
        return (data.rows.predictors[self.parameter] * coef).sum(axis=1)

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return np.asarray(draws[self.name] @ rows.predictors[self.parameter].T)

    def steps(self, data: Data, rows: Rows) -> Steps:
        return super().steps(data, Rows(rows.predictors[self.parameter]))
