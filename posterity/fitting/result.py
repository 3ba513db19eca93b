"""Everything that a fit consists of."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.fitting.arguments import checked_seed
from posterity.fitting.intake import Table, data_of, refuse_impossible
from posterity.fitting.level_notes import warn_of_undetermined
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct
from posterity.problems.model import BoundModel
from posterity.problems.offers import Fitted, offers
from posterity.problems.problem import Problem
from posterity.tables import Groups, TableSource, read_table
from posterity.tables.reading.source import Source


@struct
class Result:
    """A user's own PyMC model holds its data itself, so its fit has no `table`."""

    posterior: Posterior
    variables: tuple[Variable, ...]
    seed: int
    problem: Problem
    table: Table | None
    notes: tuple[str, ...] = ()

    def ready_made(self, purpose: str) -> tuple[BoundModel, Table]:
        problem = BoundModel.of(
            self.problem,
            f"{purpose} needs one of posterity's models. With your own PyMC model, use "
            "fit.predict or fit.predictive_draws, or pass fit.idata to PyMC's functions.",
        )
        assert self.table is not None, "a ready-made model is fitted to a table"
        return problem, self.table

    @property
    def bound(self) -> BoundModel | None:
        """The problem, unless it is a user's own PyMC model."""
        return self.ready_made("This")[0] if self.table else None

    @property
    def is_pooled(self) -> bool:
        return self.posterior.method == "pooled"

    def refuse_pooled(self, purpose: str, cure: str) -> None:
        if self.is_pooled:
            raise InputError(f"{purpose} needs a fit to one table, and this one is pooled. {cure}")

    def copies(self) -> list[Self]:
        """Each completed table with its own draws, or the fit itself if it is not pooled."""
        if not (self.table and self.table.rows is not None and self.is_pooled):
            return [self]
        (problem, table), posterior, found = self.ready_made("This"), self.posterior, []
        for k, rows in enumerate([self.table.rows, *table.other_copies]):
            draws = {name: v[posterior.stats["copy"] == k] for name, v in posterior.draws.items()}
            own = Posterior("copy", draws, posterior.kind, posterior.checks)
            bound = problem.model.bind(data_of(table.design, rows))
            alone = replace(table, rows=rows, other_copies=())
            found.append(replace(self, posterior=own, problem=bound, table=alone))
        return found

    def thinned(self, most: int) -> Self:
        return replace(self, posterior=self.posterior.thinned(most))

    @property
    def offers(self) -> list[str]:
        """The names of the methods that the model adds to its fits."""
        return offers(type(self.problem))

    def rows(self, frame: pd.DataFrame, groups: Groups = "fitted", seed: int | None = None) -> Rows:
        """The inputs of new rows, checked."""
        rows = self.ready_made("Prediction")[1].design.rows(frame, groups, seed)
        self.check(rows, frame)
        return rows

    def check(self, rows: Rows, frame: pd.DataFrame) -> None:
        problem, table = self.ready_made("Prediction")
        if rows.series and (rows.series.codes >= 0).any():  # its residuals differ by copy
            self.refuse_pooled("Predicting a fitted series", 'Say groups="new" (--groups new).')
        refuse_impossible(problem.model, table.design, rows, frame)
        warn_of_undetermined(problem, table.design, rows, frame)

    @property
    def fitted(self) -> Fitted:
        problem, table = self.ready_made("This")

        def row_index() -> pd.Index:
            return pd.RangeIndex(len(problem.data.x)) if table.rows is None else table.rows.index

        def generator(seed: int | None) -> np.random.Generator:
            return np.random.default_rng(checked_seed(seed))

        return Fitted(self.posterior, read_table, table.design.rows, row_index, generator)

    def with_rows(self, source: TableSource) -> Self:
        """Give back the training rows to a fit that was saved without them."""
        self.refuse_pooled("data=", "Save it with its rows.")
        problem, table = self.ready_made("data=")
        # A fit with no missing cells may have dropped the rows that had any.
        design = table.design if problem.data.missing_cells else replace(table.design, gaps="never")
        rows = design.used(Source(read_table(source), design.dates))
        data = data_of(table.design, rows)
        if not all(map(_agree, data.every_statistics, problem.data.every_statistics)):
            raise InputError(
                f"data= must be the {problem.data.count:,} rows that were fitted, and these "
                f"{data.count:,} differ from them."
            )
        return replace(self, problem=problem.model.bind(data), table=replace(table, rows=rows))


def _agree(given: Statistics, known: Statistics) -> bool:
    """The same count, means and cross products, up to the rounding of another row order."""
    scale = known.sd + 1e-6 * np.abs(known.mean)
    scale[scale == 0] = 1
    first, second = (part.root / scale for part in (given, known))
    return (
        np.isclose(given.count, known.count, rtol=1e-12).item()
        and np.allclose((given.mean - known.mean) / scale, 0, atol=1e-7)
        and np.allclose((first.T @ first - second.T @ second) / known.count, 0, atol=1e-7)
    )
