"""Plain pointers for compiled code. They compile several times faster than arrays and slices."""

from typing import Any, NoReturn

import numpy as np
from numba import types
from numba.extending import intrinsic

from posterity.numerics.arrays import Array

type Pointer = Any


def _cast(kind: Any) -> Any:
    @intrinsic
    def pointer(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

        return types.CPointer(kind)(types.int64), generate

    return pointer


floats, indices, words = map(_cast, (types.float64, types.int32, types.int64))


class Table:
    """Integers and the addresses of arrays, as words that compiled code reads by position."""

    def __init__(self, *items: Any, keep_alive: object = None) -> None:
        self._kept, self._others = list(map(_stored, items)), keep_alive
        self.words = np.array(list(map(_word, self._kept)), dtype=np.int64)
        self.address: int = self.words.ctypes.data

    def __reduce__(self) -> NoReturn:
        raise TypeError("Addresses mean nothing in a copy.")


def _stored(item: Any) -> Any:
    """An array of floats stays one, and any other becomes `indices`."""
    if not isinstance(item, np.ndarray):
        return item
    return np.ascontiguousarray(item, dtype=float if item.dtype.kind == "f" else np.int32)


def _word(item: "int | Array | Table") -> int:
    if isinstance(item, np.ndarray):
        return int(item.ctypes.data)
    return item.address if isinstance(item, Table) else int(item)
