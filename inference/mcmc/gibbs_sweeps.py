"""Markov chains on a mixture's assignments, and the evidence from them."""

from collections.abc import Iterable, Sequence

import numpy as np

from posterity.core.posterior import Evidence
from posterity.densities.density import Density
from posterity.inference.mcmc.bridge_sampling import bridged
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.problems.assignments import Assignments, Particles

_MOST_BRIDGED = 2000  # assignments in a proposal, and points from each side
_FIRST_THINNING, _GOOD_ERROR = 4, 0.1


@struct
class Sweeps:
    points: Array
    """(chains, draws, size)"""
    states: list[Particles]
    """Some of the chains' states, evenly spaced."""


def run_gibbs(
    chains: Particles,
    turns: Iterable[int],
    thin: int,
    keep_every: int,
    rng: np.random.Generator,
) -> Sweeps:
    """Each turn gives a draw from `thin` moves. Those numbered below 0 are discarded."""
    (points, ratios), kept, states = chains.draw(rng), [], []
    for turn in turns:
        before = chains.take(np.arange(len(points)))
        for _ in range(thin):
            chains.move()
        # The moves are exact for a slightly different prior. A Metropolis step corrects that.
        tried, tried_ratios = chains.draw(rng)
        stay = ~(np.log(rng.random(len(points))) < tried_ratios - ratios)
        chains.restore(stay, before)
        points, ratios = (
            np.where(stay[:, None], points, tried),
            np.where(stay, ratios, tried_ratios),
        )
        if turn >= 0:
            kept.append(points)
            states += [before] if turn % keep_every == 0 else []
    return Sweeps(np.stack(kept, axis=1), states)


def spacing(draws: int) -> int:
    """How often `run_gibbs` should keep a state, for so many draws in all."""
    return max(draws // (2 * _MOST_BRIDGED), 1)


def gibbs_evidence(
    density: Density,
    assignments: Assignments,
    points: Array,
    halves: Sequence[Sequence[Particles]],
    rng: np.random.Generator,
) -> Evidence | None:
    """By bridge sampling, from `points` (runs, draws, size) and the states of each half of them.

    Each half's points are bridged to a proposal from the other half. Their own would bias it.
    """
    points = points[:, :: spacing(points[..., 0].size)]
    for step in (_FIRST_THINNING, 1):
        from_runs, from_proposal = [], []
        for own, states in zip(np.array_split(points[:, ::step], 2), halves[::-1], strict=True):
            if (proposal := assignments.proposal(states[::step])) is None:
                return None
            drawn = own.reshape(-1, density.size)
            both = np.vstack([drawn, proposal.draw(len(drawn), rng)])
            ratios = np.split(density.values(both) - proposal.log_density(both), 2)
            from_runs.append(ratios[0].reshape(own.shape[:2]))
            from_proposal.append(np.where(np.isnan(ratios[1]), -np.inf, ratios[1]))
        found = bridged(np.vstack(from_runs), np.concatenate(from_proposal))
        if found.standard_error <= _GOOD_ERROR:
            break
    return found
