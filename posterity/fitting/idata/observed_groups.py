"""ArviZ's groups about the observations: their values, log-likelihood and replicates."""

from functools import cache, partial
from typing import Any

import numpy as np
import xarray as xr

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES, Posterior
from posterity.core.weights import in_copies, refuse_survey
from posterity.fitting.idata.datasets import OnDemand, labelled, sampled
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.problems.own_observations import NO_GRAPH, PyMCObservations, SavedObservations
from posterity.problems.row_observations import RowObservations

LARGEST_DEFAULT_LOG_LIKELIHOOD = 25_000_000  # draws × rows: 200 MB


def observed_groups(
    result: Result, log_likelihood: bool | None, predictive: bool
) -> dict[str, Any]:
    """With `log_likelihood=None` it is included if it is small, and computed when it is read."""
    asked = result.posterior, result.seed, log_likelihood, predictive
    match result.problem.observations:
        case PyMCObservations() as live:
            return _of_pymc_model(live, *asked)
        case SavedObservations(groups):
            if predictive or (log_likelihood and "log_likelihood" not in groups):
                raise InputError(NO_GRAPH)
            unwanted = "log_likelihood" if log_likelihood is False else None
            return {name: group for name, group in groups.items() if name != unwanted}
    return _of_rows(result.ready_made("ArviZ")[0], *asked)


def _of_rows(
    problem: BoundModel,
    posterior: Posterior,
    seed: int,
    log_likelihood: bool | None,
    predictive: bool,
) -> dict[str, Any]:
    data, rows = problem.data, problem.observations
    if log_likelihood or predictive:
        if not problem.is_bayesian:
            raise InputError("A point model has no likelihood to evaluate or to draw from.")
        refuse_survey(data, "ArviZ", "Use po.compare or po.check_posterior.")
    elif not data.has_rows:
        return {}
    if rows.are_a_survey:
        return {"observed_data": _observed(rows)}
    # ArviZ leaves out a whole row at a time, so each copy of a weighted row must be one.
    weights = data.weights if problem.model.inputs.weights else None  # this builds the rows
    copies = 1.0 if weights is None else np.ceil(weights).mean()
    cells, copied = posterior.size * problem.log_likelihood_cost * copies, rows
    if unasked := log_likelihood is None:
        log_likelihood = posterior.kind != "point" and cells <= LARGEST_DEFAULT_LOG_LIKELIHOOD
    if copies > 1 and (log_likelihood or predictive):
        if cells > MOST_DRAWN_VALUES:
            raise InputError(
                f"ArviZ needs a row for each copy, and the weights make {cells:,.0f} values, "
                f"past the limit of {MOST_DRAWN_VALUES:,}. Use po.compare, which needs no copies."
            )
        copied = problem.model.bind(in_copies(data)).observations
    # The responses are repeated only to stand beside replicates.
    seen = _observed(copied if predictive or data.layout.response is None else rows)
    groups, coords = {"observed_data": seen}, {"row": np.arange(copied.count)}
    if log_likelihood:

        def compute() -> Array:
            with single_threaded_blas():
                return copied.for_leaving_out(posterior.draws)

        shape = posterior.size, copied.count
        pointwise = {"y": (("row",), OnDemand(shape, compute) if unasked else compute())}
        groups["log_likelihood"] = sampled(posterior, pointwise, coords)
    if predictive:
        with single_threaded_blas():
            drawn = copied.matching_replicates(posterior.draws, np.random.default_rng([seed, 1]))
        replicates = {"y": (seen["y"].dims, drawn)}
        groups["posterior_predictive"] = sampled(posterior, replicates, dict(seen.coords))
    return groups


def _observed(rows: RowObservations) -> Any:
    data, labels = rows.data, {"row": np.arange(rows.count)}
    if data.layout.response is None:
        columns = {"column": list(data.layout.columns)}
        return xr.Dataset({"y": (("row", "column"), data.x)}, labels | columns)
    # A fit from sufficient statistics has not yet built its rows, which are large.
    y = (
        rows.recorded()
        if data.built
        else OnDemand((rows.count,), rows.recorded).reshape(rows.count)
    )
    return xr.Dataset({"y": ("row", y)}, labels)


def _of_pymc_model(
    own: PyMCObservations,
    posterior: Posterior,
    seed: int,
    log_likelihood: bool | None,
    predictive: bool,
) -> dict[str, Any]:
    if not own.model.observed_RVs:
        return {}
    groups = {"observed_data": xr.Dataset(*labelled(own.model, own.observed(), 0))}
    drawn: dict[str, Any] = {}
    if log_likelihood:
        drawn["log_likelihood"] = own.log_likelihood(posterior.draws)
    elif (
        log_likelihood is None
        and posterior.size > 1
        and posterior.size * own.count <= LARGEST_DEFAULT_LOG_LIKELIHOOD
    ):
        drawn["log_likelihood"] = _on_demand(own, posterior)
    if predictive:
        drawn["posterior_predictive"] = own.replicate(posterior.draws, seed)
    return groups | {k: sampled(posterior, *labelled(own.model, v, 1)) for k, v in drawn.items()}


def _on_demand(own: PyMCObservations, posterior: Posterior) -> dict[str, OnDemand]:
    """One draw shows the shapes, which differ from the data's for a multivariate likelihood."""
    whole = cache(lambda: own.log_likelihood(posterior.draws))

    def part(name: str) -> Array:
        return whole()[name]

    return {
        name: OnDemand((posterior.size, *one.shape[1:]), partial(part, name))
        for name, one in own.log_likelihood(posterior.thinned(1).draws).items()
    }


def own_means(result: Result) -> Any:
    """For a user's own model: each observed variable's mean under each draw."""
    if not isinstance(own := result.problem.observations, PyMCObservations):
        raise InputError(NO_GRAPH)
    own.columns()  # refuses a model that observes nothing
    means = own.graphs.means(result.posterior.draws)
    found = sampled(result.posterior, *labelled(own.model, means, 1))
    return found.rename({name: f"{name}_mean" for name in found.data_vars})
