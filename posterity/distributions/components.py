"""Whether a mixture's components mean the same thing in every draw."""

import numpy as np

from posterity.numerics.arrays import Array, Parameters

_TRIED = 400
_ROAMING = 0.5  # a mean's sd in its component's own sds, or the sd of a log sd


def unsettled(draws: Parameters) -> Array:
    """The components that roam or change size so much that their average describes no draw."""
    means, sds = draws["means"], draws["sds"]
    moves = np.maximum(means.std(axis=0) / np.median(sds, axis=0), np.log(sds).std(axis=0))
    return np.flatnonzero(moves.max(axis=1) > _ROAMING)


def typical_draw(draws: Parameters) -> int:
    """The position of a draw from the thick of the posterior, in its largest mode.

    Of some evenly spaced draws, it is the one with the closest nearest tenth of the others.
    """
    tried = np.unique(np.linspace(0, len(draws["means"]) - 1, _TRIED).astype(int))
    weights, means, sds = (draws[name][tried] for name in ("weights", "means", "sds"))
    distances = np.empty((len(tried), len(tried)))
    for i, (weight, mean, sd) in enumerate(zip(weights, means, sds, strict=True)):
        # Hellinger's distance between each pair of weighted components, column by column.
        both = sd**2 + sds**2
        overlaps = np.sqrt(2 * sd * sds / both) * np.exp(-((mean - means) ** 2) / (4 * both))
        distances[i] = 1 - (np.sqrt(weight * weights) * overlaps.prod(axis=-1)).sum(axis=-1)
    return int(tried[np.quantile(distances, 0.1, axis=1).argmin()])
