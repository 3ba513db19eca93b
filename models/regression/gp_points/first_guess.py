"""Where to start a `gp()` term's settings: the best of some guesses, on the working response.

The evidence can peak at a short lengthscale and at a long one, and no local search sees both.
"""

import numpy as np

from posterity.core.data import Data
from posterity.models.common.kernel_settings import guess
from posterity.models.regression.family import Family
from posterity.models.regression.gaussian_terms.gp import GP
from posterity.numerics.arrays import Array

_ROWS, _PATCHES = 200, 2
_SHARES, _FURTHER_PER_LEAF = np.linspace(0.1, 0.9, 7), 8
_NOISE_RATIOS = np.geomspace(1e-4, 1e2, 19)
_MOST_GUESSED_ROWS = 5000


def first_guess(
    term: GP, family: Family, data: Data, rng: np.random.Generator
) -> tuple[Array, Array]:
    """θ, and each row's information."""
    covariance, x, rows = term.covariance, term.fitted_points(data), data.rows
    y, precision = family.working_response(rows)
    fixed = np.column_stack([np.ones(len(x)), rows.x - rows.x.mean(axis=0)])
    fixed /= np.where(sizes := np.linalg.norm(fixed, axis=0), sizes, 1)
    y = y.reshape(len(x), -1) - rows.offset[:, None]  # a column for each predictor
    y = y - fixed @ np.linalg.lstsq(fixed, y)[0]
    scale = 1.0 if term.spec.parameter else float(y.std()) or 1.0

    kernel, slots, some = covariance.kernel, covariance.slots, rng.permutation(len(x))
    leaves, own = len(kernel.leaves), some[:_MOST_GUESSED_ROWS]
    plans = [*np.outer(_SHARES, np.ones(leaves))]
    plans += [*rng.uniform(size=(_FURTHER_PER_LEAF * (leaves - 1), leaves))]
    chief = y[own] @ np.linalg.eigh(y.T @ y)[1][:, -1]
    guesses = [guess(kernel, covariance.layout, slots, x[own], chief, scale, p) for p in plans]
    priors = [prior for slot in slots for prior in slot.priors]
    typical = np.array([p if isinstance(p, float) else p.typical[0] for p in priors])
    is_known = np.array([isinstance(p, float) for p in priors])
    thetas = np.vstack([np.where(is_known, typical, guesses), typical])
    if term.spec.parameter:
        return thetas[len(_SHARES) // 2], np.ones(len(x))

    # Rows from all over show what is broad, and patches of neighbours show what is fine.
    spread, centres = (
        x / np.where(sds := x.std(axis=0), sds, 1),
        some[: _PATCHES * (len(x) > _ROWS)],
    )
    patches = (np.argsort(((spread - spread[at]) ** 2).sum(axis=1)) for at in centres)
    samples = [each[:_ROWS] for each in (some, *patches)]

    def score(theta: Array) -> Array:
        each = (
            (p, value) for p, value in zip(priors, theta, strict=True) if not isinstance(p, float)
        )
        prior = sum(p.log_density(value) + np.log(value) for p, value in each)
        matrices = ((covariance.average(theta[None], x[at], x[at]), y[at]) for at in samples)
        return np.asarray(prior + sum(_evidence(*each) for each in matrices))

    scores = np.array(list(map(score, thetas)))
    best, ratio = np.unravel_index(np.nan_to_num(scores, nan=-np.inf).argmax(), scores.shape)
    noise = scale**2 * _NOISE_RATIOS[ratio] / (1 + _NOISE_RATIOS[ratio])
    return thetas[best], np.full(len(x), 1 / noise) if family.parameters.has_noise else precision


def _evidence(matrix: Array, y: Array) -> Array:
    """For each ratio of the noise's variance to the function's, with their sum at its best."""
    values, vectors = np.linalg.eigh(matrix / matrix.diagonal().mean())
    variances = values.clip(0) + _NOISE_RATIOS[:, None]
    misfit = (((y.T @ vectors) ** 2).sum(axis=0) / variances).sum(axis=1)
    each = np.log(variances).sum(axis=1) + len(y) * np.log(misfit + 1e-300)
    return np.asarray(-y.shape[1] * each / 2)
