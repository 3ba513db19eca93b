"""Levels that are declared, or whose order matters. An order is never guessed."""

import warnings
from collections.abc import Sequence
from decimal import Decimal

import pandas as pd

from posterity.core.errors import DataWarning, InputError, suggestion
from posterity.core.layout import Label
from posterity.tables.reading.categories import categories_of, in_order, positions_among, value_of


def ordered_levels(
    name: str, present: Sequence[Label], dtype: object, declared: Sequence[Label]
) -> list[Label]:
    """Those of an ordinal response. A declared level is kept though no row has it."""
    if not declared and isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
        declared = categories_of(name, pd.Series([], dtype=dtype)).labels
    if not declared:
        if not _are_numbers(present):
            raise InputError(
                f"{name} holds text with no declared order. Give its levels from lowest to "
                f"highest, as families.Ordinal(levels={sorted(map(str, present))[:20]}) in the "
                "right order (--set levels=[…]), or make it an ordered Categorical."
            )
        return in_order(present)
    return declared_levels(name, present, declared)


def declared_levels(name: str, present: Sequence[Label], declared: Sequence[Label]) -> list[Label]:
    """They must cover those that are present."""
    for label, position in zip(present, positions_among(declared, present), strict=True):
        if position < 0:
            raise InputError(
                f"{name} holds {label!r}, which is not among levels={list(declared)}. Add it "
                f"there, or correct the cell.{suggestion(str(label), map(str, declared))}"
            )
    return list(declared)


def warn_if_empty(name: str, present: Sequence[Label], declared: Sequence[Label]) -> None:
    seen = set(positions_among(declared, present).tolist())
    if empty := [level for at, level in enumerate(declared) if at not in seen]:
        warnings.warn(
            f"No usable row has these levels of {name}: {', '.join(map(repr, empty[:20]))}. They "
            "are kept, and what the fit says about them, or in comparison with them, rests on the "
            "prior. If no later rows will have them, take them out of levels=.",
            DataWarning,
            stacklevel=2,
        )


def require_order(name: str, present: Sequence[Label], dtype: object) -> None:
    """A trend over the alphabet means nothing."""
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    if not (is_ordered or _are_numbers(present)):
        raise InputError(
            f"{name} fits trends over text with no declared order. Add levels={present[:20]} in "
            "the right order, or make the column an ordered Categorical."
        )


def _are_numbers(labels: Sequence[Label]) -> bool:
    return all(isinstance(value_of(label), Decimal) for label in labels)
