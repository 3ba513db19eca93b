"""A mixture's resolved priors as numbers."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from posterity.densities.space import Block, Space
from posterity.models.mixture.coordinates import MixtureCoordinates
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.priors import Flat, InverseGamma
from posterity.priors.base import ScalarPrior, Support


@struct
class MixturePrior:
    """Spreads follow `sds`, or else an inverse-Wishart(df, scale).

    Means follow `means`, one prior for each column, or else N(centre, Σ/strength).
    """

    coordinates: MixtureCoordinates
    concentration: Array
    sds: ScalarPrior | None
    df: float
    scale: Array
    means: tuple[ScalarPrior, ...]
    strength: float
    centre: Array

    @property
    def exchangeable(self) -> bool:
        return bool(np.ptp(self.concentration) == 0)

    def with_components(self, count: int) -> Self:
        """The prior for another number of components, with equal concentrations."""
        at, concentration = self.coordinates, np.full(count, self.concentration.mean())
        return replace(self, coordinates=replace(at, components=count), concentration=concentration)

    @property
    def variance_scales(self) -> Array:
        """The prior's scale for each variance of one uncorrelated component."""
        scales: Array = np.diag(self.scale) / self.coordinates.units**2
        return (
            np.atleast_1d(scales.mean()) if self.coordinates.covariance == "spherical" else scales
        )

    @cached_property
    def space(self) -> Space:
        """The priors over one coordinate each. The compiled likelihood adds the others."""
        at = self.coordinates
        groups, each = at.spread_shape
        spread: list[ScalarPrior]
        if at.correlated or self.sds:
            spread = [self.sds if self.sds and not at.correlated else Flat()] * each
        else:
            spread = [InverseGamma(self.df / 2, scale / 2) for scale in self.variance_scales]
        return Space(
            Block("weights", [Flat()] * (at.components - 1)),
            Block(
                "spreads",
                spread * groups,
                support=Support.REAL if at.correlated else Support.POSITIVE,
            ),
            Block("means", (self.means or [Flat()] * at.width) * at.components),
        )

    @property
    def log_correlation_volume(self) -> float:
        """The log volume of the set of correlation matrices (Lewandowski, Kurowicka and Joe)."""
        k = np.arange(1, self.coordinates.width)
        return float((k * (k * math.log(2) + special.betaln((k + 1) / 2, (k + 1) / 2))).sum())

    def _constant(self, jacobian: bool) -> float:
        at, alpha = self.coordinates, self.concentration
        total = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        total += jacobian * math.log(at.components)
        if self.strength:
            total += at.components * at.width / 2 * math.log(self.strength / (2 * math.pi))
        if at.correlated and self.sds:
            total -= at.spread_shape[0] * self.log_correlation_volume
        elif at.correlated:
            each = self.df / 2 * np.linalg.slogdet(self.scale / 2).logabsdet
            each += jacobian * at.width * math.log(2) - special.multigammaln(self.df / 2, at.width)
            total += at.spread_shape[0] * each
        return float(total)

    def settings(self, count: int, jacobian: bool) -> Array:
        at = self.coordinates
        return np.concatenate(
            [
                [count, at.components, at.width, at.correlated, at.spread_shape[0], at.power],
                [jacobian, 0 if self.sds else self.df, self.strength, self._constant(jacobian)],
                [Support.POSITIVE, *(self.sds or Flat()).terms],
                self.concentration,
                at.units,
                self.centre,
                np.linalg.cholesky(self.scale).T.ravel(),
                at.positions.ravel(),
            ]
        )
