"""One chain's memory, and the linear algebra of its active unknowns.

The unknowns are the effects of Gaussian terms, the coefficients that are never shrunk, and the
slopes. The first two kinds are always active, and a slope is while its local scale passes a
threshold. A Gaussian with precision W on η stands in for the likelihood. Under it, the active
unknowns have the precision LLᵀ = DᵀWD + P, where D holds their columns and P is their prior's.
"""

import math

import numpy as np

from posterity.numerics.inlining import jitable
from posterity.numerics.pointers import floats, indices

type Address = int
_LEAST_PIVOT = 1e-14  # of its diagonal entry


class State:
    """The fields of a record, which compiled code shares by reference."""

    # Sizes. η has `predictors` × `rows` cells, then one for each prior of an unshrunk coefficient.
    rows: int
    predictors: int
    length: int
    effects: int
    always: int
    unknowns: int
    outers: int
    # The columns: sparse for the effects, and dense for the coefficients
    ends: Address
    places: Address
    loadings: Address
    design: Address
    offset: Address
    # The likelihood, as `CompiledFamily` has it, and the priors in the last cells
    family: Address
    observed: Address
    observed_count: int
    parameters: Address
    parameter_count: int
    slots: Address
    inferred: int
    forms: Address
    # θ: the family's parameters, the hyperparameters, the slab, then the global scale
    header: Address
    theta: Address
    noise: int
    global_prior: float
    global_df: float
    # The effects' precision, as `System` has it
    terms: Address
    term_count: int
    hyperparameters: Address
    coefficients: Address
    entries: Address
    factors: Address
    entry_count: int
    # What tuning sets
    weights: Address
    reference: Address
    correction: Address
    cut: float
    least_threshold: float
    error: float
    rates: Address
    pairs: Address
    pair_count: int
    axes: Address
    steps: Address
    tuning: float
    is_greedy: int
    # The point, in one array, and what follows from it
    outer: Address
    values: Address
    local: Address
    global_scale: float
    anchor: float
    threshold: float
    slab: float
    sharpness: float
    eta: Address
    slopes: Address
    log_likelihood: float
    # Row i of L runs from `firsts[i]` to i, and belongs to the unknown `order[i]`.
    size: int
    order: Address
    firsts: Address
    starts: Address
    factor: Address
    gram: Address
    tile: Address
    by_parameter: Address
    # Scratch as long as η, and then with a place for each unknown
    tried_eta: Address
    tried_slopes: Address
    line: Address
    weighted: Address
    small: Address
    path: Address
    pulled: Address
    standard: Address
    saved: Address
    spare: Address


RECORD = np.dtype(
    [(name, float if kind is float else np.int64) for name, kind in State.__annotations__.items()]
)


@jitable
def dot(first: Address, second: Address, count: int) -> float:
    a, b, total = floats(first), floats(second), 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@jitable
def add(times: float, vector: Address, out: Address, count: int) -> None:
    a, b = floats(vector), floats(out)
    for i in range(count):
        b[i] += times * a[i]


@jitable
def copy(vector: Address, out: Address, count: int) -> None:
    a, b = floats(vector), floats(out)
    for i in range(count):
        b[i] = a[i]


@jitable
def column(s: State, unknown: int) -> Address:
    return s.design + 8 * (unknown - s.effects) * s.length


@jitable
def row(s: State, i: int) -> Address:
    """Where its first column would lie."""
    return s.factor + 8 * np.int64(indices(s.starts)[i])  # type: ignore[return-value]


@jitable
def is_active(s: State, slope: int) -> bool:
    return floats(s.local)[slope] > s.threshold  # type: ignore[no-any-return]


@jitable
def prior_precision(s: State, local: float) -> float:
    return 1 / (s.global_scale * local) ** 2 + 1 / s.slab**2


@jitable
def own_precision(s: State, unknown: int) -> float:
    return prior_precision(s, floats(s.local)[unknown]) if unknown >= s.always else 0.0


@jitable
def weigh(s: State, times: float, vector: Address) -> None:
    """`weighted` = times·W·vector"""
    out, x, w, count = floats(s.weighted), floats(vector), floats(s.weights), s.predictors
    n, cells = s.rows, count * s.rows
    for i in range(cells):
        out[i] = 0.0
    for p in range(count):
        for r in range(count):
            for i in range(n):
                out[p * n + i] += times * w[(p * count + r) * n + i] * x[r * n + i]
    for i in range(cells, s.length):
        out[i] = times * w[(count - 1) * cells + i] * x[i]


@jitable
def gather(s: State, vector: Address, out: Address, count: int) -> None:
    """The first `count` elements of Dᵀ·vector."""
    x, found, ends = floats(vector), floats(out), indices(s.ends)
    places, loadings, order = indices(s.places), floats(s.loadings), indices(s.order)
    for i in range(s.effects):
        total = 0.0
        for at in range(ends[i], ends[i + 1]):
            total += loadings[at] * x[places[at]]
        found[i] = total
    for i in range(s.effects, count):
        found[i] = dot(column(s, np.int64(order[i])), vector, s.length)  # type: ignore[arg-type]


