"""A Gaussian response, with its coefficients and effects integrated out.

With noise variance σ², the matrix of all the unknowns and the response is B + σ²·Q(θ). The cross
products B serve every θ, so nothing here costs more for more rows.
"""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posterity.core.rows import Rows
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.noise import Noise
from posterity.models.regression.families.parts.linear import (
    GaussianLinear,
    less_offset,
    residual_sd,
)
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.latent import Latent
from posterity.models.regression.multilevel.system import System
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.sparsity import Pattern
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map
from posterity.system.progress import tracked

if TYPE_CHECKING:
    from posterity.models.regression.multilevel.assembly import Assembly
    from posterity.models.regression.noise.correlation import Correlation

_LARGEST_ROUNDING = 0.1  # in the log-likelihood
_COST_PER_TASK, _VALUES_PER_TASK = 3e6, 2**17


def known_sds(rows: Rows) -> Array:
    """What each row's noise is, in units of σ."""
    return rows.named.get("noise_sd", np.ones(len(rows))) * rows.noise_scales


@struct
class Integrated:
    """The coefficients' prior is Gaussian. A row of `thetas` is θ, and then σ²."""

    linear: GaussianLinear
    system: System

    @property
    def latent(self) -> Latent:
        return self.system.latent

    @property
    def noise(self) -> "Noise | Correlation":
        return self.linear.noise

    @cached_property
    def rough_sd(self) -> float:
        """Of the residuals, if the Gaussian terms are ignored."""
        data = self.linear.data
        known = data.rows.named.get("noise_sd", np.zeros(1)).min()
        return max(residual_sd(less_offset(data)), known)

    @property
    def noise_unit(self) -> float:
        """σ, for each unit of a typical row's noise sd."""
        return math.sqrt(self.linear.data.typical_precision)

    @cached_property
    def pooled(self) -> tuple[Array, Array]:
        """w = centre + axes·v. In v, cross products lose no digits to a column's origin."""
        return self._pooled_fit()

    def _pooled_fit(self) -> tuple[Array, Array]:
        rows = self.linear.statistics.stand_in_rows / (self.rough_sd * self.noise_unit)
        return gaussian_update(rows[:, :-1], rows[:, -1], self.linear.prior.as_gaussian())

    @cached_property
    def products(self) -> Sparse:
        """B, over the effects, v and the response."""
        rows, (centre, axes) = self.linear.data.rows, self.pooled
        columns = np.column_stack([rows.x @ axes, rows.response - rows.offset - rows.x @ centre])
        weights = rows.weighted(known_sds(rows) ** -2)
        weighted = columns * weights[:, None]
        corner = columns.T @ weighted
        corner[-1, -1] += self._padding  # without noise, the last pivot would be 0
        return self.system.information(weights[None, None], weighted[None], corner)

    @cached_property
    def _log_known_sds(self) -> float:
        rows = self.linear.data.rows
        return float(rows.total(np.log(known_sds(rows))))

    @property
    def _padding(self) -> float:
        return self.rough_sd**2 * math.exp(-2 * self._log_known_sds / self.linear.statistics.count)

    @cached_property
    def prior(self) -> tuple[Array, float]:
        """Of the coefficients: its cross products in v, and its log constant with that volume."""
        prior, (centre, axes) = self.linear.prior.as_gaussian(), self.pooled
        rows = np.column_stack([prior.rows @ axes, prior.rows @ (prior.centre - centre)])
        flat = (len(centre) - len(rows)) / 2 * math.log(2 * math.pi)
        return rows.T @ rows, prior.log_scale + flat + np.log(np.abs(np.diag(axes))).sum()

    def thetas(self, free: Parameters, count: int) -> Array:
        variance = np.broadcast_to(self.linear.noise.variance(free), (count, 1))
        return np.hstack([self.latent.thetas(free, count), variance])

    def from_pivots(self, variance: Array, pivots: Array, *, profiled: bool = False) -> Array:
        """log p(y | θ), from the `results` of `assembly.integrate`.

        If `profiled`, the coefficients are at their best, not integrated out.
        """
        (effects, fixed, last), log_variance = pivots.T, np.log(variance)
        total = effects + self._dimension * log_variance - (last - self._padding) / variance
        total -= self.linear.statistics.count * (math.log(2 * math.pi) + log_variance)
        if not profiled:
            total += len(self.pooled[0]) * log_variance - fixed + 2 * self.prior[1]
        is_exact = np.finfo(float).eps * self._largest < _LARGEST_ROUNDING * variance
        return np.where(is_exact & (total < np.inf), total / 2 - self._log_known_sds, -np.inf)

    @cached_property
    def _largest(self) -> float:
        return float(self.products.diagonal()[-1])

    @cached_property
    def _patterned(self) -> tuple[Pattern, Array]:
        return self.system.patterned(self.products, self.system.interior)

    @property
    def pattern(self) -> Pattern:
        return self._patterned[0]

    @cached_property
    def _dimension(self) -> int:
        """Of the effects."""
        return int(self.latent.count - self.system.constraints.shape[0])

    @cached_property
    def _first_fixed(self) -> int:
        """Among the factor's columns, where the effects and the multipliers end."""
        return self.pattern.size - len(self.pooled[0]) - 1

    @cached_property
    def cost(self) -> float:
        """Of one factorisation, in multiplications. LAPACK does those of the border sooner."""
        pattern = self.pattern
        work = np.split(pattern.work(pattern.size), [pattern.interior])
        return float(work[0].sum() + work[1].sum() / 10 + 5 * len(pattern.rows))

    @cached_property
    def assembly(self) -> "Assembly":
        from posterity.models.regression.multilevel.assembly import Assembly

        system, pattern, count = self.system, self.pattern, self.latent.count
        row, column = np.tril_indices_from(self.prior[0])
        which = np.full(len(row), system.coefficient_count)
        prior = count + row, count + column, which, self.prior[0][row, column]
        entries = Entries(*map(np.append, system.entries, prior))
        reach = np.full(pattern.size, pattern.size)
        return Assembly(system, pattern, reach, self._patterned[1], entries)

    def _integrate(self, thetas: Array, ends: Array, offsets: Array, x: Array) -> Array:
        from posterity.models.regression.multilevel.assembly import integrate

        assembly, results = self.assembly, np.empty((len(thetas), 3))
        work, thetas = np.empty(assembly.work_size), np.ascontiguousarray(thetas)
        work[0] = 0
        integrate(
            assembly.table.address, thetas, results, self._first_fixed, ends, offsets, x, work
        )
        return results

    def pivots(self, thetas: Array) -> Array:
        def work(at: slice) -> Array:
            none = np.zeros(len(thetas[at]) + 1, dtype=np.int64)
            return self._integrate(thetas[at], none, none, np.empty(0))

        _, tasks = self.assembly.table, blocks(len(thetas), int(_COST_PER_TASK / self.cost))
        parts = tracked("Evaluating the density", parallel_map(work, tasks), len(tasks))
        return np.concatenate(list(parts))

    def log_likelihood(self, thetas: Array, *, profiled: bool = False) -> Array:
        return self.from_pivots(thetas[:, -1], self.pivots(thetas), profiled=profiled)

    def best_variance(self, thetas: Array) -> Array:
        """Of the noise, if the effects' sds keep their ratios to its sd."""
        return np.asarray(
            (self.pivots(thetas)[:, 2] - self._padding) / self.linear.statistics.count
        )

    def named(self, effects: Array, v: Array) -> Parameters:
        centre, axes = self.pooled
        return {"coef": centre + v @ axes.T, **self.latent.named(effects)}

    def at_normals(self, theta: Array, normals: Array) -> tuple[Array, Array]:
        """The effects and v under one θ. Normals of 0 give their means."""
        x, count = np.append(normals, 0.0), self.latent.count
        self._integrate(theta[None], np.array([0, 1]), np.array([0, len(x)]), x)
        return x[None, self.pattern.position[:count]], x[None, self._first_fixed : -1]

    def log_det(self, theta: Array) -> float:
        """log|Q|, as `assembly` counts it."""
        return self.system.precision(theta[:-1], self.latent.count)[1]

    def log_density_of_normals(self, theta: Array, normals: Array) -> float:
        """That of the effects and coefficients which they make, given θ.

        Under constraints, the normals must be 0.
        """
        effects, fixed, _ = self.pivots(theta[None])[0]
        log_det = self.log_det(theta) - effects + fixed
        misfit = normals @ normals + (self.latent.count + len(self.pooled[0])) * math.log(
            2 * math.pi
        )
        misfit += (self._dimension + len(self.pooled[0])) * math.log(theta[-1])
        return float((log_det - misfit) / 2 - np.linalg.slogdet(self.pooled[1]).logabsdet)

    def draw(
        self, free: Parameters, count: int, kept: Array, rng: np.random.Generator
    ) -> Parameters:
        """Coefficients for each θ, and effects for those at `kept`. Equal θ share one factor."""
        thetas, which = np.unique(self.thetas(free, count), axis=0, return_inverse=True)
        size, width, places = self.pattern.size, len(self.pooled[0]), np.full(count, -1)
        order, places[kept] = np.argsort(which, kind="stable"), np.arange(len(kept))
        v, effects = np.empty((count, width)), np.empty((len(kept), self.latent.count))

        def work(task: tuple[slice, np.random.Generator]) -> None:
            some = order[task[0]]
            distinct, firsts = np.unique(which[some], return_index=True)
            offsets = np.append(0, np.where(places[some] < 0, width + 1, size).cumsum())
            x = task[1].standard_normal(offsets[-1])
            self._integrate(thetas[distinct], np.append(firsts, len(some)), offsets, x)
            v[some] = x[offsets[1:, None] + np.arange(-width - 1, -1)]
            whole = (
                offsets[:-1][places[some] >= 0, None] + self.pattern.position[: self.latent.count]
            )
            effects[places[some][places[some] >= 0]] = x[whole]

        _, spans = self.assembly.table, blocks(count, max(_VALUES_PER_TASK // size, 8))
        tasks = zip(spans, rng.spawn(len(spans)), strict=True)
        list(tracked("Drawing the effects", parallel_map(work, tasks), len(spans)))
        return self.named(effects, v)
