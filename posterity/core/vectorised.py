"""Compiled helpers for kernels, written so that loops over rows become SIMD code."""

import math
from typing import Any

import numba
import numpy as np

from posterity.core.arrays import Array
from posterity.core.native import OPTIONS

TILE = 128
"""Rows in a tile. A product of this many numbers from 1 to 200 is still a float."""

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(k) for k in range(12, -1, -1))


@numba.njit(inline="always", **OPTIONS)
def exp_negative(x: float) -> Any:
    """eˣ for x ≤ 0, to 1e-13. A call to the C library would keep the loop from vectorising."""
    x = max(x, -700.0)
    k = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * r + coefficient
    return series * np.int64((np.int32(k) + 1023) << 52).view(np.float64)


def tiled(x: Array, scale: Array | None = None) -> Array:
    """(N, D) as (tiles·D, TILE): each tile's columns lie along memory, padded with zeros.

    Loops over a tile then run across rows, and use data that is still in the first cache.
    """
    count, size = x.shape
    whole, rest = divmod(count, TILE)
    tiles = np.zeros((whole + bool(rest), size, TILE))
    tiles[:whole] = x[: whole * TILE].reshape(whole, TILE, size).transpose(0, 2, 1)
    tiles[whole:, :, :rest] = x[whole * TILE :].T
    if scale is not None:
        tiles *= np.pad(scale, (0, -count % TILE)).reshape(-1, 1, TILE)
    return tiles.reshape(-1, TILE)
