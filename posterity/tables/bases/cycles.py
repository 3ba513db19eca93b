"""A curve that joins up: harmonics, scaled so that independent coefficients penalise ∫f″².

Each harmonic's sine and cosine have one scale, so it does not matter where the cycle starts.
"""

from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables.bases.samples import Sample

_DIGITS = 6  # of a cycle. Places that are closer differ by rounding


def phases(x: Array, period: float) -> Array:
    """Each value's place in the cycle, from 0 at the smallest value up to 1."""
    return np.asarray(((x - x.min()) / period % 1).round(_DIGITS) % 1)


def learn(sample: Sample, k: int, period: float) -> dict[str, Any]:
    """The columns have no mean over the sample, and their squares average to 1."""
    x, weights = sample.column()
    distinct, where = np.unique(phases(x, period), return_inverse=True)
    if len(distinct) < 3:
        raise InputError(
            "a curve needs values at 3 or more places in the cycle. Give the period in the "
            "column's own unit, which for dates is a day"
        )
    shares, waves = np.bincount(where, weights) / weights.sum(), _waves(distinct, k // 2)
    means = shares @ waves
    size = (shares @ (waves - means) ** 2).sum() ** 0.5
    return {"low": x.min(), "span": float(period), "means": means.tolist(), "size": size}


def apply(x: Array, low: float, span: float, means: list[float], size: float) -> Array:
    return np.asarray((_waves((x - low) / span % 1, len(means) // 2) - means) / size)


def _waves(places: Array, harmonics: int) -> Array:
    """The cosine and then the sine of each harmonic j, over j²."""
    turns = np.exp(2j * np.pi * places)[:, None].repeat(harmonics, axis=1).cumprod(axis=1)
    return np.asarray((turns / np.arange(1, harmonics + 1) ** 2).view(float))
