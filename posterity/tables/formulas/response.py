"""A response such as `log(y)` as a function of its column, and the way back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.numerics.arrays import Array
from posterity.tables.formulas.expressions import Call, Column, Constant, Expression, Operation
from posterity.tables.formulas.factor import Factor


@dataclass(frozen=True)
class _Step:
    """z = g(y): `undo` gives y, and `log_slope` gives log |g′(y)|."""

    undo: Callable[[Array], Array]
    log_slope: Callable[[Array], Array | float]
    rising: bool = True


def _line(slope: float, offset: float) -> _Step | None:
    return (
        _Step(lambda z: (z - offset) / slope, lambda _: math.log(abs(slope)), slope > 0)
        if slope
        else None
    )


def _logarithm(base: float) -> _Step:
    return _Step(lambda z: np.exp(z * math.log(base)), lambda y: -np.log(y * math.log(base)))


def _power(power: float) -> _Step:
    """What a model puts below 0 is taken as 0."""
    return _Step(
        lambda z: np.maximum(z, 0) ** (1 / power),
        lambda y: math.log(power) + (power - 1) * np.log(y),
    )


_FUNCTIONS = {
    "log": _logarithm(math.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": _Step(np.expm1, lambda y: -np.log1p(y)),
    "sqrt": _power(0.5),
}


@dataclass(frozen=True)
class Invertible:
    """The response is `column` after these steps, the last of which comes first."""

    column: str
    steps: tuple[_Step, ...]

    @classmethod
    def of(cls, outcome: Factor | None) -> Self | None:
        """None unless it is a monotone function of one numeric column, of a kind that is known."""
        if outcome is None or outcome.levels is not None:
            return None
        expression, steps = outcome.parsed.expression, []
        while not isinstance(expression, Column):
            step, expression = _outermost(expression, outcome)
            if step is None:
                return None
            steps.append(step)
        return cls(expression.name, tuple(steps))

    @property
    def rising(self) -> bool:
        return sum(not step.rising for step in self.steps) % 2 == 0

    def undo(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            for step in self.steps:
                values = step.undo(values)
        return values

    def log_jacobian(self, values: Array) -> Array:
        """What turns a log density of these values of the response into one of the column."""
        total = np.zeros(values.shape)
        with np.errstate(divide="ignore"):
            for step in self.steps:
                values = step.undo(values)
                total += step.log_slope(values)
        return total


def _outermost(expression: Expression, outcome: Factor) -> tuple[_Step | None, Expression]:
    """The last step, and what it acts on."""
    match expression:
        case Call(text, "center" | "scale" | "standardize", (inner,)):
            state = outcome.states[text]
            return _line(1 / state.get("sd", 1.0), -state["mean"] / state.get("sd", 1.0)), inner
        case Call(_, function, (inner,)):
            return _FUNCTIONS.get(function.removeprefix("np.")), inner
        case Operation(np.negative, (inner,)):
            return _line(-1, 0), inner
        case Operation(function, (left, right)) if (c := _number(right)) is not None:
            if function is np.power:
                return _power(c) if 0 < c < 1 else None, left
            lines: dict[np.ufunc, tuple[float, float]] = {
                np.add: (1, c),
                np.subtract: (1, -c),
                np.multiply: (c, 0),
                np.divide: (c and 1 / c, 0),
            }
            return _line(*lines.get(function, (0, 0))), left
        case Operation(function, (left, right)) if (c := _number(left)) is not None:
            lines = {np.add: (1, c), np.subtract: (-1, c), np.multiply: (c, 0)}
            return _line(*lines.get(function, (0, 0))), right
    return None, expression


def _number(expression: Expression) -> float | None:
    """The value of one that reads no column, such as 1/3."""
    match expression:
        case Constant(value):
            return value
        case Operation(function, operands) if None not in (parts := [*map(_number, operands)]):
            return float(function(*parts))
    return None
