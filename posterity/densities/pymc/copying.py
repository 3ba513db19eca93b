"""A copy of a `pm.Model` that shares no data with it.

PyMC's own `copy` shares arrays and unnamed shared variables, reorders the parameters, and refuses
initial values and nested models.
"""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import pymc as pm
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, graph_inputs

from posterity.core.errors import InputError
from posterity.densities.pymc.graphs import twins


def copied(model: Any) -> Any:
    used = set(ancestors(_graph(model)))
    if outer := [v.name for v in model.root.basic_RVs if v in used and v not in model.basic_RVs]:
        raise InputError(
            f"This model is nested in another, and depends on its variable {outer[0]!r}. "
            "Pass the whole model, which is model.root."
        )
    data = [v for v in model.root.data_vars if v in used or v in model.data_vars]
    starts = initial_values(model)
    symbolic = [start for start in starts.values() if isinstance(start, Variable)]
    twin = twins([*_graph(model), *data, *model.dim_lengths.values(), *symbolic])

    copy = pm.Model(model.prefix, check_bounds=model.check_bounds, model=None)
    for dim, labels in model.coords.items():
        copy.add_coord(dim, labels, length=twin[model.dim_lengths[dim]])
    for role in ("free_RVs", "observed_RVs", "deterministics", "potentials"):
        getattr(copy, role).extend([twin[variable] for variable in getattr(model, role)])
    copy.data_vars.extend([twin[variable] for variable in data])
    for variable in model.basic_RVs:
        value, transform = twin[model.rvs_to_values[variable]], model.rvs_to_transforms[variable]
        copy.create_value_var(
            twin[variable], transform=transform, default_transform=None, value_var=value
        )
        if hasattr(variable.tag, "observations"):
            twin[variable].tag.observations = value
    for variable, start in starts.items():
        own = twin[start] if isinstance(start, Variable) else deepcopy(start)
        copy.rvs_to_initial_values[twin[variable]] = own
    for variable in dict.fromkeys([*model.named_vars.values(), *data]):
        dims = model.root.named_vars_to_dims.get(variable.name)
        copy.add_named_variable(twin[variable], dims and _named(copy, twin[variable], dims))
    return copy


def working_copy(model: Any) -> Any:
    """A copy that PyMC can transform, as `pm.observe` does: initial values ride in the tags."""
    copy = copied(model)
    for variable in copy.free_RVs:
        variable.tag.initial_value = copy.rvs_to_initial_values[variable]
        copy.rvs_to_initial_values[variable] = None
    return copy


def initial_values(model: Any) -> dict[Any, Any]:
    """Each parameter's `initval`, in a model or in its working copy."""
    own = model.rvs_to_initial_values
    return {
        v: getattr(v.tag, "initial_value", None) if own.get(v) is None else own[v]
        for v in model.free_RVs
    }


def frozen(outputs: Sequence[Any], model: Any, inputs: Sequence[Any] = ()) -> list[Any]:
    """With copies of the data that a `logp` or a transform brought in from outside the model."""
    twin = twins(outputs, keep={*graph_inputs(_graph(model)), *inputs})
    return [twin[output] for output in outputs]


def _graph(model: Any) -> list[Any]:
    return [*model.named_vars.values(), *model.rvs_to_values.values()]


def _named(model: Any, variable: Any, dims: Sequence[str | None]) -> tuple[str, ...]:
    """Axes without a name get ArviZ's, since PyMC cannot transform a model that has one."""
    names = tuple(dim or f"{variable.name}_dim_{axis}" for axis, dim in enumerate(dims))
    for axis, name in enumerate(names):
        if name not in model.coords:
            model.add_coord(name, length=variable.shape[axis])
    return names
