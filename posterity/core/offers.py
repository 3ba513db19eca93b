"""How a model adds methods of its own to its fits, such as `fit.transform`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.arrays import Array
from posterity.core.data import Data
from posterity.core.posterior import Posterior


@dataclass(frozen=True, eq=False)
class Fitted:
    """What such a method receives after `self`."""

    data: Data
    posterior: Posterior
    design: Callable[[Any], pd.DataFrame]
    """A user's table as a design matrix with its index. A row that lacks an input is NaN."""
    row_index: Callable[[], pd.Index]
    """The index of the training rows."""
    generator: Callable[[int | None], np.random.Generator]
    """From a user's seed."""

    def by_row(self, new: Any, compute: Callable[[Array], dict[str, Array]]) -> pd.DataFrame:
        """Columns computed from the complete rows of `new`, with NaN in the others."""
        design = self.design(new)
        complete = np.flatnonzero(design.notna().all(axis="columns"))
        found = pd.DataFrame(compute(design.to_numpy()[complete]), complete)
        return found.reindex(range(len(design))).set_axis(design.index)


def offered[F: Callable[..., Any]](method: F) -> F:
    """Mark `method(self, fitted, ...)` of a model as a method of its fits."""
    vars(method)["offered"] = True
    return method


def offers(model: object) -> list[str]:
    kind = type(model)
    return [name for name in dir(kind) if getattr(getattr(kind, name), "offered", False) is True]
