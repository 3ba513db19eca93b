"""Run the Gibbs steps that a model makes for itself, and check their draws."""

import math
from collections.abc import Generator

import numpy as np

from posterity.core.posterior import Posterior
from posterity.inference.diagnostics.rhat_ess import diagnose, rhat_ess_checks
from posterity.inference.limits.allowance import out_of_time
from posterity.inference.mcmc.chains import chain_length
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.problems.problem import Problem
from posterity.problems.sweeps import Sweeps
from posterity.system.progress import Progress, tracked

_FIRST_ROUND, _GROWTH, _MOST_TUNING_DRAWS = 3, 1.6, 200
_SETTLED_ESS = 60
_PIECES, _SECONDS_PER_PIECE = 20, 0.5


class OwnChains:
    def __init__(self, problem: Problem, chains: int, rng: np.random.Generator) -> None:
        assert problem.sweeps is not None
        self._problem, self._chains, self.thin = problem, chains, 1
        with Progress("Preparing"):
            self.sweeps: Sweeps = problem.sweeps(rng.spawn(chains))
        self._latest = [self.sweeps.advance(1, 1, tune=True)]
        self._kept: tuple[Array, int] | None = None

    def warm_up(self, total: int, seconds: float = 0.0) -> float:
        """Tune in ever longer rounds. It returns roughly the sweeps for one effective draw.

        If the chains have not settled after `total` sweeps, rounds of up to `seconds` follow.
        """
        sweeps, done = _FIRST_ROUND, 0
        with Progress("Warming up"):
            while True:
                thin = math.ceil(sweeps / _MOST_TUNING_DRAWS)
                self._latest = [points := self.sweeps.advance(sweeps // thin, thin, tune=True)]
                if (done := done + sweeps) >= total:
                    found = diagnose(self.sweeps.slowest(points))
                    ess = np.fmin.reduce(np.r_[found["ess_bulk"], found["ess_tail"]])
                    is_dear = _GROWTH * sweeps * self._chains * self.sweeps.seconds_each > seconds
                    if ess >= _SETTLED_ESS or is_dear:
                        return float(self._chains * sweeps / max(ess, 1))
                sweeps = math.ceil(_GROWTH * sweeps)

    def runs(self, draws: int, thin: int) -> Generator[Posterior, int]:
        """Send it a larger `thin`. The chains go on, and keep earlier draws that far apart."""
        while True:
            self.thin = thin
            thin = yield self._sample(draws, thin)

    def _sample(self, draws: int, thin: int) -> Posterior:
        each, parts = chain_length(draws, self._chains), []
        if self._kept:
            is_sound = all(check.passed for check in self.sweeps.checks())
            # That run has seen more than the warm-up, such as columns that seldom matter.
            self.sweeps.adapt(self._kept[0][:, :: math.ceil(each / _MOST_TUNING_DRAWS)])
            count = each * self._kept[1] // thin if is_sound else 0
            parts.append(self._kept[0][:, np.linspace(0, each - 1, count).astype(int)])
        left = each - sum(part.shape[1] for part in parts)
        size = max(left // _PIECES, int(_SECONDS_PER_PIECE / (thin * self.sweeps.seconds_each)))
        pieces = blocks(left, size)
        for some in tracked("Sampling", pieces, len(pieces)):
            parts.append(self.sweeps.advance(some.stop - some.start, thin, tune=False))
            self._latest = parts
        self._latest = [points := np.concatenate(parts, axis=1)]
        self._kept = points, thin
        del parts
        values = self.sweeps.constrain(points.reshape(-1, points.shape[2]))
        diagnostics, checks = rhat_ess_checks(self._problem.variables, values, self._chains)
        checks += self.sweeps.checks()
        return Posterior("gibbs", values, "chains", checks, None, self._chains, diagnostics)

    def unfinished(self) -> Posterior:
        """The latest points, with no diagnostics, for a run that is cut short."""
        check = out_of_time("the chains were not checked")
        points = np.concatenate(self._latest, axis=1)
        values = self.sweeps.constrain(points.reshape(-1, points.shape[2]))
        return Posterior("gibbs", values, "chains", (check,), None, self._chains)
