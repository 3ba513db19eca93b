"""The No-U-Turn sampler."""

import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES, Posterior
from posterity.core.spec import number, whole_number
from posterity.densities.mode import Mode
from posterity.inference.collapsing import completed, restored
from posterity.inference.diagnostics.normality import is_near_standard
from posterity.inference.limits.allowance import Allowance
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc import nutpie
from posterity.inference.mcmc.centring import recentred
from posterity.inference.mcmc.chains import from_chains, longer_run
from posterity.inference.mcmc.whitening import chain_preconditioners
from posterity.inference.optimise.modes import find_modes, with_rivals
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Engine, Problem

_LEAST_DRAWS_PER_CHAIN = 4
_ACCEPTANCE, _CAREFUL = (0.8, 0.95, 0.99), 0.9
_CURABLE_DIVERGENCES = 0.1, 0.02  # at each rate. A larger share is the geometry's fault
_DEARER = 1.5  # each next acceptance rate takes about this many times the steps
_SHORT_TUNING = 150
# `pm.sample` tunes for so long, and takes at least so many steps without our coordinates.
_PLAIN_TUNING, _PLAIN_STEPS, _STEPS_AS_WRITTEN = 1000, 15, 31
_LONGER = 4


@dataclass(frozen=True)
class NUTS(Engine):
    """nutpie's sampler, in coordinates whitened by the Laplace fit where that is sound.

    Chains are spread over the modes found. Where a search does not suit the density, they take
    its own preconditioner. Unless `target_accept` is given, chains that diverge go on with
    smaller steps. After a near miss they go on to four times their length, and are thinned.
    """

    chains: int = 4
    tune: int = 400
    target_accept: float | None = None
    name = "nuts"

    def __post_init__(self) -> None:
        whole_number("chains", self.chains, least=2, most=64)
        whole_number("tune", self.tune, least=20, most=100_000)
        if (
            self.target_accept is not None
            and not 0 < number("target_accept", self.target_accept) < 1
        ):
            raise InputError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.reduced:
            return restored(problem, self.run(problem.reduced.problem, draws, rng), rng)
        if problem.marginal and problem.marginal.suits_chains:
            return completed(problem, self.run(problem.marginalised, draws, rng), rng)
        problem = recentred(problem, rng)
        modes = find_modes(problem.density, rng) if problem.density.suits_search else []
        return problem.signed(self.from_modes(problem, modes, draws, rng))

    def from_modes(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        runs = self.runs(problem, modes, draws, rng, Allowance(), thinned=True)
        found = next(runs)
        size, ess = found.size, min(map(found.measured, (CheckKind.BULK_ESS, CheckKind.TAIL_ESS)))
        most = size * min(_LONGER, MOST_DRAWN_VALUES // (size * problem.density.size))
        gains_by_thinning = max(ess, LEAST_ESS) <= size / 2
        if found.ok or not (gains_by_thinning and longer_run(found, ess, LEAST_ESS, most)):
            return found
        del found  # its draws may fill much of the memory
        return runs.send(most)

    def runs(
        self,
        problem: Problem,
        modes: list[Mode],
        draws: int,
        rng: np.random.Generator,
        allowance: Allowance,
        *,
        thinned: bool = False,
        brief: bool = False,
    ) -> Generator[Posterior, int]:
        """Send it a larger number of draws, and the same chains go on.

        They may be `thinned` to the first number, and a nearly Gaussian density's tuning `brief`.
        """
        density, first = (
            problem.density,
            max(math.ceil(draws / self.chains), _LEAST_DRAWS_PER_CHAIN),
        )
        refuse_long_chains(density, first * self.chains)
        frames = chain_preconditioners(density, modes)
        standard, quick = is_near_standard(density, frames), density.near(frames)
        frames = [frames[chain % len(frames)] for chain in range(self.chains)]
        starts: Iterable[Array] = (rng.uniform(-2, 2, density.size) for _ in frames)
        tune = _SHORT_TUNING if standard and brief else self.tune
        # Among standardised effects, longer steps save nothing, and stick in the tail of an sd.
        careful = density.blocked is not None or (standard and bool(problem.rewrites))
        rung, length = 0, first
        kept: Parameters = {}  # the points and their statistics, as (chains, draws, …)
        while True:
            rate = self.target_accept or max(_ACCEPTANCE[rung], _CAREFUL * careful)
            more = length - (kept["lp"].shape[1] if kept else 0)
            pairs = zip(frames, starts, strict=True)
            chains = [nutpie.Chain(frame, z, int(rng.integers(2**63))) for frame, z in pairs]
            kept = _joined(kept, *nutpie.sample(quick, chains, more, tune, rate, standard), more)
            _charge(allowance, problem, kept["n_steps"][:, -more:], tune)
            ends = (frame.locate(own[-1]) for frame, own in zip(frames, kept["point"], strict=True))
            starts, tune = [np.nan_to_num(z, posinf=0, neginf=0) for z in ends], _SHORT_TUNING
            affordable = allowance.draws_left / (_DEARER * self.chains)
            if self._may_cure(kept["diverging"].mean(), rung) and affordable >= first:
                # The draws so far may have missed what made them diverge.
                kept, rung, length = {}, rung + 1, int(min(length, affordable))
                standard &= rung + 1 < len(_ACCEPTANCE)  # the last try assumes nothing of the shape
                continue
            stats = _end_to_end(kept, length // first if thinned else 1)
            own = stats.pop("point"), stats, self.chains, frames[0], rng, modes
            draws = yield with_rivals(from_chains(problem, self.name, *own), density, modes)
            # A near miss hints at a long tail, and longer chains have more chances to diverge.
            length, careful, standard = math.ceil(draws / self.chains), True, False

    def _may_cure(self, divergent_share: float, rung: int) -> bool:
        has_smaller_steps = self.target_accept is None and rung + 1 < len(_ACCEPTANCE)
        return has_smaller_steps and 0 < divergent_share <= _CURABLE_DIVERGENCES[rung]


def _joined(kept: Parameters, points: Array, stats: Parameters, length: int) -> Parameters:
    """Each chain's further draws after its earlier ones."""
    new = {k: v.reshape(-1, length, *v.shape[1:]) for k, v in {"point": points, **stats}.items()}
    return {k: np.concatenate([kept[k], v], axis=1) for k, v in new.items()} if kept else new


def _end_to_end(kept: Parameters, thin: int) -> dict[str, Array]:
    """One draw in `thin`. It counts as divergent if any that it stands for was."""
    found = {k: v[:, ::thin].reshape(-1, *v.shape[2:]) for k, v in kept.items()}
    return found | {"diverging": kept["diverging"].reshape(-1, thin).any(axis=1)}


def _charge(allowance: Allowance, problem: Problem, steps: Array, tune: int) -> None:
    """For the gradients of (chains, draws). The first run shows what `pm.sample` would cost."""
    (chains, length), seconds = steps.shape, problem.density.seconds_each
    plain = max(float(steps.mean()), _STEPS_AS_WRITTEN if problem.rewrites else _PLAIN_STEPS)
    allowance.plain_run = allowance.plain_run or seconds * plain * chains * (length + _PLAIN_TUNING)
    allowance.each_draw = seconds * float(steps.mean())
    allowance.spent += allowance.each_draw * chains * (length + tune)
