"""A masked formula as a tree of operators. The grammar is formulaic's, which is slow to import."""

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from posterity.core.errors import InputError

BARS = ("|", "||")
_PRECEDENCE = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%in%": 3, ":": 4, "**": 5, "^": 5}
_SIGNS = ("+", "-")
_TOKEN = re.compile(r"\s*(?:(?P<call>[A-Za-z][\w.]*\(|\{)|(?P<other>%in%|\*\*|\|\||[\w.]+|\S))")
_LEAF = re.compile(r"[\w.{]")
_AFTER_BAR = re.compile(r"\|[^][{}]*$")
_NUMBER = re.compile(r"[0-9.]*[0-9][0-9.]*")


class Node(NamedTuple):
    """An operator with its operands, or else a leaf: `.`, a number, a name or an expression."""

    text: str
    operands: tuple["Node", ...] = ()

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.text))

    def leaves(self) -> Iterator[str]:
        pending = [self]
        while pending:
            pending += (node := pending.pop()).operands
            if not node.operands:
                yield node.text


def parse(code: str) -> tuple[Node | None, Node]:
    """The two sides of `~`. The right one starts with the intercept. May raise `SyntaxError`."""
    if "::" in code:
        raise InputError("A formula names no package. Write ns(x, df=4), not splines::ns(x, df=4).")
    # `0` means "without the intercept".
    tokens = [part for token in _tokens(code) for part in (("-", "1") if token == "0" else [token])]
    split = tokens.index("~") if "~" in tokens else -1
    left = _tree(tokens[:split]) if split > 0 else None
    return left, _tree(["1", "+", *_with_group_intercepts(tokens[split + 1 :])])


def _with_group_intercepts(tokens: list[str]) -> list[str]:
    """The left of a bar starts with an intercept too."""
    found: list[str] = []
    opened: list[int] = []
    for token in tokens:
        if token in BARS:
            if not opened:
                raise InputError("A group term goes in brackets, as in 'y ~ x + (1 | g)'.")
            if found[-2:-1] == ["|"]:
                raise InputError(
                    "A group term has one bar, as in (1 | g). Its effects cannot be correlated "
                    "with those of another formula, as by brms's (1 | p | g)."
                )
            found[opened[-1] : opened[-1]] = "1", "+"
        found.append(token)
        if token in ("(", "["):
            opened.append(len(found))
        elif token in (")", "]") and opened:
            opened.pop()
    return found


def _tokens(code: str) -> Iterator[str]:
    position = 0
    while found := _TOKEN.match(code, position):
        position = found.end()
        if found["other"]:
            yield found["other"]
            continue
        depth = 1
        while depth:
            if position == len(code):
                raise SyntaxError("a bracket is not closed")
            depth += (code[position] in "([{") - (code[position] in ")]}")
            position += 1
        text = code[found.start("call") : position]
        text = _AFTER_BAR.sub(lambda end: end[0].replace(":", "@"), text)  # as in f(t | a:b)
        braced = text[0] + text[-1] == "{}"
        # One spelling, however it was spaced.
        spelled = ast.unparse(ast.parse(text[1:-1].strip() if braced else text, mode="eval"))
        yield (f"{{{spelled}}}" if braced else spelled).replace(" @ ", ":")


def _tree(tokens: list[str]) -> Node:
    """Dijkstra's shunting yard, which needs no recursion however long the formula is."""
    nodes: list[Node] = []
    waiting: list[tuple[str, int]] = []  # operators with their arity, and brackets with 0

    def reduce(precedence: int) -> None:
        while waiting and _PRECEDENCE.get(waiting[-1][0], 0) >= precedence:
            symbol, arity = waiting.pop()
            nodes[-arity:] = [Node(symbol, tuple(nodes[-arity:]))]

    expects_operand = True
    for token in _with_signs_merged(tokens):
        if expects_operand and token in ("(", "["):
            waiting.append((token, 0))
        elif expects_operand and token in _SIGNS and not (waiting and waiting[-1][1]):
            waiting.append((token, 1))
        elif expects_operand and _LEAF.match(token):
            nodes.append(Node(token))
            expects_operand = False
        elif not expects_operand and token in (")", "]"):
            reduce(1)
            if not waiting or waiting.pop()[0] + token not in ("()", "[]"):
                raise SyntaxError("the brackets do not match")
        elif not expects_operand and token in _PRECEDENCE:
            reduce(_PRECEDENCE[token] + (token in ("**", "^")))  # powers group from the right
            waiting.append((token, 2))
            expects_operand = True
        else:
            raise SyntaxError(f"{token} is misplaced")
    if not expects_operand:
        reduce(1)
    if expects_operand or waiting:
        raise SyntaxError("the formula ends early")
    return nodes[0]


def _with_signs_merged(tokens: list[str]) -> list[str]:
    merged: list[str] = []
    for token in tokens:
        if token in _SIGNS and merged and merged[-1] in _SIGNS:
            merged[-1] = "+" if merged[-1] == token else "-"
        else:
            merged.append(token)
    return merged
