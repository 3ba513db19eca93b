"""What a design must know about all the rows of a table, be it one frame or many blocks."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases.samples import Sample
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.expressions import (
    Call,
    Column,
    Evaluator,
    Expression,
    IsLevel,
    Operation,
    learning_calls,
    leaves,
)
from posterity.tables.formulas.factor import Factor, usable_rows
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading.blocks import Blocks
from posterity.tables.reading.categories import categories_of
from posterity.tables.reading.joining import joint_categories
from posterity.tables.reading.source import TELLING_CELLS, Kind, Source
from posterity.tables.reading.spelling import TRUTHS

type _Key = int | str
"""A category by its position among the factors, or a column that is compared with a string."""


class Survey:
    """`source` has the names and types. For blocks it has no rows, and each question is a pass."""

    def __init__(self, table: pd.DataFrame | Blocks, dates: Iterable[str] = ()) -> None:
        self._truths: set[str] = set()
        self._blocks = table if isinstance(table, Blocks) else None
        self.in_blocks = self._blocks is not None
        self.source = Source(table.head if isinstance(table, Blocks) else table, set(dates))

    def _fold[T](
        self, work: Callable[[Source], T], merge: Callable[[T, T], T], names: Iterable[str]
    ) -> T:
        if self._blocks is None:
            return work(self.source)
        own = partial(_on_frame, work, self.source.dates, self.source.kinds)
        return self._blocks.fold(own, merge, self.source.headed(names))

    def dtype(self, factor: Factor) -> Any:
        """That of its column, if it is one. Blocks declare their categories as they are read."""
        if not isinstance(factor.parsed.expression, Column):
            return None
        name = factor.parsed.expression.name
        dtype = self.source.column(name).dtype
        if self._blocks is None or not isinstance(dtype, pd.CategoricalDtype):
            return dtype
        return self._fold(partial(_dtype, name), joint_categories, [name])

    def settle_kinds(self, names: Iterable[str]) -> None:
        texts = [name for name in dict.fromkeys(names) if not self.source.kind_by_type(name)]
        if texts:
            for name, cells in self._fold(partial(_telling, texts), _more_telling, texts).items():
                self.source.kinds[name] = self.source.kind_by_cells(cells)
                if cells and all(text.lower() in TRUTHS for text in cells):
                    self._truths.add(name)

    def is_boolean(self, expression: Expression) -> bool:
        """Once the kinds are settled."""
        if isinstance(expression, Column):
            is_typed = self.source.column(expression.name).dtype.kind == "b"
            return is_typed or expression.name in self._truths
        if isinstance(expression, Operation):
            return all(signature.endswith(("?", "O")) for signature in expression.function.types)
        return isinstance(expression, IsLevel)

    def learn_states(self, factors: Sequence[Factor], weights: Weights | None) -> None:
        """Fill in each factor's `states`: one pass for each depth of nested transforms."""
        reader = _Reader(tuple(factors), weights, self.in_blocks)
        while calls := reader.ready_calls():
            samples = self._fold(reader.samples, reader.merge_samples, reader.names)
            for (factor, call), sample in zip(calls, samples, strict=True):
                learn = TRANSFORMS[call.function].learn
                assert learn is not None
                if not sample.weights.any():
                    raise no_usable_rows()
                with _named_errors(call), np.errstate(all="ignore"):
                    state = factor.states[call.text] = learn(sample, **call.settings)
                if not all(np.isfinite(value).all() for value in state.values()):
                    raise InputError(f"The values in {call.text} are too large. Use a larger unit.")

    def learned_weights(self, factors: Sequence[Factor], weights: Weights | None) -> Weights | None:
        """With the typical one, unless they are counts."""
        if weights is None or weights.are_counts:
            return weights
        reader = _Reader(tuple(factors), weights, self.in_blocks)
        sums: Array = self._fold(reader.weight_sums, operator.add, reader.names)
        if not sums[0]:
            raise no_usable_rows()
        return weights.learned(sums)

    def labels(self, factors: Sequence[Factor], weights: Weights | None) -> dict[_Key, list[Label]]:
        """Those that occur in the usable rows."""
        reader = _Reader(tuple(factors), weights, self.in_blocks)
        if not any(as_labels for factor in factors for _, as_labels in factor.reads) and all(
            factor.levels is None for factor in factors
        ):
            return {}
        return self._fold(reader.labels, reader.merge_labels, reader.names)


