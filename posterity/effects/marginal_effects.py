"""`po.means`, `po.contrasts` and `po.slopes`."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.core.spec import one_of, probability
from posterity.effects.averages import Averages, Expectation, Question
from posterity.effects.differences import Differences
from posterity.effects.group_levels import GroupEffects
from posterity.effects.inputs import At, By, InputColumns, refuse_many
from posterity.effects.population import Population
from posterity.effects.table import summarised
from posterity.fitting import Fit, expected
from posterity.fitting.fit_object import result_of
from posterity.fitting.prediction import Scale as ResponseScale
from posterity.fitting.response_scale import response_inverse, undone_mean
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array, Parameters
from posterity.tables import TableSource
from posterity.tables.formulas.response import Invertible

type Scale = Literal["difference", "response", "ratio", "odds"]

_SPREAD, _QUARTILES = [0.05, 0.25, 0.5, 0.75, 0.95], [0.25, 0.75]


def means(
    fit: Fit,
    column: str | None = None,
    by: By = None,
    at: At = None,
    *,
    scale: ResponseScale = "formula",
    within: By = None,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The expected response with `column` set to each of its levels, averaged over the fitted rows.

    `by` sets other columns to each of their values too, and `at` to one value or several. `at` also
    chooses the values of `column`. `within` splits the rows, so that each part keeps its own mix.
    Group effects are averaged over the population of levels, unless the call names their column.
    A count is for one trial or unit of exposure, unless the call sets that column.

    `data` is another table to average over, with any `weights` in the column of that name, and each
    row in its own levels of the groups. `balanced` counts every combination of levels alike, with
    numbers at their means. After `log(y) ~ …`, `scale="response"` gives the mean of y itself.

    >>> import posterity as po
    >>> table = {"diet": list("aaabbb"), "mass": [1, 2, 3, 7, 8, 9]}
    >>> fit = po.fit(po.models.LinearRegression("mass ~ diet"), table, "ml")
    >>> po.means(fit, "diet")["mean"].round(6).to_dict()
    {'a': 2.0, 'b': 8.0}
    """
    result, prob = result_of(fit), probability("prob", prob)
    inputs = InputColumns(result, "po.means")
    question = posed(inputs, within, by, at, groups, data, weights, balanced)
    shown = question.shown
    if column is not None:
        question = _with_values(inputs, column, question, _SPREAD)
        shown = [*(name for name in shown if name != column), column]
    averages = Averages(result, inputs, question, is_per_unit(inputs, question, column))
    return _table(result, averages.draws(of=_in_units(result, scale)), averages.keys[shown], prob)


