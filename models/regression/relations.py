"""What is known of how levels are related: a map of neighbours, or a table of covariances."""

import base64
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.core.spec import Spec
from posterity.numerics.arrays import Array, Sparse

MOST_AREAS, MOST_NEIGHBOURS, MOST_RELATED = 100_000, 30, 3000
_ROUNDING = 1e-6  # of the largest variance, as in a file with few digits


@dataclass(frozen=True, repr=False)
class _Relation(Spec):
    levels: tuple[Label, ...]
    packed: str
    """An array, compressed."""

    def __post_init__(self) -> None:
        self._store(levels=tuple(self.levels))

    def _unpacked(self, kind: str) -> Array:
        return np.frombuffer(zlib.decompress(base64.b64decode(self.packed)), kind)

    def __repr__(self) -> str:
        return f"<{len(self.levels):,} levels>"

    __str__ = __repr__


class Neighbours(_Relation, tag="Neighbours"):
    @classmethod
    def of(cls, given: Any) -> Self:
        """From a table or CSV file of pairs, or a dict of lists. An island's partner is empty."""
        if isinstance(given, Mapping) and not isinstance(given, pd.DataFrame):
            lists = ((area, list(np.atleast_1d(own)) or [None]) for area, own in given.items())
            given = [(area, other) for area, own in lists for other in own]
        table = _table("neighbours", given, dtype=str, keep_default_na=False, na_values=[""])
        if table.shape[1] != 2 or not len(table):
            raise InputError(
                f"neighbours needs two columns, with a row for each pair of areas that touch, and "
                f"this has {len(table):,} rows and {table.shape[1]:,} columns."
            )
        codes, areas = pd.factorize(_labels(table.to_numpy(dtype=object).ravel()))
        pairs = np.unique(np.sort(codes.reshape(-1, 2), axis=1), axis=0)
        header = pd.Index(list(map(str, areas))).get_indexer_for(table.columns)
        if header.min() >= 0 and not (pairs == np.sort(header)).all(axis=1).any():
            raise InputError(
                f"The header of neighbours is {list(table.columns)}, which are two of its areas. "
                "Put a line of column names above the first pair, such as area,neighbour."
            )
        pairs = pairs[(pairs[:, 0] >= 0) & (pairs[:, 0] < pairs[:, 1])]
        if len(areas) > MOST_AREAS or len(pairs) > max(MOST_NEIGHBOURS * len(areas), 100_000):
            raise InputError(
                f"A map may have {MOST_AREAS:,} areas and {MOST_NEIGHBOURS} pairs for each, and "
                f"this has {len(areas):,} and {len(pairs):,}. Merge areas, or drop distant pairs."
            )
        return cls(tuple(areas.tolist()), _packed(pairs.T.astype("<i4")))

    @cached_property
    def pairs(self) -> Array:
        """(2, pairs): positions among the levels."""
        return self._unpacked("<i4").reshape(2, -1)

    @cached_property
    def matrix(self) -> Sparse:
        half = sparse.csr_array((np.ones(self.pairs.shape[1]), self.pairs), (len(self.levels),) * 2)
        return half + half.T


class Covariances(_Relation, tag="Covariances"):
    @classmethod
    def of(cls, given: Any) -> Self:
        """From a square table or CSV file, whose rows and columns are labelled by level."""
        table = _table("group_cov", given, index_col=0, converters={0: str})
        if table.shape[1] == len(table) + 1:  # its first column has the labels
            table = table.set_index(table.columns[0])
        rows, columns = (
            _labels(each.to_numpy(dtype=object)) for each in (table.index, table.columns)
        )
        order = pd.Index(list(map(str, columns))).get_indexer_for(list(map(str, rows)))
        if len(table) > MOST_RELATED:
            raise InputError(
                f"group_cov has {len(table):,} levels, and the limit is {MOST_RELATED:,}. Keep the "
                "rows and columns of the levels that you fit or predict."
            )
        if isinstance(given, np.ndarray) or sorted(order) != list(range(table.shape[1])):
            raise InputError(
                "group_cov must be a square table, with the levels as the labels of both its rows "
                "and its columns, as in pd.DataFrame(matrix, levels, levels)."
            )
        matrix = table.apply(pd.to_numeric, errors="coerce").to_numpy(dtype=float)[:, order]
        tolerance = _ROUNDING * np.nanmax(np.abs(matrix), initial=0)
        if (is_off := ~(np.abs(matrix - matrix.T) <= tolerance)).any():
            first, second = rows[np.argwhere(is_off)[0]]
            raise InputError(
                f"group_cov must hold numbers and be symmetric, and is not for {first!r} and "
                f"{second!r}. Give both triangles."
            )
        matrix = (matrix + matrix.T) / 2
        if not (least := np.linalg.eigvalsh(matrix)[0]) > -tolerance * len(matrix) ** 0.5:
            raise InputError(
                f"group_cov is not positive semi-definite: it has the eigenvalue {least:.3g}. Give "
                "covariances or correlations, not distances, and keep their digits."
            )
        return cls(tuple(rows.tolist()), _packed(matrix.astype("<f8")))

    @property
    def matrix(self) -> Array:
        return self._unpacked("<f8").reshape(len(self.levels), -1)


def _table(name: str, given: Any, **options: Any) -> pd.DataFrame:
    try:
        return (
            pd.read_csv(Path(given), **options)
            if isinstance(given, str | PathLike)
            else pd.DataFrame(given)
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name} needs a table or a CSV file, and this is neither: {error}"
        ) from error


def _labels(cells: Array) -> Array:
    """As plain Python values. A whole number that a gap has made a float is whole again."""
    each = (cell.item() if isinstance(cell, np.generic) else cell for cell in cells)
    found = [int(c) if isinstance(c, float) and c.is_integer() else c for c in each]
    if any(isinstance(cell, str) for cell in found):  # one column of pairs may be all numbers
        found = [None if pd.isna(cell) else str(cell).strip() or None for cell in found]
    return np.array(found, object)


def _packed(array: Array) -> str:
    return base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
