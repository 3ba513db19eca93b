"""What a count is out of: its row's trials, or its exposure."""

import math
import re
from dataclasses import replace

import numpy as np

from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.tables.reading.source import Source


class Units:
    """`name` is None if the response has no such units. `columns` are read for nothing else."""

    def __init__(self, result: Result) -> None:
        problem, table = result.ready_made("This")
        self._problem, design = problem, table.design
        layout, one = design.layout, np.ones(1)
        example = Rows(
            one[:, None],
            extras=dict.fromkeys(layout.extras, one),
            named=dict.fromkeys(layout.named, one),
        )
        self.name: str | None = None
        factors = []
        if (trials := self._problem.trials(example)) is not None:
            factors = list(filter(None, [design.named.get("trials")]))
            self.name = factors[0].text if factors else str(int(trials[0]))
            self.name = f"({self.name})" if factors and not factors[0].is_column else self.name
        elif self._problem.exposures(example) is not None:
            factors = [design.factors[position] for position in design.extras]
            self.name = _exposure_name(layout.extras)
        self._factors = factors
        self.are_trials = trials is not None
        groupings = [factor for group in design.groups for factor in group.grouping.factors]
        self.columns = {name for factor in factors for name, _ in factor.reads}
        self.columns -= design.read_by_terms() | {name for f in groupings for name, _ in f.reads}

    def of(self, rows: Rows) -> Array:
        """Ones, if the response has no units."""
        found = (self._problem.trials if self.are_trials else self._problem.exposures)(rows)
        return np.ones(len(rows)) if found is None else found

    def in_table(self, source: Source) -> Array:
        """Ones, if the table does not give them."""
        ones = np.ones(len(source.frame))
        if not all(source.has(name) for factor in self._factors for name, _ in factor.reads):
            return ones
        each = [factor.values(source, slice(None)) for factor in self._factors]
        return np.asarray(math.prod(each if self.are_trials else map(np.exp, each), start=ones))

    def with_one_trial(self, rows: Rows) -> Rows:
        """As an input, the column of trials may be set to 0 or to a fraction."""
        ones = {"trials": np.ones(len(rows))} if "trials" in rows.named else {}
        return replace(rows, named={**rows.named, **ones})


def _exposure_name(offsets: tuple[str, ...]) -> str:
    if len(offsets) == 1 and (logged := re.fullmatch(r"(?:np\.)?log\(`?([^()`]*)`?\)", offsets[0])):
        return logged[1] if logged[1].isidentifier() else f"({logged[1]})"
    return "exposure"
