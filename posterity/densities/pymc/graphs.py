"""Steps on PyTensor graphs. Each leaves the graph that it is given as it was."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from typing import Any

import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, clone_get_equiv
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.scalar.basic import Cast
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.xtensor.shape import Transpose

from posterity.densities.pymc.internals import deepcopy_shared_variable

_SLOW_SECONDS = 1e-3


def twins(outputs: Sequence[Any], keep: Collection[Any] = ()) -> dict[Any, Any]:
    """Each variable's clone, in a graph that holds its own copy of all data outside `keep`."""
    leaves = list(graph_inputs(outputs))
    copies = {leaf: leaf if leaf in keep else _copy(leaf) for leaf in leaves}
    return dict(clone_get_equiv(leaves, outputs, memo=copies))


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, SharedVariable):
        return deepcopy_shared_variable(leaf)
    if isinstance(leaf, Constant):
        has_array = hasattr(leaf.data, "shape")
        return type(leaf)(leaf.type, deepcopy(leaf.data), leaf.name) if has_array else leaf
    return leaf.clone()


def rebuilt(
    outputs: Sequence[Any],
    rule: Callable[[Any, list[Any]], Any] | None = None,
    replacements: Mapping[Any, Any] | None = None,
) -> list[Any]:
    """Only what depends on a change is built anew, and it may differ in shape.

    `rule` takes a node and its new inputs, and gives its new output or None to keep it.
    """
    new = dict(replacements or {})
    for node in toposort(outputs, blockers=list(new)):
        given = [new.get(old, old) for old in node.inputs]
        if rule and (found := rule(node, given)) is not None:
            new[node.out] = found
        elif any(old in new for old in node.inputs):
            twin = node.clone_with_new_inputs(given, strict=False)
            new.update(zip(node.outputs, twin.outputs, strict=True))
    return [new.get(output, output) for output in outputs]


def replaced(output: Any, replacements: Mapping[Any, Any]) -> Any:
    return rebuilt([output], replacements=replacements)[0]


def core_op(op: Any) -> Any:
    """What it does to one element of a batch."""
    return getattr(op, "core_op", op)


def op_name(op: Any) -> str:
    """The operations of `pymc.dims` are other classes, with the same names."""
    return type(getattr(op, "scalar_op", core_op(op))).__name__


def as_tensor(variable: Any) -> Any:
    """Drop the named axes of a variable from `pymc.dims`."""
    return variable.values if hasattr(variable.type, "dims") else variable


def distribution_of(variable: Any) -> tuple[Any, list[Any]]:
    """Its distribution and that one's arguments, with any named axes lined up with its own."""
    op, inputs = variable.owner.op, variable.owner.inputs
    if not hasattr(variable.type, "dims"):
        is_plain = isinstance(op, RandomVariable) or getattr(op, "extended_signature", None)
        return op, list(op.dist_params(variable.owner)) if is_plain else []
    if isinstance(op, Transpose):
        op, inputs = inputs[0].owner.op, inputs[0].owner.inputs
    if not hasattr(op, "extra_dims") or op.core_op.ndim_supp:
        return None, []
    dims, arguments = variable.type.dims, []
    for each in inputs[1 + len(op.extra_dims) :]:
        order = [each.dims.index(d) if d in each.dims else "x" for d in dims]
        core = [axis for axis in range(each.ndim) if axis not in order]
        arguments.append(as_tensor(each).dimshuffle([*order, *core]))
    return op.core_op, arguments


def lowered(outputs: Sequence[Any]) -> list[Any]:
    """In plain tensor operations. Those of `pymc.dims` have no gradient and cannot run."""
    if not any(hasattr(variable.type, "dims") for variable in ancestors(outputs)):
        return list(outputs)
    graph = _rewritten(list(map(as_tensor, outputs)), "lower_xtensor")
    # PyMC does not advance a generator that lowering has wrapped, so every draw would be the same.
    plain = {
        each: pt.random.shared_rng(seed=0)
        for each in ancestors(graph)
        if each.owner and _is_generator(each) and _is_wrapper(each.owner)
    }
    return list(graph_replace(graph, plain)) if plain else graph


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.type, RandomType)


def _is_wrapper(node: Any) -> bool:
    return len(node.inputs) == 1 and isinstance(node.inputs[0], SharedVariable)


def _rewritten(outputs: Sequence[Any], *rewrites: str) -> list[Any]:
    twin = twins(outputs, keep=set(graph_inputs(outputs)))
    return list(rewrite_graph([twin[output] for output in outputs], include=rewrites))


def is_random(outputs: Sequence[Any]) -> bool:
    """Whether their values depend on a random draw, and not merely on its shape."""

    def reads_generator(graph: Sequence[Any]) -> bool:
        return any(map(_is_generator, graph_inputs(graph)))

    return reads_generator(outputs) and reads_generator(
        _rewritten(lowered(outputs), "ShapeOpt", "canonicalize")
    )


def in_double_precision(outputs: Sequence[Any], inputs: Mapping[Any, Any]) -> list[Any]:
    """Redo single-precision arithmetic from double-precision `inputs`, wherever that is possible.

    Single-precision rounding would swamp the differences that give curvature.
    """
    new = dict(inputs)
    for leaf in graph_inputs(outputs, blockers=inputs):
        if leaf not in new and _is_single(leaf):
            new[leaf] = leaf.astype("float64")
    for node in toposort(outputs, blockers=inputs):
        given = [new.get(old, old) for old in node.inputs]
        if isinstance(getattr(node.op, "scalar_op", None), Cast) and _is_single(node.outputs[0]):
            results = [given[0].astype("float64")]
        elif isinstance(node.op, HasInnerGraph) or getattr(node.op, "itypes", None):
            results = _with_old_types(node, given)
        else:
            try:
                results = node.op.make_node(*given).outputs
            except TypeError:  # the operation takes only the types that it was made for
                results = _with_old_types(node, given)
        new.update(zip(node.outputs, results, strict=True))
    return [new.get(output, output) for output in outputs]


def _is_single(variable: Any) -> bool:
    return isinstance(variable.type, pt.TensorType) and variable.dtype == "float32"


def _with_old_types(node: Any, given: list[Any]) -> list[Any]:
    pairs = zip(node.inputs, given, strict=True)
    inputs = [new.astype(old.dtype) if _is_single(old) else new for old, new in pairs]
    return list(node.clone_with_new_inputs(inputs).outputs)


def seconds_each(graph: Any) -> float:
    """A rough time for one run of a compiled graph, from its operations and its largest array.

    A clock would make results differ between runs. A loop may take any time.
    """
    leaves = graph_inputs(graph.outputs)
    held = [
        v.get_value(True) if isinstance(v, SharedVariable) else getattr(v, "data", 0)
        for v in leaves
    ]
    shapes = [each.type.shape for each in graph.variables if isinstance(each.type, pt.TensorType)]
    known = (math.prod(length or 1 for length in shape) for shape in shapes)
    cells = max([*known, *(getattr(each, "size", 1) for each in held)])
    kinds = [type(core_op(node.op)) for node in graph.apply_nodes]
    if any(kind.__name__ == "Scan" for kind in kinds):
        return _SLOW_SECONDS
    factorings = sum(".linalg" in kind.__module__ for kind in kinds)
    return 1e-9 * float(len(kinds) * (100 + cells) + factorings * (1000 + cells**1.5 / 20))
