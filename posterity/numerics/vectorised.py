"""Compiled helpers for kernels, written so that loops over rows become SIMD code."""

import math
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.inlining import inlined

TILE = 128
"""Rows in a tile. A product of this many numbers from 1 to 200 is still a float."""

_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_TAYLOR = tuple(1 / math.factorial(k) for k in range(12))
_COSINE = tuple((-4 * math.pi**2) ** k / math.factorial(2 * k) for k in range(12))
_ATANH = tuple(2 / (2 * k + 1) for k in range(10))
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD


@inlined
def exp_negative(x: float) -> Any:
    """eˣ for x ≤ 0, to 1e-13. A call to the C library would keep the loop from vectorising."""
    x = max(x, -700.0)
    k = np.rint(x * 1.4426950408889634)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    # Two short chains of multiplications run side by side, where one long one would wait.
    c, q = _TAYLOR, r * r
    even = c[0] + q * (c[2] + q * (c[4] + q * (c[6] + q * (c[8] + q * c[10]))))
    odd = c[1] + q * (c[3] + q * (c[5] + q * (c[7] + q * (c[9] + q * c[11]))))
    series = even + r * odd
    return series * np.int64((np.int32(k) + 1023) << 52).view(np.float64)


@inlined
def log1p_positive(x: float) -> Any:
    """log(1 + x) for a finite x ≥ 0, to 1e-15, likewise with no call."""
    bits = np.float64(1 + x).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> 52
    # 1 + x = 2ᵏ·(1 + f), with 1 + f between √½ and √2. A small x keeps its own digits.
    f = np.int64(bits - (k << 52)).view(np.float64) - 1
    f += (k == 0) * (x - f)
    s = f / (2 + f)
    c, square = _ATANH, s * s
    q = square * square
    even = c[0] + q * (c[2] + q * (c[4] + q * (c[6] + q * c[8])))
    odd = c[1] + q * (c[3] + q * (c[5] + q * (c[7] + q * c[9])))
    return s * (even + square * odd) + np.int32(k) * math.log(2)


@inlined
def cos_of_turns(turns: float) -> Any:
    """cos(2π·turns), to 1e-12, likewise."""
    c, square = _COSINE, (turns - np.rint(turns)) ** 2
    q = square * square
    even = c[0] + q * (c[2] + q * (c[4] + q * (c[6] + q * (c[8] + q * c[10]))))
    odd = c[1] + q * (c[3] + q * (c[5] + q * (c[7] + q * (c[9] + q * c[11]))))
    return even + square * odd


@inlined
def softplus(x: float) -> Any:
    """log(1 + eˣ), and its slope."""
    small = exp_negative(-abs(x))
    return max(x, 0.0) + log1p_positive(small), max(np.float64(x > 0), small) / (1 + small)


@inlined
def combine(x: Array, first: int, weights: Array, out: Array) -> None:
    """out = weights·tile, for the tile that starts at x[first]."""
    for n in range(TILE):
        out[n] = 0.0
    add_columns(x, first, weights, out)


@inlined
def add_columns(x: Array, first: int, weights: Array, out: Array) -> None:
    """out += weights·tile. Four columns share each store."""
    whole = len(weights) - len(weights) % 4
    for j in range(0, whole, 4):
        a, b, c, d, at = weights[j], weights[j + 1], weights[j + 2], weights[j + 3], first + j
        for n in range(TILE):
            out[n] += a * x[at, n] + b * x[at + 1, n] + c * x[at + 2, n] + d * x[at + 3, n]
    for j in range(whole, len(weights)):
        a = weights[j]
        for n in range(TILE):
            out[n] += a * x[first + j, n]


@inlined
def accumulate(x: Array, first: int, factors: Array, totals: Array) -> None:
    """totals += tile·factors. Four columns share each load."""
    whole = len(totals) - len(totals) % 4
    for j in range(0, whole, 4):
        a, b, c, d, at = 0.0, 0.0, 0.0, 0.0, first + j
        for n in range(TILE):
            a += factors[n] * x[at, n]
            b += factors[n] * x[at + 1, n]
            c += factors[n] * x[at + 2, n]
            d += factors[n] * x[at + 3, n]
        totals[j] += a
        totals[j + 1] += b
        totals[j + 2] += c
        totals[j + 3] += d
    for j in range(whole, len(totals)):
        a = 0.0
        for n in range(TILE):
            a += factors[n] * x[first + j, n]
        totals[j] += a


def tiled(x: Array) -> Array:
    """(N, D) as (tiles·D, TILE): each tile's columns lie along memory, padded with zeros.

    Loops over a tile then run across rows, and use data that is still in the first cache.
    """
    count, size = x.shape
    whole, rest = divmod(count, TILE)
    memory = np.zeros((whole + bool(rest)) * size * TILE + 8)
    start = -memory.ctypes.data % 64 // 8  # a load across two cache lines costs double
    tiles = memory[start : start - 8].reshape(whole + bool(rest), size, TILE)
    tiles[:whole] = x[: whole * TILE].reshape(whole, TILE, size).transpose(0, 2, 1)
    tiles[whole:, :, :rest] = x[whole * TILE :].T
    return tiles.reshape(-1, TILE)
