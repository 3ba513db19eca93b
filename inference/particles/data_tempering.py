"""Carry a mixture's assignments from the prior to the posterior, one row at a time.

A late row can tip the balance between modes more quickly than particles follow. So a few of each
run's particles go on as Markov chains (Dau and Chopin), which give the draws and the evidence.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from posterity.core.posterior import Evidence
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
_CHAINS, _SETTLING, _DISCARDED = 4, 40, 3
_THIN = 2
# Chains that need a second round are mostly slow to grow or shrink a component, row by row.
_LATER_SWEEPS, _LATER_COST = 7, 2


def add_rows(
    density: Density,
    assignments: Assignments,
    shape: tuple[int, int],
    draws: int,
    budget: int,
    allowance: Allowance,
    rng: np.random.Generator,
) -> Iterator[Runs]:
    """From ever longer chains, up to `budget` rounds. `shape` is the runs and their particles."""
    (runs, count), length = shape, math.ceil(draws / shape[0] / _CHAINS)
    generators, seconds = rng.spawn(runs), runs * assignments.seconds_each
    each_round = seconds * _CHAINS * (_DISCARDED + length) * _THIN
    allowance.spend(seconds * (count * _GROWTH / (_GROWTH - 1) + _CHAINS * _SETTLING) + each_round)

    def started(rng: np.random.Generator) -> tuple[float, Particles]:
        log_total, particles = _filtered(assignments, count, rng)
        return log_total, _settled(particles.take(rng.choice(count, _CHAINS, replace=False)))

    def swept(run: int) -> Sweeps:
        turns, sweeps = range(-_DISCARDED, length), _LATER_SWEEPS if rounds else 1
        return run_gibbs(chains[run], turns, _THIN, spacing(draws), generators[run], sweeps)

    ends = tracked("Adding rows", parallel_map(started, generators), runs)
    log_totals, chains = zip(*ends, strict=True)
    assignments.share_solutions(chains, rng)
    list(parallel_map(_settled, chains))
    rounds: list[list[Sweeps]] = []
    while True:
        more = range(max(len(rounds) // 2, 1))
        rounds += [list(tracked("Sampling", parallel_map(swept, range(runs)), runs)) for _ in more]
        joined = _joined(density, assignments, rounds, pooled(np.array(log_totals)), rng)
        yield replace(joined, growth_left=budget / len(rounds))
        if len(rounds) >= budget:
            return
        allowance.spend(max(len(rounds) // 2, 1) * _LATER_COST * each_round)


def _settled(chains: Particles) -> Particles:
    for _ in range(_SETTLING // 2):
        chains.move()
    return chains


def _joined(
    density: Density,
    assignments: Assignments,
    rounds: list[list[Sweeps]],
    filtered: Evidence,
    rng: np.random.Generator,
) -> Runs:
    """The draws of all rounds, thinned to the size of one."""
    runs, step = list(zip(*rounds, strict=True)), len(rounds)
    by_chain = [np.concatenate([each.points for each in run], axis=1)[:, ::step] for run in runs]
    points = np.reshape(by_chain, (len(runs), -1, density.size))
    states = [[state for each in run for state in each.states][::step] for run in runs]
    middle = math.ceil(len(runs) / 2)
    halves = [list(itertools.chain(*half)) for half in (states[:middle], states[middle:])]
    evidence = gibbs_evidence(density, assignments, points, halves, rng) or filtered
    return Runs(points, np.zeros(len(runs)), evidence, evidence.standard_error)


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
