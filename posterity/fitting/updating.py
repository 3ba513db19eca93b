"""Fit again with more rows. The result is that of one fit to them all."""

from dataclasses import replace

import pandas as pd

from posterity.core.data import Data, merged
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.fitting.arguments import checked_seed, engine_for, resolved
from posterity.fitting.intake import (
    HEAD_ROWS,
    Table,
    in_memory,
    read_data,
    refuse_impossible,
    tally_of,
    warn_of_dropped,
)
from posterity.fitting.result import Result
from posterity.fitting.running import DEFAULT_DRAWS, run
from posterity.problems.model import Model
from posterity.problems.problem import Engine
from posterity.tables import Blocks, TableSource, open_table, read_table
from posterity.tables.formulas.relearning import refuse_stale_states, relearned
from posterity.tables.formulas.survey import no_usable_rows
from posterity.tables.reading import mistakes
from posterity.tables.reading.source import Source

_MOST_GROWTH = 10  # of a column's sd, under priors that were scaled to the old rows


def updated(
    result: Result,
    new: TableSource,
    method: str | Engine | None,
    seed: int | None,
    draws: int | None,
) -> Result:
    result.refuse_pooled("Updating", "Impute all the rows together, and fit them again.")
    problem, table = result.ready_made("Updating")
    model, old, posterior = table.given or problem.model, problem.data, result.posterior
    engine = engine_for(method or method_again(posterior), model)
    seed = result.seed if seed is None else checked_seed(seed)
    if model.needs != "statistics" and table.rows is None:
        raise InputError(
            f"Updating a {type(model).__name__} needs its old rows, and this fit has none. Give "
            "them back with po.load(path, data=old_rows) (--data)."
        )
    added = open_table(new)
    learns = any(factor.states for factor in table.design.factors)
    if table.rows is None or (
        isinstance(added, Blocks) and model.needs == "statistics" and not learns
    ):
        data, whole = _by_statistics(model, old, table, added)
    else:
        data, whole = _by_rows(model, table, table.rows, read_table(added))
    if table.given is None:
        _refuse_outgrown_priors(old, data)
    if draws is None:
        draws = DEFAULT_DRAWS if posterior.kind == "point" else posterior.summarised.size
    return run(resolved(model, data), whole, engine, draws, seed)


def method_again(posterior: Posterior) -> str:
    """Some methods may fail on a new posterior. auto tries those first, and can go on."""
    may_fail = posterior.method in ("importance", "quadrature", "emulation")
    return "auto" if may_fail else posterior.method


def _by_rows(
    model: Model, table: Table, old: pd.DataFrame, new: pd.DataFrame
) -> tuple[Data, Table]:
    mistakes.refuse_totals_row(Source(new))
    added = table.design.used(Source(new, table.design.dates))
    if not len(added):
        raise no_usable_rows()
    rows = pd.concat([old, added])
    design = relearned(table.design, rows)
    # A bad cell is named by its row in the new table.
    refuse_impossible(model, design, design.observed(added), new, usable=True)
    warn_of_dropped(tally := tally_of(design, new, added), len(added))
    data, design, patterns = in_memory(model, design, rows, rows)
    head = rows.iloc[:HEAD_ROWS]
    return data, Table(design, rows, table.tally + tally, table.given, patterns, head)


def _by_statistics(
    model: Model, old: Data, table: Table, new: pd.DataFrame | Blocks
) -> tuple[Data, Table]:
    refuse_stale_states(table.design, new)
    data, added = read_data(model, new, table.design)
    count, statistics = merged(
        (old.count, old.known_statistics), (data.count, data.known_statistics)
    )
    joined = Data(old.layout, count, statistics=statistics)
    if old.missing_cells or data.missing_cells:
        joined.summarise_by(old.patterns.merge(data.patterns))
    design = table.design
    if design.weights:
        design = replace(design, weights=replace(design.weights, typical=joined.typical_precision))
    return joined, replace(table, design=design, rows=None, tally=table.tally + added.tally)


def _refuse_outgrown_priors(old: Data, data: Data) -> None:
    """A file that does not say which of its priors were defaults cannot learn them again."""
    same = old.layout.columns == data.layout.columns and old.layout.classes == data.layout.classes
    if not same or (data.statistics.sd > _MOST_GROWTH * old.statistics.sd).any():
        raise InputError(
            "This fit was saved with priors that were scaled to its rows, and the new rows bring "
            "other levels or much wider columns. Fit all the rows at once."
        )
