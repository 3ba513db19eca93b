"""The most trustworthy posterior that a problem allows."""

from dataclasses import dataclass

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.variables import effect_count, reported_rows
from posterity.inference import NUTS, SMC, Exact, Gibbs, Quadrature
from posterity.problems.problem import Problem, run_engine
from posterity.verification.affordable import suits_particles

_DRAWS = 40_000
_BRIEF_RUN, _LONG_RUN = 8000, 20_000
_PARTICLE_DRAWS = 12_000
_MOST_VALUES = 20_000_000


@dataclass(frozen=True, eq=False)
class Reference:
    name: str
    posterior: Posterior


def best_reference(problem: Problem, rng: np.random.Generator, is_brief: bool = False) -> Reference:
    reported = len(reported_rows(problem.variables))
    draws = _affordable(_DRAWS, reported)
    if problem.closed_form is not None:
        return Reference("closed form", run_engine(problem, Exact(), draws, rng))
    if problem.exact_draws is not None:
        return Reference(problem.exact_draws.source, run_engine(problem, Exact(), draws, rng))
    if problem.needs_sweeps:
        engine, draws = Gibbs(tune=500, thin=12), _affordable(_LONG_RUN, reported)
        return Reference("long Gibbs run", run_engine(problem, engine, draws, rng))
    if problem.marginalised.density.size <= Quadrature.most_parameters:
        grid = run_engine(problem, Quadrature(), draws, rng)
        if grid.ok:
            return Reference("quadrature", grid)
    if problem.assignments is not None and (found := _by_particles(problem, rng)):
        return found  # NUTS can neither split nor merge components
    # Chains hold every draw of the effects, before these are thinned.
    effects = effect_count(problem.variables)
    draws = _affordable(_BRIEF_RUN if is_brief else _LONG_RUN, reported + effects)
    run = run_engine(problem, NUTS() if is_brief else NUTS(tune=1000), draws, rng)
    if (
        CheckKind.R_HAT in run.failed
        and problem.assignments is None
        and (found := _by_particles(problem, rng))
    ):
        return found
    return Reference("long NUTS run", run)


def _by_particles(problem: Problem, rng: np.random.Generator) -> Reference | None:
    if not suits_particles(problem.marginalised):
        return None
    try:
        run = run_engine(problem, SMC(runs=48, budget=4), _PARTICLE_DRAWS, rng)
    except InputError:  # its prior cannot be drawn from
        return None
    return Reference("long SMC run", run) if run.ok else None


def _affordable(draws: int, values: int) -> int:
    return min(draws, max(_MOST_VALUES // max(values, 1), 4000))
