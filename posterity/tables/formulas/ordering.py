"""The levels of an ordinal response, from lowest to highest. An order is never guessed."""

from collections.abc import Sequence
from decimal import Decimal

import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Label
from posterity.tables.reading.categories import categories_of, in_order, positions_among, value_of


def ordered_levels(
    name: str, present: Sequence[Label], dtype: object, declared: Sequence[Label]
) -> list[Label]:
    """A declared level is kept though no row has it."""
    if not declared and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        declared = categories_of(name, pd.Series([], dtype=dtype)).labels
    if not declared:
        if not all(isinstance(value_of(label), Decimal) for label in present):
            raise InputError(
                f"{name} holds text with no declared order. Give its levels from lowest to "
                f"highest, as families.Ordinal(levels={sorted(map(str, present))[:20]}) in the "
                "right order (--set levels=[…]), or make it an ordered Categorical."
            )
        return in_order(present)
    for label, position in zip(present, positions_among(declared, present), strict=True):
        if position < 0:
            raise InputError(
                f"{name} holds {label!r}, which is not among levels={list(declared)}. Add it "
                f"there, or correct the cell.{suggestion(str(label), map(str, declared))}"
            )
    return list(declared)
