"""Rough clusters of rows, which give EM its starts."""

import math
from collections.abc import Iterator

import numpy as np

from posterity.numerics.arrays import Array

_MOST_ROWS = 4000
LLOYD_STEPS = 3
_SETTLED = 0.002  # the share of rows that change their label
_MOST_CLUMPS, _CLUMP_ROWS, _CLUMP_CENTRES = 2, 8, 300
_LEAST_GAIN = -0.15  # for each row. Halving a Gaussian gains −0.37, and a uniform 0
_FINEST = 1e-9  # a smaller step is an error of arithmetic


def some_rows(x: Array, rng: np.random.Generator) -> Array:
    return x[rng.choice(len(x), _MOST_ROWS, replace=False)] if len(x) > _MOST_ROWS else x


def beyond_k_means(
    z: Array, count: int, correlated: bool, rng: np.random.Generator
) -> Iterator[Array]:
    """Labels for the kinds of cluster that k-means cannot see."""
    # Those that differ only in spread.
    yield np.argsort(np.argsort((z**2).sum(axis=1))) * count // len(z)
    # Close ones beside a distant one, which sets the columns' sds.
    if (apart := split_at_gaps(z, count)).max() == count - 1:
        yield apart
    elif apart.any():
        yield k_means(z / np.sqrt(within_variances(z, apart)), count, rng)
    # Narrow ones inside wide ones.
    labels, rest = np.zeros(len(z), int), np.arange(len(z))
    for others in range(count - 1, max(count - 1 - _MOST_CLUMPS, 0), -1):
        if (clump := _densest(z[rest], rng)) is None:
            break
        labels[rest[clump]], rest = others, rest[~clump]
        labels[rest] = k_means(z[rest], others, rng)
        yield labels.copy()
    # Thin ones that lie side by side.
    if correlated:
        for scores in _across_layers(z):
            yield k_means(scores[:, None], count, rng)


def _densest(z: Array, rng: np.random.Generator) -> Array | None:
    """Marks the tightest clump of distinct rows. None if the rows are too few."""
    ordered, size = z[np.lexsort(z.T[::-1])], _CLUMP_ROWS + 2 * z.shape[1]
    distinct = ordered[np.diff(ordered, axis=0, prepend=np.nan).any(axis=1)]
    if len(distinct) < 3 * size:
        return None
    tried = distinct[rng.permutation(len(distinct))[:_CLUMP_CENTRES]]
    distances = _squared_distances(tried, distinct)
    distances.partition(size, axis=1)
    centre = tried[distances[:, size].argmin()]
    # It reaches as far as its rows gain most over the density of the nearer half of all rows.
    reaches = np.sort(((distinct - centre) ** 2).sum(axis=1))[size : len(distinct) // 2]
    counts = size + np.arange(len(reaches))
    log_densities = np.log(counts) - z.shape[1] / 2 * np.log(reaches)
    gains = counts * (log_densities - log_densities[-1] - 1)
    return np.asarray(((z - centre) ** 2).sum(axis=1) <= reaches[gains.argmax()])


def _across_layers(z: Array) -> list[Array]:
    """The rows' scores along the axes of least variance and of least kurtosis (Peña and Prieto)."""
    axes, sizes, _ = np.linalg.svd(z - z.mean(axis=0), full_matrices=False)
    white = axes[:, sizes >= _FINEST * sizes[0]]
    fourth_moments = (white.T * (white**2).sum(axis=1)) @ white
    return [white[:, -1], white @ np.linalg.eigh(fourth_moments)[1][:, 0]]


def _squared_distances(centres: Array, z: Array) -> Array:
    found = -2 * centres @ z.T
    found += np.einsum("nd,nd->n", z, z)
    found += np.vecdot(centres, centres)[:, None]
    return np.asarray(np.maximum(found, 0, out=found))


def resolution(z: Array) -> Array:
    """Each standardised column's smallest step. A constant column gets 1."""
    steps = np.diff(np.sort(z, axis=0), axis=0)
    smallest = steps.min(axis=0, where=steps > _FINEST, initial=math.inf)
    return np.where(smallest < math.inf, smallest, 1)


def within_variances(z: Array, labels: Array) -> Array:
    """Variances pooled over the clusters, plus the variance of rounding so that none is zero."""
    groups = (z[labels == k] for k in np.unique(labels))
    return np.asarray(sum(len(rows) * rows.var(axis=0) for rows in groups) / len(z) + _rounding(z))


def _rounding(z: Array) -> Array:
    return np.asarray(resolution(z) ** 2 / 12)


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


def k_means(z: Array, count: int, rng: np.random.Generator, steps: int = LLOYD_STEPS) -> Array:
    """Labels after greedy k-means++ seeding (Arthur and Vassilvitskii) and some Lloyd steps."""
    centres = z[rng.integers(len(z), size=1)]
    nearest = _squared_distances(centres, z)[0]
    for _ in range(count - 1):
        edges = np.cumsum(nearest)
        tried = z[np.searchsorted(edges, rng.uniform(size=2 + int(math.log(count))) * edges[-1])]
        each = np.minimum(nearest, _squared_distances(tried, z))
        best = each.sum(axis=1).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), each[best]
    labels: Array = _squared_distances(centres, z).argmin(axis=0)
    for _ in range(steps):
        members = labels == np.arange(count)[:, None]
        sizes = members.sum(axis=1, keepdims=True)
        centres = np.where(sizes > 0, members @ z / np.maximum(sizes, 1), centres)
        before, labels = labels, _squared_distances(centres, z).argmin(axis=0)
        if (labels != before).mean() < _SETTLED:
            break
    return labels
