"""Expand a formula's operators into terms, within a budget."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from posterity.core.errors import InputError
from posterity.tables import limits
from posterity.tables.formulas.allow_list import parse_factor
from posterity.tables.formulas.expressions import Column, leaves
from posterity.tables.formulas.masking import Masked
from posterity.tables.formulas.syntax import Node, parse
from posterity.tables.reading.source import Source, quoted

_OFFSET = re.compile(r"offset\((.*)\)", re.DOTALL)


class Written(NamedTuple):
    """A factor of a term: a column's name, or the text of an expression."""

    text: str
    is_column: bool


type Product = tuple[Written, ...]
"""A term. The intercept is the empty product."""
type _Terms = dict[frozenset[Written], Product]


@dataclass(frozen=True)
class Formula:
    response: Written | None
    terms: tuple[Product, ...]
    offsets: tuple[Written, ...] = ()
    """What stands inside each `offset()`."""


def parse_formula(text: str, source: Source, reserved: Iterable[str] = ()) -> Formula:
    """Return the response, and the terms in formulaic's order.

    `.` stands for the columns of `source` that are not `reserved`, the response or an offset.
    """
    masked = Masked(text)
    left, tree = _sides(masked, text)
    expander = _Expander(masked, source, reserved)
    response = None if left is None else expander.response(left)
    terms = sorted(expander.expand(tree).values(), key=len)
    if any(response in term for term in terms):
        raise InputError(f"The response of {text!r} is also a predictor. Remove it on the right.")
    offsets = {term: inner for term in terms for part in term if (inner := _offset_in(part))}
    if any(len(term) > 1 for term in offsets):
        raise InputError(
            "An offset has no coefficient, so it cannot be in an interaction. Add it alone, as in "
            "'y ~ x + offset(log(t))'."
        )
    return Formula(response, tuple(t for t in terms if t not in offsets), tuple(offsets.values()))


def _offset_in(factor: Written) -> Written | None:
    if factor.is_column or not (call := _OFFSET.fullmatch(factor.text)):
        return None
    parsed = parse_factor(call[1])
    if parsed.categorical or parsed.fields:
        raise InputError(f"An offset is one column of numbers, which {call[1]} is not.")
    return Written(call[1], is_column=False)


def _sides(masked: Masked, text: str) -> tuple[Node | None, Node]:
    if not masked.code or masked.code.endswith("~"):
        raise InputError(f"The formula {text!r} has no terms. Write it like 'y ~ x', or 'y ~ 1'.")
    if "|" in masked.code:
        _refuse_random_effects(masked.code)
    try:
        return parse(masked.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read the formula {text[:200]!r}. Write it like 'y ~ x + log(z)', close every "
            "bracket, put arithmetic inside I(), and put a column name with spaces in backticks."
        ) from error


def _refuse_random_effects(code: str) -> None:
    """Refuse a `|` between terms. Inside a call or braces it means "or"."""
    in_expression = [False]
    for sign in re.findall(r"\w?\(|[){}|]", code):
        if sign == "|" and not in_expression[-1]:
            raise InputError(
                "Random effects such as (1|g), and formulas in several parts, are not supported. "
                "Write C(g) to give each group a coefficient of its own."
            )
        if sign[-1] in "({":
            in_expression.append(in_expression[-1] or sign != "(")
        elif sign in ")}" and len(in_expression) > 1:
            in_expression.pop()


def _terms(products: Iterable[Product]) -> _Terms:
    terms: _Terms = {}
    for product in products:
        terms.setdefault(frozenset(product), product)
    return terms


