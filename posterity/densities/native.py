"""The compiled half of a tuned density: preconditioner, transforms, Jacobians and priors.

It calls a model's likelihood through an address, so numba compiles and caches each once,
whatever the data. Everything it reads is reached through one integer `header`, which is the
only argument that a sampler's C interface leaves free. A PyMC model's compiled graph is called in
the same way, as a likelihood that holds its own priors.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types

from posterity.densities.density import STOPPED, Compiled
from posterity.densities.preconditioners import Preconditioner
from posterity.numerics.arrays import Array
from posterity.numerics.jit import (
    MATRIX,
    POINTER,
    VECTOR,
    addresses,
    c_function,
    caller,
    jit,
    matrix_at,
    vector_at,
)
from posterity.system.progress import Progress

LIKELIHOOD = types.float64(VECTOR, VECTOR, MATRIX, VECTOR, VECTOR)
_call = caller(LIKELIHOOD)

# The header has one row for each array (address, rows, columns), then one of switches.
_COORDINATES, _GAUSSIAN, _SCALED, _SHIFT, _AXES, _X, _Y, _SETTINGS, _SWITCHES = range(9)
_ADDRESS, _JACOBIAN, _STOPPED = range(3)
HEADER_SHAPE = _SWITCHES + 1, 3
_POSITIVE, _UNIT, _RISING = 1, 2, 3
_NOTHING = np.empty((0, 0))


def header(
    address: int,
    data: Sequence[Array],
    frame: Preconditioner | None = None,
    priors: Sequence[Array] = (_NOTHING,) * 3,
    jacobian: bool = True,
) -> tuple[Array, list[Array]]:
    """With the arrays that it points to, which the caller must keep alive.

    `data` are the likelihood's x, y and settings, and `priors` the three tables of a `Space`.
    """
    own = *priors, *((frame.shift, frame.packed) if frame else (_NOTHING,) * 2), *data
    arrays = [np.ascontiguousarray(each, dtype=float) for each in own]
    return np.array([*addresses(arrays), (address, jacobian, 0)], dtype=np.int64), arrays


@cache
def compiled(function: Callable[..., float], signature: Any = LIKELIHOOD) -> Any:
    """A C function, which has an `address`."""
    with Progress("Compiling"):
        return c_function(signature, function)


@jit
def scalar_prior(x: float, row: Array) -> tuple[float, float]:
    """The value and slope of `PriorForm`, which fill `row` after the support."""
    centre, square, absolute, student, spread = row[2], row[3], row[4], row[5], row[6]
    log, log_square, inverse, log_complement = row[7], row[8], row[9], row[10]
    x, stretch = (x * x, 2 * x) if row[11] else (x, 1.0)
    d = x - centre
    value = row[1] - (square * d) * d - absolute * abs(d)
    slope = -2 * square * d - absolute * np.sign(d)
    if student:
        value -= student * math.log1p(d * d / spread)
        slope -= 2 * student * d / (spread + d * d)
    if log or log_square:
        log_x = math.log(x)
        value += log * log_x - log_square * (log_x - centre) ** 2
        slope += (log - 2 * log_square * (log_x - centre)) / x
    if inverse:
        value -= inverse / x
        slope += inverse / x / x
    if log_complement:
        value += log_complement * math.log1p(-x)
        slope -= log_complement / (1 - x)
    return value, stretch * slope


@jit
def evaluate(header: Array, u: Array, gradient: Array, theta: Array) -> float:
    """The log density at u. It fills `gradient`, and uses `theta` for the constrained values.

    Those two may go on past u, with parameters that only the likelihood sees.
    """
    coordinates, gaussian = matrix_at(header, _COORDINATES), matrix_at(header, _GAUSSIAN)
    x, y, settings = matrix_at(header, _X), vector_at(header, _Y), vector_at(header, _SETTINGS)
    size, likelihood = len(u), header[_SWITCHES, _ADDRESS]
    if len(coordinates) < size:  # it holds its own priors, and sets the whole gradient
        return float(_call(likelihood, (u, gradient, x, y, settings)))
    for i in range(size):
        gradient[i] = 0.0
        support = coordinates[i, 0]
        if support == _POSITIVE:
            theta[i] = math.exp(u[i])
        elif support == _UNIT:
            theta[i] = 1 / (1 + math.exp(-u[i]))
        elif support == _RISING:
            theta[i] = theta[i - 1] + math.exp(u[i])
        else:
            theta[i] = u[i]

    value: float = _call(likelihood, (theta, gradient, x, y, settings))

    for k in range(len(gaussian)):
        residual = gaussian[k, size]
        for i in range(size):
            residual -= gaussian[k, i] * theta[i]
        for i in range(size):
            gradient[i] += residual * gaussian[k, i]
        value += gaussian[k, size + 1] - 0.5 * residual * residual

    scaled = matrix_at(header, _SCALED)
    for k in range(len(scaled)):
        i, of_scale, factor = int(scaled[k, 0]), int(scaled[k, 1]), scaled[k, 3]
        variance = scaled[k, 2] + factor * theta[of_scale] ** 2
        square = theta[i] ** 2 / variance
        value -= 0.5 * (math.log(2 * math.pi * variance) + square)
        gradient[i] -= theta[i] / variance
        gradient[of_scale] += (square - 1) * factor * theta[of_scale] / variance

    jacobian = header[_SWITCHES, _JACOBIAN]
    for i in range(size - 1, -1, -1):  # a rising coordinate passes its gradient down
        log_prior, slope = scalar_prior(theta[i], coordinates[i])
        value += log_prior
        gradient[i] += slope
        support = coordinates[i, 0]
        if support == _POSITIVE:
            value += jacobian * u[i]
            gradient[i] = gradient[i] * theta[i] + jacobian
        elif support == _UNIT:
            value -= jacobian * (abs(u[i]) + 2 * math.log1p(math.exp(-abs(u[i]))))
            gradient[i] = gradient[i] * theta[i] * (1 - theta[i]) + jacobian * (1 - 2 * theta[i])
        elif support == _RISING:
            value += jacobian * u[i]
            gradient[i - 1] += gradient[i]
            gradient[i] = gradient[i] * math.exp(u[i]) + jacobian
    return value


@jit
def _evaluate_rows(header: Array, points: Array, values: Array, gradients: Array) -> None:
    theta = np.empty(points.shape[1])
    for row in range(len(points)):
        values[row] = evaluate(header, points[row], gradients[row], theta)


def evaluate_many(header: Array, points: Array) -> tuple[Array, Array]:
    """Values and gradients."""
    results = np.empty(len(points)), np.empty(points.shape)
    _evaluate_rows(header, np.array(points, float, order="C"), *results)
    return results


@jit
def add_gradients(
    address: int, thetas: Array, out: Array, x: Array, y: Array, settings: Array
) -> None:
    """Those of a likelihood alone."""
    for row in range(len(thetas)):
        _call(address, (thetas[row], out[row], x, y, settings))


def _preconditioned(size: int, z_: Any, gradient_: Any, value: Any, header_: Any) -> int:
    header = numba.carray(header_, HEADER_SHAPE, dtype=np.int64)
    z, out = numba.carray(z_, size), numba.carray(gradient_, size)
    if header[_SWITCHES, _STOPPED]:
        value[0], out[:] = STOPPED, 1.0
        return 0
    shift, axes = vector_at(header, _SHIFT), matrix_at(header, _AXES)
    work = np.empty((3, len(z)))
    u, gradient = work[0], work[1]
    dense = len(z) * (len(axes) == len(z))  # a diagonal matrix has one row
    for i in range(len(z)):
        offset = 0.0 if dense else axes[0, i] * z[i]
        for j in range(dense):
            offset += axes[i, j] * z[j]
        u[i] = offset
    for i in range(len(z)):
        u[i] += shift[i]
        out[i] = 0.0
    total = value[0] = evaluate(header, u, gradient, work[2])
    for i in range(len(z)):
        total += gradient[i]
        if not dense:
            out[i] = axes[0, i] * gradient[i]
        for j in range(dense):
            out[j] += axes[i, j] * gradient[i]
    return 0 if math.isfinite(total) else 1  # nutpie takes a positive code as a divergence


def _copy_point(size: int, _out_size: int, z: Any, out: Any, _header: Any) -> int:
    for i in range(size):
        out[i] = z[i]
    return 0


@cache
def _sampler_callbacks() -> tuple[Any, Any]:
    """With the signatures that nutpie calls. Its "expand" step here keeps each point as it is."""
    log_density = types.int64(types.uint64, POINTER, POINTER, POINTER, types.voidptr)
    expand = types.int64(types.uint64, types.uint64, POINTER, POINTER, types.voidptr)
    return c_function(log_density, _preconditioned), c_function(expand, _copy_point)


def for_sampler(header: Array, keep_alive: object) -> Compiled:
    return Compiled(*_sampler_callbacks(), header, keep_alive)
