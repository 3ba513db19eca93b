"""How many knots a design's smooths have. Each function takes a position among the smooths."""

import re
from dataclasses import replace
from typing import cast

import pandas as pd

from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.formulas.allow_list import parse_factor
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.expressions import Call, Evaluator
from posterity.tables.formulas.factor import Factor
from posterity.tables.formulas.survey import Survey
from posterity.tables.reading.source import Source


def _call(design: Design, smooth: int) -> Call:
    return cast("Call", design.factors[design.smooths[smooth].basis].parsed.expression)


def count(design: Design, smooth: int) -> int:
    return int(_call(design, smooth).settings["k"])


def most(design: Design, smooth: int) -> int:
    """Smooths of one input share their basis, so the one with most levels sets the limit."""
    terms = zip(design.smooths, design.layout.random[len(design.groups) :], strict=False)
    levels = max(
        term.shape[0] for each, term in terms if each.basis == design.smooths[smooth].basis
    )
    return min(limits.SMOOTH_KNOTS, limits.SMOOTH_COEFFICIENTS // levels + 2)


def inputs(design: Design, smooth: int, source: Source) -> Array:
    factor = design.factors[design.smooths[smooth].basis]
    evaluate = Evaluator(factor.label, source, slice(None), factor.states)
    return evaluate(_call(design, smooth).arguments[0])


def with_count(design: Design, smooth: int, knots: int, rows: pd.DataFrame) -> Design:
    """With its basis learned anew from the fitted rows."""
    factors, at = list(design.factors), design.smooths[smooth].basis
    text = re.sub(r"(, k=\d+)?\)$", f", k={knots})", factors[at].text)
    factors[at] = Factor(text, False, parse_factor(text))
    Survey(rows, design.dates).learn_states([factors[at]], design.weights)
    return replace(design, factors=tuple(factors))
