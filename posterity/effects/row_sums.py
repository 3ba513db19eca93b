"""Sums over many rows under each draw, which never hold all rows × draws.

Across the draws, the rows' values are nearly combinations of a few rows'. So a long sum is found
exactly under a few pilot draws, and some of its rows get weights that reproduce those totals, as a
survey's are calibrated. Only those rows meet every draw. Further draws then test the answer.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.rows import Rows
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.buffers import keep_freed_memory
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map, single_threaded_blas
from posterity.system.progress import tracked

_CHEAP_VALUES, _PILOT_VALUES = 2**23, 2**21
_LEAST_PILOT, _MOST_PILOT, _TESTS = 10, 256, 8
_POINTS_PER_UNKNOWN = 3
_HOPELESS = 30  # times the allowed error. A larger pilot would not be enough
_LEAST_STAND_INS, _PRUNINGS, _FEWEST_DRAWS = 100, 6, 400
_EFFORTS = 1, 3, 0  # times the usual pilot. With none, every row meets every draw

type Value = Callable[[Parameters, Rows], Array]
"""(S, R, K): what each row has to add, under each draw."""


@struct
class Addends:
    """Each row adds to one of `sums`: its value in every variant, times its share there."""

    variants: Sequence[tuple[Rows, Array]]
    sums: Array
    origins: Array | None = None
    """The row of the population that each is a copy of."""

    def merged(self) -> Iterator["Addends"]:
        """Where the value is linear, the rows of one sum and the same levels add up to one row."""
        for rows, shares in self.variants:
            keys = self.sums
            for each in rows.random:
                for column in (each.codes, *(() if each.inputs is None else each.inputs.T)):
                    keys = pd.factorize(keys * len(rows) + pd.factorize(column)[0])[0]
            _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
            add = adding(shares, places, len(firsts))
            merged = replace(
                rows.take(firsts),
                x=add @ rows.x,
                extras={name: add @ values for name, values in rows.extras.items()},
                random=tuple(replace(each.take(firsts), z=add @ each.z) for each in rows.random),
            )
            yield Addends([(merged, np.ones(len(firsts)))], self.sums[firsts])


def adding(shares: Array, sums: Array, count: int) -> sparse.csc_array:
    """(count, rows), with each row's share in its one sum."""
    return sparse.csc_array((shares, sums, np.arange(len(sums) + 1)), (count, len(sums)))


