"""The report's effects for censored times, whose unrestricted means lie past the follow-up."""

import pandas as pd

from posterity import effects
from posterity.effects.inputs import InputColumns
from posterity.effects.survival_curves import round_times
from posterity.fitting import Fit, description, markup
from posterity.fitting.fit_object import result_of
from posterity.fitting.markup import tag

_MOST_RATIOS, _MOST_INPUTS, _MOST_LEVELS = 100, 4, 5
_FIGURES = ["mean", "sd", "lower", "upper"]


def ratios(fit: Fit) -> str:
    problem = result_of(fit).ready_made("This")[0]
    layout, kind = problem.layout, problem.times and problem.times.ratios
    names = [name for at, name in enumerate(layout.columns) if at != layout.intercept]
    if not (kind and (names := names[:_MOST_RATIOS])):
        return ""
    found = fit.summary(exp=True).loc[[f"coef[{name}]" for name in names]].set_axis(names)
    text = f"The coefficients as {kind}, with 95% intervals. A number's ratio is for one unit."
    return tag("p", text) + _table(found, kind)


def medians(fit: Fit, inputs: InputColumns, names: list[str]) -> str:
    few = [name for name in names if 1 < len(inputs.levels(name)) <= _MOST_LEVELS]
    last, rows = round_times(result_of(fit))[-1], {}
    for by in [None, *few[:_MOST_INPUTS]]:
        found = effects.survival(fit, by, times=last).drop("survival", level=0)
        for (quantity, *level, _), row in found.iterrows():
            rows[f"{by} = {level[0]}: {quantity}" if by else f"All rows: {quantity}"] = row
    text = (
        f"The median time, and the mean time up to {last:g}. Each level is given to all the rows, "
        "which keep their other inputs. A blank lies past the end of follow-up. po.survival has "
        "differences and other times."
    )
    return tag("p", text) + _table(pd.DataFrame(rows).T, inputs.design.layout.response)


def _table(found: pd.DataFrame, title: str | None) -> str:
    found = found.filter([*_FIGURES, "median"])
    shown = description.rounded(
        found.loc[:, found.notna().any() | (found.columns == "mean")]
    ).replace("nan", "")
    return markup.table(shown.rename_axis(title))
