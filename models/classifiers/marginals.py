"""The one-dimensional marginals of Dirichlet and normal-inverse-Wishart distributions."""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_NODES = 401
_SERIES_FROM = 30  # degrees of freedom, beyond which SciPy's hyp2f1 can overflow
_SERIES_TERMS = 16


class Marginal(Protocol):
    """An array of distributions. A moment that does not exist is infinite."""

    def moments(self) -> tuple[Array, Array]: ...

    def quantile(self, probability: float) -> Array: ...


@struct
class BetaMarginal:
    """Beta(own, total − own)."""

    own: Array
    total: Array

    def moments(self) -> tuple[Array, Array]:
        mean = self.own / self.total
        return mean, np.sqrt(mean * (1 - mean) / (self.total + 1))

    def quantile(self, probability: float) -> Array:
        return np.asarray(special.betaincinv(self.own, self.total - self.own, probability))


@struct
class StudentMarginal:
    """Student-t, with squared scale spread/df."""

    df: Array
    centre: Array
    spread: Array

    def moments(self) -> tuple[Array, Array]:
        with np.errstate(divide="ignore"):
            sd = np.sqrt(self.spread / np.maximum(self.df - 2, 0))
        return np.where(self.df > 1, self.centre, np.inf), sd

    def quantile(self, probability: float) -> Array:
        scale = np.sqrt(self.spread / self.df)
        return np.asarray(self.centre + special.stdtrit(self.df, probability) * scale)


@struct
class SdMarginal:
    """σ, where spread/σ² is chi-squared."""

    df: Array
    spread: Array

    def moments(self) -> tuple[Array, Array]:
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.sqrt(self.spread / 2) / special.poch(np.maximum(self.df - 1, 0) / 2, 0.5)
            sd = np.sqrt(self.spread / (self.df - 2) - mean**2)
        return mean, np.where(self.df > 2, sd, np.inf)

    def quantile(self, probability: float) -> Array:
        return np.asarray(np.sqrt(self.spread / special.chdtri(self.df, probability)))


@struct
class Correlation:
    """The correlation in a 2 × 2 inverse-Wishart matrix, whose scale has correlation `centre`.

    Inverting such a matrix only flips its correlation's sign, so this is the distribution of
    Pearson's r in df + 1 Gaussian rows. Its density is integrated in z = artanh r.
    """

    df: Array
    centre: Array

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        """Nodes z and their masses, along a new last axis."""
        centre = np.clip(self.centre, -1 + 1e-16, 1 - 1e-16)[..., None]
        df = self.df[..., None]
        steps = np.linspace(-1, 1, _NODES) * np.arcsinh(9 + 30 / np.sqrt(df - 1))
        offset = np.sinh(steps) / np.sqrt(df - 1)
        z = np.arctanh(centre) + offset
        log_density = np.logaddexp(z, -z) / 2 - (df - 0.5) * np.logaddexp(offset, -offset)
        mass = np.exp(log_density - log_density.max(axis=-1, keepdims=True)) * np.cosh(steps)
        mass *= _hypergeometric(df, (1 + centre * np.tanh(z)) / 2)
        return z, mass / mass.sum(axis=-1, keepdims=True)

    def moments(self) -> tuple[Array, Array]:
        z, mass = self._grid
        mean = (mass * np.tanh(z)).sum(axis=-1)
        return mean, np.sqrt((mass * (np.tanh(z) - mean[..., None]) ** 2).sum(axis=-1))

    def quantile(self, probability: float) -> Array:
        z, mass = self._grid
        # The trapezoid rule with its end correction, read off where the curve is nearly straight.
        below = np.cumsum(mass, axis=-1) - mass / 2 - np.gradient(mass, axis=-1) / 12
        probits = special.ndtri(np.clip(below, 1e-300, 1 - 1e-16)).reshape(-1, _NODES)
        rows = zip(probits, z.reshape(-1, _NODES), strict=True)
        found = [np.interp(special.ndtri(probability), *row) for row in rows]
        return np.asarray(np.tanh(found).reshape(z.shape[:-1]))


def _hypergeometric(df: Array, x: Array) -> Array:
    """₂F₁(½, ½; df + ½; x)."""
    total = np.ones_like(x)
    for n in reversed(range(_SERIES_TERMS)):
        total = 1 + total * x * ((n + 0.5) ** 2 / (n + 1) / (df + 0.5 + n))
    few = np.broadcast_to(df < _SERIES_FROM, x.shape)
    total[few] = special.hyp2f1(0.5, 0.5, np.broadcast_to(df, x.shape)[few] + 0.5, x[few])
    return total
