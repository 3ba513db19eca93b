"""The saved form of factors and terms. Every later release must read what this one writes."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.allow_list import Parsed, parse_factor
from posterity.tables.formulas.coding import Use
from posterity.tables.formulas.expressions import Call, Column, Expression, Operation
from posterity.tables.formulas.factor import CodedTerm, Factor
from posterity.tables.formulas.grouping import Grouping
from posterity.tables.formulas.random_terms import CodedGroup, CodedSmooth, Slopes

VERSION = 1


def check_version(version: int) -> None:
    if version > VERSION:
        raise InputError(
            f"The saved formula has format version {version}, and this release reads up to "
            f"{VERSION}. Upgrade posterity."
        )


def factor_to_json(factor: Factor) -> dict[str, Any]:
    record: dict[str, Any] = {"column" if factor.is_column else "expression": factor.text}
    if factor.levels is not None:
        record |= {"levels": list(factor.levels), "baseline": factor.baseline}
    if factor.states:
        record["states"] = copy.deepcopy(factor.states)
    return record


def factor_from_json(record: Mapping[str, Any]) -> Factor:
    is_column = "column" in record
    text = str(record["column" if is_column else "expression"])
    parsed = Parsed(Column(text)) if is_column else parse_factor(text)
    levels, baseline = None, 0
    if "levels" in record or parsed.categorical:
        levels, baseline = tuple(record["levels"]), record["baseline"]
        plain = all(isinstance(level, str | int | float) for level in levels)
        if not plain or baseline not in range(len(levels)) or parsed.fields:
            raise ValueError(f"the levels of {text}")
    states = copy.deepcopy(dict(record.get("states", {})))
    _check_states(parsed.expression, states)
    return Factor(text, is_column, parsed, levels, baseline, states)


def term_to_json(term: CodedTerm) -> dict[str, Any]:
    return {"label": term.label, "blocks": [[use._asdict() for use in b] for b in term.blocks]}


def term_from_json(record: Mapping[str, Any], factor_count: int) -> CodedTerm:
    blocks = tuple(tuple(Use(**use) for use in block) for block in record["blocks"])
    if any(use.factor not in range(factor_count) for block in blocks for use in block):
        raise ValueError(f"the factors of {record['label']}")
    return CodedTerm(str(record["label"]), blocks)


def group_to_json(group: CodedGroup) -> dict[str, Any]:
    return {
        "factors": list(map(factor_to_json, group.grouping.factors)),
        "combinations": list(map(list, group.grouping.combinations)),
        "parameter": group.parameter,
        "slopes": [
            vars(each) | {"terms": list(map(term_to_json, each.terms))} for each in group.slopes
        ],
    }


def group_from_json(record: Mapping[str, Any], factor_count: int) -> CodedGroup:
    factors = (replace(factor_from_json(each), in_grouping=True) for each in record["factors"])
    slopes = (
        Slopes(**each | {"terms": tuple(term_from_json(t, factor_count) for t in each["terms"])})
        for each in record["slopes"]
    )
    grouping = Grouping(tuple(factors), tuple(map(tuple, record["combinations"])))
    return CodedGroup(grouping, tuple(slopes), record["parameter"])


def smooth_to_json(smooth: CodedSmooth) -> dict[str, Any]:
    return {"term": term_to_json(smooth.term), "by": smooth.by, "parameter": smooth.parameter}


def smooth_from_json(record: Mapping[str, Any], factor_count: int) -> CodedSmooth:
    term = term_from_json(record["term"], factor_count)
    return CodedSmooth(term, record["by"], record["parameter"])


def _check_states(expression: Expression, states: Mapping[str, Any]) -> None:
    """Try each stored state on one value, so that damage shows at loading."""
    if isinstance(expression, Operation):
        for operand in expression.operands:
            _check_states(operand, states)
    elif isinstance(expression, Call):
        for argument in expression.arguments:
            _check_states(argument, states)
        transform, inputs = TRANSFORMS[expression.function], len(expression.arguments)
        if transform.learn:
            with np.errstate(all="ignore"):
                x = transform.joined([np.zeros(1)] * inputs)
                trial = transform.apply(x, **states[expression.text])
            width = len(transform.fields(inputs, **expression.settings)) if transform.fields else 1
            if trial.size != width:
                raise ValueError(f"the state of {expression.text}")
