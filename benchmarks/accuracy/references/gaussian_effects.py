"""Coefficients and effects of a Gaussian response, integrated out in closed form."""

import numpy as np

from benchmarks.accuracy.references.target import Integrated


def linear(
    design: np.ndarray,
    y: np.ndarray,
    roots: np.ndarray,
    noise_sd: np.ndarray,
    **parts: slice | np.ndarray,
) -> Integrated:
    """y ~ N(design·b, noise_sd²) with b ~ N(0, roots·rootsᵀ).

    `parts` name slices of b, or matrices that multiply it.
    """
    scaled = design @ roots / noise_sd[:, None, None]
    precision = scaled.mT @ scaled + np.eye(scaled.shape[-1])
    # Points so extreme that the identity is rounded away would make the batch singular.
    sound = np.trace(precision, axis1=1, axis2=2) < 1e13
    precision[~sound] = np.eye(scaled.shape[-1])
    covariance, response = np.linalg.inv(precision), y / noise_sd[:, None]
    z = np.matvec(covariance, np.vecmat(response, scaled))
    squares = ((response - np.matvec(scaled, z)) ** 2).sum(axis=1) + (z**2).sum(axis=1)
    log_det = np.linalg.slogdet(precision).logabsdet
    value = -y.shape[-1] * np.log(noise_sd) - (log_det + squares) / 2
    own = {k: roots[..., v, :] if isinstance(v, slice) else v @ roots for k, v in parts.items()}
    return Integrated(
        np.where(sound, value, -np.inf),
        {name: np.matvec(root, z) for name, root in own.items()},
        {name: np.vecdot(root @ covariance, root) for name, root in own.items()},
    )


def intercepts(
    residuals: np.ndarray, members: np.ndarray, group_sd: np.ndarray, noise_sd: np.ndarray
) -> Integrated:
    """Each group's residuals share one N(0, group_sd²) effect. `members` is (rows, groups)."""
    sizes, noise, spread = members.sum(axis=0), noise_sd[:, None] ** 2, group_sd**2
    averages = residuals @ members / sizes
    within = ((residuals - averages @ members.T) ** 2).sum(axis=1)
    total = spread + noise / sizes
    between = (averages**2 / total + np.log(total)).sum(axis=1)
    value = -(len(members) - len(sizes)) * np.log(noise_sd) - (within / noise_sd**2 + between) / 2
    kept = spread / total
    return Integrated(value, {"g_effect": kept * averages}, {"g_effect": kept * noise / sizes})
