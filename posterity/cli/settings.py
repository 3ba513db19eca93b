"""Models, priors and engines from text. The text is parsed, never run."""

import ast
import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from posterity import inference, models, priors
from posterity.core.errors import InputError, suggestion
from posterity.core.model import Model
from posterity.core.problem import Engine
from posterity.core.spec import one_of


def build_model(
    name: str, formula: str, coef: list[str], named: Mapping[str, str | None], others: list[str]
) -> Model:
    kinds = {kind.command: kind for kind in (getattr(models, each) for each in models.__all__)}
    one_of("--model", name, *kinds)
    texts = {key: text for key, text in named.items() if text is not None}
    for setting in others:
        key, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, such as noise_variance=4, not {setting!r}.")
        texts[key.strip().replace("-", "_")] = text
    arguments = {key: parse(text) for key, text in texts.items()}
    if coef:
        arguments["coef"] = _coefficient_priors(coef)
    model: Model = _call(kinds[name], [formula], arguments)
    return model


def build_engine(text: str) -> Engine | str:
    """A method's name, or an engine with settings such as ADVI(rank='diagonal')."""
    engine: Engine | str = parse(text) if "(" in text else text
    return engine


def _coefficient_priors(texts: list[str]) -> Any:
    by_term = {}
    for text in texts:
        term, prior = _split_term(text)
        if term is None and len(texts) > 1:
            raise InputError(
                'Give one --coef for all slopes, or name a term in each: "x=Normal(0, 1)".'
            )
        if term is None:
            return parse(prior)
        by_term[term] = parse(prior)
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


def parse(text: str) -> Any:
    """Numbers, words, lists, dicts, and calls of priors and engines."""
    try:
        return _value(ast.parse(text.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(
            f"Cannot read the setting {text[:200]!r}. Write a number, or a prior such as Normal(0, 1)."
        ) from None


def _callables() -> dict[str, Any]:
    # A prior and an engine are both called Laplace. The engine has no settings, so needs no call.
    return {
        name: getattr(module, name) for module in (inference, priors) for name in module.__all__
    }


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            known = {each.lower(): kind for each, kind in _callables().items()}
            if name.lower() not in known:
                hint = (
                    suggestion(name, _callables())
                    or f" The priors are {', '.join(priors.__all__)}."
                )
                raise InputError(f"There is no prior or engine called {name!r}.{hint}")
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _call(known[name.lower()], [_value(arg) for arg in args], named)
        case ast.Name(id=word):
            return {"flat": priors.Flat(), "true": True, "false": False}.get(word.lower(), word)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict(keys=keys, values=values):
            return {
                key and _value(key): _value(value) for key, value in zip(keys, values, strict=True)
            }
    return ast.literal_eval(node)


def _call(kind: Any, positional: list[Any], named: dict[str, Any]) -> Any:
    try:
        inspect.signature(kind).bind(*positional, **named)
    except TypeError as error:
        fields = ", ".join(field.name for field in dataclasses.fields(kind)) or "nothing"
        raise InputError(f"{kind.__name__} takes {fields}: {error}.") from None
    return kind(*positional, **named)
