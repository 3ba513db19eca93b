"""The normal-inverse-Wishart distribution in NumPy, for any batch of covariance matrices."""

import math
from typing import Self

import numpy as np
from scipy import special

from posterity.models.common.gaps import seen_distances
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class NormalWishart:
    """Σ ~ inverse-Wishart(df, rootᵀ·root), shared by G means μ_g ~ N(mean_g, Σ/strength_g).

    `mean` is (..., G, D), `strength` (..., G), `df` (...), and `root` (..., D, D), upper
    triangular. The leading axes hold independent copies.
    """

    mean: Array
    strength: Array
    df: Array
    root: Array

    @classmethod
    def repeated(
        cls, mean: Array, strength: float, df: float, scale: Array, shape: tuple[int, ...]
    ) -> Self:
        """One prior for every mean. `shape` is the leading axes, then G."""
        size = mean.shape[-1]
        root = np.broadcast_to(np.linalg.cholesky(scale).mT, (*shape[:-1], size, size))
        means = np.broadcast_to(mean, (*shape, size))
        return cls(means, np.full(shape, strength), np.full(shape[:-1], df), root)

    @property
    def size(self) -> int:
        return int(self.mean.shape[-1])

    def updated(self, counts: Array, means: Array, scatter: Array) -> Self:
        """The posterior after groups of rows with these `counts` (..., G) and `means` (..., G, D).

        scatterᵀ·scatter, for `scatter` (..., M, D), sums the cross-products within the groups.
        Counts may be zero or fractions.
        """
        strength, gap = self.strength + counts, means - self.mean
        between = np.sqrt(self.strength * counts / strength)[..., None] * gap
        root = np.linalg.qr(np.concatenate([self.root, scatter, between], axis=-2), mode="r")
        mean = self.mean + (counts / strength)[..., None] * gap
        return type(self)(mean, strength, np.asarray(self.df + counts.sum(axis=-1)), root)

    def log_evidence(self, prior: Self) -> Array:
        """(...): the log marginal likelihood of the rows that turned `prior` into this."""
        cells = (self.df - prior.df) * self.size
        ratio = self._log_normaliser - prior._log_normaliser
        return np.asarray(ratio - cells / 2 * math.log(math.pi))

    @property
    def _log_root_determinant(self) -> Array:
        return np.asarray(np.log(np.abs(np.diagonal(self.root, 0, -2, -1))).sum(axis=-1))

    @property
    def _log_normaliser(self) -> Array:
        return np.asarray(
            special.multigammaln(self.df / 2, self.size)
            - self.df * self._log_root_determinant
            - self.size / 2 * np.log(self.strength).sum(axis=-1)
        )

    @property
    def marginal_df(self) -> Array:
        """(...): the degrees of freedom of the Student-t that a mean, or a new row, follows."""
        return np.asarray(self.df - self.size + 1)

    def log_predictive(self, x: Array) -> Array:
        """(..., G, R): the Student-t log density of new rows `x` (..., R, D) in each group.

        A cell that is NaN is integrated out, which leaves the degrees of freedom as they are.
        """
        whitener = np.linalg.inv(self.root)[..., None, :, :]
        missing = np.isnan(x).any(axis=tuple(range(x.ndim - 2)))
        centred = x[..., None, :, :] - self.mean[..., None, :]
        distances, added = seen_distances(centred, whitener, missing)
        seen = self.size - missing.sum(axis=1) if missing.any() else self.size
        df, widening = self.marginal_df[..., None, None], 1 + 1 / self.strength[..., None]
        constant = (
            special.gammaln(seen / 2)
            - special.betaln(df / 2, seen / 2)
            - seen / 2 * np.log(math.pi * widening)
            - self._log_root_determinant[..., None, None]
        )
        return np.asarray(constant - added - (df + seen) / 2 * np.log1p(distances / widening))

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Means (S, ..., G, D) and covariances (S, ..., D, D)."""
        roots = inverse_wishart_roots(self.df, self.root, (count, *self.df.shape), rng)
        noise = rng.standard_normal((count, *self.mean.shape)) @ roots
        return self.mean + noise / np.sqrt(self.strength)[..., None], roots.mT @ roots


def inverse_wishart_roots(
    df: Array, root: Array, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    """F (*shape, D, D) with FᵀF ~ inverse-Wishart(df, rootᵀ·root), by Bartlett's decomposition."""
    steps = np.arange(size := root.shape[-1])
    diagonal = np.sqrt(rng.chisquare(np.asarray(df)[..., None] - steps, (*shape, size)))
    if size == 1:
        return np.asarray(root / diagonal[..., None])
    bartlett = np.tril(rng.standard_normal((*shape, size, size)), -1)
    bartlett[..., steps, steps] = diagonal
    return np.linalg.solve(bartlett, np.broadcast_to(root, bartlett.shape))


def normal_log_density(x: Array, means: Array, covariances: Array) -> Array:
    """(S, R): log densities of the seen cells of `x` (R, D), under S means and covariances."""
    root, missing = np.linalg.cholesky(covariances).mT, np.isnan(x)
    centred = (np.ascontiguousarray(x.T) - means[..., None]).mT  # rows lie along memory
    distances, added = seen_distances(centred, np.linalg.inv(root), missing)
    heights = np.log(np.diagonal(root, 0, -2, -1)).sum(axis=-1, keepdims=True) + added
    return np.asarray(-(distances + (~missing).sum(axis=1) * math.log(2 * math.pi)) / 2 - heights)
