"""Covariance matrices in PyMC, which has no inverse-Wishart distribution of its own."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform
from scipy import special

from posterity.models.common.wishart import inverse_wishart_roots
from posterity.numerics.arrays import Array


def inverse_wishart(name: str, df: float, scale: Array, dims: tuple[str, ...]) -> Any:
    """Matrices along the last two `dims`, each inverse-Wishart(df, scale), in the enclosing model.

    The free coordinates are the Cholesky factor's, with the log of its diagonal.
    """
    size, factor = len(scale), np.linalg.cholesky(scale)
    shape = tuple(len(pm.modelcontext(None).coords[dim]) for dim in dims)
    log_determinant = 2 * np.log(np.diag(factor)).sum()
    constant = df / 2 * (log_determinant - size * math.log(2)) - special.multigammaln(df / 2, size)

    def logp(value: Any, scale_factor: Any) -> Any:
        own = pt.linalg.cholesky(value)
        trace = (pt.linalg.solve_triangular(own, scale_factor, lower=True) ** 2).sum((-2, -1))
        return constant - (df + size + 1) * _log_determinant(own) - trace / 2

    def random(_: Array, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        roots = inverse_wishart_roots(np.asarray(df), factor.T, tuple(size or ()), rng)
        return np.asarray(roots.mT @ roots)

    def support_point(*_: Any) -> Any:
        return pt.as_tensor(np.broadcast_to(scale / max(df - size - 1, 1), shape).copy())

    return pm.CustomDist(
        name,
        factor,
        logp=logp,
        random=random,
        support_point=support_point,
        signature="(d,d)->(d,d)",
        default_transform=CholeskyCovTransform(size),
        shape=shape,
        dims=dims,
    )


def normal_log_densities(x: Any, means: Any, covariances: Any) -> Any:
    """(K, N): log densities of rows `x` (N, D), under K means and covariances."""
    factors = pt.linalg.cholesky(covariances)
    z = pt.linalg.solve_triangular(factors, x.T[None] - means[:, :, None], lower=True, b_ndim=2)
    return -(z**2 + math.log(2 * math.pi)).sum(axis=1) / 2 - _log_determinant(factors)[:, None]


def normal_by_class(name: str, means: Any, covariances: Any, labels: Any, **options: Any) -> Any:
    """MvNormal(means[labels], covariances[labels]), with one factorisation for each class."""

    def logp(value: Any, means: Any, covariances: Any, labels: Any) -> Any:
        # PyMC gives each parameter a leading axis for the rows.
        each = normal_log_densities(value, means[0], covariances[0])
        return pt.where(pt.eq(pt.arange(each.shape[0])[:, None], labels), each, 0).sum(axis=0)

    def random(
        means: Array, covariances: Array, labels: Array, rng: np.random.Generator, size: object
    ) -> Array:
        centres, factors = means[0][labels], np.linalg.cholesky(covariances[0])[labels]
        return np.asarray(centres + np.matvec(factors, rng.standard_normal(centres.shape)))

    return pm.CustomDist(
        name,
        means,
        covariances,
        labels,
        logp=logp,
        random=random,
        signature="(k,d),(k,d,d),()->(d)",
        **options,
    )


def _log_determinant(triangular: Any) -> Any:
    return pt.log(pt.diagonal(triangular, axis1=-2, axis2=-1)).sum(axis=-1)
