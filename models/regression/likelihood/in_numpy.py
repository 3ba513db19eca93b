"""The likelihood of Φw + offset in BLAS calls, so that a search or importance compiles nothing."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import NoReturn

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.densities.concave import ConcaveRows
from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.models.common.least_squares import column_lengths
from posterity.models.regression.families.parts.batches import Etas, InBatches
from posterity.models.regression.family import InNumPy
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map

_ROWS_PER_BLOCK = 16_384
_CELLS_PER_PRODUCT = 2**19  # small enough for the cache, large enough that threads seldom meet
_POINTS_PER_TASK = 256
_NUDGE = 1e-10  # keeps the whitening invertible where columns depend on one another


def in_memory(
    family: InNumPy, rows: Rows, constant: float, compiled: Callable[[], CompiledLikelihood]
) -> Likelihood:
    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        value, gradient = _value_and_gradient(family, rows, theta)
        return value + constant, gradient

    return Likelihood(
        rows.x.size,
        compiled,
        value_and_gradient,
        lambda thetas: _values(family, rows, thetas) + constant,
        partial(_hessian, family, rows),
        concave=_concave_rows(family, rows),
    )


def in_batches(
    family: InBatches, rows: Rows, known: Array, constant: float, compiled: Likelihood
) -> Likelihood:
    """`known` has the family's parameters, each NaN if it is the next value in θ."""
    inferred, offset = np.isnan(known), rows.offset

    def split(thetas: Array) -> tuple[Array, Array]:
        parameters = np.tile(known, (*thetas.shape[:-1], 1))
        parameters[..., inferred], coef = np.split(thetas, [inferred.sum()], axis=-1)
        return parameters.T, coef.T

    @np.errstate(all="ignore")
    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        parameters, coef = split(theta)
        value, by_eta, by_parameters = family.slopes(rows.x @ coef + offset, rows, parameters)
        gradient = np.append(by_parameters[inferred], by_eta @ rows.x)
        return value + constant if value < math.inf else -math.inf, gradient

    @np.errstate(all="ignore")
    def values(thetas: Array) -> Array:
        parameters, coef = split(thetas)
        found = family.totals(Etas(rows, coef), parameters) + constant
        for lost in np.flatnonzero(~np.isfinite(found)):
            found[lost] = value_and_gradient(thetas[lost])[0]
        return found

    return replace(
        compiled, value_and_gradient=value_and_gradient, values=values, for_points=compiled
    )


def _concave_rows(family: InNumPy, rows: Rows) -> ConcaveRows:
    def derivative(order: int, eta: Array, at: slice) -> Array:
        some = rows.take(at)
        eta += some.offset
        found = family.derivatives(eta, some.response.astype(eta.dtype))[order]
        return some.weighted(found).astype(eta.dtype, copy=False)

    def curvatures(eta: Array, at: slice) -> Array:
        return np.asarray(derivative(2, eta, at).mean(axis=0).T[..., None])

    return ConcaveRows(rows.x, np.ones((1, 1)), partial(derivative, 1), curvatures)


def streamed(family: InNumPy, data: Data) -> Likelihood:
    """One pass gives the value, gradient and Hessian at a point, or the values at many."""
    columns = data.statistics.stand_in_rows[:, : len(data.layout.columns)]
    root = np.linalg.qr(np.vstack([columns, np.diag(_NUDGE * column_lengths(columns))]), mode="r")
    whitener = np.linalg.inv(root)

    @lru_cache(maxsize=2)
    def at(theta: bytes) -> Array:
        return data.fold(partial(_derivatives, family, np.frombuffer(theta), whitener), np.add)

    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        found = at(theta.tobytes())
        return float(found[0]), found[1 : 1 + len(theta)]

    def hessian(theta: Array, directions: Array) -> Array:
        change, whitened = root @ directions, at(theta.tobytes())[1 + len(theta) :]
        return np.asarray(change.T @ whitened.reshape(root.shape) @ change)

    def values(thetas: Array) -> Array:
        return data.fold(partial(_values_in_tasks, family, thetas), np.add)

    # The cost is that of a pass, however many points share it, so they are never cut into tasks.
    return Likelihood(1, _refuse, value_and_gradient, values, hessian)


def _value_and_gradient(family: InNumPy, rows: Rows, theta: Array) -> tuple[float, Array]:
    values, slopes, _ = family.derivatives(rows.x @ theta + rows.offset, rows.response)
    return float(rows.total(values)), rows.weighted(slopes) @ rows.x


def _hessian(family: InNumPy, rows: Rows, theta: Array, directions: Array) -> Array:
    """−Σ curvature·φφᵀ. The rows are whitened first, so the condition number is never squared."""

    def part(at: slice) -> Array:
        some = rows.take(at)
        curvatures = family.derivatives(some.x @ theta + some.offset, some.response)[2]
        scaled = some.x @ directions
        scaled *= np.sqrt(some.weighted(curvatures))[:, None]
        return np.asarray(scaled.T @ scaled)

    return np.asarray(-sum(parallel_map(part, blocks(len(rows), _ROWS_PER_BLOCK))))


def _values(family: InNumPy, rows: Rows, thetas: Array) -> Array:
    found = np.zeros(len(thetas))
    size = math.ceil(len(rows) / max(math.ceil(len(rows) * len(thetas) / _CELLS_PER_PRODUCT), 1))
    buffer = np.empty((size, len(thetas)))
    for some in map(rows.take, blocks(len(rows), size)):
        eta = np.matmul(some.x, thetas.T, out=buffer[: len(some)])
        if some.extras:
            eta += some.offset[:, None]
        with np.errstate(over="ignore"):
            y = some.weighted(some.response)
            totals = thetas @ (y @ some.x) + y @ some.offset - family.cumulants(eta, some)
            if (lost := np.isinf(totals)).any():
                eta = some.x @ thetas[lost].T + some.offset[:, None]
                totals[lost] = some.total(family.derivatives(eta, some.response[:, None])[0])
        found += totals
    return found


def _derivatives(family: InNumPy, theta: Array, whitener: Array, rows: Rows) -> Array:
    if not len(rows):
        return np.zeros(1 + len(theta) + whitener.size)
    hessian = _hessian(family, rows, theta, whitener)
    return np.hstack([*_value_and_gradient(family, rows, theta), hessian.ravel()])


def _values_in_tasks(family: InNumPy, thetas: Array, rows: Rows) -> Array:
    tasks = [thetas[some] for some in blocks(len(thetas), _POINTS_PER_TASK)]
    return np.concatenate(list(parallel_map(partial(_values, family, rows), tasks)))


def _refuse() -> NoReturn:
    raise InputError(
        "NUTS and ADVI would need thousands of passes over a streamed table, and auto turns to "
        "NUTS if importance sampling fails. Use method 'importance', 'laplace' or 'map', or fit "
        "po.read_table(path) (--no-stream)."
    )
