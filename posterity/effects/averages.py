"""The expected response averaged over some rows, with some columns set to given values."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.effects.group_levels import GroupEffects, GroupLevels
from posterity.effects.inputs import InputColumns, refuse_many
from posterity.effects.population import Population
from posterity.effects.row_sums import Addends, Value, adding, row_sums, stand_ins
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map, single_threaded_blas
from posterity.tables.reading.categories import in_order

_CELLS_PER_PIECE, _LEAST_PER_PIECE = 2**21, 64
_LEAST_STEPS, _ROWS_PER_RUN, _LEAST_RUN = 16, 5000, 400
_ANCHORS, _PILOT, _TESTS, _MOST_CURVES = 5, 6, 3, 24
_MANY_LEVELS, _MANY_POINTS, _MOST_VALUES, _LEAST_DRAWS = 100, 250, 2**25, 1000

type Variants = Callable[[pd.DataFrame], list[tuple[pd.DataFrame, Array]]]
"""Maps rows to changed copies of them, each with a weight for every row in the sum."""

type Expectation = Callable[[Parameters, Rows, Sequence[int]], Array]
"""(S, R) or (S, R, K), from draws, rows, and the random terms to average over their population."""


@dataclass(frozen=True)
class Question:
    """`within` splits the rows. `by` and `at` set columns in every row."""

    within: list[str]
    by: list[str]
    at: dict[str, list[Any]]
    groups: GroupEffects
    population: Population

    @property
    def shown(self) -> list[str]:
        """The columns that tell the answer's rows apart."""
        varied = (name for name, values in self.at.items() if len(values) > 1)
        return list(dict.fromkeys([*self.within, *self.by, *varied]))


