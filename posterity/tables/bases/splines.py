"""The B-spline basis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases.samples import Sample, distinct


def fields(inputs: int, df: int | None, knots: list[float] | None, degree: int) -> range:
    limits.check_count("degree", degree, 1, limits.DEGREE)
    if knots is not None:
        numbers = isinstance(knots, list) and all(isinstance(k, int | float) for k in knots)
        if df is not None or not numbers:
            raise InputError("give either df, or knots as a list of numbers")
        df = len(knots) + degree
    df = degree if df is None else df
    limits.check_count("df", df, degree, limits.SPLINE_COLUMNS)
    return range(1, df + 1)


def condense(sample: Sample, knots: list[float] | None, **_: object) -> Sample:
    if knots is None or not len(sample.x):
        return distinct(sample)
    return Sample(np.array([[sample.x.min()], [sample.x.max()]]), np.ones((2, 1)))


def _quantiles(x: Array, weights: Array, levels: Array) -> Array:
    """NumPy's default quantiles, of the values each repeated by its weight."""
    order = np.argsort(x)
    ends = np.cumsum(weights[order])
    place = levels * (ends[-1] - 1)
    below, above = (
        x[order][np.searchsorted(ends, np.floor(place) + step, "right").clip(max=len(x) - 1)]
        for step in (0, 1)
    )
    return np.asarray(below + place % 1 * (above - below))


def learn(sample: Sample, df: int | None, knots: list[float] | None, degree: int) -> dict[str, Any]:
    x, weights = sample.column()
    if knots is None:
        knots = _quantiles(
            x, weights, np.linspace(0, 1, (df or degree) - degree + 2)[1:-1]
        ).tolist()
    low, high = float(x.min()), float(x.max())
    if low == high or not all(low < knot < high for knot in knots):
        raise InputError(
            f"knots must lie strictly between {low:g} and {high:g}. Lower df, or give other knots"
        )
    inner = sorted(map(float, knots))
    return {"knots": [low] * (degree + 1) + inner + [high] * (degree + 1), "degree": degree}


def apply(x: Array, knots: list[float], degree: int) -> Array:
    from scipy.interpolate import BSpline

    all_but_first = np.eye(len(knots) - degree - 1)[:, 1:]
    return np.asarray(BSpline(knots, all_but_first, degree)(x))


def continued_straight(curve: Callable[..., Array], places: Array) -> Array:
    """The values of a SciPy spline over [0, 1], and outside that of its tangents at the ends."""
    inside = places.clip(0, 1)
    values, beyond = curve(inside), places != inside
    values[beyond] += (places - inside)[beyond, None] * curve(inside[beyond], 1)
    return np.asarray(values)
