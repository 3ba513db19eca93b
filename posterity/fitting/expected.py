"""Draws of the expected response, at single rows or summed over many."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.posterior import MOST_DRAWN_VALUES
from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.normal_averages import Link
from posterity.numerics.threads import blocks, parallel_map, single_threaded_blas
from posterity.problems.model import BoundModel
from posterity.system.progress import tracked


@dataclass(frozen=True, eq=False)
class SummedRows:
    """Complete rows, and a (sums, rows) CSC matrix with each row's weight in its one sum."""

    rows: Rows
    factors: Any
    integrated: tuple[int, ...] = ()
    """The random terms whose levels are averaged over their population."""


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
        if problem.has_latent_function:
            yield problem.function_sums(posterior, rows, None, np.random.default_rng(seed))
            return
        tasks = blocks(len(rows), problem.rows_per_block(posterior.size)) or [slice(0)]
        for at in tracked("Predicting", tasks, len(tasks)):
            yield problem.predictive(posterior.draws, rows.take(at)).expected


def summed(result: Result, pieces: Iterable[SummedRows], seed: int) -> Array:
    """(S, sums) or (S, sums, classes). Memory never holds all rows × draws."""
    problem, posterior = result.ready_made("This")[0], result.posterior
    with single_threaded_blas():
        if problem.has_latent_function:
            xs, factors = zip(*((piece.rows.x, piece.factors) for piece in pieces), strict=True)
            rows, rng = Rows(np.vstack(xs)), np.random.default_rng(seed)
            return problem.function_sums(posterior, rows, sparse.hstack(factors, "csc"), rng)
        if mean_link(result) == "identity":
            pieces = map(_merged, pieces)
        return np.asarray(sum((_summed(result, each) for each in pieces), np.zeros(())))


def _merged(piece: SummedRows) -> SummedRows:
    """Where the mean is linear, the rows of one sum and the same levels add up to one row."""
    rows, factors = piece.rows, piece.factors
    keys = factors.indices
    for each in rows.random:
        for column in (each.codes, *(() if each.inputs is None else each.inputs.T)):
            keys = pd.factorize(keys.astype(np.int64) * len(rows) + pd.factorize(column)[0])[0]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    add = sparse.csc_array((factors.data, places, factors.indptr))
    merged = replace(
        rows.take(firsts),
        x=add @ rows.x,
        extras={name: add @ values for name, values in rows.extras.items()},
        random=tuple(replace(each.take(firsts), z=add @ each.z) for each in rows.random),
    )
    ones = np.ones(len(firsts)), factors.indices[firsts], np.arange(len(firsts) + 1)
    return SummedRows(
        merged, sparse.csc_array(ones, (factors.shape[0], len(firsts))), piece.integrated
    )


def _summed(result: Result, piece: SummedRows) -> Array:
    problem, draws = result.ready_made("This")[0], result.posterior.draws
    rows, factors = piece.rows, piece.factors

    def work(at: slice) -> tuple[Array, Array]:
        """The positions of the sums that these rows add to, and the amounts."""
        each = problem.population_mean(draws, rows.take(at), piece.integrated)
        each, sums = np.moveaxis(each, 1, 0), np.unique(factors.indices[at])
        added = factors[sums, at] @ each.reshape(len(each), -1)
        return sums, added.reshape(-1, *each.shape[1:])

    classes = len(problem.data.layout.classes)
    size = result.posterior.size * max(classes // 2, 1)
    tasks = blocks(len(rows), problem.rows_per_block(size))
    total = np.zeros((factors.shape[0], result.posterior.size, *[classes] * bool(classes)))
    for some in tracked("Averaging", blocks(len(tasks), 16), len(tasks) // 16 + 1):
        for sums, added in parallel_map(work, tasks[some]):
            total[sums] += added
    return np.moveaxis(total, 0, 1)
