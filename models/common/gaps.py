"""Gaussians over rows with missing cells, which are integrated out."""

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.patterns import by_pattern


def seen_distances(centred: Array, whitener: Array, missing: Array) -> tuple[Array, Array]:
    """Squared Mahalanobis distances over the seen cells, and what the gaps add to ½log|Σ|.

    Rows `centred` (..., R, D) times `whitener` (..., D, D) are standard normal, and `missing` is
    (R, D). Both results broadcast to (..., R).

    A missing cell is free to move the whitened row along its own row of `whitener`. Projecting
    those directions out leaves the marginal, with no new factor of Σ for each pattern of gaps.
    """
    if not missing.any():
        white = whitener.mT @ centred.mT
        return np.einsum("...dr,...dr->...r", white, white), np.zeros(len(missing))
    white = np.where(missing, 0, centred) @ whitener
    added = np.zeros((*whitener.shape[:-2], len(missing)))
    for gaps, alike in by_pattern(missing):
        if not gaps.any():
            continue
        free, rest = whitener[..., gaps, :], white[..., alike, :]
        for j in range(gaps.sum()):  # Gram–Schmidt
            length = np.sqrt(np.einsum("...d,...d->...", free[..., j, :], free[..., j, :]))
            unit = free[..., j : j + 1, :] / length[..., None, None]
            for part in (free[..., j + 1 :, :], rest):
                part[...] -= np.einsum("...d,...d->...", part, unit)[..., None] * unit
            added[..., alike] += np.log(length)[..., None]
        white[..., alike, :] = rest
    return np.einsum("...d,...d->...", white, white), added
