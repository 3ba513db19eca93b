"""Quantiles of a mixture over thousands of draws, from its cdf at a few nodes for each row.

At one row, a distribution has only a few arguments, such as a location and a scale. Its cdf is
smooth in them, so a polynomial fitted on a Gauss–Hermite grid over their draws stands for it, and
the draws' moments give that polynomial's average exactly. What the polynomial leaves over bounds
the error. A row gets NaN unless that is well below the Monte Carlo error.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import combinations_with_replacement, product
from typing import Self

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_DEGREE, _NODES_PER_AXIS, _LEAST_MASS = 4, 7, 5e-5
_FEW_DRAWS, _MOST_ARGUMENTS = 30, 3
_ROUGHNESS = 0.5  # the largest bound that is accepted, in Monte Carlo errors
# Draws with heavier tails, or with a small far mode, lie where the grid says nothing.
_MOST_KURTOSIS, _FURTHEST_SDS = 6.0, 7.0
_SKEWED = 1.5  # the reach above the mean, over that below
_ROUNDING = 1e-12
_VALUES_PER_BLOCK = 2**18
_SECANT_STEPS, _PROBIT_TOLERANCE = 8, 1e-7
_COUNT_STEPS = 80
_CLEAR = 3.0  # bounds between a count's cdf and the probability, which leave no doubt of the count

type _Function = Callable[..., Array]
"""Of a value or a probability, and then of the arguments by name."""


@struct
class _Grid:
    """M nodes over a standard normal in J dimensions, and the F monomials that are fitted there."""

    nodes: Array
    masses: Array
    monomials: list[tuple[int, ...]]
    """Each lists its factors' axes."""
    weighing: Array
    """(M, F): from the monomials' averages to the nodes' weights."""
    residuals: Array
    """(M, M): from values to what the fit leaves over, times the root of each mass."""


@cache
def _grid(size: int) -> _Grid:
    line, weights = np.polynomial.hermite_e.hermegauss(_NODES_PER_AXIS)
    places = np.array(list(product(range(_NODES_PER_AXIS), repeat=size)))
    masses = (weights / weights.sum())[places].prod(axis=1)
    nodes, masses = line[places[masses > _LEAST_MASS]], masses[masses > _LEAST_MASS]
    monomials = [
        axes for n in range(_DEGREE + 1) for axes in combinations_with_replacement(range(size), n)
    ]
    root = np.diag(np.sqrt(masses))
    design = root @ np.column_stack([nodes[:, list(axes)].prod(axis=1) for axes in monomials])
    fit = np.linalg.pinv(design) @ root
    return _Grid(nodes, masses, monomials, fit.T, root - design @ fit)


