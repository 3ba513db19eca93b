"""Predictions in a column's own units, where the response is a function of it."""

from functools import partial

import numpy as np

from posterity.core.errors import InputError
from posterity.core.predictive import Forecast, NormalPredictive
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.pareto import is_set_by_few
from posterity.numerics.threads import blocks
from posterity.tables.formulas.response import Invertible

_NODES, _LEAST_PLACES, _LEAST_COMPONENTS = 24, 12, 6000
_DRAWS = 4000  # the number of draws that a mixture's components are compared with
_VALUES_PER_BLOCK = 2**22


def response_inverse(result: Result) -> Invertible | None:
    """The inverse of the response's transform. None if it is a plain column."""
    outcome = result.ready_made('scale="response"')[1].design.outcome
    if outcome is None or outcome.levels is not None or outcome.is_column:
        return None
    if (found := Invertible.of(outcome)) is None:
        raise InputError(
            f"{outcome.text} cannot be undone. That needs one column inside logs, roots, scale() "
            "and arithmetic with numbers. Make a column for the rest, or leave out scale=."
        )
    return found


def back_transformed(
    forecast: Forecast, back: Invertible, prob: float, with_mean: bool
) -> dict[str, Array]:
    """The columns of `predict`, and the `median`. Moments need Gaussian noise, and are else NaN."""
    table = forecast.table(prob)
    ends = [back.undo(table[name]) for name in ("lower", "upper")][:: 1 if back.rising else -1]
    middle = forecast.table(1e-9)["lower"] if forecast.measure else table["mean"]
    if (normal := forecast.normals) is not None:
        places = _LEAST_PLACES if np.any(normal.function_variance) else 1
        components = max(len(normal.mean) * places, _LEAST_COMPONENTS)
        parts = blocks(len(middle), _VALUES_PER_BLOCK // (_NODES * components))
        moments = np.hstack([_moments(normal, at, back, prob) for at in parts or [slice(0)]])
    else:
        moments = np.full((5, len(middle)), np.nan)
    found = dict(
        zip(("mean", "mean_sd", "sd", "lower", "upper"), [*moments[:3], *ends], strict=True)
    )
    found["median"] = back.undo(middle)
    return found | ({"mean_lower": moments[3], "mean_upper": moments[4]} if with_mean else {})


def undone_mean(normal: NormalPredictive, back: Invertible) -> Array:
    """(S, R): the mean of the column itself, under each draw."""
    sd, found = np.sqrt(normal.noise_variance + normal.function_variance), 0 * normal.mean
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    for node, weight in zip(nodes, weights / weights.sum(), strict=True):
        found += weight * back.undo(normal.mean + node * sd)
    return found


def _moments(normal: NormalPredictive, at: slice, back: Invertible, prob: float) -> Array:
    """The mean, its sd, a new value's sd, and the ends of the mean's interval."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(_NODES)
    centres, noise, function = (
        np.broadcast_to(each, normal.mean.shape)[:, at]
        for each in (normal.mean, normal.noise_variance, normal.function_variance)
    )
    shares, weights = normal.shares, weights / weights.sum()
    if normal.weights is not None:
        # After exp, a huge noise sd of negligible probability would still dominate the mean.
        widest = partial(np.quantile, q=1 - 1 / _DRAWS, axis=0, weights=shares)
        noise, function = (
            np.minimum(v, widest(v, method="inverted_cdf")) for v in (noise, function)
        )
    if function.any():  # integrate the function's variance on a grid
        places, masses = _places(len(centres))
        centres = np.vstack(centres + places[..., None] * np.sqrt(function))
        noise, shares = np.tile(noise, (len(places), 1)), (masses * shares).ravel()
    values = back.undo(centres[..., None] + np.sqrt(noise)[..., None] * nodes)
    with np.errstate(invalid="ignore", over="ignore"):
        each = values @ weights
        mean = shares @ each
        of_mean, whole = (
            shares @ (each - mean) ** 2,
            shares @ ((values - mean[:, None]) ** 2 @ weights),
        )
    tails = (1 - prob) / 2, (1 + prob) / 2
    ends = np.quantile(each, tails, axis=0, weights=shares, method="inverted_cdf")
    moments = np.array([mean, np.sqrt(of_mean), np.sqrt(whole)])
    wide = ~(moments[1] < (ends[1] - ends[0]) / 2)  # the mean's sd outruns its interval
    if wide.any():
        evenly = np.searchsorted(np.cumsum(shares), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        wide[wide] = is_set_by_few(each[:, wide][evenly])
        moments[:, wide] = np.nan
    return np.array([*moments, *ends])


def _places(components: int) -> tuple[Array, Array]:
    """(places, components): even grids over a standard normal, and their masses.

    Each component's grid is shifted a little, so that together they give smooth quantiles.
    """
    count = max(_LEAST_COMPONENTS // components, _LEAST_PLACES)
    places = np.linspace(-6, 6, count * components).reshape(count, components)
    masses = np.exp(-(places**2) / 2)
    return places, masses / masses.sum(axis=0)
