"""Learn a design from a table: the kind of each column, the levels, and the transforms' state."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import SERIES, Gaps, Inputs
from posterity.tables import limits
from posterity.tables.formulas.allow_list import parse_factor
from posterity.tables.formulas.coder import Coder
from posterity.tables.formulas.coding import full_rank_blocks
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.expressions import IsLevel, leaves
from posterity.tables.formulas.factor import Factor, lacking_rows, usable_rows
from posterity.tables.formulas.formula import Formula, Product, Written, parse_formula
from posterity.tables.formulas.levels import with_levels, with_order
from posterity.tables.formulas.random_checks import with_checked_random_terms
from posterity.tables.formulas.series import CodedSeries, written_series
from posterity.tables.formulas.survey import Survey
from posterity.tables.formulas.weights import Weights
from posterity.tables.reading import mistakes
from posterity.tables.reading.blocks import Blocks
from posterity.tables.reading.categories import factorized
from posterity.tables.reading.source import Source, quoted

_MANY_LEVELS = 50 * limits.LEVELS
_SIGNS = frozenset("+-*/%^<>=&|~(`")


def learn_design(inputs: Inputs, frame: pd.DataFrame) -> tuple[Design, pd.DataFrame]:
    """Return the design, and the complete rows of the columns that it was learned from.

    >>> table = pd.DataFrame({"y": [1, 2, None], "g": ["a", "b", "c"]})
    >>> design, used = learn_design(Inputs("y ~ g"), table)
    >>> design.layout.columns, len(used)
    (('Intercept', 'g[T.b]'), 2)
    """
    survey = Survey(frame)
    design = _learned_design(inputs, survey)
    rows = design.usable(survey.source)
    # A value that is not finite is named here, by its row in this table.
    for own in (design.outcome, *design.named.values(), *design.marks.values()):
        if own and not own.is_column:
            own.values(survey.source, rows)
    for position, factor in enumerate(design.factors):
        if not factor.is_column:
            design.values(position, survey.source, rows)
    return design, design.used(survey.source)


def learn_streamed(inputs: Inputs, table: Blocks) -> Design:
    """The design that the whole table would give. Plain columns of numbers need no pass."""
    return _learned_design(inputs, Survey(table))


def _learned_design(inputs: Inputs, survey: Survey) -> Design:
    source = survey.source
    formula, further = _with_predictors(_requested(inputs, source), inputs, source)
    extras = [*(Written(text, is_column=False) for text in inputs.extras), *formula.offsets]
    formula, declared = _with_declared(formula, inputs)
    if inputs.series:
        formula = replace(formula, calls=(*formula.calls, written_series(inputs.series, source)))
    positions = _positions(formula, further, extras)
    predictors = [declared.get(written) or _parsed(written) for written in positions]
    responses = [_parsed(formula.response)] if formula.response else []
    weights = Weights.of(inputs)
    named = {role: _setting(text, source) for role, text in inputs.named.items()}
    marks = {role: _setting(text, source) for role, text in inputs.marks.items()}
    mistakes.refuse_totals_row(source)
    survey.settle_kinds(name for f in responses + predictors for name, _ in f.reads)
    predictors = [_typed(f, source, categories=inputs.formula is not None) for f in predictors]
    for smooth in formula.smooths:
        for x in (x for x in smooth.inputs if predictors[positions[x]].levels is not None):
            raise InputError(
                f"In {smooth.name}, {x.text} holds categories, and a smooth needs numbers. For a "
                "curve at each level of g, write s(x, by=g)."
            )
    if not inputs.features:
        predictors = _with_boolean_levels(predictors, positions, formula, further, survey)
    responses = [_typed_response(f, source, inputs.response == "label") for f in responses]
    groupings = {
        written: replace(_parsed(written), levels=(), in_grouping=True)
        for group in formula.with_bars
        for written in group.by
    }
    others = [*groupings.values(), *named.values(), *marks.values()]
    outcome, factors, count = _learned_factors(
        inputs, survey, responses, predictors, others, weights
    )
    coder, ordered = Coder(factors, positions), inputs.order is not None
    design = Design(
        inputs.formula,
        factors,
        coder.terms(formula.terms, every_level=inputs.features)[ordered:],
        outcome,
        tuple(sorted(source.dates)),
        survey.learned_weights([*responses, *predictors, *others], weights),
        tuple(positions[written] for written in extras),
        coder.groups(formula, groupings, inputs.levels),
        coder.smooths(formula.smooths),
        {name: coder.terms(terms) for name, terms in further.items()},
        named,
        marks,
        ordered,
        inputs.gaps,
        tuple(coder.call(each) for each in formula.calls if not each.by),
        inputs.learners,
    )
    design = _with_series_apart(design) if inputs.series else design
    if design.groups or design.smooths or design.calls or design.series:
        design = with_checked_random_terms(design, source)
    for layout in (design.layout, *design.layout.predictors.values()):
        if layout.columns or not (layout.ordered or layout.random or layout.series):
            _check_columns(layout.columns, count)
    return design


def _with_series_apart(design: Design) -> Design:
    """It was coded as the last call, with a bar or without."""
    if design.calls and design.calls[-1].parameter == SERIES:
        return replace(design, calls=design.calls[:-1], series=CodedSeries(design.calls[-1]))
    *groups, last = design.groups
    assert last.call is not None
    return replace(design, groups=tuple(groups), series=CodedSeries(last.call, last.grouping))


def _with_declared(formula: Formula, inputs: Inputs) -> tuple[Formula, dict[Written, Factor]]:
    """A call reads a column with declared levels as those categories. Return their factors too."""
    given = {Written(name, is_column=True): levels for name, levels in inputs.levels.items()}
    used = [
        *(g.by[0] for g in formula.groups if len(g.by) == 1),
        *(x for c in formula.calls for x in c.inputs),
    ]
    for column in given.keys() - used:
        raise InputError(
            f"neighbours= or group_cov= has an entry for {column.text!r}, and the formula has no "
            f"bym2({column.text}) or (1 | {column.text}). Name the column that the term reads."
        )
    for name, levels in inputs.levels.items():
        mistakes.warn_about_levels(f"{name} in neighbours= or group_cov=", levels, 0)
    written = {column: Written(f"C({quoted(column.text)})", is_column=False) for column in given}
    calls = (c._replace(inputs=tuple(written.get(x, x) for x in c.inputs)) for c in formula.calls)
    factors = {
        own: replace(_parsed(own), levels=given[x], in_grouping=True) for x, own in written.items()
    }
    return replace(formula, calls=tuple(calls)), factors


def _positions(
    formula: Formula, further: Mapping[str, tuple[Product, ...]], extras: list[Written]
) -> dict[Written, int]:
    """Each factor of the design, numbered in the order of first use."""
    slopes = [term for group in formula.groups for term in group.slopes]
    curves = [tuple(filter(None, (each.basis, each.by, *each.inputs))) for each in formula.smooths]
    terms = *formula.terms, *itertools.chain(*further.values()), *slopes, *curves
    terms += tuple(call.inputs for call in formula.calls)
    needed = dict.fromkeys(itertools.chain(*terms, extras))
    return {written: position for position, written in enumerate(needed)}


def _learned_factors(
    inputs: Inputs,
    survey: Survey,
    responses: list[Factor],
    predictors: list[Factor],
    others: list[Factor],
    weights: Weights | None,
) -> tuple[Factor | None, tuple[Factor, ...], int]:
    """The response and predictors with their levels and state, and the count of usable rows.

    A usable row has the `others` too. A table in blocks is not counted, and gives 0.
    """
    source, everything = survey.source, responses + predictors + others
    numeric = {name for f in everything for name, as_categories in f.reads if not as_categories}
    source.dates = {name for name in numeric if source.kind(name) == "date"}
    count = 0
    if not survey.in_blocks:
        _refuse_identifiers(responses + predictors, source)
        count = _count_usable(everything, weights, source, inputs.gaps)
    limits.check_size(count, sum(len(f.parsed.fields or [0]) for f in predictors))

    survey.learn_states(everything, weights)
    labels = survey.labels(everything, weights)
    for leaf in (leaf for factor in everything for leaf in leaves(factor.parsed.expression)):
        if isinstance(leaf, IsLevel):
            mistakes.warn_if_absent(leaf.name, leaf.level, labels[leaf.name])
    if inputs.order is not None:
        responses = [with_order(responses[0], labels[0], survey, inputs.order)]
    learned = [
        with_levels(f, labels[i], survey, count, i < len(responses)) if f.levels == () else f
        for i, f in enumerate(responses + predictors)
    ]
    return learned[0] if responses else None, tuple(learned[len(responses) :]), count


def _requested(inputs: Inputs, source: Source) -> Formula:
    if inputs.formula is None:
        if len(set(inputs.columns)) < len(inputs.columns):
            raise InputError(f"A column is listed twice in {list(inputs.columns)}. List each once.")
        return Formula(None, tuple((Written(name, is_column=True),) for name in inputs.columns))
    if not isinstance(inputs.formula, str):
        raise InputError(f"A formula is text such as 'y ~ x', not {type(inputs.formula).__name__}.")
    formula = parse_formula(inputs.formula, source, _reserved(inputs, source), inputs.calls)
    if formula.offsets and not inputs.offsets:
        raise InputError(
            "This model takes no offset(). Use models.Regression, or subtract it from the response."
        )
    if (formula.groups or formula.smooths) and not inputs.random:
        raise InputError(
            "This model takes no group term such as (1 | g), and no s(). models.Regression does. "
            "Here, write C(g) or bs(x, df=5)."
        )
    if inputs.within:
        formula = formula.within(inputs.within)
    if inputs.features:
        return replace(formula, terms=tuple(term for term in formula.terms if term))
    if formula.response is None:
        raise InputError(f"The formula {inputs.formula!r} has no response. Write it like 'y ~ x'.")
    if inputs.order is not None:  # categories are coded as beside an intercept, which then goes
        return replace(formula, terms=((), *(term for term in formula.terms if term)))
    return formula


def _reserved(inputs: Inputs, source: Source) -> list[str]:
    """The columns that `.` leaves out."""
    read = [leaf.name for text in inputs.extras for leaf in leaves(parse_factor(text).expression)]
    if inputs.series:
        read += [each.text for each in written_series(inputs.series, source).by if each.is_column]
    settings = *inputs.named.values(), *inputs.marks.values()
    read += [name for text in settings for name, _ in _setting(text, source).reads]
    return [*read, *filter(None, [inputs.weights])]


def _with_predictors(
    formula: Formula, inputs: Inputs, source: Source
) -> tuple[Formula, dict[str, tuple[Product, ...]]]:
    """With the random terms of the parameters' formulas, and by parameter their fixed terms."""
    fixed = {}
    for name, text in inputs.predictors.items():
        assert formula.response is not None
        left, _, right = text.partition("~")
        if left.strip() not in ("", name) or not right.strip():
            raise InputError(f"Write the formula for {name} like '~ x', not {text[:200]!r}.")
        reserved = _reserved(inputs, source)
        own = parse_formula(f"{formula.response.spelled} ~ {right}", source, reserved, inputs.calls)
        if own.offsets:
            raise InputError(f"The formula for {name} takes no offset(). Give it as a term.")
        fixed[name] = own.terms
        groups = (*formula.groups, *(each._replace(parameter=name) for each in own.groups))
        smooths = (*formula.smooths, *(each._replace(parameter=name) for each in own.smooths))
        calls = (*formula.calls, *(each._replace(parameter=name) for each in own.calls))
        formula = replace(formula, groups=groups, smooths=smooths, calls=calls)
    return formula, fixed


