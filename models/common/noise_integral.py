"""The one-dimensional posterior of an unknown noise sd."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from posterity.models.common.noise import Noise
from posterity.numerics.arrays import Array
from posterity.priors.base import Support

_SCAN = np.arange(-80, 80, 0.25)  # in log σ, around the data's scale
_FURTHEST = 250.0  # in log σ: σ² must stay a float
_NEGLIGIBLE = 34.0  # in log density
_EVEN_SPAN = 6.0  # widths over which nodes are evenly spaced. Further out they spread
_HALVINGS = 12
_TOLERANCE = 1e-10
_FINE_NODES = 8193


class NoiseIntegral:
    """p(σ | y) ∝ p(σ)·evidence(σ), by the trapezoid rule in a stretched log σ.

    For a smooth integrand that rule converges exponentially, so a few dozen nodes do.
    `moments` is the number of finite moments, up to 2, whose integrands the nodes must cover.
    """

    def __init__(
        self, noise: Noise, log_evidence: Callable[[Array], Array], scale: float, moments: int
    ) -> None:
        assert noise.prior is not None
        self._prior, self._log_evidence = noise.prior, log_evidence
        self._support = max(noise.prior.support, Support.POSITIVE)
        self._moments = moments
        origin = math.log(scale) if self._support is Support.POSITIVE else 0.0
        centres, widths = self._peaks(origin + _SCAN)
        self._centre = (centres.max() + centres.min()) / 2
        self._stretch = _EVEN_SPAN * widths.min() + np.ptp(centres)
        self._integrate(step=1.2 * widths.min() / self._stretch)

    def _log_density(self, u: Array) -> Array:
        with np.errstate(all="ignore"):
            sd = self._support.constrain(u)
            prior = self._prior.log_density(sd) + self._support.log_jacobian(u)
            value = prior + self._log_evidence(sd)
        return np.where(value < np.inf, value, -np.inf)

    def _peaks(self, scan: Array) -> tuple[Array, Array]:
        """Each local maximum with much mass, and its width. A prior-data conflict gives two."""
        values = np.pad(self._log_density(scan), 1, constant_values=-np.inf)
        rising = (values[1:-1] > values[:-2]) & (values[1:-1] >= values[2:])
        best_first = sorted(np.flatnonzero(rising), key=lambda i: -values[i + 1])[:5]
        heights, centres, widths = np.transpose(
            [self._zoom(scan[i], scan[1] - scan[0]) for i in best_first]
        )
        kept = heights > heights.max() - _NEGLIGIBLE
        return centres[kept], widths[kept]

    def _zoom(self, centre: float, step: float) -> tuple[float, float, float]:
        for _ in range(_HALVINGS):
            u, step = centre + step * np.linspace(-1, 1, 17), step / 8
            values = self._log_density(u)
            best = 1 + int(np.argmax(values[1:-1]))
            centre, bend = u[best], 2 * values[best] - values[best - 1] - values[best + 1]
            if bend < 1:
                break
        return values[best], centre, step / math.sqrt(max(bend, step**2))

    def _masses(self, v: Array) -> tuple[Array, Array]:
        """σ, and the log density per unit of v."""
        u = self._centre + self._stretch * np.sinh(v)
        return self._support.constrain(u), self._log_density(u) + np.log(self._stretch * np.cosh(v))

    def _integrate(self, step: float) -> None:
        reach = math.asinh(_FURTHEST / self._stretch)
        low, high, previous = -reach, reach, np.full(3, np.inf)
        for _ in range(_HALVINGS):
            v = step * np.arange(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
            sd, log_masses = self._masses(v)
            integrands = log_masses + np.outer(
                [0, min(self._moments, 1), self._moments], np.log(sd)
            )
            totals = special.logsumexp(integrands, axis=1) + math.log(step)
            matters = np.flatnonzero((integrands > totals[:, None] - _NEGLIGIBLE).any(axis=0))
            low, high = v[max(matters[0] - 1, 0)], v[min(matters[-1] + 1, len(v) - 1)]
            change = np.abs(totals - previous).max()
            # Halving the step squares the error, so the last change overstates it.
            if change**2 < _TOLERANCE:
                break
            previous, step = totals, step / 2
        truncated = np.exp(integrands[:, [0, -1]] - totals[:, None]).max()
        self.error = float(max(change**2, truncated))
        self.log_total = float(totals[0])
        self.sds, self.weights = sd[matters], special.softmax(log_masses[matters])
        self._range = low, high

    @cached_property
    def _cumulative(self) -> tuple[Array, Array]:
        v = np.linspace(*self._range, _FINE_NODES)
        density = special.softmax(self._masses(v)[1])
        # The trapezoid rule with its Euler-Maclaurin end correction.
        cumulative = np.cumsum(density) - density / 2 - np.gradient(density) / 12
        return np.maximum.accumulate(cumulative), v

    def quantile(self, probability: Array) -> Array:
        v = np.interp(probability, *self._cumulative)
        return self._support.constrain(self._centre + self._stretch * np.sinh(v))
