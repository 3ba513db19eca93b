"""Probabilistic PCA's density. Complete rows enter by their covariance, whatever their number."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import linalg

from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Block, Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.pca.coordinates import PCACoordinates
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import Gamma, Normal
from posterity.priors.base import ScalarPrior


def _kernel(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """In the sample's eigenbasis the covariance is C = LLᵀ + σ²I, and M = LᵀL + σ²I.

    The rows of `x` are the eigenvectors over the units, then the eigenvalues. `y` is the mean.
    """
    count, components, squared = settings[0], int(settings[1]), settings[2] > 0
    size, inferred = len(y), settings[3] == 0
    sd = theta[-1] if inferred else settings[3]
    variance = sd * sd
    lower, at = np.zeros((size, components)), size + components
    for i in range(size):
        if i < components:
            lower[i, i] = math.sqrt(theta[size + i]) if squared else theta[size + i]
        for j in range(min(i, components)):
            lower[i, j] = theta[at]
            at += 1

    inverse = np.zeros((components, components))  # M, then M⁻¹ by sweeping each pivot
    for j in range(components):
        inverse[j, j] = variance
        for k in range(components):
            for i in range(size):
                inverse[j, k] += lower[i, j] * lower[i, k]
    log_determinant = (size - components) * math.log(variance)
    for j in range(components):
        pivot = inverse[j, j]
        log_determinant += math.log(pivot)
        inverse[j, j] = 1.0
        for k in range(components):
            inverse[j, k] /= pivot
        for i in range(components):
            if i != j:
                factor, inverse[i, j] = inverse[i, j], 0.0
                for k in range(components):
                    inverse[i, k] -= factor * inverse[j, k]
    gain = np.zeros((size, components))  # C⁻¹L = LM⁻¹
    for i in range(size):
        for j in range(components):
            for k in range(components):
                gain[i, j] += lower[i, k] * inverse[k, j]

    # Below are the parts of tr(C⁻¹S), of C⁻¹SC⁻¹L and of tr(C⁻¹SC⁻¹) − tr(C⁻¹).
    misfit, by_lower = 0.0, np.zeros((size, components))
    by_variance = (components - size) / variance
    # The K large eigenvalues and the mean's offset go through explicit residuals, because
    # subtracting the explained variance from the total would lose the noise to rounding.
    residual, score, score_gap = np.empty(size), np.empty(components), np.empty(components)
    for part in range(components + 1):
        for i in range(size):
            residual[i] = math.sqrt(x[size, i]) if i == part < components else 0.0
            if part == components:
                for j in range(size):
                    residual[i] += x[i, j] * (y[j] - theta[j])
        for j in range(components):
            score[j] = 0.0
            for i in range(size):
                score[j] += gain[i, j] * residual[i]
            misfit += score[j] * score[j]
        for i in range(size):
            for j in range(components):
                residual[i] -= lower[i, j] * score[j]
            misfit += residual[i] * residual[i] / variance
        for j in range(components):  # Lᵀ·residual/σ² equals the score, but for rounding
            score_gap[j] = score[j]
            for i in range(size):
                score_gap[j] -= lower[i, j] * residual[i] / variance
        for i in range(size):
            by_residual = residual[i] / variance
            for j in range(components):
                by_residual += gain[i, j] * score_gap[j]
            by_variance += by_residual * by_residual
            for j in range(components):
                by_lower[i, j] += by_residual * score[j]
            if part == components:
                for j in range(size):
                    gradient[j] += count * by_residual * x[i, j]

    scatter = np.zeros((components, components))
    for i in range(components, size):
        weight, unexplained = x[size, i] / variance, 1.0
        for j in range(components):
            unexplained -= lower[i, j] * gain[i, j]
            by_lower[i, j] += weight * gain[i, j]
            for k in range(components):
                scatter[j, k] += weight * gain[i, j] * gain[i, k]
        misfit += weight * unexplained
        by_variance += weight * unexplained / variance

    at = size + components
    for i in range(size):
        for j in range(min(i + 1, components)):
            slope = by_lower[i, j] - gain[i, j]
            for k in range(components):
                slope -= lower[i, k] * scatter[k, j]
            if i == j:
                by_variance -= scatter[j, j] + inverse[j, j]
                gradient[size + j] += count * (slope / (2 * lower[j, j]) if squared else slope)
            else:
                gradient[at] += count * slope
                at += 1
    if inferred:
        gradient[-1] += count * sd * by_variance
    return float(settings[4] - count / 2 * (log_determinant + misfit))


def complete_likelihood(c: PCACoordinates, squared: bool) -> Likelihood:
    known_sd = 0.0 if c.noise.prior else c.noise.known_sd
    settings = np.array([c.count, c.components, squared, known_sd, log_constant(c)])
    rows = np.vstack([c.axes.T / c.units, c.eigenvalues])
    return CompiledLikelihood(_kernel, rows, c.mean, settings).alone()


def log_constant(coordinates: PCACoordinates) -> float:
    """The part of the log-likelihood that no parameter changes."""
    return float(-coordinates.count * np.log(coordinates.units * math.sqrt(2 * math.pi)).sum())


def diagonal_priors(loadings: Normal, components: int) -> list[Gamma]:
    """s²·χ²(K − j)"""
    return [Gamma((components - j) / 2, 0.5 / loadings.sd**2) for j in range(components)]


@struct
class _RotationFree(TunedDensity):
    """The χ² priors hold the Jacobian from W to L, which a mode in W must leave out."""

    plain: Callable[[], Density] | None = None

    def without_jacobian(self) -> Density:
        return self if self.plain is None else self.plain()


def density(
    coordinates: PCACoordinates,
    likelihood: Callable[[PCACoordinates, bool], Likelihood],
    means: Sequence[ScalarPrior],
    loadings: Normal,
    definition: Callable[[], Any],
    jacobian: bool = True,
) -> Density:
    """Without `jacobian`, θ holds L's diagonal itself, under the prior of any entry of W."""
    c, cells = coordinates, len(coordinates.below[0])
    diagonal = diagonal_priors(loadings, c.components) if jacobian else [loadings] * c.components
    space = Space(
        Block("mean", means, (len(means),)),
        Block("squared_diagonal", diagonal, (c.components,)),
        Block("below_diagonal", [loadings] * cells, (cells,)),
        *c.noise.blocks,
    )

    def derive(free: Parameters) -> Parameters:
        held, below = free["squared_diagonal"], free["below_diagonal"]
        if not jacobian:
            return c.parameters(free["mean"], c.lower(held, below), free.get("noise_sd", held))
        # A proposal far in the tails may overflow. It has no weight, but must not stop the SVD.
        return {"loadings": c.loadings(np.nan_to_num(c.lower(np.sqrt(held), below), posinf=0))}

    return _RotationFree(
        space,
        likelihood(c, jacobian),
        lambda rng: _starts(c, space, jacobian),
        derive,
        definition,
        normalised=c.noise.proper and all(prior.proper for prior in means),
        jacobian=jacobian,
        plain=(lambda: density(c, likelihood, means, loadings, definition, False))
        if jacobian
        else None,
    )


