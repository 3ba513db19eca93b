"""Carry a mixture's assignments from the prior to the posterior, one row at a time.

A late row can tip the balance between modes more quickly than particles follow. So a few of each
run's particles go on as Markov chains (Dau and Chopin), which give the draws and the evidence.

Chains jump to the solutions that others have found, but only within their own half of the runs.
So the halves agree only if each has found the main solutions by itself. If they disagree, they pool
what they know and search apart again, for longer, until that search finds nothing that matters.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy import special

from posterity.densities.density import Density
from posterity.inference.limits.allowance import Allowance
from posterity.inference.mcmc.gibbs_sweeps import Sweeps, gibbs_evidence, run_gibbs, spacing
from posterity.inference.particles.runs import Runs, pooled
from posterity.inference.proposals.importance_weights import resample
from posterity.numerics.threads import checkpoint, parallel_map
from posterity.problems.assignments import Assignments, Particles
from posterity.system.progress import tracked

_GROWTH = 1.15  # particles move whenever their rows have grown by this factor
_KEPT_SHARE = 0.6
_CHAINS, _SETTLING, _DISCARDED = 4, 6, 3
_LONGER = 3
_PILOT_DRAWS, _PILOTS, _CLEAR_GAP = 12, 4, 3.5  # the gap is in standard errors
_MOST_REHEATINGS = 4
_SHARING_MOVES, _REHEATING_MOVES = 8, 24  # roughly what each costs


def add_rows(
    density: Density,
    assignments: Assignments,
    shape: tuple[int, int],
    draws: int,
    budget: int,
    allowance: Allowance,
    rng: np.random.Generator,
) -> Iterator[Runs]:
    """From ever longer chains, up to `budget` times. `shape` is the runs and their particles."""
    (runs, count), length = shape, math.ceil(draws / shape[0] / _CHAINS)
    generators, seconds = rng.spawn(runs), runs * _CHAINS * assignments.seconds_each
    filtering = count / _CHAINS * _GROWTH / (_GROWTH - 1)
    allowance.spend(seconds * (filtering + 3 * (_SETTLING + _SHARING_MOVES) + length))

    def started(rng: np.random.Generator) -> tuple[float, Particles]:
        log_total, particles = _filtered(assignments, count, rng)
        chains = particles.take(rng.choice(count, _CHAINS, replace=False))
        return log_total, _settled(chains, 3 * _SETTLING)

    def swept(turns: range, thin: int) -> list[Sweeps]:
        def one(run: int) -> Sweeps:
            return run_gibbs(chains[run], turns, thin, spacing(draws), generators[run])

        return list(tracked("Sampling", parallel_map(one, range(runs)), runs))

    def share(groups: Sequence[Sequence[Particles]], reheated: bool = False) -> None:
        for group in groups:
            assignments.share_solutions(group, reheated)
        list(parallel_map(_settled, chains))

    def search_again() -> None:
        share([chains])
        for _ in tracked("Searching", range(count := next(reheatings)), count):
            share(_halves(chains), reheated=True)
        share(_halves(chains))

    ends = tracked("Adding rows", parallel_map(started, generators), runs)
    log_totals, chains = zip(*ends, strict=True)
    reheatings = itertools.chain(range(1, _MOST_REHEATINGS), itertools.repeat(_MOST_REHEATINGS))
    searching = seconds * (_MOST_REHEATINGS * _REHEATING_MOVES + 2 * _SHARING_MOVES + _PILOT_DRAWS)
    for _ in range(3):
        share(_halves(chains))
    effort = 1
    while True:
        for _ in range(_PILOTS):  # a short run shows most disagreements
            pilot = swept(range(_PILOT_DRAWS), 1)
            if not (_halves_disagree(density, pilot) and allowance.covers(searching)):
                break
            allowance.spend(searching)
            search_again()
        sampled = swept(range(-_DISCARDED, length), effort)
        points = np.reshape([each.points for each in sampled], (runs, -1, density.size))
        states = [list(itertools.chain(*half)) for half in _halves([s.states for s in sampled])]
        evidence = gibbs_evidence(density, assignments, points, states, rng)
        evidence = evidence or pooled(np.array(log_totals))
        yield Runs(points, np.zeros(runs), evidence, evidence.standard_error)
        budget, effort = budget - effort, effort * _LONGER
        if effort > budget:
            return
        allowance.spend(searching + seconds * length * effort)
        search_again()


def _halves_disagree(density: Density, sampled: list[Sweeps]) -> bool:
    """By a t test on each run's mean rank, in each quantity that relabelling leaves alone."""
    points = np.reshape([each.points for each in sampled], (-1, density.size))
    values = points if density.symmetry is None else density.symmetry.identified(points)
    ranks = values.argsort(axis=0).argsort(axis=0).reshape(len(sampled), -1, values.shape[1])
    first, second = np.array_split(ranks.mean(axis=1), 2)
    variance = sum(half.var(axis=0, ddof=1) / len(half) for half in (first, second))
    return bool(((first.mean(axis=0) - second.mean(axis=0)) ** 2 > _CLEAR_GAP**2 * variance).any())


def _halves[T](runs: Sequence[T]) -> tuple[Sequence[T], Sequence[T]]:
    middle = math.ceil(len(runs) / 2)
    return runs[:middle], runs[middle:]


def _settled(chains: Particles, moves: int = _SETTLING) -> Particles:
    for _ in range(moves):
        chains.move()
    return chains


def _filtered(
    assignments: Assignments, count: int, rng: np.random.Generator
) -> tuple[float, Particles]:
    """The log evidence, and equally weighted particles that have seen every row."""
    particles, log_weights, moved_at = assignments.particles(count, rng), np.zeros(count), 1
    for seen in range(1, assignments.rows + 1):
        checkpoint()
        log_weights += particles.add_row()
        weights = np.exp(log_weights - log_weights.max())
        due = seen >= _GROWTH * moved_at
        uneven = weights.sum() ** 2 < _KEPT_SHARE * count * (weights @ weights)
        if due or uneven or seen == assignments.rows:
            particles = particles.take(resample(weights, count, rng))
            log_weights[:] = log_weights.max() + math.log(weights.mean())
        if due:
            particles.move()
            moved_at = seen
    ratios = particles.draw(rng)[1]
    return float(special.logsumexp(log_weights + ratios) - math.log(count)), particles
