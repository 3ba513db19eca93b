"""The scale of a default inverse-Wishart prior, which must not widen the narrowest group.

The posterior adds the scale to each group's scatter. A scale that is too small costs a wide group
little, since the prior's upper tail is heavy. One that is too large swamps a narrow group.
"""

import numpy as np

from posterity.numerics.arrays import Array

_FLAT = 1e-10  # of the largest eigenvalue: a direction in which a group does not vary


def narrowed_variances(variances: Array, counts: Array, squares: Array) -> Array:
    """`variances` (D,), lowered to two rows' worth of each group's sums of `squares` (G, D).

    A column that is constant within a group says nothing of the scale.
    """
    limits = _shares(counts, 1)[:, None] * squares
    return np.asarray(np.minimum(variances, limits.min(axis=0, where=limits > 0, initial=np.inf)))


def narrowed_scale(variances: Array, counts: Array, scatters: Array) -> Array:
    """(D, D): `narrowed_variances`, lowered to D + 1 rows' worth of `scatters` (G, D, D)."""
    variances = narrowed_variances(variances, counts, np.diagonal(scatters, 0, 1, 2))
    root = np.diag(np.sqrt(variances))
    limits = _shares(counts, len(variances))[:, None, None] * scatters
    # In an order that depends on neither the groups' labels nor the columns' units.
    for limit in limits[np.argsort(np.diagonal(limits, 0, 1, 2) @ (1 / variances))]:
        ratios, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, limit).T))
        if (narrower := (ratios > _FLAT * ratios[-1]) & (ratios < 1 - 1e-6)).any():
            root = root @ axes * np.sqrt(np.where(narrower, ratios, 1))
    return np.asarray(root @ root.T)


def compact(scale: Array) -> Array:
    """A diagonal matrix as a vector, which prints better."""
    return scale if np.triu(scale, 1).any() else np.diag(scale)


def _shares(counts: Array, columns: int) -> Array:
    """The share of each group's scatter that the scale may be, or 0 if its rows are too few to say.

    By chance alone, n rows scatter as little as (√(n − 1) − √D)² variances in some direction
    (Marchenko and Pastur).
    """
    least = np.sqrt(np.maximum(counts - 1, 0)) - np.sqrt(columns)
    return np.asarray((columns + 1) / np.where(least > 0, least, np.inf) ** 2)
