"""Faster routes to the dense solver's numbers, for a single RBF or Matérn kernel."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.densities.tuned import CompiledLikelihood, Likelihood
from posterity.kernels import RBF, Matern32, Matern52
from posterity.models.gaussian_process import compiled, low_rank
from posterity.models.gaussian_process.dense import JITTER, DenseSolver
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.models.gaussian_process.surface import Surface
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import upper_cholesky_in_place
from posterity.numerics.threads import checkpoint

_COMPILED_ORDERS: dict[type, float] = {RBF: math.inf, Matern32: 1.5, Matern52: 2.5}
_MOST_COMPILED_ROWS = 250  # beyond, LAPACK wins despite Python's overhead
_MANY_ROWS = 120  # a factorisation then costs more than a call of Python
_MOST_LOW_RANK_INPUTS = 2
_FEW_ROWS = 80  # with fewer, a compiled factorisation beats a series and its calls back to Python
_MOST_UNSERVED = 0.5


class OneKernelSolver(DenseSolver):
    @staticmethod
    def serves(hyper: Hyperparameters) -> bool:
        return len(hyper.leaves) == 1 and type(hyper.leaves[0]) in _COMPILED_ORDERS

    @cached_property
    def _x(self) -> Array:
        return self.data.x[:, self.hyper.columns[0]]

    @cached_property
    def _known(self) -> Array:
        """The lengthscales, the amplitude and the noise, each NaN if it is the next value in θ."""
        noise, (own,) = self.hyper.noise, self.hyper.values(np.full(self.hyper.size, np.nan))
        return np.hstack([own["lengthscale"], own["amplitude"], noise.known_sd])

    def _settings(self, thetas: Array) -> tuple[Array, Array, Array]:
        """The lengthscales, the kernel's variance, and that of the noise with the jitter."""
        full = np.tile(self._known, (*thetas.shape[:-1], 1))
        full[..., np.isnan(self._known)] = thetas
        variances, noises = full[..., -2] ** 2, full[..., -1] ** 2
        return full[..., :-2], variances, noises + JITTER * self.order * variances

    def likelihood(self) -> Likelihood:
        found, rows, shared = super().likelihood(), self.order, len(self._known) == 3
        if rows <= _MOST_COMPILED_ROWS:
            settings = self._compiled_settings
            kernel = CompiledLikelihood(compiled.evidence, self._x, self.centred, settings)
            found = replace(found, compiled_form=lambda: kernel)
        if shared:
            return replace(found, shortcut=self._from_surface, near=self._near)
        return replace(found, values=self._compiled_values) if rows >= _MANY_ROWS else found

    # Through a low rank

    @cached_property
    def _may_have_low_rank(self) -> bool:
        few = self._x.shape[1] <= _MOST_LOW_RANK_INPUTS
        return type(self.hyper.leaves[0]) is RBF and few and self.order >= low_rank.LEAST_ROWS

    def _in_lengthscales(self, lengthscales: Array | float) -> Array:
        return np.asarray((self._x - self._x.mean(axis=0)) / lengthscales)

    def _low_rank(self, theta: Array) -> low_rank.LowRank | None:
        if not self._may_have_low_rank:
            return None
        lengthscales, variance, noise = self._settings(theta)
        z = self._in_lengthscales(lengthscales)
        return low_rank.LowRank.of(z, float(variance), float(noise), self.centred)

    def value(self, theta: Array) -> float:
        found = self._low_rank(theta)
        return super().value(theta) if found is None else found.value

    def value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        if (found := self._low_rank(theta)) is None:
            return super().value_and_gradient(theta)
        by_inputs, by_log_amplitude, by_noise = found.slopes()
        (own,) = self.hyper.values(theta)
        by_log_lengths = by_inputs.reshape(len(own["lengthscale"]), -1).sum(axis=1)
        by_log_amplitude += 2 * JITTER * self.order * own["amplitude"] ** 2 * by_noise
        by_leaf = {
            "lengthscale": by_log_lengths / own["lengthscale"],
            "amplitude": by_log_amplitude / own["amplitude"],
        }
        return found.value, self.hyper.gradient(theta, [by_leaf], by_noise)

    # Through a series, where there is one lengthscale

    @cached_property
    def _surface(self) -> Surface:
        return Surface(self._equivalent, self.centred)

    def _equivalent(self, lengthscale: float) -> tuple[Array, Array]:
        if self._may_have_low_rank:
            root = low_rank.factor(self._in_lengthscales(lengthscale))
            if root is not None:
                upper = np.linalg.qr(np.vstack([self.centred, root]).T, mode="r")
                return upper[:, 0], upper[:, 1:] @ upper[:, 1:].T
        (matrix,) = self._parts([{"lengthscale": lengthscale, "amplitude": 1.0}])
        return self.centred, self._pairs[0].spread(matrix)

    def _from_surface(self, thetas: Array) -> Array:
        lengthscales, variances, noises = self._settings(thetas)
        return self._surface.values(lengthscales[:, 0], variances, noises / variances)

    def _near(self, thetas: Array) -> Likelihood | None:
        if self.order < _FEW_ROWS or np.isnan(self._from_surface(thetas)).mean() > _MOST_UNSERVED:
            return None
        from posterity.models.gaussian_process import compiled_surface

        return compiled_surface.likelihood(
            self._surface, self.order, self._compiled_settings, self.value_and_gradient
        ).alone()

    # Through compiled loops

    @cached_property
    def _compiled_settings(self) -> Array:
        order = _COMPILED_ORDERS[type(self.hyper.leaves[0])]
        return np.hstack([order, JITTER, self._known])

    def _compiled_values(self, thetas: Array) -> Array:
        from posterity.numerics.jit import compiled_once  # numba is slow to import

        fill, settings = compiled_once(compiled.bordered), self._compiled_settings
        columns, count = np.ascontiguousarray(self._x.T), self.order
        matrix, values = np.empty((count + 1, count + 1)), np.full(len(thetas), -np.inf)
        for row, theta in enumerate(np.ascontiguousarray(thetas)):
            checkpoint()
            with suppress(np.linalg.LinAlgError):
                if (found := self._low_rank(theta)) is not None:
                    values[row] = found.value
                    continue
                fill(theta, columns, self.centred, settings, matrix)
                upper_cholesky_in_place(matrix)
                whitened = matrix[:-1, -1]
                log_det = np.log(2 * math.pi * matrix.diagonal()[:-1] ** 2).sum()
                values[row] = -(whitened @ whitened + log_det) / 2
        return values
