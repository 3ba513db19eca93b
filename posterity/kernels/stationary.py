"""Kernels that fall with the distance between two rows."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.kernels.base import Extent, Leaf, Values
from posterity.kernels.pairs import Pairs
from posterity.numerics.arrays import Array
from posterity.priors import InverseGamma, LogNormal

_TAIL = 0.01
_MEDIAN_SPANS, _LOG_SD = 10.0, 2.5  # a fifth of the mass lies within the range
_LOWEST_EXPONENT = -100.0  # numbers near underflow make some processors crawl


def mostly_between(low: float, high: float) -> InverseGamma:
    """The inverse-gamma with 1% of its mass below `low` and 1% above `high`."""
    shapes = np.geomspace(0.1, 1000, 400)
    log_ratios = np.log(special.gammainccinv(shapes, _TAIL) / special.gammaincinv(shapes, _TAIL))
    shape = float(np.interp(-math.log(high / low), -log_ratios, shapes))
    return InverseGamma(shape, low * special.gammainccinv(shape, _TAIL))


def decay(exponent: Array) -> Array:
    """exp, in place."""
    return np.asarray(np.exp(np.maximum(exponent, _LOWEST_EXPONENT, out=exponent), out=exponent))


def _may_be_infinite(span: float) -> LogNormal:
    """A prior that also allows a lengthscale far past the range, which switches an input off."""
    return LogNormal(math.log(_MEDIAN_SPANS * span), _LOG_SD)


@dataclass(frozen=True)
class Stationary(Leaf):
    """amplitude²·profile(r²), with r = ‖(x − x′)/lengthscale‖.

    Each input has a lengthscale of its own, unless one is `shared` by them all.
    """

    lengthscale: Any = None
    amplitude: Any = None
    _: KW_ONLY
    shared: bool = False

    settings: ClassVar[tuple[str, ...]] = ("lengthscale", "amplitude")
    per_input = ("lengthscale",)
    pymc_name: ClassVar[str]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.shared, bool):
            raise InputError(f"shared must be True or False, not {self.shared!r}.")
        if self.shared and isinstance(self.lengthscale, tuple) and len(self.lengthscale) > 1:
            raise InputError(
                "A shared lengthscale is one number or one prior. Give one, or leave out shared=."
            )

    @abstractmethod
    def profile(self, r2: Array, values: Values) -> Array:
        """The correlation at squared distance `r2`, which it may overwrite."""

    @abstractmethod
    def log_slope(self, pairs: Pairs, values: Values) -> Array | float:
        """d log profile / d r²"""

    def each(self, name: str, given: Any, size: int) -> tuple[Any, ...]:
        return super().each(name, given, 1 if self.shared else size)

    def _reach(self, extent: Extent) -> tuple[Array, Array]:
        """For each lengthscale, the typical spacing and the range of what it measures."""
        if self.shared:
            return np.hypot.reduce([extent.spacing], 1), np.hypot.reduce([extent.span], 1)
        return extent.spacing, extent.span

    def defaults(self, extent: Extent) -> dict[str, Any]:
        spacing, span = self._reach(extent)
        lengthscale = (
            map(_may_be_infinite, span)
            if extent.may_switch_off
            else map(mostly_between, spacing, span)
        )
        return {"lengthscale": tuple(lengthscale), "amplitude": extent.amplitude()}

    def guess(self, setting: str, x: Array, y: Array, extent: Extent, share: float) -> Any:
        if setting != "lengthscale":
            return None
        spacing, span = self._reach(replace(extent, span=extent.filled))
        # Distances add up over the inputs, and far too short a start sees only noise.
        return spacing ** (1 - share) * span**share * math.sqrt(len(span))

    def _r2(self, pairs: Pairs, values: Values) -> Array:
        return pairs.distances(np.full(pairs.a.shape[1], values["lengthscale"] ** -2.0))

    def matrix(self, pairs: Pairs, values: Values) -> Array:
        matrix = self.profile(self._r2(pairs, values), values)
        matrix *= values["amplitude"] ** 2
        return matrix

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        weighted = weights * matrix
        by_amplitude = 2 * weighted.sum() / values["amplitude"]
        weighted *= self.log_slope(pairs, values)
        by_length = -2 * pairs.by_weight(weighted) / values["lengthscale"] ** 3
        return {
            "lengthscale": by_length.sum() if self.shared else by_length,
            "amplitude": by_amplitude,
        }

    def pymc(self, cov: Any, size: int, values: Values) -> Any:
        others = {name: values[name] for name in self.settings if name not in Stationary.settings}
        lengthscales = values["lengthscale"] * np.ones(size)
        return values["amplitude"] ** 2 * getattr(cov, self.pymc_name)(
            size, ls=lengthscales, **others
        )


class Spectral(Stationary):
    """A kernel whose spectrum has a closed form, and whose profile has no setting of its own."""

    @abstractmethod
    def log_spectrum(self, q: Array, size: int) -> tuple[Array, Array | float]:
        """The profile's log spectral density at squared frequency q, and its derivative by q."""


