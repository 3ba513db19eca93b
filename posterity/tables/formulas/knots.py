"""How many knots a design's smooths have. Each function takes a position among the smooths."""

import re
from dataclasses import replace

import pandas as pd

from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases import cycles, smooths
from posterity.tables.formulas.allow_list import parse_factor
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.factor import Factor
from posterity.tables.formulas.survey import Survey
from posterity.tables.reading.source import Source

_MOST_GROWN = 1024  # coefficients of one surface. A fit's time goes with their cube


def counts(design: Design, smooth: int) -> tuple[int, ...]:
    """One for each input."""
    call = design.basis_call(design.smooths[smooth])
    return smooths.counts(len(call.arguments), call.settings["k"])


def most(design: Design, smooth: int, along: int, rows: int) -> int:
    """For one input. Of smooths that share a basis, the one with most levels sets the limit."""
    own, terms = design.smooths[smooth], design.layout.random[len(design.groups) :]
    pairs = zip(design.smooths, terms, strict=False)
    room = limits.SMOOTH_COEFFICIENTS // max(t.shape[0] for s, t in pairs if s.basis == own.basis)
    if len(each := counts(design, smooth)) > 1:
        room = min(room, _MOST_GROWN, limits.SURFACE_CELLS // rows) // each[1 - along]
    elif not design.basis_call(own).settings["period"]:
        room += 2  # for the level and the slope
    return min(limits.SMOOTH_KNOTS, room)


def inputs(design: Design, smooth: int, source: Source) -> list[Array]:
    """A cyclic one is its place in the cycle."""
    own = design.smooths[smooth]
    found = [design.values(at, source, slice(None)) for at in design.smooth_inputs(own)]
    period = design.basis_call(own).settings["period"]
    return [cycles.phases(x, period) for x in found] if period else found


def with_counts(design: Design, smooth: int, k: list[int] | None, rows: pd.DataFrame) -> Design:
    """With its basis learned anew from the fitted rows. None stands for the first counts."""
    factors, at = list(design.factors), design.smooths[smooth].basis
    setting = f", k={k if len(k) > 1 else k[0]}" if k else ""
    text = re.sub(r"(, k=[][\d, ]+)?\)$", f"{setting})", factors[at].text)
    factors[at] = Factor(text, False, parse_factor(text))
    Survey(rows, design.dates).learn_states([factors[at]], design.weights)
    return replace(design, factors=tuple(factors))
