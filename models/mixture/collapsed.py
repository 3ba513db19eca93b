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
def log_predictive(model: Any, table: Array, k: int, n: int) -> float:
    """The log probability that row n joins component k, up to a constant over k."""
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
def copy(source: Array, target: Array) -> None:
    for k in range(len(source)):
        for i in range(source.shape[1]):
            target[k, i] = source[k, i]


@jit
def rebuild(model: Any, table: Array, labels: Array, rows: int) -> None:
    """Compute the table afresh, from the rows that have a label."""
    copy(model[4], table)
    for n in range(rows):
        if labels[n] >= 0:
            update(model, table, np.int64(labels[n]), n, 1.0)


@jit_step
def pick(logs: Array, count: int, state: Array) -> tuple[int, float]:
    """Draw one of the first `count` by log weights, which it overwrites. Add their log sum."""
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


@jit_step
def _assign(model: Any, table: Array, labels: Array, n: int, logs: Array, state: Array) -> float:
    """Add row n to a drawn component, and return the log of its density summed over them."""
    for k in range(len(table)):
        logs[k] = log_predictive(model, table, k, n)
    k, total = pick(logs, len(table), state)
    update(model, table, k, n, 1.0)
    labels[n] = k
    return float(total)


@jit
def sweep(model: Any, table: Array, labels: Array, rows: int, logs: Array, state: Array) -> None:
    """Gibbs steps for each row in turn. Going either way at random makes it reversible."""
    backwards = uniform(state) < 0.5
    for turn in range(rows):
        n = rows - 1 - turn if backwards else turn
        old, labels[n] = np.int64(labels[n]), -1
        if not update(model, table, old, n, -1.0):
            rebuild(model, table, labels, rows)
        _assign(model, table, labels, n, logs, state)


@jit
def uncounted(matrix: Array) -> Any:
    return borrowed(matrix.reshape(matrix.size)).reshape(matrix.shape)


@jit
def unpacked(given: Any) -> Any:
    """The arrays without reference counts, which would cost more than the arithmetic."""
    x, means, by_count = uncounted(given[0]), uncounted(given[1]), uncounted(given[2])
    by_seen, empty, room = uncounted(given[3]), uncounted(given[4]), uncounted(given[5])
    return x, means, by_count, by_seen, empty, room, given[6], given[7], given[8]


@jit
def add_row(given: Any, tables: Array, labels: Array, n: int, out: Array, state: Array) -> None:
    model, logs = unpacked(given), np.empty(tables.shape[1])
    for p in range(len(tables)):
        out[p] = _assign(model, tables[p], labels[p], n, logs, state)
