"""Mini-batches of rows."""

import math
from collections.abc import Iterator

import numpy as np

from posterity.core.errors import InputError
from posterity.densities.density import Density
from posterity.numerics.arrays import Array
from posterity.numerics.threads import checkpoint


def batches(density: Density, size: int, rng: np.random.Generator) -> tuple[Iterator[Array], int]:
    """An endless stream, and how many make an epoch: every row once, in a new order."""
    if (count := density.independent_rows) is None:
        raise InputError(
            "This likelihood is not a product over rows, or has group terms or smooths, so it has "
            "no mini-batches. Leave out batch=, or pick another optimiser."
        )
    # Unequal batches would weigh rows unequally, so an epoch is filled up from the next.
    size = min(size, count)

    def stream() -> Iterator[Array]:
        waiting = np.empty(0, dtype=int)
        while True:
            checkpoint()
            if len(waiting) < size:
                waiting = np.concatenate([waiting, rng.permutation(count)])
            yield waiting[:size]
            waiting = waiting[size:]

    return stream(), math.ceil(count / size)
