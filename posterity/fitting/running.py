"""Run an engine on a posed problem, first or again with more rows."""

import warnings

import numpy as np
import pandas as pd

from posterity.core.data import Data, merged
from posterity.core.errors import FitWarning, InputError
from posterity.core.posterior import kept_draws
from posterity.fitting.cells import one_sided_notes
from posterity.fitting.intake import Table, data_of, take_in
from posterity.fitting.result import Result
from posterity.fitting.setup import checked_draws, checked_seed, engine_for, resolved
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.problem import Engine, Problem, run_engine
from posterity.tables import TableSource, read_table
from posterity.tables.reading.source import Source

DEFAULT_DRAWS = 4000


def run(problem: Problem, table: Table | None, engine: Engine, draws: int, seed: int) -> Result:
    draws = checked_draws(draws, problem.variables if problem.is_bayesian else ())
    posterior = problem.arranged(run_engine(problem, engine, draws, np.random.default_rng(seed)))
    if failed := [str(check) for check in posterior.checks if not check.passed]:
        message = "\n  ".join([f"Do not trust this {posterior.method} fit.", *failed])
        warnings.warn(message, FitWarning, stacklevel=3)
    with single_threaded_blas():
        notes = problem.notes(posterior)
        if table:
            levels = one_sided_notes(problem.as_ready_made("A table needs a model."), table.design)
            notes = table.notes + notes + levels
    if (seconds := posterior.records.get("cut_short_after")) is not None:
        notes += (f"The fit was cut short at its limit of {float(seconds):g} seconds.",)
    if (kept := kept_draws(problem.variables, draws, posterior.chains)) == posterior.size < draws:
        thinned = (
            f"The effects are too many to keep in all {draws:,} draws. {kept:,} draws have them, "
            "and serve group_effects, predictions and idata.posterior."
        )
        notes += (thinned,)
    return Result(posterior, problem.variables, seed, problem, table, notes)


def updated(
    result: Result,
    new: TableSource,
    method: str | Engine | None,
    seed: int | None,
    draws: int | None,
) -> Result:
    problem, table = result.ready_made("Updating")
    model, old, posterior = problem.model, problem.data, result.posterior
    # These may not suit the new posterior, and auto starts with them.
    same = "auto" if posterior.method in ("importance", "quadrature") else posterior.method
    engine = engine_for(method or same, model)
    seed = result.seed if seed is None else checked_seed(seed)
    if model.needs != "statistics" and table.rows is None:
        raise InputError(
            f"Updating a {type(model).__name__} needs its old rows, and this fit has none. Give "
            "them back with po.load(path, data=old_rows) (--data)."
        )
    if model.needs != "statistics":
        new = read_table(new)
    data, added = take_in(model, new, table.design)
    rows = None if table.rows is None or added.rows is None else pd.concat([table.rows, added.rows])
    count, statistics = merged(
        (old.count, old.known_statistics), (data.count, data.known_statistics)
    )
    design = table.design
    if rows is None:
        joined = Data(old.layout, count, statistics=statistics)
    else:
        design = design.with_groups_of(Source(rows, design.dates))
        joined = data_of(design, rows, statistics)
    if old.missing_cells or data.missing_cells:
        joined.summarise_by(old.patterns.merge(data.patterns))
    whole = Table(design, rows, table.tally + added.tally)
    if draws is None:
        draws = DEFAULT_DRAWS if posterior.kind == "point" else posterior.summarised.size
    return run(resolved(model, joined), whole, engine, draws, seed)
