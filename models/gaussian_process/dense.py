"""The exact Gaussian process: one Cholesky factorisation of M = K + σ²I for each θ."""

import math
import operator
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np
from scipy import linalg

from posterity.core.checks import Check
from posterity.kernels.base import Values
from posterity.kernels.pairs import Pairs, Terms, Triangle, combine
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Conditioned, Solver, Sums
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


def leaf_matrices(
    hyper: Hyperparameters, values: list[Values], pairs: Sequence[Pairs]
) -> list[Array]:
    each = zip(hyper.leaves, pairs, values, strict=True)
    return [leaf.matrix(at, own) for leaf, at, own in each]


def leaf_gradients(
    hyper: Hyperparameters,
    values: list[Values],
    pairs: Sequence[Pairs],
    parts: list[Array],
    weights: Array,
) -> list[Values]:
    """The derivatives of Σ weights·K by each leaf's settings, given the leaves' matrices."""
    by_leaf = []
    for i, leaf in enumerate(hyper.leaves):
        others = [tuple(j for j in term if j != i) for term in hyper.terms if i in term]
        own = (
            sum(reduce(operator.mul, (parts[j] for j in rest), weights) for rest in others)
            if any(others)
            else weights
        )
        by_leaf.append(leaf.gradient(pairs[i], values[i], parts[i], np.asarray(own)))
    return by_leaf


def factor_in_place(matrix: Array, noise: float) -> Array:
    """From K to L, with this noise variance and the jitter. Return the diagonal."""
    diagonal = matrix.reshape(-1)[:: len(matrix) + 1]
    diagonal += noise + JITTER * diagonal.sum()
    cholesky_in_place(matrix)
    return diagonal


def jitter_check(hyper: Hyperparameters, x: Array, thetas: Array) -> Check:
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
    return Check.at_most(
        "jitter over noise variance", np.median(shares), _LARGEST_JITTER_SHARE, advice
    )


def in_pymc(hyper: Hyperparameters, kernels: list[Any], x: Array) -> Any:
    """K with the jitter, from each leaf's PyMC kernel."""
    each = zip(kernels, hyper.leaves, hyper.columns, strict=True)
    cov = combine([k(x[:, at] - leaf.origin(x[:, at])) for k, leaf, at in each], hyper.terms)
    return cov + JITTER * cov.diagonal().sum() * np.eye(len(x))


class DenseSolver(Solver):
    @property
    def order(self) -> int:
        return self.data.count

    @property
    def points(self) -> Array:
        """Where the function is observed."""
        return self.data.x

    @cached_property
    def _pairs(self) -> list[Triangle]:
        shared = {tuple(at): Triangle(self.points[:, at]) for at in self.hyper.columns}
        return [shared[tuple(at)] for at in self.hyper.columns]

    @cached_property
    def centred(self) -> Array:
        return self.data.y - self.mean

    def _parts(self, values: list[Values]) -> list[Array]:
        return leaf_matrices(self.hyper, values, self._pairs)

    def _root(self, kernel: Array, noise: float) -> Array:
        """L, from K at the pairs."""
        factor_in_place(matrix := self._pairs[0].spread(kernel), noise)
        return matrix

    def _by_noise(self, weights: Array, trace: float, noise: float) -> float:
        """The derivative by σ², from those by M at the pairs, and their sum on the diagonal."""
        return trace

    def _factor(self, parts: list[Array], theta: Array) -> tuple[Array, Array, float]:
        """L, L⁻¹y and the log evidence."""
        root = self._root(combine(parts, self.hyper.terms), self.hyper.noise_variance(theta))
        whitened = solve_lower(root, self.centred)
        log_volume = np.log(root.diagonal()).sum() + len(root) / 2 * math.log(2 * math.pi)
        return root, whitened, float(-whitened @ whitened / 2 - log_volume)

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
        trace = -float(diagonal.sum()) / 2
        diagonal[:] = diagonal / 2 - JITTER * trace
        weights = -self._pairs[0].select(inverse)
        by_noise = self._by_noise(weights, trace, hyper.noise_variance(theta))
        by_leaf = leaf_gradients(hyper, values, self._pairs, parts, weights)
        return value, hyper.gradient(theta, by_leaf, by_noise)

    def work_of_sums(self, rows: int) -> float:
        return rows * (rows + self.order)

    def condition(self, theta: Array) -> Conditioned:
        return Factored(self.hyper, theta, self.points, *self._factored(theta)[:2])

    def checks(self, thetas: Array) -> tuple[Check, ...]:
        return (jitter_check(self.hyper, self.points, thetas),)

    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        import pymc as pm

        cov = in_pymc(self.hyper, kernels, self.points) + noise_sd**2 * np.eye(self.order)
        pm.MvNormal("y", np.full(self.order, self.mean), cov, observed=self.data.y, dims="row")


class Factored(Conditioned):
    """Given observations at `x`, whose covariance has this root."""

    def __init__(
        self, hyper: Hyperparameters, theta: Array, x: Array, root: Array, whitened: Array
    ) -> None:
        self._hyper, self._values, self._x = hyper, hyper.values(theta), x
        self._root, self._whitened = root, whitened

    @classmethod
    def of(cls, hyper: Hyperparameters, theta: Array, x: Array, centred: Array) -> Self:
        root = covariance(hyper, hyper.values(theta), x, x, hyper.terms)
        factor_in_place(root, hyper.noise_variance(theta))
        return cls(hyper, theta, x, root, solve_lower(root, centred))

    def weights(self, x: Array) -> Array:
        """(observations, R): the mean at x is these times the observations."""
        return solve_lower(self._root, self._projected(x, self._hyper.terms), transposed=True)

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

    def _kernel(self, a: Array, b: Array) -> Array:
        return covariance(self._hyper, self._values, a, b, self._hyper.terms)

    def _added(self, sums: Sums, others: Array, factors: Any = None) -> Array:
        """The prior covariance of some sums with the function at `others`, or with its sums."""
        x, add = sums
        found = np.zeros((add.shape[0], len(others) if factors is None else factors.shape[0]))
        for at in blocks(len(x), _CELLS_PER_BLOCK // len(others)):
            each = self._kernel(others, x[at])
            each = each if factors is None else factors @ each
            found += (add if each.shape[1] == len(x) else add[:, at]) @ each.T
        return found

    def sums(self, x: Array, factors: Any) -> tuple[Array, Array]:
        means, cov = self.between(own := (x, factors), own)
        return means[0], cov

    def between(self, first: Sums, second: Sums) -> tuple[Array, Array]:
        a = solve_lower(self._root, self._added(first, self._x).T)
        b = a if second is first else solve_lower(self._root, self._added(second, self._x).T)
        return self._whitened @ np.array([a, b]), self._added(first, *second) - a.T @ b

    def leave_one_out(self) -> tuple[Array, Array]:
        alpha, inverse = solve_lower(self._root, self._whitened, transposed=True), self._root.copy()
        invert_in_place(inverse)
        return alpha / np.diag(inverse), 1 / np.diag(inverse)
