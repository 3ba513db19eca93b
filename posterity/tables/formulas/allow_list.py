"""Translate a factor's text into an expression, refusing all that is not listed here.

Python only parses the text. Nothing is compiled or evaluated.
"""

import ast
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.tables import limits
from posterity.tables.bases.contrasts import SPELLINGS, Contrasts
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.cures import CONTRASTS_CURE
from posterity.tables.formulas.expressions import (
    Call,
    Column,
    Constant,
    Expression,
    IsLevel,
    Operation,
    leaves,
)
from posterity.tables.formulas.masking import Masked
from posterity.tables.reading.categories import categories_of

_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}


@dataclass(frozen=True)
class Parsed:
    """A factor as written. `fields` names the columns of a basis."""

    expression: Expression
    categorical: bool = False
    baseline: Label | None = None
    fields: Sequence[object] | None = None
    contrasts: Contrasts = "treatment"
    levels: tuple[Label, ...] = ()
    """Those that the formula declares, if any."""


def parse_factor(text: str, is_column: bool = False) -> Parsed:
    """Parse one factor, such as `log(x + 1)` or `C(g, contr.treatment('b'))`."""
    if is_column:
        return Parsed(Column(text))
    masked = Masked(text)
    return _Translator(text, masked).factor(syntax_tree(masked, text))


def literal(masked: Masked, text: str, node: ast.expr) -> Any:
    """The value of a keyword in the call `text`."""
    return _Translator(text, masked).literal(node)


