"""A Gaussian process as linear regression on a Hilbert-space basis (Solin and Särkkä).

On a box, the function is Σ wⱼ·φⱼ(x) with sines φⱼ, and wⱼ ~ N(0, spectral density at their
frequency). After one pass for the sufficient statistics, no cost depends on N.
"""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.kernels.base import Values
from posterity.kernels.pairs import Terms
from posterity.kernels.stationary import Spectral
from posterity.models.gaussian_process.dense import covariance, variances
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import cholesky_in_place, invert_in_place, solve_lower
from posterity.numerics.statistics import Statistics
from posterity.numerics.threads import blocks, parallel_map

MOST_FUNCTIONS = 2500
_ROWS_PER_BLOCK = 8192
_LARGEST_OMITTED_SHARE = 0.05
_LARGEST_REFLECTION = 0.05
_LARGEST_RESIDUAL_Z = 5.0
_WIDER = 4  # how much further the check of resolution looks


class BasisSolver(Solver):
    """`box` holds each input's lowest and highest value, and `counts` its number of sines."""

    def __init__(
        self, hyper: Hyperparameters, data: Data, mean: float, box: Array, counts: tuple[int, ...]
    ) -> None:
        super().__init__(hyper, data, mean)
        self._low, self._high = box.T
        self._counts = counts
        self._leaves = [leaf for leaf in hyper.leaves if isinstance(leaf, Spectral)]
        self._frequencies = self._grid(counts)

    @property
    def order(self) -> int:
        return len(self._frequencies)

    @property
    def description(self) -> str:
        return f"on a basis of {' × '.join(map(str, self._counts))}"

    def _grid(self, counts: tuple[int, ...]) -> Array:
        steps = np.indices(counts).reshape(len(counts), -1).T + 1
        return np.asarray(steps * math.pi / (self._high - self._low))

    def features(self, x: Array) -> Array:
        """(R, M)"""
        product = np.ones((len(x), 1))
        for column, low, high, count in zip(x.T, self._low, self._high, self._counts, strict=True):
            angles = np.outer((column - low) * math.pi / (high - low), np.arange(1, count + 1))
            sines = np.sin(angles) * math.sqrt(2 / (high - low))
            width = product.shape[1] * count
            product = (product[:, :, None] * sines[:, None, :]).reshape(len(x), width)
        return product

    @cached_property
    def products(self) -> tuple[Array, Array, Array]:
        """ΦᵀΦ, Φᵀy, and a few rows with the cross products of [Φ y]."""
        data = self.data
        if "basis" not in data.known_statistics:
            parts = parallel_map(
                lambda rows: Statistics.of(self.features(data.x[rows]), data.y[rows] - self.mean),
                blocks(data.count, _ROWS_PER_BLOCK),
            )
            data.known_statistics["basis"] = reduce(Statistics.merge, parts)
        rows = data.known_statistics["basis"].stand_in_rows
        return rows[:, :-1].T @ rows[:, :-1], rows[:, -1] @ rows[:, :-1], rows

    def spectra(
        self, values: list[Values], frequencies: Array | None = None
    ) -> list[tuple[Array, Array]]:
        """For each leaf, the weights' prior variances and their log derivatives by lengthscale."""
        frequencies = self._frequencies if frequencies is None else frequencies
        spectra = []
        for leaf, own in zip(self._leaves, values, strict=True):
            ell = np.full(len(self._counts), own["lengthscale"])
            log_density, slope = leaf.log_spectrum(frequencies**2 @ ell**2, len(ell))
            density = own["amplitude"] ** 2 * ell.prod() * np.exp(np.maximum(log_density, -200))
            slopes = 1 / ell + 2 * np.reshape(slope, (-1, 1)) * ell * frequencies**2
            spectra.append((density, slopes.sum(axis=1) if leaf.shared else slopes))
        return spectra

    def condition(self, theta: Array) -> "_Conditioned":
        return _Conditioned(self, theta)

    def value(self, theta: Array) -> float:
        return self.condition(theta).log_evidence

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        given = self.condition(theta)
        inverse = given.root.copy()
        invert_in_place(inverse)
        by_variance = (given.standard**2 + np.diag(inverse) - 1) / 2 / given.sds**2
        by_leaf: list[Values] = []
        for own, (density, slopes) in zip(self.hyper.values(theta), given.spectra, strict=True):
            by_log = by_variance * density
            by_amplitude = 2 * by_log.sum() / own["amplitude"]
            by_leaf.append({"lengthscale": by_log @ slopes, "amplitude": by_amplitude})
        spare = self.data.count - self.order + np.trace(inverse)
        by_noise = (given.squares / given.noise - spare) / (2 * given.noise)
        return given.log_evidence, self.hyper.gradient(theta, by_leaf, by_noise)

    def _reflection(self, x: Array, thetas: Array) -> Array:
        """The box's walls act as mirrors. This is each row's correlation with its own image."""
        gaps = 2 * np.maximum(np.minimum(x - self._low, self._high - x), 0)
        offsets = (gaps[:, :, None] * np.eye(x.shape[1])).reshape(-1, x.shape[1])
        hyper, origin = self.hyper, np.zeros((1, x.shape[1]))
        values = hyper.values(np.median(thetas, axis=0))
        shared = covariance(hyper, values, origin, offsets, hyper.terms)
        return np.asarray(
            (shared / variances(hyper, values, origin, hyper.terms)).reshape(x.shape).max(axis=1)
        )

    def guard(self, x: Array, thetas: Array) -> None:
        if (far := self._reflection(x, thetas) > 2 * _LARGEST_REFLECTION).any():
            raise InputError(
                f"The input {x[far][0].round(6).tolist()} is too near the edge of the basis. "
                "Fit again with a larger boundary=, and a basis larger in proportion."
            )

    def checks(self, thetas: Array) -> tuple[Check, ...]:
        x, theta = self.data.x, np.median(thetas, axis=0)
        corners = np.array([x.min(axis=0), x.max(axis=0)])
        larger = "The basis is too coarse for these data. Fit again with twice the basis."
        wider = (
            "The lengthscale is long beside the box. Fit again with a larger boundary and basis."
        )
        omitted, pattern = self._omitted(theta, corners), self._residual_z(theta)
        reflection = self._reflection(corners, thetas).max()
        return (
            Check.at_most("detail beyond the basis", omitted, _LARGEST_OMITTED_SHARE, larger),
            Check.at_most("pattern in the residuals", pattern, _LARGEST_RESIDUAL_Z, larger),
            Check.at_most("reflection from the box", reflection, _LARGEST_REFLECTION, wider),
        )

    def _omitted(self, theta: Array, corners: Array) -> float:
        """The share of the fit's degrees of freedom that lies at frequencies beyond the basis."""
        frequencies = self._grid(tuple(_WIDER * count for count in self._counts))
        density = sum(own for own, _ in self.spectra(self.hyper.values(theta), frequencies))
        volume = np.maximum(np.ptp(corners, axis=0), (self._high - self._low) / 100).prod()
        signal = density * self.data.count / volume / self.hyper.noise_variance(theta)
        beyond = (frequencies > self._frequencies.max(axis=0) * (1 + 1e-9)).any(axis=1)
        freedom = np.asarray(signal / (1 + signal))
        return float(freedom[beyond].sum() / freedom.sum())

    def _residual_z(self, theta: Array) -> float:
        """A z score for autocorrelated residuals, which show detail that the basis misses."""
        from scipy.spatial import KDTree

        given, x = self.condition(theta), self.data.x
        fitted = [
            self.features(x[rows]) @ given.weights for rows in blocks(len(x), _ROWS_PER_BLOCK)
        ]
        places, where = np.unique(
            (x - self._low) / (self._high - self._low), axis=0, return_inverse=True
        )
        if len(places) < 2:
            return 0.0
        residuals = np.bincount(where, self.data.y - self.mean - np.concatenate(fitted))
        products = residuals * residuals[KDTree(places).query(places, 2)[1][:, 1]]
        return float(products.sum() / np.sqrt(2 * (products**2).sum()))

    def observe(self, kernels: list[Any], noise_sd: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        density = sum(kernel.power_spectral_density(self._frequencies) for kernel in kernels)
        scaled = pm.Data("basis", self.features(self.data.x)) * pt.sqrt(density + 1e-200)
        self._observe_features(scaled, noise_sd)


class _Conditioned(Conditioned):
    """The weights over their prior sds have precision I + sds·ΦᵀΦ·sds/σ² = root·rootᵀ."""

    def __init__(self, solver: BasisSolver, theta: Array) -> None:
        self._solver = solver
        gram, moment, rows = solver.products
        self.noise = solver.hyper.noise_variance(theta)
        self.spectra = solver.spectra(solver.hyper.values(theta))
        self.sds = np.sqrt(sum(density for density, _ in self.spectra))
        self.root = gram * np.outer(self.sds, self.sds / self.noise)
        self.root.reshape(-1)[:: len(gram) + 1] += 1
        cholesky_in_place(self.root)
        half = solve_lower(self.root, self.sds * moment / self.noise)
        self.standard = solve_lower(self.root, half, transposed=True)
        self.weights = self.sds * self.standard
        self.squares = float(((rows @ np.append(self.weights, -1)) ** 2).sum())
        deviance = self.squares / self.noise + self.standard @ self.standard
        deviance += solver.data.count * np.log(2 * math.pi * self.noise)
        self.log_evidence = float(-deviance / 2 - np.log(np.diag(self.root)).sum())

    def marginal(self, x: Array, terms: Terms | None = None) -> tuple[Array, Array]:
        # A part's weights are a share of the total weights, plus what the total does not tell.
        own = sum(self.spectra[i][0] for (i,) in terms or self._solver.hyper.terms)
        share = own / self.sds**2
        mean, variance = np.empty(len(x)), np.empty(len(x))
        for rows in blocks(len(x), _ROWS_PER_BLOCK):
            features = self._solver.features(x[rows])
            mean[rows] = features @ (share * self.weights)
            projected = solve_lower(self.root, (features * share * self.sds).T)
            variance[rows] = (projected**2).sum(axis=0) + features**2 @ np.maximum(
                own * (1 - share), 0
            )
        return mean, variance

    def sums(self, x: Array, factors: Any) -> tuple[Array, Array]:
        features = np.zeros((factors.shape[0], len(self.weights)))
        for rows in blocks(len(x), _ROWS_PER_BLOCK):
            features += factors[:, rows] @ self._solver.features(x[rows])
        projected = solve_lower(self.root, (features * self.sds).T)
        return features @ self.weights, projected.T @ projected

    def leave_one_out(self) -> tuple[Array, Array]:
        data = self._solver.data
        mean, variance = self.marginal(data.x)
        kept = 1 - variance / self.noise
        return (data.y - self._solver.mean - mean) / kept, self.noise / kept
