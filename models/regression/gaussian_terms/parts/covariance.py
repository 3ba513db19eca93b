"""A kernel on a `gp()` term's inputs, under many draws of its settings θ."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from posterity.core.layout import Layout
from posterity.kernels import compiled
from posterity.kernels.base import Kernel, Values
from posterity.kernels.features import features
from posterity.kernels.pairs import combine
from posterity.models.common.kernel_settings import Slot, columns_of, leaf_names, slots_of
from posterity.models.regression.gaussian_term import Theta
from posterity.numerics import lapack
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map

_FEATURES = 64
_CELLS_PER_TASK = 2**20
_LEAST_VARIANCE = 1e-300  # a point estimate's amplitude may be 0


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

    def average(self, thetas: Array, x: Array, others: Array) -> Array:
        """(R, M): K(x, others), averaged over the draws."""
        thetas, x, columns = (np.array(each, order="C") for each in (thetas, x, others.T))
        tasks = blocks(len(x), max(_CELLS_PER_TASK // (len(thetas) * len(others)), 1))
        parts = parallel_map(lambda at: compiled.summed(thetas, self.plan, x[at], columns), tasks)
        return np.concatenate([np.empty((0, len(others))), *parts]) / len(thetas)

    def variances(self, thetas: Array, x: Array) -> Array:
        """(R,): likewise K(x, x)."""
        each = zip(self.kernel.leaves, self.columns, self.values(thetas.T), strict=True)
        parts = [leaf.diagonal(x[:, at], own) for leaf, at, own in each]
        return np.asarray(combine(parts, self.kernel.terms).mean(axis=1))

    def root(self, thetas: Array, points: Array, jitter: float) -> Array:
        """The lower Cholesky factor of the average K among the points, with the jitter."""
        matrix = self.average(thetas, points, points)
        matrix[np.diag_indices(len(points))] += jitter * matrix.diagonal().mean() + _LEAST_VARIANCE
        lapack.cholesky_in_place(matrix)
        return np.tril(matrix)

    def weighted(self, thetas: Array, x: Array, points: Array, weights: Array) -> Array:
        """(S, R): each draw's K(x, points) times its row of `weights`."""
        thetas, x, columns = (np.array(each, order="C") for each in (thetas, x, points.T))
        tasks = blocks(len(thetas), max(_CELLS_PER_TASK // (len(x) * len(points)), 1))

        def work(at: slice) -> Array:
            return np.asarray(compiled.weighted(thetas[at], self.plan, x, columns, weights[at]))

        return np.concatenate(list(parallel_map(work, tasks)))

    def prior_draws(self, thetas: Array, rng: np.random.Generator) -> Callable[[Array], Array]:
        """A function for each draw. The result gives (S, R) values at any points."""
        leaves, terms, count = self.kernel.leaves, self.kernel.terms, len(thetas)
        values = [
            {name: each.reshape(count, 1, -1) for name, each in own.items()}
            for own in self.values(thetas.T)
        ]
        drawn = [
            features(leaf, own, (count, _FEATURES, len(at)), rng)
            for leaf, own, at in zip(leaves, values, self.columns, strict=True)
        ]
        normals = rng.standard_normal((len(terms), count, 1, _FEATURES)) / math.sqrt(_FEATURES)

        def at_points(x: Array) -> Array:
            parts = [each(x[:, at]) for each, at in zip(drawn, self.columns, strict=True)]
            each = zip(normals, terms, strict=True)
            return np.asarray(sum(own @ combine(parts, [term]) for own, term in each))[:, 0]

        def function(x: Array) -> Array:
            tasks = blocks(len(x), max(_CELLS_PER_TASK // (count * _FEATURES), 1))
            return np.hstack(list(parallel_map(lambda at: at_points(x[at]), tasks)))

        return function
