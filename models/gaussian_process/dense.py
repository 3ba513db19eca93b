"""The exact Gaussian process: one Cholesky factorisation of M = K + σ²I for each θ."""

import math
import operator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from posterity.core.checks import Check
from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.kernels import RBF, Matern32, Matern52
from posterity.kernels.base import Values
from posterity.kernels.pairs import Pairs, Terms, Triangle, combine
from posterity.kernels.stationary import Spectral
from posterity.models.gaussian_process import compiled as gp_kernel
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.models.gaussian_process.surface import Surface
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import (
    cholesky_in_place,
    invert_in_place,
    solve_lower,
    upper_cholesky_in_place,
)
from posterity.numerics.threads import blocks, checkpoint

MOST_ROWS = 5000
_JITTER = 4 * np.finfo(float).eps  # times the trace of K: about the rounding of its eigenvalues
_LARGEST_JITTER_SHARE = 0.01
_CELLS_PER_BLOCK = 2**20
_COMPILED_ORDERS = {RBF: math.inf, Matern32: 1.5, Matern52: 2.5}
_MOST_COMPILED_ROWS = 250  # beyond, LAPACK wins despite Python
_LEAST_ROWS_WORTH_A_COMPILER = 120  # for values alone


@cache
def _bordered() -> Any:
    from posterity.numerics.jit import jit  # numba is slow to import

    return jit(gp_kernel.bordered)


def covariance(
    hyper: Hyperparameters, values: list[Values], a: Array, b: Array, terms: Terms
) -> Array:
    parts = {
        i: hyper.leaves[i].matrix(Pairs(a[:, hyper.columns[i]], b[:, hyper.columns[i]]), values[i])
        for i in {i for term in terms for i in term}
    }
    return np.asarray(combine(parts, terms))


def variances(hyper: Hyperparameters, values: list[Values], x: Array, terms: Terms) -> Array:
    each = zip(hyper.leaves, hyper.columns, values, strict=True)
    return np.asarray(combine([leaf.diagonal(x[:, at], own) for leaf, at, own in each], terms))


