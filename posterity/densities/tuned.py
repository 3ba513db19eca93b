"""A faster way to the same numbers as a model's PyMC definition."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.densities.concave import Concave, ConcaveRows
from posterity.densities.density import Compiled, Density, Kinks
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner, differences
from posterity.densities.space import Space
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, checkpoint, parallel_map
from posterity.system.progress import tracked

_CELLS_PER_TASK = 4_000_000
_CELLS_WORTH_A_THREAD = 300_000
_TYPICAL_POINTS, _REACH = 10_000, 2.0  # in sds
_POINTS_PER_PRODUCT = 250  # fewer would starve a matrix product


@struct
class CompiledLikelihood:
    """`function(theta, gradient, x, y, settings)` returns log p(data | θ) and adds its gradient.

    It is a plain module-level function that numba can compile.
    """

    function: Callable[[Array, Array, Array, Array, Array], float]
    x: Array
    y: Array = field(default_factory=lambda: np.empty(0))
    settings: Array = field(default_factory=lambda: np.empty(0))
    keep_alive: object = None
    """Further arrays that `function` reaches by their addresses."""

    @cached_property
    def loaded(self) -> tuple[int, list[Array]]:
        """The compiled function's address, and the three arrays as it reads them."""
        from posterity.densities import native

        arrays = [np.ascontiguousarray(a, dtype=float) for a in (self.x, self.y, self.settings)]
        return native.compiled(self.function).address, arrays

    def gradients(self, thetas: Array) -> Array:
        from posterity.densities import native

        (address, arrays), found = self.loaded, np.zeros(thetas.shape)
        native.add_gradients(address, np.ascontiguousarray(thetas), found, *arrays)
        return found

    def alone(self) -> "Likelihood":
        return Likelihood(self.x.size, lambda: self)


@struct
class Likelihood:
    """log p(data | θ), compiled, in NumPy, or both. What NumPy can do loads no compiler."""

    cost: int
    """Roughly the number of array cells that one evaluation reads."""
    compiled_form: Callable[[], CompiledLikelihood] | None
    value_and_gradient: Callable[[Array], tuple[float, Array]] | None = None
    """It may raise `LinAlgError` or `ArithmeticError`."""
    values: Callable[[Array], Array] | None = None
    """The value alone, for each row of a (S, size) array."""
    hessian: Callable[[Array, Array], Array] | None = None
    """JᵀHJ, given θ and the directions J."""
    rows: int | None = None
    on_rows: Callable[[Array, Array], Array] | None = None
    """The gradient of some rows' share, for each row of a (S, size) array."""
    shortcut: Callable[[Array], Array] | None = None
    """`values` by work that many points share, with NaN for those that it does not serve."""
    near: Callable[[Array], "Likelihood | None"] | None = None
    """One that is much quicker around these θ, if it can be made so."""
    for_points: "Likelihood | None" = None
    """For point fits, if this holds part of the Jacobian, or a bootstrap needs a quicker one."""
    log_prior: Callable[[Array], Array] | None = None
    """Any part of the prior that its value holds, for each row of a (S, size) array."""
    concave: ConcaveRows | None = None
    coarseness: float = 1.0
    """As in `Geometry`."""
    plateaus: Array | None = None
    """Given where values are dear enough to emulate, θ is positive and the start is near the mode.

    For each element of θ: 1 if the value levels off towards ∞, −1 if towards 0, or else 0.
    """


