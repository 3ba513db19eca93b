"""The principal axes of a table, from its sufficient statistics."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import InputError, counted
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.spec import whole_number
from posterity.models.common.columns import check_switch, refuse_extreme_units
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_DEPENDENT = 1e-11  # a singular value of unit-length columns that is only rounding
_TIED = 1e-8


def checked_settings(columns: object, components: object, **switches: object) -> dict[str, object]:
    names = Inputs.names(columns)
    for name, value in switches.items():
        check_switch(name, value)
    return {"columns": names, "components": whole_number("components", components)}


def loading_dims(layout: Layout, components: int) -> Mapping[str, tuple[Label, ...]]:
    return {"column": layout.columns, "component": tuple(range(components))}


def column_units(data: Data, standardize: bool | None) -> Array:
    """What each column is divided by. A constant one is left as it is."""
    statistics = data.statistics
    return np.where(statistics.root.any(axis=0) & bool(standardize), statistics.sd, 1.0)


def scaled_root(data: Data, standardize: bool | None, center: bool = True) -> Array:
    """A few rows with the cross-products of the whole table."""
    refuse_extreme_units(data)
    rows = data.statistics.root if center else data.statistics.stand_in_rows
    return np.asarray(rows / column_units(data, standardize))


def rank(rows: Array) -> int:
    """The numerical rank, which does not depend on the columns' units."""
    lengths = np.linalg.norm(rows, axis=0)
    if not lengths.any():
        return 0
    return int((np.linalg.svdvals(rows[:, lengths > 0] / lengths[lengths > 0]) > _DEPENDENT).sum())


def too_few_directions(data: Data, components: int, found: int, cure: str) -> InputError:
    flat = ~data.statistics.root.any(axis=0)
    constant = [
        repr(name) for name, is_flat in zip(data.layout.columns, flat, strict=True) if is_flat
    ]
    cause = (
        f"these columns are constant: {', '.join(constant[:8])}"
        if constant and data.count > components + 1
        else "there are too few distinct rows, or some columns are combinations of others"
    )
    return InputError(
        f"components={components} is too many: these {data.count:,} rows vary in only "
        f"{counted(found, 'direction')}, because {cause}. {cure}"
    )


@struct
class Spectrum:
    """Eigenvectors as the columns of `axes`, and the sum of squares along each, largest first.

    The entry of largest size in each axis is positive. Of tied entries, the first is.
    """

    axes: Array
    squares: Array

    @classmethod
    def of(cls, rows: Array, complete: bool = False) -> Self:
        """With `complete`, there are as many axes as columns, however few the rows."""
        _, singular, transposed = np.linalg.svd(rows, full_matrices=complete)
        sizes = np.abs(transposed)
        leading = (sizes >= (1 - _TIED) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
        axes = transposed.T * np.sign(transposed[np.arange(len(sizes)), leading])
        return cls(axes, np.pad(singular**2, (0, len(sizes) - len(singular))))


def by_component(name: str, values: Array) -> dict[str, Array]:
    """The columns of (R, K) `values`, labelled."""
    return {f"{name}[{k}]": column for k, column in enumerate(values.T)}


def variance_table(variances: Array, totals: Array) -> pd.DataFrame:
    """Averaged over draws, from (S, K) variances and (S, 1) totals."""
    share = (variances / totals).mean(axis=0)
    table = {"variance": variances.mean(axis=0), "share": share, "cumulative": share.cumsum()}
    return pd.DataFrame(table).rename_axis("component")
