"""Rows of a table with how many times each counts, and the folds that share out their copies."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from posterity.core.spec import whole_number
from posterity.core.weights import copies_of
from posterity.evaluation.splits import Scheme
from posterity.numerics.arrays import Array
from posterity.problems.model import Model
from posterity.tables import learn_design
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading.source import Source, quoted

MOST_SHUFFLED_COPIES = 1_000_000
_MOST_RANDOM_FOLDS = 1000


@dataclass(frozen=True, eq=False)
class Part:
    """Positions of rows, and how much of each row's weight is in this part."""

    rows: Array
    weights: Array

    @classmethod
    def holding(cls, weights: Array) -> Self:
        return cls(np.flatnonzero(weights), weights[weights > 0])


type Cut = tuple[Part, Part]
"""The training part and the test part of one fold."""


@dataclass(frozen=True, eq=False)
class WeightedTable:
    frame: pd.DataFrame
    weights: Array
    is_survey: bool = False

    @classmethod
    def of(cls, frame: pd.DataFrame, weights: Weights | None) -> Self:
        """A missing weight is 0. Without the column, each row counts once."""
        source, is_survey = Source(frame), weights is not None and weights.are == "sampling"
        if weights is None or not source.has(weights.column):
            return cls(frame, np.ones(len(frame)), is_survey)
        given = np.nan_to_num(weights.read(source))
        return cls(frame, np.sign(given) if weights.are == "precision" else given, is_survey)

    def take(self, part: Part) -> Self:
        return replace(self, frame=self.frame.iloc[part.rows], weights=part.weights)

    def observations(self, weights: Array) -> Array:
        """How many observations these weights of its rows stand for."""
        return np.sign(weights) if self.is_survey else weights

    def cuts(self, scheme: Scheme, count: int, seed: int) -> list[Cut]:
        """The folds of the repeated table, which is never built."""
        copies = copies_of(self.weights, survey=self.is_survey)
        excess = copies.sum() / max(MOST_SHUFFLED_COPIES, len(copies))
        if scheme.time:
            copies = np.ones_like(copies)
        elif excess > 1 and scheme.group:  # rows stay whole, so only their proportions matter
            copies = np.ceil(copies / excess).astype(np.int64)
        elif excess > 1:
            return self._random_folds(scheme, copies, count, seed)
        row_of = np.repeat(np.arange(len(copies)), copies)

        def part(positions: Array) -> Part:
            held = np.bincount(row_of[positions], minlength=len(copies))
            return Part.holding(self._weight_of(held, copies))

        return [(part(a), part(b)) for a, b in scheme.folds(self.frame, count, seed, row_of)]

    def _random_folds(self, scheme: Scheme, copies: Array, count: int, seed: int) -> list[Cut]:
        """Put each copy in a random fold, where they are too many to shuffle."""
        scheme.strata(self.frame)  # a wrong name is still an error
        count = whole_number("folds", count, least=2, most=_MOST_RANDOM_FOLDS)
        rng, left, cuts = np.random.default_rng(seed), copies, []
        for remaining in range(count, 0, -1):
            held = rng.binomial(left, 1 / remaining)
            left = left - held
            train, test = (Part.holding(self._weight_of(n, copies)) for n in (copies - held, held))
            cuts.append((train, test))
        return cuts

    def _weight_of(self, some: Array, copies: Array) -> Array:
        return np.where(some == copies, self.weights, some * (self.weights / copies))

    def posed(self, model: Model) -> tuple[Model, pd.DataFrame]:
        """What to pass to `fit`, so that the model counts the rows by these weights."""
        if (weights := Weights.of(model.inputs)) is None or not weights.are_counts:
            return model, self.frame  # its rows are whole
        frame, source, column = self.frame.rename(columns=str), Source(self.frame), weights.column
        design, position = learn_design(model.inputs, frame)[0], source.position(column)
        if list(map(source.position, design.reads)).count(position) == 1:
            return model, frame.assign(**{source.names[position]: self.weights})
        # The column is an input too, and keeps its values. A `.` must still leave it out.
        spare = "_" + max(source.names, key=len)
        changes: dict[str, Any] = {"weights": spare}
        if _casefolded(column) not in [_casefolded(term.label.strip("`")) for term in design.terms]:
            changes["formula"] = f"{model.inputs.formula} - {quoted(source.names[position])}"
        return replace(model, **changes), frame.assign(**{spare: self.weights})


def _casefolded(name: str) -> str:
    """A column is found regardless of case and outer spaces."""
    return name.strip().casefold()
