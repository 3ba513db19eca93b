"""A network as a PyTensor graph, from which both training and the PyMC model take gradients."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import linalg

from posterity.densities.pymc.density import INTERPRETED
from posterity.models.networks.layers import Architecture, Layer
from posterity.numerics.arrays import Array
from posterity.numerics.threads import sole_use_of_pytensor

_ACTIVATIONS: dict[str, Any] = {
    "tanh": pt.tanh,
    "sigmoid": pt.sigmoid,
    "relu": lambda a: a * (a > 0),
    "linear": lambda a: a,
}


def output(
    activations: Sequence[str | int], layers: Sequence[Layer], h: Any, masks: Sequence[Any] = ()
) -> Any:
    """`masks` multiply the hidden layers' outputs."""
    for k, ((biases, weights), activation) in enumerate(zip(layers, activations, strict=True)):
        a = h @ weights + biases
        if isinstance(activation, str):
            h = _ACTIVATIONS[activation](a)
        else:
            least = pytensor.gradient.disconnected_grad(pt.sort(a, axis=1)[:, -activation, None])
            h = a * (a >= least)
        h = h * masks[k] if k < len(masks) else h
    return h


@dataclass(frozen=True)
class Loss:
    """The mean over rows of ½‖output − target‖², or of the cross-entropy with one-hot targets."""

    architecture: Architecture
    classifies: bool = False

    def value(self, flat: Array, x: Array, target: Array) -> float:
        return float(self._call(False, flat, x, target, ())[0])

    def gradient(self, flat: Array, x: Array, target: Array, masks: Sequence[Array] = ()) -> Array:
        return np.concatenate([part.ravel() for part in self._call(True, flat, x, target, masks)])

    def _call(
        self, slopes: bool, flat: Array, x: Array, target: Array, masks: Sequence[Array]
    ) -> Any:
        function = _compiled(self, slopes, len(masks), threading.get_ident())
        parts = [part for layer in self.architecture.split(flat) for part in layer]
        return function(x, target, *parts, *masks)

    def graph(self, layers: Sequence[Layer], x: Any, target: Any, masks: Sequence[Any]) -> Any:
        found = output(self.architecture.activations, layers, x, masks)
        if not self.classifies:
            return pt.square(found - target).sum() / (2 * x.shape[0])
        logits = found @ linalg.helmert(self.architecture.widths[-1] + 1)
        return -(target * pt.special.log_softmax(logits, axis=1)).sum() / x.shape[0]


@lru_cache(maxsize=256)
def _compiled(loss: Loss, slopes: bool, masked: int, thread: int) -> Any:
    """Cached by `thread`, since a compiled function keeps its working values inside itself."""
    with sole_use_of_pytensor():
        x, target, *masks = (pt.dmatrix() for _ in range(2 + masked))
        layers = [(pt.dvector(), pt.dmatrix()) for _ in loss.architecture.shapes]
        parts = [part for layer in layers for part in layer]
        value = loss.graph(layers, x, target, masks)
        outputs = pytensor.grad(value, parts) if slopes else [value]
        inputs = [x, target, *parts, *masks]
        return pytensor.function(inputs, outputs, mode=INTERPRETED, trust_input=True)
