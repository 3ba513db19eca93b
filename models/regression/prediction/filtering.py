"""Each training row of a series given the earlier ones, by Kalman's filter.

A row's likelihood enters as a Gaussian in η, matched at the posterior mean. That is exact for
Gaussian noise. The hyperparameters and the other terms stay at their posterior means.
"""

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

_NODES = np.linspace(-7, 7, 501)[:, None]  # close, since the noise may be tiny beside the process


def one_step_ahead(
    family: Family, latent: Latent, data: Data, point: Parameters, arguments: Arguments
) -> OneStepAhead | None:
    """Along the Markov term with the most effects. None if there is none."""
    series = [t for t in latent.terms if isinstance(t, Markov) and t.spec.parameter is None]
    if not series:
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

    eta, parameters = arguments(rows)
    fitted, step = effects.of(point).ravel()[places], 1e-3 * np.sqrt(added[places])
    low, middle, high = weights_of(data) * as_recorded(
        family, eta + [[-1], [0], [1]] * step, parameters, data.layout, rows
    ).log_likelihood(data.y)
    precisions = np.fmax((2 * middle - low - high) / step**2, 0)
    pulls = np.nan_to_num((high - low) / (2 * step)) + precisions * fitted
    means, variances = _filtered(places, kept, added, precisions, pulls)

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