def _starts(c: PCACoordinates, space: Space, squared: bool) -> list[DensePreconditioner]:
    """A start at each maximum of the likelihood, scaled by rough standard errors."""
    variance = c.best_noise_variance
    if c.noise.prior is not None and c.noise.prior.terms.inverse:  # the data may leave no noise
        variance = max(variance, c.noise.prior.typical[0] ** 2 / c.count)
    spreads = np.pad(c.best_squares, (0, len(c.mean) - c.components)) + variance
    errors = np.sqrt(spreads / c.count)
    diagonal = np.sqrt(np.maximum(c.best_squares, spreads[: c.components] / math.sqrt(c.count)))
    widths = errors[: c.components] / math.sqrt(2)
    theta = [c.mean, diagonal**2 if squared else diagonal, np.zeros(len(c.below[0]))]
    steps = [2 * diagonal * widths if squared else widths, errors[c.below[0]]]
    if c.noise.prior is not None:
        theta.append(np.sqrt([variance]))
        steps.append(theta[-1] / math.sqrt(2 * c.count * (len(c.mean) - c.components)))
    axes = linalg.block_diag(c.units[:, None] * c.axes * errors, np.diag(np.concatenate(steps)))
    starts = [space.start(np.concatenate(theta), axes)]
    for mean, loadings, sd in c.rivals:
        at = c.parameters(mean[None], (c.axes.T @ loadings)[None], np.array([sd]))
        held = np.maximum(at["squared_diagonal"][0], widths**2)
        theta = [mean, held if squared else np.sqrt(held), at["below_diagonal"][0]]
        starts.append(space.start(np.concatenate([*theta, [sd] * len(c.noise.blocks)]), axes))
    return starts
