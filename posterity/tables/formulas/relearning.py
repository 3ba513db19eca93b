"""The design that old and new rows would give together."""

from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.tables.formulas import knots
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.expressions import Call, learning_calls
from posterity.tables.formulas.factor import Factor
from posterity.tables.formulas.random_checks import with_checked_random_terms
from posterity.tables.formulas.survey import Survey
from posterity.tables.reading.blocks import Blocks
from posterity.tables.reading.categories import in_order, positions_among

_SAME_SPAN = ("center", "scale", "standardize", "poly")


def relearned(design: Design, rows: pd.DataFrame) -> Design:
    """From all the usable rows, as the design reads them. Its levels keep their order."""
    survey = Survey(rows, design.dates)
    factors = [replace(f, states={}) for f in (*design.factors, *filter(None, [design.outcome]))]
    named, marks = (
        {role: replace(f, states={}) for role, f in own.items()}
        for own in (design.named, design.marks)
    )
    design = replace(design, named=named, marks=marks)
    survey.learn_states([*factors, *named.values(), *marks.values()], design.weights)
    labels = survey.labels(factors, design.weights)
    factors = [
        _with_levels(f, labels[i]) if f.levels and not f.in_grouping else f
        for i, f in enumerate(factors)
    ]
    outcome = factors.pop() if design.outcome else None
    weights = survey.learned_weights([], design.weights)
    design = replace(design, factors=tuple(factors), outcome=outcome, weights=weights)
    for i, smooth in enumerate(design.smooths):
        if smooth.grows and design.basis_call(smooth).settings["k"]:
            design = knots.with_counts(design, i, None, rows)
    return with_checked_random_terms(design, survey.source)


def _with_levels(factor: Factor, present: list[Label]) -> Factor:
    """New ones are sorted in, or follow any other order. Declared levels take no more."""
    old = list(factor.levels or ())
    new = [x for x, at in zip(present, positions_among(old, present), strict=True) if at < 0]
    if not new or factor.parsed.levels or {type(x) for x in new} != {type(old[0])}:
        return factor
    if old != in_order(old) and factor.parsed.contrasts == "poly":
        return factor
    levels = in_order(old + new) if old == in_order(old) else old + in_order(new)
    baseline = levels.index(old[factor.baseline]) if factor.parsed.baseline is not None else 0
    return replace(factor, levels=tuple(levels), baseline=baseline)


def refuse_stale_states(design: Design, new: pd.DataFrame | Blocks) -> None:
    """Without the old rows, a transform must have nothing to learn from the new ones."""
    for factor in (*design.factors, *filter(None, [design.outcome])):
        own = factor.parsed.expression
        calls = list(learning_calls(own))
        is_shift = isinstance(own, Call) and calls == [own] and own.function in _SAME_SPAN
        if not calls or (is_shift and design.layout.has_level and factor is not design.outcome):
            continue
        try:
            Survey(new, design.dates).learn_states(
                [fresh := replace(factor, states={})], design.weights
            )
            if all(_is_same(fresh.states[c.text], factor.states[c.text]) for c in calls):
                continue
        except InputError:
            pass
        raise InputError(
            f"{factor.label} was learned from the first rows, and must be learned again from all "
            "of them, but this fit has none. Give them back with po.load(path, data=old_rows) "
            "(--data), or fit all the rows at once."
        )


def _is_same(first: object, second: object) -> bool:
    assert isinstance(first, dict)
    assert isinstance(second, dict)
    return all(np.array_equal(first[key], second[key]) for key in first)
