"""A table's column of weights, read as what the model says that they are."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Inputs, WeightsAre
from posterity.numerics.arrays import Array
from posterity.tables.reading.source import Selection, Source

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Weights:
    column: str
    are: WeightsAre | None
    """If it was not said, they are counts and must be whole."""
    typical: float = 1.0
    """Over the fitted rows: the mean of sampling weights, or the geometric mean of precisions."""

    @classmethod
    def of(cls, inputs: Inputs) -> Self | None:
        return None if inputs.weights is None else cls(inputs.weights, inputs.weights_are)

    @property
    def are_counts(self) -> bool:
        return self.are in (None, "counts")

    def read(self, source: Source, rows: Selection = slice(None)) -> Array:
        """As the table has them, with NaN where one is missing."""
        values = source.numbers(self.column)[rows]
        if (negative := values < 0).any():
            where = source.locate([self.column], rows, negative)
            raise InputError(f"A weight is negative in {where}. Give 0 or more.")
        if self.are is not None:
            return values
        if (broken := abs(values - values.round()) > _ROUNDING).any():
            raise InputError(
                f"A weight is not whole in {source.locate([self.column], rows, broken)}. "
                'Say what the weights are, with weights_are= (--weights-are): "precision" if they '
                "divide a row's noise variance, as in R's lm; \"sampling\" for a survey's; or "
                '"counts" if a row stands for so many observed rows.'
            )
        return values.round()

    def counts(self, source: Source, rows: Selection) -> Array | None:
        """What each row counts for, in the likelihood and in averages."""
        if self.are == "precision":
            return None
        values = self.read(source, rows)
        return values if self.are_counts else values / self.typical

    def precisions(self, source: Source, rows: Selection) -> Array | None:
        """A row to predict may have no weight, and then gets the typical one."""
        if self.are != "precision":
            return None
        if not source.has(self.column):
            return np.full(source.count(rows), self.typical)
        values = self.read(source, rows)
        return np.where(values > 0, values, self.typical)

    @staticmethod
    def sums(values: Array) -> Array:
        """Of some rows' weights. Those of all the fitted rows, added up, go to `learned`."""
        return np.array([len(values), values.sum(), np.log(values).sum()])

    def learned(self, sums: Array) -> Self:
        mean, mean_log = sums[1:] / sums[0]
        return replace(self, typical=float(mean) if self.are == "sampling" else math.exp(mean_log))
