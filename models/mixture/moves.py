"""Compiled moves that change many of a mixture's assignments at once.

Particles are as in `collapsed`, and a guide holds a point fit's log responsibilities.
"""

import math
from typing import Any

import numpy as np

from posterity.models.mixture.collapsed import (
    COUNT,
    copy,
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
_GUIDED_SHARE, _JUMPS = 0.5, 2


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

    It returns the log of the result's probability over the chance of proposing it.
    """
    (guide, logs, state), total = how, 0.0
    for i in range(filled):
        n, k = plan[_ANCHOR, i], plan[_LABEL, i]
        total += log_predictive(model, table, k, n) + math.log(len(pool) - i)
        update(model, table, k, n, 1.0)
        labels[n] = k
    guided, last = guide.shape[1] > 0, filled - 1
    for n in pool:
        if n == plan[_ANCHOR, 0] or n == plan[_ANCHOR, last // 2] or n == plan[_ANCHOR, last]:
            continue
        for i in range(filled):
            k = plan[_LABEL, i]
            logs[i] = guide[n, plan[_GUIDED, i]] if guided else log_predictive(model, table, k, n)
        chosen, added = pick(logs, filled, state)
        for i in range(filled):
            chosen = i if labels[n] == plan[_LABEL, i] else chosen
        k = plan[_LABEL, chosen]
        if guided:
            added += log_predictive(model, table, k, n) - guide[n, plan[_GUIDED, chosen]]
        update(model, table, k, n, 1.0)
        labels[n] = k
        total += added
    for i in range(filled):
        total -= math.log(table[plan[_LABEL, i], COUNT])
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
    gain -= _allocate(model, base, labels, pool[:size], old, filled, back)
    # There is one way to fill all the pooled components, and `pooled` ways to fill fewer.
    gain += math.log((1 if wanted == pooled else pooled) / (1 if filled == pooled else pooled))
    if math.log(uniform(state)) < gain:
        copy(trial, table)
        for n in pool[:size]:
            labels[n] = proposed[n]


@jit
def _matched(guide: Array, labels: Array, rows: int, scores: Array, matches: Array) -> float:
    """The log chance that the guide gives these labels, each matched to its best component.

    It is −∞ unless they match one to one.
    """
    components, total = len(matches), 0.0
    for k in range(components):
        for j in range(components):
            scores[k, j] = 0.0
    for n in range(rows):
        for j in range(components):
            scores[labels[n], j] += guide[n, j]
    for k in range(components):
        best = 0
        for j in range(components):
            best = j if scores[k, j] > scores[k, best] else best
        matches[k] = best
        total += scores[k, best]
        for earlier in range(k):
            total = -math.inf if matches[earlier] == best else total
    return total


@jit
def _jump(model: Any, table: Array, labels: Array, rows: int, work: Any, how: Any) -> None:
    """Label every row from one guide, to move between solutions that fill all components."""
    base, trial, proposed, _, among, _, _ = work
    (back, logs, state), (forth, _, _) = how
    components = len(table)
    if min(back[0, -1], forth[0, -1]) == -math.inf:
        return
    scores, matches = np.empty((components, components)), np.empty(components, np.int64)
    gain = _matched(back, labels, rows, scores, matches)
    if not gain > -math.inf:
        return
    shuffle(among, components, components, state)
    for n in range(rows):
        for k in range(components):
            logs[k] = forth[n, among[k]]
        proposed[n] = pick(logs, components, state)[0]
    gain -= _matched(forth, proposed, rows, scores, matches)
    for k in range(components):
        if matches[k] != among[k]:
            return
    copy(model[4], base)
    copy(model[4], trial)
    for n in range(rows):
        old, new = np.int64(labels[n]), np.int64(proposed[n])
        gain += log_predictive(model, trial, new, n) - log_predictive(model, base, old, n)
        update(model, trial, new, n, 1.0)
        update(model, base, old, n, 1.0)
    for k in range(components):
        gain = gain if min(base[k, COUNT], trial[k, COUNT]) else -math.inf
    if math.log(uniform(state)) < gain:
        copy(trial, table)
        for n in range(rows):
            labels[n] = proposed[n]


@jit
def _guide(guides: Array, none: Array, share: float, state: Array) -> Any:
    return guides[int(uniform(state) * len(guides))] if uniform(state) < share else none


@jit
def move(
    given: Any, guides: Array, tables: Array, labels: Array, rows: int, sweeps: int, state: Array
) -> tuple[Array, Array]:
    """Sweeps between two mirrored sets of reallocations and jumps, which keeps it reversible."""
    model, components = unpacked(given), tables.shape[1]
    logs, among = np.empty(components), np.empty(components, np.int64)
    for k in range(components):
        among[k] = k
    base, trial = np.empty(tables.shape[1:]), np.empty(tables.shape[1:])
    old, new = np.empty((3, 3), np.int64), np.empty((3, 3), np.int64)
    proposed, pool = np.empty(rows, np.int8), np.empty(rows, np.int64)
    work = uncounted(base), uncounted(trial), proposed, pool, among, old, new
    unguided, each_side = np.empty((0, 0)), components + _JUMPS if components > 1 else 0
    for p in range(len(tables)):
        table = uncounted(tables[p])
        for turn in range(2 * each_side + 1):
            if turn == each_side:
                for _ in range(sweeps):
                    sweep(model, table, labels[p], rows, logs, state)
                continue
            # The reverse move draws its own guide. With one guide, leaving a mode is never
            # accepted.
            jumps = abs(turn - each_side) > components
            share = 1.0 if jumps else _GUIDED_SHARE
            back = _guide(guides, unguided, share, state), logs, state
            how = back, (_guide(guides, unguided, share, state), logs, state)
            if jumps:
                _jump(model, table, labels[p], rows, work, how)
            else:
                _reallocate(model, table, labels[p], rows, work, how)
    return base, trial  # numba frees an array after its last use, and their views do not count
