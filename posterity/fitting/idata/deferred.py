"""An array for xarray that is computed when its values are first read."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from posterity.numerics.arrays import Array


class _Deferred(BackendArray):
    def __init__(self, shape: tuple[int, ...], compute: Callable[[], Array]) -> None:
        self.shape, self.dtype = shape, np.dtype(float)
        self._compute, self._lock = compute, threading.Lock()
        self._values: Array | None = None

    def _whole(self) -> Array:
        with self._lock:
            if self._values is None:
                self._values = np.asarray(self._compute(), float).reshape(self.shape)
            return self._values

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, lambda at: self._whole()[at]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds the values, and needs no model."""
        return indexing.NumpyIndexingAdapter, (self._whole(),)


def deferred(shape: tuple[int, ...], compute: Callable[[], Array]) -> Any:
    """It is wrapped as a variable of an open file is, so it can be sliced and written to."""
    lazy = indexing.LazilyIndexedArray(_Deferred(shape, compute))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(lazy))
