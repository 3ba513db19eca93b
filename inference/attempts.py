"""What the stages of `auto` share: the problem, the goal, and the best attempt so far."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.posterior import Posterior, room_for_draws
from posterity.densities.geometry import Geometry
from posterity.densities.mode import Mode
from posterity.inference.collapsing import completed
from posterity.inference.limits.allowance import Allowance
from posterity.inference.optimise.modes import find_modes
from posterity.problems.problem import Problem

_USUAL_ESS, _DRAWS_PER_ESS = 1000, 4
_CHAINS_DISAGREE = 1.05  # an R-hat that more draws seldom cure
_SPARE_SECONDS = 4.0  # on a user's own model, beyond twice the work of `pm.sample`


@dataclass
class _Best:
    """An attempt with its problem, which is the whole one or its marginal."""

    attempt: tuple[Problem, Posterior] | None = None


@dataclass
class Search:
    """One run of `Auto`. Nothing is built or searched until a stage asks for it."""

    problem: Problem
    draws: int
    rng: np.random.Generator
    ess: int | None
    budget: int
    is_timed: bool
    ran_smc: bool = False
    _best: _Best = field(default_factory=_Best)

    def __post_init__(self) -> None:
        self.goal = self.ess or _USUAL_ESS
        self.draws = max(self.draws, 2 * self.goal)

    def on_marginal(self) -> Self:
        """The same search, whose attempts are now posteriors of the marginal's variables."""
        return replace(self, problem=self.problem.marginalised)

    @property
    def geometry(self) -> Geometry:
        return self.problem.density.geometry

    @cached_property
    def modes(self) -> list[Mode]:
        """Largest first. There are none if the density is too large to search."""
        if not self.problem.density.suits_search:
            return []
        return find_modes(self.problem.density, self.rng)

    @property
    def is_limited(self) -> bool:
        """Whether it gives up at about twice the work of `pm.sample`."""
        return self.geometry.unknown_modes and self.ess is None

    @cached_property
    def allowance(self) -> Allowance:
        return Allowance(_SPARE_SECONDS if self.is_limited else math.inf)

    @property
    def ample_draws(self) -> int:
        """With fewer, a sound sampler often fails a check by chance, and must start over."""
        return max(self.draws, min(_DRAWS_PER_ESS * min(self.goal, _USUAL_ESS), self._room))

    @property
    def most_draws(self) -> int:
        return min(self.budget * self.ample_draws, self._room)

    @property
    def _room(self) -> int:
        return room_for_draws(self.problem.variables)

    def offer(self, found: Posterior) -> bool:
        """Keep an attempt, unless it fails where one has passed. Return whether to stop."""
        if found.ok or self._best.attempt is None or not self._best.attempt[1].ok:
            self._best.attempt = self.problem, found
        if not found.ok:
            return CheckKind.MODE_REPEATS in found.failed  # every method would fail that check
        return found.kind == "runs" or smallest_ess(found) >= self.goal  # SMC has its own goal

    def forget_failure(self) -> None:
        """Free its memory before a longer run, unless that run may be cut short."""
        if self._best.attempt and not self._best.attempt[1].ok and not self.is_timed:
            self._best.attempt = None

    @property
    def has_sound_attempt(self) -> bool:
        """Whether one has passed, or has chains that agree. Any other may predict badly."""
        if self._best.attempt is None:
            return False
        if self.problem.sweeps is not None:  # it has no mode to fall back on
            return True
        found = self._best.attempt[1]
        return found.ok or found.measured(CheckKind.R_HAT) <= _CHAINS_DISAGREE

    def result(self) -> Posterior:
        """The best attempt, as a posterior of all the variables."""
        assert self._best.attempt is not None, "the stage of NUTS always makes one"
        part, found = self._best.attempt
        found = part.signed(found)
        return found if part is self.problem else completed(self.problem, found, self.rng)


def smallest_ess(posterior: Posterior) -> float:
    columns = [values for name, values in posterior.diagnostics.items() if name.startswith("ess")]
    return float(np.fmin.reduce(np.concatenate(columns), initial=math.inf))
