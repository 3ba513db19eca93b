"""The functions that a formula may call. To add one, add an entry to `TRANSFORMS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.core.arrays import Array
from posterity.core.errors import InputError
from posterity.tables import limits

type State = Mapping[str, Any]
"""What a transform learned from the fitted rows: floats and lists of floats, by name."""


@dataclass(frozen=True)
class Transform:
    """A function of one column that treats each row alone.

    `learn(x, **settings)` returns the state, and `apply(x, **state)` the values. A basis has
    `fields(**settings)`, which checks the settings and names the columns that `apply` returns.
    """

    apply: Callable[..., Array]
    learn: Callable[..., State] | None = None
    defaults: Mapping[str, object] = field(default_factory=dict)
    fields: Callable[..., range] | None = None


def _learn_center(x: Array) -> State:
    return {"mean": float(x.mean() if np.ptp(x) else x[0])}


def _learn_scale(x: Array, ddof: int) -> State:
    _check_count("ddof", ddof, 0, 1)
    # A constant column has nothing to scale. It becomes zeros, and its prior does the rest.
    return {**_learn_center(x), "sd": float(x.std(ddof=ddof)) if np.ptp(x) else 1.0}


def _scale(x: Array, mean: float, sd: float = 1.0) -> Array:
    return (x - mean) / sd


def _polynomial_fields(degree: int, raw: bool) -> range:
    _check_count("degree", degree, 1, limits.DEGREE)
    return range(degree) if raw else range(1, degree + 1)


def _learn_polynomial(x: Array, degree: int, raw: bool) -> State:
    """Find the recurrence b[k+1] q[k+1] = (x - a[k]) q[k] - b[k] q[k-1] of orthonormal q.

    Centring first, and normalising at every step, keeps it accurate on years and timestamps.
    """
    if raw:
        return {"powers": [float(power) for power in range(1, degree + 1)]}
    if len(np.unique(x)) <= degree:
        raise InputError(f"degree {degree} needs {degree + 1} distinct values. Lower the degree")
    mean = float(x.mean())
    x = x - mean
    shifts, norms = [], [float(np.sqrt(len(x)))]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / norms[0])
    for _ in range(degree):
        shifts.append(float(np.sum(x * current**2)))
        following = (x - shifts[-1]) * current - norms[-1] * previous
        norms.append(float(np.sqrt(np.sum(following**2))))
        previous, current = current, following / norms[-1]
    return {"mean": mean, "shifts": shifts, "norms": norms}


def _polynomial(x: Array, **state: Any) -> Array:
    if "powers" in state:
        return np.asarray(x[:, None] ** np.array(state["powers"]))
    x, norms = x - state["mean"], state["norms"]
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k, shift in enumerate(state["shifts"]):
        basis.append(((x - shift) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
    return np.column_stack(basis[2:])


def _spline_fields(df: int | None, knots: list[float] | None, degree: int) -> range:
    _check_count("degree", degree, 1, limits.DEGREE)
    if knots is not None:
        numbers = isinstance(knots, list) and all(isinstance(k, int | float) for k in knots)
        if df is not None or not numbers:
            raise InputError("give either df, or knots as a list of numbers")
        df = len(knots) + degree
    df = degree if df is None else df
    _check_count("df", df, degree, limits.SPLINE_COLUMNS)
    return range(1, df + 1)


def _learn_spline(x: Array, df: int | None, knots: list[float] | None, degree: int) -> State:
    if knots is None:
        knots = np.quantile(x, np.linspace(0, 1, (df or degree) - degree + 2)[1:-1]).tolist()
    low, high = float(x.min()), float(x.max())
    if low == high or not all(low < knot < high for knot in knots):
        raise InputError(
            f"knots must lie strictly between {low:g} and {high:g}. Lower df, or give other knots"
        )
    inner = sorted(map(float, knots))
    return {"knots": [low] * (degree + 1) + inner + [high] * (degree + 1), "degree": degree}


def _spline(x: Array, knots: list[float], degree: int) -> Array:
    from scipy.interpolate import BSpline

    all_but_first = np.eye(len(knots) - degree - 1)[:, 1:]
    return np.asarray(BSpline(knots, all_but_first, degree)(x))


def _check_count(name: str, value: object, lowest: int, highest: int) -> None:
    if type(value) is not int or not lowest <= value <= highest:
        raise InputError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")


_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos")

TRANSFORMS: dict[str, Transform] = {
    **{
        prefix + name: Transform(getattr(np, name))
        for name in _ELEMENTWISE
        for prefix in ("", "np.")
    },
    "center": Transform(_scale, _learn_center),
    "scale": Transform(_scale, _learn_scale, {"ddof": 1}),
    "standardize": Transform(_scale, _learn_scale, {"ddof": 0}),
    "poly": Transform(
        _polynomial, _learn_polynomial, {"degree": 1, "raw": False}, _polynomial_fields
    ),
    "bs": Transform(
        _spline, _learn_spline, {"df": None, "knots": None, "degree": 3}, _spline_fields
    ),
}
