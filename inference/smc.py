"""Sequential Monte Carlo (Del Moral, Doucet and Jasra; Chopin)."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES, Posterior
from posterity.core.spec import whole_number
from posterity.densities.mode import Mode
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.tails import with_tail_checks
from posterity.inference.limits.allowance import Allowance, SpentError
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.modes import find_modes, with_search_check
from posterity.inference.particles.data_tempering import add_rows
from posterity.inference.particles.runs import Runs
from posterity.inference.particles.tempering import temper
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.problems.problem import Engine, Problem

_TEMPERED, _ASSIGNED = 250, 16  # particles in each run
_GROWTH = 4
_MOST_VALUES = MOST_DRAWN_VALUES // 4


@dataclass(frozen=True)
class SMC(Engine):
    """Importance sampling from the prior in small steps, which keeps every mode's share.

    The likelihood is tempered in. A mixture whose priors allow Gibbs steps takes its rows one at a
    time instead. The scatter of independent `runs` gives the errors. Until the checks pass and the
    ESS is `ess`, it works harder, up to `budget` times: with more `particles` in each run, or for a
    mixture with a wider search and longer chains.
    """

    particles: int | None = None
    runs: int = 16
    ess: int = LEAST_ESS
    budget: int = 16
    name = "smc"
    most_parameters = 200

    def __post_init__(self) -> None:
        if self.particles is not None:
            whole_number("particles", self.particles, least=16, most=100_000)
        whole_number("runs", self.runs, least=8, most=256)
        whole_number("ess", self.ess)
        whole_number("budget", self.budget, most=1000)

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        self.refuse_unsuited(problem)
        searched = problem.assignments is None and problem.density.suits_search
        modes = find_modes(problem.density, rng) if searched else []
        return with_search_check(self.from_modes(problem, modes, draws, rng, Allowance()), modes)

    def refuse_unsuited(self, problem: Problem) -> None:
        if problem.assignments is None:
            refuse_past(self.most_parameters, problem.density, "Tempering")
        if not problem.density.proper:
            raise InputError(
                "SMC starts from the prior, and an unnormalised or flat one cannot be drawn from. "
                "Give proper priors, or use method 'auto'."
            )

    def from_modes(
        self,
        problem: Problem,
        modes: Sequence[Mode],
        draws: int,
        rng: np.random.Generator,
        allowance: Allowance,
    ) -> Posterior:
        """It raises `SpentError` if not even one attempt fits the allowance."""
        assignments = problem.assignments
        count = self.particles or (_TEMPERED if assignments is None else _ASSIGNED)
        held = self.runs * (problem.density.size + (assignments.rows // 8 if assignments else 0))
        if count * held > _MOST_VALUES:
            raise InputError(
                f"{self.runs} runs of {count:,} particles would not fit in memory with this model. "
                "Use fewer particles, or method 'auto'."
            )
        attempts = self._attempts(problem, modes, count, draws, rng, allowance)
        runs = next(attempts)
        with suppress(SpentError, StopIteration):
            while True:
                posterior, points = runs.posterior(problem, self.name, draws, rng)
                ess = posterior.measured(CheckKind.RUNS_ESS)
                enough = posterior.ok and ess >= min(self.ess, draws / 2)
                if enough or draws <= LEAST_ESS:
                    break
                runs = next(attempts)
        if not posterior.ok or problem.density.is_known_mixture:
            return posterior
        return with_tail_checks(posterior, problem, points, posterior.evidence, rng, modes)

    def _attempts(
        self,
        problem: Problem,
        modes: Sequence[Mode],
        count: int,
        draws: int,
        rng: np.random.Generator,
        allowance: Allowance,
    ) -> Iterator[Runs]:
        density, shape = problem.density, (self.runs, count)
        if (assignments := problem.assignments) is not None:
            yield from add_rows(density, assignments, shape, draws, self.budget, allowance, rng)
            return
        most = min(self.budget * count, _MOST_VALUES // (self.runs * density.size))
        while count <= most:
            yield temper(density, modes, (self.runs, count), draws, allowance, rng)
            count *= _GROWTH
