"""What local files share: reading whole, in blocks, or on Dask's workers."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import pandas as pd

from posterity.system.progress import Progress
from posterity.tables.reading.blocks import Blocks, DaskBlocks
from posterity.tables.reading.joining import joined
from posterity.tables.reading.mistakes import CLOSING_ROWS
from posterity.tables.reading.options import ReadOptions
from posterity.tables.reading.spelling import CONTINUES_ATTRIBUTE, FIRST_ROW_ATTRIBUTE

LARGE_CELLS = 10_000_000
LARGE_BYTES = 100_000_000
VECTOR = 2048  # DuckDB hands over rows in multiples of this
_CELLS_PER_BLOCK = 2**22

type Piece = Callable[[Collection[str] | None], pd.DataFrame]
"""Reads some rows of a file, in at least the given columns. It survives pickling."""


def rows_per_block(columns: int) -> int:
    return VECTOR * min(max(_CELLS_PER_BLOCK // (max(columns, 1) * VECTOR), 1), 64)


def stacked(parts: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Rows are numbered through, unless the parts have a saved index."""
    whole = joined(parts)
    numbered = len(parts) > 1 and all(isinstance(part.index, pd.RangeIndex) for part in parts)
    return whole.reset_index(drop=True) if numbered else whole


class FileBlocks(Blocks):
    """Reading it whole and in blocks gives the same cells."""

    options: ReadOptions
    paths: list[Path]
    source: object
    """The path or open file that the user gave."""

    @property
    @abstractmethod
    def is_large(self) -> bool: ...

    @abstractmethod
    def _blocks(self, columns: Collection[str] | None) -> Iterator[pd.DataFrame]: ...

    @abstractmethod
    def _pieces(self) -> list[Piece]: ...

    @property
    def revision(self) -> object:
        states = (path.stat() for path in self.paths if path.exists())
        return [(state.st_size, state.st_mtime_ns) for state in states]

    def each(self, columns: Collection[str] | None = None) -> Iterator[pd.DataFrame]:
        done, head, blocks = 0, self.head, filter(len, self._blocks(columns))
        with Progress("Reading"):
            block = next(blocks, head)
            for following in blocks:
                if len(following) > CLOSING_ROWS:
                    yield self._placed(block, done, continues=True)
                    done, block = done + len(block), following
                else:  # a closing total is looked for in one block
                    block = stacked([block, following])
            yield self._placed(block, done, continues=False)

    def _placed(self, block: pd.DataFrame, first_row: int, continues: bool) -> pd.DataFrame:
        block = self.options.applied(block).copy(deep=False)
        if isinstance(block.index, pd.RangeIndex) and block.index.name is None:
            block.index = pd.RangeIndex(first_row, first_row + len(block))
        block.attrs |= {FIRST_ROW_ATTRIBUTE: first_row, CONTINUES_ATTRIBUTE: continues}
        return block

    def on_dask(self) -> DaskBlocks:
        """The same table, for workers that see the same paths.

        They run our own reader: Dask's takes a name as a pattern, and types columns otherwise.
        """
        from dask.delayed import delayed

        pieces = [delayed(piece) for piece in self._pieces()]
        return DaskBlocks(self.head, lambda columns: [p(columns) for p in pieces], self.options)
