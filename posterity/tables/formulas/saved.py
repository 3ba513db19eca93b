"""The saved form of a design. Every later release must read what this one writes."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.tables import limits
from posterity.tables.bases.transforms import TRANSFORMS
from posterity.tables.formulas.allow_list import parse_factor
from posterity.tables.formulas.coding import Use
from posterity.tables.formulas.design import Design
from posterity.tables.formulas.expressions import Expression, learning_calls
from posterity.tables.formulas.factor import CodedTerm, Factor
from posterity.tables.formulas.grouping import Grouping
from posterity.tables.formulas.masking import Masked
from posterity.tables.formulas.random_terms import CodedCall, CodedGroup, CodedSmooth, Slopes
from posterity.tables.formulas.series import CodedSeries
from posterity.tables.formulas.weights import Weights

VERSION = 1
_OPTIONAL = (
    "weights", "extras", "groups", "smooths", "calls", "predictors", "named", "marks", "ordered",
    "series",
)  # fmt: skip


def design_to_json(design: Design) -> dict[str, Any]:
    """Return the design as dicts, lists, strings and finite numbers."""
    fields = {name: getattr(design, name) for name in _OPTIONAL}
    record = {
        "version": VERSION,
        "formula": design.formula,
        "dates": design.dates,
        "response": design.outcome,
        **{name: value for name, value in fields.items() if value},
        "factors": design.factors,
        "terms": design.terms,
    }
    return dict(_plain(record))


def _plain(value: Any) -> Any:
    match value:
        case Factor():
            return _factor_to_json(value)
        case Use():
            return value._asdict()
        case Weights() | CodedCall():
            return asdict(value)
        case CodedTerm() | Slopes() | CodedSmooth():
            return _plain(vars(value))
        case Grouping(factors, combinations, is_declared):
            declared = {"is_declared": True} if is_declared else {}
            return _plain({"factors": factors, "combinations": combinations, **declared})
        case CodedGroup(grouping, slopes, parameter, call):
            own = {"parameter": parameter, **({"call": call} if call else {}), "slopes": slopes}
            return _plain(grouping) | _plain(own)
        case CodedSeries(call, grouping):
            return {"call": _plain(call), **(_plain(grouping) or {})}
        case dict():
            return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def design_from_json(record: Mapping[str, Any]) -> Design:
    """Rebuild a design. Its expressions pass the allow-list again."""
    try:
        if record["version"] > VERSION:
            raise InputError(
                f"The saved formula has format version {record['version']}, and this release "
                f"reads up to {VERSION}. Upgrade posterity."
            )
        design = Design(
            record["formula"],
            tuple(map(_factor_from_json, record["factors"])),
            _terms_from_json(record["terms"]),
            None if record["response"] is None else _factor_from_json(record["response"]),
            tuple(map(str, record["dates"])),
            Weights(**{"are": "counts", **record["weights"]}) if record.get("weights") else None,
            tuple(record.get("extras", ())),
            tuple(map(_group_from_json, record.get("groups", ()))),
            tuple(map(_smooth_from_json, record.get("smooths", ()))),
            {name: _terms_from_json(own) for name, own in record.get("predictors", {}).items()},
            {role: _factor_from_json(f) for role, f in record.get("named", {}).items()},
            {role: _factor_from_json(f) for role, f in record.get("marks", {}).items()},
            bool(record.get("ordered")),
            calls=tuple(map(_call_from_json, record.get("calls", ()))),
            series=_series_from_json(record["series"]) if "series" in record else None,
        )
        if design.formula is not None:
            Masked(design.formula, [term.kind for term in design.layout.random])
        limits.check_size(0, len(design.layout.columns))  # the layout looks up every factor
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(
            f"The saved formula is damaged ({error!r}). Restore the file, or fit again."
        ) from error
    return design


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
    parsed = parse_factor(text, is_column)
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


def _terms_from_json(records: Sequence[Mapping[str, Any]]) -> tuple[CodedTerm, ...]:
    return tuple(map(_term_from_json, records))


def _term_from_json(record: Mapping[str, Any]) -> CodedTerm:
    blocks = tuple(tuple(Use(**use) for use in block) for block in record["blocks"])
    if any(use.factor < 0 for block in blocks for use in block):
        raise ValueError(f"the factors of {record['label']}")
    return CodedTerm(str(record["label"]), blocks)


def _grouping_from_json(record: Mapping[str, Any]) -> Grouping:
    factors = (replace(_factor_from_json(each), in_grouping=True) for each in record["factors"])
    combinations = tuple(map(tuple, record["combinations"]))
    return Grouping(tuple(factors), combinations, "is_declared" in record)


def _series_from_json(record: Mapping[str, Any]) -> CodedSeries:
    grouping = _grouping_from_json(record) if "factors" in record else None
    return CodedSeries(_call_from_json(record["call"]), grouping)


def _group_from_json(record: Mapping[str, Any]) -> CodedGroup:
    slopes = (Slopes(**own | {"terms": _terms_from_json(own["terms"])}) for own in record["slopes"])
    call = _call_from_json(record["call"]) if "call" in record else None
    return CodedGroup(_grouping_from_json(record), tuple(slopes), record["parameter"], call)


def _call_from_json(record: Mapping[str, Any]) -> CodedCall:
    return CodedCall(**{**record, "inputs": tuple(record["inputs"])})


def _smooth_from_json(record: Mapping[str, Any]) -> CodedSmooth:
    return CodedSmooth(**{**record, "term": _term_from_json(record["term"])})


def _check_states(expression: Expression, states: Mapping[str, Any]) -> None:
    """Try each stored state on one value, so that damage shows at loading."""
    for call in learning_calls(expression):
        transform, inputs = TRANSFORMS[call.function], len(call.arguments)
        with np.errstate(all="ignore"):
            trial = transform.apply(transform.joined([np.zeros(1)] * inputs), **states[call.text])
        width = len(transform.fields(inputs, **call.settings)) if transform.fields else 1
        if trial.size != width:
            raise ValueError(f"the state of {call.text}")
