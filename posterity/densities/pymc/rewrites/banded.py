"""The map from standard normals z to a Gaussian with a banded precision, and its derivatives.

The Gaussian is a prior, under which R·v − c is N(0, I), times a stand-in for the likelihood, which
is exp(h·v − w·v²/2) for each element. With its precision RᵀR + diag(w) = L·Lᵀ and its mean m,
v = m + L⁻ᵀz. A band has a row for each element i, whose column k belongs to element i − k.
"""

import inspect
import math
import zlib
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba import types
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from posterity.densities.native import compiled
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import MATRIX, VECTOR, caller, compiled_once, jit

# Further from 0 than this, rounding hides z from the model, whose density is then flat in z.
_MOST_SDS = 1e13
_PLACE = types.float64(MATRIX, VECTOR, MATRIX, VECTOR, MATRIX, VECTOR)
_PULL_BACK = types.float64(MATRIX, VECTOR, MATRIX, VECTOR, VECTOR, types.float64, MATRIX, MATRIX)
_call_place, _call_pull_back = caller(_PLACE), caller(_PULL_BACK)


@jitable
def _solve_transposed(factor: Array, width: int, x: Array) -> None:
    for i in range(len(x) - 1, -1, -1):
        x[i] /= factor[i, 0]
        for k in range(1, min(width, i + 1)):
            x[i - k] -= factor[i, k] * x[i]


def _place(root: Array, c: Array, stand_in: Array, z: Array, factor: Array, v: Array) -> float:
    """The log Jacobian. `factor` gets the band of L, and Lᵀm as one more column."""
    count, width = root.shape
    for i in range(count):
        for k in range(width):
            factor[i, k] = 0.0
        factor[i, 0], factor[i, width] = stand_in[i, 0], stand_in[i, 1]
        for k in range(min(width, i + 1)):
            factor[i - k, width] += root[i, k] * c[i]
            for j in range(k, min(width, i + 1)):
                factor[i - k, j - k] += root[i, k] * root[i, j]
    total = 0.0
    for i in range(count):
        reach = min(width, i + 1)
        for k in range(reach - 1, -1, -1):
            cell = factor[i, k]
            for j in range(k + 1, reach):
                cell -= factor[i, j] * factor[i - k, j - k]
            factor[i, k] = cell / factor[i - k, 0] if k else math.sqrt(cell)
        for k in range(1, reach):
            factor[i, width] -= factor[i, k] * factor[i - k, width]
        factor[i, width] /= factor[i, 0]
        v[i], total = factor[i, width] + z[i], total - math.log(factor[i, 0])
    _solve_transposed(factor, width, v)
    for i in range(count):
        if abs(v[i]) * factor[i, 0] > _MOST_SDS:
            return -math.inf
    return total


def _pull_back(
    root: Array, c: Array, factor: Array, v: Array, by_v: Array, by_log: float, by_root: Array,
    out: Array,
) -> float:  # fmt: skip
    """`out` gets the derivatives by c and by z."""
    count, width = root.shape
    by_c, by_z, by_factor = out[0], out[1], np.empty((count, width))
    for i in range(count):
        by_z[i] = by_v[i]
        for k in range(1, min(width, i + 1)):
            by_z[i] -= factor[i, k] * by_z[i - k]
        by_c[i] = by_z[i] = by_z[i] / factor[i, 0]
    _solve_transposed(factor, width, by_c)  # for now, by the precision times the mean
    for i in range(count):
        for k in range(min(width, i + 1)):
            by_factor[i, k] = -v[i] * by_z[i - k] - by_c[i] * factor[i - k, width]
        by_factor[i, 0] -= by_log / factor[i, 0]
    for i in range(count - 1, -1, -1):  # from derivatives by L to those by the precision
        reach = min(width, i + 1)
        for k in range(reach):
            by_factor[i, k] = cell = by_factor[i, k] / (factor[i - k, 0] * (1 if k else 2))
            if k:
                by_factor[i - k, 0] -= cell * factor[i, k]
            for j in range(k + 1, reach):
                by_factor[i, j] -= cell * factor[i - k, j - k]
                by_factor[i - k, j - k] -= cell * factor[i, j]
    for i in range(count - 1, -1, -1):
        total = 0.0
        for k in range(width):
            by_root[i, k] = by_c[i - k] * c[i] if k <= i else 0.0
        for k in range(min(width, i + 1)):
            total += by_c[i - k] * root[i, k]
            for j in range(k, min(width, i + 1)):
                by_root[i, k] += by_factor[i - k, j - k] * root[i, j]
                by_root[i, j] += by_factor[i - k, j - k] * root[i, k]
        by_c[i] = total
    return 0.0


