"""Natural cubic splines, in the basis of R's `ns`."""

from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.tables.bases import splines
from posterity.tables.bases.samples import Sample

_CUBIC = 3


def fields(inputs: int, df: int | None, knots: list[float] | None) -> range:
    """One column, and one for each inner knot: as many as a broken line has."""
    return splines.fields(inputs, df, knots, degree=1)


def learn(sample: Sample, df: int | None, knots: list[float] | None) -> dict[str, Any]:
    """The inner knots, between the smallest and the largest value."""
    return {"knots": splines.learn(sample, df, knots, degree=1)["knots"][1:-1]}


def apply(x: Array, knots: list[float]) -> Array:
    """The combinations of B-splines that have no curvature at the ends. They go on straight."""
    from scipy.interpolate import BSpline

    low, span = knots[0], knots[-1] - knots[0]
    padded = np.pad((np.array(knots) - low) / span, _CUBIC, mode="edge")
    all_but_first = np.eye(len(padded) - _CUBIC - 1)[:, 1:]
    curvatures = BSpline(padded, all_but_first, _CUBIC)([0, 1], 2)
    straight_ended = np.linalg.qr(curvatures.T, mode="complete").Q[:, 2:]
    curve = BSpline(padded, all_but_first @ straight_ended, _CUBIC)
    return splines.continued_straight(curve, (x - low) / span)
