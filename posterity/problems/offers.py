"""How a model adds methods of its own to its fits, such as `fit.transform`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class Fitted:
    """What such a method receives after `self`."""

    data: Data
    posterior: Posterior
    read: Callable[[Any], pd.DataFrame]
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

    def cells(self, new: Any) -> pd.DataFrame:
        """For a model of plain columns: `design`, but NaN only in the cells that are missing."""
        new = self.read(new)
        index = self.design(new).index  # bad cells are refused here, under their own row's name
        frame = new.rename(columns=str)[list(self.data.layout.columns)]
        filled = frame.ffill().bfill()
        design = self.design(filled.assign(**dict.fromkeys(frame.columns[frame.isna().all()], 0.0)))
        if design.isna().any(axis=None):
            raise InputError("Some missing cells are written as text. Replace them with NaN.")
        return design.mask(frame.isna().to_numpy()).set_axis(index)


def offered[F: Callable[..., Any]](method: F) -> F:
    """Mark `method(self, fitted, ...)` of a model as a method of its fits."""
    vars(method)["offered"] = True
    return method


def offers(model: object) -> list[str]:
    kind = type(model)
    return [name for name in dir(kind) if getattr(getattr(kind, name), "offered", False) is True]
