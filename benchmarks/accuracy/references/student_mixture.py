"""A mixture of Student-t distributions, fitted to points by EM."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

_COMPONENTS, _STEPS, _DF = 6, 8, 5
_WIDE_SHARE, _WIDENING = 0.15, 3


@dataclass(frozen=True, eq=False)
class StudentMixture:
    shares: np.ndarray
    centres: np.ndarray
    roots: np.ndarray
    """(components, size, size): the Cholesky factors of the scale matrices."""

    @classmethod
    def fitted(cls, points: np.ndarray, rng: np.random.Generator) -> Self:
        """With a wide copy of each component, to reach what the points have missed."""
        size, overall = points.shape[1], np.atleast_2d(np.cov(points.T))
        roots = np.tile(np.linalg.cholesky(overall) / 2, (_COMPONENTS, 1, 1))
        found = cls(np.full(_COMPONENTS, 1 / _COMPONENTS), rng.choice(points, _COMPONENTS), roots)
        for _ in range(_STEPS):
            parts = found._log_parts(points)
            owned = np.exp(parts - parts.max(axis=0)) + 1e-12
            owned /= owned.sum(axis=0)
            counts = owned.sum(axis=1)
            centres = owned @ points / counts[:, None]
            gaps = points - centres[:, None]
            scatter = (gaps * owned[..., None]).mT @ gaps + size * overall / 2
            roots = np.linalg.cholesky(scatter / (counts + size)[:, None, None])
            found = cls(counts / len(points), centres, roots)
        shares = 0.8 * found.shares + 0.2 / _COMPONENTS  # a small mode must still be measured
        return cls(
            np.outer([1 - _WIDE_SHARE, _WIDE_SHARE], shares).ravel(),
            np.vstack([centres, centres]),
            np.vstack([roots, _WIDENING * roots]),
        )

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_normal((count, self.centres.shape[1]))
        z *= np.sqrt(_DF / rng.chisquare(_DF, (count, 1)))
        parts = np.split(z, np.cumsum(rng.multinomial(count, self.shares))[:-1])
        each = zip(self.centres, self.roots, parts, strict=True)
        return np.vstack([centre + part @ root.T for centre, root, part in each])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        parts = self._log_parts(points)
        peak = parts.max(axis=0)
        return peak + np.log(np.exp(parts - peak).sum(axis=0))

    def _log_parts(self, points: np.ndarray) -> np.ndarray:
        size = points.shape[1]
        z = np.linalg.inv(self.roots) @ (points.T - self.centres[..., None])
        constant = math.lgamma((_DF + size) / 2) - math.lgamma(_DF / 2)
        constant -= size / 2 * math.log(_DF * math.pi)
        heights = constant + np.log(self.shares) - np.linalg.slogdet(self.roots).logabsdet
        return heights[:, None] - (_DF + size) / 2 * np.log(1 + (z * z).sum(axis=1) / _DF)
