"""Draws from a PyMC model's prior, as unconstrained points."""

from contextlib import suppress
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type_other import NoneTypeT

from posterity.densities.pymc.graphs import as_tensor
from posterity.numerics.arrays import Array


def prior_points(model: pm.Model, count: int, rng: np.random.Generator, mode: Any) -> Array:
    """It raises `NotImplementedError` for a prior with no sampler."""
    flat = []
    for variable in model.free_RVs:
        transform = model.rvs_to_transforms[variable]
        free = transform.forward(variable, *variable.owner.inputs) if transform else variable
        flat.append(as_tensor(free).ravel())
    point = pt.concatenate(flat)
    with suppress(ValueError):  # as from a user's random= that ignores its size
        if (batches := _batches(model, count)) is not None:
            drawn = pm.draw(vectorize_graph(point, batches), random_seed=rng, mode=mode)
            return np.reshape(drawn, (count, -1)).astype(float)
    return np.reshape(pm.draw(point, count, random_seed=rng, mode=mode), (count, -1)).astype(float)


def _batches(model: pm.Model, count: int) -> dict[Any, Any] | None:
    """All draws of each variable in one call, which is hundreds of times faster than a loop."""
    batches: dict[Any, Any] = {}
    for variable in model.free_RVs:
        parents = set(model.basic_RVs).intersection(ancestors(variable.owner.inputs))
        if hasattr(variable.type, "dims") or not parents <= batches.keys():
            return None
        if not parents:
            try:
                batch = change_dist_size(variable, (count,), expand=True)
            except NotImplementedError:
                return None
        elif isinstance(variable.owner.op, RandomVariable):
            batch = _given(variable, {parent: batches[parent] for parent in parents}, count)
        else:  # PyMC's composite distributions would share one draw of their noise
            return None
        if batch.ndim != variable.ndim + 1:
            return None
        batches[variable] = batch
    return batches


def _given(variable: Any, parents: dict[Any, Any], count: int) -> Any:
    """PyTensor would size the draws by the first parameter, which may be a constant."""
    op, node = variable.owner.op, variable.owner
    parameters, size = vectorize_graph(list(op.dist_params(node)), parents), op.size_param(node)
    size = size if isinstance(size.type, NoneTypeT) else pt.concatenate([[count], size])
    return op.make_node(op.rng_param(node), size, *parameters).default_output()
