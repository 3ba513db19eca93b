"""Give the draws of a fit with sampling weights the spread that the survey's design implies.

The weighted likelihood peaks at the right place, but its curvature H is not the precision of that
peak. With J for the covariance of its score and P for the prior's precision, the peak's error has
the covariance (H + P)⁻¹(J + P)(H + P)⁻¹, which under a weak prior is the sandwich. The draws are
stretched to it about the mode, in the unconstrained space (after Williams and Savitsky).
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.posterior import Posterior
from posterity.core.predictive import rows_per_block
from posterity.core.rows import Rows
from posterity.densities.density import Density
from posterity.densities.mode import newton
from posterity.densities.preconditioners import DensePreconditioner, differences
from posterity.densities.tuned import TunedDensity
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks
from posterity.problems.prediction import Prediction

_MODE, _STRETCH = "weighted_mode", "design_stretch"
_STEP = 0.01  # in sds
_MOST_LEVERAGE = 0.75
_NEGLIGIBLE = 1e-8  # as a share of the posterior's precision


def rescaled(rowless: Prediction, data: Data, density: Density, posterior: Posterior) -> Posterior:
    """`rowless` is the model bound to no rows, which makes it cheap to send to a worker."""
    assert isinstance(density, TunedDensity), "a regression without random terms has one"
    points, axes = _points(density, posterior), density.preconditioner().dense().axes
    mode = newton(density, DensePreconditioner(np.median(points, axis=0), axes))
    advice = (
        "Sampling weights need a posterior with one smooth peak. Give firmer Normal priors, or "
        "use fewer terms."
    )
    check = replace(mode.check(), name="last step to the weighted mode", advice=advice)
    posterior = replace(posterior, checks=(*posterior.checks, check), closed_form=None)
    if not check.passed:
        return posterior
    laplace = mode.laplace
    values, vectors = np.linalg.eigh(_covariance(rowless, data, density, laplace))
    root = (vectors * np.sqrt(values)) @ vectors.T
    stretch = laplace.axes @ root @ laplace.locate(laplace.shift + np.eye(density.size)).T
    moved = laplace.shift + (points - laplace.shift) @ stretch.T
    records = {**posterior.records, _MODE: laplace.shift, _STRETCH: stretch}
    return replace(posterior, draws=density.constrain(moved), records=records)


def unscaled(density: Density, posterior: Posterior) -> Posterior:
    """The posterior under the weighted likelihood, out of which a row's term can be divided."""
    if _STRETCH not in posterior.records:
        return posterior
    assert isinstance(density, TunedDensity)
    mode = posterior.records[_MODE]
    gaps = np.linalg.solve(posterior.records[_STRETCH], (_points(density, posterior) - mode).T)
    return replace(posterior, draws=density.constrain(mode + gaps.T))


def _points(density: TunedDensity, posterior: Posterior) -> Array:
    each = (posterior.draws[b.name].reshape(posterior.size, -1) for b in density.space.blocks)
    return density.space.unconstrain(np.hstack(list(each)))


def _covariance(
    rowless: Prediction, data: Data, density: TunedDensity, laplace: DensePreconditioner
) -> Array:
    """In the coordinates of the Gaussian at the mode, where H + P is the identity."""
    size, space, thetas = density.size, density.space, density.space.constrain(laplace.stencil)
    slopes = space.gradients(thetas, np.zeros(size), jacobian=True)
    prior = _positive_part(-differences(laplace.pull_back(density.without_kinks(thetas, slopes))))
    prior += _NEGLIGIBLE * np.eye(size)
    steps = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
    draws = density.constrain(laplace.place(steps))
    work = partial(_score_products, rowless, draws)
    scores: Array = data.fold(work, np.add)
    covariance = scores + prior
    # A level with one row, or with no events, has scores of about 0, which measure nothing. Where
    # the prior adds more than the rows do, the draws therefore get no narrower.
    shares, directions = linalg.eigh(prior, covariance)
    silent = np.linalg.qr(directions[:, shares > 0.5]).Q
    lacking = _positive_part(silent.T @ (np.eye(size) - covariance) @ silent)
    return np.asarray(covariance + silent @ lacking @ silent.T)


def _score_products(rowless: Prediction, draws: Parameters, rows: Rows) -> Array:
    """Σ ssᵀ/(1 − leverage), since a row draws the fit to itself and so shrinks its own score s.

    `draws` are the mode, a step up each axis, and a step down each.
    """
    count = len(next(iter(draws.values())))
    total = np.zeros((count // 2, count // 2))
    for some in map(rows.take, blocks(len(rows), rows_per_block(count))):
        each = some.weighted(rowless.predictive(draws, some).log_likelihood(some.response))
        up, down = np.split(each[1:] - each[0], 2)
        leverages = np.clip(-(up + down).sum(axis=0) / _STEP**2, 0, _MOST_LEVERAGE)
        scores = (up - down) / (2 * _STEP)
        total += scores / (1 - leverages) @ scores.T
    return total


def _positive_part(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * values.clip(0)) @ vectors.T)
