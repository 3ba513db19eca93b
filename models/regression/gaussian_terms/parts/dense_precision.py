"""Compiled: the inverse of a kernel's matrix among some points."""

import math

import numpy as np
from numba import types

from posterity.kernels.compiled import add_row
from posterity.numerics import lapack
from posterity.numerics.arrays import Array
from posterity.numerics.jit import caller, jit

_COUNT, _SIZE, _FACTORS, _JITTER, _POTRF, _POTRI, _POINTS = range(7)
_lapack = caller(types.float64(*[types.int64] * 5))


def constants_of(plan: Array, points: Array, jitter: float) -> Array:
    """The points come by row and then by column, and the plan last."""
    head = *points.shape, len(plan), jitter, lapack.address("dpotrf"), lapack.address("dpotri")
    return np.concatenate([head, points.ravel(), points.T.ravel(), plan.ravel()])


@jit
def invert(theta: Array, constants: Array, square: Array) -> float:
    """Put Q in the upper triangle of the flat `square`, and 0 below. Return log|Q|."""
    count, size = int(constants[_COUNT]), int(constants[_SIZE])
    middle, end = _POINTS + count * size, _POINTS + 2 * count * size
    points, columns = constants[_POINTS:middle], constants[middle:end].reshape((size, count))
    plan, work = constants[end:].reshape((int(constants[_FACTORS]), -1)), np.empty((2, count))
    trace, log_det = 0.0, 0.0
    for p in range(len(square)):
        square[p] = 0.0
    for i in range(count):
        row = square[i * count + i : (i + 1) * count]
        add_row(theta, plan, points[i * size : (i + 1) * size], columns, i, row, work)
        trace += row[0]
    for i in range(count):
        square[i * count + i] += constants[_JITTER] * trace / count

    flags = np.empty(3, np.int32)
    flags[0], flags[1], flags[2] = 76, count, 0  # "L", the size, and the status
    at = np.int64(flags.ctypes.data)
    arguments = at, at + 4, np.int64(square.ctypes.data), at + 4, at + 8
    _lapack(int(constants[_POTRF]), arguments)
    if flags[2]:
        square[0] = math.nan
        return math.nan
    for i in range(count):
        log_det -= 2 * math.log(square[i * count + i])
    _lapack(int(constants[_POTRI]), arguments)
    return math.nan if flags[2] else log_det
