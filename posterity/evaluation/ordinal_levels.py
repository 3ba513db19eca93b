"""The levels of an ordinal response, declared to folds that may lack some."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from posterity.core.layout import Label
from posterity.tables import Design
from posterity.tables.reading.categories import in_order, positions_among
from posterity.tables.reading.source import Source


@dataclass(frozen=True)
class OrdinalLevels:
    column: str
    labels: tuple[Label, ...]

    @classmethod
    def of(cls, design: Design, train: pd.DataFrame, others: Sequence[pd.DataFrame]) -> Self | None:
        """`design` was learned from `train`. Numbers that only `others` hold have a place too."""
        if design.outcome is None or not design.outcome.is_column:
            return None
        column, labels = design.outcome.text, list(design.layout.classes)
        dtype = Source(train).column(column).dtype
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            return cls(column, tuple(labels))
        for frame in others:
            found = Source(frame).categories(column).present(slice(None))
            new = [x for x, at in zip(found, positions_among(labels, found), strict=True) if at < 0]
            labels += [x for x in new if isinstance(x, str) == isinstance(labels[0], str)]
        return cls(column, tuple(in_order(labels)))

    def declared_in(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The table, whose rows are complete, with its response as an ordered Categorical."""
        source = Source(frame)
        cells = source.categories(self.column)
        codes = positions_among(self.labels, cells.labels)[cells.codes]
        declared = frame.copy(deep=False)
        ordered = pd.Categorical.from_codes(codes, pd.Index(self.labels), ordered=True)
        declared.isetitem(source.position(self.column), ordered)
        return declared
