"""`s()`, whose basis is a curve, a cycle or a surface.

What costs no penalty, such as a curve's level and slope, is left to ordinary terms of the formula.
"""

from typing import Any

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases import curves, cycles, surfaces
from posterity.tables.bases.samples import Sample

type Knots = int | list[int] | None

_CURVE_KNOTS, _SURFACE_KNOTS = 20, 8


def counts(inputs: int, k: Knots) -> tuple[int, ...]:
    """The number of knots along each input."""
    if k is None:
        k = _CURVE_KNOTS if inputs == 1 else _SURFACE_KNOTS
    found = tuple(k) if isinstance(k, list) else (k,) * inputs
    if len(found) != inputs:
        raise InputError("k must be a whole number, or a list with one for each input")
    for count in found:
        limits.check_count("k", count, 3, limits.SMOOTH_KNOTS)
    return found


def fields(inputs: int, k: Knots, period: float | None) -> range:
    first, *others = counts(inputs, k)
    if period is not None:
        if others:
            raise InputError("a period is for one input. Write s(x, period=24) + s(z)")
        if type(period) not in (int, float) or period <= 0:
            raise InputError(f"period must be a number above 0, not {period!r}")
        return range(1, first // 2 * 2 + 1)
    size = first * others[0] - 4 if others else first - 2
    if size > limits.SMOOTH_COEFFICIENTS:
        raise InputError(
            f"k makes {size:,} coefficients, and the limit is {limits.SMOOTH_COEFFICIENTS:,}. "
            "Lower it"
        )
    return range(1, size + 1)


def learn(sample: Sample, k: Knots, period: float | None) -> dict[str, Any]:
    own = counts(sample.x.shape[1], k)
    if period is not None:
        return cycles.learn(sample, own[0], period)
    return curves.learn(sample, own[0]) if len(own) == 1 else surfaces.learn(sample, own)


def apply(x: Array, **state: Any) -> Array:
    if x.shape[1] > 1:
        return surfaces.apply(x, **state)
    return (curves.apply if "knots" in state else cycles.apply)(x[:, 0], **state)
