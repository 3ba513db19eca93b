"""Closed forms for linear regression under Gaussian and flat coefficient priors."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg, special

from posterity.core.checks import Check
from posterity.core.posterior import ClosedForm
from posterity.core.predictive import (
    Forecast,
    NormalPredictive,
    StudentForecast,
    mixture_quantile,
    student_log_density,
    student_sd,
)
from posterity.core.rows import Rows
from posterity.densities.space import GaussianRows
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import spread
from posterity.models.common.least_squares import column_lengths, least_squares
from posterity.models.common.noise import Noise
from posterity.models.common.noise_integral import NoiseIntegral
from posterity.models.common.row_space import RowSpace
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_LARGEST_CONDITION = 1e11  # leaves about five correct digits
_LARGEST_INTEGRAL_ERROR = 1e-6


def linear_posterior(
    statistics: Statistics, prior: Coefficients, noise: Noise, constant: float = 0.0
) -> ClosedForm:
    """The last column of `statistics` is the response, and each prior is Gaussian or flat.

    `constant` is added to the log-likelihood.
    """
    scale = location_and_scale(statistics)[1] if noise.prior else noise.known_sd
    if len(prior.each) - prior.flat.sum() > len(statistics.root) + 1:
        given: GivenNoise = _InRowSpace(statistics, prior, scale, constant)
    else:
        given = GivenNoise(statistics, prior.as_gaussian(), scale, constant)
    finite, proper = finite_moments(statistics, prior, noise), not prior.flat.any()
    return IntegratedPosterior(given, noise, scale, finite, proper and noise.proper)


def location_and_scale(statistics: Statistics) -> tuple[float, float]:
    """The response's mean and sd."""
    return float(statistics.mean[-1]), float(spread(statistics.mean, statistics.sd)[-1])


def tail_decay(statistics: Statistics, prior: Coefficients, noise: Noise) -> float:
    """t, where p(σ | y) ∝ σ⁻ᵗ for large σ. Each flat coefficient uses up a row."""
    return noise.decay_at_infinity + statistics.count - int(prior.flat.sum())


def finite_moments(statistics: Statistics, prior: Coefficients, noise: Noise) -> int:
    """How many of the first two moments of σ exist."""
    return sum(tail_decay(statistics, prior, noise) > order + 1 for order in (1, 2))


