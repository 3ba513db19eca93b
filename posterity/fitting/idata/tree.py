"""A fit as an ArviZ DataTree."""

from typing import Any

import numpy as np
import xarray as xr

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.weights import refuse_survey, repeated_positions
from posterity.densities.pymc.context import outside_any_model
from posterity.fitting.idata import prior_groups
from posterity.fitting.idata.datasets import sampled
from posterity.fitting.idata.observed_groups import (
    LARGEST_DEFAULT_LOG_LIKELIHOOD,
    observed_groups,
    own_means,
)
from posterity.fitting.result import Result
from posterity.numerics.threads import single_threaded_blas


class _WithoutLikelihood(xr.DataTree):
    """Names the cure when `az.loo` looks for the group, where ArviZ would only call it absent."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name == "log_likelihood" and self.is_root and name not in self.children:
            raise InputError(
                "idata has the log-likelihood only for a posterior with its rows, up to "
                f"{LARGEST_DEFAULT_LOG_LIKELIHOOD:,} draws × rows, without sampling weights or "
                "pooling. Use po.compare, or fit.to_idata(log_likelihood=True)."
            )
        return super().__getattr__(name)


def build(
    result: Result,
    log_likelihood: bool | None,
    predictive: bool,
    *,
    mean: bool = False,
    log_prior: bool = False,
    prior: bool = False,
) -> Any:
    """With `log_likelihood=None` it is included if it is small, and computed when read."""
    posterior, problem = result.posterior, result.problem
    if (mean or log_prior or prior) and posterior.kind == "point":
        raise InputError(
            "mean=, log_prior= and prior= need a posterior, and this is a point fit. Fit a "
            "Bayesian model with method 'auto'."
        )
    if log_likelihood or predictive or mean:
        result.refuse_pooled("A value for each row", "Ask each copy's own fit.")
    drawn = {v.name: (tuple(v.dims), posterior.draws[v.name]) for v in result.variables}
    groups = {"posterior": sampled(posterior, drawn, problem.labels)}
    if whole := posterior.unthinned:
        own = {
            name: (dims, whole.draws[name])
            for name, (dims, _) in drawn.items()
            if name in whole.draws
        }
        labels = {dim: problem.labels[dim] for dims, _ in own.values() for dim in dims}
        groups["posterior_without_effects"] = sampled(whole, own, labels)
    if posterior.stats:
        stats = {name: ((), values) for name, values in posterior.stats.items()}
        groups["sample_stats"] = sampled(posterior, stats, {})
    groups |= {} if result.is_pooled else observed_groups(result, log_likelihood, predictive)
    with single_threaded_blas(), outside_any_model():
        if mean:
            groups |= _with_means(result, groups["posterior"])
        if log_prior:
            groups["log_prior"] = prior_groups.log_prior(problem, posterior)
        if prior:
            groups["prior"] = prior_groups.prior(problem, posterior, result.seed)
    is_left_out = log_likelihood is None and "log_likelihood" not in groups
    return (_WithoutLikelihood if is_left_out else xr.DataTree).from_dict(groups)


def _with_means(result: Result, draws: Any) -> dict[str, Any]:
    """The groups that change. ArviZ knows no weights, so each copy of a row has its own mean."""
    posterior = result.posterior
    if result.table is None:
        means = own_means(result)
        if taken := [name for name in means.data_vars if name in draws]:
            raise InputError(
                f"The model already has {taken[0]!r}. Use it, and leave out mean=True."
            )
        return {"posterior": draws.assign(means)}
    from posterity.fitting import expected

    problem = expected.with_response(result, "mean=True")
    data, classes = problem.data, problem.data.layout.classes
    refuse_survey(data, "With mean=True, ArviZ", "Use po.r_squared or po.means.")
    copies: Any = slice(None)
    if data.weights is not None:
        most = MOST_DRAWN_VALUES // (posterior.size * max(len(classes), 1))
        copies = repeated_positions(data.weights, most, "mean=True", "po.r_squared needs none. ")
    values, y = expected.at_rows(result, data.rows, result.seed)[:, copies], data.y[copies]
    rows: dict[str, Any] = {"row": np.arange(len(y))}
    if len(classes) > 2:
        arrays = {"y_mean": (("row", "y_class"), values)}
        added = sampled(posterior, arrays, rows | {"y_class": list(classes)})
    else:
        sd = np.sqrt(problem.average_noise(posterior.draws))
        values = values[..., -1] if classes else values
        added = sampled(posterior, {"y_mean": (("row",), values), "y_sd": ((), sd)}, rows)
    return {"posterior": draws.assign(added), "observed_data": xr.Dataset({"y": ("row", y)}, rows)}