def _parsed(written: Written) -> Factor:
    return Factor(written.text, written.is_column, parse_factor(*written))


def _setting(text: str, source: Source) -> Factor:
    """A family's column, or else an expression as in I()."""
    factor = _parsed(Written(text, source.has(text) or not _SIGNS.intersection(text)))
    if factor.parsed.categorical or factor.parsed.fields:
        raise InputError(f"A family's setting is one column of numbers, which {text} is not.")
    return factor


def _typed(factor: Factor, source: Source, *, categories: bool) -> Factor:
    """Mark a category by giving it levels, as yet none."""
    of_text = categories and factor.is_column and source.kind(factor.text) == "category"
    if factor.parsed.categorical or of_text:
        return replace(factor, levels=factor.levels or ())
    return factor


def _with_boolean_levels(
    factors: list[Factor],
    positions: Mapping[Written, int],
    formula: Formula,
    further: Mapping[str, tuple[Product, ...]],
    survey: Survey,
) -> list[Factor]:
    """A boolean is a category. Where only its true rows get a column, that is the number 0 or 1."""
    booleans = {i for i, f in enumerate(factors) if survey.is_boolean(f.parsed.expression)}
    if not booleans:
        return factors
    categorical = booleans | {i for i, factor in enumerate(factors) if factor.levels is not None}
    whole = {positions[smooth.by] for smooth in formula.smooths if smooth.by}
    for terms in (formula.terms, *further.values(), *(group.slopes for group in formula.groups)):
        products = [tuple(positions[written] for written in term) for term in terms]
        for block in itertools.chain(*full_rank_blocks(products, categorical)):
            # A comparison that multiplies a number is a switch, as in a broken stick.
            is_cell = all(use.factor in categorical for use in block)
            whole |= {
                f for f, reduced in block if not reduced and (is_cell or factors[f].is_column)
            }
    return [replace(f, levels=()) if i in booleans & whole else f for i, f in enumerate(factors)]