@struct
class Cubature:
    """For each of R rows, M weighted nodes with the first four moments of its draws."""

    grid: _Grid
    arguments: Mapping[str, Array]
    """Each is (M, R)."""
    weights: Array
    """(M, R). Some may be negative, and they are NaN where the draws do not suit the grid."""
    draws: int

    @classmethod
    def of(cls, arguments: Mapping[str, Array]) -> Self | None:
        """From arguments that broadcast to (S, R). None where nodes would save nothing."""
        arrays = dict(zip(arguments, np.broadcast_arrays(*arguments.values()), strict=True))
        draws, rows = next(iter(arrays.values())).shape
        varying = [name for name, values in arrays.items() if values.strides[0]]
        if draws <= _FEW_DRAWS or not rows or not 0 < len(varying) <= _MOST_ARGUMENTS:
            return None
        grid = _grid(len(varying))
        with np.errstate(all="ignore"):
            logged, centre, root, moments = _described([arrays[n].T for n in varying], grid)
            nodes = centre + root @ grid.nodes.T
            nodes = np.exp(nodes, out=nodes, where=logged).transpose(1, 2, 0)
        fixed = {name: np.broadcast_to(v[0], nodes.shape[1:]) for name, v in arrays.items()}
        at_nodes = fixed | dict(zip(varying, nodes, strict=True))
        return cls(grid, at_nodes, grid.weighing @ moments.T, draws)

    def _at(self, cdf: _Function, y: Array, rows: Array) -> tuple[Array, Array]:
        """The cdf at each node, and its average."""
        each = cdf(y, **{name: values[:, rows] for name, values in self.arguments.items()})
        return each, np.vecdot(self.weights.T[rows], each.T)

    def _errors(self, each: Array) -> tuple[Array, Array]:
        """A bound on the error of the average, and what is allowed."""
        masses, left = self.grid.masses, self.grid.residuals @ each
        spread = masses @ (each - masses[None] @ each / masses.sum()) ** 2
        return np.sqrt(np.vecdot(left.mT, left.mT)), _ROUGHNESS * np.sqrt(spread / self.draws)

    def average(self, each: Array) -> Array:
        """Over the draws, of a function that has these values at the nodes."""
        error, allowed = self._errors(each)
        return np.where(error <= allowed, np.vecdot(self.weights.T, each.T), np.nan)

    def quantile(self, cdf: _Function, ppf: _Function, probability: float) -> Array:
        """Secant steps on the probit scale of the middle node, where the cdf is nearly straight."""
        middle = {name: values[len(values) // 2] for name, values in self.arguments.items()}
        count, goal = self.weights.shape[1], special.ndtri(probability)
        found, rows = np.full(count, np.nan), np.arange(count)
        place, slope, before = np.full(count, goal), np.ones(count), None
        with np.errstate(all="ignore"):
            for _ in range(_SECANT_STEPS):
                y = ppf(special.ndtr(place), **{name: own[rows] for name, own in middle.items()})
                each, below = self._at(cdf, y, rows)
                gap, (error, allowed) = special.ndtri(below) - goal, self._errors(each)
                done = (np.abs(gap) < _PROBIT_TOLERANCE) & (error <= allowed)
                found[rows[done]] = y[done]
                if before is not None:
                    slope = (gap - before[1]) / (place - before[0])
                if not (open_ := np.abs(gap) >= _PROBIT_TOLERANCE).any():
                    break
                before = place[open_], gap[open_]
                rows, place = rows[open_], (place - gap / slope)[open_]
        return found

    def least_counts(self, cdf: _Function, mean: Array, sd: Array, tails: Sequence[float]) -> Array:
        """(len(tails), R): quantiles of counts, which have about this mean and sd.

        Steps from a guess double until they pass the quantile, and then halve.
        """
        goal, rows = np.repeat(tails, len(mean)), np.tile(np.arange(len(mean)), len(tails))
        weights, z = self.weights[:, rows], special.ndtri(goal)
        ends, each = np.repeat([[-1.0], [np.inf]], len(rows), 1), np.zeros((2, *weights.shape))
        with np.errstate(all="ignore"):
            # Cornish and Fisher's expansion, with a Poisson's skewness.
            y = np.maximum(np.rint(mean[rows] + z * sd[rows] + (z * z - 1) / 6), 0)
            open_ = np.flatnonzero(np.isfinite(y + weights[0]))
            y = y[open_]
            for turn in range(_COUNT_STEPS):
                values, below = self._at(cdf, y, rows[open_])
                side = (~(below < goal[open_])).astype(int)
                ends[side, open_], each[side, :, open_] = y, values.T
                if not len(open_ := open_[ends[1, open_] - ends[0, open_] > 1]):
                    break
                low, high = ends[:, open_]
                y = np.where(low < 0, np.maximum(high - 2.0**turn, 0), (low + high) // 2)
                y = np.where(high == np.inf, low + 2.0**turn, y)
            error, allowed = self._errors(each)
            margin = np.abs(np.vecdot(weights.T, each.mT) - goal)
            sound = (error <= np.maximum(allowed, margin / _CLEAR)).all(axis=0)
        return np.where(sound & (ends[1] - ends[0] == 1), ends[1], np.nan).reshape(len(tails), -1)


def _described(arguments: list[Array], grid: _Grid) -> tuple[Array, Array, Array, Array]:
    """Of J arguments, each (R, S): which are taken as logs, their means, a root of their
    covariance, and the monomials' averages once they are whitened.
    """
    (rows, draws), size = arguments[0].shape, len(arguments)
    arguments, logged, centre = map(list, zip(*map(_unskewed, arguments), strict=True))
    root, moments = np.zeros((rows, size, size)), np.zeros((rows, len(grid.monomials)))
    reach, kept = np.zeros((rows, size)), [axes for axes in grid.monomials if 0 < len(axes) < 3]
    parts = blocks(rows, _VALUES_PER_BLOCK // draws)
    memory = np.empty((len(kept), parts[0].stop, draws))
    for at in parts:
        powers = dict(zip(kept, memory[:, : at.stop - at.start], strict=True))
        for j, values in enumerate(arguments):
            own = np.subtract(values[at], centre[j][at], out=powers[j,])
            for i in range(j):  # Gram–Schmidt
                root[at, j, i] = np.vecdot(own, powers[i,]) / draws
                own -= np.multiply(root[at, j, i, None], powers[i,], out=powers[j, j])
            root[at, j, j] = sd = np.sqrt(np.vecdot(own, own) / draws)
            own *= np.where(sd > _ROUNDING * np.abs(centre[j][at, 0]), 1 / sd, 0)[:, None]
            for i in range(j + 1):
                np.multiply(powers[i,], own, out=powers[i, j])
            reach[at, j] = powers[j, j].max(axis=1)
        for f, axes in enumerate(grid.monomials):
            if len(axes) > 2:
                moments[at, f] = np.vecdot(powers[axes[:-2]], powers[axes[-2:]]) / draws
    moments[:, 0] = 1
    squares, fourths = ([grid.monomials.index((j,) * n) for j in range(size)] for n in (2, 4))
    moments[:, squares] = reach > 0
    suited = (moments[:, fourths] <= _MOST_KURTOSIS) & (reach <= _FURTHEST_SDS**2)
    moments[~suited.all(axis=1)] = np.nan
    return np.stack(logged, 1), np.stack(centre, 1), root, moments


def _unskewed(values: Array) -> tuple[Array, Array, Array]:
    """The rows, as logs if they are positive and skewed. Then columns: which are, and the means."""
    own = np.ascontiguousarray(values if values.strides[0] else values[:1])
    even = np.full(own.shape[1], 1 / own.shape[1])
    low, mean, high = own.min(axis=1), np.vecdot(own, even), own.max(axis=1)
    logged = (low > 0) & (high - mean > _SKEWED * (mean - low) + _ROUNDING * mean)
    if logged.any():
        own = np.log(own, out=own.copy(), where=logged[:, None])
        mean = np.vecdot(own, even)
    columns = (np.broadcast_to(each[:, None], (len(values), 1)) for each in (logged, mean))
    return np.broadcast_to(own, values.shape), next(columns), next(columns)
