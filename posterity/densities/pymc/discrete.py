"""A PyMC model's discrete variables, and the values that each may take."""

from typing import Any

import numpy as np
import pymc as pm
from pytensor import scalar
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import DimShuffle

from posterity.densities.pymc.graphs import distribution_of
from posterity.densities.pymc.internals import TruncatedRV
from posterity.densities.pymc.stepwise import run, values_in
from posterity.numerics.arrays import Array

_ANY = np.array(-np.inf), np.array(np.inf)
_COUNTS = pm.Poisson | pm.NegativeBinomial | pm.Geometric | pm.DiscreteWeibull


def is_discrete(variable: Any) -> bool:
    return np.dtype(variable.dtype).kind in "biu"


def support(variable: Any, model: pm.Model, start: dict[Any, Array]) -> tuple[Array, Array]:
    """Bounds on each element, whatever the other variables are. They may be infinite.

    `start` holds a value of each free variable.
    """
    (op, arguments), shape = distribution_of(variable), start[variable].shape

    def bounds(argument: Any) -> tuple[Array, Array]:
        return _bounds(argument, model, start)

    low: Any = 0
    high: Any = np.inf
    if isinstance(op, pm.Bernoulli):
        high = 1
    elif isinstance(op, pm.Categorical):
        chances = values_in(arguments, start).get(arguments[0])
        high = np.inf if chances is None else chances.shape[-1] - 1
    elif isinstance(op, pm.Binomial | pm.BetaBinomial):
        high = bounds(arguments[0])[1]
    elif isinstance(op, pm.Multinomial | pm.DirichletMultinomial):
        high = bounds(arguments[0])[1][..., None]
    elif isinstance(op, pm.HyperGeometric):
        high = bounds(arguments[2])[1]
    elif isinstance(op, pm.DiscreteUniform | TruncatedRV):
        lower, upper = (variable.owner.inputs if isinstance(op, TruncatedRV) else arguments)[-2:]
        low, high = bounds(lower)[0], bounds(upper)[1]
        if isinstance(getattr(op, "base_rv_op", None), _COUNTS):
            low = np.maximum(low, 0)
    elif not isinstance(op, _COUNTS):
        low = -np.inf
    return np.broadcast_to(np.floor(low), shape), np.broadcast_to(np.ceil(high), shape)


def _bounds(value: Any, model: pm.Model, start: dict[Any, Array]) -> tuple[Array, Array]:
    """Of an argument such as `first + 1`, where `first` is another discrete variable."""
    if value in start:
        return support(value, model, start) if is_discrete(value) else _ANY
    if set(ancestors([value])).isdisjoint(model.basic_RVs):
        known = values_in([value], {}).get(value)
        return _ANY if known is None else (np.asarray(known, float),) * 2
    node = value.owner
    op = getattr(node.op, "scalar_op", node.op)
    if not isinstance(op, scalar.Add | scalar.Sub | scalar.Floor | scalar.Cast | DimShuffle):
        return _ANY
    ends = [_bounds(each, model, start) for each in node.inputs]
    if isinstance(op, scalar.Sub):
        return ends[0][0] - ends[1][1], ends[0][1] - ends[1][0]
    if isinstance(op, DimShuffle):
        if not ends[0][0].ndim:
            return ends[0]
        low, high = (run(node, {node.inputs[0]: end})[value] for end in ends[0])
        return low, high
    return np.floor(sum(low for low, _ in ends)), np.ceil(sum(high for _, high in ends))
