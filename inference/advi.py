"""Variational inference with a Gaussian, on fixed base draws (deterministic ADVI)."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from posterity.core.checks import Check
from posterity.core.posterior import Posterior
from posterity.core.spec import one_of, whole_number
from posterity.densities.density import Density
from posterity.densities.mode import Mode
from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.collapsing import on_marginal
from posterity.inference.diagnostics.reweighting import CheckedGaussian, entropy_of, matched_normals
from posterity.inference.limits.memory import refuse_past
from posterity.inference.optimise.minibatches import batches
from posterity.inference.optimise.modes import find_modes, with_search_limit
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.problems.problem import Engine, Problem
from posterity.system.progress import Progress

_LEAST_BASE_PAIRS = 250
_BASE_PAIRS_PER_DIMENSION = 10
_MOST_PARAMETERS = 2000  # the base draws are then 640 MB
_RESTARTS = 4
_CONVERGED_GRADIENT = 0.02  # in the fitted Gaussian's own sds
_NOISY_GRADIENT = 0.1
_NOISY_PAIRS = 8


@dataclass(frozen=True)
class ADVI(Engine):
    """The Gaussian that maximises the ELBO, started from the Laplace fit.

    With `rank="diagonal"` it is uncorrelated in the model's unconstrained parameters.
    With `stochastic`, it takes ten noisy steps for each of its `iterations`, each on fresh draws
    and, if `batch` is given, on that many rows.
    """

    rank: Literal["full", "diagonal"] = "full"
    iterations: int = 200
    stochastic: bool = False
    batch: int | None = None
    name = "advi"
    approximate = True

    def __post_init__(self) -> None:
        one_of("rank", self.rank, "full", "diagonal")
        whole_number("iterations", self.iterations)
        if self.batch is not None:
            whole_number("batch", self.batch)
            object.__setattr__(self, "stochastic", True)

    @on_marginal
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        best = self.maximise(problem.density, rng)
        advice = "The ELBO was still rising. Raise ADVI's iterations, or use method 'nuts'."
        check = Check.at_most("ELBO gradient", best.gradient, self._converged, advice)
        checked = CheckedGaussian(problem, best.gaussian, best.modes, rng)
        found = checked.posterior(self.name, check, checked.elbo, draws, rng)
        found = with_search_limit(found, problem.density)
        return replace(found, records={**found.records, "elbo_terms": checked.elbo_terms()})

    @property
    def _converged(self) -> float:
        return _NOISY_GRADIENT if self.stochastic else _CONVERGED_GRADIENT

    def _noisy_steps(
        self, family: "_Family", density: Density, rng: np.random.Generator
    ) -> "_Family":
        """Gradient steps at a falling rate, with the second half averaged."""
        stream, per_epoch = batches(density, self.batch, rng) if self.batch else (None, 1)
        half = (
            math.ceil(5 * self.iterations / per_epoch) * per_epoch
        )  # whole epochs, for less noise
        rate = min(0.1, 1 / per_epoch, 2 / density.size)
        settings, total = family.origin, family.origin
        for step in range(2 * half):
            base = rng.standard_normal((_NOISY_PAIRS, density.size))
            base = np.vstack([base, -base])
            points = family.at_settings(settings).gaussian.place(base)
            if stream is None:
                gradients = density.values_and_gradients(points)[1]
            else:
                gradients = density.on_batch(points, next(stream))
            change = rate * (1 - step / (2 * half)) * family.slopes(settings, base, gradients)
            if np.isfinite(change).all():
                settings = settings + np.clip(change, -1, 1)
            if step >= half:
                total = total + settings
        return family.at_settings(total / half)

    def maximise(self, density: Density, rng: np.random.Generator) -> "_Optimum":
        refuse_past(_MOST_PARAMETERS, density, "ADVI")
        modes = find_modes(density, rng)
        family = _Family.at(modes[0].laplace, self.rank == "diagonal")
        pairs = max(_LEAST_BASE_PAIRS, _BASE_PAIRS_PER_DIMENSION * density.size)
        half = matched_normals(pairs, density.size, rng) * math.sqrt(pairs / (pairs - 1))
        base = np.vstack([half, -half])
        with Progress("Maximising the ELBO"):
            for _ in range(_RESTARTS):  # each in coordinates whitened by the last fit
                if self.stochastic:
                    family = self._noisy_steps(family, density, rng)
                else:
                    family = family.optimised(density, base, self.iterations)
                cost, gradient = family.cost(family.origin, density, base)
                if np.abs(gradient).max() <= self._converged:
                    break
        elbo = entropy_of(family.gaussian) - cost
        return _Optimum(family.gaussian, modes, elbo, float(np.abs(gradient).max()))


@struct
class _Optimum:
    gaussian: DensePreconditioner
    modes: list[Mode]
    elbo: float
    """A little too high, since it is measured on the draws that it was optimised on."""
    gradient: float


@struct
class _Family:
    """Gaussians near one: the mean moves along `directions`, and the axes by a triangle L."""

    gaussian: DensePreconditioner
    directions: Array
    diagonal: bool

    @classmethod
    def at(cls, laplace: DensePreconditioner, diagonal: bool) -> "_Family":
        if not diagonal:
            return cls(laplace, laplace.axes, diagonal)
        # A rotation would change the family, so only the mean's steps are whitened.
        size = len(laplace.shift)
        whitener = DensePreconditioner(np.zeros(size), laplace.axes).locate(np.eye(size))
        sds = 1 / np.linalg.norm(whitener, axis=1)
        return cls(DensePreconditioner(laplace.shift, np.diag(sds)), laplace.axes, diagonal)

    @property
    def _free(self) -> tuple[Array, ...]:
        size = len(self.directions)
        return np.diag_indices(size) if self.diagonal else np.tril_indices(size)

    @property
    def origin(self) -> Array:
        return np.zeros(len(self.directions) + len(self._free[0]))

    def _unpack(self, settings: Array) -> tuple[DensePreconditioner, Array]:
        size = len(self.directions)
        triangle = np.zeros((size, size))
        triangle[self._free] = settings[size:]
        np.fill_diagonal(triangle, np.exp(np.diag(triangle)))
        mean = self.gaussian.shift + self.directions @ settings[:size]
        return DensePreconditioner(mean, self.gaussian.axes @ triangle), np.diag(triangle)

    def cost(self, settings: Array, density: Density, base: Array) -> tuple[float, Array]:
        """Minus the ELBO, up to a constant, and its gradient."""
        gaussian, diagonal = self._unpack(settings)
        values, gradients = density.values_and_gradients(gaussian.place(base))
        elbo = float(values.mean() + np.log(diagonal).sum())
        return -elbo, -self.slopes(settings, base, gradients)

    def slopes(self, settings: Array, base: Array, gradients: Array) -> Array:
        """The gradient of the ELBO, given the density's gradients where the base draws land."""
        by_triangle = self.gaussian.pull_back(gradients).T @ base / len(base)
        np.fill_diagonal(by_triangle, np.diag(by_triangle) * self._unpack(settings)[1] + 1)
        return np.concatenate([gradients.mean(axis=0) @ self.directions, by_triangle[self._free]])

    def optimised(self, density: Density, base: Array, iterations: int) -> "_Family":
        from scipy.optimize import minimize

        first = self.cost(self.origin, density, base)[0]
        if not math.isfinite(first):  # too wide for the density to be evaluated
            narrow = DensePreconditioner(self.gaussian.shift, self.gaussian.axes / 10)
            return _Family(narrow, self.directions / 10, self.diagonal)

        def cost(settings: Array) -> tuple[float, Array]:
            value, gradient = self.cost(settings, density, base)
            if not math.isfinite(value + gradient.sum()):  # the line search needs a finite refusal
                return 1e3, np.zeros_like(settings)
            return value - first, gradient

        options = {"maxiter": iterations, "gtol": 1e-3, "ftol": 1e-12}
        found = minimize(cost, self.origin, jac=True, method="L-BFGS-B", options=options)
        return self.at_settings(found.x)

    def at_settings(self, settings: Array) -> "_Family":
        gaussian = self._unpack(settings)[0]
        return _Family(gaussian, self.directions if self.diagonal else gaussian.axes, self.diagonal)
