"""Lines that fit part of the rows closely, and leave the rest as outliers.

Each may be a mode under heavy-tailed noise. As for an S-estimator, exact
fits to a few random rows are screened, and the best are refined by reweighting.
"""

import math

import numpy as np

from posterity.core.data import Data
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.family import Family, Start
from posterity.numerics.arrays import Array

_REWEIGHTINGS, _START_DF, _RIVAL_DF = 10, 3, 1.0
_MOST_COLUMNS = 10  # beyond, a random subset is hardly ever free of outliers
_MOST_ROWS, _SUBSETS, _REFINED, _STEPS, _MOST_RIVALS = 100, 100, 12, 8, 4
_CLOSE_SHARE, _RIDGE, _LEAST_SCALE = 0.4, 1e-6, 1e-3


def robust_starts(
    family: Family, data: Data, prior: Coefficients, plain: list[Start]
) -> list[Start]:
    """The fit that discounts its outliers, the `plain` ones by least squares, and the rivals."""
    rows, coef = data.rows, plain[0].coef
    y = family.working_response(rows)[0] - rows.offset
    x, y = (rows.x.T / rows.noise_scales).T, y / rows.noise_scales
    for _ in range(_REWEIGHTINGS):
        squares = (y - x @ coef) ** 2
        scale = math.sqrt(2 * np.median(squares)) or family.working_sd(data)
        roots = np.sqrt(rows.weighted((_START_DF + 1) / (_START_DF * scale**2 + squares)))
        coef, root = gaussian_update(x * roots[:, None], y * roots, prior.as_gaussian())

    def start(change: Array | float, noise_sd: float, df: float) -> Start:
        guesses, width = {"noise_sd": noise_sd, "df": df}, 2 / data.statistics.count**0.5
        own = {name: (value, width * value) for name, value in guesses.items()}
        return Start(coef + change, root * (noise_sd / scale), own)

    rivals = _rival_fits(x @ root, y - x @ coef)
    others = [start(root @ change, noise_sd, _RIVAL_DF) for change, noise_sd in rivals]
    return [start(0.0, scale, _START_DF), *plain, *others]


def _rival_fits(x: Array, residuals: Array) -> list[tuple[Array, float]]:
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
        weights = (_RIVAL_DF + 1) / (_RIVAL_DF + squares / variances[:, None])
        changes, squares = fitted(weights)
        variances = (weights * squares).mean(axis=1) + floor
    kept, rivals = [np.zeros(count)], []
    for change, variance in zip(changes, variances, strict=True):
        if (np.mean((x @ change - kept) ** 2, axis=1) > variance).all():
            kept.append(x @ change)
            rivals.append((change, float(np.sqrt(variance))))
    return rivals[:_MOST_RIVALS]
