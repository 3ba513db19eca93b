"""Compiled: from θ to the factor of B + scale·Q(θ), where B is fixed.

Each term's `precision` is called by its address, so this is compiled once for all models. It reads
a `Table`, and writes to memory that the caller owns: the factor, Q's coefficients, then scratch.
"""

import math
from functools import cached_property
from typing import Any

import numba
import numpy as np
from numba import types

from posterity.densities.native import compiled
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.multilevel.system import System
from posterity.models.regression.noise.correlation import Correlation
from posterity.numerics import lapack
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import VECTOR, caller, jit
from posterity.numerics.pointers import Pointer, Table, floats, indices, words
from posterity.numerics.refactoring import (
    Columns,
    Constraints,
    backward,
    factor,
    factor_dense,
    log_det,
    scale_normals,
)
from posterity.numerics.sparsity import Pattern
from posterity.numerics.structs import struct

_PRECISION = types.float64(VECTOR, VECTOR, VECTOR)
_call_precision = caller(_PRECISION)
_LEAST_FOR_LAPACK, _LEAST_PIVOT = 32, 1e-12

(
    SIZE, STARTS, ROWS, REACH, CELLS, _BASE, _RESET_COUNT, _RESET, _DENSE, _POTRF,
    _LINK_COUNT, _LINK_PLACES, _LINK_COLUMNS, _SIGNS,
    ENTRY_COUNT, PLACES, WHICH, FACTORS, ROW, COLUMN, COEFFICIENTS, ALL_COEFFICIENTS,
    TERM_COUNT, _TERMS,
) = range(24)  # fmt: skip
_ADDRESS, _COPIES, THETA, THETA_END, _CONSTANTS, _CONSTANT_COUNT, FIRST, END, _WORDS = range(9)


@struct
class Assembly:
    """`base` is B on the pattern. Q has the terms' entries, and any others with coefficient 1.

    A correlated `noise` is one more term, at the end of θ. Its coefficients follow that 1.
    """

    system: System
    pattern: Pattern
    reach: Array
    base: Array
    entries: Entries
    noise: Correlation | None = None

    @property
    def coefficient_count(self) -> int:
        """With the 1."""
        return self.system.coefficient_count + 1 + (self.noise.piece_count if self.noise else 0)

    @cached_property
    def _is_multiplier(self) -> Array:
        return np.asarray(
            self.pattern.order >= self.pattern.size - self.system.constraints.shape[0]
        )

    @cached_property
    def _first_dense(self) -> int:
        """The columns from here on are full and in one stage, and are left to LAPACK."""
        size = self.pattern.size
        is_short = (np.diff(self.pattern.starts) < size - np.arange(size)) | (self.reach < size)
        first = int(np.flatnonzero(is_short | self._is_multiplier).max(initial=-1)) + 1
        return first if size - first >= _LEAST_FOR_LAPACK else size

    @property
    def work_size(self) -> int:
        """In floats. The first of them must be 0 before the memory is first used."""
        dense, longest = self.pattern.size - self._first_dense, np.diff(self.pattern.starts).max()
        return int(len(self.base) + self.coefficient_count + 2 + max(dense**2, longest))

    @cached_property
    def table(self) -> Table:
        system, pattern, (row, column, which, factors) = self.system, self.pattern, self.entries
        places, reach = pattern.places(row, column), self.reach
        is_changed = np.append(False, reach[1:] == reach[:-1])[pattern.columns]
        is_changed[places] = is_changed[pattern.starts[self._first_dense] :] = True
        reset, terms = np.flatnonzero(is_changed), list[Any]()
        latent, one = system.latent, system.coefficient_count
        each: list[Any] = [
            *zip(latent.terms, latent.theta_spans, system.coefficient_spans, strict=True)
        ]
        if noise := self.noise:
            theta = slice(first := len(latent.hyperparameters), first + len(noise.settings))
            each.append((noise, theta, slice(one + 1, self.coefficient_count)))
        for term, theta, at in each:
            address = compiled(type(term).precision, _PRECISION).address
            constants = np.array(term.constants, dtype=float)
            copies = system.latent.copies(term)
            terms += address, copies, theta.start, theta.stop, constants, len(constants)
            terms += at.start, at.stop
        links = np.flatnonzero(self._is_multiplier[pattern.rows] & (pattern.rows > pattern.columns))
        return Table(
            *(pattern.size, pattern.starts, pattern.rows, reach, len(self.base), self.base),
            *(len(reset), reset, self._first_dense, lapack.address("dpotrf")),
            *(len(links), links, pattern.columns[links], 1 - 2 * self._is_multiplier),
            *(len(places), places, which, factors, pattern.position[row], pattern.position[column]),
            *(one, self.coefficient_count, len(each), *terms),
        )

    def factored(self, theta: Array, scale: float = 1.0) -> Array:
        """L·D on the pattern."""
        work, none = np.zeros(self.work_size), np.zeros(2, dtype=np.int64)
        thetas, results = np.append(theta, scale)[None], np.empty((1, 3))
        integrate(self.table.address, thetas, results, 0, none, none, work, work)
        return np.asarray(work[: len(self.base)] + 0 * results[0, 0])


