"""Names for the array types in signatures."""

from collections.abc import Mapping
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
