"""Recognise group effects in a PyMC model, whether centred or non-centred."""

from collections.abc import Mapping
from typing import Any

from pytensor.graph.traversal import toposort

from posterity.densities.pymc.graphs import op_name

_LEAST_EFFECTS = 20  # the joint mode strays from the mass as the root of their number
_PRODUCTS = {"Mul", "TrueDiv", "Dot", "Einsum"}


def has_group_effects(model: Any, sizes: Mapping[Any, int]) -> bool:
    """Whether other parameters shape the prior of a long vector of parameters, or multiply it.

    `sizes` holds the number of elements of each free variable.
    """
    effects = {variable for variable, size in sizes.items() if size >= _LEAST_EFFECTS}
    sources: dict[Any, set[Any]] = {}  # the parameters that each value is computed from
    for node in toposort([*model.basic_RVs, *model.potentials]) if effects else ():
        inputs = [found for each in node.inputs if (found := sources.get(each))]
        reached = set().union(*inputs)
        if reached and effects.intersection(node.outputs):
            return True
        is_product = op_name(node.op) in _PRODUCTS
        if len(inputs) > 1 and len(reached) > 1 and reached & effects and is_product:
            return True
        for output in node.outputs:
            sources[output] = {output} if output in sizes else reached
    return False