@jitable
def columns(table: Pointer) -> Columns:
    return table[SIZE], indices(table[STARTS]), indices(table[ROWS]), indices(table[REACH])


@jitable
def constraints(table: Pointer) -> Constraints:
    places, owners = indices(table[_LINK_PLACES]), indices(table[_LINK_COLUMNS])
    return table[_LINK_COUNT], places, owners, indices(table[_SIGNS])


@jitable
def term_words(table: Any, term: int) -> Pointer:
    return words(table + 8 * (_TERMS + _WORDS * term))


@jitable
def precision(own: Pointer, theta: Any, coefficients: Any) -> float:
    """One term's part of the coefficients of Q, and of log|Q|. Those that it skips are 0."""
    for c in range(own[FIRST], own[END]):
        floats(coefficients)[c] = 0.0
    arguments = (
        numba.carray(floats(theta + 8 * own[THETA]), own[THETA_END] - own[THETA]),
        numba.carray(floats(own[_CONSTANTS]), own[_CONSTANT_COUNT]),
        numba.carray(floats(coefficients + 8 * own[FIRST]), own[END] - own[FIRST]),
    )
    return float(own[_COPIES] * _call_precision(own[_ADDRESS], arguments))


@jitable
def refactor(address: Any, theta: Any, scale: float, work: Any) -> float:
    """log|Q|, or NaN if there is no factor."""
    table, a, total = words(address), floats(work), 0.0
    at, base, reset = work + 8 * table[CELLS], floats(table[_BASE]), indices(table[_RESET])
    for term in range(table[TERM_COUNT]):
        total += precision(term_words(address, term), theta, at)
    coefficients, places, which = floats(at), indices(table[PLACES]), indices(table[WHICH])
    coefficients[table[COEFFICIENTS]], factors = 1.0, floats(table[FACTORS])
    if a[0] == 0 or 3 * table[_RESET_COUNT] > table[CELLS]:
        for p in range(table[CELLS]):
            a[p] = base[p]
    else:
        for i in range(table[_RESET_COUNT]):
            a[reset[i]] = base[reset[i]]
    for e in range(table[ENTRY_COUNT]):
        a[places[e]] += scale * factors[e] * coefficients[which[e]]
    pattern, scratch = columns(table), at + 8 * table[ALL_COEFFICIENTS]
    done = factor(pattern, indices(table[_SIGNS]), a, table[_DENSE], floats(scratch))
    if done and table[_DENSE] < table[SIZE]:
        done = factor_dense(pattern, a, table[_DENSE], table[_POTRF], scratch)
    for e in range(table[ENTRY_COUNT]):  # a pivot far below its entry of Q is rounding
        if indices(table[ROW])[e] == indices(table[COLUMN])[e]:
            done &= abs(a[places[e]]) > _LEAST_PIVOT * scale * factors[e] * coefficients[which[e]]
    return total if done else math.nan


@jit
def integrate(
    address: int,
    thetas: Array,
    results: Array,
    effects: int,
    ends: Array,
    offsets: Array,
    x: Array,
    work: Array,
) -> None:
    """For a Gaussian response, whose column is the last. Each row of `thetas` is θ and then σ².

    A row of `results` gets log|Q| less the log pivots of the `effects`, the log pivots of the other
    unknowns, and the last pivot. Row s also makes the draws from `ends[s]` to `ends[s + 1]`. Draw i
    is of the last unknowns, and replaces the normals in x from `offsets[i]` to `offsets[i + 1]`.
    """
    pattern, memory = columns(words(address)), np.int64(work.ctypes.data)
    a, last = floats(memory), pattern[0] - 1
    for s in range(len(thetas)):
        theta, variance = np.int64(thetas.ctypes.data) + s * thetas.strides[0], thetas[s, -1]
        results[s, 0] = refactor(address, theta, variance, memory) - log_det(pattern, a, 0, effects)
        results[s, 1], results[s, 2] = log_det(pattern, a, effects, last), a[pattern[1][last]]
        for i in range(ends[s], ends[s + 1]):
            first = pattern[0] - (offsets[i + 1] - offsets[i])
            own = floats(np.int64(x.ctypes.data) + 8 * (offsets[i] - first))
            own[last] = -1.0
            scale_normals(
                pattern, constraints(words(address)), a, math.sqrt(variance), own, first, last
            )
            backward(pattern, a, own, first, last)
