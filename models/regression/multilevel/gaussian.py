"""A Gaussian response, with its coefficients and effects integrated out.

Everything is measured in units of the noise sd σ, so the cross products serve every θ.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from posterity.core.rows import Rows
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.linear import GaussianLinear, less_offset, residual_sd
from posterity.models.regression.multilevel.cross_products import Arrangement, as_dense
from posterity.models.regression.multilevel.elimination import Elimination, Factor
from posterity.models.regression.terms.random import Random
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import tracked

_LARGEST_ROUNDING = 0.1  # in the log-likelihood
_COPIES_AT_ONCE = 8


def known_sds(rows: Rows) -> Array:
    """What each row's noise is, in units of σ."""
    return rows.named.get("noise_sd", np.ones(len(rows))) * rows.noise_scales


@dataclass(frozen=True, eq=False)
class GaussianMultilevel:
    """θ is a dict of draws of the noise and the scales. The coefficients' prior is Gaussian."""

    linear: GaussianLinear
    random: Random

    @cached_property
    def arrangement(self) -> Arrangement:
        return Arrangement(self.random.scales)

    @cached_property
    def rough_sd(self) -> float:
        """Of the residuals, if the random terms are ignored."""
        data = self.linear.data
        return max(
            residual_sd(less_offset(data)), data.rows.named.get("noise_sd", np.zeros(1)).min()
        )

    @property
    def noise_unit(self) -> float:
        """σ, for each unit of a typical row's noise sd."""
        return math.sqrt(self.linear.data.typical_precision)

    @cached_property
    def _pooled(self) -> tuple[Array, Array]:
        """w = centre + axes·v. In v, cross products lose no digits to a column's origin."""
        rows = self.linear.statistics.stand_in_rows / (self.rough_sd * self.noise_unit)
        return gaussian_update(rows[:, :-1], rows[:, -1], self.linear.prior.as_gaussian())

    @cached_property
    def elimination(self) -> Elimination:
        rows, (centre, axes) = self.linear.data.rows, self._pooled
        columns = np.column_stack([rows.x @ axes, rows.response - rows.offset - rows.x @ centre])
        weights = rows.weighted(known_sds(rows) ** -2)
        weighted = columns * weights[:, None]
        z = self.arrangement.indicators(rows.random)
        # The last pivot may be 0, as when there is no noise, and Cholesky would stop there.
        corner = columns.T @ weighted
        corner[-1, -1] += self._padding
        products = self.arrangement.products(z, sparse.diags_array(weights), weighted, corner)
        return Elimination(self.arrangement, products, reused=True)

    @cached_property
    def _log_known_sds(self) -> float:
        rows = self.linear.data.rows
        return float(rows.total(np.log(known_sds(rows))))

    @property
    def _padding(self) -> float:
        return self.rough_sd**2 * math.exp(-2 * self._log_known_sds / self.linear.statistics.count)

    @cached_property
    def _prior(self) -> tuple[Array, float]:
        """Its cross products in v, and its log constant with the volume of the axes."""
        prior, (centre, axes) = self.linear.prior.as_gaussian(), self._pooled
        rows = np.column_stack([prior.rows @ axes, prior.rows @ (prior.centre - centre)])
        flat = (len(centre) - len(rows)) / 2 * math.log(2 * math.pi)
        return rows.T @ rows, prior.log_scale + flat + np.log(np.abs(np.diag(axes))).sum()

    def noise_sd(self, theta: Parameters, count: int) -> Array:
        noise = self.linear.noise
        return np.broadcast_to(np.sqrt(noise.variance(noise.derive(theta)))[:, 0], count)

    def factor(self, sd: Array, roots: list[Array]) -> Factor:
        scale = sd[:, None, None]
        return self.elimination.factor([root / scale for root in roots], scale**2 * self._prior[0])

    def log_likelihood(self, sd: Array, roots: list[Array], *, profiled: bool = False) -> Array:
        """log p(y | θ). If `profiled`, the coefficients are at their best, not integrated out."""
        factor, count = self.factor(sd, roots), self.linear.statistics.count
        misfit = (factor.residual - self._padding) / sd**2
        total = -(count * np.log(2 * math.pi * sd**2) + factor.log_det(not profiled) + misfit) / 2
        total -= self._log_known_sds
        if not profiled:
            total += len(self._pooled[0]) * np.log(sd) + self._prior[1]
        rounding = np.finfo(float).eps * self.elimination.products.rest[-1, -1] / sd**2
        return np.where((rounding < _LARGEST_ROUNDING) & (total < np.inf), total, -np.inf)

    def best_sd(self, sd: Array, roots: list[Array]) -> Array:
        """Of the noise, if the effects' sds keep their ratios to it."""
        squares = self.factor(sd, roots).residual - self._padding
        return np.asarray(np.sqrt(squares / self.linear.statistics.count))

    def log_likelihoods(self, theta: Parameters, count: int) -> Array:
        sd, roots = self.noise_sd(theta, count), self.random.scales.triangles(theta, count)
        size = self.elimination.batch(with_effects=False)

        def work(at: slice) -> Array:
            return self.log_likelihood(sd[at], [root[at] for root in roots])

        tasks = blocks(count, size)
        parts = tracked("Evaluating the density", parallel_map(work, tasks), len(tasks))
        return np.concatenate(list(parts))

    def coefficients(self, rest: Array) -> Array:
        centre, axes = self._pooled
        return np.asarray(centre + rest[:, self.arrangement.rest_size :] @ axes.T)

    def solution(
        self, factor: Factor, rest: Array | float = 0.0, lead: Array | float = 0.0
    ) -> Parameters:
        """The coefficients and effects under one θ: their means, unless noise is given."""
        first = np.zeros(1, dtype=int)
        found = factor.rest(first, rest)
        effects = self.arrangement.by_term(factor.lead(first, found, lead), found)
        return {"coef": self.coefficients(found), **self.random.named(effects)}

    def draw_one(
        self, sd: Array, roots: list[Array], rng: np.random.Generator
    ) -> tuple[Parameters, float]:
        """With its log density given θ."""
        factor, (levels, width) = self.factor(sd, roots), self.arrangement.lead_shape
        noise = [rng.standard_normal(s) for s in (factor.lower.shape[1] - 1, (1, width, levels))]
        log_det = factor.log_det(with_columns=True)[0] / 2 - np.linalg.slogdet(self._pooled[1])[1]
        for term, root in zip(self.arrangement.terms, roots, strict=True):
            log_det -= term.size // root.shape[1] * np.linalg.slogdet(root[0] / sd)[1]
        normal = sum((each**2 + np.log(2 * math.pi * sd**2)).sum() for each in noise)
        return self.solution(factor, *(sd * each for each in noise)), float(log_det - normal / 2)

    def draw(
        self, theta: Parameters, count: int, kept: Array, rng: np.random.Generator
    ) -> Parameters:
        """Coefficients for each θ, and effects for those at `kept`. Equal θ share one factor."""
        sd, roots = self.noise_sd(theta, count), self.random.scales.triangles(theta, count)
        keys = np.column_stack([sd, *(root.reshape(count, -1) for root in roots)])
        _, firsts, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        order, places = np.argsort(which, kind="stable"), np.full(count, -1)
        ends, places[kept] = np.append(0, np.cumsum(np.bincount(which))), np.arange(len(kept))
        coef = np.empty((count, len(self._pooled[0])))
        effects = [np.empty((len(kept), term.size)) for term in self.arrangement.terms]
        batch, lead_shape = self.elimination.batch(with_effects=True), self.arrangement.lead_shape

        def fill(factor: Factor, first: int, some: Array, own: np.random.Generator) -> None:
            noise = sd[some, None] * own.standard_normal((len(some), factor.lower.shape[1] - 1))
            rest = factor.rest(which[some] - first, noise)
            coef[some] = self.coefficients(rest)
            if (wanted := places[some] >= 0).any():
                some, rest = some[wanted], rest[wanted]
                noise = sd[some, None, None] * own.standard_normal((len(some), *lead_shape[::-1]))
                lead = factor.lead(which[some] - first, rest, noise)
                for out, values in zip(effects, self.arrangement.by_term(lead, rest), strict=True):
                    out[places[some]] = values

        def work(task: tuple[slice, np.random.Generator]) -> None:
            at, own = task
            factor = self.factor(sd[firsts[at]], [root[firsts[at]] for root in roots])
            copies = order[ends[at.start] : ends[at.stop]]
            for each in blocks(len(copies), _COPIES_AT_ONCE * batch):
                fill(factor, at.start, copies[each], own)

        spans = blocks(len(firsts), batch)
        tasks = zip(spans, rng.spawn(len(spans)), strict=True)
        list(tracked("Drawing the effects", parallel_map(work, tasks), len(spans)))
        return {"coef": coef, **self.random.named(effects)}

    def variances(self, factor: Factor, rows: Rows) -> Array:
        """Of η at `rows` under one θ, in units of σ², and without the effects of new levels."""
        lead, rest = self.arrangement.indicators(rows.random)
        return factor.variances(lead, np.hstack([as_dense(rest), rows.x @ self._pooled[1]]))