def row_sums(
    result: Result,
    pieces: Callable[[], Iterable[Addends]],
    count: int,
    value: Value,
    reported: Callable[[Array], Array] = np.asarray,
    is_dear: bool = False,
) -> Array:
    """(S, count, K). In them and what is `reported` of them, errors are below Monte Carlo's.

    A value `is_dear` if it may take a quadrature. Then even a short sum is calibrated.
    """
    tested = result.posterior.evenly(_TESTS)
    keep_freed_memory()
    excess = 0.0
    for effort in _EFFORTS:
        if effort and excess > _HOPELESS:
            continue
        with single_threaded_blas():
            parts = (_Piece(result, each, value, effort) for each in pieces())
            both = sum(each.totals(count, _CHEAP_VALUES // 8**is_dear) for each in parts)
        sums, errors = np.split(np.moveaxis(np.asarray(both), 0, 1), [result.posterior.size])
        if not errors.any():
            break
        with np.errstate(all="ignore"):
            pairs = ((f(sums), f(sums[tested] - errors)) for f in (np.asarray, reported))
            excess = np.max([_excess(found, found[tested] - exact) for found, exact in pairs])
        if excess <= 1:
            break
    return sums


def _excess(draws: Array, errors: Array) -> float:
    """The largest error over what is allowed.

    Draws that crowd against a bound, as a rare event's do, must not be pushed past it.
    """
    least, low, first, third, high, most = np.quantile(draws, [0, 0.02, 0.3, 0.7, 0.98, 1], axis=0)
    allowed = np.minimum(
        (third - first) / len(draws) ** 0.5, np.minimum(low - least, most - high) / 10
    )
    allowed += 1e-12 * np.abs(third) + 1e-300
    return float((np.sqrt((errors**2).mean(axis=0)) / allowed).max())


class _Piece:
    """Each task gives the positions of some sums, and (sums, S or S + tests, K) to add to them."""

    def __init__(self, result: Result, addends: Addends, value: Value, effort: int) -> None:
        self._problem, self._posterior = result.ready_made("This")[0], result.posterior
        self._addends, self._value, self._effort = addends, value, effort
        self._rows, draws = addends.variants[0][0], self._posterior.draws
        self._outcomes = value(draws, self._rows.take(slice(1))).shape[2]
        own = (v.name for v in result.variables if not v.is_effect and v.name in draws)
        self._parameters = sum(draws[name][0].size for name in own)

    def totals(self, count: int, cheap: int) -> Array:
        """(count, S + tests, K): the sums, and then their errors under the test draws."""
        sums, size = self._addends.sums, self._posterior.size
        tasks, is_left = [], np.ones(len(sums), bool)
        if self._effort and len(sums) * self._cost(size) > cheap:
            for at in pd.Series(sums).groupby(sums).indices.values():
                pilot = self._effort * (_LEAST_PILOT + 3 * self._unknowns(at) // 2)
                runs = len(at) * pilot * self._outcomes // _PILOT_VALUES + 1
                if pilot <= min(_MOST_PILOT, size / 4) and _sample_size(pilot) < len(at) / runs / 2:
                    tasks += [partial(self._calibrated, pilot, a) for a in np.array_split(at, runs)]
                    is_left[at] = False
        left = np.flatnonzero(is_left)
        if (origins := self._addends.origins) is not None:  # a row's copies share some work
            left = left[np.argsort(origins[left], stable=True)]
        tasks += [partial(self._exact, at) for at in self._blocks(left, size)]
        found = np.zeros((count, size + _TESTS, self._outcomes))
        for some in tracked("Averaging", blocks(len(tasks), 16), len(tasks) // 16 + 1):
            for places, added in parallel_map(lambda task: task(), tasks[some]):
                found[places, : added.shape[1]] += added
        return found

    def _cost(self, draws: int) -> int:
        return draws * max(self._outcomes // 2, 1)

    def _blocks(self, at: Array, draws: int) -> list[Array]:
        count = max(round(len(at) / self._problem.rows_per_block(self._cost(draws))), 1)
        return np.array_split(at, count) if len(at) else []

    def _unknowns(self, at: Array) -> int:
        """Roughly how many parameters and effects move these rows."""
        found = self._parameters + self._problem.kernel_points // _POINTS_PER_UNKNOWN
        for t, each in enumerate(self._rows.random):
            is_rough = each.inputs is not None and t in self._problem.rough_terms
            times = len(pd.unique(each.inputs[at, 0])) if is_rough else 1  # type: ignore[index]
            found += len(pd.unique(each.codes[at])) * each.z.shape[1] * times
        return int(found)

    def _added(self, draws: Parameters, at: Array, sums: Array) -> Array:
        """(sums, S, K), of the rows `at`."""
        found = []
        for rows, shares in self._addends.variants:
            each = self._value(draws, rows.take(at)).T  # a row's draws tend to lie together
            add = adding(shares[at], sums, sums.max() + 1)
            found.append(np.stack([add @ outcome for outcome in each], axis=-1))
        return sum(found[1:], found[0])

    def _exact(self, at: Array) -> tuple[Array, Array]:
        places, sums = np.unique(self._addends.sums[at], return_inverse=True)
        return places, self._added(self._posterior.draws, at, sums)

    def _each(self, draws: Parameters, count: int, at: Array) -> Iterator[Array]:
        """(R, S, K) for each block of the rows."""
        return (self._added(draws, own, np.arange(len(own))) for own in self._blocks(at, count))

    def _calibrated(self, pilot: int, at: Array) -> tuple[Array, Array]:
        draws, size = self._posterior.draws, self._posterior.size
        at = at[np.lexsort([at, *(each.codes[at] for each in self._rows.random)])]  # miss no level
        tested = self._posterior.evenly(_TESTS)
        others = np.delete(np.arange(size), tested)
        picked = np.r_[others[:: len(others) // pilot][:pilot], tested]
        few = {name: values[picked] for name, values in draws.items()}
        values = np.vstack([*self._each(few, len(picked), at)])
        with np.errstate(all="ignore"):  # a NaN fails the test
            totals = values.sum(axis=0)
            chosen, chances = _by_leverage(values[:, :pilot], _sample_size(pilot))
            weights = _weights(values[chosen, :pilot], totals[:pilot], 1 / chances)
            errors = (weights[:, None] * values[chosen, pilot:]).sum(axis=0) - totals[pilot:]
            found, done = np.zeros(()), 0
            for each in self._each(draws, size, at[chosen]):
                found = found + np.einsum(
                    "rk,rsk->sk", weights[done : (done := done + len(each))], each
                )
        return self._addends.sums[at[:1]], np.vstack([found, errors])[None]


def stand_ins(values: Array, is_fitted: Array, draws: int) -> tuple[Array, Array] | None:
    """Some rows of (R, places, pilot draws, K) with positive weights, that add up as all do.

    They match where `is_fitted` marks a place and a draw. None if elsewhere they are further off
    than the Monte Carlo error of so many `draws`, at any affordable size.
    """
    totals, known = values.sum(axis=0), values[:, is_fitted].reshape(len(values), -1, 1)
    allowed = totals.var(axis=1) / max(draws, _FEWEST_DRAWS)
    count = _LEAST_STAND_INS + known.shape[1]
    while 2 * count < len(values):
        chosen, chances = _by_leverage(known, count)
        for _ in range(_PRUNINGS):
            weights = _weights(known[chosen], known.sum(axis=0), 1 / chances)[:, 0]
            if not (kept := weights > 0).any() or kept.all():
                break
            chosen, chances = chosen[kept], chances[kept]
        if kept.all():
            squares = (np.tensordot(weights, values[chosen], 1) - totals) ** 2
            if (squares.sum(axis=1) / (~is_fitted).sum(axis=1)[:, None] <= allowed).all():
                return chosen, weights
        count *= 2
    return None


def _sample_size(pilot: int) -> int:
    """Many unknowns leave more that the pilot cannot pin down, which spare rows average out."""
    return 3 * pilot // 2 + pilot**2 // 64


def _by_leverage(values: Array, count: int) -> tuple[Array, Array]:
    """A systematic sample of the rows of (R, S, K), in which unusual ones are likelier."""
    mixed = values @ np.linspace(1, 2, values.shape[2]) ** 2
    mixed = np.nan_to_num((mixed - mixed.mean(axis=1, keepdims=True)) / np.abs(mixed).max())
    gram = mixed.T @ mixed
    ridge = (1e-4 * gram.trace() + 1e-100) * np.eye(len(gram))
    leverage = np.vecdot(mixed @ np.linalg.inv(gram + ridge), mixed) + 1 / len(mixed)
    chances = np.minimum(count * leverage / leverage.sum(), 1)
    chosen = np.flatnonzero(np.diff((chances.cumsum() + 0.5) // 1, prepend=0))
    return chosen, chances[chosen]


def _weights(values: Array, totals: Array, first: Array) -> Array:
    """(R, K): the nearest to the `first` weights that give the `totals` (S, K) of (R, S, K)."""
    norms = np.sqrt(np.tensordot(first, values**2, 1)) + 1e-150
    scaled = np.nan_to_num(values / norms).T
    gram = (scaled * first) @ scaled.mT + 1e-11 * np.eye(len(totals))
    gaps = (totals / norms).T - scaled @ first
    return np.asarray(first * (1 + (np.linalg.solve(gram, gaps[..., None]) * scaled).sum(axis=1))).T
