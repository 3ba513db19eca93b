"""Models, priors and engines from text. The text is parsed, never run."""

import ast
import contextlib
import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from posterity import families, inference, kernels, models, priors
from posterity.core.errors import InputError, suggestion
from posterity.core.spec import one_of
from posterity.kernels.base import KernelProduct, KernelSum
from posterity.models.regression.predictor import Predictor
from posterity.problems.model import Model
from posterity.problems.problem import Engine

_NAMES = "event", "entry", "strata", "known_sd", "exposure", "baseline", "correlation"
_NUMBERS_OR_COLUMNS = "trials", "lower", "upper"
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""


def build_model(
    name: str | None,
    formula: str,
    coef: list[str],
    named: Mapping[str, str | None],
    others: list[str],
    **tables: Any,
) -> Model:
    texts = {key: text for key, text in named.items() if text is not None}
    for setting in others:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, such as noise_variance=4, not {setting!r}.")
        key = key.strip().replace("-", "_")
        if key in texts or key in tables or (key == "coef" and coef):
            raise InputError(f"{key} is set twice. Give it once.")
        texts[key] = text
    if texts.get("kernel", "").strip().isidentifier():
        texts["kernel"] += "()"
    name = name or _default_model(texts)
    kind = _model_called(name)
    fields = [field.name for field in dataclasses.fields(kind)]
    if "family" in texts and "family" not in fields:
        raise InputError(f"--model {name} has its own family. Leave out --model or --family.")
    arguments = dict(tables)
    if "family" in texts or name == "regression":
        family = texts.pop("family", "gaussian")
        own = {key: texts.pop(key) for key in list(texts) if key not in fields}
        arguments["family"] = _family(family, own)
    arguments |= {key: _setting(key, text) for key, text in texts.items()}
    if coef:
        arguments["coef"] = _coefficient_priors(coef)
    model: Model = _call(
        kind, [_columns(formula) if fields[0] == "columns" else formula], arguments
    )
    return model


def _default_model(texts: Mapping[str, str]) -> str:
    """Linear regression, unless a setting such as lower= needs the general model."""
    linear, gaussian = (
        {field.name for field in dataclasses.fields(kind)}
        for kind in (models.LinearRegression, families.Gaussian)
    )
    return "regression" if texts.keys() & {"family", *(gaussian - linear)} else "linear"


def _setting(key: str, text: str) -> Any:
    """A parameter's formula, a column's name and a class's label need no quotes of their own."""
    if key in _NUMBERS_OR_COLUMNS and (number := _number(text)) is not None:
        return number
    if key in _NAMES + _NUMBERS_OR_COLUMNS and text.strip() != "None":
        return _unquoted(text)
    if text.lstrip().startswith("~"):
        return text
    return parse(text, priors, kernels, extra=[Predictor])


def _number(text: str) -> float | None:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return None


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _levels(text: str) -> list[Any]:
    """Labels joined by commas, in brackets or not. Quotes are for a label with a comma."""
    if (text := text.strip())[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1]
    items = re.findall(rf"\s*((?:{_QUOTED})(?=\s*(?:,|$))|[^,]*[^,\s])", text)
    numbers = list(map(_number, items))
    return list(map(_unquoted, items)) if None in numbers else numbers


def _model_called(command: str) -> Any:
    # The default comes first, so that it loads no other model.
    kinds = {}
    for name in sorted(models.__all__, key=lambda name: name != "LinearRegression"):
        kind = getattr(models, name)
        kinds[kind.command] = kind
        if kind.command == command:
            break
    one_of("--model", command, *sorted(kinds))
    return kinds[command]


def _family(name: str, texts: Mapping[str, str]) -> Any:
    """Its own settings, such as --noise-sd, are given as a model's are."""
    from posterity.models.regression.family import named

    kind, implied = named(name)
    own = {k: _levels(text) if k == "levels" else _setting(k, text) for k, text in texts.items()}
    return _call(kind, [], {**implied, **own})


