"""Run the Gibbs steps that a model makes for itself, and check their draws."""

import math
from collections.abc import Iterator

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Posterior
from posterity.inference.diagnostics.rhat_ess import diagnose, rhat_ess_checks
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.problems.problem import Problem
from posterity.problems.sweeps import Sweeps
from posterity.system.progress import Progress, tracked

_FIRST_ROUND, _GROWTH, _MOST_TUNING_DRAWS = 3, 1.6, 200
_LEAST_DRAWS_PER_CHAIN, _PIECES, _SECONDS_PER_PIECE = 4, 20, 0.5


class OwnChains:
    def __init__(self, problem: Problem, chains: int, rng: np.random.Generator) -> None:
        assert problem.sweeps is not None
        self._problem, self._chains = problem, chains
        with Progress("Preparing"):
            self.sweeps: Sweeps = problem.sweeps(rng.spawn(chains))
        self._latest: list[Array] = []
        self._kept: tuple[Array, int] | None = None

    def warm_up(self, total: int) -> float:
        """Tune in ever longer rounds. It returns roughly the sweeps for one effective draw."""
        rounds = list(_rounds(total))
        for sweeps in tracked("Warming up", rounds, len(rounds)):
            thin = math.ceil(sweeps / _MOST_TUNING_DRAWS)
            self._latest = [self.sweeps.advance(sweeps // thin, thin, tune=True)]
        found = diagnose(self.sweeps.slowest(self._latest[0]))
        ess = np.fmin.reduce(np.append(found["ess_bulk"], found["ess_tail"]))
        return float(self._chains * rounds[-1] / max(ess, 1))

    def sample(self, draws: int, thin: int) -> Posterior:
        """A later call's `thin` is a multiple of the last, so that those draws are kept in part."""
        each = max(math.ceil(draws / self._chains), _LEAST_DRAWS_PER_CHAIN)
        parts = []
        if self._kept:
            step = thin // self._kept[1]
            parts.append(self._kept[0][:, step - 1 :: step].copy())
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
        found = Posterior("gibbs", values, "chains", checks, None, self._chains, diagnostics)
        return found.with_not_run(CheckKind.EVIDENCE)

    def unfinished(self, check: Check) -> Posterior | None:
        """The latest points, with no diagnostics, for a run that is cut short."""
        if not self._latest:
            return None
        points = np.concatenate(self._latest, axis=1)
        values = self.sweeps.constrain(points.reshape(-1, points.shape[2]))
        return Posterior("gibbs", values, "chains", (check,), None, self._chains)


def _rounds(total: int) -> Iterator[int]:
    size = _FIRST_ROUND
    while total > (1 + _GROWTH) * size:
        yield size
        total, size = total - size, math.ceil(_GROWTH * size)
    yield total
