"""A formula with its learned state: the map from any table to a model's arrays."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT, Layout
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.formulas import saved
from posterity.tables.formulas.coding import ColumnBlock
from posterity.tables.formulas.factor import CodedTerm, Factor, as_read, lacking_rows, usable_rows
from posterity.tables.formulas.magnitudes import is_moderate, refuse_huge
from posterity.tables.formulas.masking import Masked
from posterity.tables.formulas.tally import Tally, count_fractional
from posterity.tables.reading.categories import positions_among
from posterity.tables.reading.source import Selection, Source

# Columns are written into a row-major matrix, so the rows in hand should fit the cache.
_ROWS_AT_ONCE = 8192
_EXPOSURE_CURE = (
    "An offset must be finite, so an exposure must be above 0. A row with none says nothing about "
    "the rate: remove it, or correct the cell."
)


@dataclass(frozen=True)
class Design:
    """Made by `learn_design`. `dates` names the columns that hold dates."""

    formula: str | None
    factors: tuple[Factor, ...]
    terms: tuple[CodedTerm, ...]
    outcome: Factor | None
    dates: tuple[str, ...]
    weights: Factor | None = None
    extras: tuple[int, ...] = ()
    """Positions in `factors`."""

    @cached_property
    def layout(self) -> Layout:
        """The meaning of the columns of `rows`, and of `response`."""
        columns: list[str] = []
        terms: list[str] = []
        categorical: list[bool] = []
        intercept = None
        for term in self.terms:
            for block in term.blocks:
                labels = [self.factors[f].column_labels(reduced) for f, reduced in block]
                width = math.prod(map(len, labels))
                limits.check_size(0, len(columns) + width)
                if not block:
                    intercept = len(columns)
                products = itertools.product(*reversed(labels))
                columns += [":".join(reversed(names)) if block else INTERCEPT for names in products]
                terms += [term.label] * width
                kinds = [self.factors[use.factor].levels is not None for use in block]
                categorical += [bool(kinds) and all(kinds)] * width
        return Layout(
            tuple(columns),
            tuple(terms),
            tuple(categorical),
            response=self.outcome.text if self.outcome else None,
            classes=(self.outcome.levels or ()) if self.outcome else (),
            intercept=intercept,
            extras=tuple(self.factors[position].text for position in self.extras),
        )

    def rows(self, frame: pd.DataFrame) -> Rows:
        """The inputs of every row of `frame`, for prediction. It needs no response or weights."""
        count, width = len(frame), len(self.layout.columns)
        limits.check_size(count, width + len(self.extras))
        source = Source(frame, self.dates)
        lacking = lacking_rows(list(self.factors), source)
        x = np.empty((count, width))
        extras = {name: np.full(count, np.nan) for name in self.layout.extras}
        for start in range(0, count, _ROWS_AT_ONCE):
            at: Selection = slice(start, start + _ROWS_AT_ONCE)
            if lacking[at].any():
                x[at] = np.nan
                at = start + np.flatnonzero(~lacking[at])
                part = self._fill(np.empty((len(at), width)), source, at)
                x[at] = part.x
            else:
                part = self._fill(x[at], source, at)
            for name, values in part.extras.items():
                extras[name][at] = values
        return Rows(x, extras=extras, lacking=lacking if lacking.any() else None)

    def response(self, frame: pd.DataFrame) -> Array | None:
        """Return float64 (N,): the response, or positions in `layout.classes`. NaN is missing."""
        if self.outcome is None:
            return None
        source = Source(frame, self.dates)
        lacking = lacking_rows([self.outcome], source)
        rows = np.flatnonzero(~lacking) if lacking.any() else slice(None)
        response = np.full(len(frame), np.nan)
        response[rows] = self._outcomes(self.outcome, source, rows)
        return response

    @property
    def _needed(self) -> list[Factor]:
        return [self.outcome, *self.factors] if self.outcome else list(self.factors)

    @property
    def reads(self) -> list[str]:
        """The columns that a fit needs."""
        return [name for f in (*self._needed, self.weights) if f for name, _ in f.reads]

    def lacking(self, frame: pd.DataFrame) -> Array:
        """Mark the rows without an input or the response."""
        return lacking_rows(self._needed, Source(frame, self.dates))

    def used(self, source: Source) -> pd.DataFrame:
        """The rows that a fit can use, in the columns that it needs."""
        return as_read([*self._needed, *filter(None, [self.weights])], source, self.usable(source))

    def arrays(self, source: Source, rows: Selection, order: Literal["C", "F"] = "C") -> Rows:
        """For rows that are usable."""
        count = len(rows) if isinstance(rows, np.ndarray) else len(range(len(source.frame))[rows])
        inputs = self._fill(np.empty((count, len(self.layout.columns)), order=order), source, rows)
        y = self._outcomes(self.outcome, source, rows) if self.outcome else None
        weights = self.weights.values(source, rows) if self.weights else None
        return replace(inputs, y=y, weights=weights)

    def usable(self, source: Source) -> Selection:
        return usable_rows(self._needed, self.weights, source)[0]

    def tally(self, source: Source, usable: Selection) -> Tally:
        dropped = len(source.frame) - len(usable) if isinstance(usable, np.ndarray) else 0
        if self.weights is None:
            return Tally(dropped)
        weights = source.numbers(self.weights.text)
        return Tally(dropped, int((weights == 0).sum()), count_fractional(weights[usable]))

    def unseen(self, frame: pd.DataFrame) -> Array:
        """Mark the rows, all complete, with a level or a class that was not in the fitted data."""
        source, marked = Source(frame, self.dates), np.zeros(len(frame), dtype=bool)
        for factor in (*self.factors, self.outcome):
            if factor is not None and factor.levels is not None:
                cells = factor.cells(source, slice(None))
                marked |= positions_among(factor.levels, cells.labels)[cells.codes] < 0
        return marked

    def to_json(self) -> dict[str, Any]:
        """Return the design as dicts, lists, strings and finite numbers."""
        return {
            "version": saved.VERSION,
            "formula": self.formula,
            "dates": list(self.dates),
            "response": saved.factor_to_json(self.outcome) if self.outcome else None,
            **({"weights": saved.factor_to_json(self.weights)} if self.weights else {}),
            **({"extras": list(self.extras)} if self.extras else {}),
            "factors": [saved.factor_to_json(factor) for factor in self.factors],
            "terms": [saved.term_to_json(term) for term in self.terms],
        }

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Self:
        """Rebuild a design. Its expressions pass the allow-list again."""
        try:
            saved.check_version(record["version"])
            if record["formula"] is not None:
                Masked(record["formula"])
            factors = tuple(map(saved.factor_from_json, record["factors"]))
            design = cls(
                record["formula"],
                factors,
                tuple(saved.term_from_json(term, len(factors)) for term in record["terms"]),
                None if record["response"] is None else saved.factor_from_json(record["response"]),
                tuple(map(str, record["dates"])),
                saved.factor_from_json(record["weights"]) if record.get("weights") else None,
                tuple(record.get("extras", ())),
            )
            limits.check_size(0, len(design.layout.columns))
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, ArithmeticError) as error:
            raise InputError(
                f"The saved formula is damaged ({error!r}). Restore the file, or fit again."
            ) from error
        return design

    def _fill(self, out: Array, source: Source, rows: Selection) -> Rows:
        """The inputs of complete rows, with the design columns written into `out`."""
        values = [self.values(position, source, rows) for position in range(len(self.factors))]
        start, places = 0, []
        for term in self.terms:
            for block in term.blocks:
                columns = self._product(block, values, len(out))
                places.append((term.label, block, slice(start, start := start + columns.shape[1])))
                out[:, places[-1][-1]] = columns
        if not is_moderate(out):
            for label, block, place in places:
                factors = [self.factors[use.factor] for use in block]
                refuse_huge(label, factors, out[:, place], source, rows)
        extras = {self.factors[at].text: np.asarray(values[at], dtype=float) for at in self.extras}
        return Rows(out, extras=extras)

    def values(self, position: int, source: Source, rows: Selection) -> Array:
        """Those of one of `factors`."""
        cure = _EXPOSURE_CURE if position in self.extras else None
        return self.factors[position].values(source, rows, cure)

    def _outcomes(self, outcome: Factor, source: Source, rows: Selection) -> Array:
        values = outcome.values(source, rows).astype(float, copy=False)
        if not is_moderate(values):
            refuse_huge(outcome.label, [outcome], values[:, None], source, rows)
        return values

    def _product(self, block: ColumnBlock, values: list[Array], count: int) -> Array:
        if not block:
            return np.ones((count, 1))
        product, *others = (self.factors[f].columns(values[f], reduced) for f, reduced in block)
        for other in others:
            width = other.shape[1] * product.shape[1]
            with np.errstate(over="ignore", invalid="ignore"):
                product = (other[:, :, None] * product[:, None, :]).reshape(count, width)
        return product
