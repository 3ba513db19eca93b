"""Compiled steps on a `sparsity.Pattern`: factor in place, solve, and take derivatives back.

`pattern` is the size, then pointers to the starts, the rows and `reach`. Column k updates only
those before `reach[k]`. The factor `a` is L·D, so a column that nothing updates stays as it is.
A right-hand side is one more unknown at the end, whose value is given as −1.

A linear constraint is one more unknown too: its Lagrange multiplier, whose pivot is negative.
`constraints` is the number of entries in the multipliers' rows, then pointers to those entries'
places and columns, and to each column's sign.

Tests hold these steps equal to `cholesky.Factor`, which compiled code cannot call.
"""

import math

from numba import types

from posterity.numerics.inlining import jitable
from posterity.numerics.jit import caller
from posterity.numerics.pointers import Pointer, floats, indices

type Columns = tuple[int, Pointer, Pointer, Pointer]
type Constraints = tuple[int, Pointer, Pointer, Pointer]

_LEAST_LONG = 12
_potrf = caller(types.float64(*[types.int64] * 5))


@jitable
def _supernode_end(pattern: Columns, first: int, stop: int) -> int:
    """The columns from `first` to here have the same rows below them."""
    (_, starts, rows, reach), end = pattern, first + 1
    while end < min(stop, reach[first]):
        length = starts[end] - starts[end - 1]
        if starts[end + 1] - starts[end] != length - 1 or rows[starts[end - 1] + 1] != end:
            break
        end += 1
    return end


@jitable
def factor(pattern: Columns, signs: Pointer, a: Pointer, stop: int, sums: Pointer) -> bool:
    """Eliminate the columns before `stop`. False if a pivot lacks its sign.

    `sums` has room for a column.
    """
    (size, starts, rows, reach), since, until = pattern, 0, 0
    for k in range(stop):
        first, end = starts[k], starts[k + 1]
        if not a[first] * signs[k] > 0:
            return False
        if k >= until and end - first > _LEAST_LONG:
            since, until = k, _supernode_end(pattern, k, stop)
        is_joined = k < until and until - since > 1
        inverse, limit = 1 / a[first], until if is_joined else reach[k] + 0
        for p in range(first + 1, end):
            j = rows[p]
            if j >= limit:
                break
            share, at, length = a[p] * inverse, starts[j] + 0, starts[j + 1] - starts[j]
            if length == end - p:
                for q in range(length):
                    a[at + q] -= share * a[p + q]
            elif length == size - j:
                for q in range(p, end):
                    a[at - j + rows[q]] -= share * a[q]
            else:
                for q in range(p, end):
                    while rows[at] != rows[q]:
                        at += 1
                    a[at] -= share * a[q]
        if is_joined and k + 1 == until:
            _update_together(pattern, a, since, until, sums)
    return True


@jitable
def _update_together(pattern: Columns, a: Pointer, first: int, end: int, sums: Pointer) -> None:
    """A supernode's updates of later columns. Finding their entries is the slow part."""
    _, starts, rows, reach = pattern
    for p in range(starts[end - 1] + 1, starts[end]):
        if rows[p] >= reach[first]:
            break
        _add_updates(starts, a, first, end, starts[end] - p, sums)
        at = starts[rows[p]] + 0
        for q in range(p, starts[end]):
            while rows[at] != rows[q]:
                at += 1
            a[at] -= sums[q - p]


@jitable
def _add_updates(
    starts: Pointer, a: Pointer, first: int, end: int, count: int, sums: Pointer
) -> None:
    """Of these columns, at their last `count` rows. Four columns share each store."""
    for q in range(count):
        sums[q] = 0.0
    whole = end - (end - first) % 4
    for k in range(first, whole, 4):
        p, r = starts[k + 1] - count, starts[k + 2] - count
        s, t = starts[k + 3] - count, starts[k + 4] - count
        by_p, by_r = a[p] / a[starts[k]], a[r] / a[starts[k + 1]]
        by_s, by_t = a[s] / a[starts[k + 2]], a[t] / a[starts[k + 3]]
        for q in range(count):
            sums[q] += by_p * a[p + q] + by_r * a[r + q] + by_s * a[s + q] + by_t * a[t + q]
    for k in range(whole, end):
        p = starts[k + 1] - count
        share = a[p] / a[starts[k]]
        for q in range(count):
            sums[q] += share * a[p + q]


