"""A few draws that stand for many, where a quantile of their mixture is sought."""

import numpy as np

from posterity.numerics.arrays import Array

_FEW_DRAWS = 200


def tail_strata(count: int, fineness: float = 4) -> Array:
    """The edges of strata over `count` sorted draws, of which the first lie furthest out.

    They narrow towards the tail as the Monte Carlo error does. At any probability, half a stratum
    is then about 1/`fineness` of that error.
    """
    if count <= _FEW_DRAWS:
        return np.arange(count + 1)
    steps = np.linspace(0, 1, int(fineness * count**0.5) + 1)
    return np.unique(np.rint(count * steps**2).astype(int))
