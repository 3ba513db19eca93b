"""Prove from a graph which elements of its discrete inputs never meet in one term.

Each entry of each array is labelled with one element that it depends on. Where two labels meet,
their elements are linked. An operation that has no rule here ends the proof.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Argmax, Dot
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from posterity.densities.pymc.stepwise import run, values_in
from posterity.numerics.arrays import Array

NO_ELEMENT = -1
SHAPES = Shape | Shape_i
_COPIES = (
    TypeCastingOp | DeepCopyOp | CheckAndRaise | basic.ScalarFromTensor | basic.TensorFromScalar
)
_MOVES = (
    DimShuffle
    | basic.Alloc
    | basic.ExtractDiag
    | basic.Split
    | extra_ops.Repeat
    | JoinDims
    | SplitDims
    | Reshape
    | SpecifyShape
)


class UnprovenError(Exception):
    """The graph does something with a discrete value that cannot be followed."""


def independent_blocks(
    terms: Sequence[Any],
    discrete: Sequence[Any],
    values: Mapping[Any, Any],
    varying: Collection[Any],
) -> tuple[Array, list[Array]]:
    """The block of each element of `discrete`, end to end, and that of each entry of each term.

    `values` holds every array at one point, and `varying` the inputs that may differ at another.
    """
    labels, count = {}, 0
    for each in discrete:
        labels[each] = count + np.arange(values[each].size).reshape(values[each].shape)
        count += values[each].size
    links = [np.zeros((2, 0), int)]
    found = _Labels(labels, values, varying, links).of(terms)
    pairs = np.hstack(links)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
    blocks = connected_components(graph, directed=False)[1]
    return blocks, [np.append(blocks, NO_ELEMENT)[each] for each in found]


class _Labels:
    def __init__(
        self,
        labels: dict[Any, Array],
        values: Mapping[Any, Any],
        varying: Collection[Any],
        links: list[Array],
    ) -> None:
        self._labels, self._values, self._links = labels, values, links
        self._varying = {*varying, *labels}

    def of(self, outputs: Sequence[Any]) -> list[Array]:
        for node in toposort(outputs):
            if not all(each in self._values for each in node.outputs):
                raise UnprovenError
            if isinstance(node.op, SHAPES) or self._varying.isdisjoint(node.inputs):
                continue
            self._varying.update(node.outputs)
            if any(each in self._labels for each in node.inputs):
                for output, found in zip(node.outputs, self._through(node), strict=True):
                    self._labels[output] = np.broadcast_to(found, np.shape(self._values[output]))
        return list(map(self._at, outputs))

    def _at(self, variable: Any) -> Array:
        none = np.broadcast_to(NO_ELEMENT, np.shape(self._values[variable]))
        return self._labels.get(variable, none)

    def _through(self, node: Any) -> list[Array]:
        op, given = node.op, list(map(self._at, node.inputs))
        core = op.core_op if isinstance(op, Blockwise) else op
        if isinstance(op, Elemwise):
            return [self._merged(*given)] * len(node.outputs)
        if isinstance(op, CAReduce | Argmax):
            return [self._along(given[0], op.axis).reshape(np.shape(self._values[node.out]))]
        if isinstance(op, extra_ops.CumOp):
            return [self._along(given[0], op.axis)]
        if isinstance(core, Dot):
            return [self._merged(self._along(given[0], -1), self._along(given[1], -2))]
        if isinstance(op, Blockwise) and ".linalg" in type(core).__module__:
            batch = op.batch_ndim(node)
            cores = [self._along(each, tuple(range(batch, each.ndim))) for each in given]
            found = self._merged(*(each.reshape(each.shape[:batch]) for each in cores))
            return [np.expand_dims(found, tuple(range(batch, out.ndim))) for out in node.outputs]
        if isinstance(op, OpFromGraph):
            return self._inside(node)
        if isinstance(op, subtensor.Subtensor | subtensor.AdvancedSubtensor):
            return [self._looked_up(node)]
        if isinstance(op, subtensor.IncSubtensor | subtensor.AdvancedIncSubtensor):
            return [self._written(node)]
        if isinstance(op, basic.MakeVector):
            return [np.array(given)]
        if isinstance(op, basic.Join):
            return self._moved(node, [each for each in node.inputs if each.ndim])
        if isinstance(op, _MOVES):
            return self._moved(node, node.inputs[:1])
        if isinstance(op, _COPIES) and not any(each in self._labels for each in node.inputs[1:]):
            return given[:1]
        raise UnprovenError

    def _link(self, one: Array, other: Array) -> None:
        pairs = np.reshape(np.broadcast_arrays(one, other), (2, -1))
        self._links.append(pairs[:, (pairs.min(axis=0) > NO_ELEMENT) & (pairs[0] != pairs[1])])

    def _merged(self, *labels: Array) -> Array:
        top = np.asarray(np.max(np.broadcast_arrays(*labels), axis=0))
        for each in labels:
            self._link(each, top)
        return top

    def _along(self, labels: Array, axes: Any) -> Array:
        top = np.asarray(labels.max(axes, keepdims=True, initial=NO_ELEMENT))
        self._link(labels, top)
        return top

    def _fixed(self, variables: Sequence[Any]) -> list[Any]:
        if not self._varying.isdisjoint(variables):
            raise UnprovenError
        return [self._values[each] for each in variables]

    def _inside(self, node: Any) -> list[Array]:
        graph = node.op.fgraph
        outer = dict(zip(graph.inputs, node.inputs, strict=True))
        labels = {k: self._labels[v] for k, v in outer.items() if v in self._labels}
        values = values_in(graph.outputs, {k: self._values[v] for k, v in outer.items()})
        varying = [k for k, v in outer.items() if v in self._varying]
        return _Labels(labels, values, varying, self._links).of(graph.outputs)

    def _moved(self, node: Any, data: Sequence[Any]) -> list[Array]:
        """The operation only rearranges `data`, so it can rearrange their labels."""
        self._fixed([each for each in node.inputs if each not in data])
        new = {each: pt.tensor(dtype="int64", shape=each.type.shape) for each in data}
        twin = node.op.make_node(*(new.get(each, each) for each in node.inputs))
        labels = {own: np.array(self._at(each)) for each, own in new.items()}
        return list(run(twin, values_in(twin.inputs, {**self._values, **labels})).values())

    def _looked_up(self, node: Any) -> Array:
        table, *indices = node.inputs
        entries = subtensor.unflatten_index_variables(indices, node.op.idx_list)
        free = {
            axis: entry
            for axis, entry in enumerate(entries)
            if not isinstance(entry, slice) and entry in self._varying
        }
        self._fixed([each for each in indices if each not in free.values()])
        if free and any(each.dtype == "bool" for each in indices):
            raise UnprovenError
        known = [self._values[each] for each in indices]
        at = subtensor.unflatten_index_variables(known, node.op.idx_list)
        labels = self._at(table)
        found = [np.broadcast_to(self._along(labels, tuple(free)), labels.shape)[at]]
        for axis, index in free.items():  # a table that holds the position shows where each goes
            own = self._at(index) - NO_ELEMENT
            counting = np.arange(own.max(initial=0) + 1) + NO_ELEMENT
            lengths = (*labels.shape[:axis], len(counting), *labels.shape[axis + 1 :])
            counting = counting.reshape(-1, *[1] * (labels.ndim - axis - 1))
            found.append(np.broadcast_to(counting, lengths)[(*at[:axis], own, *at[axis + 1 :])])
        return self._merged(*found)

    def _written(self, node: Any) -> Array:
        old, new = map(self._at, node.inputs[:2])
        at = subtensor.unflatten_index_variables(self._fixed(node.inputs[2:]), node.op.idx_list)
        places, found = np.arange(old.size).reshape(old.shape)[at], old.flatten()
        if node.op.set_instead_of_inc:
            found[places] = NO_ELEMENT
        before = found.copy()
        np.maximum.at(found, places, np.broadcast_to(new, np.shape(places)))
        self._link(new, found[places])
        self._link(before, found)
        return found.reshape(old.shape)
