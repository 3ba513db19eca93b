"""Compiled steps on a mixture's assignments, with its parameters integrated out.

A particle is its rows' `labels` and a `table` with a line for each component: its count, its mean,
and the inverse of its scatter plus the prior's scale. A shared spread lies in the first line.
`model` is the tuple that `GivenAssignment.numbers` describes.
"""

import math
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.jit import borrowed, jit, jit_step

COUNT, SEEN, LOG_VOLUME, MEAN = range(4)
"""Columns of the table. `SEEN` counts the rows that have informed the spread."""
DENSE, DIAGONAL, SPHERICAL = range(3)
_LEAST_GROWTH = 1e-5  # taking out a row that shrinks the scatter more would lose too many digits
_unsigned = np.uint64  # an index that cannot be negative needs no test, so its loop vectorises


@jit_step
def uniform(state: Array) -> float:
    """SplitMix64. numba's own generator is one state for the whole thread."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53)


@jit
def shuffle(items: Array, count: int, first: int, state: Array) -> None:
    """Bring a random choice of the `count` items to the `first` places."""
    for i in range(first):
        j = i + int(uniform(state) * (count - i))
        items[i], items[j] = items[j], items[i]


@jit_step
def log_predictive(model: Any, table: Array, k: int, n: int, inside: bool) -> float:
    """The log probability that row n joins component k, up to a constant over k.

    A row that is `inside` already is judged as if taken out, or gets −∞ if only `update` can tell.
    """
    x, means, by_count, by_seen, _, gap, form, shared, strength = model
    width, count, own = x.shape[1], table[k, COUNT] - inside, 0 if shared else k
    total: float = by_count[k, int(count)]
    if inside and (shared or strength + count == 0):
        return -math.inf
    if strength + count == 0:
        for i in range(width):
            total -= 0.5 * means[1, i] * (x[n, i] - means[0, i]) ** 2
        return total
    sign, step = (-1.0, -1 / (strength + count)) if inside else (1.0, 1 / (strength + count + 1))
    for i in range(width):
        gap[0, i] = x[n, i] - table[k, MEAN + i]
        shift = gap[0, i] * step
        total -= sign * means[1, i] * shift * (table[k, MEAN + i] - means[0, i] + shift / 2)
    growth, log_growth, factor = 1.0, 0.0, sign * (1 - step)
    for i in range(width):
        line = _unsigned(MEAN + width * (i + 1))
        term = 0.5 * table[own, line + _unsigned(i)] * gap[0, i]
        for j in range(_unsigned(i if form == DENSE else 0)):
            term += table[own, line + j] * gap[0, j]
        growth += 2 * term * gap[0, i] * factor * (growth if form == DIAGONAL else 1.0)
        if form == DIAGONAL and growth > 1e100:
            growth, log_growth = 1.0, log_growth + math.log(growth)
    if not growth > _LEAST_GROWTH:
        return -math.inf
    seen = int(table[own, SEEN]) - inside
    total += by_seen[0, seen] - table[own, LOG_VOLUME]
    power = by_seen[1, seen + 1 - inside]
    return float(total - sign * power * (log_growth + math.log(growth)))


@jit
def log_joint(model: Any, table: Array) -> float:
    """log p(x, z), up to a constant: the sum of `log_predictive` as the rows were added."""
    x, means, by_count, by_seen, _, _, form, shared, _ = model
    width, total = x.shape[1], 0.0
    for k in range(len(table)):
        for count in range(int(table[k, COUNT])):
            total += by_count[k, count]
        for i in range(width if table[k, COUNT] else 0):
            total -= 0.5 * means[1, i] * (table[k, MEAN + i] - means[0, i]) ** 2
    for k in range(1 if shared else len(table)):
        for seen in range(int(table[k, SEEN])):
            total += by_seen[0, seen]
        df = 2 * by_seen[1, int(table[k, SEEN])]
        total -= df * table[k, LOG_VOLUME] / (width if form == SPHERICAL else 1)
    return total


@jit_step
def update(model: Any, table: Array, k: int, n: int, sign: float) -> bool:
    """Add row n to component k, or take it out. False if rounding means a `rebuild` is due."""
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
        for j in range(_unsigned(width if form == DENSE else 0)):
            total += table[own, _unsigned(line) + j] * gap[0, j]
        if form != DENSE:
            total = table[own, line + i] * gap[0, i]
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
        for j in range(_unsigned(width if form == DENSE else 0)):
            table[own, _unsigned(line) + j] -= pull * gap[1, j]
    return True


@jit
def copy(source: Array, target: Array) -> None:
    for k in range(len(source)):
        for i in range(source.shape[1]):
            target[k, i] = source[k, i]


@jit
def rebuild(model: Any, table: Array, labels: Array, rows: int) -> None:
    """Compute the table afresh, from the rows that have a label."""
    x, means, _, _, blank, _, form, shared, strength = model
    width = x.shape[1]
    gaps, scatter = np.empty((width, rows)), np.zeros((width, width))
    for k in range(len(table)):
        copy(blank[:1], table[k : k + 1])
        count = 0
        for n in range(rows):
            if labels[n] == k:
                for i in range(width):
                    gaps[i, count] = x[n, i]
                count += 1
        table[k, COUNT] = count
        table[0 if shared else k, SEEN] += count if strength else max(count - 1, 0)
        for i in range(width if count else 0):
            total = strength * means[0, i]
            for n in range(count):
                total += gaps[i, n]
            mean = table[k, MEAN + i] = total / (strength + count)
            for n in range(count):
                gaps[i, n] -= mean
            for j in range(_unsigned(0 if form == DENSE else i), _unsigned(i + 1)):
                total = strength * (mean - means[0, i])
                total *= table[k, _unsigned(MEAN) + j] - means[0, j]
                for n in range(count):
                    total += gaps[i, n] * gaps[j, n]
                scatter[i, j] += total
        if not shared or k == len(table) - 1:
            _set_spread(table[0 if shared else k], scatter, blank[1, MEAN + width :], form)


@jit
def _set_spread(line: Array, scatter: Array, scale: Array, form: int) -> None:
    """From the lower triangle of `scatter`, which it clears, by Gauss-Jordan elimination."""
    width, growth = len(scatter), 1.0
    inverse = line[MEAN + width :].reshape(width, width)
    for i in range(width):
        growth += scatter[i, i] / scale[i * width + i]
    for i in range(width):
        for j in range(i + 1):
            prior = scale[i * width + j]
            cell = prior * growth if form == SPHERICAL else prior + scatter[i, j]
            inverse[i, j], inverse[j, i], scatter[i, j] = cell, cell, 0.0
    line[LOG_VOLUME], dense = 0.0, width if form == DENSE else 0
    for i in range(width):
        line[LOG_VOLUME] += 0.5 * math.log(inverse[i, i])
        reciprocal = 1 / inverse[i, i]
        for other in range(dense):
            if other != i:
                pull = inverse[other, i] * reciprocal
                for j in range(width):
                    inverse[other, j] -= pull * inverse[i, j]
                inverse[other, i] = -pull
        for j in range(dense):
            inverse[i, j] *= reciprocal
        inverse[i, i] = reciprocal


@jit_step
def pick(logs: Array, count: int, state: Array) -> tuple[int, float]:
    """Draw one of the first `count` by log weights, which become running sums. Add the log sum."""
    top, total = -math.inf, 0.0
    for i in range(count):
        top = max(top, logs[i])
    for i in range(count):
        below = logs[i] - top
        total += 1.0 if below == 0 else math.exp(below) if below > -36 else 0.0
        logs[i] = total
    mark, i = uniform(state) * total, 0
    while i < count - 1 and logs[i] <= mark:
        i += 1
    return i, top if total == 1 else top + math.log(total)


@jit
def _take_out(model: Any, table: Array, labels: Array, rows: int, n: int) -> None:
    old, labels[n] = np.int64(labels[n]), -1
    if not update(model, table, old, n, -1.0):
        rebuild(model, table, labels, rows)


@jit
def sweep(
    model: Any, table: Array, labels: Array, rows: int, power: float, tally: Array, state: Array
) -> None:
    """Gibbs steps for each row in turn. Going either way at random makes it reversible.

    The posterior is raised to `power`. Unless `tally` is empty, each row's chances are added to it.
    """
    backwards, logs = uniform(state) < 0.5, np.empty(len(table))
    for turn in range(rows):
        n = rows - 1 - turn if backwards else turn
        own = log_predictive(model, table, np.int64(labels[n]), n, True)
        if own == -math.inf:
            _take_out(model, table, labels, rows, n)
        for k in range(len(table)):
            logs[k] = power * (own if k == labels[n] else log_predictive(model, table, k, n, False))
        new = pick(logs, len(table), state)[0]
        for k in range(tally.shape[1]):
            tally[n, k] += (logs[k] - (logs[k - 1] if k else 0.0)) / logs[-1]
        if new != labels[n]:
            if labels[n] >= 0:
                _take_out(model, table, labels, rows, n)
            update(model, table, new, n, 1.0)
            labels[n] = new


@jit
def uncounted(matrix: Array) -> Any:
    return borrowed(matrix.reshape(matrix.size)).reshape(matrix.shape)


@jit
def unpacked(given: Any) -> Any:
    """The arrays without reference counts, which would cost more than the arithmetic."""
    x, means, by_count = uncounted(given[0]), uncounted(given[1]), uncounted(given[2])
    by_seen, blank, room = uncounted(given[3]), uncounted(given[4]), uncounted(given[5])
    return x, means, by_count, by_seen, blank, room, given[6], given[7], given[8]


@jit
def add_row(given: Any, tables: Array, labels: Array, n: int, out: Array, state: Array) -> None:
    model, logs = unpacked(given), np.empty(tables.shape[1])
    for p in range(len(tables)):
        for k in range(len(logs)):
            logs[k] = log_predictive(model, tables[p], k, n, False)
        k, out[p] = pick(logs, len(logs), state)
        update(model, tables[p], k, n, 1.0)
        labels[p, n] = k


@jit
def survey(given: Any, tables: Array, labels: Array, powers: Array, state: Array) -> Array:
    """Sweep at each power, and return (particles, rows, K): the summed chances of each label."""
    model, rows = unpacked(given), labels.shape[1]
    tallies = np.zeros((len(tables), rows, tables.shape[1]))
    for p in range(len(tables)):
        for power in powers:
            sweep(model, uncounted(tables[p]), labels[p], rows, power, tallies[p], state)
    return tallies
