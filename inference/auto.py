"""The fastest method that passes its own checks."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import number, whole_number
from posterity.densities.mode import Mode
from posterity.inference.collapsing import completed
from posterity.inference.diagnostics.balanced_resampling import lacks_only_draws
from posterity.inference.diagnostics.normality import is_near_standard, suits_importance
from posterity.inference.exact import Exact
from posterity.inference.importance import Importance
from posterity.inference.limits.allowance import Allowance, SpentError
from posterity.inference.mcmc.whitening import chain_preconditioners, is_sound
from posterity.inference.nuts import NUTS, reckoned_seconds
from posterity.inference.optimise.modes import (
    find_modes,
    is_complete,
    weighty,
    with_rivals,
    with_search_check,
)
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.inference.quadrature import Quadrature
from posterity.inference.smc import SMC
from posterity.numerics.threads import OutOfTime, time_limit
from posterity.problems.problem import Engine, Problem

_USUAL_ESS, _DRAWS_PER_ESS = 1000, 4
_SHORT_TUNING, _LAPLACE_DRAWS = 150, 200
_MOST_VALUES = 250_000_000  # draws × quantities in a longer run: 2 GB
_QUICK_SWEEP = 2e-3  # reckoned seconds
_APART = 1.05  # an R-hat that more draws seldom cure
# Reckoned seconds: on an unfamiliar density beyond twice `pm.sample`, on a grid, and on particles.
_SPARE_SECONDS, _GRID_SECONDS, _PARTICLE_SECONDS = 4.0, 1.0, 120.0


@dataclass(frozen=True)
class Auto(Engine):
    """`exact` if there is a closed form. Otherwise the first of these to pass its checks.

    `quadrature` and `importance` come first. `smc` follows where modes or chains disagree, and
    `nuts` elsewhere. It goes on until the smallest ESS is `ess`, or NUTS has made `budget` times
    `draws` draws. Unless `ess` is given, it aims at 1,000, and gives up on your own model at about
    twice the work of `pm.sample`. After `seconds` it stops with the best that it has.
    """

    ess: int | None = None
    budget: int = 8
    seconds: float | None = None
    name = "auto"

    def __post_init__(self) -> None:
        if self.ess is not None:
            whole_number("ess", self.ess, most=100_000)
        whole_number("budget", self.budget, most=100)
        if self.seconds is not None and not number("seconds", self.seconds) > 0:
            raise InputError(f"seconds must be above 0, not {self.seconds}.")

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.closed_form is not None or problem.exact_draws is not None:
            return Exact().run(problem, draws, rng)
        draws = max(draws, 2 * (self.ess or _USUAL_ESS))
        search = _Search(self, draws, rng)
        try:
            with time_limit(self.seconds):
                search.run(problem)
        except OutOfTime:
            return search.cut_short(problem)
        return search.result(problem)


class _Search:
    """One run of `Auto`, which keeps the best attempt so far."""

    def __init__(self, settings: Auto, draws: int, rng: np.random.Generator) -> None:
        self._settings, self._draws, self._rng = settings, draws, rng
        self._goal = settings.ess or _USUAL_ESS
        self._best: tuple[Problem, Posterior] | None = None
        self._peak: tuple[Problem, Mode] | None = None

    def run(self, problem: Problem) -> None:
        if (marginal := problem.marginal) is not None:
            part = problem.marginalised
            if marginal.suits_chains:
                return self.run(part)
            modes = self._modes(part) if marginal.suits_importance else []
            if any(self._keep(part, found) for found in self._weighed(part, modes)):
                return None
        modes = self._modes(problem) if problem.density.suits_search else []
        if not modes:
            self._goal = self._settings.ess or LEAST_ESS
        for found in self._attempts(problem, modes):
            if self._keep(problem, found) or not is_complete(modes):  # no later one could pass
                break
            del found  # frees its draws, unless they are the best, before a longer run
        return None

    def _modes(self, problem: Problem) -> list[Mode]:
        modes = find_modes(problem.density, self._rng)
        self._peak = problem, modes[0]
        return modes

    def _keep(self, problem: Problem, found: Posterior) -> bool:
        """Whether it ends the search. A later attempt is the better one, unless it newly fails."""
        if found.ok or self._best is None or not self._best[1].ok:
            self._best = problem, found
        return found.ok and (found.kind == "runs" or _smallest_ess(found) >= self._goal)

    def _attempts(self, problem: Problem, modes: list[Mode]) -> Iterator[Posterior]:
        density, settings = problem.density, self._settings
        limited = density.geometry.unknown_modes and settings.ess is None
        if (
            density.geometry.unknown_modes
        ):  # weights cannot show mass far from every mode, and a grid can
            yield from self._gridded(problem, modes)
        if not _needs_sweeps(problem):
            yield from self._weighed(problem, modes)
            if len(modes) > 1 and self._best and lacks_only_draws(self._best[1]):
                return  # a mode too rare for these draws is too rare for any other sampler's
        if not density.geometry.unknown_modes and density.symmetry is None:
            yield from self._gridded(problem, modes)
        allowance = Allowance(_SPARE_SECONDS if limited else math.inf)
        for_particles = allowance if limited else Allowance(_PARTICLE_SECONDS)
        tried = False
        if len(weighty(modes)) > 1 or _needs_assignments(problem, modes):
            for found in self._tempered(problem, modes, for_particles):
                tried = True
                yield found
            if tried and problem.assignments is not None and problem.assignments.nearly_exact:
                return  # chains that cannot split or merge components would only seem to agree
        for found in self._sampled(problem, modes, allowance):
            apart = found.measured(CheckKind.R_HAT) > _APART
            yield found
            del found
            if apart and not tried:
                tried = True
                yield from filter(
                    lambda each: each.ok, self._tempered(problem, modes, for_particles)
                )

    def _ample_draws(self, problem: Problem) -> int:
        """With fewer, weights and chains fail their checks by chance, and starting over is dear."""
        ample = _DRAWS_PER_ESS * min(self._goal, _USUAL_ESS)
        return max(self._draws, min(ample, _room_for_draws(problem)))

    def _gridded(self, problem: Problem, modes: list[Mode]) -> Iterator[Posterior]:
        if modes and modes[0].converged and problem.density.size <= Quadrature.most_parameters:
            with suppress(SpentError):
                allowance = Allowance(_GRID_SECONDS)
                yield Quadrature().from_modes(problem, modes, self._draws, self._rng, allowance)

    def _weighed(self, problem: Problem, modes: list[Mode]) -> Iterator[Posterior]:
        density, draws = problem.density, self._ample_draws(problem)
        if not (
            modes and density.size <= Importance.most_parameters and is_sound(density, modes[0])
        ):
            return
        if suits_importance(density, modes[0].laplace):
            importance = Importance(ess=self._goal, budget=self._settings.budget)
            found = importance.from_modes(problem, modes, draws, self._rng)
            yield with_rivals(found, density, modes)
            if lacks_only_draws(found) and (most := self._most_draws(problem)) > draws:
                found = replace(importance, budget=2).from_modes(problem, modes, most, self._rng)
                yield with_rivals(found, density, modes)

    def _most_draws(self, problem: Problem) -> int:
        return min(self._settings.budget * self._ample_draws(problem), _room_for_draws(problem))

    def _tempered(
        self, problem: Problem, modes: list[Mode], allowance: Allowance
    ) -> Iterator[Posterior]:
        smc = SMC(ess=self._settings.ess or LEAST_ESS)
        with suppress(SpentError, InputError):  # too dear, or its prior cannot be drawn from
            smc.refuse_unsuited(problem)
            found = smc.from_modes(problem, modes, self._draws, self._rng, allowance)
            yield with_search_check(found, modes)

    def _sampled(
        self, problem: Problem, modes: list[Mode], allowance: Allowance
    ) -> Iterator[Posterior]:
        """Ever longer runs, while they may help."""
        density, draws, goal = problem.density, self._ample_draws(problem), self._goal
        most, frames = self._most_draws(problem), chain_preconditioners(density, modes)
        standard = is_near_standard(density, frames)
        while True:
            sampler = NUTS(tune=_SHORT_TUNING) if standard else NUTS()
            found = sampler.run_chains(
                problem, frames, draws, self._rng, standard, allowance, modes
            )
            ess, each = _smallest_ess(found), reckoned_seconds(density, found.stats)
            # Longer chains cure neither divergences nor chains that sit in different modes.
            hopeless = found.stats["diverging"].any() or not ess * most / draws > goal / 10
            yield with_rivals(found, density, modes)
            del found
            if not standard:
                if hopeless or draws >= most:
                    return
                draws = min(most, math.ceil(draws * max(2, 1.5 * goal / ess)))
            standard = False  # a further run assumes nothing of the shape
            if not allowance.covers(each * (draws + NUTS.chains * NUTS.tune)):
                return
            if self._best and not self._best[1].ok and self._settings.seconds is None:
                self._best = None

    def result(self, problem: Problem) -> Posterior:
        assert self._best is not None
        part, found = self._best
        return found if part is problem else completed(problem, found, self._rng)

    def cut_short(self, problem: Problem) -> Posterior:
        """With no finished attempt, there is only a Gaussian at the mode or at the first start."""
        if self._best is None:
            part = self._peak[0] if self._peak else problem.marginalised
            frame = self._peak[1].laplace if self._peak else part.density.preconditioner()
            points = frame.place(self._rng.standard_normal((self._draws, part.density.size)))
            guess = part.density.constrain(part.density.fold(points))
            advice = "The time ran out, and these draws are only a guess. Give Auto more seconds."
            unfinished = Check.at_least("methods finished", 0, 1, advice)
            self._best = part, Posterior("laplace", guess, "independent", (unfinished,))
        found = self.result(problem)
        seconds = np.array(float(self._settings.seconds or 0))
        return replace(found, records={**found.records, "cut_short_after": seconds})


def _room_for_draws(problem: Problem) -> int:
    return _MOST_VALUES // sum(math.prod(variable.shape) for variable in problem.variables)


def _needs_sweeps(problem: Problem) -> bool:
    """Whether its modes may be incomplete, and Gibbs steps could find the rest in seconds."""
    assignments = problem.assignments if problem.density.geometry.starts_disagree else None
    return assignments is not None and assignments.seconds_each <= _QUICK_SWEEP


def _needs_assignments(problem: Problem, modes: list[Mode]) -> bool:
    """Gibbs steps are surer than NUTS, which serves only where they are dear and all is clear."""
    assignments, density = problem.assignments, problem.density
    if assignments is None:
        return False
    if assignments.seconds_each <= _QUICK_SWEEP or not (modes and modes[0].definite):
        return True
    z = np.random.default_rng(0).standard_normal((_LAPLACE_DRAWS, density.size))
    checks = density.proposal_checks(density.constrain(modes[0].laplace.place(z)))
    return not all(check.passed for check in checks)


def _smallest_ess(posterior: Posterior) -> float:
    columns = [values for name, values in posterior.diagnostics.items() if name.startswith("ess")]
    return float(np.fmin.reduce(np.concatenate(columns), initial=math.inf))
