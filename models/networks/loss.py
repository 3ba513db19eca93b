"""A network's loss and its gradient by backpropagation, for several networks at once.

`flat` is (networks, size), and each network has its own rows: `x` is (networks, rows, inputs).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, special

from posterity.models.networks.layers import SLOPES, Architecture, activated
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_CELLS_AT_ONCE = 2**18


@struct
class Examples:
    """Scaled inputs, and what the network should give for them."""

    x: Array
    target: Array
    masks: tuple[Array, ...] = ()
    """Under dropout, factors on the hidden layers' outputs."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.x.take(rows, axis=0), self.target.take(rows, axis=0))


@dataclass(frozen=True)
class Loss:
    """The mean over rows of ½‖output − target‖², or of the cross-entropy with one-hot targets."""

    architecture: Architecture
    classifies: bool = False

    @cached_property
    def _contrasts(self) -> Array:
        return np.asarray(linalg.helmert(self.architecture.widths[-1] + 1))

    def logits(self, outputs: Array) -> Array:
        """(networks, classes, rows), since NumPy sums slowly along a short last axis."""
        return np.asarray(self._contrasts.T.astype(outputs.dtype) @ outputs.mT)

    def _units(self, flat: Array, x: Array, masks: tuple[Array, ...] = ()) -> list[Array]:
        """The inputs, then each layer's outputs."""
        units, layers = [x], self.architecture.split(flat)
        for k, (biases, weights) in enumerate(layers):
            sums = (units[k] * masks[k - 1] if masks and k else units[k]) @ weights
            sums += biases[:, None]
            units.append(activated(self.architecture.activations[k], sums))
        return units

    def outputs(self, flat: Array, x: Array) -> Array:
        return self._units(flat, x)[-1]

    def total(self, flat: Array, rows: Examples) -> Array:
        """(networks,): the sum over rows."""
        outputs = self._units(flat, rows.x, rows.masks)[-1]
        if self.classifies:
            each = -rows.target.mT * special.log_softmax(self.logits(outputs), axis=1)
        else:
            each = (outputs - rows.target) ** 2 / 2
        return np.asarray(each.sum(axis=(1, 2), dtype=float))

    def value(self, flat: Array, rows: Examples, chosen: Array) -> Array:
        """(networks,), each on its own `chosen` rows of a whole table."""
        count, size = chosen.shape[1], _CELLS_AT_ONCE // (len(flat) * max(self.architecture.widths))
        totals = [self.total(flat, rows[chosen[:, some]]) for some in blocks(count, size)]
        return np.asarray(sum(totals) / count)

    def gradient(self, flat: Array, rows: Examples, squared: bool = False) -> Array:
        """The mean of the rows' gradients, or of their squares."""
        masks = rows.masks
        *units, error = self._units(flat, rows.x, masks)
        if self.classifies:
            error = special.softmax(self.logits(error), axis=1).mT - rows.target
            error = error @ self._contrasts.T.astype(flat.dtype)
        else:
            error = error - rows.target
        count, found = error.shape[1], np.zeros_like(flat)
        layers, parts = self.architecture.split(flat), self.architecture.split(found)
        for k in reversed(range(len(layers))):
            inputs = units[k] * masks[k - 1] if masks and k else units[k]
            left, right = (inputs**2, error**2) if squared else (inputs, error)
            parts[k][0][:] = np.ones(count, flat.dtype) @ right
            parts[k][1][:] = left.mT @ right
            if k:
                error = error @ layers[k][1].mT
                error *= SLOPES[self.architecture.activations[k - 1]](units[k])
                if masks:
                    error *= masks[k - 1]
        return np.asarray(found / count)