@jitable
def scatter(s: State, times: float, vector: Address, out: Address) -> None:
    """out += times·D·vector"""
    x, found, ends = floats(vector), floats(out), indices(s.ends)
    places, loadings, order = indices(s.places), floats(s.loadings), indices(s.order)
    for i in range(s.effects):
        for at in range(ends[i], ends[i + 1]):
            found[places[at]] += times * x[i] * loadings[at]
    for i in range(s.effects, s.size):
        add(times * x[i], column(s, np.int64(order[i])), out, s.length)  # type: ignore[arg-type]


@jitable
def pull(s: State, vector: Address) -> float:
    """`pulled` = P·vector. It returns their product."""
    x, out, order = floats(vector), floats(s.pulled), indices(s.order)
    entries, factors, coefficients = indices(s.entries), floats(s.factors), floats(s.coefficients)
    for i in range(s.size):
        out[i] = own_precision(s, order[i]) * x[i]
    for e in range(s.entry_count):
        i, j, value = (
            entries[3 * e],
            entries[3 * e + 1],
            factors[e] * coefficients[entries[3 * e + 2]],
        )
        out[i] += value * x[j]
        out[j] += value * x[i] * (i != j)
    return dot(vector, s.pulled, s.size)


@jitable
def solve(s: State, vector: Address, first: int, count: int) -> None:
    """By L in place, for a vector that is 0 before `first`."""
    x, firsts = floats(vector), indices(s.firsts)
    for i in range(first, count):
        own, at = row(s, i), max(first, firsts[i])
        x[i] = (x[i] - dot(own + 8 * at, vector + 8 * at, i - at)) / floats(own)[i]


@jitable
def solve_transposed(s: State, vector: Address) -> None:
    x, firsts = floats(vector), indices(s.firsts)
    for i in range(s.size - 1, -1, -1):
        own, at = row(s, i), firsts[i]
        x[i] /= floats(own)[i]
        add(-x[i], own + 8 * at, vector + 8 * at, i - at)


@jitable
def _finish_row(s: State, i: int) -> float:
    """From a row of the precision to that of L. It returns the diagonal."""
    own, first = row(s, i), np.int64(indices(s.firsts)[i])
    solve(s, own, first, i)  # type: ignore[arg-type]
    whole = floats(own)[i] + own_precision(s, indices(s.order)[i])
    left = whole - dot(own + 8 * first, own + 8 * first, i - first)  # type: ignore[arg-type]
    diagonal = floats(own)[i] = math.sqrt(max(left, _LEAST_PIVOT * whole))
    return diagonal


@jitable
def factorise(s: State) -> float:
    """L from `gram`, which is DᵀWD at a sharpness of 1. It returns log|L|."""
    factor, gram, starts = floats(s.factor), floats(s.gram), indices(s.starts)
    entries, factors, coefficients = indices(s.entries), floats(s.factors), floats(s.coefficients)
    for at in range(starts[s.size] + indices(s.firsts)[s.size]):
        factor[at] = s.sharpness * gram[at]
    for e in range(s.entry_count):
        value = factors[e] * coefficients[entries[3 * e + 2]]
        factor[starts[entries[3 * e]] + entries[3 * e + 1]] += value
    total = 0.0
    for i in range(s.size):
        total += math.log(_finish_row(s, i))
    return total


@jitable
def list_active(s: State) -> None:
    """In the order of the unknowns, so that L does not depend on the past. It fills `gram`."""
    s.size = s.effects
    for unknown in range(s.effects, s.unknowns):
        if unknown < s.always or is_active(s, unknown):
            indices(s.order)[s.size] = unknown
            weigh(s, 1.0, column(s, unknown))
            gather(s, s.weighted, s.gram + row(s, s.size) - s.factor, s.size + 1)
            s.size += 1


@jitable
def append(s: State, slope: int) -> None:
    indices(s.order)[s.size] = slope
    weigh(s, s.sharpness, column(s, slope))
    gather(s, s.weighted, row(s, s.size), s.size + 1)
    _finish_row(s, s.size)
    s.size += 1


@jitable
def remove(s: State, slope: int) -> None:
    """Givens rotations make the later rows a triangle again."""
    order, place = indices(s.order), s.always
    while order[place] != slope:
        place += 1
    for m in range(place, s.size - 1):
        pivot = floats(row(s, m + 1))
        length = math.sqrt(pivot[m] ** 2 + pivot[m + 1] ** 2)
        cosine, sine = pivot[m] / length, pivot[m + 1] / length
        for i in range(m + 1, s.size):
            own = floats(row(s, i))
            a, b = own[m], own[m + 1]
            own[m], own[m + 1] = cosine * a + sine * b, cosine * b - sine * a
        copy(row(s, m + 1), row(s, m), m + 1)
        order[m] = order[m + 1]
    s.size -= 1
