"""The expected response averaged over the fitted rows, with some columns set to given values."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.spec import one_of
from posterity.effects.inputs import Inputs
from posterity.fitting import expected
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.tables import Groups

MOST_ROWS = 5000
_CELLS_PER_PIECE, _LEAST_PER_PIECE = 2**21, 64

type Variants = Callable[[pd.DataFrame], list[tuple[pd.DataFrame, Array]]]
"""From some rows to changed copies of them, each with a factor for every row."""


class Averages:
    """One for each subgroup of the rows, and each combination of the `fixed` values.

    `keys` has their labels. The last of the fixed columns varies fastest.
    """

    def __init__(
        self,
        result: Result,
        inputs: Inputs,
        by: list[str],
        fixed: dict[str, list[Any]],
        groups: Groups,
    ) -> None:
        one_of("groups", groups, "fitted", "new", "none")
        idle = (inputs.groups - inputs.terms) if groups != "fitted" else set()
        for name in idle & set(fixed):
            raise InputError(
                f'{name!r} names the levels of a group, which groups="{groups}" sets aside. Leave '
                "out one or the other."
            )
        self._result, self._fixed, self._groups = result, fixed, groups
        by = [name for name in by if name not in fixed]
        free = [n for n in inputs.names if n not in fixed and (n not in idle or n in by)]
        self._rows, weights = _distinct(inputs, free)
        labels, self._members = _subgroups(inputs, self._rows, by)
        self._shares = weights / np.bincount(self._members, weights)[self._members]
        self._cells, self._count = math.prod(map(len, fixed.values())), len(labels)
        refuse_many(self._count * self._cells)
        cells = itertools.product(labels, itertools.product(*fixed.values()))
        self.keys = pd.DataFrame([(*a, *b) for a, b in cells], columns=[*by, *fixed])

    def draws(self, variants: Variants | None = None) -> Array:
        """(S, averages, outcomes). Two classes count as one outcome, the later label."""
        found = expected.summed(self._result, self._pieces(variants), self._result.seed)
        return found[..., None] if found.ndim == 2 else found[..., int(found.shape[2] == 2) :]

    def trials(self) -> Array | None:
        """Averaged likewise, if the response counts successes."""
        observations = self._result.ready_made("This")[0].observations
        total = np.zeros(len(self.keys))
        for piece in self._pieces(None):
            if (trials := observations.trials(piece.rows)) is None:
                return None
            total += piece.factors @ trials
        return total

    def _pieces(self, variants: Variants | None) -> Iterator[expected.Terms]:
        width = len(self._result.ready_made("This")[1].design.layout.columns) + 1
        count, size = len(self._rows), max(_CELLS_PER_PIECE // width, _LEAST_PER_PIECE)
        values = pd.DataFrame(itertools.product(*self._fixed.values()), columns=list(self._fixed))
        for at in blocks(self._cells * count, size):
            cell, row = np.divmod(np.arange(at.start, at.stop), count)
            frame = self._rows.iloc[row]
            frame = frame.assign(**{name: values[name].array.take(cell) for name in self._fixed})
            places = self._members[row] * self._cells + cell, np.arange(len(row))
            for changed, factors in variants(frame) if variants else [(frame, np.ones(len(row)))]:
                shape = len(self.keys), len(row)
                matrix = sparse.csc_array((self._shares[row] * factors, places), shape)
                yield expected.Terms(self._result.rows(changed, self._groups), matrix)


def refuse_many(count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(
            f"The answer would have {count:,} rows, and the limit is {MOST_ROWS:,}. Choose some "
            "values with at=, or use fewer columns in by=."
        )


def _distinct(inputs: Inputs, names: list[str]) -> tuple[pd.DataFrame, Array]:
    """The fitted rows in these columns, each once, with its total weight."""
    if not names:
        return pd.DataFrame(index=[0]), np.ones(1)
    if inputs.rows is None:
        raise InputError(
            "Averaging needs the fitted rows, and this fit was streamed or saved without them. "
            f"Give them again with po.load(path, data=table), or fix {', '.join(names)} in at=."
        )
    codes = inputs.rows.groupby(names, sort=False, dropna=False).ngroup().to_numpy()
    firsts = np.unique(codes, return_index=True)[1]
    return inputs.rows[names].iloc[firsts], np.bincount(codes, inputs.weights)


def _subgroups(inputs: Inputs, rows: pd.DataFrame, by: list[str]) -> tuple[list[Any], Array]:
    """The combinations of values that occur, in order, and each row's place among them."""
    if not by:
        return [()], np.zeros(len(rows), int)
    levels = [pd.Index(inputs.levels(name)) for name in by]
    codes = [known.get_indexer(rows[name]) for name, known in zip(by, levels, strict=True)]
    found, members = np.unique(np.transpose(codes), axis=0, return_inverse=True)
    refuse_many(len(found))
    labels = (known[places] for known, places in zip(levels, found.T, strict=True))
    return list(zip(*labels, strict=True)), members
