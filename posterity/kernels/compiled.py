"""Any kernel's values in compiled loops, for work that needs them under thousands of settings.

θ holds each leaf's settings in turn. A plan has a row for each factor of each term of the kernel.
"""

import math
from collections.abc import Sequence

import numpy as np

from posterity.core.errors import InputError
from posterity.kernels.base import Kernel
from posterity.kernels.linear import Linear
from posterity.kernels.periodic import Periodic
from posterity.kernels.stationary import RBF, Matern32, Matern52, RationalQuadratic
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.jit import jit, jit_step
from posterity.numerics.vectorised import cos_of_turns, exp_negative

_KINDS = RBF, Matern32, Matern52, RationalQuadratic, Periodic, Linear
_RBF, _MATERN32, _MATERN52, _RATIONAL, _PERIODIC, _LINEAR = range(6)
# Each leaf has a first setting that may be per input, an sd, and perhaps a third setting. A row of
# the plan ends with each input's place of the first in θ, or −1, and then with each one's centre.
_KIND, _ENDS_TERM, _SD, _INPUTS = range(4)


def plan_of(kernel: Kernel, columns: Sequence[Sequence[int]], size: int) -> Array:
    """Each leaf reads its `columns` of `size` inputs."""
    rows, first = np.zeros((len(kernel.leaves), _INPUTS + 2 * size)), 0
    for row, leaf, read in zip(rows, kernel.leaves, columns, strict=True):
        if type(leaf) not in _KINDS:
            raise InputError(f"gp() takes the kernels of posterity.kernels, and not {leaf}.")
        count = np.size(getattr(leaf, leaf.settings[0]))
        row[_KIND], row[_SD] = _KINDS.index(type(leaf)), first + count
        places, centres = row[_INPUTS:].reshape(2, size)
        places[:] = -1
        places[read], centres[read] = first + np.arange(count), getattr(leaf, "centre", 0) or 0
        first += count + len(leaf.settings) - 1
    plan = rows[np.concatenate(kernel.terms)]
    plan[np.cumsum(list(map(len, kernel.terms))) - 1, _ENDS_TERM] = 1
    return plan


@jit_step
def _factor(theta: Array, own: Array, x: Array, others: Array, first: int, out: Array) -> None:
    kind, sd, count = own[_KIND], theta[int(own[_SD])], len(out)
    for j in range(count):
        out[j] = sd * sd if kind == _LINEAR else 0.0
    for k in range(len(x)):
        if own[_INPUTS + k] < 0:
            continue
        column, square, here = others[k, first:], theta[int(own[_INPUTS + k])] ** 2, x[k]
        if kind == _LINEAR:
            centre = own[_INPUTS + len(x) + k]
            for j in range(count):
                out[j] += square * (here - centre) * (column[j] - centre)
        elif kind == _PERIODIC:
            turn = math.pi / theta[int(own[_SD]) + 1]
            for j in range(count):
                out[j] += 4 / square * math.sin(turn * (here - column[j])) ** 2
        else:
            inverse = 1 / square
            for j in range(count):
                out[j] += inverse * (here - column[j]) ** 2
    if kind == _RATIONAL:
        alpha = theta[int(own[_SD]) + 1]
        for j in range(count):
            out[j] = 2 * alpha * math.log1p(out[j] / (2 * alpha))
    if _MATERN32 <= kind <= _MATERN52:
        order, third = (3.0, 0.0) if kind == _MATERN32 else (5.0, 1 / 3)
        for j in range(count):
            d = min(math.sqrt(order * out[j]), 100.0)
            out[j] = sd * sd * (1 + d + third * d * d) * exp_negative(-d)
    elif kind != _LINEAR:
        for j in range(count):
            out[j] = sd * sd * exp_negative(max(-out[j] / 2, -100.0))


@jit_step
def add_row(
    theta: Array,
    plan: Array,
    x: Array,
    others: Array,
    first: int,
    out: Array,
    work: Array,
    weight: float,
) -> None:
    """Add weight·K between the point x and `others` (D, M), from `first` on. `work` is (2, M)."""
    product, factor, is_first = work[0, : len(out)], work[1, : len(out)], True
    for f in range(len(plan)):
        _factor(theta, plan[f], x, others, first, product if is_first else factor)
        for j in range(0 if is_first else len(out)):
            product[j] *= factor[j]
        is_first = plan[f, _ENDS_TERM] > 0
        for j in range(len(out) if is_first else 0):
            out[j] += weight * product[j]


@jit
def averaged(thetas: Array, plan: Array, points: Array, x: Array) -> Array:
    """(M, R): K between `points` (M, D) and x (D, R), averaged over the rows of `thetas`."""
    use_widest_vectors()
    out, work = np.zeros((len(points), x.shape[1])), np.empty((2, x.shape[1]))
    for i in range(len(points)):
        for s in range(len(thetas)):
            add_row(thetas[s], plan, points[i], x, 0, out[i], work, 1 / len(thetas))
    return out


@jit
def weighted(thetas: Array, plan: Array, points: Array, weights: Array, x: Array) -> Array:
    """(S, R): for each θ, its row of `weights` (S, M) times that K."""
    use_widest_vectors()
    out, work = np.zeros((len(thetas), x.shape[1])), np.empty((2, x.shape[1]))
    for s in range(len(thetas)):
        for i in range(len(points)):
            add_row(thetas[s], plan, points[i], x, 0, out[s], work, weights[s, i])
    return out


@jit
def summed_features(waves: Array, plan: Array, x: Array) -> Array:
    """(S, R): at x (D, R), the sum over J of each term's product of `features`.

    `waves` is (S, J, factors, D + 2), with the slopes, the level and the size.
    """
    use_widest_vectors()
    size, count = x.shape
    out, product, line = np.zeros((len(waves), count)), np.ones(count), np.empty(count)
    for s, j, f in np.ndindex(waves.shape[:3]):
        level, height = waves[s, j, f, size], waves[s, j, f, size + 1]
        for n in range(count):
            line[n] = level
        for k in range(size):
            slope = waves[s, j, f, k]
            for n in range(count):
                line[n] += slope * x[k, n]
        for n in range(0 if plan[f, _KIND] == _LINEAR else count):
            line[n] = cos_of_turns(line[n])
        if plan[f, _ENDS_TERM]:
            for n in range(count):
                out[s, n] += product[n] * height * line[n]
                product[n] = 1.0
        else:
            for n in range(count):
                product[n] *= height * line[n]
    return out
