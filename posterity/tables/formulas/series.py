"""The call that places each row in a series whose noise is correlated, such as `ar1(t | g)`."""

from dataclasses import dataclass

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import SERIES, RandomTerm, SeriesCall
from posterity.core.rows import NEW_LEVEL
from posterity.numerics.arrays import Array
from posterity.tables.formulas.factor import Factor
from posterity.tables.formulas.formula import WrittenCall, parse_formula
from posterity.tables.formulas.grouping import Grouping, Groups
from posterity.tables.formulas.random_terms import CodedCall
from posterity.tables.reading.source import Source


def written_series(asked: SeriesCall, source: Source) -> WrittenCall:
    formula = parse_formula(asked.text, source, (), [asked.kind])
    others = formula.response, any(formula.terms), formula.offsets, formula.groups, formula.smooths
    if any(others) or [(len(call.inputs), call.options) for call in formula.calls] != [(1, {})]:
        raise InputError(
            f"correlation= takes one call, on one time and with no keywords, such as "
            f"{asked.kind}(t | g), not {asked.text[:200]!r}."
        )
    return formula.calls[0]._replace(parameter=SERIES)


@dataclass(frozen=True)
class CodedSeries:
    """Without a `grouping`, all the rows are one series."""

    call: CodedCall
    grouping: Grouping | None = None

    @property
    def layout(self) -> RandomTerm:
        levels = self.grouping.levels if self.grouping else ()
        return RandomTerm(self.call.kind, self.call.name, levels, (), state=self.call.state)

    @property
    def factors(self) -> tuple[Factor, ...]:
        """Those that say which series a row is in."""
        return self.grouping.factors if self.grouping else ()

    def is_named_in(self, source: Source) -> bool:
        return not (self.grouping and self.grouping.absent_column(source))

    def codes(self, source: Source, lacking: Array, groups: Groups, seed: int | None) -> Array:
        """As `RandomRows.codes`. A table that does not name its series holds new ones."""
        codes, rows = np.full(len(lacking), NEW_LEVEL), np.flatnonzero(~lacking)
        is_fitted = groups == "fitted" and self.is_named_in(source)
        if self.grouping:
            codes[rows] = self.grouping.codes(source, rows, "fitted" if is_fitted else "new", seed)
        else:
            codes[rows] = 0 if is_fitted else NEW_LEVEL - 1
        return codes
