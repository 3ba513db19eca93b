"""Run an engine on a model's reduced or marginal posterior, and draw the rest exactly."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps

import numpy as np

from posterity.core.posterior import Posterior, kept_draws, room_for_draws
from posterity.core.variables import reported_rows
from posterity.numerics.arrays import Parameters
from posterity.problems.problem import Problem

type _Run[E] = Callable[[E, Problem, int, np.random.Generator], Posterior]


def on_reduced[E](run: _Run[E]) -> _Run[E]:
    """For an engine's `run`."""

    @wraps(run)
    def wrapped(engine: E, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.reduced is None:
            return run(engine, problem, draws, rng)
        part = run(engine, problem.reduced.problem, draws, rng)
        room = max(room_for_draws(problem.variables), draws)  # the engine may have made more
        part = part.thinned(room + -room % part.chains)
        drawn = problem.reduced.draw(part.draws, rng)
        own = {variable.name: drawn[variable.name] for variable in problem.variables}
        return _with_draws(problem, replace(part, unthinned=None), own)

    return wrapped


def on_marginal[E](run: _Run[E]) -> _Run[E]:
    """For an engine's `run`. The marginal is that of any reduced problem."""

    @on_reduced
    @wraps(run)
    def wrapped(engine: E, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.marginal is None:
            return run(engine, problem, draws, rng)
        return completed(problem, run(engine, problem.marginalised, draws, rng), rng)

    return wrapped


def completed(problem: Problem, part: Posterior, rng: np.random.Generator) -> Posterior:
    """From a posterior of `problem.marginalised` to one of all the variables."""
    assert problem.marginal is not None
    kept = part.evenly(kept_draws(problem.variables, part.size, part.chains))
    drawn = {**part.draws, **problem.marginal.draw(part.draws, part.size, kept, rng)}
    return _with_draws(problem, part, drawn)


def _with_draws(problem: Problem, part: Posterior, drawn: Parameters) -> Posterior:
    if part.kind == "chains":
        from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks

        # Thinned effects need no check: they mix no worse than the sds that they were drawn from.
        whole = [v for v in problem.variables if len(drawn[v.name]) == part.size]
        diagnostics, renewed = rhat_ess_checks(whole, drawn, part.chains)
        by_kind = {check.kind: check for check in renewed}
        # Exact draws dilute what the chains did, so a failure stands.
        checks = tuple(by_kind.get(old.kind, old) if old.passed else old for old in part.checks)
        part = replace(part, checks=checks, diagnostics=diagnostics)
    else:
        size = len(reported_rows(problem.variables))
        least = {
            name: np.full(size, ess.min(initial=part.size))
            for name, ess in part.diagnostics.items()
        }
        part = replace(part, diagnostics=least)
    return replace(part, draws=drawn).with_fewer_effects(problem.variables)
