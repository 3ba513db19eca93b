"""The expected response averaged over the fitted rows, with some columns set to given values."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.errors import InputError
from posterity.effects.group_levels import GroupEffects, GroupLevels
from posterity.effects.inputs import InputColumns, refuse_many
from posterity.fitting import expected
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks

_CELLS_PER_PIECE, _LEAST_PER_PIECE = 2**21, 64

type Variants = Callable[[pd.DataFrame], list[tuple[pd.DataFrame, Array]]]
"""Maps rows to changed copies of them, each with a weight for every row in the sum."""


@dataclass(frozen=True)
class Question:
    """`within` splits the rows. `by` and `at` set columns in every row."""

    within: list[str]
    by: list[str]
    at: dict[str, list[Any]]
    groups: GroupEffects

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
        self._levels = GroupLevels(inputs, given, within, question.groups)
        idle = {*given, *inputs.labels, *(inputs.units.columns if per_unit else ())}
        idle -= {*within, *self._levels.own_columns}
        self._rows, weights = _distinct(inputs, [name for name in inputs.names if name not in idle])
        # The units cancel, so any possible value will do.
        self._filler = {name: inputs.any_value(name) for name in inputs.units.columns & idle}
        subgroups, self._members = _combinations(inputs, self._rows, within)
        self._shares = weights / np.bincount(self._members, weights)[self._members]
        sides = _combinations(inputs, inputs.rows, by)[0]
        refuse_many(len(subgroups) * len(sides) * math.prod(map(len, at.values())))
        cells = [(*side, *values) for side in sides for values in itertools.product(*at.values())]
        self._cells = pd.DataFrame(cells, columns=given)
        keys = [(*subgroup, *cell) for subgroup in subgroups for cell in cells]
        self.keys = pd.DataFrame(keys, columns=[*within, *given])

    def draws(self, variants: Variants | None = None, held: Sequence[int] = ()) -> Array:
        """(S, averages, outcomes). Two classes count as one outcome, the later label.

        The `variants` do not move the random terms that are `held`.
        """
        found = expected.summed(self._result, self._pieces(variants, held), self._result.seed)
        return found[..., None] if found.ndim == 2 else found[..., int(found.shape[2] == 2) :]

    def _pieces(
        self, variants: Variants | None, held: Sequence[int]
    ) -> Iterator[expected.SummedRows]:
        design, levels = self._result.ready_made("This")[1].design, self._levels
        size = max(_CELLS_PER_PIECE // (len(design.layout.columns) + 1), _LEAST_PER_PIECE)
        for at in blocks(len(self._cells) * len(self._rows), size):
            cell, row = np.divmod(np.arange(at.start, at.stop), len(self._rows))
            own = self._rows.iloc[row].reset_index(drop=True)
            values = {name: column.array.take(cell) for name, column in self._cells.items()}
            frame = own.assign(**self._filler | values)
            places = self._members[row] * len(self._cells) + cell, np.arange(len(row) + 1)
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
                matrix = sparse.csc_array((shares, *places), (len(self.keys), len(row)))
                self._result.check(rows, changed)
                yield expected.SummedRows(rows, matrix, levels.integrated)


def _distinct(inputs: InputColumns, names: list[str]) -> tuple[pd.DataFrame, Array]:
    """The fitted rows in these columns, each once, with its total weight."""
    if not names:
        return pd.DataFrame(index=[0]), np.ones(1)
    if inputs.rows is None:
        raise InputError(
            "Averaging needs the fitted rows, and this fit was streamed or saved without them. "
            f"Give them again with po.load(path, data=table), or fix {', '.join(names)} in at=."
        )
    codes = inputs.rows.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    firsts, weights = np.unique(codes, return_index=True)[1], np.bincount(codes, inputs.mix)
    return inputs.rows[names].iloc[firsts[weights > 0]], weights[weights > 0]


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
    levels = [pd.Index(inputs.levels(name)) for name in names]
    codes = [known.get_indexer(rows[name]) for name, known in zip(names, levels, strict=True)]
    found, members = np.unique(np.transpose(codes), axis=0, return_inverse=True)
    refuse_many(len(found))
    labels = (known[places] for known, places in zip(levels, found.T, strict=True))
    return list(zip(*labels, strict=True)), members
