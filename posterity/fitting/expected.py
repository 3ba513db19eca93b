"""Draws of the expected response, at single rows."""

from collections.abc import Iterator

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, side_by_side
from posterity.numerics.normal_averages import Link
from posterity.numerics.threads import blocks, single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.system.progress import tracked


def with_response(result: Result, purpose: str) -> BoundModel:
    problem = result.ready_made(purpose)[0]
    if problem.data.layout.response is None:
        raise InputError(f"{purpose} needs a model of a response, and this one has none.")
    return problem


def is_single_point(result: Result) -> bool:
    """Whether the expected response has no posterior. A Gaussian process's always has one."""
    is_latent = result.bound is not None and result.bound.has_latent_function
    return result.posterior.kind == "point" and not is_latent


def mean_link(result: Result) -> Link | None:
    return result.bound.mean_link if result.bound else None


def at_rows(result: Result, rows: Rows, seed: int) -> Array:
    """(S, R) or (S, R, classes), with NaN for a row that lacks an input."""
    problem, posterior = with_response(result, "mean_draws"), result.posterior
    classes, complete = len(problem.data.layout.classes), np.flatnonzero(rows.complete)
    if posterior.size * len(rows) * max(classes, 1) > MOST_DRAWN_VALUES:
        raise InputError(
            f"{posterior.size:,} draws for {len(rows):,} rows are past the limit of "
            f"{MOST_DRAWN_VALUES:,} values. Pass fewer rows, or average them with po.means."
        )
    parts = by_block(result, rows.take(complete), seed)
    found = side_by_side(((complete[at], part) for at, part in parts), len(rows))
    found[:, ~rows.complete] = np.nan
    return found


def by_block(result: Result, rows: Rows, seed: int) -> Iterator[tuple[slice, Array]]:
    """The draws at these complete rows, in pieces, each with its place among them."""
    problem, posterior = result.ready_made("This")[0], result.posterior
    with single_threaded_blas():
        if problem.has_latent_function:
            rng = np.random.default_rng(seed)
            yield slice(None), problem.function_sums(posterior, rows, None, rng)
            return
        tasks = blocks(len(rows), problem.rows_per_block(posterior.size)) or [slice(0)]
        for at in tracked("Predicting", tasks, len(tasks)):
            yield at, problem.predictive(posterior.draws, rows.take(at)).expected
