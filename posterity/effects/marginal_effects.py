"""`po.means`, `po.contrasts` and `po.slopes`."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import one_of, probability
from posterity.effects.averages import Averages, Question
from posterity.effects.differences import Differences
from posterity.effects.group_levels import GroupEffects
from posterity.effects.inputs import At, By, InputColumns, refuse_many
from posterity.effects.table import summarised
from posterity.fitting import Fit, expected
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.tables.formulas.response import Invertible

type Scale = Literal["difference", "ratio", "odds"]

_SPREAD, _QUARTILES = [0.05, 0.25, 0.5, 0.75, 0.95], [0.25, 0.75]


def means(
    fit: Fit,
    column: str | None = None,
    by: By = None,
    at: At = None,
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> pd.DataFrame:
    """The expected response with `column` set to each of its levels, averaged over the fitted rows.

    `by` sets other columns to each of their values too, and `at` to one value or several. `at` also
    chooses the values of `column`. `within` splits the rows, so that each part keeps its own mix.
    Group effects are averaged over the population of levels, unless the call names their column.
    A count is for one trial or unit of exposure, unless the call sets that column.

    >>> import posterity as po
    >>> table = {"diet": list("aaabbb"), "mass": [1, 2, 3, 7, 8, 9]}
    >>> fit = po.fit(po.models.LinearRegression("mass ~ diet"), table, "ml")
    >>> po.means(fit, "diet")["mean"].round(6).to_dict()
    {'a': 2.0, 'b': 8.0}
    """
    result, prob = result_of(fit), probability("prob", prob)
    inputs = InputColumns(result, "po.means")
    question = posed(inputs, within, by, at, groups)
    shown = question.shown
    if column is not None:
        question = _with_values(inputs, column, question, _SPREAD)
        shown = [*(name for name in shown if name != column), column]
    averages = Averages(result, inputs, question, is_per_unit(inputs, question, column))
    return _table(result, averages.draws(), averages.keys[shown], prob)


def contrasts(
    fit: Fit,
    column: str,
    by: By = None,
    at: At = None,
    scale: Scale = "difference",
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> pd.DataFrame:
    """Each pair of the `means`, compared draw by draw: "b - a", "b / a", or the ratio of odds.

    A column of many numbers is compared at its quartiles, unless `at` gives its values.
    """
    result, prob = result_of(fit), probability("prob", prob)
    one_of("scale", scale, "difference", "ratio", "odds")
    inputs = InputColumns(result, "po.contrasts")
    question = _with_values(inputs, column, posed(inputs, within, by, at, groups), _QUARTILES)
    if (count := len(values := question.at[column])) < 2:
        raise InputError(f"A contrast needs two values of {column!r}. Give them in at=.")
    per_unit = scale == "odds" or is_per_unit(inputs, question, column)
    averages = Averages(result, inputs, question, per_unit)
    refuse_many(len(averages.keys) * (count - 1) // 2)
    draws = _on_scale(result, inputs, averages, scale)
    draws = draws.reshape(len(draws), -1, count, draws.shape[-1])
    first, second = np.transpose(list(itertools.combinations(range(count), 2)))
    compare, sign = (np.subtract, "-") if scale == "difference" else (np.divide, "/")
    with np.errstate(all="ignore"):
        found = compare(draws[:, :, second], draws[:, :, first])
    texts = _texts(values)
    names = [f"{texts[b]} {sign} {texts[a]}" for a, b in zip(first, second, strict=True)]
    shown = [name for name in question.shown if name != column]
    keys = averages.keys[shown].iloc[np.arange(0, len(averages.keys), count).repeat(len(names))]
    keys.insert(len(shown), "contrast", np.resize(names, len(keys)), allow_duplicates=True)
    return _table(result, found.reshape(len(found), len(keys), -1), keys, prob, scale)


def slopes(
    fit: Fit,
    column: str,
    by: By = None,
    at: At = None,
    *,
    within: By = None,
    groups: GroupEffects = "population",
    prob: float = 0.95,
) -> pd.DataFrame:
    """The expected response's derivative by `column`, through every term, averaged over rows.

    A process that has no derivative, such as `ar1(t)` or `rw(t)`, is held fixed.
    """
    result, prob = result_of(fit), probability("prob", prob)
    inputs = InputColumns(result, "po.slopes")
    problem = result.ready_made("po.slopes")[0]
    differences = Differences(inputs, inputs.checked("column", column), problem.has_latent_function)
    held = _held(inputs, column, problem.rough_terms)
    question = posed(inputs, within, by, at, groups)
    averages = Averages(result, inputs, question, is_per_unit(inputs, question, column))
    keys = averages.keys[question.shown]
    keys = keys if len(keys.columns) else pd.DataFrame({"slope": [column]})
    return _table(result, averages.draws(differences, held), keys, prob)


def _held(inputs: InputColumns, column: str, rough: Sequence[int]) -> list[int]:
    """Those of the rough terms whose inputs read the column."""
    design = inputs.design
    calls = {t: call for t in rough if (call := design.each_call[t])}
    reads = {t: [dict(design.factors[at].reads) for at in call.inputs] for t, call in calls.items()}
    held = [t for t, each in reads.items() if any(column in own for own in each)]
    offsets = {name for at in design.extras for name, _ in design.factors[at].reads}
    if held and column not in design.read_by_terms(but=held) | offsets:
        raise InputError(
            f"Only {calls[held[0]].name} reads {column!r}, and a slope holds such a process fixed. "
            f"For a trend, add {column} or s({column}) to the formula. To compare two values, use "
            f"po.contrasts(fit, {column!r})."
        )
    return held


def posed(inputs: InputColumns, within: By, by: By, at: At, groups: GroupEffects) -> Question:
    question = Question(
        inputs.listed("within", within), inputs.listed("by", by), inputs.fixed(at), groups
    )
    for name in {*question.by, *question.at}.intersection(question.within):
        raise InputError(f"{name!r} cannot be both set and split by. Give it once.")
    return question


def is_per_unit(inputs: InputColumns, question: Question, column: str | None) -> bool:
    """A call that sets the trials or the exposure asks for the count out of so many."""
    columns = inputs.units.columns
    given = columns & {column, *question.by, *question.at}
    if given and (others := columns - given):
        raise InputError(
            f"The exposure needs {min(others)!r} too. Set it in at=, or leave out "
            f"{min(given)!r} for the rate."
        )
    return not given


def _with_values(
    inputs: InputColumns, column: str, question: Question, shares: list[float]
) -> Question:
    """The values to set, with the column last so that it varies fastest."""
    if inputs.checked("column", column) in (*question.within, *question.by):
        raise InputError(f"{column!r} is the call's own column already. Give it once.")
    values = question.at.get(column) or inputs.usual_values(column, shares)
    others = {name: each for name, each in question.at.items() if name != column}
    return replace(question, at={**others, column: values})


def _on_scale(result: Result, inputs: InputColumns, averages: Averages, scale: Scale) -> Array:
    problem, table = result.ready_made("This")
    back = Invertible.of(outcome := table.design.outcome)
    if scale != "difference" and outcome and back and back.steps:
        raise InputError(
            f"A ratio of {outcome.text} is no ratio of {back.column}. Fit {back.column} itself, "
            'with family="lognormal" or "gamma". After a log, fit.summary(exp=True) has ratios too.'
        )
    draws, data = averages.draws(), problem.data
    if scale == "odds":
        seen = np.append(draws, data.y) if data.has_rows else draws
        if not (
            data.layout.classes or inputs.units.are_trials or 0 <= seen.min() <= seen.max() <= 1
        ):
            raise InputError(
                'Odds are for a probability or a proportion. Use scale="ratio" for this response.'
            )
        with np.errstate(divide="ignore"):
            return np.asarray(draws / np.maximum(1 - draws, 0))
    if scale == "ratio" and draws.min() < 0 < draws.max():
        raise InputError(
            "The expected response may be on either side of 0, so a ratio has no meaning. Use "
            'scale="difference", or a family for positive values.'
        )
    return draws


def _texts(values: list[Any]) -> list[str]:
    """Numbers get as few digits as tell them apart."""
    for digits in range(6, 18):
        texts = [f"{v:.{digits}g}" if isinstance(v, float) else str(v) for v in values]
        if len(set(texts)) == len(texts):
            break
    texts = [text.removesuffix(" 00:00:00") for text in texts]
    return [f"({text})" if text.startswith("-") or " - " in text else text for text in texts]


def _whole(values: pd.Series) -> pd.Series:
    """Tables hold 0 and 1 as floats."""
    is_whole = values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 1e15)).all()
    return values.astype(int) if is_whole else values


def _table(
    result: Result, draws: Array, keys: pd.DataFrame, prob: float, scale: Scale = "difference"
) -> pd.DataFrame:
    """From (S, keys, outcomes). With over two classes, each has its rows."""
    layout = result.ready_made("This")[1].design.layout
    keys = keys.apply(_whole)
    if (count := draws.shape[2]) > 1:
        keys = keys.iloc[np.arange(len(keys)).repeat(count)]
        labels = list(layout.classes) * (len(keys) // count)
        keys.insert(len(keys.columns), "class", labels, allow_duplicates=True)
    if len(keys.columns) > 1:
        index = pd.MultiIndex.from_frame(keys)
    else:
        index = pd.Index(keys.iloc[:, 0] if len(keys.columns) else [layout.response])
    is_chance = layout.classes or expected.mean_link(result) in ("logit", "probit", "cloglog")
    bounded = bool(is_chance) and scale == "difference"
    return summarised(result, draws.reshape(len(draws), -1), index, prob, bounded)
