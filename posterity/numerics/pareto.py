"""Pareto smoothing of importance weights (Vehtari, Simpson, Gelman, Yao and Gabry).

The numbers are ArviZ's. Importing it would take longer than most fits.
"""

import math

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array

LARGEST_PARETO_K = 0.7
"""Past this, no practical number of draws settles an average."""
_FAR = 8  # in mean absolute deviations. The farthest of 4,000 normal draws lies at about 5
_SHORTEST_TAIL = 5
_PRIOR_POINTS, _PRIOR_K = 10, 0.5


def smoothed(log_ratios: Array) -> tuple[Array, float | None]:
    """Normalised log weights, and the tail's shape k.

    k is None if the largest ratios are too few or all equal, and ∞ if no Pareto tail fits them.
    """
    logs = log_ratios - log_ratios.max()
    length = int(min(3 * math.sqrt(len(logs)), len(logs) / 5))
    order = np.argpartition(log_ratios, -length - 1)[-length - 1 :]
    order = order[np.argsort(log_ratios[order])]
    tail = order[1:]
    if length < _SHORTEST_TAIL or logs[tail[0]] == 0:
        return special.log_softmax(logs), None
    edge = math.exp(logs[order[0]])
    with np.errstate(all="ignore"):
        k, scale = _fitted(np.exp(logs[tail]) - edge)
    if not math.isfinite(k):
        return special.log_softmax(logs), math.inf
    exponential = -np.log1p(-(np.arange(length) + 0.5) / length)
    quantiles = edge + scale * exponential * special.exprel(k * exponential)
    logs[tail] = np.minimum(np.log(quantiles), 0)
    return logs - np.log(np.exp(logs).sum()), k


def is_set_by_few(draws: Array) -> Array:
    """Mark the columns whose moments rest on a few far draws, and would change with the seed.

    Their Pareto k is too large, and the farthest 1% of their draws at least double the sd.
    """
    with np.errstate(all="ignore"):
        gaps = np.abs(draws - draws.mean(axis=0))
        marks = np.asarray(np.isinf(draws).any(axis=0))
        for at in np.flatnonzero(gaps.max(axis=0) > _FAR * gaps.mean(axis=0)):
            logs = np.sort(np.log(np.abs(draws[:, at] - np.median(draws[:, at]))))
            if special.softmax(2 * logs)[-len(logs) // 100 :].sum() > 0.75:
                marks[at] = (smoothed(logs)[1] or 0) > LARGEST_PARETO_K
    return marks


def _fitted(excess: Array) -> tuple[float, float]:
    """A generalised Pareto's shape and scale for rising values, by Zhang and Stephens's method.

    It averages θ = −k/scale over a grid, by the likelihood with k at its best for each θ.
    """
    count = len(excess)
    quartile, size = excess[int(count / 4 - 0.5)], 30 + math.isqrt(count)
    if not quartile > excess[0]:
        return math.inf, math.nan
    thetas = 1 / excess[-1] - (np.sqrt(size / (np.arange(size) + 0.5)) - 1) / (3 * quartile)
    shapes = np.log1p(-np.outer(thetas, excess)).mean(axis=1)
    heights = count * (np.log(-thetas / shapes) - shapes)
    theta = thetas @ (weights := np.exp(heights - heights.max())) / weights.sum()
    k = float(np.log1p(-theta * excess).mean())
    return (count * k + _PRIOR_POINTS * _PRIOR_K) / (count + _PRIOR_POINTS), -k / theta
