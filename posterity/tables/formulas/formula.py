"""Expand a formula's operators into terms, within a budget."""

import ast
import itertools
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from posterity.core.errors import InputError
from posterity.tables import limits
from posterity.tables.formulas.allow_list import literal, parse_factor, syntax_tree
from posterity.tables.formulas.expressions import leaves
from posterity.tables.formulas.masking import Masked
from posterity.tables.formulas.syntax import BARS, Node, parse
from posterity.tables.reading.source import Source, quoted

_OFFSET = re.compile(r"offset\((.*)\)", re.DOTALL)


class Written(NamedTuple):
    """A factor of a term: a column's name, or the text of an expression."""

    text: str
    is_column: bool

    @property
    def spelled(self) -> str:
        """As a formula needs it."""
        return quoted(self.text) if self.is_column else self.text


type Product = tuple[Written, ...]
"""A term. The intercept is the empty product."""
type _Terms = dict[frozenset[Written], Product]


class WrittenGroup(NamedTuple):
    """`(slopes | by)`"""

    slopes: tuple[Product, ...]
    by: Product
    correlated: bool
    parameter: str | None = None


class WrittenSmooth(NamedTuple):
    """`s(inputs, by=by)`. Its `name` leaves out k, and its `basis` leaves out `by`."""

    name: str
    inputs: Product
    basis: Written
    by: Written | None
    grows: bool
    is_cyclic: bool
    parameter: str | None = None


class WrittenCall(NamedTuple):
    """`kind(inputs | by, **options)`"""

    kind: str
    name: str
    inputs: Product
    by: Product
    options: dict[str, Any]
    parameter: str | None = None


@dataclass(frozen=True)
class Formula:
    response: Written | None
    terms: tuple[Product, ...]
    offsets: tuple[Written, ...] = ()
    """What stands inside each `offset()`."""
    groups: tuple[WrittenGroup, ...] = ()
    smooths: tuple[WrittenSmooth, ...] = ()
    calls: tuple[WrittenCall, ...] = ()

    @property
    def with_bars(self) -> list[WrittenGroup | WrittenCall]:
        return [*self.groups, *(call for call in self.calls if call.by)]

    def within(self, kind: str) -> "Formula":
        """With one call of this kind in place of the plain terms. Any intercept stays."""
        if not (inputs := tuple(dict.fromkeys(part for term in self.terms for part in term))):
            raise InputError("The formula has no input. Write it like 'y ~ x'.")
        call = WrittenCall(kind, f"{kind}({', '.join(x.text for x in inputs)})", inputs, (), {})
        return replace(self, terms=((),) * (() in self.terms), calls=(call, *self.calls))


def parse_formula(
    text: str, source: Source, reserved: Iterable[str] = (), kinds: Collection[str] = ()
) -> Formula:
    """Return the response, and the terms in formulaic's order.

    `.` stands for the columns that are not `reserved`, the response, an offset or a group.
    `kinds` are the names of any further Gaussian terms.
    """
    masked = Masked(text, kinds)
    left, tree = _sides(masked, text)
    expander = _Expander(masked, source, reserved)
    response = None if left is None else expander.response(left)
    terms = sorted(expander.expand(tree).values(), key=len)
    offsets = _alone(
        terms,
        _offset_in,
        "An offset has no coefficient, so it cannot be in an interaction. Add it alone, as in "
        "'y ~ x + offset(log(t))'.",
    )
    groups = _alone(
        terms,
        expander.groups.get,
        "A group term cannot be in an interaction. For a slope at each level, write (1 + x | g).",
    )
    smooths = _alone(
        terms,
        _smooth_in,
        "A smooth cannot be in an interaction. For a curve at each level, write s(x, by=g).",
    )
    calls = _alone(
        terms,
        lambda factor: _call_in(factor, kinds),
        "A term with effects of its own cannot be in an interaction. For a copy at each level, "
        "put | g after its inputs.",
    )
    plain = [term for term in terms if term not in {*offsets, *groups, *smooths, *calls}]
    for smooth in smooths.values():
        plain += _straight_part(smooth, groups.values())
    used = [*plain, *(t for g in groups.values() for t in (*g.slopes, g.by))]
    used += [each.inputs for each in smooths.values()]
    if any(response in t for t in [*used, *(each.inputs + each.by for each in calls.values())]):
        raise InputError(f"The response of {text!r} is also a predictor. Remove it on the right.")
    return Formula(
        response,
        tuple(sorted(_terms(plain).values(), key=len)),
        tuple(offsets.values()),
        tuple(groups.values()),
        tuple(smooths.values()),
        tuple(calls.values()),
    )


