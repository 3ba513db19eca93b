"""The few things that an expression in a formula can be, and their values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables.bases.transforms import TRANSFORMS, Learned
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Selection, Source

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


@dataclass(frozen=True)
class Column:
    name: str


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class IsLevel:
    """A column compared with a string."""

    name: str
    level: str


@dataclass(frozen=True)
class Operation:
    function: np.ufunc
    operands: "tuple[Expression, ...]"


@dataclass(frozen=True)
class Call:
    """A transform. `text` is the call as written, and the key of what it learned."""

    text: str
    function: str
    arguments: "tuple[Expression, ...]"
    settings: Mapping[str, Any]


type Expression = Column | Constant | IsLevel | Operation | Call


def leaves(expression: Expression) -> Iterator[Column | IsLevel]:
    """Yield each use of a column."""
    match expression:
        case Column() | IsLevel():
            yield expression
        case Operation(operands=parts) | Call(arguments=parts):
            for part in parts:
                yield from leaves(part)


def learning_calls(expression: Expression) -> Iterator[Call]:
    """Yield each transform that has a state, inner ones first."""
    match expression:
        case Operation(operands=parts) | Call(arguments=parts):
            for part in parts:
                yield from learning_calls(part)
    if isinstance(expression, Call) and TRANSFORMS[expression.function].learn:
        yield expression


@dataclass(frozen=True)
class Evaluator:
    """Computes an expression on complete rows."""

    label: str
    source: Source
    rows: Selection
    states: dict[str, Learned]
    cure: str | None = None
    """For a value that is not finite, where the user did not write the expression."""

    def __call__(self, expression: Expression) -> Array:
        match expression:
            case Column(name):
                return self.source.numbers(name)[self.rows]
            case Constant(value):
                return np.array(value)
            case IsLevel(name, level):
                cells = self.source.categories(name)
                return np.asarray(positions_among([level], cells.labels) == 0)[
                    cells.codes[self.rows]
                ]
            case Operation(function, operands):
                arguments = [self._floats(operand) for operand in operands]
                with np.errstate(all="ignore"):
                    if function in _COMPARISONS and any(map(self._is_single, operands)):
                        # In double precision, a stored 0.2 would not equal the constant 0.2.
                        arguments = [each.astype(np.float32) for each in arguments]
                    values = function(*arguments)
            case Call():
                with np.errstate(all="ignore"):
                    values = self._transformed(expression)
        # Checked at every step, since a comparison or exp would hide a NaN or an infinity.
        self._check_finite(expression, values)
        return np.asarray(values)

    def _is_single(self, expression: Expression) -> bool:
        return isinstance(expression, Column) and self.source.is_single(expression.name)

    def _floats(self, expression: Expression) -> Array:
        return self(expression).astype(np.float64, copy=False)

    def _transformed(self, call: Call) -> Array:
        transform = TRANSFORMS[call.function]
        x = transform.joined([self._floats(argument) for argument in call.arguments])
        if transform.learn is None:
            return transform.apply(x)
        return transform.apply(x, **self.states[call.text])

    def _check_finite(self, expression: Expression, values: Array) -> None:
        bad = ~np.isfinite(values)
        if not bad.any():
            return
        if bad.ndim == 0:
            raise InputError(f"A constant in {self.label} is not a finite number. Correct it.")
        names = dict.fromkeys(leaf.name for leaf in leaves(expression))
        where = self.source.locate(names, self.rows, bad.reshape(len(bad), -1).any(axis=1))
        cure = "Correct or remove that row, or choose a transform that is defined there."
        raise InputError(f"{self.label} has no finite value in {where}. {self.cure or cure}")
