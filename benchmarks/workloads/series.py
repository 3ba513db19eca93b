"""Poisson counts whose log rate is an AR(1)."""

from typing import Any

import numpy as np

from benchmarks.dependent_counts import WIDE, DependentCounts, Peer

TIMES = 2000


class Series(DependentCounts):
    term, second, truth = "ar1(place)", "process_corr", (1.0, 0.6, 0.9)

    def correlations(self, share: float) -> np.ndarray:
        powers = share ** np.arange(TIMES)
        return np.where(powers < 1e-30, 0, powers)[
            np.abs(np.arange(TIMES)[:, None] - np.arange(TIMES))
        ]

    def settings(self) -> dict[str, Any]:
        return {}

    def predictor(self, peer: Peer, level: Any, sd: Any, share: Any, centred: bool) -> Any:
        step = sd * (1 - share**2) ** 0.5
        if not centred:
            before, z = (
                peer.draw("before", "Normal", 0.0, 1.0),
                peer.draw("z", "Normal", 0.0, 1.0, size=TIMES),
            )
            return level + peer.scan(
                lambda x, last, rho: rho * last + x, sd * before, step * z, share
            )
        eta = peer.draw("eta", "Normal", 0.0, WIDE, size=TIMES)
        b = eta - level
        squares = (b[0] / sd) ** 2 + (((b[1:] - share * b[:-1]) / step) ** 2).sum()
        peer.add("series", -squares / 2 - peer.log(sd) - (TIMES - 1) * peer.log(step))
        return eta


WORKLOAD = Series().workload(f"Poisson, AR(1), {TIMES:,} times", "NumPyro diagonal, non-centred")
