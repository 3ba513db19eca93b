"""A fit as an ArviZ DataTree."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from posterity.core.errors import InputError
from posterity.core.model import PointModel
from posterity.core.posterior import Posterior
from posterity.core.variables import coordinates
from posterity.core.weights import in_copies
from posterity.fitting.result import Result
from posterity.fitting.setup import MOST_DRAWN_VALUES
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.problem import ModelProblem, PyMCProblem

LARGEST_DEFAULT_LOG_LIKELIHOOD = 25_000_000  # draws × rows: 200 MB
_NOMINAL_CHAINS = 4
_SAMPLE = ("chain", "draw")


def build(result: Result, log_likelihood: bool | None, predictive: bool) -> Any:
    """With `log_likelihood=None` it is included if it is small."""
    posterior = result.posterior
    drawn = {v.name: (tuple(v.dims), posterior.draws[v.name]) for v in result.variables}
    groups = {"posterior": _sampled(posterior, drawn, _labels(result))}
    if posterior.stats:
        stats = {name: ((), values) for name, values in posterior.stats.items()}
        groups["sample_stats"] = _sampled(posterior, stats, {})
    if isinstance(result.problem, ModelProblem):
        groups |= _of_rows(result, result.problem, log_likelihood, predictive)
    elif isinstance(result.problem, PyMCProblem):
        groups |= _of_graph(result, result.problem, log_likelihood, predictive)
    elif predictive or (log_likelihood and "log_likelihood" not in result.groups):
        raise InputError("A saved fit has no PyMC graph. Pass fit.idata and your model to PyMC.")
    groups |= result.groups
    if log_likelihood is False:
        groups.pop("log_likelihood", None)
    return xr.DataTree.from_dict(groups)


def _labels(result: Result) -> dict[str, Any]:
    labels: dict[str, Any] = coordinates(result.variables)
    if isinstance(result.problem, PyMCProblem):
        # Dates stay dates: PyMC takes changed labels for new data.
        for dim, own in result.problem.pymc_model.coords.items():
            if dim in labels and own is not None:
                labels[dim] = pd.Index(own, tupleize_cols=False)
    return labels


def _sampled(
    posterior: Posterior,
    arrays: Mapping[str, tuple[tuple[str, ...], Array]],
    coords: dict[str, Any],
) -> Any:
    # ArviZ's diagnostics want several chains, and independent draws can be cut anywhere.
    chains = posterior.chains
    if posterior.kind != "chains" and posterior.size % _NOMINAL_CHAINS == 0:
        chains = _NOMINAL_CHAINS
    shape = chains, posterior.size // chains
    variables = {
        name: ((*_SAMPLE, *dims), values.reshape(*shape, *values.shape[1:]))
        for name, (dims, values) in arrays.items()
    }
    attributes = {
        "inference_library": "posterity",
        "inference_library_version": version("posterity"),
        "method": posterior.method,
        "sample_dims": list(_SAMPLE),
    }
    counters = dict(zip(_SAMPLE, map(np.arange, shape), strict=True))
    return xr.Dataset(variables, counters | coords, attributes)


def _of_rows(
    result: Result, problem: ModelProblem, log_likelihood: bool | None, predictive: bool
) -> dict[str, Any]:
    posterior, data = result.posterior, problem.data
    if not (data.has_rows or log_likelihood or predictive):
        return {}
    if (log_likelihood or predictive) and isinstance(problem.model, PointModel):
        raise InputError("A point model has no likelihood to evaluate or to draw from.")
    # ArviZ leaves out a whole row at a time, so each copy of a weighted row must be one.
    copies = 1.0 if data.weights is None else np.ceil(data.weights).mean()
    cells = posterior.size * problem.model.log_likelihood_cost(data) * copies
    if log_likelihood is None:
        log_likelihood = posterior.kind != "point" and cells <= LARGEST_DEFAULT_LOG_LIKELIHOOD
    if copies > 1 and (log_likelihood or predictive):
        if cells > MOST_DRAWN_VALUES:
            raise InputError(
                f"ArviZ needs a row for each copy, and the weights make {cells:,.0f} values, past "
                f"the limit of {MOST_DRAWN_VALUES:,}. Use po.compare, which needs no copies."
            )
        data = in_copies(data)
    model, coords = problem.model, {"row": np.arange(len(data.x))}
    dims: tuple[str, ...]
    if data.layout.response is None:  # the rows themselves are what was observed
        dims, observed, labels = ("row", "column"), data.x, {"column": list(data.layout.columns)}
    else:
        # The observations are repeated only to stand beside replicas.
        dims, observed, labels = ("row",), (data if predictive else problem.data).y, {}
    own_rows = {"row": np.arange(len(observed))}
    groups = {"observed_data": xr.Dataset({"y": (dims, observed)}, own_rows | labels)}
    with single_threaded_blas():
        if log_likelihood:
            pointwise = {"y": (("row",), model.log_likelihood(data, posterior.draws))}
            groups["log_likelihood"] = _sampled(posterior, pointwise, coords)
        if predictive:
            rng = np.random.default_rng([result.seed, 1])
            replicas = {"y": (dims, model.replicate(data, posterior.draws, rng))}
            groups["posterior_predictive"] = _sampled(posterior, replicas, coords | labels)
    return groups


def _of_graph(
    result: Result, problem: PyMCProblem, log_likelihood: bool | None, predictive: bool
) -> dict[str, Any]:
    from pymc.backends.arviz import find_observations

    posterior, model = result.posterior, problem.pymc_model
    if not model.observed_RVs:
        return {}

    def labelled(arrays: Parameters, leading: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """A log-likelihood lacks the last axes of a multivariate variable."""
        variables = {}
        coords: dict[str, pd.Index] = {}
        for name, values in arrays.items():
            axes = axes_of(model, name, values.shape[leading:])
            variables[name] = tuple(axes), values
            coords |= axes
        return variables, coords

    observed = {name: np.array(values) for name, values in find_observations(model).items()}
    groups = {"observed_data": xr.Dataset(*labelled(observed, 0))}
    if log_likelihood is None:
        cells = posterior.size * sum(values.size for values in observed.values())
        log_likelihood = posterior.size > 1 and cells <= LARGEST_DEFAULT_LOG_LIKELIHOOD
    if log_likelihood:
        pointwise = problem.observed.log_likelihood(posterior.draws)
        groups["log_likelihood"] = _sampled(posterior, *labelled(pointwise, 1))
    if predictive:
        replicas = problem.observed.replicate(posterior.draws, result.seed)
        groups["posterior_predictive"] = _sampled(posterior, *labelled(replicas, 1))
    return groups


def axes_of(model: Any, name: str, shape: tuple[int, ...]) -> dict[str, pd.Index]:
    """The names and labels of the first axes of a PyMC model's variable."""
    named = model.named_vars_to_dims.get(name) or [f"{name}_dim_{i}" for i in range(len(shape))]
    return {
        dim: pd.Index(model.coords.get(dim) or range(length), tupleize_cols=False)
        for dim, length in zip(named, shape, strict=False)
    }
