"""A distribution that is averaged over the nodes of a quadrature, within each draw."""

from collections.abc import Callable, Sequence

import numpy as np

from posterity.core.predictive import Predictive
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class OverNodes(Predictive):
    """`log_weights` is (nodes, S, R), and normalised over the nodes."""

    nodes: Sequence[Predictive]
    log_weights: Array

    def _average(self, of: Callable[[Predictive], Array], axes: tuple[int, ...] = ()) -> Array:
        """`axes` are those that `of` adds after the rows'."""
        weights = (np.expand_dims(np.exp(each), axes) for each in self.log_weights)
        return np.asarray(sum(w * of(node) for w, node in zip(weights, self.nodes, strict=True)))

    @property
    def expected(self) -> Array:
        return self._average(lambda node: node.expected, (2,) * (self.nodes[0].expected.ndim - 2))

    def masses(self, y: Array) -> Array:
        return self._average(lambda node: node.masses(y))

    def log_likelihood(self, y: Array) -> Array:
        terms = self.log_weights + [node.log_likelihood(y) for node in self.nodes]
        top = terms.max(axis=0)
        return np.asarray(top + np.log(np.exp(terms - top).sum(axis=0)))

    def draw(self, rng: np.random.Generator) -> Array:
        chosen = (self.log_weights + rng.gumbel(size=self.log_weights.shape)).argmax(axis=0)
        each = np.array([node.draw(rng) for node in self.nodes])
        return np.asarray(np.take_along_axis(each, chosen[None], axis=0)[0])

    def table(self, prob: float) -> dict[str, Array]:
        raise NotImplementedError("It scores and replicates training rows, and predicts none.")