class GivenNoise:
    """w | σ, y for every σ, from one decomposition.

    In coordinates a with w = origin + basis·a, the likelihood and the prior are both diagonal
    (a generalised SVD): ‖y − Φw‖² = scale²·‖c·a − g‖² + residual², and the prior's quadratic
    form is ‖s·a‖², with c² + s² = 1. A flat direction has s = 0, one the data miss has c = 0.
    """

    def __init__(
        self, statistics: Statistics, prior: GaussianRows, scale: float, constant: float = 0.0
    ) -> None:
        rows, fitted = statistics.stand_in_rows, least_squares(statistics)
        size = rows.shape[1] - 1
        # Rows outside the span of the columns hold only the residual.
        span = np.linalg.svd(rows[:, :-1] / column_lengths(rows[:, :-1]), full_matrices=False).U
        rows = span[:, : fitted.rank].T @ rows
        x = rows[:, :-1]
        self._count, self._scale, self._residual = statistics.count, scale, fitted.residual
        stacked = np.vstack([x / scale, prior.rows])
        lengths = column_lengths(stacked)
        q, triangle = np.linalg.qr(stacked / lengths)
        of_data, of_prior = q[: len(x)], q[len(x) :]

        left, c, vectors = np.linalg.svd(of_data)
        c = np.pad(c, (0, size - fitted.rank))
        s = np.sqrt(1 - np.minimum(c, 1) ** 2)
        # Where c is near 1 it says little about s, so those directions come from the prior's side.
        if sharp := int((c > math.sqrt(0.5)).sum()):
            _, small, turn = np.linalg.svd(of_prior @ vectors[:sharp].T)
            vectors[:sharp] = turn @ vectors[:sharp]
            small = small[: sharp - (size - len(prior.rows))]
            s[:sharp] = np.pad(small, (0, sharp - len(small)))
            c[:sharp] = np.sqrt(1 - s[:sharp] ** 2)
        self._c, self._s = c, s

        self.basis = linalg.solve_triangular(triangle, vectors.T) / lengths[:, None]
        self.origin = prior.centre
        # Only the turned directions are divided by c, which a tight prior leaves as rounding.
        left[:, :sharp] = of_data @ vectors[:sharp].T / c[:sharp]
        self._g = np.pad((rows[:, -1] - x @ self.origin) / scale @ left, (0, size - fitted.rank))
        self._log_volume = prior.log_scale - np.log(np.abs(np.diag(triangle)) * lengths).sum()
        self._log_volume += constant
        self._triangle = triangle

    @property
    def flat(self) -> Array:
        return np.asarray(self._s == 0)

    def at(self, sd: Array) -> tuple[Array, Array]:
        """The means and variances of a, each (len(sd), D)."""
        relative = (sd[:, None] / self._scale) ** 2
        precision = self._c**2 + self._s**2 * relative
        return self._c * self._g / precision, relative / precision

    def unseen_variances(self, x: Array | None) -> Array | float:
        """Those of x·w, or of w, in any directions that the basis leaves out."""
        return 0.0

    def unseen_covariance(self) -> Array | float:
        return 0.0

    def coef(self, a: Array, rng: np.random.Generator) -> Array:
        return np.asarray(self.origin + a @ self.basis.T)

    def misfit(self, sd: Array) -> Array:
        """(y − Φμ₀)ᵀ(ΦΣ₀Φᵀ + σ²I)⁻¹(y − Φμ₀)"""
        precision = self._c**2 + (self._s * sd[:, None] / self._scale) ** 2
        return np.asarray(
            ((self._g * self._s) ** 2 / precision).sum(axis=1) + (self._residual / sd) ** 2
        )

    def log_normaliser(self, sd: Array) -> Array:
        """−½·log|2π(ΦΣ₀Φᵀ + σ²I)|"""
        shrinkage = 0.5 * np.log(self.at(sd)[1]).sum(axis=1) + self._log_volume
        return np.asarray(shrinkage - self._count * np.log(sd * math.sqrt(2 * math.pi)))

    def log_evidence(self, sd: Array) -> Array:
        parts = [sd[some] for some in blocks(len(sd), 500_000 // len(self._c))]
        return np.concatenate([self.log_normaliser(part) - self.misfit(part) / 2 for part in parts])

    @cached_property
    def check(self) -> Check:
        advice = (
            "Columns are so nearly dependent that rounding affects the answer. Centre large "
            "inputs, drop a redundant column, or give a firmer prior."
        )
        condition = 1 / max(linalg.lapack.dtrcon(self._triangle)[0], 1e-300)
        return Check.at_most("condition number", condition, _LARGEST_CONDITION, advice)


class _InRowSpace(GivenNoise):
    """With more columns than rows. Beyond the rows' span, w keeps its prior whatever σ is."""

    def __init__(
        self, statistics: Statistics, prior: Coefficients, scale: float, constant: float
    ) -> None:
        space = RowSpace.of(prior, statistics.stand_in_rows[:, :-1])
        rows = np.vstack([statistics.mean, statistics.root])
        rows = np.column_stack([space.design(rows[:, :-1]), rows[:, -1]])
        reduced = replace(statistics, mean=rows[0], root=rows[1:])
        super().__init__(
            reduced, Coefficients.separate(space.priors).as_gaussian(), scale, constant
        )
        self._space, self._reduced = space, (self.origin, self.basis)
        self.origin = space.coef(self.origin[None], space.centre[None])[0]
        self.basis = space.coef(self.basis.T).T

    def unseen_variances(self, x: Array | None) -> Array:
        space = self._space
        return space.unseen_variances() if x is None else (space.unseen(x) ** 2).sum(axis=1)

    def unseen_covariance(self) -> Array:
        root = self._space.unseen(np.eye(len(self.origin)))
        return np.asarray(root @ root.T)

    def coef(self, a: Array, rng: np.random.Generator) -> Array:
        origin, basis = self._reduced
        return self._space.coef(origin + a @ basis.T, self._space.from_prior(len(a), rng))


class IntegratedPosterior(ClosedForm):
    """One Gaussian for known noise, else a mixture of them over the nodes of p(σ | y).

    `finite_moments` counts those of σ, up to 2.
    """

    def __init__(
        self, given: GivenNoise, noise: Noise, scale: float, finite_moments: int, proper: bool
    ) -> None:
        self._given, self._noise, self._finite, self._proper = given, noise, finite_moments, proper
        self._integral = None
        self._sds, self._weights = np.array([noise.known_sd]), np.ones(1)
        if noise.prior is not None:
            self._integral = NoiseIntegral(noise, given.log_evidence, scale, finite_moments)
            self._sds, self._weights = self._integral.sds, self._integral.weights
        self._means, self._variances = given.at(self._sds)
        self.is_gaussian = self._integral is None

    def _projected(self, x: Array | None) -> tuple[Array, Array, Array]:
        """Means and variances (nodes, R) of x·w, or of w, and which grow with σ without bound."""
        given = self._given
        origin, basis = (
            (given.origin, given.basis) if x is None else (x @ given.origin, x @ given.basis)
        )
        unbounded = np.linalg.norm(basis[:, given.flat], axis=1) > 1e-10 * np.linalg.norm(
            basis, axis=1
        )
        variances = self._variances @ (basis**2).T + given.unseen_variances(x)
        return origin + self._means @ basis.T, variances, unbounded

    def moments(self) -> tuple[Array, Array]:
        means, variances, unbounded = self._projected(None)
        if self._integral is not None:
            means = np.column_stack([means, self._sds])
            variances, unbounded = np.pad(variances, ((0, 0), (0, 1))), np.append(unbounded, True)
        mean = self._weights @ means
        sd = np.sqrt(self._weights @ (variances + (means - mean) ** 2))
        if self._finite < 1:
            mean[-1] = np.inf
        return mean, np.where(unbounded & (self._finite < 2), np.inf, sd)

    def covariance(self) -> Array:
        """The average of the nodes' covariances, plus the covariance of their means."""
        basis, weights = self._given.basis, self._weights
        within = basis * (weights @ self._variances) @ basis.T + self._given.unseen_covariance()
        if self._integral is None:
            return np.asarray(within)
        means = np.column_stack([self._means @ basis.T, self._sds])
        means -= weights @ means
        return np.asarray(np.pad(within, (0, 1)) + means.T * weights @ means)

    def quantile(self, probability: float) -> Array:
        means, variances, _ = self._projected(None)
        coef = mixture_quantile(means, np.sqrt(variances), self._weights, probability)
        if self._integral is None:
            return coef
        return np.append(coef, self._integral.quantile(np.array(probability)))

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        sd = (
            self._sds
            if self._integral is None
            else self._integral.quantile(rng.uniform(size=count))
        )
        means, variances = self._given.at(sd)
        a = means + np.sqrt(variances) * rng.standard_normal((count, means.shape[1]))
        return {"coef": self._given.coef(a, rng), **self._noise.parameters(sd)}

    def forecast(self, rows: Rows) -> Forecast:
        means, variances, unbounded = self._projected(rows.x)
        noise = (self._sds[:, None] * rows.noise_scales) ** 2
        mixture = means + rows.offset, noise, variances, self._weights
        return (
            NormalPredictive(*mixture) if self._finite == 2 else _HeavyTailed(*mixture, unbounded)
        )

    def leave_out(self, rows: Rows, amounts: Array) -> Array:
        x, y = _with_even_noise(rows)
        each = [self._left_out(x[at], y[at], amounts[at]) for at in blocks(len(x), 4096)]
        return np.asarray(np.concatenate(each) - np.log(rows.noise_scales))

    def _left_out(self, x: Array, y: Array, amounts: Array) -> Array:
        """Leave-one-out densities: by the leverage h given σ, then with p(σ | y) reweighted."""
        means, variances, _ = self._projected(x)
        noise = self._sds[:, None] ** 2
        free = _unexplained(amounts * variances / noise)
        errors = (y - means) / free
        each = NormalPredictive(errors, noise, variances / free).log_likelihood(np.zeros(len(y)))
        # log ∫ N(y; f, σ²)^amount · p(f | σ, the rest) df, which the evidence loses.
        lost = (np.log(free) - amounts * (np.log(2 * np.pi * noise) + free * errors**2 / noise)) / 2
        masses = special.log_softmax(np.log(self._weights)[:, None] - lost, axis=0)
        found = special.logsumexp(masses + each, axis=0)
        if self._integral is None:
            return np.asarray(found)
        # Without a gross outlier, σ may lie beyond the nodes.
        return np.where(masses[[0, -1]].max(axis=0) < math.log(1e-8), found, np.nan)

    @property
    def log_evidence(self) -> float | None:
        if not self._proper:
            return None
        if self._integral is None:
            return float(self._given.log_evidence(self._sds)[0])
        return self._integral.log_total

    @property
    def checks(self) -> tuple[Check, ...]:
        if self._integral is None:
            return (self._given.check,)
        advice = "The noise level is barely pinned down. Add rows, or give it a firmer prior."
        error = self._integral.error
        return self._given.check, Check.at_most(
            "integration error", error, _LARGEST_INTEGRAL_ERROR, advice
        )


def _with_even_noise(rows: Rows) -> tuple[Array, Array]:
    """The design and the response less its offset, scaled so that every row's precision is 1."""
    x, y, scales = rows.x, rows.response - rows.offset, rows.noise_scales
    return (x, y) if rows.precisions is None else ((x.T / scales).T, y / scales)


def _unexplained(leverage: Array) -> Array:
    """1 − h, or NaN where rounding has taken its digits."""
    return np.where(leverage < 1 - 1e-8, 1 - leverage, np.nan)


@struct
class _HeavyTailed(NormalPredictive):
    """A finite grid gives finite variances even where the true ones are infinite."""

    unbounded: Array | bool = True

    def table(self, prob: float) -> dict[str, Array]:
        table = super().table(prob)
        table["mean_sd"] = np.where(self.unbounded, np.inf, table["mean_sd"])
        table["sd"] = np.full_like(table["sd"], np.inf)
        return table


class ConjugatePosterior(ClosedForm):
    """σ² | y ~ InverseGamma(shape, scale), and w | σ², y ~ N(mean, σ²·root·rootᵀ)."""

    def __init__(
        self,
        statistics: Statistics,
        prior: GaussianRows,
        shape: float,
        scale: float,
        constant: float = 0.0,
    ) -> None:
        self._given, one = GivenNoise(statistics, prior, 1.0, constant), np.ones(1)
        means, variances = self._given.at(one)
        self._mean = self._given.origin + self._given.basis @ means[0]
        self._root = self._given.basis * np.sqrt(variances)
        self._shape = shape + statistics.count / 2
        self._scale = scale + float(self._given.misfit(one)[0]) / 2
        self._log_evidence = (
            float(self._given.log_normaliser(one)[0])
            + (shape * math.log(scale) - math.lgamma(shape))
            - (self._shape * math.log(self._scale) - math.lgamma(self._shape))
        )

    def _squared_scales(self, root: Array) -> Array:
        return np.asarray((root**2).sum(axis=1) * self._scale / self._shape)

    def moments(self) -> tuple[Array, Array]:
        a, b = self._shape, self._scale
        mean = math.sqrt(b) * special.poch(a, -0.5)
        sd = math.sqrt(max(b / (a - 1) - mean**2, 0)) if a > 1 else math.inf
        return np.append(self._mean, mean), np.append(
            student_sd(2 * a, self._squared_scales(self._root)), sd
        )

    def covariance(self) -> Array:
        """The mean of w is the same at every σ, so the two are uncorrelated."""
        mean, sd = (each[-1] for each in self.moments())
        with np.errstate(invalid="ignore"):  # σ² may have no mean
            coef = (mean**2 + sd**2) * (self._root @ self._root.T)
        return np.asarray(linalg.block_diag(coef, sd**2))

    def quantile(self, probability: float) -> Array:
        t = special.stdtrit(2 * self._shape, probability)
        noise = math.sqrt(self._scale / special.gammainccinv(self._shape, probability))
        return np.append(self._mean + t * np.sqrt(self._squared_scales(self._root)), noise)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        sd = np.sqrt(self._scale / rng.gamma(self._shape, size=count))
        coef = (
            self._mean + sd[:, None] * rng.standard_normal((count, len(self._mean))) @ self._root.T
        )
        return {"coef": coef, "noise_sd": sd}

    def forecast(self, rows: Rows) -> Forecast:
        function = self._squared_scales(rows.x @ self._root)
        noise = self._scale / self._shape * rows.noise_scales**2
        return StudentForecast(2 * self._shape, rows.x @ self._mean + rows.offset, function, noise)

    def leave_out(self, rows: Rows, amounts: Array) -> Array:
        x, y = _with_even_noise(rows)
        leverage = ((x @ self._root) ** 2).sum(axis=1)
        free = _unexplained(amounts * leverage)
        errors = (y - x @ self._mean) / free
        shape, scale = self._shape - amounts / 2, self._scale - amounts * free * errors**2 / 2
        scale = np.where(scale > 1e-8 * self._scale, scale, np.nan)
        squared_scale = scale / shape * (1 + leverage / free)
        found = student_log_density(errors, 2 * shape, np.zeros(len(y)), squared_scale)
        return np.asarray(found - np.log(rows.noise_scales))

    @property
    def log_evidence(self) -> float:
        return self._log_evidence

    @property
    def checks(self) -> tuple[Check, ...]:
        return (self._given.check,)
