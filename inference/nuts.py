"""The No-U-Turn sampler."""

import math
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posterity.core.checks import CheckKind
from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES, ROUGH_SD, Posterior, room_for_draws
from posterity.core.spec import number
from posterity.densities.mode import Mode
from posterity.inference.collapsing import completed, on_reduced
from posterity.inference.diagnostics.normality import is_near_standard
from posterity.inference.limits.allowance import Allowance
from posterity.inference.limits.memory import refuse_long_chains
from posterity.inference.mcmc import nutpie
from posterity.inference.mcmc.centring import recentred
from posterity.inference.mcmc.chains import ChainEngine, chain_length, from_chains, longer_run
from posterity.inference.mcmc.whitening import chain_preconditioners
from posterity.inference.optimise.modes import find_modes, with_rivals
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.problem import Problem

_CAREFUL = 0.9
_SHORT_TUNING = 150
# `pm.sample` tunes for so long, and takes at least so many steps without our coordinates.
_PLAIN_TUNING, _PLAIN_STEPS, _STEPS_AS_WRITTEN = 1000, 15, 31
_LONGER, _LONGEST = 4, 16
_MOST_DRAWS, _MOST_SECONDS = 64_000, 60.0  # past the first longer run, or for a forced cure
_CHEAP_SECONDS = 10.0  # chains that take no more go on once again


class _Cure(NamedTuple):
    """A new start for chains of which at most a `share` diverged. More is the geometry's fault."""

    share: float
    acceptance: float
    dearer: float
    """About so many times the steps of the run before."""
    is_forced: bool = False
    """Tuning seldom meets a rare divergence, so the step is cut whatever the acceptance."""


_CURES = (
    _Cure(1.0, 0.8, 1.0),
    _Cure(0.1, 0.95, 1.5),
    _Cure(0.02, 0.99, 1.5),
    _Cure(0.02, 0.99, 3.0, is_forced=True),
    _Cure(0.005, 0.99, 3.0, is_forced=True),
)


@dataclass(frozen=True)
class NUTS(ChainEngine):
    """nutpie's sampler, in coordinates whitened by the Laplace fit where that is sound.

    Chains are spread over the modes found. Where a search does not suit the density, they take
    its own preconditioner. Unless `target_accept` is given, chains that diverge go on with
    smaller steps. After a near miss they go on to 4, 16 or 64 times their length. They are thinned
    to the draws asked for, unless it takes more of them to pass the checks.
    """

    tune: int = 400
    target_accept: float | None = None
    name = "nuts"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (
            self.target_accept is not None
            and not 0 < number("target_accept", self.target_accept) < 1
        ):
            raise InputError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    @on_reduced
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if problem.marginal and problem.marginal.suits_chains:
            return completed(problem, self.run(problem.marginalised, draws, rng), rng)
        problem = recentred(problem, rng)
        modes = find_modes(problem.density, rng) if problem.density.suits_search else []
        return problem.signed(self.from_modes(problem, modes, draws, rng))

    def from_modes(
        self, problem: Problem, modes: list[Mode], draws: int, rng: np.random.Generator
    ) -> Posterior:
        runs = self.runs(problem, modes, draws, rng, allowance := Allowance(), thinned=True)
        found = next(runs)
        first = made = found.size
        if first < 2 * LEAST_ESS:  # so few are asked for only to have a quick look
            return found
        usual, each = min(_LONGEST * first, _MOST_DRAWS), allowance.each_draw
        cheap = min(_LONGER * usual, _CHEAP_SECONDS / each)
        affordable = max(min(usual, _MOST_SECONDS / each), cheap)
        most = min(max(_LONGER * first, affordable), MOST_DRAWN_VALUES // problem.density.size)
        most = most // first * first
        while not found.ok and made < most:
            ess = min(map(found.measured, (CheckKind.BULK_ESS, CheckKind.TAIL_ESS)))
            # Four times the draws only halve an sd's error.
            is_futile = made >= usual and found.measured(CheckKind.SD_ERROR) > 2 * ROUGH_SD
            if is_futile or not longer_run(found, ess, LEAST_ESS, most):
                break
            del found  # its draws may fill much of the memory
            found = runs.send(made := int(min(_LONGER * made, most)))
        return found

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

        They may be `thinned` to the first number where that passes the checks, and a nearly
        Gaussian density's tuning may be `brief`.
        """
        density, first = problem.density, chain_length(draws, self.chains)
        refuse_long_chains(density, first * self.chains)
        frames = chain_preconditioners(density, modes)
        standard, quick = is_near_standard(density, frames), density.near(frames)
        frames = [frames[chain % len(frames)] for chain in range(self.chains)]
        starts: Iterable[Array] = (rng.uniform(-2, 2, density.size) for _ in frames)
        tune = _SHORT_TUNING if standard and brief else self.tune
        # Among standardised effects, longer steps save nothing, and stick in the tail of an sd.
        careful = density.blocked is not None or (standard and bool(problem.rewrites))
        rung, length, longest = 0, first, math.pi
        kept: Parameters = {}  # the points and their statistics, as (chains, draws, …)

        def checked(kept: Parameters, thin: int) -> Posterior:
            stats = _end_to_end(kept, thin)
            own = stats.pop("point"), stats, self.chains, frames[0], rng, modes
            found = with_rivals(from_chains(problem, self.name, *own), density, modes)
            has_more = thin > 1 and kept["lp"].size <= room_for_draws(problem.variables)
            less = 1 if thin % _LONGEST else thin // _LONGEST
            return checked(kept, less) if has_more and not found.ok else found

        while True:
            rate = self.target_accept or max(_CURES[rung].acceptance, _CAREFUL * careful)
            more = length - (kept["lp"].shape[1] if kept else 0)
            pairs = zip(frames, starts, strict=True)
            chains = [nutpie.Chain(frame, z, int(rng.integers(2**63))) for frame, z in pairs]
            settings = more, tune, rate, standard, longest
            kept = _joined(kept, *nutpie.sample(quick, chains, *settings), more)
            _charge(allowance, problem, kept["n_steps"][:, -more:], tune)
            ends = (frame.locate(own[-1]) for frame, own in zip(frames, kept["point"], strict=True))
            starts, tune = [np.nan_to_num(z, posinf=0, neginf=0) for z in ends], _SHORT_TUNING
            cure = self._cure(kept["diverging"], rung, allowance)
            if cure and (affordable := allowance.draws_left / (cure.dearer * self.chains)) >= first:
                if cure.is_forced:
                    longest = float(np.median(kept["step_size"])) / cure.dearer
                # The draws so far may have missed what made them diverge.
                kept, rung, length = {}, rung + 1, int(min(length, affordable))
                standard &= rung == 1  # later tries assume nothing of the shape
                continue
            draws = yield checked(kept, length // first if thinned else 1)
            # A near miss hints at a long tail, and longer chains have more chances to diverge.
            length, careful, standard = math.ceil(draws / self.chains), True, False

    def _cure(self, diverging: Array, rung: int, allowance: Allowance) -> _Cure | None:
        if self.target_accept is not None or rung + 1 == len(_CURES):
            return None
        cure = _CURES[rung + 1]
        is_dear = cure.dearer * allowance.each_draw * diverging.size > _MOST_SECONDS
        return (
            cure
            if 0 < diverging.mean() <= cure.share and not (cure.is_forced and is_dear)
            else None
        )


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
