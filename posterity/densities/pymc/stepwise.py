"""Run a graph in NumPy one operation at a time, to see the values in between."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.symbolic import FusibleSymbolicOp
from pytensor.xtensor.basic import XOp

from posterity.densities.pymc.graphs import lowered

FAILURES = ValueError, TypeError, IndexError, AssertionError, ArithmeticError


def values_in(outputs: Sequence[Any], known: Mapping[Any, Any]) -> dict[Any, Any]:
    """Of each variable that can be computed. One that is random, or that fails, is left out."""
    values = {}
    for leaf in graph_inputs(outputs):
        if isinstance(leaf, Constant):
            values[leaf] = leaf.data
        elif isinstance(leaf, SharedVariable) and not isinstance(leaf.type, RandomType):
            values[leaf] = leaf.get_value(borrow=True)
    values |= known
    for node in toposort(outputs):
        if node.outputs[0] not in values:
            values |= attempt(node, values)
    return values


def attempt(node: Any, values: Mapping[Any, Any]) -> dict[Any, Any]:
    """The values of its outputs, or none if it lacks an input or fails."""
    if not all(each in values for each in node.inputs):
        return {}
    try:
        return run(node, values)
    except FAILURES:
        return {}


def run(node: Any, values: Mapping[Any, Any]) -> dict[Any, Any]:
    if isinstance(node.op, XOp):  # an operation of `pymc.dims` cannot run as it is
        leaves = {old: old if isinstance(old, Constant) else old.type() for old in node.inputs}
        plain = lowered(node.clone_with_new_inputs([leaves[old] for old in node.inputs]).outputs)
        inner = values_in(plain, {new: values[old] for old, new in leaves.items()})
        return {
            old: inner[new] for old, new in zip(node.outputs, plain, strict=True) if new in inner
        }
    if isinstance(node.op, FusibleSymbolicOp):  # it would compile its inner graph to C
        graph = node.op.fgraph
        given = zip(graph.inputs, node.inputs, strict=True)
        inner = values_in(graph.outputs, {own: values[old] for own, old in given})
        pairs = zip(node.outputs, graph.outputs, strict=True)
        return {old: inner[own] for old, own in pairs if own in inner}
    cells = {each: [values[each]] for each in node.inputs} | {out: [None] for out in node.outputs}
    with np.errstate(all="ignore"):
        node.op.make_thunk(node, cells, {each: [True] for each in cells}, [], impl="py")()
    return {out: cells[out][0] for out in node.outputs}
