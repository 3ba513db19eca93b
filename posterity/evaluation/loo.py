"""Each training row's predictive density given all the other rows.

Of a row of weight k, min(k, 1) is left out: one copy, while the others stay in.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.weights import weights_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.ready_made import ModelProblem
from posterity.system.progress import tracked

LARGEST_PARETO_K = 0.7
_MOST_REFITS = 200


@dataclass(frozen=True, eq=False)
class LeftOut:
    log_densities: Array
    pareto_k: Array
    """NaN where the density is exact."""

    @property
    def unreliable(self) -> Array:
        return np.asarray((self.pareto_k > LARGEST_PARETO_K) | ~np.isfinite(self.log_densities))


def leave_one_out(result: Result) -> LeftOut:
    """Exact where a formula exists, else by ArviZ's Pareto-smoothed importance sampling."""
    posterior, observations = result.posterior, result.problem.observations
    with single_threaded_blas(), np.errstate(all="ignore"):
        if (form := posterior.closed_form) is None:
            return _smoothed(*observations.left_out_terms(posterior))
        problem, _ = result.ready_made("A closed form")
        exact = form.leave_out(problem.data.rows, np.minimum(weights_of(problem.data), 1))
        if exact is None:
            found = _smoothed(*observations.left_out_terms(posterior))
        else:
            found = LeftOut(exact, np.full(len(exact), np.nan))
        _refit_unreliable(found, problem, form.log_evidence)
        return found


def _smoothed(shares: Array, scored: Array) -> LeftOut:
    from arviz_stats.base import array_stats

    found = LeftOut(np.empty(shares.shape[1]), np.zeros(shares.shape[1]))
    for row in tracked("Leaving out each row", range(shares.shape[1]), shares.shape[1]):
        own = shares[:, row]
        log_weights = special.log_softmax(-own)
        # Nearly even weights need no smoothing, and a Pareto fit to them is noise.
        if not np.ptp(own) < math.log(2):
            try:
                # psislw takes log-likelihoods, and negates them itself.
                log_weights, found.pareto_k[row] = array_stats.psislw(own)
            except ValueError:  # too few distinct values in the tail
                found.pareto_k[row] = math.inf
        found.log_densities[row] = np.logaddexp.reduce(log_weights + scored[:, row])
    found.pareto_k[np.isnan(found.pareto_k)] = math.inf
    return found


def _refit_unreliable(found: LeftOut, problem: ModelProblem, whole: float | None) -> None:
    """A closed form is cheap enough to compute again without the row. `whole` is its evidence."""
    data, rows = problem.data, np.flatnonzero(found.unreliable)
    weights = weights_of(data)
    for row in rows if len(rows) <= _MOST_REFITS and weights.sum() > 1 else ():
        others = _without_one_copy(data, int(row))
        try:
            form = ModelProblem(problem.model.resolve(others), others).closed_form
        except InputError:  # the other rows give no posterior, so this one is not predicted at all
            found.log_densities[row] = -math.inf
            continue
        assert form is not None
        one_response = weights[row] >= 1 and not problem.model.observes_inputs
        if whole is None or form.log_evidence is None or not one_response:
            at = slice(row, row + 1)
            found.log_densities[row] = form.forecast(data.rows.take(at)).log_density(data.y[at])[0]
        else:  # the ratio of evidences is exact even for an extreme outlier
            found.log_densities[row] = whole - form.log_evidence
        found.pareto_k[row] = math.nan


def _without_one_copy(data: Data, row: int) -> Data:
    if data.weights is None or data.weights[row] <= 1:
        return data.take(np.delete(np.arange(data.count), row))
    weights = data.weights - (np.arange(data.count) == row)
    return Data.of(data.layout, replace(data.rows, weights=weights))
