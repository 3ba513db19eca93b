"""Square roots of covariance matrices."""

import numpy as np

from posterity.core.arrays import Array


def covariance_root(cov: Array) -> Array:
    """R with RRᵀ = cov, which may be semi-definite. Rounding below zero is dropped."""
    scale = np.sqrt(np.maximum(np.diag(cov), 0))
    safe = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(cov / np.outer(safe, safe))
    return np.asarray(scale[:, None] * vectors * np.sqrt(np.maximum(values, 0)))
