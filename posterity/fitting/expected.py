"""Draws of the expected response, at single rows or summed over many."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map, single_threaded_blas
from posterity.problems.protocols import HasFunction, HasLinearMean
from posterity.problems.ready_made import ModelProblem
from posterity.system.progress import tracked


@dataclass(frozen=True, eq=False)
class Terms:
    """Some complete rows, and a sparse (sums, rows) matrix of what each adds to each sum."""

    rows: Rows
    factors: Any


def with_response(result: Result, purpose: str) -> ModelProblem:
    problem = result.ready_made(purpose)[0]
    if problem.data.layout.response is None:
        raise InputError(f"{purpose} needs a model of a response, and this one has none.")
    return problem


def is_single_point(result: Result) -> bool:
    """Whether the expected response has no posterior. A Gaussian process's always has one."""
    return result.posterior.kind == "point" and not isinstance(result.problem.model, HasFunction)


def at_rows(result: Result, rows: Rows, seed: int) -> Array:
    """(S, R) or (S, R, classes), with NaN for a row that lacks an input."""
    problem, posterior = with_response(result, "mean_draws"), result.posterior
    classes, complete = len(problem.data.layout.classes), np.flatnonzero(rows.complete)
    if posterior.size * len(rows) * max(classes, 1) > MOST_DRAWN_VALUES:
        raise InputError(
            f"{posterior.size:,} draws for {len(rows):,} rows are past the limit of "
            f"{MOST_DRAWN_VALUES:,} values. Pass fewer rows, or average them with po.means."
        )
    found, done = None, 0
    for part in by_block(result, rows.take(complete), seed):
        if found is None:
            found = np.full((len(part), len(rows), *part.shape[2:]), np.nan)
        found[:, complete[done : (done := done + part.shape[1])]] = part
    assert found is not None
    return found


def by_block(result: Result, rows: Rows, seed: int) -> Iterator[Array]:
    """The draws at these complete rows, in pieces that lie side by side."""
    problem, posterior = result.ready_made("This")[0], result.posterior
    with single_threaded_blas():
        if isinstance(model := problem.model, HasFunction):
            yield model.function_sums(
                problem.data, posterior, rows, None, np.random.default_rng(seed)
            )
            return
        tasks = blocks(len(rows), problem.observations.rows_per_block(posterior.size)) or [slice(0)]
        for at in tracked("Predicting", tasks, len(tasks)):
            yield problem.predictive(posterior.draws, rows.take(at)).expected


def summed(result: Result, pieces: Iterable[Terms], seed: int) -> Array:
    """(S, sums) or (S, sums, classes). Memory never holds all rows × draws."""
    problem, posterior = result.ready_made("This")[0], result.posterior
    model, data = problem.model, problem.data
    with single_threaded_blas():
        if isinstance(model, HasFunction):
            xs, factors = zip(*((piece.rows.x, piece.factors) for piece in pieces), strict=True)
            rows, rng = Rows(np.vstack(xs)), np.random.default_rng(seed)
            return model.function_sums(data, posterior, rows, sparse.hstack(factors, "csc"), rng)
        is_linear = isinstance(model, HasLinearMean) and bool(model.mean_is_linear(data))
        return np.asarray(sum((_summed(result, each, is_linear) for each in pieces), np.zeros(())))


def _summed(result: Result, piece: Terms, is_linear: bool) -> Array:
    problem, draws = result.ready_made("This")[0], result.posterior.draws
    rows, factors = piece.rows, piece.factors
    if is_linear:
        extras = {name: factors @ values for name, values in rows.extras.items()}
        return problem.predictive(draws, Rows(factors @ rows.x, extras=extras)).expected

    def work(at: slice) -> Array:
        each = np.moveaxis(problem.predictive(draws, rows.take(at)).expected, 1, 0)
        return np.reshape(factors[:, at] @ each.reshape(len(each), -1), (-1, *each.shape[1:]))

    size = result.posterior.size * max(len(problem.data.layout.classes) // 2, 1)
    tasks, total = blocks(len(rows), problem.observations.rows_per_block(size)), np.zeros(())
    for some in tracked("Averaging", blocks(len(tasks), 16), len(tasks) // 16 + 1):
        total = sum(parallel_map(work, tasks[some]), total)
    return np.moveaxis(total, 0, 1)
