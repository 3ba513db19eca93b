"""A mixture's assignments, for `gibbs` and `smc`.

Under the conjugate prior the parameters integrate out exactly. A Normal prior on the means is taken
as level across each component's posterior, at its height at the mean of the component's rows. The
weight of a draw then puts that right.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.models.common.wishart import inverse_wishart_roots
from posterity.models.mixture import collapsed, moves
from posterity.models.mixture.collapsed import COUNT, LOG_VOLUME, MEAN, SEEN
from posterity.models.mixture.guides import first_guides, further_guides
from posterity.models.mixture.prior import MixturePrior
from posterity.models.mixture.proposal import MOST_COMPONENTS, GivenAssignments
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.problems.assignments import Assignments, Particles, Sampler

_SECONDS_PER_CALL = 0.2


@dataclass(frozen=True, eq=False)
class MixtureAssignments(Assignments):
    prior: MixturePrior
    data: Data

    @property
    def x(self) -> Array:
        return self.data.x

    @cached_property
    def _guides(self) -> list[Array]:
        return first_guides(self.prior, self.data)

    def share_solutions(self, states: Sequence[Particles], rng: np.random.Generator) -> None:
        own = cast("Sequence[MixtureParticles]", states)
        points = [each.draw(rng)[0][0] for each in own]
        guides = further_guides(self._guides, self.prior, self.data, points)
        for each in own:
            each.guides = _in_order(guides, each.order)

    @property
    def rows(self) -> int:
        return len(self.x)

    @property
    def seconds_each(self) -> float:
        at = self.prior.coordinates
        cells = at.width * (at.width if at.correlated else 4)
        return 1e-9 * self.rows * (at.components + 2) * (120 + 4 * cells)

    @property
    def nearly_exact(self) -> bool:
        centre, precision = self.means
        return bool((precision * np.mean((self.x - centre) ** 2, axis=0) < 4).all())

    def particles(self, count: int, rng: np.random.Generator) -> "MixtureParticles":
        order = rng.permutation(self.rows)
        return MixtureParticles(
            self,
            order,
            self.numbers(self.x[order]),
            _in_order(self._guides, order),
            np.tile(self._empty, (count, 1, 1)),
            np.full((count, self.rows), -1, np.int8),
            rng.integers(2**64, size=1, dtype=np.uint64),
        )

    def numbers(self, x: Array) -> tuple[Any, ...]:
        """The rows, the four tables below, room to work in, and the model's form."""
        at = self.prior.coordinates
        room = np.empty((2, at.width))
        tables = np.ascontiguousarray(x, float), self.means, self._by_count, self._by_seen
        form = self.form, at.covariance == "shared", float(self.prior.strength)
        return *tables, self._empty, room, *form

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
        """(2, N): the log height and the power of its Student-t, after so many rows."""
        width, df = self.prior.coordinates.width, self.df(np.arange(self.rows))
        upper, lower, repeats = {
            collapsed.DENSE: (df + 1, df + 1 - width, 1),
            collapsed.DIAGONAL: (df + 1, df, width),
            collapsed.SPHERICAL: (df + width, df, 1),
        }[self.form]
        heights = repeats * (special.gammaln(upper / 2) - special.gammaln(lower / 2))
        return np.array([heights - width / 2 * math.log(math.pi), upper / 2])

    def df(self, seen: Array) -> Array:
        return np.asarray(self.prior.df + self._cells_per_row * seen, float)

    @property
    def _cells_per_row(self) -> int:
        """How many of a row's cells inform each variance."""
        return self.prior.coordinates.width if self.form == collapsed.SPHERICAL else 1

    @cached_property
    def _empty(self) -> Array:
        """The table of a particle with no rows."""
        prior, at = self.prior, self.prior.coordinates
        scale = prior.scale if at.correlated else np.diag(prior.variance_scales * at.units**2)
        line = np.concatenate([np.zeros(MEAN), self.means[0], np.linalg.inv(scale).ravel()])
        line[LOG_VOLUME] = np.linalg.slogdet(scale).logabsdet / 2
        return np.tile(line, (at.components, 1))

    def log_joint(self, tables: Array) -> Array:
        """log p(x, z) for each table, with the means' own prior at its peak."""
        at, alpha = self.prior.coordinates, self.prior.concentration.sum()
        lines, counts = tables[:, : at.spread_shape[0]], tables[..., COUNT].astype(int)
        by_count, by_seen = (
            np.cumulative_sum(part, axis=-1, include_initial=True)
            for part in (self._by_count, self._by_seen[0])
        )
        volumes = self.df(lines[..., SEEN]) * lines[..., LOG_VOLUME]
        volumes -= self.prior.df * self._empty[0, LOG_VOLUME]
        spreads = by_seen[lines[..., SEEN].astype(int)] - volumes / self._cells_per_row
        total = by_count[np.arange(at.components), counts].sum(axis=1) + spreads.sum(axis=1)
        return np.asarray(total + math.lgamma(alpha) - math.lgamma(alpha + self.rows))

    def proposal(self, states: Sequence[Particles]) -> Sampler | None:
        if self.prior.coordinates.components > MOST_COMPONENTS:
            return None
        own = cast("Sequence[MixtureParticles]", states)
        labels = np.vstack([each.labels[:, np.argsort(each.order)] for each in own])
        return GivenAssignments(self, np.vstack([each.tables for each in own]), labels)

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


@dataclass(eq=False)
class MixtureParticles(Particles):
    model: MixtureAssignments
    order: Array
    numbers: tuple[Any, ...]
    guides: Array
    tables: Array
    labels: Array
    state: Array
    """The random generator's."""
    seen: int = 0

    def add_row(self) -> Array:
        found = np.empty(len(self.tables))
        collapsed.add_row(self.numbers, self.tables, self.labels, self.seen, found, self.state)
        self.seen += 1
        return found - math.log(self.model.prior.concentration.sum() + self.seen - 1)

    def move(self) -> None:
        for some in blocks(len(self.tables), int(_SECONDS_PER_CALL / self.model.seconds_each)):
            particles = self.tables[some], self.labels[some]
            moves.move(self.numbers, self.guides, *particles, self.seen, self.state)

    def take(self, positions: Array) -> Self:
        return replace(self, tables=self.tables[positions], labels=self.labels[positions])

    def restore(self, marked: Array, earlier: Self) -> None:
        self.tables[marked], self.labels[marked] = earlier.tables[marked], earlier.labels[marked]

    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.model.draw(self.tables, rng)


def _in_order(guides: list[Array], order: Array) -> Array:
    """As log responsibilities."""
    return np.ascontiguousarray(special.log_softmax(np.take(guides, order, axis=1), axis=2))