class Averages:
    """An average for each subgroup of the rows, and each combination of the values that are set.

    `keys` has their labels. The last column of `at` varies fastest. With `per_unit`, a count is
    given for one trial or unit of exposure.
    """

    def __init__(
        self, result: Result, inputs: InputColumns, question: Question, per_unit: bool
    ) -> None:
        self._result, self._units = result, inputs.units
        self._per_unit = per_unit and inputs.units.name is not None
        within, at = question.within, question.at
        by = [name for name in question.by if name not in at]
        given = [*by, *at]
        population = question.population
        self._levels = GroupLevels(inputs, given, within, question.groups, population)
        # The units cancel, and a known sd moves no mean, so any possible value will do.
        unused = inputs.units.columns if per_unit else set()
        if population.table:
            unused = unused | {n for n in inputs.known_sds if not population.has(n)}
        idle = {*given, *inputs.labels, *unused} - {*within, *self._levels.own_columns}
        names = [name for name in dict.fromkeys(inputs.names + within) if name not in idle]
        self._rows, weights = population.distinct(names, {*within, *self._levels.own_columns})
        self._filler = {name: inputs.any_value(name) for name in unused & idle}
        subgroups, self._members = _combinations(inputs, self._rows, within)
        self._shares = weights / np.bincount(self._members, weights)[self._members]
        sides = _combinations(inputs, inputs.rows, by)[0]
        refuse_many(len(subgroups) * len(sides) * math.prod(map(len, at.values())))
        cells = [(*side, *values) for side in sides for values in itertools.product(*at.values())]
        self._cells = pd.DataFrame(cells, columns=given)
        is_grid = at and given[-1] not in inputs.categories
        self._grid = np.argsort(at[given[-1]]) if is_grid else np.empty(0, int)
        keys = [(*subgroup, *cell) for subgroup in subgroups for cell in cells]
        self.integrated = self._levels.integrated
        self.keys = pd.DataFrame(keys, columns=[*within, *given])
        self.copies: list[Averages] = []
        """In a pooled fit, each completed table is averaged under its own draws."""
        for each in result.copies() if result.is_pooled and inputs.rows is not None else ():
            own = InputColumns(each, "This")
            asked = replace(question, population=population.of(own))
            self.copies.append(Averages(each, own, asked, per_unit))
            if not self.copies[-1].keys.equals(self.keys):
                raise InputError(
                    f"The copies hold different values of {', '.join([*within, *by])}. Name fewer "
                    "columns in by= and within=, or give their values in at=."
                )

    def draws(
        self,
        variants: Variants | None = None,
        held: Sequence[int] = (),
        of: Expectation | None = None,
        reported: Callable[[Array], Array] | None = None,
    ) -> Array:
        """(S, averages, outcomes). Two classes count as one outcome, the later label.

        The `variants` do not move the random terms that are `held`. `of` replaces the expected
        response. `reported` is what the caller will make of the draws, such as their differences.
        Without it, each average is right by itself, but their draws may not be joint.
        """
        if self.copies:
            return np.vstack([each.draws(variants, held, of, reported) for each in self.copies])
        result, count = self._result, len(self.keys)
        problem = result.ready_made("This")[0]
        first = int(of is None and len(problem.data.layout.classes) == 2)

        def value(draws: Parameters, rows: Rows) -> Array:
            each = (of or problem.population_mean)(draws, rows, self.integrated)
            return np.atleast_3d(each)[..., first:]

        if not problem.has_latent_function:
            is_linear, own = problem.mean_link == "identity" and not of, self
            is_merged = is_linear and not result.ready_made("This")[1].design.calls
            if len(self._grid) >= _LEAST_STEPS and not (reported or is_merged):
                own = self._on_fewer_rows(value, variants, held)

            def pieces() -> Iterator[Addends]:
                for each in own.pieces(variants, held):
                    yield from each.merged() if is_linear else [each]

            is_dear = bool(self.integrated) and problem.mean_link != "identity"
            if any(len(problem.layout.random[t].levels) > _MANY_LEVELS for t in self._levels.kept):
                # No few rows can stand for these, so each meets every draw.
                outcomes = max(len(problem.layout.classes) - 1, 1)
                values = len(self._cells) * len(self._rows) * outcomes
                result = result.thinned(max(_MOST_VALUES // values, _LEAST_DRAWS))
            return row_sums(result, pieces, count, value, reported or np.asarray, is_dear)
        parts = [
            (rows.x, adding(shares, each.sums, count), each.origins)
            for each in self.pieces(variants, held)
            for rows, shares in each.variants
        ]
        x, factors, origins = zip(*parts, strict=True)
        rows, matrix = Rows(np.vstack(x)), sparse.hstack(factors, "csc")
        with single_threaded_blas():
            rng, copied = np.random.default_rng(result.seed), np.concatenate(origins)
            found = problem.function_sums(
                result.posterior, rows, matrix, rng, bool(reported), copied
            )
        return np.atleast_3d(found)[..., first:]

    def _on_fewer_rows(self, value: Value, variants: Variants | None, held: Sequence[int]) -> Self:
        """For a curve: rows that stand for all at a few of its places, and so at the others."""
        posterior, steps = self._result.posterior, len(self._grid)
        problem = self._result.ready_made("This")[0]
        curves = len(self._cells) // steps * max(len(problem.layout.classes), 1)
        is_varied = problem.kernel_points > _MANY_POINTS or curves > _MOST_CURVES
        if is_varied or posterior.size < _PILOT + _TESTS:
            return self
        picked = posterior.evenly(_PILOT + _TESTS)
        few = {name: values[picked] for name, values in posterior.draws.items()}
        places = self._grid[np.linspace(0, steps - 1, _ANCHORS).round().astype(int)]
        cells = self._cells.iloc[(np.arange(0, len(self._cells), steps)[:, None] + places).ravel()]
        is_anchor = np.arange(len(cells)) % _ANCHORS % 2 == 0  # the places between them are tests
        is_fitted = np.outer(is_anchor, np.arange(len(picked)) < _PILOT)

        def reduced(at: Array) -> tuple[Array, Array]:
            if len(at) < _LEAST_RUN:
                return at, self._shares[at]
            own = self._with(at, self._shares[at], cells)
            parts = [
                sum(value(few, rows) * shares[:, None] for rows, shares in each.variants)
                for each in own.pieces(variants, held, _ROWS_PER_RUN)
            ]
            values = np.concatenate(parts, axis=1).reshape(len(picked), len(cells), len(at), -1)
            with np.errstate(all="ignore"):  # a NaN fails the test
                found = stand_ins(values.swapaxes(0, 2), is_fitted, posterior.size)
            chosen, weights = found or (slice(None), 1)
            return at[chosen], self._shares[at[chosen]] * weights

        subgroups = pd.Series(self._members).groupby(self._members).indices.values()
        runs = (run for at in subgroups for run in np.array_split(at, -(-len(at) // _ROWS_PER_RUN)))
        with single_threaded_blas():
            kept, shares = map(np.concatenate, zip(*parallel_map(reduced, runs), strict=True))
        return self._with(kept, shares, self._cells)

    def _with(self, rows: Array, shares: Array, cells: pd.DataFrame) -> Self:
        own = copy.copy(self)
        own._rows, own._members = self._rows.iloc[rows], self._members[rows]
        own._shares, own._cells = shares, cells
        return own

    def pieces(
        self, variants: Variants | None = None, held: Sequence[int] = (), most: float = math.inf
    ) -> Iterator[Addends]:
        design, levels = self._result.ready_made("This")[1].design, self._levels
        size = max(_CELLS_PER_PIECE // (len(design.layout.columns) + 1), _LEAST_PER_PIECE)
        for at in blocks(len(self._cells) * len(self._rows), int(min(size, most))):
            cell, row = np.divmod(np.arange(at.start, at.stop), len(self._rows))
            own, found = self._rows.iloc[row], []
            values = {name: column.array.take(cell) for name, column in self._cells.items()}
            frame = own.assign(**self._filler | values)
            still = design.rows(frame, levels.unnamed).random if held else ()
            for changed, factors in variants(frame) if variants else [(frame, np.ones(len(row)))]:
                rows = design.rows(changed, levels.unnamed)
                random = tuple(
                    still[t] if t in held else each for t, each in enumerate(rows.random)
                )
                rows = levels.placed(replace(rows, random=random), own, frame)
                shares = factors * self._shares[row]
                if self._per_unit:
                    rows = self._units.with_one_trial(rows)
                    shares /= self._units.of(rows)
                self._result.check(rows, changed)
                found.append((rows, shares))
            yield Addends(found, self._members[row] * len(self._cells) + cell, row)


def _combinations(
    inputs: InputColumns, rows: pd.DataFrame | None, names: list[str]
) -> tuple[list[Any], Array]:
    """The combinations of values that occur, in order, and each row's position among them."""
    if rows is None:
        each = [inputs.fitted_values(name) for name in names]
        refuse_many(math.prod(map(len, each)))
        return list(itertools.product(*each)), np.empty(0, int)
    if not names:
        return [()], np.zeros(len(rows), int)
    levels = [pd.Index(_in_order(inputs, name, rows[name].unique().tolist())) for name in names]
    codes = [known.get_indexer(rows[name]) for name, known in zip(names, levels, strict=True)]
    found, members = np.unique(np.transpose(codes), axis=0, return_inverse=True)
    refuse_many(len(found))
    labels = (known[places] for known, places in zip(levels, found.T, strict=True))
    return list(zip(*labels, strict=True)), members


def _in_order(inputs: InputColumns, name: str, values: list[Any]) -> list[Any]:
    """The formula's order, unless another table brings values of its own."""
    fitted = inputs.levels(name) if name in inputs.names else []
    return fitted if set(values) <= set(fitted) else in_order(values)
