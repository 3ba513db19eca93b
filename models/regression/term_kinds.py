"""The kinds of Gaussian term, by the names that formulas call them."""

import json
import re
from functools import partial
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from posterity.core.errors import InputError
from posterity.core.layout import CallRows, Learner

KINDS: dict[str, Any] = dict.fromkeys(
    sorted(file.stem for file in Path(__file__).with_name("gaussian_terms").glob("[!_]*.py"))
)
"""Each subclass of `GaussianTerm` enters itself here. None stands for a file not yet loaded."""


def term_class(kind: str) -> Any:
    if kind not in KINDS:
        raise InputError(f"There is no term {kind[:80]}(). Import its class, or upgrade posterity.")
    if KINDS[kind] is None:
        import_module(f"{__package__}.gaussian_terms.{kind}")
    return KINDS[kind]


def calls() -> dict[str, Learner]:
    """For `Inputs.calls`. Groups and smooths have a syntax of their own."""
    return {k: partial(_learn, k) for k in KINDS if k not in ("group", "related", "smooth")}


def may_be_random(formula: str) -> bool:
    """Whether it has a bar or a term's call, outside names, strings and other calls."""
    in_call = [False]
    for sign in re.findall(r"""`[^`]*`|'[^']*'|"[^"]*"|[\w.]*\s*\(|[){}|]""", formula):
        if not in_call[-1] and (
            sign == "|" or (sign[-1] == "(" and sign[:-1].strip() in ("s", *calls()))
        ):
            return True
        if sign[-1] in "({":
            in_call.append(in_call[-1] or sign.strip() != "(")
        elif sign in ")}" and len(in_call) > 1:
            in_call.pop()
    return False


def _learn(kind: str, rows: CallRows, /, **options: Any) -> Any:
    learn = term_class(kind).learn
    try:
        signature(learn).bind(rows, **options)
    except TypeError as error:
        raise InputError(f"Check the keywords of {kind}() in the formula: {error}.") from error
    # The state must be the same after saving and loading.
    return json.loads(json.dumps(learn(rows, **options), default=lambda array: array.tolist()))
