"""Compiled moves that change many of a mixture's assignments at once.

Particles are as in `collapsed`. A guide gives each row a log chance of each label.
"""

import math
from typing import Any

import numpy as np

from posterity.models.mixture.collapsed import (
    COUNT,
    copy,
    log_joint,
    log_predictive,
    pick,
    rebuild,
    shuffle,
    sweep,
    uncounted,
    uniform,
    unpacked,
    update,
)
from posterity.numerics.arrays import Array
from posterity.numerics.jit import jit

_ANCHOR, _LABEL, _GUIDED = range(3)  # the lines of a plan to share out rows
_GUIDED_SHARE, _MOST_POOLED = 0.5, 3


@jit
def _follow(guide: Array, plan: Array, filled: int) -> bool:
    """Match each anchor to its component in the guide. False if two have the same one."""
    for i in range(filled if guide.shape[1] else 0):
        best = 0
        for k in range(guide.shape[1]):
            best = k if guide[plan[_ANCHOR, i], k] > guide[plan[_ANCHOR, i], best] else best
        plan[_GUIDED, i] = best
        if i and (best == plan[_GUIDED, 0] or best == plan[_GUIDED, i - 1]):
            return False
    return True


@jit
def _allocate(
    model: Any, table: Array, labels: Array, pool: Array, plan: Array, filled: int, how: Any
) -> float:
    """Start a component at each anchor row, then add the other rows. Those with a label keep it.

    It returns minus the log chance of proposing the result, which is never below 0. `table` follows
    the rows only if they are shared out with no guide.
    """
    (guide, logs, state), total = how, 0.0
    stepwise, last = filled > 1 and not guide.shape[1], filled - 1
    for i in range(filled):
        n, k = plan[_ANCHOR, i], plan[_LABEL, i]
        total += math.log(len(pool) - i)
        labels[n] = k
        if stepwise:
            update(model, table, k, n, 1.0)
    for n in pool:
        if n == plan[_ANCHOR, 0] or n == plan[_ANCHOR, last // 2] or n == plan[_ANCHOR, last]:
            continue
        chosen = 0
        if filled > 1:
            for i in range(filled):
                if stepwise:
                    logs[i] = log_predictive(model, table, plan[_LABEL, i], n, False)
                else:
                    logs[i] = guide[n, plan[_GUIDED, i]]
                logs[_MOST_POOLED + i] = logs[i]  # `pick` overwrites the first
            chosen, log_sum = pick(logs, filled, state)
            for i in range(filled):
                chosen = i if labels[n] == plan[_LABEL, i] else chosen
            total += log_sum - logs[_MOST_POOLED + chosen]
        labels[n] = plan[_LABEL, chosen]
        if stepwise:
            update(model, table, plan[_LABEL, chosen], n, 1.0)
    for i in range(filled):
        count = 0
        for n in pool:
            count += labels[n] == plan[_LABEL, i]
        total -= math.log(count)
    return total


@jit
def _anchor(
    table: Array, labels: Array, pool: Array, among: Array, plan: Array, state: Array
) -> int:
    """Choose a row in each of these components that has any, and return their number."""
    filled = 0
    for k in among:
        left = int(uniform(state) * table[k, COUNT])
        for n in pool:
            if labels[n] == k:
                if left == 0:
                    plan[_ANCHOR, filled], plan[_LABEL, filled] = n, k
                    filled += 1
                    break
                left -= 1
    return filled


@jit
def _reallocate(model: Any, table: Array, labels: Array, rows: int, work: Any, how: Any) -> None:
    """Pool two or three components, and share their rows out afresh among any number of them.

    This splits, merges and regroups in one Metropolis step, after Dahl's sequential allocation.
    Rows are shared out as a guide would, or without one as the rows before them suggest.
    """
    base, trial, proposed, pool, among, old, new = work
    (back, forth), size = how, 0
    state = back[2]
    pooled = 3 if len(table) > 2 and uniform(state) < 0.25 else 2
    shuffle(among, len(table), pooled, state)
    for n in range(rows):
        label = labels[n]
        proposed[n] = label
        if label == among[0] or label == among[1] or label == among[pooled - 1]:
            pool[size], proposed[n] = n, -1
            size += 1
    wanted = 1 + int(uniform(state) * pooled)
    filled = _anchor(table, labels, pool[:size], among[:pooled], old, state)
    only_renames = wanted == filled == 1 and model[2][among[0], 0] == model[2][among[1], 0]
    if size < wanted or only_renames:
        return
    shuffle(pool, size, wanted, state)
    for i in range(wanted):
        new[_ANCHOR, i], new[_LABEL, i] = pool[i], among[i]
    if not (_follow(back[0], old, filled) and _follow(forth[0], new, wanted)):
        return
    shuffle(pool, size, size, state)
    if model[7]:
        rebuild(model, base, proposed, rows)
    else:
        copy(table, base)
        for i in range(pooled):
            copy(model[4][:1], base[among[i] : among[i] + 1])
    copy(base, trial)
    gain = _allocate(model, trial, proposed, pool[:size], new, wanted, forth)
    if wanted == 1 or forth[0].shape[1]:
        rebuild(model, trial, proposed, rows)
    gain += log_joint(model, trial) - log_joint(model, table) - math.log(uniform(state))
    # There is one way to fill all the pooled components, and `pooled` ways to fill fewer.
    gain += math.log((1 if wanted == pooled else pooled) / (1 if filled == pooled else pooled))
    if gain > 0 and gain > _allocate(model, base, labels, pool[:size], old, filled, back):
        copy(trial, table)
        for n in pool[:size]:
            labels[n] = proposed[n]


@jit
def _log_chance(guides: Array, table: Array, labels: Array, rows: int, matches: Array) -> float:
    """The log chance that `_jump` proposes these labels, up to a constant.

    In each guide, the components take their best free match, largest first. `matches` (G, K) gets
    those, or −1 for an empty component, whose place is of no account.
    """
    count, components = matches.shape
    scores, flat = np.zeros((components, count * components)), guides.reshape(len(guides), -1)
    for n in range(rows):
        label = np.int64(labels[n])
        for j in range(flat.shape[1]):
            scores[label, j] += flat[n, j]
    totals, left, empty = np.zeros(count), np.empty(components), 0
    for k in range(components):
        left[k] = table[k, COUNT]
    for _ in range(components):
        k = 0
        for other in range(components):
            k = other if left[other] > left[k] else k
        empty += left[k] == 0
        for g in range(count):
            best = g * components
            for j in range(best, best + components):
                best = j if scores[k, j] > scores[k, best] else best
            totals[g] += scores[k, best] if left[k] else 0.0
            matches[g, k] = best - g * components if left[k] else -1
            for other in range(components):
                scores[other, best] = -math.inf
        left[k] = -1
    top, total = -math.inf, 0.0
    for g in range(count):
        top = max(top, totals[g])
    for g in range(count):
        total += math.exp(totals[g] - top) if totals[g] > top - 36 else 0.0
    return top + math.log(total) + math.lgamma(empty + 1)


@jit
def _jump(
    model: Any,
    table: Array,
    labels: Array,
    rows: int,
    work: Any,
    guides: Any,
    tries: int,
    state: Any,
) -> None:
    """Independence Metropolis steps, each of which labels every row from one guide."""
    (_, trial, proposed, _, among, _, _), (logs, edges) = work, guides
    components = len(table)
    matches = np.empty((len(edges), components), np.int64)
    weight = log_joint(model, table) - _log_chance(logs, table, labels, rows, matches)
    for _ in range(tries):
        g, chance = int(uniform(state) * len(edges)), 0.0
        shuffle(among, components, components, state)
        for n in range(rows):
            mark, j = uniform(state), 0
            for k in range(components - 1):
                j += edges[g, n, k] <= mark
            proposed[n] = among[j]
            chance += logs[n, g, j]
        rebuild(model, trial, proposed, rows)
        value, needed = log_joint(model, trial), weight + math.log(uniform(state))
        if not value - chance > needed:  # the other guides can only add to the chance
            continue
        value -= _log_chance(logs, trial, proposed, rows, matches)
        for j in range(components):
            value = value if matches[g, among[j]] in (j, -1) else -math.inf
        if value > needed:
            weight = value
            copy(trial, table)
            for n in range(rows):
                labels[n] = proposed[n]


@jit
def _guide(guides: Array, state: Array) -> Any:
    """One at random, or one with no columns."""
    columns = guides.shape[2] if uniform(state) < _GUIDED_SHARE else 0
    return guides[:, int(uniform(state) * guides.shape[1]), :columns]


@jit
def move(
    given: Any, guides: Any, tables: Array, labels: Array, rows: int, effort: Any, state: Array
) -> tuple[Array, Array]:
    """Sweeps between two mirrored sets of reallocations and jumps, which keeps it reversible.

    `guides` holds the fields of `Guides`. `effort` is the numbers of sweeps, of jumps and, on
    average, of reallocations.
    """
    model, components = unpacked(given), tables.shape[1]
    logs, among = np.empty(2 * _MOST_POOLED), np.empty(components, np.int64)
    for k in range(components):
        among[k] = k
    base, trial = np.empty(tables.shape[1:]), np.empty(tables.shape[1:])
    old, new = np.empty((3, 3), np.int64), np.empty((3, 3), np.int64)
    proposed, pool = np.empty(rows, np.int8), np.empty(rows, np.int64)
    work = uncounted(base), uncounted(trial), proposed, pool, among, old, new
    (sweeps, jumps, reallocations), no_tally = effort, np.empty((0, 0))
    for p in range(len(tables)):
        table = uncounted(tables[p])
        each_side = 1 + int(reallocations / 2 + uniform(state)) if components > 1 else 0
        for turn in range(-each_side, each_side + 1):
            if turn == 0:
                for _ in range(sweeps):
                    sweep(model, table, labels[p], rows, 1.0, no_tally, state)
            elif abs(turn) == 1 and jumps:
                _jump(model, table, labels[p], rows, work, guides, jumps // 2, state)
            elif abs(turn) > 1:
                # The reverse move draws its own guide. With one, leaving a mode is never accepted.
                back = _guide(guides[0], state), logs, state
                forth = _guide(guides[0], state), logs, state
                _reallocate(model, table, labels[p], rows, work, (back, forth))
    return base, trial  # numba frees an array after its last use, and their views do not count
