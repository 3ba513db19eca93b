"""Run an engine on a posed problem, first or again with more rows."""

import warnings
from dataclasses import replace

import numpy as np

from posterity.core.errors import FitWarning
from posterity.core.posterior import Posterior, kept_draws
from posterity.core.variables import Variable
from posterity.fitting.arguments import checked_draws
from posterity.fitting.autocorrelation import autocorrelation_notes
from posterity.fitting.intake import Table
from posterity.fitting.level_notes import one_sided_notes
from posterity.fitting.result import Result
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.problems.problem import Engine, Problem, run_engine

DEFAULT_DRAWS = 4000
_MOST_REFINEMENTS = 3


def run(problem: Problem, table: Table | None, engine: Engine, draws: int, seed: int) -> Result:
    draws = checked_draws(draws, problem.variables if problem.is_bayesian else ())
    posterior = run_engine(problem, engine, draws, rng := np.random.default_rng(seed))
    for _ in range(_MOST_REFINEMENTS):
        with single_threaded_blas(), np.errstate(all="ignore"):
            if (finer := problem.refined(posterior)) is None:
                break
        problem, posterior = finer, run_engine(finer, engine, draws, rng)
    posterior = problem.arranged(posterior)
    if failed := [str(check) for check in posterior.checks if not check.passed]:
        message = "\n  ".join([f"Do not trust this {posterior.method} fit.", *failed])
        warnings.warn(message, FitWarning, stacklevel=3)
    with single_threaded_blas():
        notes = problem.notes(posterior)
        if table:
            bound = BoundModel.of(problem, "A table needs a model.")
            notes = table.patterns + notes + one_sided_notes(bound, table.design)
            notes += autocorrelation_notes(bound, table, posterior)
            table = replace(table, head=None)
    if (seconds := posterior.records.get("cut_short_after")) is not None:
        notes += (f"The fit was cut short at its limit of {float(seconds):g} seconds.",)
    if (kept := kept_draws(problem.variables, draws, posterior.chains)) == posterior.size < draws:
        thinned = (
            f"The effects are too many to keep in all {draws:,} draws. {kept:,} draws have them, "
            "and serve group_effects, predictions and idata.posterior."
        )
        notes += (thinned,)
    return Result(posterior, _estimated(problem, posterior), seed, problem, table, notes)


def _estimated(problem: Problem, posterior: Posterior) -> tuple[Variable, ...]:
    """A point that ignores the priors lacks the variables that they add, such as `prior_scale`."""
    if posterior.kind != "point":
        return problem.variables
    shapes = {name: values.shape[1:] for name, values in posterior.draws.items()}
    return tuple(each for each in problem.variables if shapes.get(each.name) == each.shape)
