"""Ends of a response's range. Rows that all lie at one bound a coefficient on one side only."""

from typing import Self

import numpy as np

from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class End:
    state: str
    """Words for the response at this end, such as "is always 0"."""
    elsewhere: Array
    """(D + 1,): over the rows that are not at this end, the totals of each column and of 1."""

    @classmethod
    def of(cls, state: str, rows: Rows, is_elsewhere: Array) -> Self:
        weights = rows.weighted(is_elsewhere.astype(float))
        return cls(state, np.append(weights @ rows.x, weights.sum()))
