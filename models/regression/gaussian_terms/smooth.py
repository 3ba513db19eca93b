"""`s(x, by=g)` and `s(x, z)`: the wiggles of a smooth, whose coefficients are independent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import RandomTerm
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.regression.gaussian_term import (
    Default,
    Entries,
    GaussianTerm,
    Hyperparameter,
    OnColumns,
    Theta,
)
from posterity.models.regression.term_settings import has_key
from posterity.numerics.arrays import Array
from posterity.priors import HalfStudentT

_DF = 3  # a curve with many turns needs an sd far above its own size


class Smooth(OnColumns):
    """They are N(0, sd²). Each level of `by` has an sd, unless `smooth_sd` names the whole term."""

    @classmethod
    def of(cls, spec: RandomTerm, place: int, settings: Mapping[str, Any]) -> GaussianTerm:
        return (Surface if "penalties" in spec.state else Smooth)(spec, place, settings)

    @property
    def _endings(self) -> list[str]:
        """Of the labels of one level's sds."""
        return [f"[{name}]" for name in self.spec.state.get("inputs", ())] or [""]

    @cached_property
    def _sd_labels(self) -> list[str]:
        name, levels, given = self.spec.name, self.spec.levels, self.settings["smooth_sd"]
        is_shared = any(has_key(given, name + end) for end in ("", *self._endings)) or not levels
        stems = [name] if is_shared else [f"{name}[{level}]" for level in levels]
        return [stem + ending for stem in stems for ending in self._endings]

    @property
    def copies(self) -> int:
        return 1

    @property
    def constants(self) -> Sequence[float] | Array:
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
        for label, size in zip(self._sd_labels, self.sizes(data), strict=True):
            prior = HalfStudentT(_DF, DEFAULT_WIDTH * unit / size)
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
        size, is_cyclic = self.shape[1], "period" in self.spec.state
        detail = f"{size // 2} harmonic{'s' * (size > 2)}" if is_cyclic else f"{size + 2} knots"
        return (f"Smooth {self.spec.name}: {detail}",)


class Surface(Smooth, is_call=False):
    """A coefficient's precision is the sum, over both inputs, of its penalty / that input's sd²."""

    @cached_property
    def _penalties(self) -> Array:
        """(2, K)"""
        return np.array(self.spec.state["penalties"])

    @property
    def constants(self) -> Array:
        """How many levels share each pair of sds, then the penalties."""
        return np.append(2 * self.shape[0] / len(self._sd_labels), self._penalties.T)

    @property
    def entries(self) -> Entries:
        penalties = np.tile(self._penalties, self.shape[0])
        along, at = np.nonzero(penalties)
        pairs = at // (2 * self.count // len(self._sd_labels))
        return Entries(at, at, 2 * pairs + along, penalties[along, at])

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        total = 0.0
        for i in range(0, len(theta), 2):
            coefficients[i] = first = 1 / (theta[i] * theta[i])
            coefficients[i + 1] = second = 1 / (theta[i + 1] * theta[i + 1])
            for k in range(1, len(constants), 2):
                total += math.log(constants[k] * first + constants[k + 1] * second)
        return float(constants[0] * total)

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        precisions = pm.math.stack(theta).reshape((-1, 2)) ** -2 @ self._penalties
        return pm.Normal(
            name, 0.0, tau=precisions if self.spec.levels else precisions[0], dims=dims
        )

    def sizes(self, data: Data) -> Sequence[float]:
        """Of the wiggles that only one input's sd holds in."""
        statistics, penalties = data.random_statistics[self.place], self._penalties
        squares = (statistics.stand_in_rows[:, : self.shape[1]] ** 2).sum(axis=0) / statistics.count
        each = zip(penalties, penalties[::-1] == 0, strict=True)
        sizes = [math.sqrt((squares[alone] / own[alone]).sum()) or 1.0 for own, alone in each]
        return sizes * (len(self._sd_labels) // 2)

    def description(self) -> tuple[str, ...]:
        return (f"Smooth {self.spec.name}: {' × '.join(map(str, self.spec.state['knots']))} knots",)
