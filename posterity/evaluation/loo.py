"""Each training row's predictive density given all the other rows.

Of a row that counts k times, one copy is left out, while the others stay in.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecaster, rows_per_block
from posterity.core.weights import of_one_observation, weights_of
from posterity.fitting.result import Result
from posterity.inference import Auto
from posterity.numerics.arrays import Array
from posterity.numerics.pareto import LARGEST_PARETO_K, smoothed
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.problems.problem import run_engine
from posterity.system.progress import tracked

_MOST_REFITS, _MOST_SAMPLED = 200, 50
_REFIT_ESS = 500  # a log density is then right to a few hundredths

type _Refit = tuple[Forecaster, float | None]
"""The predictions and the log evidence of a fit to the other rows."""


@dataclass(frozen=True, eq=False)
class LeftOut:
    log_densities: Array
    pareto_k: Array
    """NaN where the density is exact, or comes from a refit."""

    @property
    def unreliable(self) -> Array:
        return np.asarray((self.pareto_k > LARGEST_PARETO_K) | ~np.isfinite(self.log_densities))


def leave_one_out(result: Result) -> LeftOut:
    """Exact where a formula exists, else by ArviZ's Pareto-smoothed importance sampling."""
    observations = result.problem.observations
    with single_threaded_blas(), np.errstate(all="ignore"):
        posterior = result.problem.of_density(result.posterior)
        if (form := posterior.closed_form) is None:
            found = _smoothed(observations.left_out_terms(posterior))
            if posterior.ok and found.unreliable.any() and _refits_quickly(result):
                problem, refit = (
                    result.ready_made("Refitting")[0],
                    partial(_by_sampling, result.seed),
                )
                _refit_unreliable(found, problem, _log_evidence(posterior), refit, _MOST_SAMPLED)
            return found
        problem, _ = result.ready_made("A closed form")
        exact = form.leave_out(problem.data.rows, of_one_observation(problem.data))
        if exact is None:
            found = _smoothed(observations.left_out_terms(posterior))
        else:
            found = LeftOut(exact, np.full(len(exact), np.nan))
        _refit_unreliable(found, problem, form.log_evidence, _exactly, _MOST_REFITS)
        return found


def _refits_quickly(result: Result) -> bool:
    """Whether unreliable rows are worth refitting: in a quick multilevel fit, or in a survey.

    One row often dominates its own level's effects, and a survey's heaviest rows the whole fit.
    """
    problem = result.problem
    if problem.observations.are_a_survey:
        return result.posterior.kind != "chains"
    return problem.marginal is not None and not problem.marginal.density.geometry.slow_values


def _smoothed(terms: Iterable[tuple[Array, Array]]) -> LeftOut:
    def log_total(logs: Array) -> Array:
        top = np.nan_to_num(logs.max(axis=1))
        return np.asarray(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))

    parts = []
    for shares, scored in terms:
        for at in blocks(shares.shape[1], rows_per_block(len(shares))):
            log_weights, ks = np.negative(shares.T[at], order="C"), np.zeros(at.stop - at.start)
            # Nearly even weights need no smoothing, and a Pareto fit to them is noise.
            for row in np.flatnonzero(~(np.ptp(log_weights, axis=1) < math.log(2))):
                log_weights[row], k = smoothed(log_weights[row])
                ks[row] = math.inf if k is None else k
            parts.append([log_total(log_weights + scored.T[at]) - log_total(log_weights), ks])
    return LeftOut(*np.hstack(parts))


def _exactly(problem: BoundModel) -> _Refit:
    form = problem.closed_form
    assert form is not None
    return form.forecast, form.log_evidence


def _by_sampling(seed: int, problem: BoundModel) -> _Refit | None:
    engine, rng = Auto(ess=_REFIT_ESS), np.random.default_rng(seed)
    posterior = run_engine(problem, engine, 4 * _REFIT_ESS, rng)
    return (problem.forecaster(posterior), _log_evidence(posterior)) if posterior.ok else None


def _log_evidence(posterior: Posterior) -> float | None:
    """The log evidence, unless it is an approximation, whose error would spoil a ratio."""
    found = posterior.evidence
    return found.log_value if found and found.kind in ("exact", "estimate") else None


def _refit_unreliable(
    found: LeftOut,
    problem: BoundModel,
    whole: float | None,
    refit: Callable[[BoundModel], _Refit | None],
    most: int,
) -> None:
    """Refit without each unreliable row, up to `most` of them. `whole` is the log evidence."""
    data, rows = problem.data, np.flatnonzero(found.unreliable)
    weights, amounts = weights_of(data), of_one_observation(data)
    if len(rows) > most or weights.sum() <= 1:
        return
    for row in tracked("Refitting without each unreliable row", rows, len(rows)):
        others = _without(data, int(row), amounts[row])
        try:
            again = refit(problem.model.resolve(others).bind(others))
        except InputError:  # the other rows give no posterior, so this one is not predicted at all
            found.log_densities[row] = -math.inf
            continue
        if again is None:
            continue
        forecast, evidence = again
        one_response = amounts[row] == 1 and not problem.observes_inputs
        if whole is None or evidence is None or not one_response:
            at = slice(row, row + 1)
            found.log_densities[row] = forecast(data.rows.take(at)).log_density(data.y[at])[0]
        else:  # the ratio of evidences is right even for an extreme outlier
            found.log_densities[row] = whole - evidence
        found.pareto_k[row] = math.nan


def _without(data: Data, row: int, amount: float) -> Data:
    if data.weights is None or data.weights[row] <= amount:
        return data.take(np.delete(np.arange(data.count), row))
    weights = data.weights - amount * (np.arange(data.count) == row)
    return Data.of(data.layout, replace(data.rows, weights=weights))
