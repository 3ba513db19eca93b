"""An average of a mixture's posteriors given many assignments, in every order of the components.

As an importance proposal it covers every mode, empty components too (Frühwirth-Schnatter). Given an
assignment z, the posterior is p(θ)·p(x, z | θ)/p(x, z), and the log of the middle term is linear in
z's moments. The sum over the orders is then a permanent.
"""

import math
from functools import cached_property

import numpy as np

from posterity.models.mixture.collapsed import COUNT
from posterity.models.mixture.density import mixture_density
from posterity.models.mixture.given_assignment import GivenAssignment
from posterity.numerics.arrays import Array
from posterity.numerics.jit import jit
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map

MOST_COMPONENTS = 10  # a permanent takes K·2^K steps
_CELLS_PER_TASK = 2**19
_NEGLIGIBLE = 14.0


@struct
class AssignmentProposal:
    model: GivenAssignment
    tables: Array
    labels: Array

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.model.draw(self.tables[rng.integers(len(self.tables), size=count)], rng)[0]

    def log_density(self, points: Array) -> Array:
        prior, (count, components) = self.model.prior, self.tables.shape[:2]
        moments, heights = self._moments.reshape(count * components, -1), self._heights

        def work(some: slice) -> Array:
            slopes = self._slopes(points[some])
            scores = slopes.reshape(-1, slopes.shape[-1]) @ moments.T
            scores = scores.reshape(len(slopes), components, count, components)
            if prior.exchangeable:
                return np.asarray(_summed(scores, heights)) - math.lgamma(components + 1)
            return np.asarray(np.logaddexp.reduce(np.einsum("skmk->sm", scores) + heights, axis=1))

        tasks = blocks(len(points), _CELLS_PER_TASK // (count * components**2))
        found = np.concatenate(list(parallel_map(work, tasks))) - math.log(count)
        return np.asarray(found + mixture_density(prior, self.model.x[:0]).values(points))

    @cached_property
    def _heights(self) -> Array:
        """−log p(x, z) of each assignment, with the means' prior taken at its peak."""
        return -self.model.log_joint(self.tables)

    @cached_property
    def _moments(self) -> Array:
        """(M, K, F): whether a component has rows, their count, sum and products."""
        x, components = self.model.x - self.model.x.mean(axis=0), self.tables.shape[1]
        products = (x[:, :, None] * x[:, None]).reshape(len(x), -1) if self._dense else x**2
        each = np.column_stack([np.ones(len(x)), x, products])
        sums = np.stack([(self.labels == k) @ each for k in range(components)], axis=1)
        return np.concatenate([self.tables[..., COUNT, None] > 0, sums], axis=-1)

    @property
    def _dense(self) -> bool:
        return self.model.prior.coordinates.correlated

    def _slopes(self, points: Array) -> Array:
        """(S, K, F): what each moment adds to log p(x, z | θ), with the means' prior left out."""
        log_weights, means, roots = self.model.prior.coordinates.unpack(points)
        centre, precision = self.model.means
        falls = (precision * (means - centre) ** 2).sum(axis=-1) / 2
        means = means - self.model.x.mean(axis=0)
        if self._dense:
            inverse, sds = np.linalg.inv(roots), np.diagonal(roots, 0, -2, -1)
            precisions = inverse.mT @ inverse
            pulls, squares = np.matvec(precisions, means), precisions.reshape(*falls.shape, -1)
        else:
            sds, pulls, squares = roots, means / roots**2, roots**-2
        rows = log_weights - np.log(math.sqrt(2 * math.pi) * sds).sum(axis=-1)
        rows -= np.vecdot(pulls, means) / 2
        return np.concatenate([falls[..., None], rows[..., None], pulls, -squares / 2], axis=-1)


@jit
def _summed(scores: Array, heights: Array) -> Array:
    """log Σₘ exp(heightₘ)·permanent(exp(scores[s, :, m])), for each s."""
    points, size, count = scores.shape[0], scores.shape[1], scores.shape[2]
    found, bounds, tops = np.empty(points), np.empty(count), np.empty((count, size))
    matrix, partial = np.empty((size, size)), np.empty(1 << size)
    for s in range(points):
        for m in range(count):
            bounds[m] = heights[m]
            for k in range(size):
                top = -math.inf
                for j in range(size):
                    top = max(top, scores[s, j, m, k])
                tops[m, k] = top
                bounds[m] += top
        total = -math.inf
        for m in range(count):
            if bounds[m] + math.lgamma(size + 1) < total - _NEGLIGIBLE:
                continue
            for k in range(size):
                for j in range(size):
                    below = scores[s, j, m, k] - tops[m, k]
                    matrix[k, j] = math.exp(below) if below > -200 else 0.0
            term = bounds[m] + math.log(_permanent(matrix, partial))
            if term > -math.inf:
                total = max(total, term) + math.log1p(math.exp(-abs(total - term)))
        found[s] = total
    return found


@jit
def _permanent(matrix: Array, partial: Array) -> float:
    """The matrix permanent. `partial` gets that of each subset of columns, over the first rows."""
    partial[0] = 1.0
    for columns in range(1, len(partial)):
        row, total = -1, 0.0
        for j in range(len(matrix)):
            row += columns >> j & 1
        for j in range(len(matrix)):
            if columns >> j & 1:
                total += matrix[row, j] * partial[columns ^ 1 << j]
        partial[columns] = total
    return float(partial[-1])
