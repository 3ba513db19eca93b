"""The right side of `(x | a:b)`: which level each row belongs to."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError
from posterity.core.layout import Label
from posterity.core.rows import NEW_LEVEL
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.formulas.factor import Factor, lacking_rows
from posterity.tables.reading import mistakes
from posterity.tables.reading.categories import in_order
from posterity.tables.reading.source import Selection, Source

type Groups = Literal["fitted", "new", "none"]
"""Whose effects a prediction uses: each level's own, those of unseen levels, or no one's."""

_MOST_NAMED = 5


@dataclass(frozen=True)
class Grouping:
    """Its levels are the combinations of its factors' levels that the fitted rows hold."""

    factors: tuple[Factor, ...]
    combinations: tuple[tuple[int, ...], ...] = ()
    """For each of several factors, the position of its level in each combination."""
    is_declared: bool = False
    """Whether its one factor's levels were given, and so are not learned."""

    @property
    def name(self) -> str:
        return ":".join(factor.label for factor in self.factors)

    @cached_property
    def levels(self) -> tuple[Label, ...]:
        if not self.combinations:
            return self.factors[0].levels or ()
        pairs = zip(self.factors, self.combinations, strict=True)
        texts = [np.array(f.levels, dtype=object)[list(at)].astype(str) for f, at in pairs]
        return tuple(map(":".join, zip(*texts, strict=True)))

    def learned(self, source: Source, rows: Selection) -> Self:
        """With the levels that these complete rows hold."""
        if self.is_declared:
            self.factors[0].values(source, rows)  # it refuses any other level
            return self
        factors, positions = [], []
        for factor in self.factors:
            cells = factor.cells(source, rows)
            present = cells.present(slice(None))
            limits.check_group(self.name, len(present))
            levels = in_order(present)
            mistakes.warn_about_levels(factor.label, levels, 0)
            factors.append(replace(factor, levels=tuple(levels)))
            places = {level: at for at, level in enumerate(levels)}
            positions.append(np.array([places.get(x, -1) for x in cells.labels])[cells.codes])
        found = type(self)(tuple(factors))
        if len(factors) > 1:
            seen = pd.MultiIndex.from_arrays(positions).unique().sort_values()
            limits.check_group(self.name, len(seen))
            each = (tuple(seen.get_level_values(i).tolist()) for i in range(len(factors)))
            found = replace(found, combinations=tuple(each))
        if len(found.levels) < 2:
            raise InputError(
                f"{self.name} has the one level {found.levels[0]!r}, so there is no spread between "
                "levels to learn. Leave its group term out, or add rows of other levels."
            )
        return found

    def absent_column(self, source: Source) -> str | None:
        """The first that it reads and the table lacks."""
        names = (name for factor in self.factors for name, _ in factor.reads)
        return next((name for name in names if not source.has(name)), None)

    def require_columns(self, source: Source) -> None:
        if name := self.absent_column(source):
            raise InputError(
                f"The table has no column {name!r}, which says each row's level. Add it, or "
                'predict for new levels with groups="new", or for a typical one with "none" '
                "(--groups)."
            )

    def codes(self, source: Source, rows: Array, groups: Groups, seed: int | None) -> Array:
        """For complete rows, as `RandomRows.codes`. With a `seed`, new levels are told apart."""
        if groups == "none":
            return np.zeros(len(rows), dtype=np.intp)
        if groups == "new":
            return self._new_codes(source, rows, seed)
        positions = [factor.positions(source, rows) for factor in self.factors]
        codes: Array = positions[0]
        if self.combinations:
            known = pd.MultiIndex.from_arrays(self.combinations)
            codes = known.get_indexer(pd.MultiIndex.from_arrays(positions))
        if (unseen := codes < 0).any():
            self._warn_of(source, rows[unseen])
            codes[unseen] = self._new_codes(source, rows[unseen], seed)
        return codes

    def _new_codes(self, source: Source, rows: Array, seed: int | None) -> Array:
        if seed is None:
            return np.full(len(rows), NEW_LEVEL)
        # Where the table does not name a row's level, the row is a level of its own.
        numbers = np.arange(len(rows))
        if not self.absent_column(source):
            named = ~lacking_rows(self.factors, source)[rows]
            codes = [factor.cells(source, rows[named]).codes for factor in self.factors]
            numbers[named] = len(rows) + np.unique(codes, axis=1, return_inverse=True)[1]
        return NEW_LEVEL - 1 - int(np.random.default_rng(seed).integers(2**61)) - numbers

    def _warn_of(self, source: Source, rows: Array) -> None:
        each = [factor.cells(source, rows) for factor in self.factors]
        distinct = np.unique([cells.codes for cells in each], axis=1).T
        names = ", ".join(
            repr(":".join(str(cells.labels[code]) for cells, code in zip(each, codes, strict=True)))
            for codes in distinct[:_MOST_NAMED]
        )
        more = f" and {len(distinct) - _MOST_NAMED:,} more" * (len(distinct) > _MOST_NAMED)
        warnings.warn(
            f"The fit has not seen these levels of {self.name}: {names}{more}. Their effects are "
            'drawn from the population. If all levels are new, say groups="new" (--groups new).',
            DataWarning,
            stacklevel=2,
        )
