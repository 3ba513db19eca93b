"""Lines that fit part of the rows closely, and leave the rest as outliers.

Each may be a mode under heavy-tailed noise. As for an S-estimator, exact
fits to a few random rows are screened, and the best are refined by reweighting.
"""

import numpy as np

from posterity.numerics.arrays import Array

RIVAL_DF = 1.0
_MOST_COLUMNS = 10  # beyond, a random subset is hardly ever free of outliers
_MOST_ROWS, _SUBSETS, _REFINED, _STEPS, _MOST_RIVALS = 100, 100, 12, 8, 4
_CLOSE_SHARE, _RIDGE, _LEAST_SCALE = 0.4, 1e-6, 1e-3


def rival_fits(x: Array, residuals: Array) -> list[tuple[Array, float]]:
    """Changes to the fit that left these `residuals`, with their scales. `x` is whitened."""
    count, size = x.shape
    if not 0 < size <= min(_MOST_COLUMNS, count - 2):
        return []
    # A generator of its own leaves the draws of a fit with no rival as they would be without.
    rng = np.random.default_rng(0)
    if count > _MOST_ROWS:
        rows = rng.choice(count, _MOST_ROWS, replace=False)
        x, residuals, count = x[rows], residuals[rows], _MOST_ROWS
    ridge = (_RIDGE * np.mean(x**2) or 1.0) * np.eye(size)
    floor = (_LEAST_SCALE * residuals.std()) ** 2 or 1.0

    def fitted(weights: Array) -> tuple[Array, Array]:
        weighted = x.T * weights[:, None]
        changes = np.linalg.solve(weighted @ x + ridge, (weighted @ residuals)[..., None])[..., 0]
        return changes, (residuals - changes @ x.T) ** 2

    changes, squares = fitted(rng.permuted(np.tile(np.arange(count) < size, (_SUBSETS, 1)), axis=1))
    close = np.sort(squares)[:, size + int(_CLOSE_SHARE * (count - size))]
    best = np.argsort(close)[:_REFINED]
    squares, variances = squares[best], close[best] + floor
    for _ in range(_STEPS):  # EM
        weights = (RIVAL_DF + 1) / (RIVAL_DF + squares / variances[:, None])
        changes, squares = fitted(weights)
        variances = (weights * squares).mean(axis=1) + floor
    kept, rivals = [np.zeros(count)], []
    for change, variance in zip(changes, variances, strict=True):
        if (np.mean((x @ change - kept) ** 2, axis=1) > variance).all():
            kept.append(x @ change)
            rivals.append((change, float(np.sqrt(variance))))
    return rivals[:_MOST_RIVALS]
