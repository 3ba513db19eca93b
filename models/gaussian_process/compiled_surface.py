"""The series of a `Surface` with their gradient, for a sampler to call without Python."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from posterity.densities.tuned import CompiledLikelihood
from posterity.models.gaussian_process.compiled import filled_in
from posterity.models.gaussian_process.surface import NODES, TOLERANCE, Surface
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import caller

_DOUBLES = ctypes.POINTER(ctypes.c_double)
_Callback = ctypes.CFUNCTYPE(ctypes.c_double, _DOUBLES, _DOUBLES)
_call_back = caller(types.float64(types.uintp, types.uintp))


def likelihood(
    surface: Surface, rows: int, settings: Array, exact: Callable[[Array], tuple[float, Array]]
) -> CompiledLikelihood:
    """`settings` are those of `compiled.evidence`. Outside the series it calls `exact`."""
    shape = (np.isnan(settings).sum(),)

    @_Callback
    def callback(theta: Any, out: Any) -> float:
        try:
            with np.errstate(all="ignore"):  # this runs in the sampler's thread
                value, gradient = exact(np.ctypeslib.as_array(theta, shape))
        except (np.linalg.LinAlgError, ArithmeticError):
            return -math.inf
        np.ctypeslib.as_array(out, shape)[:] += gradient
        return value

    address = ctypes.cast(callback, ctypes.c_void_p).value
    return CompiledLikelihood(
        _evidence, surface.table(), np.array([rows, address], float), settings, callback
    )


@jitable
def _polynomials(x: float, count: int) -> Array:
    """The first Chebyshev polynomials at x, above their derivatives."""
    found = np.zeros((2, count))
    found[0, 0], found[0, 1], found[1, 1] = 1.0, x, 1.0
    for k in range(2, count):
        found[0, k] = 2 * x * found[0, k - 1] - found[0, k - 2]
        found[1, k] = 2 * (found[0, k - 1] + x * found[1, k - 1]) - found[1, k - 2]
    return found


@jitable
def _summed(series: Array, across: Array, along: Array) -> tuple[float, float, float, float]:
    """Its value, its slopes across and along the panel, and the size of its last terms."""
    value, by_across, by_along, error = 0.0, 0.0, 0.0, 0.0
    for i in range(NODES):
        row, term, slope = series[i * along.shape[1] :], 0.0, 0.0
        for j in range(along.shape[1]):
            term += row[j] * along[0, j]
            slope += row[j] * along[1, j]
        value += term * across[0, i]
        by_across += term * across[1, i]
        by_along += slope * across[0, i]
        error += abs(term) * (i >= NODES - 3)
    return value, by_across, by_along, error


def _evidence(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """`x` is the surface's table. `y` holds the number of rows, and the callback's address."""
    (values, jitter, noise), count = filled_in(theta, settings), y[0]
    variance, whole_noise = values[1] ** 2, noise + jitter * count
    log_l, log_t = math.log(values[0]), math.log(whole_noise / variance)
    for panel in x:
        position, height = 2 * (log_l - panel[0]), (log_t - panel[1]) / panel[2]
        if not (abs(position) <= 1 and abs(height) <= 1):
            continue
        across, along = _polynomials(position, NODES), _polynomials(height, int(panel[3]))
        det = _summed(panel[4:], across, along)
        log_form = _summed(panel[4 + NODES * int(panel[3]) :], across, along)
        form = math.exp(log_form[0]) / variance
        if not det[3] + form * log_form[3] < TOLERANCE:
            break
        by_noise = -(det[2] + form * log_form[2]) / (2 * panel[2] * whole_noise)
        by_logs = (
            -(det[1] + form * log_form[1]),
            form - count - 2 * noise * by_noise,
            2 * noise * by_noise,
        )
        place = 0
        for k in range(3):
            if math.isnan(settings[2 + k]):
                gradient[place] += by_logs[k] / values[k]
                place += 1
        return float(-(det[0] + form + count * math.log(2 * math.pi * variance)) / 2)
    return float(_call_back(np.int64(y[1]), (theta.ctypes.data, gradient.ctypes.data)))