class RBF(Spectral, tag="RBF"):
    """a²·exp(−r²/2)"""

    pymc_name = "ExpQuad"

    def profile(self, r2: Array, values: Values) -> Array:
        r2 *= -0.5
        return decay(r2)

    def log_slope(self, pairs: Pairs, values: Values) -> float:
        return -0.5

    def log_spectrum(self, q: Array, size: int) -> tuple[Array, float]:
        return size / 2 * math.log(2 * math.pi) - q / 2, -0.5


class Matern(Spectral):
    order: ClassVar[float]

    def log_spectrum(self, q: Array, size: int) -> tuple[Array, Array]:
        nu, power = self.order, self.order + size / 2
        constant = size / 2 * math.log(4 * math.pi) + nu * math.log(2 * nu)
        constant += math.lgamma(power) - math.lgamma(nu)
        return constant - power * np.log(2 * nu + q), -power / (2 * nu + q)


class Matern32(Matern, tag="Matern32"):
    """a²·(1 + √3·r)·exp(−√3·r)"""

    pymc_name, order = "Matern32", 1.5

    def profile(self, r2: Array, values: Values) -> Array:
        d = np.sqrt(3 * r2)
        return np.asarray((1 + d) * decay(-d))

    def log_slope(self, pairs: Pairs, values: Values) -> Array:
        return np.asarray(-1.5 / (1 + np.sqrt(3 * self._r2(pairs, values))))


class Matern52(Matern, tag="Matern52"):
    """a²·(1 + √5·r + 5r²/3)·exp(−√5·r)"""

    pymc_name, order = "Matern52", 2.5

    def profile(self, r2: Array, values: Values) -> Array:
        d = np.sqrt(5 * r2)
        return np.asarray((1 + d + d * d / 3) * decay(-d))

    def log_slope(self, pairs: Pairs, values: Values) -> Array:
        d = np.sqrt(5 * self._r2(pairs, values))
        return np.asarray(-2.5 * (1 + d) / (3 + 3 * d + d * d))


@dataclass(frozen=True)
class RationalQuadratic(Stationary, tag="RationalQuadratic"):
    """a²·(1 + r²/(2·alpha))^−alpha: a blend of RBFs of many lengthscales, or one as alpha grows."""

    alpha: Any = None

    settings = ("lengthscale", "amplitude", "alpha")
    pymc_name = "RatQuad"

    def defaults(self, extent: Extent) -> dict[str, Any]:
        return super().defaults(extent) | {"alpha": LogNormal(math.log(2), 1)}

    def profile(self, r2: Array, values: Values) -> Array:
        return decay(-values["alpha"] * np.log1p(r2 / (2 * values["alpha"])))

    def log_slope(self, pairs: Pairs, values: Values) -> Array:
        return np.asarray(-1 / (2 + self._r2(pairs, values) / values["alpha"]))

    def gradient(self, pairs: Pairs, values: Values, matrix: Array, weights: Array) -> Values:
        t = self._r2(pairs, values) / (2 * values["alpha"])
        by_alpha = np.vdot(weights * matrix, t / (1 + t) - np.log1p(t))
        return {**super().gradient(pairs, values, matrix, weights), "alpha": by_alpha}
