"""Take a log density apart into entries that add up, with gradients that stay finite."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar
from pytensor.compile.ops import TypeCastingOp, ViewOp
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import MakeVector, ScalarFromTensor, TensorFromScalar
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum

from posterity.densities.pymc.graphs import rebuilt
from posterity.densities.pymc.internals import CheckParameterValue
from posterity.densities.pymc.rewrites.dependence import SHAPES
from posterity.densities.pymc.stepwise import values_in


class _FiniteGradient(ViewOp):
    """The identity. An impossible state has no weight, but 0·∞ would make its gradient NaN."""

    def pullback(self, inputs: Any, outputs: Any, gradients: Any) -> list[Any]:
        return [pt.switch(pt.isfinite(each), each, 0) for each in gradients]


def with_fixed_shapes(outputs: Sequence[Any], known: Mapping[Any, Any]) -> list[Any]:
    """What reads only the shape of an input in `known` no longer depends on it."""
    shapes = [node.out for node in toposort(outputs) if isinstance(node.op, SHAPES)]
    values = values_in(shapes, known)

    def rule(node: Any, _: list[Any]) -> Any:
        is_known = isinstance(node.op, SHAPES) and node.out in values
        return pt.constant(values[node.out], dtype="int64") if is_known else None

    return rebuilt(outputs, rule)


def of_distribution(density: Any, is_custom: bool) -> list[Any]:
    """The density, and then the conditions on its parameters, as terms that are 0 or −∞.

    PyMC joins those of all elements into one, which would make them seem to depend on one another.
    In a user's own code, one that lies deeper may be on a branch that is not taken, and so stays.
    """
    lifted = set(_outermost(density) if is_custom else ancestors([density]))
    conditions: list[Any] = []

    def rule(node: Any, given: list[Any]) -> Any:
        if not isinstance(node.op, CheckParameterValue):
            return None
        if node.out not in lifted:
            return pt.switch(pt.all(given[1:]), given[0], -np.inf).astype(node.out.dtype)
        conditions.extend(part for each in given[1:] for part in _conjuncts(each))
        return given[0]

    (bare,) = rebuilt([density], rule)
    return [bare, *(pt.switch(each, 0.0, -np.inf) for each in conditions)]


def of_potential(potential: Any) -> list[Any]:
    op = potential.owner and potential.owner.op
    is_sum = isinstance(getattr(op, "scalar_op", None), scalar.Add) and not potential.ndim
    if is_sum or isinstance(op, Sum | TypeCastingOp):
        return [term for each in potential.owner.inputs for term in of_potential(each)]
    return of_distribution(potential, is_custom=True)


def _outermost(value: Any) -> Iterator[Any]:
    while value.owner and isinstance(value.owner.op, CheckParameterValue | TypeCastingOp):
        yield value
        value = value.owner.inputs[0]


def _conjuncts(condition: Any) -> list[Any]:
    joins = All | MakeVector | DimShuffle | ScalarFromTensor | TensorFromScalar
    if condition.owner and isinstance(condition.owner.op, joins):
        return [part for each in condition.owner.inputs for part in _conjuncts(each)]
    return [pt.as_tensor(condition)]


def with_finite_gradients(
    outputs: Sequence[Any], discrete: Iterable[Any], parameters: Iterable[Any]
) -> list[Any]:
    """A discrete value may put an argument on the edge of its range, as z = 0 does to p·z."""
    by_state, smooth = set(discrete), set(parameters)

    def rule(node: Any, given: list[Any]) -> Any:
        if isinstance(node.op, SHAPES):
            return None
        for reached in by_state, smooth:
            if not reached.isdisjoint(node.inputs):
                reached.update(node.outputs)
        if not (is_inside(node.outputs[0]) and len(node.outputs) == 1):
            return None
        # Each gradient is mended as it leaves, before any sum over the states can spread a NaN.
        guarded = [
            _FiniteGradient()(pt.broadcast_arrays(new, *given)[0])
            if old in smooth and old.dtype.startswith("float") and not is_inside(old)
            else new
            for old, new in zip(node.inputs, given, strict=True)
        ]
        return node.op(*guarded)

    def is_inside(value: Any) -> bool:
        return value in by_state and value.owner and isinstance(value.owner.op, Elemwise)

    return rebuilt(outputs, rule)
