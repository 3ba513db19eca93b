"""A factor's levels and baseline, found or declared. An order that matters is never guessed."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError, suggestion
from posterity.core.layout import Label
from posterity.tables.formulas.factor import Factor
from posterity.tables.formulas.survey import Survey, no_usable_rows
from posterity.tables.reading import mistakes
from posterity.tables.reading.categories import categories_of, in_order, positions_among, value_of
from posterity.tables.reading.source import quoted


def with_levels(
    factor: Factor, levels: list[Label], survey: Survey, count: int, is_response: bool
) -> Factor:
    """From the `levels` in the usable rows. A response has its baseline first."""
    if not levels:
        raise no_usable_rows()
    if declared := factor.parsed.levels:
        present, levels = levels, _declared_levels(factor.label, levels, declared)
        _warn_if_empty(factor.label, present, declared)
    else:
        levels = _found_levels(factor, levels, survey, count, is_response)

    wanted = factor.parsed.baseline
    baseline = 0 if wanted is None else int(positions_among(levels, [wanted])[0])
    if baseline < 0:
        raise InputError(
            f"The baseline {wanted!r} of {factor.label} is in no usable row. "
            f"Choose one of {', '.join(map(repr, levels[:20]))}."
        )
    if is_response:
        levels.insert(0, levels.pop(baseline))
    return replace(factor, levels=tuple(levels), baseline=0 if is_response else baseline)


def _found_levels(
    factor: Factor, levels: list[Label], survey: Survey, count: int, is_response: bool
) -> list[Label]:
    """Those of the rows, sorted or in a Categorical's order."""
    levels, dtype = in_order(levels), survey.dtype(factor)
    if factor.parsed.contrasts == "poly":
        _require_order(factor.label, levels, dtype)
    if factor.is_column and not (is_response or isinstance(dtype, pd.CategoricalDtype)):
        mistakes.warn_if_periods(quoted(factor.text), levels)
    if isinstance(dtype, pd.CategoricalDtype) and (dtype.ordered or not is_response):
        order = categories_of(factor.label, pd.Series([], dtype=dtype)).labels
        levels = [levels[i] for i in np.argsort(positions_among(order, levels), kind="stable")]
    if is_response and len(levels) == 1:
        levels = _with_other_class(levels[0], dtype)
    mistakes.warn_about_levels(factor.label, levels, 0 if is_response else count)
    return levels


def with_order(
    factor: Factor, present: list[Label], survey: Survey, declared: tuple[Label, ...]
) -> Factor:
    if not present:
        raise no_usable_rows()
    dtype = survey.dtype(factor)
    if declared and factor.parsed.levels:
        raise InputError(f"Both {factor.label} and the family give levels=. Give them once.")
    levels = _ordered_levels(factor.label, present, dtype, declared or factor.parsed.levels)
    return replace(factor, levels=tuple(levels))


def _with_other_class(label: Label, dtype: object) -> list[Label]:
    """Thin data may show only one of two classes, where the coding makes the other plain."""
    if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) == 2:
        both: list[Label] = dtype.categories.tolist()
        return both if dtype.ordered else in_order(both)
    if isinstance(label, str) or label not in (-1, 0, 1):
        return [label]
    return [type(label)(min(label, 0)), type(label)(1)]


def _ordered_levels(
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
    return _declared_levels(name, present, declared)


def _declared_levels(name: str, present: Sequence[Label], declared: Sequence[Label]) -> list[Label]:
    """They must cover those that are present."""
    for label, position in zip(present, positions_among(declared, present), strict=True):
        if position < 0:
            raise InputError(
                f"{name} holds {label!r}, which is not among levels={list(declared)}. Add it "
                f"there, or correct the cell.{suggestion(str(label), map(str, declared))}"
            )
    return list(declared)


def _warn_if_empty(name: str, present: Sequence[Label], declared: Sequence[Label]) -> None:
    seen = set(positions_among(declared, present).tolist())
    if empty := [level for at, level in enumerate(declared) if at not in seen]:
        warnings.warn(
            f"No usable row has these levels of {name}: {', '.join(map(repr, empty[:20]))}. They "
            "are kept, and what the fit says about them, or in comparison with them, rests on the "
            "prior. If no later rows will have them, take them out of levels=.",
            DataWarning,
            stacklevel=2,
        )


def _require_order(name: str, present: Sequence[Label], dtype: object) -> None:
    """A trend over the alphabet means nothing."""
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    if not (is_ordered or _are_numbers(present)):
        raise InputError(
            f"{name} fits trends over text with no declared order. Add levels={present[:20]} in "
            "the right order, or make the column an ordered Categorical."
        )


def _are_numbers(labels: Sequence[Label]) -> bool:
    return all(isinstance(value_of(label), Decimal) for label in labels)
