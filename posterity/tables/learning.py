"""Learn a design from a table: the kind of each column, the levels, and the transforms' state."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT, Inputs, Label
from posterity.tables import limits, slips
from posterity.tables.allow_list import Parsed, parse_factor
from posterity.tables.categories import positions_among
from posterity.tables.coding import Block, Use, full_rank_blocks
from posterity.tables.design import Design
from posterity.tables.expressions import Column, Evaluator, IsLevel, leaves
from posterity.tables.factor import Factor, Term, lacking_rows
from posterity.tables.formula import Formula, Written, parse_formula
from posterity.tables.source import Rows, Source


def learn_design(inputs: Inputs, frame: pd.DataFrame) -> tuple[Design, pd.DataFrame]:
    """Return the design, and the complete rows of the columns that it was learned from.

    >>> table = pd.DataFrame({"y": [1, 2, None], "g": ["a", "b", "c"]})
    >>> design, used = learn_design(Inputs("y ~ g"), table)
    >>> design.layout.columns, len(used)
    (('Intercept', 'g[T.b]'), 2)
    """
    source = Source(frame)
    formula = _requested(inputs, source)
    positions = {w: i for i, w in enumerate(dict.fromkeys(w for t in formula.terms for w in t))}
    predictors = [_parsed(written) for written in positions]
    responses = [_parsed(formula.response)] if formula.response else []
    slips.refuse_totals_row(source)

    predictors = [_typed(f, source, categories=inputs.formula is not None) for f in predictors]
    responses = [_typed_response(f, source, inputs.response == "label") for f in responses]
    everything = responses + predictors
    numeric = {name for f in everything for name, as_categories in f.reads if not as_categories}
    source.dates = {name for name in numeric if source.kind(name) == "date"}
    rows, count = _complete_rows(everything, source)
    limits.check_size(count, sum(len(f.parsed.fields or [0]) for f in predictors))

    factors = tuple(_learned(f, source, rows, count, is_response=False) for f in predictors)
    outcomes = [_learned(f, source, rows, count, is_response=True) for f in responses]
    products = [tuple(positions[written] for written in term) for term in formula.terms]
    design = Design(
        inputs.formula,
        factors,
        _coded_terms(products, factors, every_level=inputs.features),
        outcomes[0] if outcomes else None,
        tuple(sorted(source.dates)),
    )
    _check_columns(design.layout.columns, count)
    return design, _used_rows(everything, source, rows)


def _requested(inputs: Inputs, source: Source) -> Formula:
    if inputs.formula is None:
        if len(set(inputs.columns)) < len(inputs.columns):
            raise InputError(f"A column is listed twice in {list(inputs.columns)}. List each once.")
        return Formula(None, tuple((Written(name, is_column=True),) for name in inputs.columns))
    if not isinstance(inputs.formula, str):
        raise InputError(f"A formula is text such as 'y ~ x', not {type(inputs.formula).__name__}.")
    formula = parse_formula(inputs.formula, source)
    if inputs.features:
        return replace(formula, terms=tuple(term for term in formula.terms if term))
    if formula.response is None:
        raise InputError(f"The formula {inputs.formula!r} has no response. Write it like 'y ~ x'.")
    return formula


def _parsed(written: Written) -> Factor:
    parsed = Parsed(Column(written.text)) if written.is_column else parse_factor(written.text)
    return Factor(written.text, written.is_column, parsed)


def _typed(factor: Factor, source: Source, *, categories: bool) -> Factor:
    """Mark a category by giving it levels, as yet none."""
    of_text = categories and factor.is_column and source.kind(factor.text) == "category"
    return replace(factor, levels=()) if factor.parsed.categorical or of_text else factor


def _typed_response(factor: Factor, source: Source, is_label: bool) -> Factor:
    if factor.parsed.fields or (factor.parsed.categorical and not is_label):
        raise InputError(f"The response must be one column of numbers, which {factor.text} is not.")
    kind = source.kind(factor.text) if factor.is_column else None
    if is_label and kind == "number":
        # Labels 0, 1 and "?" are two classes and a bad cell.
        source.numbers(factor.text)
    if not is_label and kind == "category":
        text = [x for x in source.categories(factor.text).labels if isinstance(x, str)]
        if text:
            raise InputError(
                f"The response {factor.text!r} holds categories such as {text[0][:80]!r}, and "
                "this model needs numbers. Choose a column of numbers, or a classifier."
            )
    return replace(factor, levels=()) if is_label else factor


def _complete_rows(factors: list[Factor], source: Source) -> tuple[Rows, int]:
    lacking = lacking_rows(factors, source)
    if not len(lacking):
        raise InputError("The table has no rows. Give at least one.")
    if lacking.all():
        gaps = {f.text: int(lacking_rows([f], source).sum()) for f in factors}
        counts = ", ".join(f"{text!r} in {count:,}" for text, count in gaps.items() if count)
        raise InputError(
            f"No usable rows: each of the {len(lacking):,} lacks a value that the model needs "
            f"({counts}). Fill those in, or leave the emptiest column out."
        )
    count = len(lacking) - int(lacking.sum())
    return (np.flatnonzero(~lacking) if lacking.any() else slice(None)), count


def _learned(
    factor: Factor, source: Source, rows: Rows, count: int, *, is_response: bool
) -> Factor:
    expression = factor.parsed.expression
    if not isinstance(expression, Column):
        Evaluator(factor.label, source, rows, factor.states, learning=True)(expression)
    for leaf in leaves(expression):
        if isinstance(leaf, IsLevel):
            slips.warn_if_absent(leaf.name, leaf.level, source.categories(leaf.name).labels)
    if factor.levels is None:
        return factor

    levels = factor.cells(source, rows).present(slice(None))
    if len(levels) > limits.LEVELS:
        cure = "If it is a quantity, use a regression model" if is_response else "Leave it out"
        raise InputError(
            f"{factor.label} has {len(levels):,} levels, and the limit is {limits.LEVELS:,}. "
            f"It looks like an identifier or a measurement. {cure}, or merge its levels."
        )
    dtype = source.column(expression.name).dtype if isinstance(expression, Column) else None
    if not (isinstance(dtype, pd.CategoricalDtype) and (dtype.ordered or not is_response)):
        levels.sort()
    if is_response and len(levels) == 1:
        levels = _with_other_class(levels[0], dtype)
    slips.warn_about_levels(factor.label, levels, 0 if is_response else count)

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


def _with_other_class(label: Label, dtype: object) -> list[Label]:
    """Thin data may show only one of two classes, where the coding makes the other plain."""
    if isinstance(dtype, pd.CategoricalDtype) and len(dtype.categories) == 2:
        both: list[Label] = dtype.categories.tolist()
        return both if dtype.ordered else sorted(both)
    if isinstance(label, str) or label not in (-1, 0, 1):
        return [label]
    return [type(label)(min(label, 0)), type(label)(1)]


def _coded_terms(
    products: list[tuple[int, ...]], factors: tuple[Factor, ...], *, every_level: bool
) -> tuple[Term, ...]:
    blocks: Iterable[list[Block]]
    if every_level:
        blocks = ([tuple(Use(f, reduced=False) for f in product)] for product in products)
    else:
        categorical = {i for i, factor in enumerate(factors) if factor.levels is not None}
        blocks = full_rank_blocks(products, categorical)
    return tuple(
        Term(":".join(factors[f].label for f in product) or INTERCEPT, tuple(coded))
        for product, coded in zip(products, blocks, strict=True)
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


def _used_rows(factors: list[Factor], source: Source, rows: Rows) -> pd.DataFrame:
    reads = [read for factor in factors for read in factor.reads]
    categorical = {name for name, as_categories in reads if as_categories}
    index = source.frame.index[rows] if isinstance(rows, np.ndarray) else source.frame.index
    columns = {}
    for name in dict(reads):
        given = source.column(name)
        if name in categorical:
            cells = source.categories(name)
            values = pd.Series(cells.labels).array.take(cells.codes[rows])
            columns[name] = pd.Series(values, index)
        elif name in source.dates:
            columns[name] = pd.Series(source.moments(name)[rows], index)
        elif given.dtype == np.float64 and isinstance(rows, slice):
            # pandas shares the memory, and copies it only if one side writes.
            columns[name] = given
        else:
            columns[name] = pd.Series(source.numbers(name)[rows], index, copy=False)
    return pd.DataFrame(columns, index, copy=False)
