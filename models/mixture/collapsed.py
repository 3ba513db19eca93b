"""Compiled steps on a mixture's assignments, with its parameters integrated out.

A particle is its rows' `labels` and a `table` with a line for each component: its count, its mean,
and the inverse of its scatter plus the prior's scale. A shared spread lies in the first line.
`model` is the tuple that `MixtureAssignments.numbers` describes.
"""

import math
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.jit import borrowed, jit, jit_step

COUNT, SEEN, LOG_VOLUME, MEAN = range(4)
"""Columns of the table. `SEEN` counts the rows that have informed the spread."""
DENSE, DIAGONAL, SPHERICAL = range(3)
_ANCHOR, _LABEL, _GUIDED = range(3)  # the lines of a plan to share out rows
_GUIDED_SHARE, _JUMPS = 0.5, 2
_LEAST_GROWTH = 1e-5  # taking out a row that shrinks the scatter more would lose too many digits


@jit_step
def _uniform(state: Array) -> float:
    """SplitMix64. numba's own generator is one state for the whole thread."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


@jit
def _shuffle(items: Array, count: int, first: int, state: Array) -> None:
    """Bring a random choice of the `count` items to the `first` places."""
    for i in range(first):
        j = i + int(_uniform(state) * (count - i))
        items[i], items[j] = items[j], items[i]


@jit_step
def _log_predictive(model: Any, table: Array, k: int, n: int) -> float:
    """Of row n joining component k, up to a term that is the same for every k."""
    x, means, by_count, by_seen, _, gap, form, shared, strength = model
    width, count, own = x.shape[1], table[k, COUNT], 0 if shared else k
    total: float = by_count[k, int(count)]
    if strength + count == 0:
        for i in range(width):
            total -= 0.5 * means[1, i] * (x[n, i] - means[0, i]) ** 2
        return total
    step = 1 / (strength + count + 1)
    for i in range(width):
        gap[0, i] = x[n, i] - table[k, MEAN + i]
        shift = gap[0, i] * step
        total -= means[1, i] * shift * (table[k, MEAN + i] - means[0, i] + shift / 2)
    growth, log_growth = 1.0, 0.0
    for i in range(width):
        line = MEAN + width * (i + 1)
        term = table[own, line + i] * gap[0, i]
        for j in range(i if form == DENSE else 0):
            term += 2 * table[own, line + j] * gap[0, j]
        growth += term * gap[0, i] * (1 - step) * (growth if form == DIAGONAL else 1.0)
        if form == DIAGONAL and growth > 1e100:
            growth, log_growth = 1.0, log_growth + math.log(growth)
    seen = int(table[own, SEEN])
    total += by_seen[0, seen] - table[own, LOG_VOLUME]
    return float(total - by_seen[1, seen] * (log_growth + math.log(growth)))


@jit_step
def _update(model: Any, table: Array, k: int, n: int, sign: float) -> bool:
    """Add row n to component k, or take it out. False if that has spoilt the table."""
    x, _, _, _, _, gap, form, shared, strength = model
    width, own = x.shape[1], 0 if shared else k
    before = strength + table[k, COUNT]
    table[k, COUNT] += sign
    after = strength + table[k, COUNT]
    if before == 0 or after == 0:  # a first row says where the component is, and nothing more
        for i in range(width):
            table[k, MEAN + i] = x[n, i]
        return True
    for i in range(width):
        gap[0, i] = x[n, i] - table[k, MEAN + i]
        table[k, MEAN + i] += sign * gap[0, i] / after
    factor, growth = sign * before / after, 1.0
    table[own, SEEN] += sign
    for i in range(width):
        line, total = MEAN + width * (i + 1), 0.0
        for j in range(0 if form == DENSE else i, width if form == DENSE else i + 1):
            total += table[own, line + j] * gap[0, j]
        gap[1, i] = total
        growth += factor * total * gap[0, i]
        if form == DIAGONAL:
            if not growth > _LEAST_GROWTH:
                return False
            table[own, line + i] /= growth
            table[own, LOG_VOLUME] += 0.5 * math.log(growth)
            growth = 1.0
    if form == DIAGONAL:
        return True
    if not growth > _LEAST_GROWTH:
        return False
    table[own, LOG_VOLUME] += 0.5 * math.log(growth) * (width if form == SPHERICAL else 1)
    for i in range(width):
        line, pull = MEAN + width * (i + 1), factor * gap[1, i] / growth
        if form == SPHERICAL:
            table[own, line + i] /= growth
        for j in range(width if form == DENSE else 0):
            table[own, line + j] -= pull * gap[1, j]
    return True


@jit
def _copy(source: Array, target: Array) -> None:
    for k in range(len(source)):
        for i in range(source.shape[1]):
            target[k, i] = source[k, i]


@jit
def _rebuild(model: Any, table: Array, labels: Array, rows: int) -> None:
    """From the rows that have a label."""
    _copy(model[4], table)
    for n in range(rows):
        if labels[n] >= 0:
            _update(model, table, np.int64(labels[n]), n, 1.0)


@jit_step
def _pick(logs: Array, count: int, state: Array) -> tuple[int, float]:
    """Draw one of the first `count` by their log weights, which it uses up. And the log total."""
    top, total = -math.inf, 0.0
    for i in range(count):
        top = max(top, logs[i])
    for i in range(count):
        below = logs[i] - top
        total += 1.0 if below == 0 else math.exp(below) if below > -36 else 0.0
        logs[i] = total
    mark, i = _uniform(state) * total, 0
    while i < count - 1 and logs[i] <= mark:
        i += 1
    return i, top if total == 1 else top + math.log(total)


@jit_step
def _assign(model: Any, table: Array, labels: Array, n: int, logs: Array, state: Array) -> float:
    """Add row n to a drawn component, and return the log of its density summed over them."""
    for k in range(len(table)):
        logs[k] = _log_predictive(model, table, k, n)
    k, total = _pick(logs, len(table), state)
    _update(model, table, k, n, 1.0)
    labels[n] = k
    return float(total)


@jit
def _sweep(model: Any, table: Array, labels: Array, rows: int, logs: Array, state: Array) -> None:
    """Gibbs steps for each row in turn. Going either way at random makes it reversible."""
    backwards = _uniform(state) < 0.5
    for turn in range(rows):
        n = rows - 1 - turn if backwards else turn
        old, labels[n] = np.int64(labels[n]), -1
        if not _update(model, table, old, n, -1.0):
            _rebuild(model, table, labels, rows)
        _assign(model, table, labels, n, logs, state)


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
    """Found a component on each anchor, then add the other rows. Those with a label keep it.

    It returns the log of the result's probability over the chance of proposing it.
    """
    (guide, logs, state), total = how, 0.0
    for i in range(filled):
        n, k = plan[_ANCHOR, i], plan[_LABEL, i]
        total += _log_predictive(model, table, k, n) + math.log(len(pool) - i)
        _update(model, table, k, n, 1.0)
        labels[n] = k
    guided, last = guide.shape[1] > 0, filled - 1
    for n in pool:
        if n == plan[_ANCHOR, 0] or n == plan[_ANCHOR, last // 2] or n == plan[_ANCHOR, last]:
            continue
        for i in range(filled):
            k = plan[_LABEL, i]
            logs[i] = guide[n, plan[_GUIDED, i]] if guided else _log_predictive(model, table, k, n)
        chosen, added = _pick(logs, filled, state)
        for i in range(filled):
            chosen = i if labels[n] == plan[_LABEL, i] else chosen
        k = plan[_LABEL, chosen]
        if guided:
            added += _log_predictive(model, table, k, n) - guide[n, plan[_GUIDED, chosen]]
        _update(model, table, k, n, 1.0)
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
        left = int(_uniform(state) * table[k, COUNT])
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
    pooled = 3 if len(table) > 2 and _uniform(state) < 0.25 else 2
    _shuffle(among, len(table), pooled, state)
    for n in range(rows):
        label = labels[n]
        proposed[n] = label
        if label == among[0] or label == among[1] or label == among[pooled - 1]:
            pool[size], proposed[n] = n, -1
            size += 1
    wanted = 1 + int(_uniform(state) * pooled)
    filled = _anchor(table, labels, pool[:size], among[:pooled], old, state)
    only_renames = wanted == filled == 1 and model[2][among[0], 0] == model[2][among[1], 0]
    if size < wanted or only_renames:
        return
    _shuffle(pool, size, wanted, state)
    for i in range(wanted):
        new[_ANCHOR, i], new[_LABEL, i] = pool[i], among[i]
    if not (_follow(back[0], old, filled) and _follow(forth[0], new, wanted)):
        return
    _shuffle(pool, size, size, state)
    if model[7]:
        _rebuild(model, base, proposed, rows)
    else:
        _copy(table, base)
        for i in range(pooled):
            _copy(model[4][:1], base[among[i] : among[i] + 1])
    _copy(base, trial)
    gain = _allocate(model, trial, proposed, pool[:size], new, wanted, forth)
    gain -= _allocate(model, base, labels, pool[:size], old, filled, back)
    # There is one way to fill all the pooled components, and `pooled` ways to fill fewer.
    gain += math.log((1 if wanted == pooled else pooled) / (1 if filled == pooled else pooled))
    if math.log(_uniform(state)) < gain:
        _copy(trial, table)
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
    """Give every row a label from one guide. It moves between solutions that fill all components."""
    base, trial, proposed, _, among, _, _ = work
    (back, logs, state), (forth, _, _) = how
    components = len(table)
    if min(back[0, -1], forth[0, -1]) == -math.inf:
        return
    scores, matches = np.empty((components, components)), np.empty(components, np.int64)
    gain = _matched(back, labels, rows, scores, matches)
    if not gain > -math.inf:
        return
    _shuffle(among, components, components, state)
    for n in range(rows):
        for k in range(components):
            logs[k] = forth[n, among[k]]
        proposed[n] = _pick(logs, components, state)[0]
    gain -= _matched(forth, proposed, rows, scores, matches)
    for k in range(components):
        if matches[k] != among[k]:
            return
    _copy(model[4], base)
    _copy(model[4], trial)
    for n in range(rows):
        old, new = np.int64(labels[n]), np.int64(proposed[n])
        gain += _log_predictive(model, trial, new, n) - _log_predictive(model, base, old, n)
        _update(model, trial, new, n, 1.0)
        _update(model, base, old, n, 1.0)
    for k in range(components):
        gain = gain if min(base[k, COUNT], trial[k, COUNT]) else -math.inf
    if math.log(_uniform(state)) < gain:
        _copy(trial, table)
        for n in range(rows):
            labels[n] = proposed[n]


@jit
def _guide(guides: Array, none: Array, share: float, state: Array) -> Any:
    return guides[int(_uniform(state) * len(guides))] if _uniform(state) < share else none


@jit
def _uncounted(matrix: Array) -> Any:
    return borrowed(matrix.reshape(matrix.size)).reshape(matrix.shape)


@jit
def _unpacked(given: Any) -> Any:
    """Counting the references to these arrays would take longer than the sums."""
    x, means, by_count = _uncounted(given[0]), _uncounted(given[1]), _uncounted(given[2])
    by_seen, empty, room = _uncounted(given[3]), _uncounted(given[4]), _uncounted(given[5])
    return x, means, by_count, by_seen, empty, room, given[6], given[7], given[8]


@jit
def add_row(given: Any, tables: Array, labels: Array, n: int, out: Array, state: Array) -> None:
    model, logs = _unpacked(given), np.empty(tables.shape[1])
    for p in range(len(tables)):
        out[p] = _assign(model, tables[p], labels[p], n, logs, state)


@jit
def move(given: Any, guides: Array, tables: Array, labels: Array, rows: int, state: Array) -> None:
    """A sweep between two mirrored sets of reallocations and jumps, which keeps it reversible."""
    model, components = _unpacked(given), tables.shape[1]
    logs, among = np.empty(components), np.empty(components, np.int64)
    for k in range(components):
        among[k] = k
    base, trial = np.empty(tables.shape[1:]), np.empty(tables.shape[1:])
    old, new = np.empty((3, 3), np.int64), np.empty((3, 3), np.int64)
    proposed, pool = np.empty(rows, np.int8), np.empty(rows, np.int64)
    work = _uncounted(base), _uncounted(trial), proposed, pool, among, old, new
    unguided, each_side = np.empty((0, 0)), components + _JUMPS if components > 1 else 0
    for p in range(len(tables)):
        table = _uncounted(tables[p])
        for turn in range(2 * each_side + 1):
            if turn == each_side:
                _sweep(model, table, labels[p], rows, logs, state)
                continue
            # The way back has a guide of its own, or no guide would let a rival solution go.
            jumps = abs(turn - each_side) > components
            share = 1.0 if jumps else _GUIDED_SHARE
            back = _guide(guides, unguided, share, state), logs, state
            how = back, (_guide(guides, unguided, share, state), logs, state)
            if jumps:
                _jump(model, table, labels[p], rows, work, how)
            else:
                _reallocate(model, table, labels[p], rows, work, how)
