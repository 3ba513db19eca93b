"""A mixture's posterior and evidence given the rows' assignments to components.

Under the conjugate prior the parameters integrate out exactly. A Normal prior on the means is
treated as constant across each component's posterior, at its value at the mean of the component's
rows. The importance weight of each draw corrects for that.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.models.common.wishart import inverse_wishart_roots
from posterity.models.mixture import collapsed
from posterity.models.mixture.collapsed import COUNT, LOG_VOLUME, MEAN, SEEN
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class GivenAssignment:
    """`tables` holds the components' sufficient statistics, laid out as in `collapsed`."""

    prior: MixturePrior
    data: Data

    @property
    def x(self) -> Array:
        return self.data.x

    @property
    def rows(self) -> int:
        return len(self.x)

    def numbers(self, x: Array) -> tuple[Any, ...]:
        """For the compiled steps: the rows, four lookup tables, scratch space and the form."""
        at = self.prior.coordinates
        room = np.empty((2, at.width))
        tables = np.ascontiguousarray(x, float), self.means, self._by_count, self._by_seen
        form = self.form, at.covariance == "shared", float(self.prior.strength)
        return *tables, self._blank, room, *form

    @property
    def form(self) -> int:
        at = self.prior.coordinates
        if at.correlated:
            return collapsed.DENSE
        return collapsed.SPHERICAL if at.covariance == "spherical" else collapsed.DIAGONAL

    @cached_property
    def means(self) -> Array:
        """The centres and precisions of the means' own priors. The conjugate prior has none."""
        if self.prior.strength:
            return np.array([self.prior.centre, 0 * self.prior.centre], float)
        centres, sds = np.array([each.typical for each in self.prior.means], float).T
        return np.array([centres, sds**-2])

    @cached_property
    def _by_count(self) -> Array:
        """(K, N): the part of a row's log density that its component's count sets."""
        prior, counts = self.prior, np.arange(self.rows)
        with np.errstate(divide="ignore"):
            widening = prior.coordinates.width / 2 * -np.log1p(1 / (prior.strength + counts))
        if not prior.strength:
            widening[0] = np.log(self.means[1] / (2 * math.pi)).sum() / 2
        return np.asarray(np.log(prior.concentration[:, None] + counts) + widening)

    @cached_property
    def _by_seen(self) -> Array:
        """(2, N + 1): the log height of its Student-t after so many rows, and half the df."""
        width, df = self.prior.coordinates.width, self.df(np.arange(self.rows + 1))
        upper, lower, repeats = {
            collapsed.DENSE: (df + 1, df + 1 - width, 1),
            collapsed.DIAGONAL: (df + 1, df, width),
            collapsed.SPHERICAL: (df + width, df, 1),
        }[self.form]
        heights = repeats * (special.gammaln(upper / 2) - special.gammaln(lower / 2))
        return np.array([heights - width / 2 * math.log(math.pi), df / 2])

    def df(self, seen: Array) -> Array:
        return np.asarray(self.prior.df + self._cells_per_row * seen, float)

    @property
    def _cells_per_row(self) -> int:
        """How many of a row's cells inform each variance."""
        return self.prior.coordinates.width if self.form == collapsed.SPHERICAL else 1

    @cached_property
    def _blank(self) -> Array:
        """The line of a component with no rows, and the same with its scale not inverted."""
        prior, at = self.prior, self.prior.coordinates
        scale = prior.scale if at.correlated else np.diag(prior.variance_scales * at.units**2)
        start = [0, 0, np.linalg.slogdet(scale).logabsdet / 2, *self.means[0]]
        return np.array([np.append(start, each) for each in (np.linalg.inv(scale), scale)])

    @property
    def empty(self) -> Array:
        """The table of a particle with no rows."""
        return np.tile(self._blank[0], (self.prior.coordinates.components, 1))

    def log_joint(self, tables: Array) -> Array:
        """log p(x, z) for each table, with the means' own prior at its peak."""
        at, alpha = self.prior.coordinates, self.prior.concentration.sum()
        lines, counts = tables[:, : at.spread_shape[0]], tables[..., COUNT].astype(int)
        by_count, by_seen = (
            np.cumulative_sum(part, axis=-1, include_initial=True)
            for part in (self._by_count, self._by_seen[0])
        )
        volumes = self.df(lines[..., SEEN]) * lines[..., LOG_VOLUME]
        volumes -= self.prior.df * self.empty[0, LOG_VOLUME]
        spreads = by_seen[lines[..., SEEN].astype(int)] - volumes / self._cells_per_row
        total = by_count[np.arange(at.components), counts].sum(axis=1) + spreads.sum(axis=1)
        return np.asarray(total + math.lgamma(alpha) - math.lgamma(alpha + self.rows))

    def draw(self, tables: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        prior, (centre, precision) = self.prior, self.means
        counts, around = tables[..., COUNT], tables[..., MEAN : MEAN + len(centre)]
        roots, noise = self._roots(tables, rng), rng.standard_normal(around.shape)
        strengths = prior.strength + counts[..., None]
        filled = strengths > 0
        means = around + np.vecmat(noise, roots) / np.sqrt(np.where(filled, strengths, 1))
        if not prior.strength:
            means = np.where(filled, means, centre + noise / np.sqrt(precision))
        falls = filled * precision * ((means - centre) ** 2 - (around - centre) ** 2) / 2
        weights = np.maximum(rng.gamma(prior.concentration + counts), 1e-300)
        return prior.coordinates.pack(weights, means, roots.mT @ roots), -falls.sum(axis=(1, 2))

    def _roots(self, tables: Array, rng: np.random.Generator) -> Array:
        """F with FᵀF a draw of each covariance."""
        at = self.prior.coordinates
        lines = tables[:, : at.spread_shape[0]]
        df = self.df(lines[..., SEEN])
        inverse = lines[..., MEAN + at.width :].reshape(*df.shape, at.width, at.width)
        if at.correlated:
            return inverse_wishart_roots(
                df, np.linalg.inv(np.linalg.cholesky(inverse)), df.shape, rng
            )
        squares = rng.chisquare(df[..., None], (*df.shape, at.spread_shape[1]))
        sds = (squares * np.diagonal(inverse, 0, -2, -1)) ** -0.5
        return np.asarray(sds[..., None] * np.eye(at.width))
