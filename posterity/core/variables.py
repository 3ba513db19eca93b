"""Names, axes and labels of a model's variables."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from posterity.core.layout import Label
from posterity.core.spec import Spec
from posterity.numerics.arrays import Array, Parameters


@dataclass(frozen=True)
class Variable(Spec, tag="Variable"):
    """A free or derived quantity that has draws. Only reported ones are in the summary."""

    name: str
    dims: Mapping[str, Sequence[Label]] = field(default_factory=dict)
    reported: bool = True
    is_effect: bool = False
    """Of a group or a smooth. Checks cover these too, and there may be too many to keep."""
    has_plateau: bool = False
    """Whether the likelihood levels off as it grows, as for a lengthscale. Rare far draws then set
    its sd and change nothing else, so only its quantiles are checked."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.dims.values())

    @property
    def rows(self) -> list[str]:
        """One name for each element, such as `coef[x, setosa]`."""
        if not self.dims:
            return [self.name]
        cells = itertools.product(*self.dims.values())
        return [f"{self.name}[{', '.join(map(str, cell))}]" for cell in cells]


def effect_count(variables: Sequence[Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables if variable.is_effect)


def reported_rows(variables: Sequence[Variable]) -> list[str]:
    return [row for variable in variables if variable.reported for row in variable.rows]


def reported_draws(variables: Sequence[Variable], draws: Parameters) -> Array:
    """The draws as one (S, P) matrix, with columns in the order of `reported_rows`."""
    count = max((len(values) for values in draws.values()), default=1)
    parts = [draws[v.name].reshape(count, math.prod(v.shape)) for v in variables if v.reported]
    return np.hstack([np.empty((count, 0)), *parts])


def reported_and_effects(variables: Sequence[Variable], draws: Parameters) -> list[Array]:
    """The reported draws, then each variable of effects, as matrices with a row for each draw."""
    effects = [
        draws[v.name].reshape(len(draws[v.name]), math.prod(v.shape))
        for v in variables
        if v.is_effect
    ]
    return [reported_draws(variables, draws), *effects]


def coordinates(variables: Sequence[Variable]) -> dict[str, list[Label]]:
    return {dim: list(labels) for variable in variables for dim, labels in variable.dims.items()}