def _columns(text: str) -> list[str]:
    """Names joined by commas or plus signs. Backticks quote a name that holds either."""
    return [
        quoted or bare.strip()
        for quoted, bare in re.findall(r"\s*(?:`([^`]*)`|([^,+`]*[^,+`\s]))", text)
    ]


def build_engine(text: str) -> Engine | str:
    """A method's name, or an engine with settings such as ADVI(rank='diagonal')."""
    engine: Engine | str = parse(text, inference) if "(" in text else text
    return engine


def build_grid(texts: list[str]) -> dict[str, Any]:
    pairs = [text.partition("=") for text in texts]
    if not all(equals for _, equals, _ in pairs):
        raise InputError('--grid takes NAME=[VALUE, …], such as "penalty=[0.1, 1, 10]".')
    return {name.strip().replace("-", "_"): parse(text, priors, kernels) for name, _, text in pairs}


def _coefficient_priors(texts: list[str]) -> Any:
    by_term = {}
    for text in texts:
        term, prior = _split_term(text)
        if term is None and len(texts) > 1:
            raise InputError(
                'Give one --coef for all slopes, or name a term in each: "x=Normal(0, 1)".'
            )
        if term is None:
            return parse(prior, priors)
        if term in by_term:
            raise InputError(f"--coef names {term!r} twice. Give it once.")
        by_term[term] = parse(prior, priors)
    return by_term


def _split_term(text: str) -> tuple[str | None, str]:
    """Split at the first = that is outside brackets and backticks."""
    depth, quoted = 0, False
    for position, mark in enumerate(text):
        quoted ^= mark == "`"
        depth += 0 if quoted else (mark in "([{") - (mark in ")]}")
        if mark == "=" and not depth and not quoted:
            return text[:position].strip(), text[position + 1 :]
    return None, text


def parse(text: str, *modules: ModuleType, extra: Sequence[type] = ()) -> Any:
    """Numbers, words, lists, dicts, and calls of the public classes of `modules`."""
    known = {name: getattr(module, name) for module in modules for name in module.__all__}
    known |= {kind.__name__: kind for kind in extra}
    try:
        return _value(ast.parse(text.strip(), mode="eval").body, known)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read the setting {text[:200]!r}. Write a number, or a call such as "
            "Normal(0, 1) for a prior or NUTS(chains=2) for a method."
        ) from None


def _value(node: ast.expr, known: Mapping[str, Any]) -> Any:
    match node:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            kinds = {each.lower(): kind for each, kind in known.items()}
            if name.lower() not in kinds:
                hint = suggestion(name, known) or f" Choose from {', '.join(known)}."
                raise InputError(f"There is no {name!r} for this option.{hint}")
            named = {str(keyword.arg): _value(keyword.value, known) for keyword in keywords}
            return _call(kinds[name.lower()], [_value(arg, known) for arg in args], named)
        case ast.BinOp(left=left, op=ast.Add() | ast.Mult() as sign, right=right):
            join = KernelSum if isinstance(sign, ast.Add) else KernelProduct
            return join(_kernel(left, known), _kernel(right, known))
        case ast.Name(id=word):
            return {"flat": priors.Flat(), "true": True, "false": False}.get(word.lower(), word)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, known) for item in items]
        case ast.Dict(keys=keys, values=values) if None not in keys:
            pairs = zip(keys, values, strict=True)
            return {_value(key, known): _value(value, known) for key, value in pairs if key}
    return ast.literal_eval(node)


def _kernel(node: ast.expr, known: Mapping[str, Any]) -> Any:
    """A kernel's bare name stands for the kernel with its defaults."""
    return _value(ast.Call(node, [], []) if isinstance(node, ast.Name) else node, known)


def _call(kind: Any, positional: list[Any], named: dict[str, Any]) -> Any:
    try:
        inspect.signature(kind).bind(*positional, **named)
    except TypeError as error:
        fields = ", ".join(field.name for field in dataclasses.fields(kind)) or "nothing"
        raise InputError(f"{kind.__name__} takes {fields}: {error}.") from None
    return kind(*positional, **named)
