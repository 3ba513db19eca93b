"""The closed form of a Gaussian response whose noise and hyperparameters are all known."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse, special

from posterity.core.errors import InputError
from posterity.core.posterior import ClosedForm
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.models.regression.gaussian_term import GaussianTerm
from posterity.models.regression.multilevel.integrated import Integrated, known_sds
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.cholesky import Factor
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_VALUES_AT_ONCE = 2**20


@struct
class KnownScales(ClosedForm):
    model: Integrated

    is_gaussian = True

    @cached_property
    def _variance(self) -> float:
        return self.model.linear.noise.known_sd**2

    @cached_property
    def _whole(self) -> tuple[Sparse, float]:
        """The matrix of the unknowns and the response, and log|Q|."""
        model, theta = self.model, self.model.thetas({}, 1)[0]
        precision = model.system.precision(theta, model.latent.count)[0]
        prior = sparse.block_diag([precision, model.prior[0]])
        return sparse.csr_array(model.products + self._variance * prior), model.log_det(theta)

    @cached_property
    def _factor(self) -> Factor:
        try:
            return self.model.system.factor(self._whole[0][:-1, :-1])
        except np.linalg.LinAlgError as error:
            raise InputError(
                "Under these known values a term is so tight that rounding hides the rows. Give a "
                "larger sd or a weaker correlation, or leave the term out."
            ) from error

    @cached_property
    def _mean(self) -> Array:
        return self._factor.solve(self._whole[0][[-1]].toarray()[0, :-1])

    def _named(self, x: Array) -> Parameters:
        return self.model.named(*np.hsplit(x, [self.model.latent.count]))

    def moments_of(self, rows: Sparse) -> tuple[Array, Array]:
        """The mean and variance of each row's combination of the unknowns."""
        return rows @ self._mean, self._variance * self._factor.variances(rows)

    def covariance(self) -> Array:
        axes = np.pad(self.model.pooled[1], ((0, 0), (self.model.latent.count, 0)))
        return np.asarray(self._variance * axes @ self._factor.solve(axes.T))

    def moments(self) -> tuple[Array, Array]:
        return self._named(self._mean[None])["coef"][0], np.sqrt(np.diag(self.covariance()))

    def effect_moments(self, term: GaussianTerm) -> tuple[Array, Array]:
        """The means and sds of its reported effects, or of their `totals`."""
        first = self.model.latent.spans[term.place].start
        rows = sparse.eye_array(term.count, len(self._mean), k=first, format="csr")
        rows = rows if term.to_reported is None else term.to_reported @ rows
        parts = len(term.labels) // len(term.totals)
        sums = sparse.hstack([sparse.eye_array(term.count // parts)] * parts, format="csr")
        mean, variance = self.moments_of(sums @ rows)
        return mean, np.sqrt(variance)

    def quantile(self, probability: float) -> Array:
        mean, sd = self.moments()
        return np.asarray(mean + special.ndtri(probability) * sd)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        x = np.empty((count, len(self._mean)))
        for at in blocks(count, _VALUES_AT_ONCE // max(len(self._mean), 1)):
            noise = self._variance**0.5 * rng.standard_normal((len(x[at]), self._factor.noise_size))
            x[at] = self._mean + self._factor.sample(noise.T).T
        return self._named(x)

    def linear_parts(self, rows: Rows) -> tuple[Sparse, Array, Array]:
        """η is a map of the unknowns, plus a shift, plus noise of some variance."""
        effects, (centre, axes) = self.model.latent.effects, self.model.pooled
        each = [e.given_effects(rows.random[e.term.place]) for e in effects]
        maps = sparse.hstack([*(own for own, _ in each), sparse.csr_array(rows.x @ axes)])
        return maps, rows.x @ centre + rows.offset, np.asarray(sum(left for _, left in each))

    def forecast(self, rows: Rows) -> NormalPredictive:
        maps, shift, left = self.linear_parts(rows)
        mean, variance = self.moments_of(maps)
        noise = self._variance * known_sds(rows)[None] ** 2
        return NormalPredictive((mean + shift)[None], noise, (variance + left)[None])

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
        (matrix, log_det), variance = self._whole, np.array([self._variance])
        last = matrix[[-1]].toarray()[0] @ np.append(-self._mean, 1)
        pivots = np.array([[log_det - self._factor.log_det, 0, last]])
        return float(self.model.from_pivots(variance, pivots)[0])
