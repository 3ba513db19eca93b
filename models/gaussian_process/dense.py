"""The exact Gaussian process: one Cholesky factorisation of M = K + σ²I for each θ."""

import math
import operator
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from posterity.core.checks import Check
from posterity.kernels.base import Values
from posterity.kernels.pairs import Pairs, Terms, Triangle, combine
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import (
    cholesky_in_place,
    invert_in_place,
    solve_lower,
)
from posterity.numerics.threads import blocks

MOST_ROWS = 5000
JITTER = 4 * np.finfo(float).eps  # times the trace of K: about the rounding of its eigenvalues
_LARGEST_JITTER_SHARE = 0.01
_CELLS_PER_BLOCK = 2**20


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
        diagonal += self.hyper.noise_variance(theta) + JITTER * diagonal.sum()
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
        # Kernels are symmetric, so one triangle at full weight covers both halves.
        diagonal = inverse.reshape(-1)[:: len(inverse) + 1]
        by_noise = -float(diagonal.sum()) / 2
        diagonal[:] = diagonal / 2 - JITTER * by_noise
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

    def work_of_sums(self, rows: int) -> float:
        return rows * (rows + self.order)

    def condition(self, theta: Array) -> Conditioned:
        return _Conditioned(self, self.hyper.values(theta), *self._factored(theta)[:2])

    def checks(self, thetas: Array) -> tuple[Check, ...]:
        hyper, x = self.hyper, self.data.x
        shares = [
            JITTER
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
        cov += (noise_sd**2 + JITTER * cov.diagonal().sum()) * np.eye(len(x))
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
