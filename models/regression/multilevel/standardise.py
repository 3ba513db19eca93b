"""The compiled map from conditionally standard coordinates z to a model's parameters.

Blocks are placed one after another. Given the earlier ones, a level's likelihood is near a Gaussian
with information γI and linear term γt, where t moves linearly with those blocks and γ follows the
noise. With M = 1 + γΛᵀIΛ = LLᵀ, the level's effects are Λ·L⁻ᵀ(L⁻¹γΛᵀt + z). The map is triangular,
so its Jacobian is exact, and a poor Gaussian costs only speed (Tan, 2021).

δ is the distance from the point of expansion. Its head, in whitened units, covers the `Space`.
"""

import math
from typing import TYPE_CHECKING

import numpy as np

from posterity.densities import native
from posterity.densities.tuned import CompiledLikelihood
from posterity.models.regression.multilevel.levels import one_column, several_columns
from posterity.numerics.arrays import Array
from posterity.numerics.jit import addresses, jit, matrix_at, vector_at
from posterity.priors.base import Support

if TYPE_CHECKING:
    from posterity.models.regression.multilevel.coordinates import Coordinates

_INNER, _CENTRE, _AXES, _POWERS, _FIRST_BLOCK = range(5)
_SHAPE, _KIND, _SCALES, _INFORMATION, _LINEAR, _ROTATION, _ENDS, _COLUMNS, _SLOPES, _ROWS = range(
    10
)
_UNIT = int(Support.UNIT)


def assembled(coordinates: "Coordinates", inner: tuple[Array, object]) -> CompiledLikelihood:
    """The log density of z. `inner` is the native header of all but the effects' prior."""
    kept: list[Array] = []

    def rows(*arrays: Array) -> list[tuple[int, ...]]:
        kept.extend(own := [np.ascontiguousarray(array, dtype=float) for array in arrays])
        return addresses(own)

    table = rows(inner[0].view(float), coordinates.centre, coordinates.axes, coordinates.powers)
    for block in coordinates.blocks:
        (levels, width, _), shifts = block.information.shape, block.shifts
        table += [(block.start, levels, width), (block.has_prior, block.follows_noise, 0)]
        table += rows(block.scales, block.information.reshape(levels, width**2), block.linear)
        places = (each.astype(np.uint64).view(float) for each in (shifts.indptr, shifts.indices))
        table += rows(block.rotation, *places, shifts.data)
    return CompiledLikelihood(
        _log_density,
        np.empty((0, 0)),
        np.array([coordinates.log_constant]),
        np.array(table, dtype=np.int64).ravel().view(float),
        keep_alive=(kept, inner),
    )


def _log_density(z: Array, by_z: Array, _: Array, constant: Array, settings: Array) -> float:
    table = settings.view(np.int64).reshape(-1, 3)
    work, head = np.zeros((6, len(z))), table[_AXES, 1]
    x, delta, linear, by_x, theta = work[0], work[1], work[2], work[3], work[4]
    total: float = constant[0] + _place(table, z, x, delta, linear, work[5])
    for i in range(head, len(z)):
        theta[i] = x[i]
    inner: float = native.evaluate(matrix_at(table, _INNER).view(np.int64), x[:head], by_x, theta)
    _pull_back(table, z, x, delta, linear, by_x, by_z, theta, work[5])
    return total + inner


@jit
def place_many(settings: Array, points: Array, placed: Array, log_jacobians: Array) -> None:
    """Each log Jacobian comes with the effects' log prior, and without `log_constant`."""
    table, work = settings.view(np.int64).reshape(-1, 3), np.empty((3, points.shape[1]))
    for row in range(len(points)):
        for i in range(points.shape[1]):
            work[0, i] = 0.0
        log_jacobians[row] = _place(table, points[row], placed[row], work[0], work[1], work[2])


@jit
def _place(table: Array, z: Array, x: Array, delta: Array, linear: Array, turned: Array) -> float:
    centre, axes, total = vector_at(table, _CENTRE), matrix_at(table, _AXES), 0.0
    for block in range(_FIRST_BLOCK, len(table), _ROWS):
        start, width = table[block + _SHAPE, 0], table[block + _SHAPE, 2]
        stop, has_prior = start + table[block + _SHAPE, 1] * width, table[block + _KIND, 0]
        ends, columns = _integers(table, block + _ENDS), _integers(table, block + _COLUMNS)
        slopes, base = vector_at(table, block + _SLOPES), vector_at(table, block + _LINEAR)
        for i in range(stop - start):
            moved = 0.0
            for cell in range(ends[i], ends[i + 1]):
                moved += slopes[cell] * delta[columns[cell]]
            linear[start + i] = base[i] - moved
        root, out = _root(matrix_at(table, block + _SCALES), width, x), turned[start:stop]
        own = linear[start:stop], z[start:stop], out
        total += _levels(table, block, delta, root, own[0], own[1], own[2], out[:0], root)
        _rotate(matrix_at(table, block + _ROTATION), out, delta[start:stop], False)
        if has_prior:
            for i in range(start, stop):
                x[i] = delta[i]
                delta[i] -= centre[i]
        else:
            for i in range(len(axes)):
                offset = 0.0
                for j in range(len(axes)):
                    offset += axes[i, j] * delta[j]
                x[i] = offset
            for i in range(len(axes)):
                x[i] += centre[i]
    return total


