"""How K levels become K − 1 columns, named and scaled as in formulaic."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from posterity.core.layout import Label
from posterity.numerics.arrays import Array

type Contrasts = Literal["treatment", "sum", "poly"]

SPELLINGS: dict[str, Contrasts] = {
    "Treatment": "treatment",
    "contr.treatment": "treatment",
    "Sum": "sum",
    "contr.sum": "sum",
    "Poly": "poly",
    "contr.poly": "poly",
}


def names(contrasts: Contrasts, levels: Sequence[Label], baseline: int) -> list[str]:
    match contrasts:
        case "treatment":
            return [f"T.{level}" for at, level in enumerate(levels) if at != baseline]
        case "sum":
            return [f"S.{level}" for level in levels[:-1]]
        case "poly":
            return [f".{'LQC'[k - 1]}" if k <= 3 else f"^{k}" for k in range(1, len(levels))]


def matrix(contrasts: Contrasts, count: int, baseline: int) -> Array:
    """(K, K − 1): the row of the design for each level."""
    match contrasts:
        case "treatment":
            return np.delete(np.eye(count, dtype=bool), baseline, axis=1)
        case "sum":
            return np.vstack([np.eye(count - 1), -np.ones(count - 1)])
        case "poly":
            return _orthonormal_polynomials(count)[:, 1:]


def _orthonormal_polynomials(count: int) -> Array:
    """On evenly spaced points, by rising degree.

    Running their recurrence loses every digit at a high degree. The eigenvectors of its matrix
    hold the same values (Golub and Welsch, 1969).
    """
    k = np.arange(1, count)
    steps = k * np.sqrt((count**2 - k**2) / (4 * k**2 - 1))
    vectors = np.linalg.eigh(np.diag(steps, -1)).eigenvectors
    return np.asarray((vectors * np.sign(vectors[0])).T)
