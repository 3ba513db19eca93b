"""Tables that are read a block of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from functools import cached_property, partial, reduce
from typing import Any, Self

import pandas as pd

from posterity.tables.reading.joining import joined
from posterity.tables.reading.options import ReadOptions
from posterity.tables.reading.spelling import FIRST_ROW_ATTRIBUTE

_MERGED_AT_ONCE = 8


class Blocks(ABC):
    """A table that need not fit in memory. Every pass gives the same blocks in the same order."""

    @property
    @abstractmethod
    def head(self) -> pd.DataFrame:
        """The columns with their types, and perhaps no rows."""

    @abstractmethod
    def whole(self) -> pd.DataFrame: ...

    @abstractmethod
    def each(self, columns: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        """At least one block, with at least these columns."""

    @property
    def revision(self) -> object:
        """Changes when the rows do, as far as that can be told without reading them."""
        return None

    def fold[T](
        self,
        work: Callable[[pd.DataFrame], T],
        merge: Callable[[T, T], T],
        columns: Collection[str],
    ) -> T:
        return reduce(merge, map(work, self.each(columns)))


class DaskBlocks(Blocks):
    """Work runs where the partitions are, on Dask's current scheduler."""

    def __init__(
        self,
        head: pd.DataFrame,
        parts: Callable[[Collection[str] | None], list[Any]],
        options: ReadOptions,
    ) -> None:
        """`parts` gives a delayed DataFrame for each partition, with at least these columns."""
        self._head, self._parts, self._options = head, parts, options

    @classmethod
    def of(cls, frame: Any, options: ReadOptions) -> Self:
        frame = frame.copy()  # a Dask DataFrame can be assigned to in place
        return cls(frame._meta, partial(_partitions, frame), options)

    @cached_property
    def head(self) -> pd.DataFrame:
        return _partition(self._options, self._head)

    def whole(self) -> pd.DataFrame:
        from dask.base import compute

        return self._options.applied(joined(compute(*self._parts(None))))

    def each(self, columns: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        return (_partition(self._options, part.compute()) for part in self._parts(columns))

    def fold[T](
        self,
        work: Callable[[pd.DataFrame], T],
        merge: Callable[[T, T], T],
        columns: Collection[str],
    ) -> T:
        """The tree of merges is fixed, so the answer does not depend on who computes what."""
        from dask.delayed import delayed

        # As a task of its own, `work` travels once to each worker, not once for each partition.
        shared = delayed(_first)(delayed([work], traverse=False))
        results = [delayed(_on)(shared, self._options, part) for part in self._parts(columns)]
        while len(results) > 1:
            starts = range(0, len(results), _MERGED_AT_ONCE)
            join = delayed(partial(reduce, merge))
            results = [join(results[start : start + _MERGED_AT_ONCE]) for start in starts]
        found: T = results[0].compute()
        return found


def _partitions(frame: Any, columns: Collection[str] | None) -> list[Any]:
    kept = [name for name in frame.columns if not columns or str(name) in columns]
    return list(frame[kept].to_delayed())


def _first[T](items: list[T]) -> T:
    return items[0]


def _partition(options: ReadOptions, frame: pd.DataFrame) -> pd.DataFrame:
    frame = options.applied(frame).copy(deep=False)
    frame.attrs[FIRST_ROW_ATTRIBUTE] = None
    return frame


def _on[T](work: Callable[[pd.DataFrame], T], options: ReadOptions, frame: pd.DataFrame) -> T:
    from posterity.numerics.threads import single_threaded_blas

    with single_threaded_blas():
        return work(_partition(options, frame))
