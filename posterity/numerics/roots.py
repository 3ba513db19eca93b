"""Square roots of covariance matrices."""

import numpy as np

from posterity.numerics.arrays import Array


def cholesky_from_root(root: Array) -> Array:
    """The Cholesky factor of root·rootᵀ. QR finds it where that is singular, too."""
    lower = np.linalg.qr(root.T, mode="r").T
    return np.asarray(lower * np.where(np.diag(lower) < 0, -1, 1))
