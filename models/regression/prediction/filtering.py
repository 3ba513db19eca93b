"""Each training row of a series given the earlier ones, by Kalman's filter.

A row's likelihood enters as the Gaussian in η that gives the same mean and variance, as in assumed
density filtering. The hyperparameters and the other terms stay at one point.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.predictive import OneStepAhead, Predictive
from posterity.core.weights import weights_of
from posterity.models.regression.families.parts.censoring import as_recorded
from posterity.models.regression.family import Family
from posterity.models.regression.gaussian_terms.parts.series import Markov
from posterity.models.regression.latent import Latent
from posterity.models.regression.prediction.population import Arguments
from posterity.numerics.arrays import Array, Parameters

_PASSES, _MATCHING_NODES = 4, 15
_NODES = np.linspace(-7, 7, 501)[:, None]  # close, since the noise may be tiny beside the process


def one_step_ahead(
    family: Family, latent: Latent, data: Data, point: Parameters, arguments: Arguments
) -> OneStepAhead | None:
    """Along the Markov term with the most effects. None if there is none, or η has several."""
    series = [t for t in latent.terms if isinstance(t, Markov) and t.spec.parameter is None]
    if not series or latent.by_class:
        return None
    term, rows = max(series, key=lambda each: each.count), data.rows
    effects, own = latent.effects[term.place], rows.random[term.place]
    theta = [np.ravel(each) for each in effects.theta(point)]
    with np.errstate(all="ignore"):
        gaps = np.full(term.count, np.inf)
        gaps[term.followers] = term.gaps[0][term.gaps[1]]
        kept, _, added = np.broadcast_arrays(*term.bridge(theta, gaps, np.inf))
    places = term.around(term.arguments(own))[0][1]
    added, starts = added.copy(), np.flatnonzero(np.isinf(gaps[places]))
    new = replace(own.take(starts), codes=np.full(len(starts), -1))
    added[places[starts]] = term.unseen_variance(theta, term.arguments(new))[0]

    (eta, parameters), fitted = arguments(rows), effects.of(point).ravel()[places]

    def scores(values: Array) -> Array:
        each = as_recorded(family, eta + values - fitted, parameters, data.layout, rows)
        return np.asarray(weights_of(data) * each.log_likelihood(data.y))

    step = 1e-3 * np.sqrt(added[places])
    low, middle, high = scores(fitted + [[-1], [0], [1]] * step)
    precisions = np.fmax((2 * middle - low - high) / step**2, 0)
    sites = precisions, np.nan_to_num((high - low) / (2 * step)) + precisions * fitted
    for _ in range(_PASSES):
        means, variances = _filtered(places, kept, added, *sites)
        sites = _matched(scores, means, variances, *sites)

    def forecast(at: Array) -> Predictive:
        eta, parameters = arguments(some := rows.take(at))
        shifts = means[at] - fitted[at] + np.sqrt(variances[at]) * _NODES
        return as_recorded(family, eta + shifts, parameters, data.layout, some)

    return OneStepAhead(forecast, special.softmax(-(_NODES**2) / 2))


def _filtered(places: Array, kept: Array, added: Array, precisions: Array, pulls: Array) -> Array:
    """(2, N): the mean and variance of each row's effect, before that row is seen.

    An effect is `kept` times the one before, plus noise of the variance `added`.
    """
    found, last, mean, variance = np.empty((2, len(places))), -1, 0.0, 0.0
    for n in np.argsort(places, kind="stable"):
        if (at := places[n]) != last:
            last, mean, variance = at, kept[at] * mean, kept[at] ** 2 * variance + added[at]
        found[:, n] = mean, variance
        shrink = 1 / (1 + variance * precisions[n])
        mean, variance = (mean + variance * pulls[n]) * shrink, variance * shrink
    return found


def _matched(
    scores: Callable[[Array], Array],
    means: Array,
    variances: Array,
    precisions: Array,
    pulls: Array,
) -> tuple[Array, Array]:
    """Precisions and pulls that give each row's effect its true moments once the row is seen."""
    nodes, weights = special.roots_hermitenorm(_MATCHING_NODES)
    left = 1 / (1 / variances + precisions)
    centres = left * (means / variances + pulls)
    values = centres + np.sqrt(left) * nodes[:, None]
    logs = scores(values) - (values - means) ** 2 / (2 * variances) + nodes[:, None] ** 2 / 2
    shares = special.softmax(np.fmax(logs, -1e300) + np.log(weights)[:, None], axis=0)
    centres = (shares * values).sum(axis=0)
    left = np.clip((shares * (values - centres) ** 2).sum(axis=0), left / 10, variances)
    return 1 / left - 1 / variances, centres / left - means / variances
