"""Call a model's C function on many points, or through a dense preconditioner.

Both reach it by its address, so they are compiled once for all models.
"""

import math
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from posterity.densities.density import STOPPED
from posterity.numerics.arrays import Array
from posterity.numerics.jit import jit, matrix_at, vector_at

SHIFT, AXES, CALLEE = range(3)
"""The rows of the preconditioner's header. The last holds two addresses and the switch to stop."""


@intrinsic
def _call(_context: Any, address: Any, arguments: Any) -> Any:
    """It takes the size, then the addresses of z, the gradient, the value and the header."""

    def generate(_: Any, builder: Any, _signature: Any, given: Any) -> Any:
        whole, pointer = ir.IntType(64), ir.IntType(8).as_pointer()
        size, *places = (builder.extract_value(given[1], i) for i in range(5))
        function = ir.FunctionType(whole, [whole, *[pointer] * 4])
        pointers = [builder.inttoptr(place, pointer) for place in places]
        return builder.call(builder.inttoptr(given[0], function.as_pointer()), [size, *pointers])

    return types.int64(types.int64, types.UniTuple(types.int64, 5)), generate


@jit
def evaluate_many(address: int, header: int, points: Array, values: Array, gradients: Array) -> int:
    """It returns the largest of the function's codes."""
    size, worst = points.shape[1], 0
    point, gradient = np.int64(points.ctypes.data), np.int64(gradients.ctypes.data)
    for row in range(len(points)):
        value, offset = np.int64(values.ctypes.data) + 8 * row, 8 * size * row
        worst = max(worst, _call(address, (size, point + offset, gradient + offset, value, header)))
    return worst


@jit
def evaluate_one(callee: tuple[int, int], point: Array, gradient: Array) -> float:
    """The value, or −∞ if there is none. `callee` holds the function's and the header's address."""
    value = np.full(1, -np.inf)
    places = np.int64(point.ctypes.data), np.int64(gradient.ctypes.data)
    _call(callee[0], (len(point), *places, np.int64(value.ctypes.data), callee[1]))
    return value[0] if math.isfinite(value[0]) else -math.inf


def densely_preconditioned(size: int, z_: Any, gradient_: Any, value: Any, header_: Any) -> int:
    header = numba.carray(header_, (CALLEE + 1, 3), dtype=np.int64)
    z, out = numba.carray(z_, size), numba.carray(gradient_, size)
    if header[CALLEE, 2]:
        value[0], out[:] = STOPPED, 1.0
        return 0
    shift, axes, count = vector_at(header, SHIFT), matrix_at(header, AXES), len(z)
    work = np.empty(2 * count + 1)  # the point, its gradient and its value
    for i in range(count):
        offset = 0.0
        for j in range(count):
            offset += axes[i, j] * z[j]
        work[i], out[i] = offset, 0.0
    for i in range(count):
        work[i] += shift[i]
    at = np.int64(work.ctypes.data)
    if _call(header[CALLEE, 0], (count, at, at + 8 * count, at + 16 * count, header[CALLEE, 1])):
        return 1
    value[0] = work[2 * count]
    for i in range(count):
        for j in range(count):
            out[j] += axes[i, j] * work[count + i]
    return 0 if math.isfinite(value[0]) else 1
