"""Covariance functions for Gaussian processes. Join them with + and *.

Each setting is a prior (infer it), a number (it is known), or left out (a default prior).
`amplitude` is a standard deviation.

>>> print(RBF() + Periodic(period=1) * RBF(lengthscale=50))
RBF() + Periodic(period=1) * RBF(lengthscale=50)
"""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from posterity.kernels.base import Extent, Leaf, Pairs, Values
from posterity.numerics.arrays import Array
from posterity.priors import HalfNormal, InverseGamma, LogNormal

__all__ = ["RBF", "Linear", "Matern32", "Matern52", "Periodic"]

_TAIL = 0.01
_LOWEST_EXPONENT = -100.0  # numbers near underflow make some processors crawl
_MOST_FREQUENCIES = 4000


def _mostly_between(low: float, high: float) -> InverseGamma:
    """The inverse-gamma with 1% of its mass below `low` and 1% above `high`."""
    shapes = np.geomspace(0.1, 1000, 400)
    log_ratios = np.log(special.gammainccinv(shapes, _TAIL) / special.gammaincinv(shapes, _TAIL))
    shape = float(np.interp(-math.log(high / low), -log_ratios, shapes))
    return InverseGamma(shape, low * special.gammainccinv(shape, _TAIL))


def _decay(exponent: Array) -> Array:
    """exp, in place."""
    return np.asarray(np.exp(np.maximum(exponent, _LOWEST_EXPONENT, out=exponent), out=exponent))


@dataclass(frozen=True)
class Stationary(Leaf):
    """amplitude²·profile(r²), with r = ‖(x − x′)/lengthscale‖ and a lengthscale for each input."""

    lengthscale: Any = None
    amplitude: Any = None

    settings = ("lengthscale", "amplitude")
    per_input = ("lengthscale",)
    pymc_name: ClassVar[str]

    @abstractmethod
    def profile(self, r2: Array) -> Array:
        """It may overwrite `r2`."""

    @abstractmethod
    def log_slope(self, r2: Array) -> Array | float:
        """d log profile / d r²"""

    @abstractmethod
    def log_spectrum(self, q: Array, size: int) -> tuple[Array, Array | float]:
        """The profile's log spectral density at squared frequency q, and its derivative by q."""

    def defaults(self, extent: Extent) -> dict[str, Any]:
        lengthscale = tuple(map(_mostly_between, extent.spacing, extent.span))
        return {"lengthscale": lengthscale, "amplitude": HalfNormal(2 * extent.response_sd)}

    def guess(self, setting: str, x: Array, y: Array, extent: Extent, share: float) -> Any:
        return (
            extent.spacing ** (1 - share) * extent.span**share if setting == "lengthscale" else None
        )

    def _r2(self, pairs: Pairs, values: Values) -> Array:
        scaled = (
            s * ell**-2 for s, ell in zip(pairs.squares(), values["lengthscale"], strict=True)
        )
        total: Array = next(scaled)
        for part in scaled:
            total += part
        return total

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        matrix = self.profile(self._r2(pairs, values))
        matrix *= values["amplitude"] ** 2
        return matrix

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        weighted = weights * matrix
        by_amplitude = 2 * weighted.sum() / values["amplitude"]
        weighted *= self._log_slopes(pairs, values)
        by_square = np.array([np.vdot(weighted, square) for square in pairs.squares()])
        return {
            "lengthscale": -2 * by_square / values["lengthscale"] ** 3,
            "amplitude": by_amplitude,
        }

    def _log_slopes(self, pairs: Pairs, values: Values) -> Array | float:
        return self.log_slope(self._r2(pairs, values))

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        return values["amplitude"] ** 2 * getattr(cov, self.pymc_name)(size, values["lengthscale"])


class RBF(Stationary, tag="RBF"):
    """a²·exp(−r²/2)"""

    pymc_name = "ExpQuad"

    def profile(self, r2: Array) -> Array:
        r2 *= -0.5
        return _decay(r2)

    def log_slope(self, r2: Array) -> float:
        return -0.5

    def _log_slopes(self, pairs: Pairs, values: Values) -> float:
        return -0.5  # no need for the distances

    def log_spectrum(self, q: Array, size: int) -> tuple[Array, float]:
        return size / 2 * math.log(2 * math.pi) - q / 2, -0.5


class _Matern(Stationary):
    order: ClassVar[float]

    def log_spectrum(self, q: Array, size: int) -> tuple[Array, Array]:
        nu, power = self.order, self.order + size / 2
        constant = size / 2 * math.log(4 * math.pi) + nu * math.log(2 * nu)
        constant += math.lgamma(power) - math.lgamma(nu)
        return constant - power * np.log(2 * nu + q), -power / (2 * nu + q)


class Matern32(_Matern, tag="Matern32"):
    """a²·(1 + √3·r)·exp(−√3·r)"""

    pymc_name, order = "Matern32", 1.5

    def profile(self, r2: Array) -> Array:
        d = np.sqrt(3 * r2)
        return np.asarray((1 + d) * _decay(-d))

    def log_slope(self, r2: Array) -> Array:
        return np.asarray(-1.5 / (1 + np.sqrt(3 * r2)))


