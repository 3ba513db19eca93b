"""A density of a few outer coordinates and many inner ones that are nearly N(0, I) given those."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numba import types

from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.jit import caller, jit
from posterity.numerics.pointers import Table
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map

SIGNATURE = types.float64(*[types.int64] * 5)
call = caller(SIGNATURE)
_SECONDS_PER_TASK = 0.005


class Mode(IntEnum):
    REUSE = 0
    """The outer coordinates are those of the last call with this memory. Inner derivatives only."""
    INNER = 1
    """Any point. Inner derivatives only."""
    WHOLE = 2
    PLACE = 3
    """In place of derivatives, the model's own parameters. The value is the density's to define."""
    PLACE_AGAIN = 4
    """The same, with the outer coordinates of the last call, and no value."""


@struct
class Blocked:
    """`function(table, point, gradient, memory, mode)` takes addresses, and gives the log density.

    Moving the outer coordinates, which come first, costs a factorisation. It is kept in `memory`.
    """

    outer: int
    function: int
    table: Table
    memory_size: int
    seconds_each: float
    factor_share: float
    """Of that time."""
    named: Callable[[Array], Parameters]
    """The model's variables, from rows of what `Mode.PLACE` gives."""

    def memory(self) -> Array:
        found = np.empty(self.memory_size)
        found[0] = 0.0  # marks it as new
        return found

    def at(self, points: Array, mode: Mode) -> tuple[Array, Array]:
        points = np.ascontiguousarray(points, dtype=float)
        values, out = np.empty(len(points)), np.empty(points.shape)

        def work(at: slice) -> None:
            memory, own = self.memory(), (points[at], out[at], values[at])
            _at_rows(self.function, self.table.address, memory.ctypes.data, int(mode), *own)

        size = max(int(_SECONDS_PER_TASK / self.seconds_each), 16)
        list(parallel_map(work, blocks(len(points), size)))
        return values, out


@jit
def _at_rows(
    function: int, table: int, memory: int, mode: int, points: Array, out: Array, values: Array
) -> None:
    for row in range(len(points)):
        point, own = np.int64(points.ctypes.data), np.int64(out.ctypes.data)
        step = 8 * row * points.shape[1]
        values[row] = call(function, (table, point + step, own + step, memory, mode))