def _typed_response(factor: Factor, source: Source, is_label: bool) -> Factor:
    if factor.parsed.fields or (factor.parsed.categorical and not is_label):
        raise InputError(f"The response must be one column of numbers, which {factor.text} is not.")
    if factor.parsed.contrasts != "treatment":
        raise InputError(f"Contrasts are for predictors. Take them out of {factor.text}.")
    kind = source.kind(factor.text) if factor.is_column else None
    if not is_label and kind == "category":
        text = [x for x in source.categories(factor.text).labels if isinstance(x, str)]
        if text:
            raise InputError(
                f"The response {factor.text!r} holds categories such as {text[0][:80]!r}, and "
                "this model needs numbers. Choose a column of numbers, or a classifier."
            )
    return replace(factor, levels=()) if is_label else factor


def _refuse_identifiers(factors: list[Factor], source: Source) -> None:
    """Before each of a million labels is looked at. Nearer the limit, usable rows decide."""
    for factor in factors:
        for name, as_categories in factor.reads if factor.levels == () else ():
            column = source.column(name)
            if as_categories and len(column) > _MANY_LEVELS:
                count = len(factorized(name, column)[1])
                limits.check_levels(factor.label, count if count > _MANY_LEVELS else 0)


def _count_usable(
    factors: list[Factor], weights: Weights | None, source: Source, gaps: Gaps
) -> int:
    total = len(source.frame)
    if not total:
        raise InputError("The table has no rows. Give at least one.")
    rows, _ = usable_rows(factors, weights, source, gaps)
    if count := total if isinstance(rows, slice) else len(rows):
        return count
    absent = {f.text: int(lacking_rows([f], source).sum()) for f in factors}
    counts = ", ".join(f"{text!r} in {count:,}" for text, count in absent.items() if count)
    raise InputError(
        f"No usable rows: each of the {total:,} lacks a value that the model needs "
        f"({counts or 'a weight above 0'}). Fill those in, or leave the emptiest column out."
    )


def _check_columns(columns: tuple[str, ...], rows: int) -> None:
    if not columns:
        raise InputError("The model has no inputs. Name at least one column.")
    limits.check_size(rows, len(columns))
    label, count = Counter(columns).most_common(1)[0]
    if count > 1:
        raise InputError(
            f"Two design columns would be called {label!r}. Remove a term, or rename a column."
        )
