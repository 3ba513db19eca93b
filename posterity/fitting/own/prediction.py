"""Predictions of the user's own PyMC model, made on a copy of it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import Shape, Shape_i

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.predictive import Forecast
from posterity.densities.pymc.copying import copied
from posterity.densities.pymc.graphs import is_random
from posterity.densities.pymc.indices import refuse_bad_indices
from posterity.densities.pymc.observed import Observed
from posterity.fitting.idata.datasets import axes_of
from posterity.fitting.own import new_data as own_data
from posterity.fitting.own import resizing as own_resizing
from posterity.fitting.own.row_statistics import FittedGraph
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.tables import TableSource


@struct
class _Response:
    """One observed variable at the new data."""

    drawn: Array
    """(S, ...)"""
    expected: Array | None
    """(S, ...): its mean under each draw, where PyMC has a formula."""
    missing: Array
    """Marks the cells that lack an input."""
    axes: dict[str, pd.Index]


def draws(
    result: Result,
    new: TableSource,
    coords: Mapping[str, Any] | None,
    seed: int,
    *,
    expected: bool = False,
) -> Array | Parameters:
    found = {}
    for name, each in _predicted(result, new, coords, seed).items():
        if (values := each.expected if expected else each.drawn) is None:
            raise InputError(f"PyMC has no formula for the mean of {name!r}. Use predictive_draws.")
        found[name] = np.where(each.missing, np.nan, values) if each.missing.any() else values
    return found if len(found) > 1 else next(iter(found.values()))


def table(
    result: Result,
    new: TableSource,
    coords: Mapping[str, Any] | None,
    prob: float,
    mean_interval: bool,
) -> pd.DataFrame:
    found = _predicted(result, new, coords, result.seed)
    tables = {name: _summary(each, prob, mean_interval) for name, each in found.items()}
    if len(tables) == 1:
        (joined,) = tables.values()
    else:
        flat = {name: t.set_axis(t.index.to_flat_index()) for name, t in tables.items()}
        labels = [(name, label) for name, each in flat.items() for label in each.index]
        index = pd.MultiIndex.from_tuples(labels, names=["variable", "row"])
        joined = pd.concat(flat.values(), ignore_index=True).set_axis(index)
    if result.posterior.kind == "point":
        joined[joined.columns[1:]] = np.nan
    return joined


def _summary(response: _Response, prob: float, mean_interval: bool) -> pd.DataFrame:
    drawn = response.drawn.reshape(len(response.drawn), -1)
    unknown = np.full(drawn.shape[1], np.nan)
    if response.expected is None:
        centre, spread = drawn.mean(axis=0, dtype=float) if len(drawn) > 1 else unknown, unknown
    else:
        expected = response.expected.reshape(drawn.shape)
        centre, spread = expected.mean(axis=0, dtype=float), expected.std(axis=0, dtype=float)
    of_mean = {}
    if mean_interval:
        for name, tail in (("mean_lower", (1 - prob) / 2), ("mean_upper", (1 + prob) / 2)):
            of_mean[name] = unknown if response.expected is None else np.quantile(expected, tail, 0)
    # The ends are values that were drawn, so a count's are whole.
    ends = np.quantile(drawn, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method="inverted_cdf")
    values = np.column_stack(
        [centre, spread, drawn.std(axis=0, dtype=float), *ends, *of_mean.values()]
    )
    values[response.missing.ravel()] = np.nan
    axes = list(response.axes.values())
    index = pd.MultiIndex.from_product(axes) if len(axes) > 1 else next(iter(axes), None)
    return pd.DataFrame(values, index, ["mean", *Forecast.intervals, *of_mean])


def _predicted(
    result: Result, new: TableSource, coords: Mapping[str, Any] | None, seed: int
) -> dict[str, _Response]:
    if result.problem.pymc_model is None:
        raise InputError(
            "A saved fit of your own PyMC model has no graph to predict with. Fit the model "
            "again, or pass fit.idata and your model to pm.sample_posterior_predictive."
        )
    model, posterior = copied(result.problem.pymc_model), result.posterior
    if not model.observed_RVs:
        raise InputError("This PyMC model observes nothing, so there is nothing to predict.")
    observed, old = Observed(model), own_resizing.responses(model, posterior.draws)
    variables, first = [variable for variable, _ in old.values()], posterior.thinned(1).draws
    fitted = FittedGraph(model, dict(old.values()), first)
    data = own_data.put(model, new, coords)
    own_resizing.refuse_new_parameters(model, variables, data, posterior.draws)
    fitted.freeze_statistics(data)
    parameters = {each: first[each.name][0] for each in observed.inputs}
    refuse_bad_indices(observed.given(variables), parameters, parameters | fitted.data)
    responses = own_resizing.resized(model, observed, old, data, first)
    cells = sum(math.prod(shape) for _, shape in responses.values())
    if posterior.size * cells > MOST_DRAWN_VALUES:
        raise InputError(
            f"{posterior.size:,} draws for {cells:,} new values are past the limit of "
            f"{MOST_DRAWN_VALUES:,} in all. Pass the rows in smaller batches."
        )
    graphs = dict(zip(responses, observed.given([v for v, _ in responses.values()]), strict=True))
    means = {name: found for name, graph in graphs.items() if (found := _mean(graph)) is not None}
    try:
        values = observed.evaluate([*graphs.values(), *means.values()], posterior.draws, seed)
    except ValueError as error:
        raise InputError(
            f"The model cannot be drawn from at the new data ({str(error).partition('\n')[0]}). "
            "Give values at which its distributions are defined."
        ) from error
    expected = dict(zip(means, values[len(graphs) :], strict=True))
    return {
        name: _Response(
            drawn,
            expected.get(name),
            _missing(graphs[name], shape, data),
            _axes(model, name, shape, data),
        )
        for (name, (_, shape)), drawn in zip(responses.items(), values, strict=False)
    }


def _mean(variable: Any) -> Any:
    try:
        formula = mean(variable)
    except (NotImplementedError, UndefinedMomentException):
        return None
    # One that rests on another observed variable would hold that variable's noise.
    return None if is_random([formula]) else formula


def _missing(variable: Any, shape: tuple[int, ...], data: own_data.NewData) -> Array:
    """A missing input blanks its row, or every cell if it does not go by row."""
    missing, sources = np.zeros(shape, bool), _read_by(variable)
    for container, cells in data.missing.items():
        if container in sources and cells.any():
            by_row = cells.shape[:1] == shape[:1] != ()
            missing[cells.reshape(len(cells), -1).any(axis=1) if by_row else ...] = True
    return missing


def _read_by(variable: Any) -> set[Any]:
    """What its values depend on. Its own observations lend it only their shape."""
    shapes = [
        v for v in ancestors([variable]) if v.owner and isinstance(v.owner.op, Shape | Shape_i)
    ]
    return set(ancestors([variable], blockers=shapes))


def _axes(
    model: Any, name: str, shape: tuple[int, ...], data: own_data.NewData
) -> dict[str, pd.Index]:
    named = name in model.named_vars_to_dims
    axes = {
        dim: (labels if len(labels) == length else pd.RangeIndex(length)).rename(
            dim if named else None
        )
        for (dim, labels), length in zip(axes_of(model, name, shape).items(), shape, strict=True)
    }
    if data.index is not None and shape[:1] == (len(data.index),):
        rows = next(iter(axes))
        if rows not in data.labelled:
            axes[rows] = data.index
    return axes
