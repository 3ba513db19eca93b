"""The Gaussian terms of a design: groups, smooths and other calls."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from posterity.core.layout import INTERCEPT
from posterity.tables.formulas.factor import CodedTerm
from posterity.tables.formulas.grouping import Grouping


@dataclass(frozen=True)
class Slopes:
    """The left side of one `(1 + x | g)`."""

    terms: tuple[CodedTerm, ...]
    correlated: bool
    order: int
    """Its place among the formula's group terms."""


@dataclass(frozen=True)
class CodedCall:
    """`kind(inputs, **options)`. It multiplies a column of ones."""

    kind: str
    name: str
    inputs: tuple[int, ...]
    """Positions among the factors."""
    options: Mapping[str, Any]
    parameter: str | None = None
    state: Mapping[str, Any] = field(default_factory=dict)

    terms = (CodedTerm(INTERCEPT, ((),)),)


@dataclass(frozen=True)
class CodedGroup:
    """All the slopes that one grouping has in the formula, or else one `call` with a bar."""

    grouping: Grouping
    slopes: tuple[Slopes, ...]
    parameter: str | None = None
    call: CodedCall | None = None

    @property
    def terms(self) -> tuple[CodedTerm, ...]:
        return self.call.terms if self.call else tuple(t for own in self.slopes for t in own.terms)


@dataclass(frozen=True)
class CodedSmooth:
    """`term` is the basis, times any number given as `by`."""

    term: CodedTerm
    by: int | None = None
    """The position among the factors of a category whose levels each get a curve."""
    parameter: str | None = None
    grows: bool = False
    """Whether the fit chooses its number of knots."""
    origin: float = 0.0
    """What is taken from a number given as `by`."""

    @property
    def basis(self) -> int:
        """Its position among the factors."""
        return self.term.blocks[0][0].factor

    @property
    def multiplier(self) -> int | None:
        """That of any number given as `by`."""
        return next((use.factor for use in self.term.blocks[0][1:]), None)

    @property
    def terms(self) -> tuple[CodedTerm, ...]:
        return (self.term,)