@jit
def _pull_back(
    table: Array,
    z: Array,
    x: Array,
    delta: Array,
    linear: Array,
    by_x: Array,
    by_z: Array,
    by_delta: Array,
    turned: Array,
) -> None:
    axes, powers, by_log_gamma = matrix_at(table, _AXES), vector_at(table, _POWERS), 0.0
    for i in range(len(z)):
        by_delta[i] = by_x[i] if i >= len(axes) else 0.0
    for block in range(len(table) - _ROWS, _FIRST_BLOCK - 1, -_ROWS):
        start, width = table[block + _SHAPE, 0], table[block + _SHAPE, 2]
        stop, has_prior = start + table[block + _SHAPE, 1] * width, table[block + _KIND, 0]
        for j in range(start, start if has_prior else stop):
            by_delta[j] += by_log_gamma * powers[j]
            for i in range(len(axes)):
                by_delta[j] += axes[i, j] * by_x[i]
        by_out, scales = turned[start:stop], matrix_at(table, block + _SCALES)
        _rotate(matrix_at(table, block + _ROTATION), by_delta[start:stop], by_out, True)
        root, by_root = _root(scales, width, x), np.zeros((width, width))
        own = linear[start:stop], z[start:stop], by_out
        found = _levels(
            table, block, delta, root, own[0], own[1], own[2], by_z[start:stop], by_root
        )
        by_log_gamma += found * table[block + _KIND, 1]
        _pull_back_root(scales, x, root, by_root, by_x)
        ends, columns = _integers(table, block + _ENDS), _integers(table, block + _COLUMNS)
        slopes = vector_at(table, block + _SLOPES)
        for i in range(stop - start):
            by_linear = by_out[i]
            for cell in range(ends[i], ends[i + 1]):
                by_delta[columns[cell]] -= slopes[cell] * by_linear


@jit
def _integers(table: Array, row: int) -> Array:
    return vector_at(table, row).view(np.uint64)  # type: ignore[no-any-return]


@jit
def _rotate(rotation: Array, given: Array, out: Array, transposed: bool) -> None:
    """It mixes the levels, for each column alike. An empty one leaves them as they are."""
    levels = len(rotation)
    for i in range(len(out)):
        out[i] = 0.0 if levels else given[i]
    width = len(out) // max(levels, 1)
    for i in range(levels):
        for k in range(width):
            if transposed:
                factor = given[i * width + k]
                for j in range(levels):
                    out[np.uint64(j * width + k)] += rotation[i, j] * factor
            else:
                total = 0.0
                for j in range(levels):
                    total += rotation[i, j] * given[np.uint64(j * width + k)]
                out[i * width + k] = total


@jit
def _root(scales: Array, width: int, x: Array) -> Array:
    """Λ. For each cell, `scales` has its place in x or −1, then any known sd, and its support."""
    root = np.zeros((width, width))
    for i in range(width):
        at, length = int(scales[i * width + i, 0]), scales[i * width + i, 1]
        if at >= 0:
            length = math.exp(x[at])
            length /= 1 + length * (scales[i * width + i, 2] == _UNIT)
        for j in range(i):
            at = int(scales[i * width + j, 0])
            if at >= 0:
                root[i, j] = length * math.tanh(x[at] / 2)
                length /= math.cosh(x[at] / 2)
        root[i, i] = length
    return root


@jit
def _pull_back_root(scales: Array, x: Array, root: Array, by_root: Array, by_x: Array) -> None:
    width = len(root)
    for i in range(width):
        later, squares = root[i, i] * by_root[i, i], root[i, i] ** 2
        for j in range(i - 1, -1, -1):
            at = int(scales[i * width + j, 0])
            if at >= 0:
                direct = by_root[i, j] * math.sqrt(squares) / math.cosh(x[at] / 2)
                by_x[at] += (direct - later * math.tanh(x[at] / 2)) / 2
            later += root[i, j] * by_root[i, j]
            squares += root[i, j] ** 2
        at = int(scales[i * width + i, 0])
        if at >= 0:
            by_x[at] += later * (1 - math.sqrt(squares) * (scales[i * width + i, 2] == _UNIT))


@jit
def _levels(
    table: Array,
    block: int,
    delta: Array,
    root: Array,
    linear: Array,
    z: Array,
    out: Array,
    by_z: Array,
    by_root: Array,
) -> float:
    """The step of `levels` that suits this block."""
    powers, log_gamma = vector_at(table, _POWERS), 0.0
    for i in range(len(powers) * table[block + _KIND, 1]):
        log_gamma += powers[i] * delta[i]
    gamma, information = math.exp(log_gamma), matrix_at(table, block + _INFORMATION)
    if len(root) > 1:
        return float(several_columns(information, gamma, root, linear, z, out, by_z, by_root))
    each, prior = vector_at(table, block + _INFORMATION), table[block + _KIND, 0]
    return float(one_column(each, prior, gamma, root[0, 0], linear, z, out, by_z, by_root))