def _alone[T](
    terms: Iterable[Product], meaning: Callable[[Written], T | None], refusal: str
) -> dict[Product, T]:
    """The terms of a special kind, which takes part in no interaction."""
    found = {term: inner for term in terms for part in term if (inner := meaning(part))}
    if any(len(term) > 1 for term in found):
        raise InputError(refusal)
    return found


def _as_call(factor: Written, names: Collection[str]) -> tuple[Masked, ast.Call] | None:
    if factor.is_column or "(" not in factor.text or factor.text.partition("(")[0] not in names:
        return None
    masked = Masked(factor.text, names)
    masked.code = masked.code.replace(":", "@")  # as in (t | a:b), which Python cannot read
    call = syntax_tree(masked, factor.text)
    return (masked, call) if isinstance(call, ast.Call) else None


def _written(masked: Masked, node: ast.expr) -> Written:
    name = masked.columns.get(code := ast.unparse(node))
    return Written(masked.restore(code) if name is None else name, is_column=name is not None)


def _call_in(factor: Written, kinds: Collection[str]) -> WrittenCall | None:
    if (found := _as_call(factor, kinds)) is None:
        return None
    (masked, call), kind = found, factor.text.partition("(")[0]
    name, inputs = masked.restore(ast.unparse(call).replace(" @ ", ":")), list(call.args)
    by: list[ast.expr] = []
    if not inputs:
        raise InputError(f"{name} has no input. Write it like {kind}(x), or {kind}(x | g).")
    if isinstance(last := inputs[-1], ast.BinOp) and isinstance(last.op, ast.BitOr):
        inputs[-1], by = last.left, [last.right]
    while by and isinstance(pair := by[0], ast.BinOp) and isinstance(pair.op, ast.MatMult):
        by[:1] = pair.left, pair.right
    if any(isinstance(each, ast.BinOp) for each in by) or "by" in [w.arg for w in call.keywords]:
        raise InputError(
            f"In {name}, the levels come after a bar, as one column or several joined by colons: "
            f"{kind}(x | g), or {kind}(x | a:b)."
        )
    written = (tuple(_written(masked, node) for node in each) for each in (inputs, by))
    options = {masked.restore(str(w.arg)): literal(masked, name, w.value) for w in call.keywords}
    return WrittenCall(kind, name, next(written), next(written), options)


def _smooth_in(factor: Written) -> WrittenSmooth | None:
    if (found := _as_call(factor, ["s"])) is None:
        return None
    masked, call = found
    settings = {word.arg: word.value for word in call.keywords}
    inputs = tuple(_written(masked, node) for node in call.args)
    if len(set(inputs)) != len(inputs) or len(inputs) not in (1, 2):
        raise InputError(
            f"In {factor.text[:200]}, s() takes one column or expression, or two different ones "
            "for a surface. For more, add smooths, as in s(x, z) + s(w)."
        )
    if set(settings) - {"k", "period", "by"} or any(isinstance(x, ast.Constant) for x in call.args):
        raise InputError(
            f"In {factor.text[:200]}, the settings of s() are k=, period= and by=. For a curve "
            "that joins up, write s(x, period=24), and for a group (1 | g)."
        )

    def text(*keys: str) -> str:
        given = (f"{key}={ast.unparse(settings[key])}" for key in keys if key in settings)
        return masked.restore(f"s({', '.join([*map(ast.unparse, call.args), *given])})")

    by = _written(masked, settings["by"]) if "by" in settings else None
    basis = Written(text("period", "k"), is_column=False)
    return WrittenSmooth(
        text("period", "by"), inputs, basis, by, "k" not in settings, "period" in settings
    )