def contrasts(
    fit: Fit,
    column: str | Sequence[str],
    by: By = None,
    at: At = None,
    scale: Scale = "difference",
    *,
    within: By = None,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Each pair of the `means`, compared draw by draw: "b - a", "b / a", or the ratio of odds.

    Several columns give contrasts of contrasts, which measure their interaction. A column of many
    numbers is compared at its quartiles, unless `at` gives its values. After `log(y) ~ …`, a
    "ratio" is of the means of y itself, and "response" gives their difference.
    """
    result, prob = result_of(fit), probability("prob", prob)
    one_of("scale", scale, "difference", "response", "ratio", "odds")
    inputs = InputColumns(result, "po.contrasts")
    question = posed(inputs, within, by, at, groups, data, weights, balanced)
    for name in (columns := inputs.listed("column", column or "")):
        question = _with_values(inputs, name, question, _QUARTILES)
        if len(question.at[name]) < 2:
            raise InputError(f"A contrast needs two values of {name!r}. Give them in at=.")
    counts = [len(question.at[name]) for name in columns]
    averages = Averages(result, inputs, question, scale == "odds" or is_per_unit(inputs, question))
    keys = averages.keys[[n for n in question.shown if n not in columns]][:: math.prod(counts)]
    refuse_many(len(keys) * math.prod(math.comb(count, 2) for count in counts))
    compare, sign = (np.divide, "/") if scale in ("ratio", "odds") else (np.subtract, "-")

    @np.errstate(all="ignore")
    def compared(draws: Array) -> Array:
        found = draws / np.maximum(1 - draws, 0) if scale == "odds" else draws
        found = found.reshape(len(draws), -1, *counts, draws.shape[2])
        for axis, count in enumerate(counts, 2):
            first, second = np.triu_indices(count, 1)
            found = compare(found.take(second, axis), found.take(first, axis))
        return found.reshape(len(draws), -1, draws.shape[2])

    is_undone = scale == "response" or (sign == "/" and transformed_column(inputs))
    of = _in_units(result, "response" if is_undone else "formula")
    draws = averages.draws(of=of, reported=compared)
    _refuse_meaningless(result, inputs, draws, scale)
    for name in columns:
        pairs = [f"{b} {sign} {a}" for a, b in itertools.combinations(_texts(question.at[name]), 2)]
        keys = _crossed(keys, name if len(columns) > 1 else "contrast", pairs)
    return _table(result, compared(draws), keys, prob, is_ratio=sign == "/")


def slopes(
    fit: Fit,
    column: str,
    by: By = None,
    at: At = None,
    *,
    scale: ResponseScale = "formula",
    within: By = None,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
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
    question = posed(inputs, within, by, at, groups, data, weights, balanced)
    averages = Averages(result, inputs, question, is_per_unit(inputs, question, column))
    keys = averages.keys[question.shown]
    keys = keys if len(keys.columns) else pd.DataFrame({"slope": [column]})
    return _table(result, averages.draws(differences, held, _in_units(result, scale)), keys, prob)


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


def posed(
    inputs: InputColumns,
    within: By = None,
    by: By = None,
    at: At = None,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
) -> Question:
    population = Population(inputs, data, weights, balanced)
    split = inputs.listed("within", within, population.has)
    question = Question(split, inputs.listed("by", by), inputs.fixed(at), groups, population)
    for name in {*question.by, *question.at}.intersection(question.within):
        raise InputError(f"{name!r} cannot be both set and split by. Give it once.")
    return question


def is_per_unit(inputs: InputColumns, question: Question, *own: str | None) -> bool:
    """A call that sets the trials or the exposure asks for the count out of so many."""
    columns = inputs.units.columns
    given = columns & {*own, *question.by, *question.at}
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


def transformed_column(inputs: InputColumns) -> str | None:
    """The y of `log(y) ~ …`."""
    back = Invertible.of(inputs.design.outcome)
    return back.column if back and back.steps else None


def _in_units(result: Result, scale: ResponseScale) -> Expectation | None:
    """The mean of the response's own column, if that is asked for and is not the formula's."""
    one_of("scale", scale, "formula", "response")
    if scale == "formula" or (back := response_inverse(result)) is None:
        return None
    problem = result.ready_made("This")[0]

    def mean(draws: Parameters, rows: Rows, integrated: Sequence[int]) -> Array:
        if (normals := problem.population_normals(draws, rows, integrated)) is None:
            raise cannot
        found = undone_mean(normals, back)
        return found.mean(axis=0, keepdims=True) if result.posterior.size == 1 else found

    cannot = InputError(
        f"The mean of {back.column} itself needs a regression with Gaussian noise, whose sd has no "
        f'group terms. Use one, or fit {back.column} with family="gamma". After a log, '
        "fit.summary(exp=True) has ratios of medians."
    )
    if problem.has_latent_function:
        raise cannot
    return mean


def _refuse_meaningless(result: Result, inputs: InputColumns, draws: Array, scale: Scale) -> None:
    data = result.ready_made("This")[0].data
    if scale == "odds" and not (data.layout.classes or inputs.units.are_trials):
        seen = np.append(draws, data.y) if data.has_rows else draws
        if not 0 <= seen.min() <= seen.max() <= 1:
            raise InputError(
                'Odds are for a probability or a proportion. Use scale="ratio" for this response.'
            )
    if scale == "ratio" and draws.min() < 0 < draws.max():
        raise InputError(
            "The expected response may be on either side of 0, so a ratio has no meaning. Use "
            'scale="difference", or a family for positive values.'
        )


def _crossed(keys: pd.DataFrame, name: str, labels: Sequence[Any]) -> pd.DataFrame:
    found = keys.iloc[np.arange(len(keys)).repeat(len(labels))]
    found.insert(len(keys.columns), name, [*labels] * len(keys), allow_duplicates=True)
    return found


def _texts(values: list[Any]) -> list[str]:
    """Numbers get as few digits as tell them apart."""
    for digits in range(6, 18):
        texts = [f"{v:.{digits}g}" if isinstance(v, float) else str(v) for v in values]
        if len(set(texts)) == len(texts):
            break
    texts = [text.removesuffix(" 00:00:00") for text in texts]
    return [f"({text})" if text.startswith("-") or " - " in text else text for text in texts]


def whole(values: pd.Series) -> pd.Series:
    """Tables hold 0 and 1 as floats."""
    is_whole = values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 1e15)).all()
    return values.astype(int) if is_whole else values


def _table(
    result: Result, draws: Array, keys: pd.DataFrame, prob: float, is_ratio: bool = False
) -> pd.DataFrame:
    """From (S, keys, outcomes). With over two classes, each has its rows."""
    layout = result.ready_made("This")[1].design.layout
    keys = keys.apply(whole)
    if draws.shape[2] > 1:
        keys = _crossed(keys, "class", layout.classes)
    if len(keys.columns) > 1:
        index = pd.MultiIndex.from_frame(keys)
    else:
        index = pd.Index(keys.iloc[:, 0] if len(keys.columns) else [layout.response])
    is_chance = layout.classes or expected.mean_link(result) in ("logit", "probit", "cloglog")
    bounded = bool(is_chance) and not is_ratio
    return summarised(result, draws.reshape(len(draws), -1), index, prob, bounded)
