"""A kernel on a `gp()` term's inputs, under many draws of its settings θ."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from posterity.core.layout import Layout
from posterity.kernels import compiled
from posterity.kernels.base import Kernel, Values
from posterity.kernels.features import features
from posterity.kernels.pairs import combine
from posterity.models.common.kernel_settings import Slot, columns_of, leaf_names, slots_of
from posterity.models.regression.gaussian_term import Theta
from posterity.models.regression.gaussian_terms.parts.dense_precision import LEAST_VARIANCE
from posterity.numerics import lapack
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map

_FEATURES = 64
_ROWS_PER_TASK = 512  # a few vectors of this length fit the first cache


@struct
class Covariance:
    """Points are (R, D), and `thetas` has a row for each draw."""

    kernel: Kernel
    layout: Layout

    @cached_property
    def slots(self) -> list[Slot]:
        return list(slots_of(self.kernel, self.layout))

    @cached_property
    def columns(self) -> list[list[int]]:
        """Those that each leaf reads."""
        return [columns_of(leaf, self.layout) for leaf in self.kernel.leaves]

    @property
    def names(self) -> str:
        names = list(leaf_names(self.kernel.leaves))
        return " + ".join(" * ".join(names[i] for i in term) for term in self.kernel.terms)

    @cached_property
    def plan(self) -> Array:
        return compiled.plan_of(self.kernel, self.columns, len(self.layout.columns))

    def marks(self, setting: str) -> Array:
        """On the elements of θ that are this setting, and are inferred."""
        each = ((slot, prior) for slot in self.slots for prior in slot.priors)
        return np.array([s.setting == setting and not isinstance(p, float) for s, p in each])

    def values(self, theta: Theta, stack: Callable[..., Array] = np.stack) -> list[Values]:
        """Each leaf's settings. One that is per input is `stack`ed along a last axis."""
        found: list[dict[str, Array]] = [{} for _ in self.kernel.leaves]
        for slot in self.slots:
            is_vector = slot.setting in self.kernel.leaves[slot.leaf].per_input
            own = theta[slot.place]
            found[slot.leaf][slot.setting] = stack(list(own), -1) if is_vector else own[0]
        return list(found)

    def average(self, thetas: Array, points: Array, x: Array) -> Array:
        """(M, R): K(points, x), averaged over the draws."""
        if 0 < len(x) < len(points):  # the loops vectorise along x
            return self.average(thetas, x, points).T
        thetas, points = np.array(thetas, order="C"), np.array(points, order="C")
        return _by_rows(partial(compiled.averaged, thetas, self.plan, points), x, len(points))

    def variances(self, thetas: Array, x: Array) -> Array:
        """(R,): likewise K(x, x)."""
        each = zip(self.kernel.leaves, self.columns, self.values(thetas.T), strict=True)
        parts = [leaf.diagonal(x[:, at], own) for leaf, at, own in each]
        return np.asarray(combine(parts, self.kernel.terms).mean(axis=1))

    def root(self, thetas: Array, points: Array, jitter: float) -> Array:
        """The lower Cholesky factor of the average K among the points, with the jitter."""
        matrix = self.average(thetas, points, points)
        matrix[np.diag_indices(len(points))] += jitter * matrix.diagonal().mean() + LEAST_VARIANCE
        lapack.cholesky_in_place(matrix)
        return np.tril(matrix)

    def weighted(self, thetas: Array, points: Array, weights: Array, x: Array) -> Array:
        """(S, R): each draw's row of `weights` times its K(points, x)."""
        thetas, points = np.array(thetas, order="C"), np.array(points, order="C")
        work = partial(compiled.weighted, thetas, self.plan, points, weights)
        return _by_rows(work, x, len(thetas))

    def prior_draws(self, thetas: Array, rng: np.random.Generator) -> Callable[[Array], Array]:
        """A function for each draw. The result gives (S, R) values at any points."""
        leaves, terms, count = self.kernel.leaves, self.kernel.terms, len(thetas)
        waves = np.zeros((count, _FEATURES, len(leaves), len(self.layout.columns) + 2))
        for i, (own, at) in enumerate(zip(self.values(thetas.T), self.columns, strict=True)):
            values = {name: each.reshape(count, 1, -1) for name, each in own.items()}
            drawn = features(leaves[i], values, (count, _FEATURES, len(at)), rng)
            waves[:, :, i, [*at, -2, -1]] = np.concatenate(drawn, axis=2)
        waves = waves.take(np.concatenate(terms), axis=2)
        normals = rng.standard_normal((count, _FEATURES, len(terms))) / math.sqrt(_FEATURES)
        waves[:, :, np.cumsum(list(map(len, terms))) - 1, -1] *= normals
        return partial(_by_rows, partial(compiled.summed_features, waves, self.plan), height=count)


def _by_rows(work: Callable[[Array], Array], x: Array, height: int) -> Array:
    """(height, R), from `work` on each block of the rows as (D, R)."""
    tasks = blocks(len(x), _ROWS_PER_TASK)
    parts = parallel_map(lambda at: work(np.array(x[at].T, order="C")), tasks)
    return np.hstack([np.empty((height, 0)), *parts])
