"""Group terms and smooths: columns whose coefficients share an inferred sd."""

from dataclasses import dataclass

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
class CodedGroup:
    """All the terms that one grouping has in the formula."""

    grouping: Grouping
    slopes: tuple[Slopes, ...]
    parameter: str | None = None

    @property
    def terms(self) -> tuple[CodedTerm, ...]:
        return tuple(term for each in self.slopes for term in each.terms)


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