def no_usable_rows() -> InputError:
    return InputError(
        "No usable rows: each lacks a value that the model needs, or has a weight of 0. Fill "
        "some in."
    )


@dataclass(frozen=True)
class _Reader:
    factors: tuple[Factor, ...]
    weights: Weights | None
    in_blocks: bool

    @property
    def names(self) -> list[str]:
        found = [name for factor in self.factors for name, _ in factor.reads]
        return [*found, self.weights.column] if self.weights else found

    def weight_sums(self, source: Source) -> Array:
        _, given = usable_rows(self.factors, self.weights, source)
        assert given is not None
        return Weights.sums(given)

    def ready_calls(self) -> list[tuple[Factor, Call]]:
        """Those not yet learned whose inner transforms are."""
        return [
            (factor, call)
            for factor in self.factors
            for call in learning_calls(factor.parsed.expression)
            if {inner.text for inner in learning_calls(call)} - set(factor.states) == {call.text}
        ]

    def samples(self, source: Source) -> list[Sample]:
        rows, weights = usable_rows(self.factors, self.weights, source)
        if self.weights and not self.weights.are_counts:  # a basis is then that of R's lm
            weights = None
        found = []
        for factor, call in self.ready_calls():
            evaluate = Evaluator(factor.label, source, rows, factor.states)
            x: Array = np.column_stack(list(map(evaluate, call.arguments))).astype(float)
            each = np.ones(1) if weights is None else weights[:, None]
            found.append(self._condensed(call, Sample(x, np.broadcast_to(each, x.shape))))
        return found

    def merge_samples(self, first: list[Sample], second: list[Sample]) -> list[Sample]:
        pairs = zip(self.ready_calls(), first, second, strict=True)
        return [self._condensed(call, a.joined(b)) for (_, call), a, b in pairs]

    def _condensed(self, call: Call, sample: Sample) -> Sample:
        if not self.in_blocks:
            return sample
        with _named_errors(call):
            return TRANSFORMS[call.function].condense(sample, **call.settings)

    def labels(self, source: Source) -> dict[_Key, list[Label]]:
        rows, _ = usable_rows(self.factors, self.weights, source)
        found: dict[_Key, list[Label]] = {}
        for position, factor in enumerate(self.factors):
            if factor.levels is not None and not factor.in_grouping:
                if factor.is_column and source.kind(factor.text) == "number":
                    source.numbers(factor.text)  # labels 0, 1 and "?" are two and a bad cell
                found[position] = factor.cells(source, rows).present(slice(None))
            for leaf in leaves(factor.parsed.expression):
                if isinstance(leaf, IsLevel):
                    labels = source.categories(leaf.name).labels
                    found[leaf.name] = [*found.get(leaf.name, ()), *labels[: limits.LEVELS]]
                    found[leaf.name] += [leaf.level] * (leaf.level in labels)
        return self._within_limit(found)

    def merge_labels(
        self, first: Mapping[_Key, list[Label]], second: Mapping[_Key, list[Label]]
    ) -> dict[_Key, list[Label]]:
        # One block may spell as 2 what another, with a missing cell, spells as 2.0.
        both = {key: pd.Series(first[key] + second[key], dtype=object) for key in first}
        found = {key: list(categories_of(str(key), cells).labels) for key, cells in both.items()}
        return self._within_limit(found)

    def _within_limit(self, found: dict[_Key, list[Label]]) -> dict[_Key, list[Label]]:
        for key, labels in found.items():
            if isinstance(key, int):
                limits.check_levels(self.factors[key].label, len(labels), self.in_blocks)
        return found


@contextmanager
def _named_errors(call: Call) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {call.text}, {error}.") from error


def _on_frame[T](
    work: Callable[[Source], T], dates: set[str], kinds: dict[str, Kind], frame: pd.DataFrame
) -> T:
    source = Source(frame, dates)
    source.kinds |= kinds
    return work(source)


def _dtype(name: str, source: Source) -> Any:
    return source.column(name).dtype


def _telling(names: list[str], source: Source) -> dict[str, Counter[str]]:
    return {name: source.telling(name) for name in names}


def _more_telling(
    first: dict[str, Counter[str]], second: dict[str, Counter[str]]
) -> dict[str, Counter[str]]:
    return {n: Counter(dict((first[n] + second[n]).most_common(TELLING_CELLS))) for n in first}
