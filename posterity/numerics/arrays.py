"""Names for the array types in signatures."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
type Parameters = Mapping[str, Array]
"""Values by variable name. The first axis of each array runs over draws."""
type Sparse = Any
"""One of SciPy's sparse arrays, or a NumPy array where few cells are 0."""

type Matrix = tuple[tuple[float, ...], ...]
"""An array in the form that a model's settings hold."""


def as_matrix(array: Array) -> Matrix:
    return tuple(map(tuple, array.tolist()))


def side_by_side(parts: Iterable[tuple[Array | slice, Array]], width: int) -> Array:
    """Each part at its places along the second axis. Unlike `np.hstack`, it holds one at a time."""
    found = None
    for places, part in parts:
        if found is None:
            found = np.zeros_like(part, shape=(len(part), width, *part.shape[2:]))
        found = found.astype(np.result_type(found, part), copy=False)
        found[:, places] = part
    assert found is not None
    return found
