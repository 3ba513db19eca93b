"""What probabilistic PCA says about a row: its scores, its density and its missing cells."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from posterity.core.predictive import NormalPredictive, Predictive
from posterity.models.common.spectrum import by_component
from posterity.numerics.arrays import Array
from posterity.numerics.patterns import by_pattern
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint


@struct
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


@struct
class RowDistribution:
    """x = mean + units·(Wz + σε), under each draw of `mean` (S, D)."""

    mean: Array
    units: Array
    scores: Scores

    def centred(self, x: Array) -> Array:
        return np.asarray((x - self.mean[:, None]) / self.units)

    def over(self, columns: Array) -> "RowDistribution":
        """The marginal of the marked columns."""
        scores = Scores(self.scores.loadings[:, columns], self.scores.variance)
        return RowDistribution(self.mean[:, columns], self.units[columns], scores)

    def marginals(self, x: Array) -> Iterator[tuple[Array | slice, "RowDistribution", Array]]:
        """For each pattern of gaps: its rows' positions, and their seen cells' law and values."""
        if not (missing := np.isnan(x)).any():
            yield slice(None), self, x
            return
        for gaps, alike in by_pattern(missing):
            yield alike, self.over(~gaps), x[np.ix_(alike, ~gaps)]

    def averaged(self, x: Array, readout: Array | None = None) -> Array:
        """The posterior mean of z, or of readout·z, given each row's seen cells."""
        width = self.scores.loadings.shape[2] if readout is None else readout.shape[1]
        found = np.empty((len(x), width))
        for alike, marginal, seen in self.marginals(x):
            checkpoint()
            found[alike] = marginal._averaged(seen, readout)
        return found

    def _averaged(self, x: Array, readout: Array | None) -> Array:
        """The mean is linear in x, so the draws are averaged before any row is used."""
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
        given, readout = self.over(~missing).scores, loadings[:, missing]
        signal = self.centred(x)[..., ~missing] @ given.gain @ readout.mT
        means = self.mean[:, None, missing] + self.units[missing] * signal
        spreads = np.vecdot(readout @ given.covariance, readout) + variance
        spreads = np.tile(spreads * self.units[missing] ** 2, len(x))
        return NormalPredictive(means.reshape(len(means), -1), spreads)


@struct
class RowPredictive(Predictive):
    """The rows `x` are themselves what is observed, so `y` is ignored."""

    distribution: RowDistribution
    x: Array
    intervals = ()  # the scores are uncertain even when the parameters are a point

    @cached_property
    def _parts(self) -> list[tuple[Array | slice, RowDistribution, Array]]:
        """As `RowDistribution.marginals`, with the cells centred under each draw."""
        parts = self.distribution.marginals(self.x)
        return [(alike, marginal, marginal.centred(seen)) for alike, marginal, seen in parts]

    @property
    def expected(self) -> Array:
        draws, _, components = self.distribution.scores.loadings.shape
        found = np.empty((draws, len(self.x), components))
        for alike, marginal, centred in self._parts:
            found[:, alike] = centred @ marginal.scores.gain
        return found

    def log_likelihood(self, y: Array) -> Array:
        found = np.empty((len(self.distribution.mean), len(self.x)))
        for alike, marginal, centred in self._parts:
            misfit = marginal.scores.log_determinant + marginal.scores.misfit(centred)
            found[:, alike] = -misfit / 2 - np.log(marginal.units * math.sqrt(2 * math.pi)).sum()
        return found

    def draw(self, rng: np.random.Generator) -> Array:
        """New rows with the same gaps."""
        return np.where(np.isnan(self.x), np.nan, self.distribution.draw(len(self.x), rng))

    def table(self, prob: float) -> dict[str, Array]:
        means = self.expected
        variances = np.empty(means.shape)
        for alike, marginal, _ in self._parts:
            variances[:, alike] = marginal.scores.covariance.diagonal(axis1=1, axis2=2)[:, None]
        flat = len(means), means[0].size
        found = NormalPredictive(means.reshape(flat), variances.reshape(flat)).table(prob)
        columns: dict[str, Array] = {}
        for name in ("mean", "sd", "lower", "upper"):
            label = "score" if name == "mean" else name
            columns |= by_component(label, found[name].reshape(means.shape[1:]))
        return {**columns, "log_density": self.log_density(self.x)}
