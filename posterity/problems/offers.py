"""How a model adds methods of its own to its fits, such as `fit.transform`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class Fitted:
    """What such a method receives after `self`."""

    posterior: Posterior
    read: Callable[[Any], pd.DataFrame]
    """Reads anything that a user may give as a table."""
    rows: Callable[[pd.DataFrame], Rows]
    row_index: Callable[[], pd.Index]
    """The index of the training rows."""
    generator: Callable[[int | None], np.random.Generator]
    """Makes a generator from a user's seed."""

    def by_row(self, new: Any, compute: Callable[[Rows], dict[str, Array]]) -> pd.DataFrame:
        """Columns computed from the complete rows of `new`, with NaN in the others."""
        rows = self.rows(frame := self.read(new))
        complete = np.flatnonzero(rows.complete)
        found = pd.DataFrame(compute(rows.take(complete)), complete)
        return found.reindex(range(len(rows))).set_axis(frame.index)


def offered[F: Callable[..., Any]](method: F) -> F:
    """Mark `method(self, fitted, ...)` of a bound model as a method of its fits."""
    vars(method)["offered"] = True
    return method


def offers(kind: type) -> list[str]:
    """The names of the marked methods."""
    return [name for name in dir(kind) if hasattr(getattr(kind, name, None), "offered")]
