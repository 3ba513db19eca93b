"""The closed form of a Gaussian multilevel model whose sds are all known."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from posterity.core.posterior import ClosedForm
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import RandomRows, Rows
from posterity.models.regression.multilevel.elimination import Factor
from posterity.models.regression.multilevel.gaussian import GaussianMultilevel, known_sds
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks

_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class KnownScales(ClosedForm):
    model: GaussianMultilevel

    is_gaussian = True

    @cached_property
    def _theta(self) -> tuple[Array, list[Array]]:
        return self.model.noise_sd({}, 1), self.model.random.scales.triangles({}, 1)

    @cached_property
    def _factor(self) -> Factor:
        return self.model.factor(*self._theta)

    @cached_property
    def _means(self) -> Parameters:
        return self.model.solution(self._factor)

    def _of_eta(self, rows: Rows) -> tuple[Array, Array]:
        """Its mean and variance at each row."""
        sd, roots = self._theta
        mean = rows.x @ self._means["coef"][0]
        mean += sum(term.value(self._means, rows)[0] for term in self.model.random.effects)
        parts = blocks(len(rows), _CELLS_AT_ONCE // self._factor.lower.shape[1]) or [slice(0)]
        each = [self.model.variances(self._factor, rows.take(at)) for at in parts]
        variance = sd**2 * np.concatenate(each)
        for own, root in zip(rows.random, roots, strict=False):
            if (new := own.codes < 0).any():
                variance[new] += ((own.z[new] @ root[0]) ** 2).sum(axis=1)
        return mean + rows.offset, variance

    def _of_units(self, x: Array, term: int = -1) -> tuple[Array, Array]:
        """The means and sds at rows `x`, which pick out each of one term's effects in turn."""
        random = []
        for t, each in enumerate(self.model.random.scales.terms):
            codes, z = np.zeros(len(x), dtype=int), np.zeros((len(x), each.shape[1]))
            if t == term:
                codes, columns = np.divmod(np.arange(len(x)), each.shape[1])
                z[np.arange(len(x)), columns] = 1
            random.append(RandomRows(codes, z))
        mean, variance = self._of_eta(Rows(x, random=tuple(random)))
        return mean, np.sqrt(variance)

    def moments(self) -> tuple[Array, Array]:
        return self._of_units(np.eye(self._means["coef"].shape[1]))

    def covariance(self) -> Array:
        """A draw is linear in its noise, so each unit of noise gives one row of a root."""
        count = self._factor.lower.shape[1] - 1
        moved = self._factor.rest(np.zeros(count, dtype=int), self._theta[0] * np.eye(count))
        root = self.model.coefficients(moved) - self._means["coef"]
        return np.asarray(root.T @ root)

    def effect_moments(self, term: int) -> tuple[Array, Array]:
        shape = self.model.random.scales.terms[term].size, self._means["coef"].shape[1]
        return self._of_units(np.broadcast_to(0.0, shape), term)

    def quantile(self, probability: float) -> Array:
        mean, sd = self.moments()
        return np.asarray(mean + special.ndtri(probability) * sd)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        return self.model.draw({}, count, np.arange(count), rng)

    def forecast(self, rows: Rows) -> NormalPredictive:
        mean, variance = self._of_eta(rows)
        noise = self._theta[0][:, None] * known_sds(rows)
        return NormalPredictive(mean[None], noise**2, variance[None])

    def leave_out(self, rows: Rows, amounts: Array) -> Array:
        """The leverage undoes a row's own influence."""
        fitted, y = self.forecast(rows), rows.response
        free = 1 - amounts * fitted.function_variance / fitted.noise_variance
        free = np.where(free > 1e-8, free, np.nan)
        mean, variance = y - (y - fitted.mean) / free, fitted.function_variance / free
        return np.asarray(
            replace(fitted, mean=mean, function_variance=variance).log_likelihood(y)[0]
        )

    @property
    def log_evidence(self) -> float | None:
        if self.model.linear.prior.flat.any():
            return None
        return float(self.model.log_likelihood(*self._theta)[0])
