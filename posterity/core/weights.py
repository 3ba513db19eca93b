"""What the three kinds of row weights mean to the calls that use a fit.

Under "counts", a row of weight k is k copies of that row. A "sampling" weight multiplies the row's
log-likelihood too, but the row is one observation, which is never split. A "precision" weight is
part of the row's distribution, so its rows have no `weights`, and each counts once.
"""

import math
from dataclasses import replace

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.numerics.arrays import Array

MOST_REPEATED_CELLS = 50_000_000
_MOST_COUNTED = 2**53  # larger floats skip whole numbers


def weights_of(data: Data) -> Array:
    """Ones, if the model has no weights."""
    return np.ones(len(data.x)) if data.weights is None else data.weights


def is_survey(data: Data) -> bool:
    return data.layout.weights_are == "sampling"


def least_squares_weights(data: Data) -> Array:
    """Those of any kind, with a typical row's precision as 1."""
    return np.asarray(weights_of(data) / data.rows.noise_scales**2 / data.typical_precision)


def of_one_observation(data: Data) -> Array:
    """The weight that each row loses when one observation is left out."""
    return weights_of(data) if is_survey(data) else np.minimum(weights_of(data), 1)


def refuse_survey(data: Data, purpose: str, cure: str) -> None:
    if is_survey(data):
        raise InputError(f"{purpose} would take a survey's rows for a simple sample. {cure}")


def simple_sample(weights: Array) -> Array:
    """Positions of a survey's rows, thinned so that all of the population had one chance."""
    # Its own stream, since users often simulate their data from a small seed.
    chances = np.random.default_rng([0, 4]).random(len(weights))
    return np.flatnonzero(chances * weights.max() < weights)


def copies_of(weights: Array, *, survey: bool = False) -> Array:
    """How many equal parts each row splits into: its weight, rounded up."""
    if survey:
        return np.ones(len(weights), dtype=np.int64)
    if weights.sum() > _MOST_COUNTED:
        raise InputError(
            f"The weights add up to {weights.sum():.3g} rows, which are too many to count one by "
            "one. Weights are counts: check their unit."
        )
    return np.ceil(weights).astype(np.int64)


def repeated_positions(weights: Array, most: int, purpose: str, cure: str = "") -> Array:
    """Each row's position, once for each copy. Refuses more than `most` that weights would add."""
    if len(broken := weights[weights % 1 != 0]):
        raise InputError(
            f"{purpose} needs each copy of a row, and a weight of {broken[0]:g} is no whole number "
            "of copies. Round the counts, or if they are none, change weights_are=."
        )
    if weights.sum() > max(most, len(weights)):
        raise InputError(
            f"{purpose} needs each copy of a row, and the weights add up to {weights.sum():,.0f} "
            f"rows, past its limit of {most:,}. {cure}Use a sample of the rows, such as the "
            f"weights rng.binomial(weights, {most / weights.sum() / 2:.1g})."
        )
    return np.repeat(np.arange(len(weights)), copies_of(weights))


def repeated(data: Data, values_per_row: int, purpose: str, cure: str = "") -> Data:
    """The same data with no weights, for work that holds `values_per_row` for every copy."""
    if data.weights is None:
        return data
    rows = replace(data.rows, weights=None)
    if is_survey(data):
        layout = replace(data.layout, weights_are="counts")
        return Data.of(layout, rows.take(simple_sample(data.weights)))
    inputs = len(data.layout.columns) + len(data.layout.extras)
    inputs += sum(len(term.columns) + 1 for term in data.layout.random)
    inputs += sum(len(each.columns) for each in data.layout.predictors.values())
    most = MOST_REPEATED_CELLS // max(values_per_row, inputs)
    positions = repeated_positions(data.weights, most, purpose, cure)
    return Data.of(data.layout, rows.take(positions))


def in_copies(data: Data) -> Data:
    """The same likelihood, with a row for each whole copy and one for any fraction left over."""
    counts = copies_of(weights := weights_of(data))
    rows, shares = np.repeat(np.arange(len(counts)), counts), np.ones(counts.sum())
    shares[np.cumsum(counts) - 1] = weights - (counts - 1)
    return data.take(rows, weights=shares)


def error_of_mean(values: Array, weights: Array, groups: Array | None = None) -> float:
    """The standard error of the mean over all copies. A group counts as one observation."""
    with np.errstate(invalid="ignore"):
        gaps = values - np.average(values, weights=weights)
        if groups is None:
            count, squares = weights.sum(), weights @ gaps**2
        else:
            totals = np.bincount(np.unique(groups, return_inverse=True)[1], weights * gaps)
            count, squares = len(totals), totals @ totals
    # Weights that are shares add up to 1, give or take rounding.
    if count < 1 + 1e-9:
        return math.nan
    return float(math.sqrt(squares * count / (count - 1)) / weights.sum())
