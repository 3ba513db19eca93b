"""What probabilistic PCA says about a row: its scores, its density and its missing cells."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.core.predictive import NormalPredictive, Predictive
from posterity.models.common.spectrum import by_component
from posterity.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Scores:
    """z given a centred row r, under each draw of `loadings` (S, D, K) and `variance` (S, 1).

    With M = WᵀW + σ²I, it is N(M⁻¹Wᵀr, σ²M⁻¹).
    """

    loadings: Array
    variance: Array

    @cached_property
    def _precision(self) -> Array:
        identity = np.eye(self.loadings.shape[2])
        return np.asarray(identity + self.loadings.mT @ self.loadings / self.variance[..., None])

    @cached_property
    def covariance(self) -> Array:
        return np.linalg.inv(self._precision)

    @cached_property
    def gain(self) -> Array:
        """(S, D, K): r·gain is the mean."""
        return np.asarray(self.loadings @ self.covariance / self.variance[..., None])

    @cached_property
    def log_determinant(self) -> Array:
        """(S, 1), of C = WWᵀ + σ²I."""
        own = np.linalg.slogdet(self._precision).logabsdet[:, None]
        return np.asarray(own + self.loadings.shape[1] * np.log(self.variance))

    def misfit(self, centred: Array) -> Array:
        """rᵀC⁻¹r for (S, R, D) rows, as a sum of squares so that nothing cancels."""
        scores = centred @ self.gain
        residuals = centred - scores @ self.loadings.mT
        return np.asarray(
            np.vecdot(residuals, residuals) / self.variance + np.vecdot(scores, scores)
        )


@dataclass(frozen=True, eq=False)
class RowDistribution:
    """x = mean + units·(Wz + σε), under each draw of `mean` (S, D)."""

    mean: Array
    units: Array
    scores: Scores

    def centred(self, x: Array) -> Array:
        return np.asarray((x - self.mean[:, None]) / self.units)

    def averaged(self, x: Array, readout: Array | None = None) -> Array:
        """The posterior mean of z, or of readout·z. It is linear in x, so no row meets a draw."""
        gain, origin = self.scores.gain / self.units[:, None], self.mean.mean(axis=0)
        offsets = (origin - self.mean)[:, None] @ gain
        if readout is None:
            return np.asarray((x - origin) @ gain.mean(axis=0) + offsets.mean(axis=0))
        matrix = np.tensordot(gain, readout, ((0, 2), (0, 2))) / len(gain)
        return np.asarray((x - origin) @ matrix + (offsets @ readout.mT).mean(axis=0))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """(S, count, D)"""
        draws, size, components = self.scores.loadings.shape
        signal = rng.standard_normal((draws, count, components)) @ self.scores.loadings.mT
        noise = np.sqrt(self.scores.variance[..., None]) * rng.standard_normal((draws, count, size))
        return np.asarray(self.mean[:, None] + self.units * (signal + noise))

    def missing_cells(self, x: Array, missing: Array) -> NormalPredictive:
        """For rows that all lack the columns marked in `missing`: those cells, row by row."""
        loadings, variance = self.scores.loadings, self.scores.variance
        given, readout = Scores(loadings[:, ~missing], variance), loadings[:, missing]
        signal = self.centred(x)[..., ~missing] @ given.gain @ readout.mT
        means = self.mean[:, None, missing] + self.units[missing] * signal
        spreads = np.vecdot(readout @ given.covariance, readout) + variance
        spreads = np.tile(spreads * self.units[missing] ** 2, len(x))
        return NormalPredictive(means.reshape(len(means), -1), spreads)


@dataclass(frozen=True, eq=False)
class RowPredictive(Predictive):
    """The rows `x` are themselves what is observed, so `y` is ignored."""

    distribution: RowDistribution
    x: Array
    intervals = ()  # the scores are uncertain even when the parameters are a point

    @cached_property
    def _centred(self) -> Array:
        return self.distribution.centred(self.x)

    @property
    def expected(self) -> Array:
        return np.asarray(self._centred @ self.distribution.scores.gain)

    def log_likelihood(self, y: Array) -> Array:
        scores = self.distribution.scores
        constant = np.log(self.distribution.units * math.sqrt(2 * math.pi)).sum()
        return np.asarray(-(scores.log_determinant + scores.misfit(self._centred)) / 2 - constant)

    def draw(self, rng: np.random.Generator) -> Array:
        lacking = np.isnan(self.x).any(axis=1, keepdims=True)
        return np.where(lacking, np.nan, self.distribution.draw(len(self.x), rng))

    def table(self, prob: float) -> dict[str, Array]:
        means = self.expected
        variances = np.tile(
            self.distribution.scores.covariance.diagonal(axis1=1, axis2=2), len(self.x)
        )
        found = NormalPredictive(means.reshape(variances.shape), variances).table(prob)
        columns: dict[str, Array] = {}
        for name in ("mean", "sd", "lower", "upper"):
            label = "score" if name == "mean" else name
            columns |= by_component(label, found[name].reshape(means.shape[1:]))
        return {**columns, "log_density": self.log_density(self.x)}
