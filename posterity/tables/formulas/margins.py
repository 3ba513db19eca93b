"""Which design columns each column contains, as `year:g` contains `year` and `g`.

Shifting an input adds multiples of those columns to it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from posterity.core.layout import Margin
from posterity.tables import limits
from posterity.tables.formulas.expressions import Call, Constant, Expression, Operation, leaves
from posterity.tables.formulas.factor import Factor

_AFFINE = ("center", "scale", "standardize")


class Monomial(NamedTuple):
    """A column as a product. x² has the `numbers` (x, 0) and (x, 1), so a divisor is a subset."""

    numbers: frozenset[tuple[str, int]] = frozenset()
    categories: frozenset[str] = frozenset()


def monomial(parts: Sequence[tuple[Factor, int]]) -> Monomial:
    """Of the product of one column from each factor, given by its position among the factor's."""
    powers = sum((_of_column(f, at) for f, at in parts if f.levels is None), Counter[str]())
    numbers = ((base, k) for base, power in powers.items() for k in range(power))
    return Monomial(frozenset(numbers), frozenset(f.text for f, _ in parts if f.levels is not None))


def margins(columns: Sequence[Monomial], *, centred: bool) -> tuple[Margin, ...]:
    """Lowest order first. `centred` columns are free of the intercept already."""
    places: dict[Monomial, list[int]] = {Monomial(): []} if centred else {}
    for at, column in enumerate(columns):
        if column != Monomial() or not centred:
            places.setdefault(column, []).append(at)
    by_numbers: dict[frozenset[tuple[str, int]], list[Monomial]] = {}
    for column in places:
        by_numbers.setdefault(column.numbers, []).append(column)
    simplest_first = sorted(by_numbers, key=len)
    contained: dict[Monomial, set[int]] = {}
    for own in sorted(places, key=lambda each: (len(each.numbers), len(each.categories))):
        found = [each for each in by_numbers[own.numbers] if each.categories < own.categories]
        for numbers in simplest_first:
            if len(numbers) == len(own.numbers):
                break
            if numbers < own.numbers:
                # Other categories may span a missing margin, as g does the 1 in `0 + g + x`.
                whole = Monomial(numbers) in places and (numbers, own.categories) in places
                found += [
                    each
                    for each in by_numbers[numbers]
                    if each.categories <= own.categories or not whole
                ]
        contained[own] = {at for each in found for at in (*places[each], *contained[each])}
    return tuple(
        Margin(
            tuple(places[own]),
            tuple(sorted(lower)),
            tuple(at for each in by_numbers[own.numbers] for at in places[each]),
        )
        for own, lower in contained.items()
        if lower
    )


def _of_column(factor: Factor, at: int) -> Counter[str]:
    expression, fields = factor.parsed.expression, factor.parsed.fields
    if fields is None:
        return _powers(expression)
    assert isinstance(expression, Call)
    if expression.function != "poly":
        return Counter([f"{expression.text}[{at}]"])
    degrees = [at + 1] if len(expression.arguments) == 1 else str(fields[at]).split(".")
    pairs = zip(expression.arguments, map(int, degrees), strict=True)
    return sum((_raised(_powers(each), degree) for each, degree in pairs), Counter[str]())


def _powers(expression: Expression) -> Counter[str]:
    """Of its leading term. What is no polynomial counts as an input in its own right."""
    if not any(leaves(expression)):
        return Counter()
    match expression:
        case Call(function=function, arguments=(inner,)) if function in _AFFINE:
            return _powers(inner)
        case Operation(np.power, (base, Constant(degree))) if degree in range(1, limits.DEGREE):
            if (raised := _raised(_powers(base), int(degree))).total() <= limits.DEGREE:
                return raised
        case Operation(np.multiply, (left, right)):
            return _powers(left) + _powers(right)
        case Operation(np.divide, (left, right)) if not any(leaves(right)):
            return _powers(left)
        case Operation(np.add | np.subtract | np.negative | np.positive, operands):
            if len(varying := [each for each in operands if any(leaves(each))]) == 1:
                return _powers(varying[0])
    return Counter([repr(expression)])


def _raised(powers: Counter[str], degree: int) -> Counter[str]:
    return Counter({base: power * degree for base, power in powers.items()})
