"""Probabilistic PCA with the rotation taken out.

With V the sample eigenvectors, any loadings are W = V·L·Q, where Q is orthogonal and L (D, K) is
lower-trapezoidal with a positive diagonal. The likelihood ignores Q. If W is iid Normal(0, s), then
L is Normal(0, s) below its diagonal and Lⱼⱼ² is s²·χ²(K − j), so leaving Q out changes neither the
posterior of WWᵀ nor the evidence.
"""

from functools import cached_property
from typing import Any

import numpy as np

from posterity.models.common.noise import Noise
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

_LEAST_WEIGHT = 1e-6  # of a component's variance, so that one with no loading still aligns


@struct
class PCACoordinates:
    """The data as `count` rows with this `mean`, whose covariance in `units` is VΛVᵀ."""

    count: int
    mean: Array
    units: Array
    axes: Array
    eigenvalues: Array
    components: int
    noise: Noise
    rivals: tuple[tuple[Array, Array, float], ...] = ()
    """The mean, W and σ at each other maximum of the likelihood. Only missing cells give any."""

    @property
    def below(self) -> tuple[Array, ...]:
        return np.tril_indices(len(self.mean), -1, self.components)

    @cached_property
    def best_noise_variance(self) -> float:
        if self.noise.prior is None:
            return self.noise.known_sd**2
        return float(self.eigenvalues[self.components :].mean())

    @cached_property
    def best_squares(self) -> Array:
        """Lⱼⱼ² at the maximum likelihood, where the rest of L is 0."""
        return np.maximum(self.eigenvalues[: self.components] - self.best_noise_variance, 0)

    @cached_property
    def _target(self) -> Array:
        """The maximum-likelihood L, as a (K, K) diagonal."""
        least = _LEAST_WEIGHT * np.maximum(self.eigenvalues, self.best_noise_variance)
        return np.diag(np.sqrt(np.maximum(self.best_squares, least[: self.components])))

    def lower(self, diagonal: Array, below: Array) -> Array:
        """L (S, D, K) from its parts."""
        lower = np.zeros((len(diagonal), len(self.mean), self.components))
        lower[:, range(self.components), range(self.components)] = diagonal
        lower[:, self.below[0], self.below[1]] = below
        return lower

    def loadings(self, lower: Array) -> Array:
        """V·L·Q, for the Q that comes nearest to the maximum-likelihood loadings (Procrustes)."""
        left, _, right = np.linalg.svd(lower[:, : self.components].mT @ self._target)
        return np.asarray(self.axes @ (lower @ (left @ right)))

    def parameters(self, mean: Array, turned: Array, noise_sd: Array) -> Parameters:
        """Every variable, from `turned` = VᵀW (S, D, K) in any rotation."""
        lower = np.linalg.qr(turned.mT, mode="r").mT
        diagonal = lower.diagonal(axis1=1, axis2=2)
        lower = lower * np.where(diagonal < 0, -1, 1)[:, None]
        return {
            "mean": mean,
            "squared_diagonal": diagonal**2,
            "below_diagonal": lower[:, *self.below],
            "loadings": self.loadings(lower),
            **self.noise.parameters(noise_sd),
        }

    def pymc_loadings(self, squared_diagonal: Any, below: Any) -> Any:
        """Adds the aligned `loadings` to the enclosing model. Returns V·L, which has their WWᵀ."""
        import pymc as pm
        import pytensor.tensor as pt

        lower = pt.zeros((len(self.mean), self.components))[self.below].set(below)
        lower = lower[np.diag_indices(self.components)].set(pt.sqrt(squared_diagonal))
        left, _, right = pt.linalg.svd(lower[: self.components].T @ self._target)
        unaligned = pt.as_tensor(self.axes) @ lower
        pm.Deterministic("loadings", unaligned @ (left @ right), dims=("column", "component"))
        return unaligned
