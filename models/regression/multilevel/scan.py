"""Starts for the sds, from a scan of each over decades.

A smooth with many turns needs an sd far above its own size. Between there and a straight line with
much noise lies a valley that no local search crosses.
"""

from collections.abc import Callable, Iterable

import numpy as np

from posterity.models.regression.latent import Latent
from posterity.numerics.arrays import Array

_LOG_FACTORS = np.log(10) * np.arange(-2, 5.1, 0.5)
_FAR_LOWER = 20.0  # in log density


def scanned(latent: Latent, *, groups: bool) -> list[int]:
    """Counted back from the end of a `Space`: the sds, with or without those of `groups`."""
    each = enumerate(latent.inferred, -len(latent.inferred))
    sds = ((at, latent.owners[i].spec) for at, i in each if latent.hyperparameters[i].is_sd)
    return [at for at, spec in sds if groups or not spec.is_group]


def peaks(values: Callable[[Array], Array], best: Array, logs: Iterable[int]) -> list[Array]:
    """The highest first, from moving each of `logs` in turn. `values` may adjust its points."""
    found: list[tuple[float, Array]] = []
    for at in logs:
        grid = np.tile(best, (len(_LOG_FACTORS), 1))
        grid[:, at] += _LOG_FACTORS
        with np.errstate(all="ignore"):
            heights = values(grid)
        padded = np.pad(heights, 1, constant_values=-np.inf)
        tops = np.flatnonzero((heights > padded[:-2]) & (heights >= padded[2:]))
        tops = tops[np.argsort(-heights[tops])]
        found += [(heights[top] - heights[tops[0]], grid[top]) for top in tops[1:]]
        best = grid[tops[0]] if len(tops) else best
    return [best, *(point for drop, point in found if drop > -_FAR_LOWER)]
