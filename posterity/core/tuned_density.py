"""A faster way to the same numbers as a model's PyMC definition."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core import native
from posterity.core.arrays import Array, Parameters
from posterity.core.density import Compiled, Density, Frame, differences
from posterity.core.progress import tracked
from posterity.core.space import Space
from posterity.core.threads import blocks, parallel_map

_CELLS_PER_TASK = 4_000_000
_POINTS_PER_PRODUCT = 128  # fewer would starve a matrix product


@dataclass(frozen=True, eq=False)
class Likelihood:
    """`kernel(theta, gradient, x, y, settings)` returns log p(data | θ) and adds its gradient.

    The kernel is a plain module-level function that numba can compile.
    """

    kernel: Callable[[Array, Array, Array, Array, Array], float]
    x: Array
    y: Array = field(default_factory=lambda: np.empty(0))
    settings: Array = field(default_factory=lambda: np.empty(0))
    values: Callable[[Array], Array] | None = None
    """A faster way to the value alone, for each row of a (S, size) array."""
    hessian: Callable[[Array, Array], Array] | None = None
    """JᵀHJ, given θ and the directions J."""


@dataclass(frozen=True, eq=False)
class TunedDensity(Density):
    """The priors of a `Space` joined to a compiled `Likelihood`."""

    space: Space
    likelihood: Likelihood
    guesses: Callable[[np.random.Generator], list[Frame]]
    derive: Callable[[Parameters], Parameters]
    """The PyMC model's deterministic variables, from its free ones."""
    definition: Callable[[], Any]
    """Builds the PyMC model."""
    normalised: bool
    jacobian: bool = True

    def __post_init__(self) -> None:
        newton = self.likelihood.hessian is not None
        vars(self).update(
            size=self.space.size,
            proper=self.normalised,
            kinks=self.space.kinks,
            prefers_newton=newton,
        )

    def _arrays(self, frame: Frame) -> list[Array]:
        space, likelihood = self.space, self.likelihood
        arrays = [space.coordinates, space.gaussian, frame.shift, frame.axes]
        arrays += [likelihood.x, likelihood.y, likelihood.settings]
        return [np.ascontiguousarray(array, dtype=float) for array in arrays]

    @cached_property
    def _unframed(self) -> list[Array]:
        return self._arrays(Frame(np.empty(0), np.empty((0, 0))))

    @cached_property
    def _whole(self) -> Array:
        address = native.compile_kernel(self.likelihood.kernel).address
        return native.header(self._unframed, address, self.jacobian)

    @cached_property
    def _prior_only(self) -> Array:
        return native.header(self._unframed, 0, self.jacobian)

    def _run(self, header: Array, points: Array, pull: Array) -> tuple[Array, Array, Array]:
        points = np.array(points, dtype=float, order="C")
        results = np.empty(len(points)), np.empty(points.shape), np.empty(points.shape)
        native.evaluate_many(header, points, *results, pull)
        return results

    def _in_tasks[R](self, work: Callable[[Array], R], points: Array, least: int = 16) -> list[R]:
        each = max(_CELLS_PER_TASK // max(self.likelihood.x.size, 1), least)
        tasks = blocks(len(points), each)
        results = parallel_map(lambda rows: work(points[rows]), tasks)
        return list(tracked("Evaluating the density", results, len(tasks)))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        values, gradients, _ = self._run(self._whole, point[None], np.empty(self.size))
        return float(values[0]), gradients[0]

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        header = self._whole
        parts = self._in_tasks(lambda some: self._run(header, some, np.empty(self.size)), points)
        return np.concatenate([p[0] for p in parts]), np.concatenate([p[1] for p in parts])

    def values(self, points: Array) -> Array:
        if self.likelihood.values is None:
            return super().values(points)
        values, _, thetas = self._run(self._prior_only, points, np.zeros(self.size))
        values += np.concatenate(self._in_tasks(self.likelihood.values, thetas, _POINTS_PER_PRODUCT))
        return np.where(values < np.inf, values, -np.inf)

    def hessian(self, frame: Frame) -> Array:
        if self.likelihood.hessian is None:
            return super().hessian(frame)
        # The likelihood's curvature is analytic. Differences cover only the priors and
        # transforms, with the likelihood's gradient held still, and never touch the rows.
        pull = np.empty(self.size)
        theta = self._run(self._whole, frame.shift[None], pull)[2][0]
        points = frame.stencil
        _, gradients, thetas = self._run(self._prior_only, points, pull)
        rest = differences(self.without_kinks(points, gradients) @ frame.axes)
        hessian = rest + self.likelihood.hessian(theta, differences(thetas).T)
        return np.asarray((hessian + hessian.T) / 2)

    def constrain(self, points: Array) -> Parameters:
        free = self.space.split(self._run(self._prior_only, points, np.zeros(self.size))[2])
        return {**free, **self.derive(free)}

    def starts(self, rng: np.random.Generator) -> list[Frame]:
        return self.guesses(rng)

    def without_jacobian(self) -> Density:
        return replace(self, jacobian=False)

    def sample_prior(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        from posterity.core.pymc_density import PyMCDensity

        return PyMCDensity(self.definition()).sample_prior(count, rng)

    def compiled(self, frame: Frame) -> Compiled:
        arrays = self._arrays(frame)
        address = native.compile_kernel(self.likelihood.kernel).address
        header = native.header(arrays, address, self.jacobian)
        return Compiled(*native.sampler_callbacks(), header, arrays)
