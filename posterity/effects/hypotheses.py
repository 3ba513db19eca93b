"""`po.hypothesis`. The text is parsed, never run."""

import ast
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import InputError, suggestion
from posterity.core.spec import probability
from posterity.core.variables import reported_draws, reported_rows
from posterity.effects.table import summarised
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array

_LONGEST = 2000
_FUNCTIONS: Mapping[str, Callable[[Array], Array]] = {
    "abs": np.abs,
    "exp": np.exp,
    "expit": special.expit,
    "log": np.log,
    "logit": special.logit,
    "sqrt": np.sqrt,
}
_ARITHMETIC = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_ORDERS = {ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal}
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_WORD = re.compile(r"\w+")
_GRAMMAR = (
    f"Use rows of fit.summary(), numbers, + - * / **, {', '.join(_FUNCTIONS)}, and < or >, as in "
    '"coef[a] - coef[b] > 0".'
)


def hypothesis(fit: Fit, text: str | Sequence[str], *, prob: float = 0.95) -> pd.DataFrame:
    """Each statement's `probability`, and its left side less its right. It names summary rows.

    Of "a < x < b" the quantity is x. Without a comparison there is no probability.

    >>> import posterity as po
    >>> table = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.8, 3.2, 3.9, 5.1]}
    >>> fit = po.fit(po.models.LinearRegression("y ~ x"), table, seed=1)
    >>> round(po.hypothesis(fit, "coef[x] > 0")["probability"].item(), 1)
    1.0
    """
    result, prob = result_of(fit), probability("prob", prob)
    texts: list[Any] = list(text) if isinstance(text, list | tuple) else [text]
    if not texts or not all(isinstance(each, str) and len(each) <= _LONGEST for each in texts):
        raise InputError(f"A hypothesis is text of up to {_LONGEST:,} characters. {_GRAMMAR}")
    if result.posterior.kind == "point":
        raise InputError(
            f"This {result.posterior.method} fit has no posterior, so nothing has a probability. "
            "Fit a Bayesian model by method 'auto'."
        )
    draws = reported_draws(result.variables, result.posterior.summarised.draws)
    rows = dict(zip(reported_rows(result.variables), draws.T, strict=True))
    quantities, chances = zip(*(_Statement(each, rows).judged() for each in texts), strict=True)
    index = pd.Index(texts, name="hypothesis")
    return summarised(result, np.transpose(quantities), index, prob).assign(probability=chances)


class _Statement:
    def __init__(self, text: str, rows: Mapping[str, Array]) -> None:
        self._text, self._rows = text, rows
        self._named: list[Array] = []

    def judged(self) -> tuple[Array, float]:
        """The quantity's draws, and the probability."""
        try:
            tree = ast.parse(self._masked(), mode="eval").body
            sides = [tree.left, *tree.comparators] if isinstance(tree, ast.Compare) else [tree]
            with np.errstate(all="ignore"):
                values = np.broadcast_arrays(*map(self._value, sides))
        except (SyntaxError, RecursionError, MemoryError):
            raise self._unreadable() from None
        orders = [_ORDERS.get(type(each)) for each in getattr(tree, "ops", ())]
        if not self._named or len(sides) > 3 or None in orders:
            raise self._unreadable()
        if not np.isfinite(values).all():
            raise InputError(
                f"{self._text!r} has no finite value in some draws, as with the log of a negative "
                "number. Rewrite it so that it always has."
            )
        pairs = zip(filter(None, orders), itertools.pairwise(values), strict=True)
        holds = [order(*pair) for order, pair in pairs]
        quantity = values[0] - values[1] if len(sides) == 2 else values[len(sides) // 2]
        return quantity, float(np.all(holds, axis=0).mean()) if holds else np.nan

    def _unreadable(self) -> InputError:
        return InputError(f"Cannot read the hypothesis {self._text!r:.200}. {_GRAMMAR}")

    def _masked(self) -> str:
        """With a plain name for each parameter, whose own may hold any character."""
        text, pieces, at = self._text, [], 0
        lengths = sorted(set(map(len, self._rows)), reverse=True)
        while at < len(text):
            ahead = (
                text[at : at + n] for n in lengths if not re.match(r"\w\w", text[at + n - 1 :])
            )
            if (found := next((name for name in ahead if name in self._rows), None)) is not None:
                pieces.append(f" p{len(self._named)} ")
                self._named.append(self._rows[found])
            elif number := _NUMBER.match(text, at):
                pieces.append(f" {float(found := number[0])!r} ")
            elif word := _WORD.match(text, at):
                pieces.append(self._loosely(found := _with_brackets(text, at, word.end())))
            else:
                pieces.append({"^": "**"}.get(found := text[at], " " if found.isspace() else found))
            at += len(found)
        if re.search(r"(?<![<>])=", code := "".join(pieces).strip()):
            raise InputError(
                "A parameter equals any one value with probability 0. Ask whether it is near, as "
                'in "-0.1 < coef[x] < 0.1", or compare two models with po.compare.'
            )
        if re.search(r"[^\w .+\-*/()<>=]", code):
            raise self._unreadable()
        return code

    def _loosely(self, word: str) -> str:
        """A function, or a parameter but for spaces and the kind of quotes."""
        if word in _FUNCTIONS:
            return word
        same = [name for name in self._rows if _squeezed(name) == _squeezed(word)]
        if len(same) == 1:
            self._named.append(self._rows[same[0]])
            return f" p{len(self._named) - 1} "
        letters = sorted(_squeezed(word))  # as of an interaction in the other order
        near = [name for name in self._rows if sorted(_squeezed(name)) == letters]
        near += [name for name in self._rows if f"[{word}" in name or f".{word}]" in name]
        hint = f" Did you mean {near[0]!r}?" if near else suggestion(word, self._rows)
        raise InputError(f"There is no parameter {word!r:.200}.{hint} {_GRAMMAR}")

    def _value(self, node: ast.expr) -> Array:
        match node:
            case ast.Constant(value=float() as number):
                return np.array(number)
            case ast.Name(id=name) if name[1:].isdigit():
                return self._named[int(name[1:])]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return (-1 if isinstance(sign, ast.USub) else 1) * self._value(operand)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return np.asarray(
                    _ARITHMETIC[type(operator)](self._value(left), self._value(right))
                )
            case ast.Call(ast.Name(id=name), [argument], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](self._value(argument))
        raise self._unreadable()


def _squeezed(name: str) -> str:
    return "".join(name.split()).replace('"', "'")


def _with_brackets(text: str, start: int, end: int) -> str:
    """The word, up to the bracket that closes any that follows it."""
    depth = 0
    while end < len(text) and (depth or text[end] == "["):
        depth += {"[": 1, "]": -1}.get(text[end], 0)
        end += 1
    return text[start:end]
