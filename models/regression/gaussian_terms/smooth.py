"""`s(x, by=g)`: the wiggles of a spline, whose coefficients are independent N(0, sd²)."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.regression.gaussian_term import (
    Default,
    Design,
    Entries,
    GaussianTerm,
    Hyperparameter,
    Theta,
)
from posterity.models.regression.term_settings import has_key
from posterity.numerics.arrays import Array
from posterity.priors import HalfStudentT

_DF = 3  # a curve with many turns needs an sd far above its own size


class Smooth(GaussianTerm):
    """Each level of `by` has its own sd, unless the term's name is a key of `smooth_sd`."""

    @cached_property
    def _sd_labels(self) -> list[str]:
        name, levels = self.spec.name, self.spec.levels
        is_shared = has_key(self.settings["smooth_sd"], name) or not levels
        return [name] if is_shared else [f"{name}[{level}]" for level in levels]

    @property
    def labels(self) -> Sequence[str]:
        return self.spec.columns

    def design(self, x: Array) -> Design:
        return Design(None, x)

    @property
    def copies(self) -> int:
        return 1

    @property
    def constants(self) -> Sequence[float]:
        return [self.count // len(self._sd_labels)]

    @property
    def entries(self) -> Entries:
        at = np.arange(self.count)
        return Entries(at, at, at // int(self.constants[0]))

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        total = 0.0
        for i in range(len(theta)):
            coefficients[i] = 1 / (theta[i] * theta[i])
            total -= 2 * constants[0] * math.log(theta[i])
        return total

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        sds = theta[0] if len(theta) == 1 else pm.math.stack(theta)[:, None]
        return pm.Normal(name, 0.0, sds, dims=dims)

    def defaults(self, data: Data, unit: float) -> Iterator[Default]:
        prior = HalfStudentT(_DF, DEFAULT_WIDTH * unit / self.sizes(data)[0])
        for label in self._sd_labels:
            yield Default("smooth_sd", tuple(dict.fromkeys([label, self.spec.name])), prior)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        sds = self.settings["smooth_sd"]
        return [Hyperparameter("smooth_sd", n, sds[n], dim="smooth") for n in self._sd_labels]

    def sizes(self, data: Data) -> Sequence[float]:
        """They are 1, unless a number multiplies the curve."""
        statistics = data.random_statistics[self.place]
        length = float(np.linalg.norm(statistics.stand_in_rows[:, : self.shape[1]]))
        return [length / math.sqrt(statistics.count) or 1.0] * len(self._sd_labels)

    def description(self) -> tuple[str, ...]:
        return (f"Smooth {self.spec.name}: {self.shape[1] + 2} knots",)
