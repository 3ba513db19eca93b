"""Randomised quantile residuals, which are N(0, 1) under the right model in every family.

A row's residual is Φ⁻¹(P(Y < y) + v·P(Y = y)), with v uniform, and Y predicted from the other rows.
In a series that would make neighbours correlate negatively, so there only the earlier rows count.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.posterior import Posterior
from posterity.core.predictive import Predictive, rows_per_block
from posterity.core.weights import copies_of, is_survey, of_one_observation, weights_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.system.progress import tracked

_WORK, _MOST_WORK = 1_500_000, 20_000_000  # draws × rows
_LEAST_DRAWS, _LEAST_COSTLY_DRAWS = 500, 20
_FEW_EFFECTIVE_DRAWS = 0.02  # as a share of all
_SMALLEST_TAIL = 1e-300
_LATEST = WeakKeyDictionary[Result, dict[tuple[bytes, int], Array]]()
"""A report draws several plots of the same rows' residuals."""


@struct
class Residuals:
    """One entry for each copy of a weighted row, or for a sample of the `total` copies."""

    values: Array
    rows: Array
    """Positions among the training rows."""
    weights: Array
    """1, except for a sampling weight, or a count that is not whole."""
    fitted: Array
    """The mean, the mean level from 1, or the last class's probability."""
    is_random: Array
    """Marks the values that were drawn from a range."""
    is_rough: Array
    """Marks the rows that are too influential to leave out by importance sampling."""
    total: int


def quantile_residuals(result: Result, wanted: int | Array, seed: int) -> Residuals:
    """For up to so many copies, or for one copy of the row at each of these positions."""
    known, result = _LATEST.setdefault(result, {}), result.copies()[0]
    problem = BoundModel.of(
        result.problem,
        "Quantile residuals need one of posterity's models. For your own PyMC model, use "
        "az.plot_loo_pit(fit.to_idata(log_likelihood=True, predictive=True)).",
    )
    if problem.data.layout.response is None:
        raise InputError("This model has no response, and so no residuals. Try ellipses or scores.")
    if not problem.is_bayesian:
        raise InputError(
            "A point model has no distribution for its response, and so no quantile residuals. "
            "Fit a Bayesian model, such as LinearRegression."
        )
    # A separate random stream, since users often simulate their data from the fit's seed.
    rng, weights = np.random.default_rng([seed, 3]), weights_of(problem.data)
    copies = copies_of(weights, survey=is_survey(problem.data))
    total = int(copies.sum())
    if isinstance(rows := wanted, int):
        chosen = np.arange(total) if total <= rows else rng.choice(total, rows, replace=False)
        rows = np.searchsorted(np.cumsum(copies), np.sort(chosen), side="right")
    distinct, which = np.unique(rows, return_inverse=True)
    if (found := known.get(key := (distinct.tobytes(), seed))) is None:
        known.clear()
        with single_threaded_blas(), np.errstate(all="ignore"):
            found = known[key] = _left_out(result, problem, distinct, seed)
    below, at, above, fitted, even = found[:, which]
    v = rng.uniform(size=len(rows))
    # Each side is worked out from its own tail, which keeps the digits of an outlier.
    lower, upper = np.maximum([below + v * at, above + (1 - v) * at], _SMALLEST_TAIL)
    values = np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))
    shares = weights[rows] / copies[rows]
    return Residuals(values, rows, shares, fitted, at > 0, even < _FEW_EFFECTIVE_DRAWS, total)


def _left_out(result: Result, problem: BoundModel, positions: Array, seed: int) -> Array:
    """(5, R): the three masses, the fitted value, and the effective share of the draws."""
    data, posterior, found = problem.data, problem.of_density(result.posterior), []
    if data.layout.random and (
        ahead := problem.one_step_ahead(_point(posterior, data.layout, seed))
    ):
        tasks = blocks(len(positions), rows_per_block(len(ahead.shares)))
        for at in (positions[part] for part in tracked("Finding residuals", tasks, len(tasks))):
            each = ahead.forecast(at)
            parts = np.array([*each.masses(data.y[at]), _means(each, data.layout)])
            found.append(np.vstack([(ahead.shares * parts).sum(axis=1), np.ones(len(at))]))
        return np.hstack(found)
    count = max(_WORK // len(positions), _LEAST_DRAWS)
    if problem.has_latent_function:  # each draw goes through all the rows
        count = int(np.clip(_WORK / problem.log_likelihood_cost, _LEAST_COSTLY_DRAWS, _LEAST_DRAWS))
    elif data.layout.random:  # a row may take a quadrature under each draw
        count = min(count, 2 * _LEAST_DRAWS)
    else:  # among very many rows, the posterior is too narrow to matter
        count = min(count, max(_MOST_WORK // len(positions), _LEAST_COSTLY_DRAWS))
    draws = posterior.thinned(count).draws
    amounts = of_one_observation(data) * (posterior.kind != "point")
    # Shrunken effects would correlate with the residuals. Elsewhere, left-out means would.
    follows_rows = bool(data.layout.random) or problem.has_latent_function

    def described(each: Predictive, at: Array, scores: Array) -> Array:
        # Dividing by a row's likelihood takes one copy of it out of the posterior.
        shares = special.softmax(-amounts[at] * np.nan_to_num(scores), axis=0)
        means = _means(each, data.layout)
        masses = (shares * each.masses(data.y[at])).sum(axis=1)
        fitted = (shares * means).sum(axis=0) if follows_rows else means.mean(axis=0)
        return np.array([*masses, fitted, 1 / (len(shares) * (shares**2).sum(axis=0))])

    for at, each in _predictions(problem, draws, positions):
        scores = each.log_likelihood(data.y[at])
        found.append(part := described(each, at, scores))
        for places, own in problem.observations.without_own_effects(draws, at, scores):
            part[:, places] = described(own, at[places], scores[:, places])
    return np.hstack(found)


def _point(posterior: Posterior, layout: Layout, seed: int) -> Parameters:
    """The means of a second term's effects would shrink the residuals. A draw does not."""
    if len(layout.random) == 1:
        return posterior.mean
    return {name: values[[seed % posterior.size]] for name, values in posterior.draws.items()}


def _means(each: Predictive, layout: Layout) -> Array:
    if (means := each.expected).ndim < 3:
        return means
    return means @ (np.arange(means.shape[2]) + 1) if layout.ordered else means[..., -1]


def _predictions(
    problem: BoundModel, draws: Parameters, positions: Array
) -> Iterator[tuple[Array, Predictive]]:
    if problem.has_latent_function:
        yield positions, problem.left_out(draws, positions)
        return
    size = max(map(len, draws.values()), default=1) * max(len(problem.data.layout.classes) // 2, 1)
    tasks = blocks(len(positions), problem.rows_per_block(size))
    for part in tracked("Finding residuals", tasks, len(tasks)):
        yield positions[part], problem.left_out(draws, positions[part])
