"""Refuse values whose squares would overflow."""

from collections.abc import Sequence

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.formulas.factor import Factor
from posterity.tables.reading.source import Selection, Source


def is_moderate(values: Array) -> bool:
    """One quick pass that clears nearly every table."""
    flat = values.ravel(order="K")
    with np.errstate(all="ignore"):
        return bool(np.einsum("i,i", flat, flat) <= limits.MAGNITUDE**2)


def refuse_huge(
    label: str, factors: Sequence[Factor], columns: Array, source: Source, rows: Selection
) -> None:
    if (huge := ~(np.abs(columns) <= limits.MAGNITUDE).all(axis=1)).any():
        names = {name: 0 for factor in factors for name, _ in factor.reads}
        raise InputError(
            f"{label} overflows in {source.locate(names, rows, huge)}: the limit is "
            f"{limits.MAGNITUDE:.0e}. Correct the cell, or use a larger unit."
        )
