"""Rows of a table, as the numbers that a model reads."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

NEW_LEVEL = -1


@struct
class RandomRows:
    """What the rows hold of one `RandomTerm`."""

    codes: Array
    """(N,): positions among its levels. `NEW_LEVEL` is any unseen level, and each code below that
    is a particular one, whose effect it seeds."""
    z: Array
    """(N, K): the values that its effects multiply. For a call, one column multiplies it all."""
    inputs: Array | None = None
    """(N, D): the arguments of a call such as `NAME(x, … | g)`."""

    def take(self, positions: Array | slice) -> "RandomRows":
        inputs = None if self.inputs is None else self.inputs[positions]
        return RandomRows(self.codes[positions], self.z[positions], inputs)

    def without_effect(self) -> "RandomRows":
        return RandomRows(np.zeros_like(self.codes), np.zeros_like(self.z), self.inputs)


@struct
class Rows:
    """N rows of a design. Rows to predict have no response and no `weights`.

    >>> rows = Rows(np.ones((3, 1)), extras={"log(days)": np.arange(3.0)})
    >>> rows.take(slice(1, None)).extras
    {'log(days)': array([1., 2.])}
    """

    x: Array
    """(N, D): the columns that `Layout.columns` names. See `Inputs.gaps` for when it holds NaN."""
    y: Array | None = None
    """(N,): numbers, or positions in `Layout.classes`."""
    weights: Array | None = None
    """(N,): how many times each row counts. Sampling weights have a mean of 1."""
    extras: Mapping[str, Array] = field(default_factory=dict)
    """An (N,) array for each name in `Layout.extras`."""
    lacking: Array | None = None
    """(N,): marks any rows that lack what the model needs. They are NaN in `x` and `extras`."""
    random: tuple[RandomRows, ...] = ()
    """One for each of `Layout.random`."""
    predictors: Mapping[str, Array] = field(default_factory=dict)
    """An (N, D) array for each of `Layout.predictors`."""
    named: Mapping[str, Array] = field(default_factory=dict)
    """An (N,) array for each of `Layout.named`. Marks come only with the response."""
    precisions: Array | None = None
    """(N,): what each row's noise variance is divided by."""
    series: RandomRows | None = None
    """For `Layout.series`: which one each row is in, and as `z` its time."""

    def __len__(self) -> int:
        return len(self.x)

    @property
    def complete(self) -> Array:
        """(N,): marks the rows that have all that the model needs."""
        return np.ones(len(self), dtype=bool) if self.lacking is None else ~self.lacking

    @property
    def response(self) -> Array:
        assert self.y is not None, "these rows have no response"
        return self.y

    @property
    def offset(self) -> Array:
        """(N,): the sum of the extras, each of which is a regression's offset or log exposure."""
        return sum(self.extras.values(), np.zeros(len(self)))

    @property
    def noise_scales(self) -> Array | float:
        """Each row's noise sd, in units of that at a precision of 1."""
        return 1.0 if self.precisions is None else self.precisions**-0.5

    def weighted(self, values: Array) -> Array:
        """(N,) values, each times its row's weight."""
        return values if self.weights is None else self.weights * values

    def total(self, values: Array) -> Any:
        """The weighted sum over the first axis."""
        return values.sum(axis=0) if self.weights is None else self.weights @ values

    def take(self, positions: Array | slice) -> "Rows":
        """The rows at `positions`, which may repeat. A slice copies nothing."""
        y, weights, lacking, precisions = (
            None if part is None else part[positions]
            for part in (self.y, self.weights, self.lacking, self.precisions)
        )
        extras, predictors, named = (
            {name: values[positions] for name, values in part.items()}
            for part in (self.extras, self.predictors, self.named)
        )
        random = tuple(each.take(positions) for each in self.random)
        x, series = self.x[positions], self.series and self.series.take(positions)
        return Rows(x, y, weights, extras, lacking, random, predictors, named, precisions, series)
