"""The fastest method that passes its own checks."""

from dataclasses import dataclass, replace

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import number, whole_number
from posterity.inference.ensemble import Ensemble
from posterity.inference.exact import Exact
from posterity.inference.solve import Solve
from posterity.numerics.threads import OutOfTime, time_limit
from posterity.problems.problem import Engine, Problem


@dataclass(frozen=True)
class Auto(Engine):
    """`exact` if there is a closed form. Otherwise the first of these to pass its checks.

    `quadrature` and `importance` come first. `smc` follows where modes or chains disagree, and
    `nuts` elsewhere. It goes on until the smallest ESS is `ess`, or NUTS has made `budget` times
    `draws` draws. Unless `ess` is given, it aims at 1,000, and gives up on your own model at about
    twice the work of `pm.sample`. After `seconds` it stops, and gives the best sound attempt that
    has finished, or else the mode.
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
        if problem.default_method == Solve.name:  # there is nothing quicker to fall back on
            return Solve().run(problem, draws, rng)
        try:
            return self._run(problem, draws, rng)
        except OutOfTime:
            from posterity.inference.cut_short import best_point

            return self._cut_short(best_point(problem, rng))

    def _run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        """It raises `OutOfTime` if that comes before any sound attempt."""
        if problem.closed_form is not None or problem.exact_draws is not None:
            return Exact().run(problem, draws, rng)
        from posterity.inference.collapsing import on_reduced  # an exact fit loads no other engine

        return on_reduced(Auto._search)(self, problem, draws, rng)

    def _search(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        from posterity.inference.attempts import Search
        from posterity.inference.stages import STAGES

        search = Search(problem, draws, rng, self.ess, self.budget, self.seconds is not None)
        try:
            with time_limit(self.seconds):
                if problem.default_method == Ensemble.name:
                    return Ensemble().run(problem, draws, rng)
                marginal = problem.marginal
                narrowed = search.on_marginal() if marginal and marginal.suits_chains else search
                for stage in STAGES:
                    if stage(narrowed):
                        break
        except OutOfTime:
            if not search.has_sound_attempt:
                raise
            return self._cut_short(search.result())
        return search.result()

    def _cut_short(self, found: Posterior) -> Posterior:
        seconds = np.array(self.seconds, dtype=float)
        return replace(found, records={**found.records, "cut_short_after": seconds})