@struct
class TunedDensity(Density):
    """The priors of a `Space` joined to a `Likelihood`."""

    space: Space
    likelihood: Likelihood
    guesses: Callable[[np.random.Generator], list[DensePreconditioner]]
    derive: Callable[[Parameters], Parameters]
    """The PyMC model's deterministic variables, from its free ones."""
    definition: Callable[[], Any] | None
    """Builds the PyMC model. A density of only part of a model has none."""
    normalised: bool
    jacobian: bool = True

    @property
    def size(self) -> int:
        return self.space.size

    @property
    def proper(self) -> bool:
        return self.normalised

    @cached_property
    def kinks(self) -> Kinks | None:
        return self.space.kinks

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(
            light_tailed=self.space.light_tailed,
            cheap_hessian=self.likelihood.hessian is not None,
            cheap_values=self.likelihood.values is not None,
            coarseness=self.likelihood.coarseness,
            worth_threads=self.likelihood.cost >= _CELLS_WORTH_A_THREAD,
        )

    @cached_property
    def concave(self) -> Concave | None:
        rows = self.likelihood.concave
        return Concave(rows, *self.space.as_rows) if rows and self.space.as_rows else None

    @cached_property
    def _compiled_likelihood(self) -> CompiledLikelihood:
        assert self.likelihood.compiled_form is not None
        return self.likelihood.compiled_form()

    @cached_property
    def _natively(self) -> Callable[[Array], tuple[Array, Array]]:
        from posterity.densities import native

        header_and_arrays = native_header(self.space, self._compiled_likelihood, self.jacobian)

        def evaluate(points: Array) -> tuple[Array, Array]:
            checkpoint()
            return native.evaluate_many(header_and_arrays[0], points)

        return evaluate

    def likelihood_at(self, theta: Array) -> tuple[float, Array]:
        assert self.likelihood.value_and_gradient is not None
        checkpoint()
        try:
            return self.likelihood.value_and_gradient(theta)
        except (np.linalg.LinAlgError, ArithmeticError):
            return -np.inf, np.full(self.size, np.nan)

    def _in_numpy(self, points: Array) -> tuple[Array, Array]:
        thetas = self.space.constrain(points)
        values, by_theta = map(np.array, zip(*map(self.likelihood_at, thetas), strict=True))
        values += self.space.log_prior(points, thetas, self.jacobian)
        return values, self.space.gradients(thetas, by_theta, self.jacobian)

    def _in_tasks[R](self, work: Callable[[Array], R], points: Array, least: int = 1) -> list[R]:
        tasks = blocks(len(points), max(_CELLS_PER_TASK // max(self.likelihood.cost, 1), least))
        results = parallel_map(lambda rows: work(points[rows]), tasks)
        return list(tracked("Evaluating the density", results, len(tasks)))

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        evaluate = self._in_numpy if self.likelihood.value_and_gradient else self._natively
        values, gradients = evaluate(point[None])
        return float(values[0]), gradients[0]

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        evaluate = self._natively if self.likelihood.compiled_form else self._in_numpy
        values, gradients = zip(*self._in_tasks(evaluate, points), strict=True)
        return np.concatenate(values), np.concatenate(gradients)

    def values(self, points: Array) -> Array:
        if self.likelihood.values is None:
            return super().values(points)
        thetas = self.space.constrain(points)
        shortcut = self.likelihood.shortcut
        values = shortcut(thetas) if shortcut else np.full(len(thetas), np.nan)
        if (rest := np.isnan(values)).any():
            least = _POINTS_PER_PRODUCT if self.likelihood.compiled_form else 1
            parts = self._in_tasks(self.likelihood.values, thetas[rest], least)
            values[rest] = np.concatenate(parts)
        values += self.space.log_prior(points, thetas, self.jacobian)
        return np.where(values < np.inf, values, -np.inf)

    def hessian(self, around: DensePreconditioner) -> Array:
        if self.likelihood.hessian is None:
            if self.likelihood.compiled_form and self.likelihood.value_and_gradient:
                in_numpy = replace(self.likelihood, compiled_form=None)  # it loads no compiler
                return replace(self, likelihood=in_numpy).hessian(around)
            return super().hessian(around)
        if self.space.as_rows:
            prior = self.space.as_rows[0] @ around.axes
            hessian = self.likelihood.hessian(around.shift, around.axes) - prior.T @ prior
            return np.asarray((hessian + hessian.T) / 2)
        # The likelihood's curvature is analytic. Differences cover only the priors and
        # transforms, with the likelihood's gradient held still, and never touch the rows.
        theta, points = self.space.constrain(around.shift[None])[0], around.stencil
        thetas = self.space.constrain(points)
        # Where nothing is transformed, that gradient drops out of the differences.
        by_theta = (
            np.zeros(self.size) if np.array_equal(points, thetas) else self.likelihood_at(theta)[1]
        )
        gradients = self.without_kinks(
            points, self.space.gradients(thetas, by_theta, self.jacobian)
        )
        hessian = differences(gradients @ around.axes)
        hessian += self.likelihood.hessian(theta, differences(thetas).T)
        return np.asarray((hessian + hessian.T) / 2)

    def near(self, preconditioners: Sequence[Preconditioner]) -> Density:
        if self.likelihood.near is None:
            return self
        z = _REACH * np.random.default_rng(0).standard_normal((_TYPICAL_POINTS, self.size))
        thetas = self.space.constrain(np.vstack([each.place(z) for each in preconditioners]))
        quicker = self.likelihood.near(thetas)
        return self if quicker is None else replace(self, likelihood=quicker)

    def constrain(self, points: Array) -> Parameters:
        free = self.space.split(self.space.constrain(points))
        return {**free, **self.derive(free)}

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        return self.guesses(rng)

    def without_jacobian(self) -> Density:
        return replace(
            self, jacobian=False, likelihood=self.likelihood.for_points or self.likelihood
        )

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        return self._textbook.sample_prior(count, rng)

    @property
    def seconds_each(self) -> float:
        return 1e-9 * (self.likelihood.cost + 20 * self.size + 200)

    def log_prior(self, points: Array) -> Array:
        thetas, held = self.space.constrain(points), self.likelihood.log_prior
        return self.space.log_prior(points, thetas, self.jacobian) + (held(thetas) if held else 0)

    @cached_property
    def _textbook(self) -> Density:
        from posterity.densities.pymc.density import PyMCDensity

        assert self.definition is not None, "this density has no PyMC model"
        return PyMCDensity(self.definition(), jacobian=self.jacobian)

    @property
    def independent_rows(self) -> int | None:
        return self.likelihood.rows or self._textbook.independent_rows

    def on_batch(self, points: Array, rows: Array) -> Array:
        if self.likelihood.on_rows is None or self.likelihood.rows is None:
            return self._textbook.on_batch(points, rows)
        thetas = self.space.constrain(points)
        by_theta = self.likelihood.on_rows(thetas, rows) * (self.likelihood.rows / len(rows))
        return self.space.gradients(thetas, by_theta, self.jacobian)

    def compiled(self, preconditioner: Preconditioner) -> Compiled | None:
        if self.likelihood.compiled_form is None:
            return None
        from posterity.densities import native

        header = native_header(self.space, self._compiled_likelihood, self.jacobian, preconditioner)
        return native.for_sampler(*header)


def native_header(
    space: Space,
    likelihood: CompiledLikelihood,
    jacobian: bool,
    preconditioner: Preconditioner | None = None,
) -> tuple[Array, object]:
    """What `native` reads, and the memory that it points to."""
    from posterity.densities import native

    address, data = likelihood.loaded
    priors = space.coordinates, space.gaussian, space.scaled
    header, arrays = native.header(address, data, preconditioner, priors, jacobian)
    return header, (arrays, likelihood)
