"""A few draws that stand for many, where a quantile of their mixture is sought."""

import numpy as np

from posterity.numerics.arrays import Array

_FEW_DRAWS, _FINENESS = 200, 4


def tail_strata(count: int) -> Array:
    """The edges of strata over `count` sorted draws, of which the first lie furthest out.

    They narrow towards the tail as the Monte Carlo error does. At any probability, half a stratum
    is then about a quarter of that error.
    """
    if count <= _FEW_DRAWS:
        return np.arange(count + 1)
    steps = np.linspace(0, 1, int(_FINENESS * count**0.5) + 1)
    return np.unique(np.rint(count * steps**2).astype(int))