def syntax_tree(masked: Masked, text: str) -> ast.expr:
    try:
        tree = ast.parse(masked.code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read {text[:200]!r} in the formula. Check its brackets and operators."
        ) from error
    level: list[ast.AST] = [tree]
    for _ in range(limits.EXPRESSION_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise InputError(
        f"An expression in the formula nests more than the limit of {limits.EXPRESSION_DEPTH} "
        "operations. Compute it as a column of the table."
    )


@dataclass(frozen=True)
class _Translator:
    text: str
    masked: Masked

    def factor(self, node: ast.expr) -> Parsed:
        if isinstance(node, ast.Call) and _called(node) == "C":
            parsed = self._category(node)
        elif isinstance(node, ast.Call) and _called(node) in TRANSFORMS:
            call = self._call(node)
            fields = TRANSFORMS[call.function].fields
            try:
                names = fields(len(call.arguments), **call.settings) if fields else None
                parsed = Parsed(call, fields=names)
            except InputError as error:
                raise self._refusal(str(error)) from error
        else:
            parsed = Parsed(self._expression(node))
        self._need_a_column(parsed.expression)
        return parsed

    def _expression(self, node: ast.expr) -> Expression:
        match node:
            case ast.Name(id=name) if name in self.masked.columns:
                return Column(self.masked.columns[name])
            case ast.Constant(value=int() | float()):
                return Constant(float(self.literal(node)))
            case ast.Attribute(value=ast.Name(id="np"), attr="pi"):
                return Constant(math.pi)
            case ast.BinOp(op=ast.BitXor()):
                raise self._refusal("write a power with ** in place of ^")
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [ast.Name(id=text)]) if (
                text in self.masked.texts and isinstance(column := self._expression(left), Column)
            ):
                same = IsLevel(column.name, self.masked.texts[text])
                return same if isinstance(op, ast.Eq) else Operation(np.logical_not, (same,))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                operands = self._expression(left), self._expression(right)
                return Operation(_OPERATORS[type(op)], operands)
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return Operation(_OPERATORS[type(sign)], (self._expression(operand),))
            case ast.Call(ast.Name(id="I"), [argument], []):
                return self._expression(argument)
            case ast.Call() if _called(node) in TRANSFORMS and not TRANSFORMS[_called(node)].fields:
                return self._call(node)
            case ast.Call() if _called(node) in (*TRANSFORMS, "C"):
                raise self._refusal(
                    f"{_called(node)}() makes several columns, so it must be outermost"
                )
        raise self._refusal(
            f"{self._written(node)[:200]} is not allowed. Use columns, numbers, arithmetic, "
            "single comparisons and the named transforms"
        )

    def _call(self, node: ast.Call) -> Call:
        name = _called(node)
        transform = TRANSFORMS[name]
        inputs = 1
        while transform.several and any(map(self._names_a_column, node.args[inputs : inputs + 1])):
            inputs += 1
        given = self._arguments(node, tuple(transform.defaults), inputs)
        arguments = tuple(map(self._expression, node.args[:inputs]))
        if transform.learn:
            for argument in arguments:
                self._need_a_column(argument)
        settings = {**transform.defaults, **{key: self.literal(v) for key, v in given.items()}}
        return Call(self._written(node), name, arguments, settings)

    def _names_a_column(self, node: ast.expr) -> bool:
        return any(getattr(part, "id", None) in self.masked.columns for part in ast.walk(node))

    def _category(self, node: ast.Call) -> Parsed:
        given = self._arguments(node, ("contrasts", "baseline", "levels"))
        levels = self._levels(given.pop("levels")) if "levels" in given else ()
        contrasts: Contrasts = "treatment"
        baseline = None
        match list(given.values()):
            case []:
                pass
            case [ast.Name(id=word)] if self.masked.columns.get(word) in SPELLINGS:
                contrasts = SPELLINGS[self.masked.columns[word]]
            case [ast.Call(_, [], []) as call] if _called(call) in SPELLINGS:
                contrasts = SPELLINGS[_called(call)]
            case [ast.Call(_, [level], []) | ast.Call(_, [], [ast.keyword(_, level)]) as call] if (
                SPELLINGS.get(_called(call)) == "treatment"
            ):
                baseline = self.literal(level)
            case [level] if "baseline" in given:
                baseline = self.literal(level)
            case _:
                raise InputError(f"Cannot use {self.text[:200]}. {CONTRASTS_CURE}")
        expression = self._expression(node.args[0])
        return Parsed(expression, True, baseline, contrasts=contrasts, levels=levels)

    def _levels(self, node: ast.expr) -> tuple[Label, ...]:
        given = self.literal(node)
        if not (given and isinstance(given, list)) or any(isinstance(x, list) for x in given):
            raise self._refusal("levels must be a list such as ['low', 'high'] or [3, 2, 1]")
        limits.check_levels(self.text[:200], len(given))
        levels = categories_of("levels", pd.Series(given, dtype=object)).labels
        if len(levels) < len(given):
            raise self._refusal("levels must name each level once")
        return levels

    def _arguments(
        self, node: ast.Call, names: tuple[str, ...], inputs: int = 1
    ) -> dict[str, ast.expr]:
        """Return the settings that follow a call's inputs, by name."""
        given = dict(zip(names, node.args[inputs:], strict=False))
        given |= {word.arg: word.value for word in node.keywords if word.arg in names}
        if not node.args or len(given) != len(node.args) - inputs + len(node.keywords):
            settings = f", and then {', '.join(names)}" if names else " and nothing else"
            several = _called(node) in TRANSFORMS and TRANSFORMS[_called(node)].several
            first = "columns or expressions" if several else "one column or expression"
            raise self._refusal(f"{_called(node)}() takes {first}{settings}")
        return given

    def literal(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=int() | float() as value) if abs(value) <= sys.float_info.max:
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant() as number):
                return -self.literal(number)
            case ast.Name(id=name) if name in self.masked.texts:
                return self.masked.texts[name]
            case ast.Name(id=name) if self.masked.columns.get(name) in ("TRUE", "FALSE", "T", "F"):
                raise self._refusal("write True or False")
            case ast.List(items) | ast.Tuple(items):
                return [self.literal(item) for item in items]
        raise self._refusal(
            f"{self._written(node)[:200]} must be a finite number or a quoted string"
        )

    def _need_a_column(self, expression: Expression) -> None:
        if not any(leaves(expression)):
            raise self._refusal("a term must use a column of the table")

    def _written(self, node: ast.expr) -> str:
        return self.masked.restore(ast.unparse(node))

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"In {self.text[:200]}, {reason}.")


def _called(node: ast.Call) -> str:
    match node.func:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id=module), attr=name):
            return f"{module}.{name}"
    return ""