class Matern52(_Matern, tag="Matern52"):
    """a²·(1 + √5·r + 5r²/3)·exp(−√5·r)"""

    pymc_name, order = "Matern52", 2.5

    def profile(self, r2: Array) -> Array:
        d = np.sqrt(5 * r2)
        return np.asarray((1 + d + d * d / 3) * _decay(-d))

    def log_slope(self, r2: Array) -> Array:
        d = np.sqrt(5 * r2)
        return np.asarray(-2.5 * (1 + d) / (3 + 3 * d + d * d))


@dataclass(frozen=True)
class Periodic(Leaf, tag="Periodic"):
    """a²·exp(−2·Σᵢ sin²(π(xᵢ − x′ᵢ)/period)/lengthscale²). This lengthscale has no unit."""

    lengthscale: Any = None
    amplitude: Any = None
    period: Any = None

    settings = ("lengthscale", "amplitude", "period")

    def defaults(self, extent: Extent) -> dict[str, Any]:
        low, high = np.log([2 * extent.spacing.min(), extent.span.max()])
        return {
            "lengthscale": _mostly_between(0.3, 5.0),
            "amplitude": HalfNormal(2 * extent.response_sd),
            "period": LogNormal((low + high) / 2, (high - low) / 4),
        }

    def guess(self, setting: str, x: Array, y: Array, extent: Extent, share: float) -> Any:
        """The periodogram's peak, or twice that period: the likelihood is too bumpy to search."""
        if setting != "period":
            return None
        t = (x[:, 0] - extent.centre[0]) / extent.span[0]
        rest = y - np.polyval(np.polyfit(t, y, 2), t) if len(np.unique(t)) > 3 else y
        cycles = np.arange(1.5, max(extent.span[0] / extent.spacing[0] / 2, 2), 0.1)[
            :_MOST_FREQUENCIES
        ]
        power = [abs(np.exp(2j * math.pi * count * t) @ rest) for count in cycles]
        return extent.span[0] / cycles[np.argmax(power)] * (2 if share > 0.7 else 1)

    def _angles(self, pairs: Pairs, values: Values) -> tuple[Array, Array]:
        turn = 2 * math.pi / values["period"]
        return turn * (pairs.a - pairs.a[0]), turn * (pairs.b - pairs.a[0])

    def _sines(self, pairs: Pairs, values: Values) -> Array:
        """2·Σ sin²(Δ/2) = Σ (1 − cos Δ), which the angle-sum rule makes one matrix product."""
        a, b = (np.hstack([np.cos(t), np.sin(t)]) for t in self._angles(pairs, values))
        return np.asarray(pairs.a.shape[1] - a @ b.T)

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        exponent = self._sines(pairs, values) * -(values["lengthscale"] ** -2)
        return np.asarray(values["amplitude"] ** 2 * _decay(exponent))

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        weighted, ell = weights * matrix, values["lengthscale"]
        t, _ = self._angles(pairs, values)
        # Σ weighted·Δ·sin Δ, for Δ = t − t′ and symmetric or triangular weights alike.
        sin, cos = np.sin(t), np.cos(t)
        both = (weighted @ cos + weighted.T @ cos) * sin - (weighted @ sin + weighted.T @ sin) * cos
        return {
            "lengthscale": 2 * np.vdot(weighted, self._sines(pairs, values)) / ell**3,
            "amplitude": 2 * weighted.sum() / values["amplitude"],
            "period": np.vdot(t, both) / (ell**2 * values["period"]),
        }

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        periodic = cov.Periodic(size, values["period"], ls=values["lengthscale"] / 2)
        return values["amplitude"] ** 2 * periodic


@dataclass(frozen=True)
class Linear(Leaf, tag="Linear"):
    """Σᵢ amplitudeᵢ²·(xᵢ − centreᵢ)(x′ᵢ − centreᵢ) + offset²: the sds of slopes and intercept.

    `centre` is 0, unless both priors are defaults: then it is the inputs' mean.
    """

    amplitude: Any = None
    offset: Any = None
    _: KW_ONLY
    centre: tuple[float, ...] | None = None

    settings = ("amplitude", "offset")
    per_input = ("amplitude",)
    may_be_zero = ("offset",)

    def defaults(self, extent: Extent) -> dict[str, Any]:
        untouched = self.amplitude is None and self.offset is None
        return {
            "amplitude": tuple(HalfNormal(2 * extent.response_sd / sd) for sd in extent.sd),
            "offset": HalfNormal(2 * extent.response_sd),
            "centre": tuple((extent.centre * untouched).tolist()),
        }

    def origin(self, x: Array) -> Array:
        return np.asarray(self.centre)

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        a, b = ((x - self.origin(x)) * values["amplitude"] for x in (pairs.a, pairs.b))
        return np.asarray(a @ b.T + values["offset"] ** 2)

    def diagonal(self, x: Array, values: Values) -> Array:
        return np.asarray(
            (x - self.origin(x)) ** 2 @ values["amplitude"] ** 2 + values["offset"] ** 2
        )

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        x = pairs.a - self.origin(pairs.a)
        return {
            "amplitude": 2 * values["amplitude"] * (x * (weights @ x)).sum(axis=0),
            "offset": 2 * values["offset"] * weights.sum(),
        }

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        slopes = [
            values["amplitude"][i] ** 2 * cov.Linear(size, 0.0, active_dims=[i])
            for i in range(size)
        ]
        return sum(slopes, cov.Constant(values["offset"] ** 2))
