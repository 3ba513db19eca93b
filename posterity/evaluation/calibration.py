"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman)."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import InputError
from posterity.core.spec import whole_number
from posterity.evaluation.simulation import from_prior
from posterity.fitting.arguments import checked_draws, checked_seed, engine_for, pose
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.problem import Engine, Problem, run_engine
from posterity.system.progress import tracked
from posterity.tables import TableSource

FALSE_ALARM_RATE = 0.001
_RANKED_DRAWS = 199
_RANKED_EFFECTS = 3  # of each group or smooth. The log-likelihood depends on all


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`ranks` has, for each simulation, the share of the posterior that lies below the truth."""

    ranks: pd.DataFrame
    failed_fits: int
    seed: int

    @property
    def table(self) -> pd.DataFrame:
        """By quantity: `bias` and `spread` of the ranks as normal scores (0 and 1), `p_value`."""
        from scipy import stats

        z, count = special.ndtri(self.ranks), len(self.ranks)
        squares = stats.chi2(count).cdf((z**2).sum())
        tests = [
            2 * special.ndtr(-z.mean().abs() * count**0.5),
            2 * np.minimum(squares, 1 - squares),
            stats.ks_1samp(self.ranks, stats.uniform.cdf).pvalue,
        ]
        p_value = np.minimum(len(tests) * np.min(tests, axis=0), 1)
        return pd.DataFrame({"bias": -z.mean(), "spread": z.std(), "p_value": p_value})

    @property
    def _off(self) -> pd.DataFrame:
        table = self.table
        return table[~(table["p_value"] > FALSE_ALARM_RATE / len(table))]

    @property
    def ok(self) -> bool:
        """Whether the ranks look uniform. A right engine fails once in a thousand runs."""
        return bool(self._off.empty)

    def __repr__(self) -> str:
        heading = (
            f"{len(self.ranks)} simulations, of which {self.failed_fits} failed their own "
            f"checks. Seed {self.seed}."
        )
        faults = [f"{name} is {_fault(row)}" for name, row in self._off.head(5).iterrows()]
        verdict = (
            f"NOT CALIBRATED. The posterior of {'; '.join(faults)}." if faults else "calibrated."
        )
        table = self.table.to_string(float_format="{:.3g}".format, max_rows=40)
        return f"{heading}\n\n{table}\n\nResult: {verdict}"


def calibrate(
    model: Any = None,
    data: TableSource | None = None,
    method: str | Engine = "auto",
    *,
    simulations: int = 200,
    seed: int | None = None,
    draws: int = 4000,
) -> Calibration:
    """Draw parameters from the prior, simulate data, fit, and rank the truth among the draws.

    `data` gives the inputs, and scales the default priors, which then stay fixed.
    """
    engine, seed = engine_for(method, model), checked_seed(seed)
    simulations = whole_number("simulations", simulations, least=20, most=100_000)
    if getattr(model, "standardize", False):
        raise InputError(
            "Standardising makes the prior follow each simulated table. Give standardize=False."
        )
    problem, rng = pose(model, data)[0], np.random.default_rng(seed)
    if problem.observations.are_a_survey:
        raise InputError(
            "Calibration simulates from the model, which does not say how a survey chose its rows. "
            "Use po.verify, or leave out the sampling weights."
        )
    problem = problem.unweighted(simulations, "Calibration", "Fewer simulations= raise the limit. ")
    draws = checked_draws(draws, problem.variables)
    truths, observed = from_prior(problem, simulations, rng)
    with_data, rows, failed = problem.simulated_copies(observed), [], 0
    for i, own in enumerate(tracked("Calibrating", rng.spawn(simulations), simulations)):
        simulated = with_data({name: values[i] for name, values in observed.items()})
        if not simulated.is_possible:  # a choice by the data alone leaves the ranks uniform
            continue
        posterior = run_engine(simulated, engine, draws, own)
        if posterior.kind == "point":
            raise InputError(f"Calibration needs a posterior, and {engine.name!r} gives a point.")
        failed += not posterior.ok
        truth = {name: values[i : i + 1] for name, values in truths.items()}
        with single_threaded_blas(), np.errstate(all="ignore"):
            found = pd.DataFrame(_ranked(simulated, posterior.thinned(_RANKED_DRAWS).draws))
            at_truth = _ranked(simulated, dict(posterior.thinned(1).draws) | truth)
        true = pd.DataFrame(at_truth).to_numpy()
        below, tied = (found < true).sum(), (found == true).sum()
        rows.append((below + own.uniform(size=len(below)) * (tied + 1)) / (len(found) + 1))
    if len(rows) < simulations / 4:
        raise InputError(
            "Most tables drawn from these priors hold values that round to the end of their "
            "range, such as a proportion of exactly 1. Give firmer priors."
        )
    if rows[0].empty:
        raise InputError("This model has no parameter to calibrate. Give one a prior.")
    return Calibration(pd.DataFrame(rows), failed, seed)


def _ranked(problem: Problem, draws: Parameters) -> dict[str, Array]:
    found = problem.identified(draws)
    for variable in problem.variables:
        if variable.is_effect:
            values = draws[variable.name].reshape(len(draws[variable.name]), -1)
            found |= itertools.islice(zip(variable.rows, values.T, strict=True), _RANKED_EFFECTS)
    return found


def _fault(row: pd.Series) -> str:
    if abs(row["bias"]) > abs(row["spread"] - 1) * 2**0.5:
        return "too high" if row["bias"] > 0 else "too low"
    return "too narrow" if row["spread"] > 1 else "too wide"