def _straight_part(smooth: WrittenSmooth, groups: Iterable[WrittenGroup]) -> list[Product]:
    """A smooth's level and slopes are not penalised. A group term may give the levels instead."""
    inputs, by = () if smooth.is_cyclic else smooth.inputs, (smooth.by,) if smooth.by else ()
    has_levels = any(group.by == by and () in group.slopes for group in groups)
    if has_levels:  # wherever the origins lie
        inputs = tuple(Written(f"center({x.spelled})", is_column=False) for x in inputs)
    sizes = range(has_levels or not by, len(inputs) + 1)
    return [(*some, *by) for size in sizes for some in itertools.combinations(inputs, size)]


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
    try:
        return parse(masked.code)
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read the formula {text[:200]!r}. Write it like 'y ~ x + log(z)', close every "
            "bracket, put arithmetic inside I(), and put a column name with spaces in backticks."
        ) from error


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
        self.groups: dict[Written, WrittenGroup] = {}
        """By the factor that stands for each while the formula is expanded."""

    def response(self, node: Node) -> Written:
        if node.operands or node.is_number or node.text == ".":
            raise InputError(
                "The left of ~ must be one column or expression. Put arithmetic inside I()."
            )
        written = self._factor(node)
        self._reserve(written)
        return written

    def _reserve(self, factor: Written) -> None:
        """Keep its columns out of `.`."""
        read = leaves(parse_factor(*factor).expression)
        self._not_inputs |= {self._source.position(leaf.name) for leaf in read}

    def expand(self, tree: Node) -> _Terms:
        # A long sum is a deep tree, so it is walked without recursion.
        order, pending = [], [tree]
        while pending:
            order.append(node := pending.pop())
            pending += node.operands[:1] if node.text in ("**", "^") else node.operands
        for token in order:
            if offset := token.text.startswith("offset(") and _offset_in(self._factor(token)):
                self._reserve(offset)
            if token.text in BARS:
                names = map(self._masked.columns.get, token.operands[1].leaves())
                self._not_inputs |= {self._source.position(name) for name in names if name}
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
            case "|" | "||":
                return self._group_terms(left, right, correlated=symbol == "|")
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

    def _group_terms(self, left: _Terms, right: _Terms, *, correlated: bool) -> _Terms:
        if not left or not right or frozenset() in right:
            raise InputError(
                "A group term has 1 or some slopes on its left, and the group's column on its "
                "right, as in (1 + x | g)."
            )
        for part in itertools.chain(*left.values(), *right.values()):
            if part in self.groups or _offset_in(part) or _smooth_in(part):
                raise InputError(
                    "A group term cannot hold an offset, a smooth or another group term. Add each "
                    "by itself. For a curve at each level, write s(x, by=g)."
                )
        slopes = tuple(sorted(left.values(), key=len))
        found = [WrittenGroup(slopes, by, correlated) for by in right.values()]
        stand_ins = {Written(repr(group), is_column=False): group for group in found}
        self.groups |= stand_ins
        return _terms((stand_in,) for stand_in in stand_ins)

    def _factor(self, token: Node) -> Written:
        code = token.text[1:-1] if token.text.startswith("{") else token.text
        if code in self._masked.columns:
            name = self._masked.columns[code]
            self._source.position(name)
            return Written(name, is_column=True)
        return Written(self._masked.restore(code), is_column=False)

    def _other_columns(self) -> _Terms:
        # The formula's spelling wins, so that `. - dose` also removes a column headed "Dose".
        named = filter(self._source.has, self._masked.columns.values())  # Sum is no column
        spelled = {self._source.position(name): name for name in named}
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
            name = term[0].spelled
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
        if max(map(len, terms), default=0) > limits.FACTORS_IN_A_TERM:
            raise InputError(
                f"A term or a group joins more than the limit of {limits.FACTORS_IN_A_TERM} "
                "columns with :, * or /. Nest fewer, or compute their product as one column."
            )
        return terms

    def _spend(self, products: int) -> None:
        self._budget -= products
        if self._budget < 0:
            raise InputError(
                f"The formula expands to more than the limit of {limits.TERM_PRODUCTS:,} "
                "products of terms. Use fewer interactions or a lower power."
            )
