"""The functions that a formula may call. To add one, add an entry to `TRANSFORMS`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases import bumps, natural_splines, polynomials, smooths, splines
from posterity.tables.bases.samples import Condense, Sample, with_same_moments

type Learned = Mapping[str, Any]
"""What a transform learned from the fitted rows: floats and lists of floats, by name."""


@dataclass(frozen=True)
class Transform:
    """A function that treats each row alone.

    `learn(sample, **settings)` returns the state, and `apply(x, **state)` the values. A basis has
    `fields(inputs, **settings)`, which checks the settings and names the columns of `apply`.
    """

    apply: Callable[..., Array]
    learn: Callable[..., Learned] | None = None
    defaults: Mapping[str, object] = field(default_factory=dict)
    fields: Callable[..., Sequence[object]] | None = None
    several: bool = False
    """Whether it takes any number of inputs, as the columns of `x`."""

    condense: Condense = with_same_moments
    """To a small sample from which `learn` gets the same state."""

    def joined(self, inputs: list[Array]) -> Array:
        return np.column_stack(inputs) if self.several else inputs[0]


def _learn_center(sample: Sample) -> Learned:
    return {"mean": sample.moments()[1]}


def _learn_scale(sample: Sample, ddof: int) -> Learned:
    limits.check_count("ddof", ddof, 0, 1)
    count, mean, squares = sample.moments()
    # A constant column has nothing to scale. It becomes zeros, and its prior does the rest.
    return {"mean": mean, "sd": (squares / (count - ddof if count > ddof else count)) ** 0.5 or 1.0}


def _scale(x: Array, mean: float, sd: float = 1.0) -> Array:
    return (x - mean) / sd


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
        polynomials.apply, polynomials.learn, {"degree": 1, "raw": False}, polynomials.fields, True
    ),
    "bs": Transform(
        splines.apply,
        splines.learn,
        {"df": None, "knots": None, "degree": 3},
        splines.fields,
        condense=splines.condense,
    ),
    "ns": Transform(
        natural_splines.apply,
        natural_splines.learn,
        {"df": None, "knots": None},
        natural_splines.fields,
        condense=splines.condense,
    ),
    "s": Transform(smooths.apply, smooths.learn, {"k": None, "period": None}, smooths.fields, True),
    "radial": Transform(
        bumps.radial,
        bumps.learn,
        {"centers": None, "width": None},
        bumps.fields,
        True,
        bumps.condense,
    ),
    "sigmoid": Transform(
        bumps.sigmoid,
        bumps.learn_sigmoid,
        {"centers": None, "width": None, "directions": None},
        bumps.fields,
        True,
        bumps.condense,
    ),
}
