"""The trapezoid rule on a product grid, which misses no mode that is wider than its spacing."""

import numpy as np
from scipy import special

from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Target

_OUTER_SHARE = 0.05


def on_grid(target: Target, *axes: np.ndarray) -> Moments:
    """Its error is the most that changes without an axis's odd nodes, or its outer ones."""
    index = np.indices([len(axis) for axis in axes]).reshape(len(axes), -1)
    points = np.column_stack([axis[at] for axis, at in zip(axes, index, strict=True)])
    log_cells = sum(np.log(np.gradient(axis))[at] for axis, at in zip(axes, index, strict=True))
    values = target.evaluate(points)
    masses = special.softmax(values.log_likelihood + target.log_prior(points) + log_cells)
    kept = [at % 2 == 0 for at in index]
    for axis, at, marginal in zip(axes, index, target.marginals, strict=True):
        if not np.isfinite(marginal.support()).all():
            kept.append(np.abs(at / (len(axis) - 1) - 0.5) < 0.5 - _OUTER_SHARE)
    mean, sd = values.moments(masses)
    changes = [np.subtract(values.moments(masses * marks), (mean, sd)) for marks in kept]
    return Moments(values.names, mean, sd, *np.abs(changes).max(axis=0) / sd).vouched_for()
