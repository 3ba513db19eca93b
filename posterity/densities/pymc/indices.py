"""Refuse an index that is out of range. Compiled code checks no bounds, and reads other memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.subtensor import AdvancedSubtensor, BaseSubtensor

from posterity.core.errors import InputError
from posterity.densities.pymc.stepwise import FAILURES, run, values_in


def refuse_bad_indices(
    outputs: Sequence[Any], known: Mapping[Any, Any], fitted: Mapping[Any, Any] | None = None
) -> None:
    """`known` holds the graph's inputs. For a prediction, `fitted` holds those of the fit."""
    lookups = [node for node in toposort(outputs) if _looks_up(node.op)]
    ends = [node.outputs[0] for node in lookups]
    values = values_in(ends, known)
    before = None if fitted is None else values_in(ends, fitted)
    for node in lookups:
        if not all(each in values for each in node.inputs):
            continue
        if node.outputs[0] not in values:
            try:
                run(node, values)
            except FAILURES as error:
                if not isinstance(error, IndexError):
                    continue
                raise InputError(
                    f"{_described(node)} is out of range: {str(error).partition('\n')[0]}. Give "
                    "codes from 0 to one less than the number of levels, as pd.factorize does."
                ) from error
        if isinstance(node.op, AdvancedSubtensor) and _has_unknown_level(node, values, before):
            raise InputError(
                f"{_described(node)} is negative, as for a missing or unseen level, and would "
                "count from the end. Give codes from 0 up, or write index % levels if you mean it."
            )


def _looks_up(op: Any) -> bool:
    """Itself, or inside, as a loop may."""
    inner = op.fgraph.apply_nodes if isinstance(op, HasInnerGraph) else ()
    return isinstance(op, BaseSubtensor) or any(_looks_up(node.op) for node in inner)


def _has_unknown_level(node: Any, values: Mapping[Any, Any], before: Any) -> bool:
    """pandas codes one as −1. A fit may also mean the last row, or an entry appended for it."""
    table, *indices = node.inputs
    for index in (each for each in indices if np.min(values[each], initial=0) < 0):
        if before is not None:
            if np.min(before.get(index, -1), initial=0) >= 0:
                return True
        elif len(np.unique(values[index])) < np.size(values[index]):
            return not (table.owner and isinstance(table.owner.op, Join))
    return False


def _described(node: Any) -> str:
    if isinstance(node.op, HasInnerGraph):
        return "An index inside a loop or a function"
    count = len(node.inputs) - node.op.n_index_vars
    index, table = _name(node.inputs[count:]), _name(node.inputs[:1])
    return (f"The index {index!r}" if index else "An index") + (f" into {table!r}" if table else "")


def _name(variables: Sequence[Any]) -> str | None:
    """That of the nearest variable that has one."""
    return next((each.name for each in ancestors(variables) if each.name), None)