@jit
def _place_each(
    address: int, roots: Array, c: Array, stand_in: Array, z: Array, factors: Array, v: Array
) -> None:
    for s in range(len(z)):
        _call_place(address, (roots[s], c[s], stand_in, z[s], factors[s], v[s]))


def placed(roots: Array, c: Array, stand_in: Array, z: Array) -> tuple[Array, Array]:
    """v and the band of L, for each row of z."""
    count, size, width = roots.shape
    factors, v = np.empty((count, size, width + 1)), np.empty(z.shape)
    given = (np.array(each, float, order="C") for each in (roots, c, stand_in, z))
    _place_each(compiled(_place, _PLACE).address, *given, factors, v)
    return v, factors[..., :width]


def times(bands: Array, x: Array, *, transposed: bool = False) -> Array:
    """L·x or Lᵀ·x, for each row of x."""
    found, size = np.zeros(x.shape), x.shape[1]
    for k in range(bands.shape[2]):
        own, earlier = np.s_[:, k:], np.s_[:, : size - k]
        to, of = (earlier, own) if transposed else (own, earlier)
        found[to] += bands[:, k:, k] * x[of]
    return found


def symbolic(root: Any, c: Any, stand_in: Any, z: Any) -> tuple[Any, Any]:
    """v and the log Jacobian. Calls by address keep the loops out of each model's compiling."""
    functions = compiled(_place, _PLACE), compiled(_pull_back, _PULL_BACK)
    addresses = pytensor.shared(np.array([each.address for each in functions]), shape=(2,))
    v, log_jacobian, _ = _Place()(addresses, root, c, stand_in, z)
    return v, log_jacobian


class _Compiled(Op):
    """Its `body` is for numba, and also runs as it is where the graph is interpreted."""

    __props__ = ()
    body: Any

    def perform(self, node: Any, inputs: list[Array], outputs: list[Any]) -> None:

        for output, value in zip(outputs, compiled_once(self.body)(*inputs), strict=True):
            output[0] = value


class _Place(_Compiled):
    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [inputs[-1].type(), pt.dscalar(), pt.dmatrix()])

    @staticmethod
    def body(addresses: Array, root: Array, c: Array, stand_in: Array, z: Array) -> Any:
        factor, v = np.empty((len(z), root.shape[1] + 1)), np.empty(len(z))
        given = root.copy(), c.copy(), stand_in.copy(), z.copy(), factor, v
        return v, np.asarray(_call_place(addresses[0], given)), factor

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[moves, moves, False] for moves in (False, True, True, False, True)]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        by_v, by_log = (
            output.zeros_like() if isinstance(each.type, DisconnectedType) else each
            for output, each in zip(outputs[:2], cotangents, strict=False)
        )
        by_root, by_c, by_z = _PullBack()(*inputs[:3], outputs[2], outputs[0], by_v, by_log)
        return [DisconnectedType()(), by_root, by_c, DisconnectedType()(), by_z]


class _PullBack(_Compiled):
    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [inputs[at].type() for at in (1, 2, 4)])

    @staticmethod
    def body(
        addresses: Array, root: Array, c: Array, factor: Array, v: Array, by_v: Array, by_log: Array
    ) -> Any:
        by_root, out = np.empty(root.shape), np.empty((2, len(v)))
        given = root.copy(), c.copy(), factor.copy(), v.copy(), by_v.copy(), by_log.item()
        _call_pull_back(addresses[1], (*given, by_root, out))
        return by_root, out[0], out[1]


@register_funcify_default_op_cache_key(_Compiled)
def _for_numba(op: _Compiled, **_: Any) -> tuple[Any, int]:
    """With a key that changes when the body does."""
    return numba_njit(op.body), zlib.crc32(inspect.getsource(op.body).encode())
