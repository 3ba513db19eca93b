"""Poisson counts on a map, with a BYM2 term. The peers follow Morris and others (2019)."""

from functools import cache
from typing import Any

import numpy as np
from scipy import spatial, stats

from benchmarks.dependent_counts import WIDE, DependentCounts, Peer

AREAS = 1921
_TRIANGLES = spatial.Delaunay(np.random.default_rng(0).random((AREAS, 2))).simplices
PAIRS = np.unique(np.sort(_TRIANGLES[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)), axis=0)


@cache
def intrinsic() -> np.ndarray:
    joins = np.zeros((AREAS, AREAS))
    joins[*PAIRS.T] = joins[*PAIRS.T[::-1]] = 1
    return np.linalg.inv(np.diag(joins.sum(axis=1)) - joins + 1 / AREAS) - 1 / AREAS


@cache
def scale() -> float:
    return stats.gmean(np.diag(intrinsic()))


class Areas(DependentCounts):
    term, second, truth = "bym2(place)", "spatial_share", (1.5, 0.8, 0.55)

    def correlations(self, share: float) -> np.ndarray:
        return share * intrinsic() / scale() + (1 - share) * np.eye(AREAS)

    def settings(self) -> dict[str, Any]:
        return {"neighbours": {"place": PAIRS}}

    def predictor(self, peer: Peer, level: Any, sd: Any, share: Any, centred: bool) -> Any:
        field = peer.draw("field", "Normal", 0.0, WIDE, size=AREAS)
        squares = ((field[PAIRS[:, 0]] - field[PAIRS[:, 1]]) ** 2).sum()
        peer.add("map", -(squares + (field.sum() / (0.001 * AREAS)) ** 2) / 2)
        mean, own = level + sd * (share / scale()) ** 0.5 * field, sd * (1 - share) ** 0.5
        if centred:
            return peer.draw("eta", "Normal", mean, own, size=AREAS)
        return mean + own * peer.draw("z", "Normal", 0.0, 1.0, size=AREAS)


WORKLOAD = Areas().workload(f"Poisson, BYM2, {AREAS:,} areas", "NumPyro diagonal, non-centred")
