"""A fit as an ArviZ DataTree."""

from typing import Any

import xarray as xr

from posterity.fitting.result import Result
from posterity.problems.datasets import sampled


def build(result: Result, log_likelihood: bool | None, predictive: bool) -> Any:
    """With `log_likelihood=None` it is included if it is small."""
    posterior, problem = result.posterior, result.problem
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
    groups |= problem.observations.datasets(posterior, result.seed, log_likelihood, predictive)
    return xr.DataTree.from_dict(groups)