class DenseSolver(Solver):
    @property
    def order(self) -> int:
        return self.data.count

    @cached_property
    def _pairs(self) -> list[Triangle]:
        x = self.data.x
        shared = {tuple(at): Triangle(x[:, at]) for at in self.hyper.columns}
        return [shared[tuple(at)] for at in self.hyper.columns]

    @cached_property
    def centred(self) -> Array:
        return self.data.y - self.mean

    def _parts(self, values: list[Values]) -> list[Array]:
        each = zip(self.hyper.leaves, self._pairs, values, strict=True)
        return [leaf.matrix(pairs, own) for leaf, pairs, own in each]

    def _factor(self, parts: list[Array], theta: Array) -> tuple[Array, Array, float]:
        """L, L⁻¹y and the log evidence."""
        matrix = self._pairs[0].spread(combine(parts, self.hyper.terms))
        diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
        diagonal += self.hyper.noise_variance(theta) + _JITTER * diagonal.sum()
        cholesky_in_place(matrix)
        whitened = solve_lower(matrix, self.centred)
        log_volume = np.log(diagonal).sum() + len(matrix) / 2 * math.log(2 * math.pi)
        return matrix, whitened, float(-whitened @ whitened / 2 - log_volume)

    def _factored(self, theta: Array) -> tuple[Array, Array, float]:
        return self._factor(self._parts(self.hyper.values(theta)), theta)

    def value(self, theta: Array) -> float:
        return self._factored(theta)[2]

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """The derivative by each entry of M is (ααᵀ − M⁻¹)/2, with α = M⁻¹y."""
        hyper, values = self.hyper, self.hyper.values(theta)
        parts = self._parts(values)
        inverse, whitened, value = self._factor(parts, theta)
        alpha = solve_lower(inverse, whitened, transposed=True)
        invert_in_place(inverse)
        linalg.blas.dsyr(-1.0, alpha, a=inverse.T, overwrite_a=True)
        # Kernels are symmetric, so one triangle at full weight stands for both halves.
        diagonal = inverse.reshape(-1)[:: len(inverse) + 1]
        by_noise = -float(diagonal.sum()) / 2
        diagonal[:] = diagonal / 2 - _JITTER * by_noise
        weights = -self._pairs[0].select(inverse)
        by_leaf = []
        for i, leaf in enumerate(hyper.leaves):
            others = [tuple(j for j in term if j != i) for term in hyper.terms if i in term]
            own = (
                sum(reduce(operator.mul, (parts[j] for j in rest), weights) for rest in others)
                if any(others)
                else weights
            )
            by_leaf.append(leaf.gradient(self._pairs[i], values[i], parts[i], np.asarray(own)))
        return value, hyper.gradient(theta, by_leaf, by_noise)

    def likelihood(self) -> Likelihood:
        """One stationary kernel has faster routes to the same numbers."""
        likelihood, (leaf, *others) = super().likelihood(), self.hyper.leaves
        if others or not isinstance(leaf, Spectral):
            return likelihood
        hyper, x = self.hyper, self._pairs[0].a
        unknown = np.full(hyper.size, np.nan)
        (own,) = hyper.values(unknown)
        noise = math.nan if hyper.noise.prior else hyper.noise.known_sd**hyper.noise.power
        known = np.hstack([own["lengthscale"], own["amplitude"], noise])
        several = len(own["lengthscale"]) > 1
        if type(leaf) in _COMPILED_ORDERS:
            settings = np.hstack([_COMPILED_ORDERS[type(leaf)], hyper.noise.power, _JITTER, known])
            if len(x) <= _MOST_COMPILED_ROWS:
                kernel = CompiledLikelihood(gp_kernel.evidence, x, self.centred, settings)
                likelihood = replace(likelihood, compiled_form=lambda: kernel)
            if several and len(x) >= _LEAST_ROWS_WORTH_A_COMPILER:
                likelihood = replace(likelihood, values=partial(self._compiled_values, settings))
        if several:
            return likelihood
        pairs = self._pairs[0]
        surface = Surface(
            lambda ell: pairs.spread(leaf.matrix(pairs, {"lengthscale": ell, "amplitude": 1.0})),
            self.centred,
        )

        def shortcut(thetas: Array) -> Array:
            full = np.tile(known, (len(thetas), 1))
            full[:, np.isnan(known)] = thetas
            variances, noises = full[:, 1] ** 2, full[:, 2] ** (2 / hyper.noise.power)
            return surface.values(full[:, 0], variances, noises / variances + _JITTER * len(x))

        return replace(likelihood, shortcut=shortcut)

    def _compiled_values(self, settings: Array, thetas: Array) -> Array:
        columns, count = np.ascontiguousarray(self._pairs[0].a.T), self.order
        matrix, values = np.empty((count + 1, count + 1)), np.full(len(thetas), -np.inf)
        for row, theta in enumerate(np.ascontiguousarray(thetas)):
            checkpoint()
            _bordered()(theta, columns, self.centred, settings, matrix)
            with suppress(np.linalg.LinAlgError):
                upper_cholesky_in_place(matrix)
                whitened = matrix[:-1, -1]
                values[row] = -whitened @ whitened / 2 - np.log(matrix.diagonal()[:-1]).sum()
        return np.asarray(values - count / 2 * math.log(2 * math.pi))

    def work_of_sums(self, rows: int) -> float:
        return rows * (rows + self.order)

    def condition(self, theta: Array) -> Conditioned:
        return _Conditioned(self, self.hyper.values(theta), *self._factored(theta)[:2])

    def checks(self, thetas: Array) -> tuple[Check, ...]:
        hyper, x = self.hyper, self.data.x
        shares = [
            _JITTER
            * variances(hyper, hyper.values(theta), x, hyper.terms).sum()
            / hyper.noise_variance(theta)
            for theta in thetas
        ]
        advice = (
            "The noise is so small that the jitter which keeps the solver stable acts as noise. "
            "Give noise_sd a larger number, or a prior that keeps it off zero."
        )
        return (
            Check.at_most(
                "jitter over noise variance", np.median(shares), _LARGEST_JITTER_SHARE, advice
            ),
        )

    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        import pymc as pm

        hyper, x = self.hyper, self.data.x
        each = zip(kernels, hyper.leaves, hyper.columns, strict=True)
        cov = combine([k(x[:, at] - leaf.origin(x[:, at])) for k, leaf, at in each], hyper.terms)
        cov += (noise_sd**2 + _JITTER * cov.diagonal().sum()) * np.eye(len(x))
        pm.MvNormal("y", np.full(len(x), self.mean), cov, observed=self.data.y, dims="row")


class _Conditioned(Conditioned):
    def __init__(
        self, solver: DenseSolver, values: list[Values], root: Array, whitened: Array
    ) -> None:
        self._hyper, self._x = solver.hyper, solver.data.x
        self._values, self._root, self._whitened = values, root, whitened

    def _projected(self, x: Array, terms: Terms) -> Array:
        """L⁻¹K*"""
        return solve_lower(self._root, covariance(self._hyper, self._values, self._x, x, terms))

    def marginal(self, x: Array, terms: Terms | None = None) -> tuple[Array, Array]:
        terms = terms or self._hyper.terms
        mean, variance = np.empty(len(x)), variances(self._hyper, self._values, x, terms)
        for rows in blocks(len(x), _CELLS_PER_BLOCK // len(self._x)):
            projected = self._projected(x[rows], terms)
            mean[rows] = self._whitened @ projected
            variance[rows] -= np.einsum("nr,nr->r", projected, projected)
        return mean, np.maximum(variance, 0)

    def sums(self, x: Array, factors: Any) -> tuple[Array, Array]:
        between = partial(covariance, self._hyper, self._values, terms=self._hyper.terms)
        prior, cross = np.zeros(2 * factors.shape[:1]), np.zeros((factors.shape[0], len(self._x)))
        for at in blocks(len(x), _CELLS_PER_BLOCK // max(len(x), len(self._x))):
            cross += factors[:, at] @ between(x[at], self._x)
            prior += factors[:, at] @ (factors @ between(x, x[at])).T
        projected = solve_lower(self._root, cross.T)
        return self._whitened @ projected, prior - projected.T @ projected

    def leave_one_out(self) -> tuple[Array, Array]:
        alpha, inverse = solve_lower(self._root, self._whitened, transposed=True), self._root.copy()
        invert_in_place(inverse)
        return alpha / np.diag(inverse), 1 / np.diag(inverse)
