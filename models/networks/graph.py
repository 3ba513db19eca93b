"""A network as a PyTensor graph, for the PyMC model."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt

from posterity.models.networks.layers import Layer

_ACTIVATIONS: dict[str | int, Any] = {
    "tanh": pt.tanh,
    "sigmoid": pt.sigmoid,
    "relu": lambda a: a * (a > 0),
    "linear": lambda a: a,
}


def output(activations: Sequence[str | int], layers: Sequence[Layer], h: Any) -> Any:
    for (biases, weights), activation in zip(layers, activations, strict=True):
        h = _ACTIVATIONS[activation](h @ weights + biases)
    return h
