"""The softmax likelihood in NumPy, so that most fits compile nothing."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import special

from posterity.densities.concave import ConcaveRows
from posterity.densities.tuned import Likelihood
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map

_LEAST_ROWS = 64
_CELLS_PER_BLOCK, _CELLS_IN_CACHE, _MOST_IN_THREADS = 2**21, 2**17, 200
_MOST_IN_NUMPY = 50  # coefficients. More may need NUTS, which is compiled anyway
_NEGLIGIBLE = -40  # in log odds. Lower ones would reach the slow, subnormal numbers


def _hessian(x: Array, basis: Array, theta: Array, directions: Array) -> Array:
    """−Σ φφᵀ ⊗ (diag p − ppᵀ). The rows are whitened first, so no condition number is squared."""
    (whitened, root), coef = np.linalg.qr(x), theta.reshape(x.shape[1], -1) @ basis
    width, classes = len(root), basis.shape[1]

    def part(at: slice) -> Array:
        chances = special.softmax(x[at] @ coef, axis=1)
        spread = whitened[at, :, None] * chances[:, None, :]
        flat = spread.reshape(len(spread), -1)
        found = (flat.T @ flat).reshape(width, classes, width, classes)
        np.einsum("ikjk->ikj", found)[:] -= (flat.T @ whitened[at]).reshape(width, classes, width)
        return np.asarray(found.reshape(width * classes, -1))

    # A wide matrix is too large to hold once for each block of rows.
    each = parallel_map if width * classes <= _MOST_IN_THREADS else map
    total = sum(each(part, blocks(len(x), _CELLS_PER_BLOCK // (width * classes))))
    moved = np.tensordot(root, basis.T @ directions.reshape(x.shape[1], len(basis), -1), 1)
    moved = moved.reshape(width * classes, -1)
    return np.asarray(moved.T @ total @ moved)


def _values(x: Array, totals: Array, basis: Array, thetas: Array) -> Array:
    """The logits are measured from the last class's, which saves their exponentials."""
    coef = thetas.reshape(len(thetas), x.shape[1], -1) @ (basis[:, :-1] - basis[:, -1:])
    found, by_term = np.tensordot(coef, totals[:, :-1]), np.ascontiguousarray(coef.T)
    for at in blocks(len(x), max(_CELLS_IN_CACHE // coef[:, 0].size, _LEAST_ROWS)):
        odds = x[at] @ by_term
        with np.errstate(over="ignore"):
            own = np.log(np.exp(odds, out=odds).sum(axis=0) + 1).sum(axis=0)
        if (lost := np.isinf(own)).any():
            own[lost] = np.logaddexp.reduce(x[at] @ by_term[..., lost], initial=0).sum(axis=0)
        found -= own
    return found


def _value_and_gradient(x: Array, totals: Array, basis: Array, theta: Array) -> tuple[float, Array]:
    odds = (coef := theta.reshape(x.shape[1], -1) @ basis).T @ x.T
    odds -= (top := odds.max(axis=0))
    sums = np.exp(odds, out=odds).sum(axis=0)
    value = np.vdot(coef, totals) - (top + np.log(sums)).sum()
    return float(value), ((totals - (odds / sums @ x).T) @ basis.T).ravel()


def concave_rows(x: Array, y: Array, basis: Array, weights: Array | None = None) -> ConcaveRows:
    counts = np.ones(len(y)) if weights is None else weights
    seen = (np.arange(basis.shape[1])[:, None] == y) * counts
    seen, rough_counts = seen.astype(np.float32), counts.astype(np.float32)

    def chances(logits: Array, total: Array | float = 1.0) -> Array:
        logits -= logits.max(axis=1, keepdims=True)
        odds = np.exp(np.maximum(logits, _NEGLIGIBLE, out=logits), out=logits)
        odds *= total / odds.sum(axis=1, keepdims=True)
        return np.asarray(odds)

    def slopes(logits: Array, at: slice) -> Array:
        np.subtract(seen[:, at], chances(logits, rough_counts[at]), out=logits)
        return logits

    def curvatures(logits: Array, at: slice) -> Array:
        each = np.ascontiguousarray(chances(logits).T)
        found = each.mean(axis=2)[:, None] * np.eye(len(seen)) - each @ each.mT / len(logits)
        return np.asarray(found * counts[at, None, None])

    return ConcaveRows(x, basis, slopes, curvatures)


def likelihood(
    x: Array, y: Array, basis: Array, is_gaussian: bool, compiled: Likelihood
) -> Likelihood:
    """Under a prior that `is_gaussian`, chains too can do without the `compiled` form."""
    classes = basis.shape[1]
    totals = np.column_stack([x[y == k].sum(axis=0) for k in range(classes)])

    def on_rows(thetas: Array, rows: Array) -> Array:
        logits = x[rows] @ (thetas.reshape(len(thetas), x.shape[1], -1) @ basis)
        surprises = (y[rows, None] == np.arange(classes)) - special.softmax(logits, axis=-1)
        return np.asarray((x[rows].T @ surprises @ basis.T).reshape(thetas.shape))

    hessian, own = partial(_hessian, x, basis), (x, totals, basis)
    found = replace(compiled, cost=x.size * classes, hessian=hessian, rows=len(x), on_rows=on_rows)
    if x.shape[1] * len(basis) > _MOST_IN_NUMPY and not is_gaussian:
        return found
    at_one, at_many = partial(_value_and_gradient, *own), partial(_values, *own)
    return replace(found, value_and_gradient=at_one, values=at_many)
