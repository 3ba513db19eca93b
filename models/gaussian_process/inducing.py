"""A Gaussian process whose rows interpolate its values u at M inducing points, as in `gp()`.

The weights W come from one reference kernel, so least squares reduces the rows once and for all to
û ~ N(u, σ²(WᵀW)⁻¹). That is a dense process on M observations, whatever the number of rows.
"""

import math
import zlib
from functools import cached_property
from typing import Any

import numpy as np

from posterity.models.gaussian_process.approximation import ApproximateSolver
from posterity.models.gaussian_process.dense import (
    DenseSolver,
    Factored,
    covariance,
    factor_in_place,
    in_pymc,
    variances,
)
from posterity.models.gaussian_process.solver import Conditioned
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import cholesky_in_place, solve_lower
from posterity.numerics.statistics import Statistics
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import tracked

_ROWS_PER_BLOCK, _TASKS = 2048, 8
_CHECKED_ROWS = 2000
_ROUNDING = 1e-12  # of a sum of squares
_KEY = "inducing points "


class InducingSolver(ApproximateSolver, DenseSolver):
    @property
    def order(self) -> int:
        return len(self.points)

    @cached_property
    def points(self) -> Array:
        return np.array(self.approximation.points)

    @property
    def description(self) -> str:
        return f"on {self.order:,} inducing points"

    def _kernel(self, theta: Array, x: Array) -> Array:
        """(M, R)"""
        return covariance(self.hyper, self.hyper.values(theta), self.points, x, self.hyper.terms)

    @cached_property
    def _reference_root(self) -> Array:
        factor_in_place(root := self._kernel(self.reference, self.points), 0)
        return np.tril(root)

    def _features(self, x: Array) -> Array:
        """(M, R), whose weights are standard normal under the reference."""
        return solve_lower(self._reference_root, self._kernel(self.reference, x))

    def interpolation(self, x: Array) -> Array:
        """Wᵀ"""
        return solve_lower(self._reference_root, self._features(x), transposed=True)

    @cached_property
    def _first_weights(self) -> Array:
        """Those of the first block of rows. With no more rows, hundreds of θ will need them."""
        return self.interpolation(self.data.x[:_ROWS_PER_BLOCK])

    def _statistics(self) -> Statistics:
        """Of the features and y. Pivoted features are far from collinear, so no QR is needed."""
        x, y, size = self.data.x, self.data.y - self.mean, self.order

        def products(rows: slice) -> Array:
            total = np.zeros((size + 1, size + 1))
            for at in blocks(rows.stop - rows.start, _ROWS_PER_BLOCK):
                both = np.vstack([self._features(x[rows][at]), y[rows][at]])
                total += both @ both.T
            return total

        _ = self._reference_root
        tasks = blocks(len(x), max(-(-len(x) // _TASKS), _ROWS_PER_BLOCK))
        root = np.asarray(
            sum(tracked("Reading the rows", parallel_map(products, tasks), len(tasks)))
        )
        root[np.diag_indices(size + 1)] *= 1 + _ROUNDING
        root[-1, -1] += 1e-300  # for a constant response
        cholesky_in_place(root)
        return Statistics(len(x), np.zeros(size + 1), np.tril(root).T)

    @cached_property
    def _reduced(self) -> tuple[Array, Array, float, float]:
        """û, a root T of (WᵀW)⁻¹ = TᵀT, the residual sum of squares, and log|WᵀW|/2."""
        known, source = self.data.known_statistics, [self.reference, self.points, self.mean]
        key = _KEY + str(zlib.crc32(b"".join(np.asarray(each).tobytes() for each in source)))
        if (statistics := known.get(key)) is None:
            forget(known)
            statistics = known[key] = self._statistics()
        lower = np.ascontiguousarray(statistics.root[:-1, :-1].T)
        spread = solve_lower(lower, self._reference_root.T)
        log_volume = np.log(lower.diagonal() / self._reference_root.diagonal()).sum()
        return statistics.root[:-1, -1] @ spread, spread, statistics.root[-1, -1] ** 2, log_volume

    @cached_property
    def centred(self) -> Array:
        return self._reduced[0]

    @cached_property
    def _noise_shape(self) -> Array:
        """(WᵀW)⁻¹ at the pairs."""
        return self._pairs[0].select(self._reduced[1].T @ self._reduced[1])

    def _root(self, kernel: Array, noise: float) -> Array:
        matrix = self._pairs[0].spread(self._noise_shape * self._with_omitted(noise) + kernel)
        factor_in_place(matrix, 0)
        return matrix

    def _with_omitted(self, noise: float) -> float:
        return noise + self.approximation.omitted

    def _by_noise(self, weights: Array, trace: float, noise: float) -> float:
        noise, spare = self._with_omitted(noise), self.data.count - self.order
        return float(weights @ self._noise_shape + (self._reduced[2] / noise - spare) / (2 * noise))

    def _factor(self, parts: list[Array], theta: Array) -> tuple[Array, Array, float]:
        root, whitened, value = super()._factor(parts, theta)
        *_, squares, log_volume = self._reduced
        noise = self._with_omitted(self.hyper.noise_variance(theta))
        rest = squares / noise + (self.data.count - self.order) * np.log(2 * math.pi * noise)
        return root, whitened, float(value - rest / 2 - log_volume)

    def condition(self, theta: Array) -> Conditioned:
        return _Conditioned(self, theta, *self._factored(theta)[:2])

    def residuals(self, theta: Array) -> Array:
        alpha = solve_lower(*self._factored(theta)[:2], transposed=True)
        x, tasks = self.data.x, blocks(self.data.count, _ROWS_PER_BLOCK)
        means = parallel_map(lambda rows: alpha @ self._kernel(theta, x[rows]), tasks)
        return np.asarray(self.data.y - self.mean - np.concatenate(list(means)))

    @cached_property
    def _checked(self) -> tuple[Array, Array]:
        """Some rows' inputs and their weights."""
        x = np.random.default_rng(0).permutation(self.data.x)[:_CHECKED_ROWS]
        return x, self.interpolation(x)

    def loss(self, theta: Array) -> float:
        """As if the exact process would learn all that the interpolation leaves out."""
        (x, weights), hyper = self._checked, self.hyper
        kept = self._kernel(theta, self.points) @ weights - 2 * self._kernel(theta, x)
        left = variances(hyper, hyper.values(theta), x, hyper.terms) + np.vecdot(kept.T, weights.T)
        return float(np.log1p(left.clip(0) / hyper.noise_variance(theta)).mean() / 2)

    def log_variance(self, theta: Array) -> float:
        noise = self.hyper.noise_variance(theta)
        return math.log(noise) + 2 * self.loss(theta) - math.log1p(-self.order / self.data.count)

    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        weights = pm.Data("interpolation", self.interpolation(self.data.x).T)
        scaled = weights @ pt.linalg.cholesky(in_pymc(self.hyper, kernels, self.points))
        self._observe_features(scaled, pt.sqrt(self._with_omitted(noise_sd**2)))


def forget(known: dict[str, Statistics]) -> None:
    """Drop the statistics of earlier points, which would be saved with the fit."""
    for key in [key for key in known if key.startswith(_KEY)]:
        del known[key]


class _Conditioned(Factored):
    def __init__(self, solver: InducingSolver, theta: Array, root: Array, whitened: Array) -> None:
        super().__init__(solver.hyper, theta, solver.points, root, whitened)
        self._solver = solver
        self._noise = solver._with_omitted(solver.hyper.noise_variance(theta))

    def leave_one_out(self) -> tuple[Array, Array]:
        """The rows are a regression on the orthonormal columns WTᵀ."""
        solver, data, noise = self._solver, self._solver.data, self._noise
        spread = solver._reduced[1]
        shrunk = solve_lower(self._root, spread.T)
        mean = solver.centred - noise * spread.T @ (self._whitened @ shrunk)
        covariance = spread.T @ (spread - noise * shrunk.T @ (shrunk @ spread))
        errors, kept = data.y - solver.mean, np.ones(data.count)
        for rows in blocks(data.count, _ROWS_PER_BLOCK):
            is_kept = not rows.start
            weights = solver._first_weights if is_kept else solver.interpolation(data.x[rows])
            errors[rows] -= mean @ weights
            kept[rows] -= np.einsum("mr,mr->r", covariance @ weights, weights)
        return errors / kept, noise / kept
