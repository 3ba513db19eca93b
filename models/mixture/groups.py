"""Rough groups of rows, which give EM its starts and the default prior its scale."""

import math

import numpy as np

from posterity.numerics.arrays import Array

MOST_ROWS = 4000
_LLOYD_STEPS = 3
_TRIES = 4
_LEAST_GAIN = -0.15  # for each row. Halving a Gaussian gains −0.37, and a uniform 0
_LEAST_VALUES = 8
_MOST_INFLATION, _TIE = 0.2, 0.02
_FINEST = 1e-12  # of a column's variance


def within_variances(x: Array, sds: Array, count: int) -> Array:
    """For each column, its variance within `count` rough clusters.

    It is at most a fifth of the scatter of any cluster that stands apart, and at most the column's
    variance over K^(2/D). Repeated values cannot bring it to zero.
    """
    x = x[:: math.ceil(len(x) / MOST_ROWS)]
    z = (x - x.mean(axis=0)) / sds
    z = z[np.lexsort(z.T)]
    floor, apart, rng = _rounding(z), split_at_gaps(z, count), np.random.default_rng(0)
    groupings = [apart, *(k_means(z, count, rng) for _ in range(_TRIES))]
    pooled = [sum(map(_scatter, _groups(z, labels))) / len(z) + floor for labels in groupings]
    best = min(pooled, key=lambda variances: np.log(variances).sum())
    # The variances of one grouping alone would tilt the prior against equally tight rivals.
    found = np.mean([each for each in pooled if abs(each.sum() / best.sum() - 1) < _TIE], axis=0)
    for group in _groups(z, apart):
        varied = (np.diff(np.sort(group, axis=0), axis=0) > 0).sum(axis=0) >= _LEAST_VALUES
        found = np.where(varied, np.minimum(found, _MOST_INFLATION * _scatter(group)), found)
    return np.asarray(sds**2 * np.minimum(np.maximum(found, floor), count ** (-2 / len(sds))))


def _groups(z: Array, labels: Array) -> list[Array]:
    return [z[labels == k] for k in np.unique(labels)]


def _scatter(rows: Array) -> Array:
    return np.asarray(len(rows) * rows.var(axis=0))


def _rounding(z: Array) -> Array:
    """The variance of rounding to each column's smallest step. A constant column gets 1."""
    steps = np.diff(np.sort(z, axis=0), axis=0)
    smallest = np.where(steps > 0, steps, math.sqrt(12)).min(axis=0, initial=math.sqrt(12))
    return np.asarray(np.maximum(smallest**2 / 12, _FINEST))


def split_at_gaps(z: Array, most: int) -> Array:
    """Labels from cutting one group along one column at a time, while a cut finds a gap.

    Each cut is judged within its own group, so clusters at 0, 10 and 1,000 all come apart.
    """
    floor, labels = _rounding(z), np.zeros(len(z), int)
    cuts = [_best_cut(z, floor)]
    for new in range(1, most):
        old = max(range(new), key=lambda k: cuts[k][0])
        gain, column, edge = cuts[old]
        if gain <= 0:
            break
        labels[(labels == old) & (z[:, column] > edge)] = new
        cuts[old] = _best_cut(z[labels == old], floor)
        cuts.append(_best_cut(z[labels == new], floor))
    return labels


def _best_cut(z: Array, floor: Array) -> tuple[float, int, float]:
    """Twice the gain in log-likelihood past `_LEAST_GAIN`, the column, and the last value below."""
    if (count := len(z)) < 2:
        return 0.0, 0, 0.0
    ordered, share = np.sort(z, axis=0), np.arange(1, count)[:, None] / count
    centred = ordered - ordered.mean(axis=0)
    between = (np.cumsum(centred, axis=0)[:-1] / count) ** 2 / (share * (1 - share))
    places, total = between.argmax(axis=0), centred.var(axis=0)
    within, below = np.maximum(total - between.max(axis=0), 0), share[places, 0]
    gains = np.log((total + floor) / (within + floor)) - _LEAST_GAIN
    gains += 2 * (below * np.log(below) + (1 - below) * np.log1p(-below))
    column = int(np.where(total > floor, gains, -np.inf).argmax())
    gain = count * gains[column] if total[column] > floor[column] else 0.0
    return gain, column, ordered[places[column], column]


def k_means(z: Array, count: int, rng: np.random.Generator) -> Array:
    """Labels after greedy k-means++ seeding (Arthur and Vassilvitskii) and a few Lloyd steps."""
    lengths = (z**2).sum(axis=1)

    def distances(centres: Array) -> Array:
        return np.asarray(np.maximum(lengths - 2 * centres @ z.T + (centres**2).sum(1)[:, None], 0))

    centres = z[rng.integers(len(z), size=1)]
    nearest = distances(centres)[0]
    for _ in range(count - 1):
        edges = np.cumsum(nearest)
        tried = z[np.searchsorted(edges, rng.uniform(size=2 + int(math.log(count))) * edges[-1])]
        each = np.minimum(nearest, distances(tried))
        best = each.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), each[best]
    for _ in range(_LLOYD_STEPS):
        members = distances(centres).argmin(axis=0) == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ z / np.maximum(sizes, 1), centres)
    return np.asarray(distances(centres).argmin(axis=0))