class _Expander:
    """formulaic's own expansion has no bound: it would list 20**20 products before merging them."""

    def __init__(self, masked: Masked, source: Source, reserved: Iterable[str]) -> None:
        self._masked = masked
        self._source = source
        self._not_inputs = set(map(source.position, reserved)) | source.row_labels
        self._budget = limits.TERM_PRODUCTS

    def response(self, node: Node) -> Written:
        if node.operands or node.is_number or node.text == ".":
            raise InputError(
                "The left of ~ must be one column or expression. Put arithmetic inside I()."
            )
        written = self._factor(node)
        expression = (
            Column(written.text) if written.is_column else parse_factor(written.text).expression
        )
        self._not_inputs |= {self._source.position(leaf.name) for leaf in leaves(expression)}
        return written

    def expand(self, tree: Node) -> _Terms:
        # A long sum is a deep tree, so it is walked without recursion.
        order, pending = [], [tree]
        while pending:
            order.append(node := pending.pop())
            pending += node.operands[:1] if node.text in ("**", "^") else node.operands
        for token in order:
            if offset := token.text.startswith("offset(") and _offset_in(self._factor(token)):
                read = leaves(parse_factor(offset.text).expression)
                self._not_inputs |= {self._source.position(leaf.name) for leaf in read}
        stack: list[_Terms] = []
        for node in reversed(order):
            stack.append(self._node(node, stack))
            limits.check_size(0, len(stack[-1]))
        return stack[0]

    def _node(self, node: Node, stack: list[_Terms]) -> _Terms:
        symbol = node.text
        if symbol == ".":
            return self._other_columns()
        if node.is_number and symbol != "1":
            raise InputError(
                f"The number {symbol[:20]} cannot be a term. Put arithmetic inside I()."
            )
        if not node.operands:
            return _terms([() if node.is_number else (self._factor(node),)])
        if symbol in ("**", "^"):
            return self._power(stack.pop(), node.operands[1])
        right = stack.pop()
        left = stack.pop() if len(node.operands) == 2 else {}
        if symbol == "%in%":
            symbol, left, right = "/", right, left
        match symbol:
            case "-":
                return {key: term for key, term in left.items() if key not in right}
            case ":":
                return self._cross(left, right)
            case "*":
                additions = [right, self._cross(left, right)]
            case "/":
                parents = tuple(dict.fromkeys(itertools.chain(*left.values())))
                additions = [self._cross(_terms([parents]), right)]
            case _:
                additions = [right]
        for terms in additions:
            for key, term in terms.items():
                left.setdefault(key, term)
        return left

    def _factor(self, token: Node) -> Written:
        code = token.text[1:-1] if token.text.startswith("{") else token.text
        if code in self._masked.columns:
            name = self._masked.columns[code]
            self._source.position(name)
            return Written(name, is_column=True)
        return Written(self._masked.restore(code), is_column=False)

    def _other_columns(self) -> _Terms:
        # The formula's spelling wins, so that `. - dose` also removes a column headed "Dose".
        spelled = {self._source.position(name): name for name in self._masked.columns.values()}
        self._spend(len(self._source.names))
        return _terms(
            (Written(spelled.get(position, name), is_column=True),)
            for position, name in enumerate(self._source.names)
            if position not in self._not_inputs
        )

    def _power(self, base: _Terms, exponent: Node) -> _Terms:
        if not re.fullmatch(r"[1-9][0-9]{0,3}", exponent.text):
            raise InputError("A power of terms needs a small whole number, as in (a + b + c)**2.")
        if len(base) == 1 and (term := next(iter(base.values()))):
            name = quoted(term[0].text) if term[0].is_column else term[0].text
            raise InputError(
                f"In a formula, a power crosses terms, and leaves {name} as it is. "
                f"For arithmetic, write I({name}**{exponent.text})."
            )
        result = base
        for _ in range(min(int(exponent.text), len(base)) - 1):
            result = self._cross(result, base)
        return result

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        self._spend(len(left) * len(right))
        terms = _terms(tuple(dict.fromkeys(a + b)) for a in left.values() for b in right.values())
        limits.check_size(0, len(terms))
        return terms

    def _spend(self, products: int) -> None:
        self._budget -= products
        if self._budget < 0:
            raise InputError(
                f"The formula expands to more than the limit of {limits.TERM_PRODUCTS:,} "
                "products of terms. Use fewer interactions or a lower power."
            )