@jitable
def factor_dense(pattern: Columns, a: Pointer, first: int, potrf: int, scratch: int) -> bool:
    """The full columns from `first` on, by LAPACK. `scratch` holds their square and two floats."""
    size, starts = pattern[0] - first, pattern[1]
    arguments, square = indices(scratch), floats(scratch + 16)
    for k in range(size):
        at = starts[first + k] - k
        for q in range(k, size):
            square[k * size + q] = a[at + q]
    arguments[0], arguments[1], arguments[2] = 76, size, 0  # "L", the size, and the status
    _potrf(potrf, (scratch, scratch + 4, scratch + 16, scratch + 4, scratch + 8))
    for k in range(size):
        at, root = starts[first + k] - k, square[k * size + k]
        for q in range(k, size):
            a[at + q] = root * square[k * size + q]
    return bool(arguments[2] == 0)


@jitable
def log_det(pattern: Columns, a: Pointer, first: int, stop: int) -> float:
    """Of the pivots of these columns. They share a logarithm while their product is moderate."""
    starts, total, product = pattern[1], 0.0, 1.0
    for k in range(first, stop):
        product *= abs(a[starts[k]])
        if not 1e-60 < product < 1e60:
            total, product = total + math.log(product), 1.0
    return total + math.log(product)


@jitable
def scale_normals(
    pattern: Columns,
    constraints: Constraints,
    a: Pointer,
    sd: float,
    x: Pointer,
    first: int,
    stop: int,
) -> None:
    """From standard normals in these columns to the numerators for `backward`.

    Its result then has sd² times the inverse of the matrix as its covariance. A multiplier's
    numerator undoes what the others' noise would do to its constraint.
    """
    (_, starts, rows, _), (count, places, columns, signs) = pattern, constraints
    for k in range(first, stop):
        x[k] *= sd * math.sqrt(a[starts[k]]) if signs[k] > 0 else 0.0
    for link in range(0 if first else count):
        p, k = places[link], columns[link]
        x[rows[p]] -= a[p] / a[starts[k]] * x[k]


@jitable
def backward(pattern: Columns, a: Pointer, x: Pointer, first: int, stop: int) -> None:
    """In these columns, from numerators in `x` to the unknowns, given the later ones."""
    size, starts, rows, _ = pattern
    for k in range(stop - 1, first - 1, -1):
        at, length, total = starts[k] + 0, starts[k + 1] - starts[k], 0.0
        if length == size - k:
            for q in range(1, length):
                total += a[at + q] * x[k + q]
        else:
            for p in range(at + 1, at + length):
                total += a[p] * x[rows[p]]
        x[k] = (x[k] - total) / a[at]


@jitable
def eliminate(pattern: Columns, a: Pointer, g: Pointer, stop: int) -> None:
    """From derivatives by the results of `backward` to those by its numerators and givens."""
    size, starts, rows, _ = pattern
    for k in range(stop):
        at, length = starts[k] + 0, starts[k + 1] - starts[k]
        g[k] = share = g[k] / a[at]
        if length == size - k:
            for q in range(1, length):
                g[k + q] -= share * a[at + q]
        else:
            for p in range(at + 1, at + length):
                g[rows[p]] -= share * a[p]


@jitable
def pull_back(
    pattern: Columns, signs: Pointer, a: Pointer, x: Pointer, g: Pointer, by_a: Pointer, stop: int
) -> None:
    """The derivatives by the entries that `factor` was given, in the stages of several columns.

    `by_a` comes with those by the pivots and through `scale_normals`, and `g` from `eliminate`.
    The givens start at `stop`.
    """
    size, starts, rows, reach = pattern
    for k in range(size - 1, -1, -1):
        if reach[k] == k + 1 and (k == 0 or reach[k - 1] == k):
            continue
        first, end, own = starts[k], starts[k + 1], g[k] if k < stop else 0.0
        for p in range(first + 1, end):
            by_a[p] = (0.0 if signs[rows[p]] > 0 else by_a[p]) - own * x[rows[p]]
        for p in range(first + 1, end):
            j = rows[p]
            if j >= reach[k]:
                break
            share, at, length = a[p] / a[first], starts[j] + 0, starts[j + 1] - starts[j]
            total = 0.0
            if length == end - p:
                for q in range(length):
                    total += by_a[at + q] * a[p + q]
                    by_a[p + q] -= share * by_a[at + q]
            else:
                for q in range(p, end):
                    at += (length == size - j) * (rows[q] - rows[at])
                    while rows[at] != rows[q]:
                        at += 1
                    total += by_a[at] * a[q]
                    by_a[q] -= share * by_a[at]
            by_a[p] -= total / a[first]
            by_a[first] += total * share / a[first]
