"""Make the observed variables of the user's model follow its new data.

PyMC fixes a variable's size to that of its observations, unless it was given dims or a shape.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Alloc
from pytensor.tensor.subtensor import AdvancedSubtensor

from posterity.core.errors import InputError
from posterity.densities.pymc.density import INTERPRETED
from posterity.densities.pymc.graphs import as_tensor, lowered, replaced
from posterity.densities.pymc.internals import (
    CustomSymbolicDistRV,
    PartialObservedRV,
    extract_obs_data,
)
from posterity.densities.pymc.observed import Observed
from posterity.densities.pymc.stepwise import FAILURES
from posterity.fitting.own.new_data import NewData
from posterity.numerics.arrays import Parameters

type Shape = tuple[int, ...]


def responses(model: Any, draws: Parameters) -> dict[str, tuple[Any, Shape]]:
    """Each observed variable and its shape. One that PyMC split at missing values is rejoined."""
    found = {}
    for variable in model.observed_RVs:
        name = variable.name.removesuffix("_observed")
        if f"{name}_unobserved" in draws and name in draws:
            shape = draws[name].shape[1:]
            found[name] = _whole(variable, shape), shape
        else:
            values = extract_obs_data(model.rvs_to_values[variable])
            found[variable.name] = variable, values.shape
    return found


def _whole(seen: Any, shape: Shape) -> Any:
    node = seen.owner
    if isinstance(node.op, PartialObservedRV):
        return node.inputs[0]
    parameters = []
    for parameter in node.op.dist_params(node):
        whole = parameter
        for wrapper in (AdvancedSubtensor, Alloc):  # PyMC broadcasts, then picks the seen cells
            if whole.owner and isinstance(whole.owner.op, wrapper):
                whole = whole.owner.inputs[0]
        parameters.append(whole)
    size = shape[: len(shape) - node.op.ndim_supp]
    return node.op.make_node(node.inputs[0], size, *parameters).default_output()


def refuse_new_parameters(
    model: Any, variables: list[Any], new: NewData, draws: Parameters
) -> None:
    """The posterior knows only the parameters that were fitted."""
    direct = set(ancestors(variables, blockers=model.free_RVs))
    cure = "Index it by a pm.Data of codes, or predict with its fitted length and labels."
    for parameter in filter(direct.__contains__, model.free_RVs):
        name, sources = parameter.name, set(ancestors([parameter]))
        if dims := new.changed_dims.intersection(model.named_vars_to_dims.get(name, ())):
            raise InputError(
                f"The new data change the dim {min(dims)!r} of the parameter {name!r}, which has "
                f"no posterior there. {cure}"
            )
        for container in filter(sources.__contains__, new.values):
            if _shape(parameter) != draws[name].shape[1:]:
                raise InputError(
                    f"The new {container.name!r} would resize the parameter {name!r}, which has "
                    f"no posterior there. {cure}"
                )
            if container not in direct and new.differs(container):
                raise InputError(
                    f"{container.name!r} acts only through the prior of {name!r}, whose draws "
                    f"belong to the fitted values. Write {name!r} as its mean plus an offset."
                )


def _shape(parameter: Any) -> Shape | None:
    (shape,) = lowered([as_tensor(parameter).shape])
    try:
        return tuple(pm.compile([], shape, 0, mode=INTERPRETED.including("ShapeOpt"))())
    except FAILURES:  # its inputs no longer agree
        return None


def resized(
    model: Any,
    observed: Observed,
    old: dict[str, tuple[Any, Shape]],
    new: NewData,
    first: Parameters,
) -> dict[str, tuple[Any, Shape]]:
    """Each response as a function of the parameters, and its shape. `first` is one draw."""
    found: dict[str, tuple[Any, Shape]] = {}
    parents: dict[Any, Any] = {}
    for name, (variable, shape) in old.items():
        sources = set(ancestors([variable], blockers=model.free_RVs))
        lengths = _new_lengths(shape, sources, new)
        problem: Exception | None = None
        for candidate, must_change in _candidates(variable, shape, lengths):
            try:
                rebuilt = variable if candidate is None else _with_size(model, variable, candidate)
                rebuilt = replaced(rebuilt, parents)
                (drawn,) = observed.evaluate(observed.given([rebuilt]), first, 0)
            except NotImplementedError as error:
                raise InputError(
                    f"PyMC cannot draw {name!r}. Give its pm.CustomDist a dist= or a random=."
                ) from error
            except FAILURES as error:
                problem = error
                continue
            if not must_change or drawn.shape[1:] != shape:
                found[name], parents[variable] = (rebuilt, drawn.shape[1:]), rebuilt
                break
        else:
            raise InputError(_misfit(name, model, sources, new, problem)) from problem
    return found


def _with_size(model: Any, variable: Any, size: Shape) -> Any:
    """PyMC would rebuild a `pm.CustomDist` from the variables of the user's original model."""
    node = variable.owner
    if isinstance(node.op, CustomSymbolicDistRV):
        inputs = [pt.as_tensor(size, dtype="int64"), *node.inputs[1:]]
        return node.op.make_node(*inputs).outputs[variable.index]
    rebuilt = change_dist_size(variable, size)
    own = {each.name: each for each in (*model.free_RVs, *model.data_vars)}
    if any(own.get(each.name, each) is not each for each in ancestors([rebuilt])):
        raise ValueError("a pm.CustomDist inside another distribution cannot be resized")
    return rebuilt


def _new_lengths(shape: Shape, sources: set[Any], new: NewData) -> list[list[int]]:
    """For each axis, the lengths that it may have taken from a container as long as it was."""
    moves = [
        (before, after)
        for container, values in new.values.items()
        if container in sources
        for before, after in zip(new.old[container].shape, values.shape, strict=True)
        if before != after
    ]
    return [
        list(dict.fromkeys([*(after for before, after in moves if before == length), length]))
        for length in shape
    ]


def _candidates(
    variable: Any, shape: Shape, lengths: list[list[int]]
) -> Iterator[tuple[Shape | None, bool]]:
    """Sizes to try, with None for PyMC's own, and whether that counts only if it has moved."""
    if any(len(options) > 1 for options in lengths) and variable is as_tensor(variable):
        yield None, True
        batch = len(shape) - variable.owner.op.ndim_supp
        sizes = (size for size in itertools.product(*lengths[:batch]) if size != shape[:batch])
        for size in sorted(sizes, key=lambda size: sum(map(int.__ne__, size, shape))):
            yield size, False
    yield None, False


def _misfit(name: str, model: Any, sources: set[Any], new: NewData, error: Exception | None) -> str:
    cause = f"The new data do not fit {name!r} ({str(error).partition('\n')[0]})."
    resizes = {
        old.shape[:1] for each, old in new.old.items() if old.shape != new.values[each].shape
    }
    values = set(ancestors([model.rvs_to_values[each] for each in model.observed_RVs]))
    stale = [
        each.name
        for each in model.data_vars
        if each in sources - values and each not in new.values
        if each.eval(mode=INTERPRETED).shape[:1] in resizes
    ]
    if stale:
        return f"{cause} Give new values for {', '.join(map(repr, stale))} too."
    return (
        f"{cause} Give values in range and of one length, hold every input that varies by row "
        f"in a pm.Data, and give {name!r} dims or a shape that follows them."
    )
