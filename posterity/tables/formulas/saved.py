"""The saved form of a design. Every later release must read what this one writes."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.tables import limits
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.allow_list import Parsed, parse_factor
from posterity.tables.formulas.coding import Use
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.expressions import Call, Column, Expression, Operation
from posterity.tables.formulas.factor import CodedTerm, Factor
from posterity.tables.formulas.grouping import Grouping
from posterity.tables.formulas.masking import Masked
from posterity.tables.formulas.random_terms import CodedCall, CodedGroup, CodedSmooth, Slopes
from posterity.tables.formulas.series import CodedSeries
from posterity.tables.formulas.weights import Weights

VERSION = 1


def design_to_json(design: Design) -> dict[str, Any]:
    """Return the design as dicts, lists, strings and finite numbers."""
    optional = {
        "extras": list(design.extras),
        "groups": list(map(_group_to_json, design.groups)),
        "smooths": list(map(_smooth_to_json, design.smooths)),
        "calls": list(map(asdict, design.calls)),
        "predictors": {n: list(map(_term_to_json, t)) for n, t in design.predictors.items()},
        "named": {role: _factor_to_json(each) for role, each in design.named.items()},
        "marks": {role: _factor_to_json(each) for role, each in design.marks.items()},
        "ordered": design.ordered,
        "series": design.series and _series_to_json(design.series),
    }
    return {
        "version": VERSION,
        "formula": design.formula,
        "dates": list(design.dates),
        "response": _factor_to_json(design.outcome) if design.outcome else None,
        **({"weights": asdict(design.weights)} if design.weights else {}),
        **{key: value for key, value in optional.items() if value},
        "factors": [_factor_to_json(factor) for factor in design.factors],
        "terms": [_term_to_json(term) for term in design.terms],
    }


def design_from_json(record: Mapping[str, Any]) -> Design:
    """Rebuild a design. Its expressions pass the allow-list again."""
    try:
        _check_version(record["version"])
        factors = tuple(map(_factor_from_json, record["factors"]))
        design = Design(
            record["formula"],
            factors,
            tuple(_term_from_json(term, len(factors)) for term in record["terms"]),
            None if record["response"] is None else _factor_from_json(record["response"]),
            tuple(map(str, record["dates"])),
            Weights(**{"are": "counts", **record["weights"]}) if record.get("weights") else None,
            tuple(record.get("extras", ())),
            tuple(_group_from_json(g, len(factors)) for g in record.get("groups", ())),
            tuple(_smooth_from_json(s, len(factors)) for s in record.get("smooths", ())),
            {
                name: tuple(_term_from_json(term, len(factors)) for term in terms)
                for name, terms in record.get("predictors", {}).items()
            },
            {role: _factor_from_json(f) for role, f in record.get("named", {}).items()},
            {role: _factor_from_json(f) for role, f in record.get("marks", {}).items()},
            bool(record.get("ordered")),
            calls=tuple(map(_call_from_json, record.get("calls", ()))),
            series=_series_from_json(record["series"]) if "series" in record else None,
        )
        if design.formula is not None:
            Masked(design.formula, [term.kind for term in design.layout.random])
        limits.check_size(0, len(design.layout.columns))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"The saved formula is damaged ({error!r}). Restore the file, or fit again."
        ) from error
    return design


def _check_version(version: int) -> None:
    if version > VERSION:
        raise InputError(
            f"The saved formula has format version {version}, and this release reads up to "
            f"{VERSION}. Upgrade posterity."
        )


def _factor_to_json(factor: Factor) -> dict[str, Any]:
    record: dict[str, Any] = {"column" if factor.is_column else "expression": factor.text}
    if factor.levels is not None:
        record |= {"levels": list(factor.levels), "baseline": factor.baseline}
    if factor.in_grouping and not factor.is_column:
        record["in_grouping"] = True
    if factor.states:
        record["states"] = copy.deepcopy(factor.states)
    return record


def _factor_from_json(record: Mapping[str, Any]) -> Factor:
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
    return Factor(
        text, is_column, parsed, levels, baseline, states, bool(record.get("in_grouping"))
    )


def _term_to_json(term: CodedTerm) -> dict[str, Any]:
    return {"label": term.label, "blocks": [[use._asdict() for use in b] for b in term.blocks]}


def _term_from_json(record: Mapping[str, Any], factor_count: int) -> CodedTerm:
    blocks = tuple(tuple(Use(**use) for use in block) for block in record["blocks"])
    if any(use.factor not in range(factor_count) for block in blocks for use in block):
        raise ValueError(f"the factors of {record['label']}")
    return CodedTerm(str(record["label"]), blocks)


def _grouping_to_json(grouping: Grouping) -> dict[str, Any]:
    return {
        "factors": list(map(_factor_to_json, grouping.factors)),
        "combinations": list(map(list, grouping.combinations)),
        **({"is_declared": True} if grouping.is_declared else {}),
    }


def _grouping_from_json(record: Mapping[str, Any]) -> Grouping:
    factors = (replace(_factor_from_json(each), in_grouping=True) for each in record["factors"])
    combinations = tuple(map(tuple, record["combinations"]))
    return Grouping(tuple(factors), combinations, "is_declared" in record)


def _series_to_json(series: CodedSeries) -> dict[str, Any]:
    grouping = _grouping_to_json(series.grouping) if series.grouping else {}
    return {"call": asdict(series.call), **grouping}


def _series_from_json(record: Mapping[str, Any]) -> CodedSeries:
    grouping = _grouping_from_json(record) if "factors" in record else None
    return CodedSeries(_call_from_json(record["call"]), grouping)


def _group_to_json(group: CodedGroup) -> dict[str, Any]:
    return {
        **_grouping_to_json(group.grouping),
        "parameter": group.parameter,
        **({"call": asdict(group.call)} if group.call else {}),
        "slopes": [
            vars(each) | {"terms": list(map(_term_to_json, each.terms))} for each in group.slopes
        ],
    }


def _group_from_json(record: Mapping[str, Any], factor_count: int) -> CodedGroup:
    slopes = (
        Slopes(**each | {"terms": tuple(_term_from_json(t, factor_count) for t in each["terms"])})
        for each in record["slopes"]
    )
    call = _call_from_json(record["call"]) if "call" in record else None
    return CodedGroup(_grouping_from_json(record), tuple(slopes), record["parameter"], call)


def _call_from_json(record: Mapping[str, Any]) -> CodedCall:
    return CodedCall(**{**record, "inputs": tuple(record["inputs"])})


def _smooth_to_json(smooth: CodedSmooth) -> dict[str, Any]:
    return vars(smooth) | {"term": _term_to_json(smooth.term)}


def _smooth_from_json(record: Mapping[str, Any], factor_count: int) -> CodedSmooth:
    return CodedSmooth(**{**record, "term": _term_from_json(record["term"], factor_count)})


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
