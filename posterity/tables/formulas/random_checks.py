"""Refuse group terms and smooths that are mistyped or too large."""

from collections import Counter
from dataclasses import replace

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import SERIES, Argument, CallRows, RandomTerm
from posterity.tables import limits
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.grouping import Grouping
from posterity.tables.formulas.random_terms import CodedCall, CodedGroup, CodedSmooth
from posterity.tables.formulas.series import CodedSeries
from posterity.tables.reading.numerals import MOST_CODES
from posterity.tables.reading.source import Selection, Source

_FEW_CODES = 10


def with_checked_random_terms(design: Design, source: Source) -> Design:
    """With the levels of its groups, the origins of its smooths and the states of its calls."""
    rows = design.usable(source)
    for group in design.groups:
        _refuse_measurement(design, group, source, rows)
    smooths = tuple(_with_origin(design, smooth, source, rows) for smooth in design.smooths)

    design = design.with_groups_of(source, rows)
    positions = np.arange(len(source.frame))[rows]

    def learned(call: CodedCall, grouping: Grouping | None = None) -> CodedCall:
        codes = grouping.codes(source, positions, "fitted", None) if grouping else 0 * positions
        factors = (design.factors[at] for at in call.inputs)
        arguments = tuple(
            Argument(
                f.reads[0][0] if f.in_grouping else f.label,
                f.text in design.dates,
                f.levels,
                f.in_grouping,
            )
            for f in factors
        )
        own = CallRows(design.inputs(call, source, rows), codes, arguments)
        learn = design.learners[SERIES if call.parameter == SERIES else call.kind]
        return replace(call, state=learn(own, **call.options))

    if series := design.series:
        grouping = series.grouping and series.grouping.learned(source, rows)
        design = replace(design, series=CodedSeries(learned(series.call, grouping), grouping))

    groups = tuple(replace(g, call=g.call and learned(g.call, g.grouping)) for g in design.groups)
    design = replace(
        design, groups=groups, smooths=smooths, calls=tuple(map(learned, design.calls))
    )
    for term in design.layout.random:
        (_check_group if term.is_group else _check_smooth)(term)
    return design


def _with_origin(
    design: Design, smooth: CodedSmooth, source: Source, rows: Selection
) -> CodedSmooth:
    """Beside s(x), s(x, by=z) is about the mean of z, so that the origin of z does not matter."""
    if smooth.multiplier is None:
        return smooth
    by, values = design.factors[smooth.multiplier], design.values(smooth.multiplier, source, rows)
    if by.is_column and not (values % 1).any() and len(np.unique(values)) <= _FEW_CODES:
        raise InputError(
            f"In {smooth.term.label}, {by.label} holds a few whole numbers. For a curve at each of "
            f"them, write by=C({by.label}). For a slope that varies along the curve, write "
            f"by=I({by.label})."
        )
    alone = smooth.term.label.rpartition(", by=")[0] + ")", smooth.parameter
    if alone not in [(each.term.label, each.parameter) for each in design.smooths]:
        return smooth
    return replace(smooth, origin=float(np.average(values, weights=design.counts(source, rows))))


def _refuse_measurement(design: Design, group: CodedGroup, source: Source, rows: Selection) -> None:
    """Fractions make a group only if they recur, and the left side looks no more like one."""
    uses = [use.factor for term in group.terms for block in term.blocks for use in block]
    for factor in group.grouping.factors:
        cells = factor.cells(source, rows)
        labels = cells.present(slice(None))
        is_fractional = any(isinstance(x, float) and x % 1 for x in map(_as_number, labels))
        if is_fractional and isinstance(labels[0], float) and len(labels) >= MOST_CODES:
            raise InputError(
                f"{factor.label} stands right of a bar, where the group goes, and holds "
                f"{len(labels):,} numbers with decimals. For a slope at each level, swap the "
                f"sides: ({factor.label} | g). If they are codes, 1.1 may hide 1.10: give text."
            )
        if (
            factor.parsed.categorical
            or not is_fractional
            or source.kind(factor.reads[0][0]) != "number"
        ):
            continue
        others = [at for at in uses if not np.any(design.values(at, source, rows) % 1)]
        if others or 2 * len(labels) > len(cells.codes):
            other = design.factors[others[0]].label if others else "g"
            raise InputError(
                f"{factor.label} stands right of a bar, where the group goes, and holds "
                f"measurements. For a slope at each level, swap the sides: ({factor.label} | "
                f"{other}). If its values are labels, write C({factor.label})."
            )


def _as_number(label: object) -> object:
    """A CSV file's numerals keep their text."""
    return (
        float(label) if isinstance(label, str) and label.replace(".", "", 1).isdecimal() else label
    )


def _check_group(term: RandomTerm) -> None:
    column, count = Counter(term.columns).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"{column} is in two terms of the group {term.name}. Give it once. A term has an "
            f"intercept unless it starts with 0, as in (0 + x | {term.name})."
        )
    correlated = max(Counter(term.sets).values())
    if correlated > limits.CORRELATED_COLUMNS or len(term.columns) > limits.GROUP_COLUMNS:
        raise InputError(
            f"The group {term.name} has {len(term.columns):,} columns. The limit is "
            f"{limits.CORRELATED_COLUMNS} that are correlated, or {limits.GROUP_COLUMNS} with ||. "
            "The group goes on the right of the bar: if the sides are mixed up, swap them. For a "
            f"category c with many levels, write (1 | {term.name}:c)."
        )


def _check_smooth(term: RandomTerm) -> None:
    if term.kind == "smooth" and term.size > limits.SMOOTH_COEFFICIENTS:
        raise InputError(
            f"{term.name} has {term.size:,} coefficients, and the limit is "
            f"{limits.SMOOTH_COEFFICIENTS:,}. Lower k, or use one curve with (1 + x | g)."
        )
