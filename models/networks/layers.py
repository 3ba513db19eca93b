"""Layers h = g(h′W + b): their sizes, their place in one flat vector, and the forward pass."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.core.spec import Spec
from posterity.core.variables import Variable
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks

MOST_WEIGHTS = 1_000_000
ACTIVATIONS: dict[str, Any] = {
    "tanh": np.tanh,
    "sigmoid": special.expit,
    "relu": lambda a: np.maximum(a, 0),
    "linear": np.asarray,
}
SLOPES: dict[str | int, Any] = defaultdict(
    lambda: lambda h: h != 0,
    {"tanh": lambda h: 1 - h * h, "sigmoid": lambda h: h * (1 - h), "linear": lambda h: 1},
)
"""Each activation's derivative, from its output. The others pass on what they do not zero."""
_CELLS_AT_ONCE = 2**20

type Layer = tuple[Any, Any]
"""Biases (..., units) and weights (..., inputs, units)."""


@dataclass(frozen=True)
class ColumnScaling(Spec, tag="ColumnScaling"):
    """z = (x − centre)/spread. A resolved model keeps it, so that every resample shares it."""

    centre: tuple[float, ...]
    spread: tuple[float, ...]

    def scaled(self, x: Any, columns: slice = slice(None)) -> Any:
        return (x - np.array(self.centre[columns])) / np.array(self.spread[columns])

    def raw(self, z: Any, columns: slice = slice(None)) -> Any:
        return np.array(self.centre[columns]) + z * np.array(self.spread[columns])


@dataclass(frozen=True)
class Architecture:
    """`widths` run from the inputs to the outputs. Each layer has an activation.

    A number k in place of a name keeps each row's k largest units, and zeroes the others.
    """

    widths: tuple[int, ...]
    activations: tuple[str | int, ...]

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return list(pairwise(self.widths))

    @property
    def size(self) -> int:
        return sum((inputs + 1) * units for inputs, units in self.shapes)

    @property
    def names(self) -> list[tuple[str, str]]:
        return [(f"biases_{k}", f"weights_{k}") for k in range(1, len(self.widths))]

    def refuse_if_huge(self) -> None:
        if self.size > MOST_WEIGHTS:
            raise InputError(
                f"This network has at least {self.size:,} weights, and the limit is "
                f"{MOST_WEIGHTS:,}. Use narrower layers, or fewer columns."
            )

    def variables(self, columns: Sequence[Label]) -> tuple[Variable, ...]:
        """Swapping two units changes no prediction, so weights are never reported."""
        dims: list[dict[str, Sequence[Label]]] = [{"column": tuple(columns)}]
        dims += [{f"unit_{k}": tuple(range(width))} for k, width in enumerate(self.widths[1:], 1)]
        return tuple(
            Variable(name, shape, reported=False)
            for names, (inputs, units) in zip(self.names, pairwise(dims), strict=True)
            for name, shape in zip(names, (units, inputs | units), strict=True)
        )

    def split(self, flat: Array) -> list[Layer]:
        """Views of `flat` (..., size), which holds each layer's biases and then its weights."""
        layers, start = [], 0
        for inputs, units in self.shapes:
            end = start + (inputs + 1) * units
            block = flat[..., start:end].reshape(*flat.shape[:-1], inputs + 1, units)
            layers.append((block[..., 0, :], block[..., 1:, :]))
            start = end
        return layers

    def start(self, rng: np.random.Generator, scale: float = 1.0) -> Array:
        """Weights of variance scale²/fan-in. At 1, each layer's sums stay near unit size."""
        flat = np.zeros(self.size)
        for biases, weights in self.split(flat):
            weights[:] = rng.standard_normal(weights.shape) / len(weights) ** 0.5
            # With no biases, every unit would bend at the same place.
            biases[:] = rng.standard_normal(biases.shape) / len(weights) ** 0.5
        return scale * flat

    def parameters(self, layers: Iterable[Layer]) -> dict[str, Array]:
        pairs = zip(self.names, layers, strict=True)
        return {name: part for pair in pairs for name, part in zip(*pair, strict=True)}

    def layers(self, parameters: Parameters) -> list[Layer]:
        return [(parameters[biases], parameters[weights]) for biases, weights in self.names]

    def forward(self, parameters: Parameters, h: Array, part: slice = slice(None)) -> Array:
        """(S, R, units), from (R, inputs), through some of the layers."""
        steps = list(zip(self.layers(parameters), self.activations, strict=True))[part]
        draws = len(parameters["biases_1"])
        widest = max(biases.shape[1] for (biases, _), _ in steps)
        parts = []
        for some in blocks(draws, _CELLS_AT_ONCE // max(len(h) * widest, 1)):
            out = h
            for (biases, weights), activation in steps:
                out = activated(activation, out @ weights[some] + biases[some, None])
            parts.append(out)
        return np.concatenate(parts)


def activated(activation: str | int, a: Array) -> Array:
    if isinstance(activation, str):
        return np.asarray(ACTIVATIONS[activation](a))
    return np.where(a < np.partition(a, -activation)[..., -activation, None], 0.0, a)
