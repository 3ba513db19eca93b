"""The evidence of a kernel with one lengthscale at thousands of θ, from a few factorisations.

With t = σ²/a² and C the correlation matrix at lengthscale ℓ, all that depends on the data is
log det(C + tI) and yᵀ(C + tI)⁻¹y. One tridiagonal reduction of C gives both for every t, and both
are analytic in log ℓ and log t, so Chebyshev series reproduce them. The series' last coefficients
measure its error at each point.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import lapack

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import parallel_map

TOLERANCE = 1e-6  # in log evidence
NODES = 40  # across one panel, which spans a factor of e in ℓ
_WORTH_A_PANEL = 250  # points, whose own factorisations would cost as much
_MARGIN, _WIDEST = 1.5, 10.0  # in log t


class Surface:
    """Builds panels where points are dense, and keeps them for later calls.

    `equivalent(ℓ)` gives y and the lower triangle of C, in any orthonormal basis that holds both.
    """

    def __init__(self, equivalent: Callable[[float], tuple[Array, Array]], y: Array) -> None:
        self._equivalent, self._y = equivalent, y
        self._panels: dict[float, _Panel] = {}
        self._origin: float | None = None

    def values(self, lengthscales: Array, variances: Array, ratios: Array) -> Array:
        """log p(y | ℓ, a², t). NaN where a point needs a factorisation of its own."""
        log_l, log_t, found = np.log(lengthscales), np.log(ratios), np.full(len(ratios), np.nan)
        usable = np.isfinite(log_l + log_t)
        if self._origin is None:
            if usable.sum() < _WORTH_A_PANEL:
                return found
            self._origin = float(np.median(log_l[usable]))
        places = np.where(usable, log_l - self._origin, np.nan)
        for panel in np.unique(np.round(places[usable])):
            at = np.flatnonzero(np.round(places) == panel)
            if panel not in self._panels and len(at) >= _WORTH_A_PANEL:
                self._panels[panel] = self._build(self._origin + panel, log_t[at])
            if panel in self._panels:
                position = 2 * (places[at] - panel)
                found[at] = self._panels[panel].values(position, log_t[at], variances[at])
        return np.asarray(found - len(self._y) / 2 * np.log(2 * math.pi * variances))

    def table(self) -> Array:
        """A row for each panel: its middle log ℓ and log t, reach, degrees in t, and series."""
        assert self._origin is not None, "there are no panels"
        rows = [
            np.append([self._origin + at, p.middle, p.reach, p.series.shape[2]], p.series)
            for at, p in self._panels.items()
        ]
        return np.array([np.pad(row, (0, max(map(len, rows)) - len(row))) for row in rows])

    def _build(self, centre: float, log_t: Array) -> "_Panel":
        low, high = np.quantile(log_t, [0.01, 0.99])
        middle, reach = (low + high) / 2, min((high - low) / 2 + _MARGIN, _WIDEST)
        across, along = chebyshev.chebpts1(NODES), chebyshev.chebpts1(int(8 * reach) + 20)
        parts = list(parallel_map(self._reduced, np.exp(centre + across / 2)))
        rank = max(part.shape[1] for part in parts)
        reduced = np.array([np.pad(part, [(0, 0), (0, rank - part.shape[1])]) for part in parts])
        ratios = np.exp(middle + reach * along)
        # Eliminating from the last row leaves 1/(C + tI)⁻¹₁₁ as the final pivot.
        pivot, log_det = np.ones((NODES, 1)), np.zeros((NODES, len(along)))
        log_det += (len(self._y) - rank) * np.log(ratios)
        for diagonal, coupling in reduced.T[::-1, :, :, None]:
            pivot = diagonal + ratios - coupling**2 / pivot
            log_det += np.log(pivot)
        left, right = (np.linalg.inv(chebyshev.chebvander(p, len(p) - 1)) for p in (across, along))
        series = left @ np.array([log_det, np.log(self._y @ self._y / pivot)]) @ right.T
        return _Panel(middle, reach, series)

    def _reduced(self, lengthscale: float) -> Array:
        """The two diagonals of QᵀCQ, where Q's first column lies along y."""
        y, correlation = self._equivalent(lengthscale)
        bordered = np.zeros((len(y) + 1,) * 2, order="F")
        bordered[1:, 0], bordered[1:, 1:] = y, correlation
        work = 32 * len(bordered)
        _, diagonal, coupling, *_ = lapack.dsytrd(bordered, True, work, overwrite_a=True)
        return np.array([diagonal[1:], np.append(coupling[1:], 0)])


@struct
class _Panel:
    middle: float
    reach: float
    series: Array
    """For the log determinant and the log quadratic form: (2, degrees in ℓ, degrees in t)."""

    def values(self, position: Array, log_t: Array, variances: Array) -> Array:
        height = (log_t - self.middle) / self.reach
        by_degree = chebyshev.chebvander(height, self.series.shape[2] - 1) @ self.series.mT
        log_det, log_form = (by_degree * chebyshev.chebvander(position, NODES - 1)).sum(axis=2)
        form, errors = np.exp(log_form) / variances, np.abs(by_degree[..., -3:]).sum(axis=2)
        sound = (np.abs(height) <= 1) & (errors[0] + form * errors[1] < TOLERANCE)
        return np.where(sound, -(log_det + form) / 2, np.nan)
