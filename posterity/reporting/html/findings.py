"""The report's section on what each input does to the expected response."""

import math
import warnings
from contextlib import suppress
from functools import partial

import pandas as pd

from posterity import effects
from posterity.core.errors import DataWarning, FitWarning, InputError
from posterity.effects.inputs import InputColumns
from posterity.effects.survival_curves import has_censored_times
from posterity.fitting import Fit, description, markup
from posterity.fitting.fit_object import result_of
from posterity.fitting.markup import tag
from posterity.reporting.html import gallery, times
from posterity.reporting.plots import marginal_effects
from posterity.reporting.plots.canvas import short

_MOST_INPUTS, _MOST_LEVELS, _MOST_PLOTTED = 12, 8, 2
_MOST_INTERACTIONS, _MOST_DIFFERENCES = 4, 20
_MOST_CELLS, _MOST_FUNCTION_ROWS = 2e7, 300  # rows × draws × classes


def section(fit: Fit) -> str:
    """Nothing, if the model has no response or the fit has no rows."""
    result = result_of(fit)
    try:
        inputs = InputColumns(result, "This")
    except InputError:
        return ""
    names = [name for name in inputs.names if name in inputs.terms - inputs.units.columns]
    ratios = times.ratios(fit) if (is_times := has_censored_times(result)) else ""
    if inputs.rows is None or not (names or is_times):
        return ratios
    count, classes = len(inputs.rows), max(len(inputs.design.layout.classes), 1)
    is_function = result.ready_made("This")[0].has_latent_function
    if count * result.posterior.size * classes > _MOST_CELLS or (
        is_function and count > _MOST_FUNCTION_ROWS
    ):
        calls = "po.survival" if is_times else "po.contrasts and po.slopes"
        return ratios + tag("p", f"The table is large, so averages are left to {calls}.")
    with warnings.catch_warnings(action="ignore", category=FitWarning):  # the headline says it
        warnings.simplefilter("ignore", DataWarning)
        with suppress(InputError):  # as for values below 0
            if is_times:
                return ratios + times.medians(fit, inputs, names)
        return ratios or (_content(fit, inputs, names) if names else "")


def _content(fit: Fit, inputs: InputColumns, names: list[str]) -> str:
    tables, interactions = {}, _interactions(inputs, names)
    levels = {name: len(inputs.levels(name)) for name in names}
    numbers = [name for name in names if name not in inputs.categories and levels[name] > 2]
    few = [name for name in names if name not in numbers and levels[name] <= _MOST_LEVELS]
    asked = {
        name: partial(effects.slopes if name in numbers else effects.contrasts, fit, name)
        for name in names[:_MOST_INPUTS]
        if name in numbers + few
    }
    for first, second in (pair for pair in interactions if len(pair) == 2 and pair[1] in few):
        if first in numbers:
            asked[f"{first} by {second}"] = partial(effects.slopes, fit, first, second)
        elif math.comb(levels[first], 2) * math.comb(levels[second], 2) <= _MOST_DIFFERENCES:
            asked[f"{second} × {first}"] = partial(effects.contrasts, fit, [second, first])
    for name, call in asked.items():
        with suppress(InputError):  # as for a term that jumps
            for key, row in (found := call()).iterrows():
                what, *label = key if isinstance(key, tuple) else (key,)
                what = "slope" if found.index.names[0] == "slope" else what
                title = f"{name}: {', '.join(map(str, [what, *label]))}"
                if "median" in row and pd.isna(row["mean"]):  # a few draws would dominate the mean
                    title, row["mean"] = f"{title} (median)", row["median"]
                tables[title] = row[["mean", "sd", "lower", "upper"]]
    outcome, averaged = marginal_effects.described(result_of(fit))
    text = (
        f"What each input does to {outcome}, with 95% intervals. {averaged} A slope is for one "
        "unit. The others are differences."
    )
    text += " Under ×, they are differences of differences." * any(" × " in key for key in tables)
    if left := [name for name in names if not any(key.startswith(f"{name}: ") for key in tables)]:
        text += f" Left out: {short(', '.join(left), 200)}."
    parts = [tag("p", text)]
    if tables:
        whole = pd.DataFrame(tables).T.dropna(axis="columns", how="all")
        shown = description.rounded(whole).replace("nan", "")
        parts.append(markup.table(shown.rename_axis("effect")))
    with suppress(InputError):
        mean, _, low, high = effects.r_squared(fit).iloc[0]
        interval = f" ({low:.3f} to {high:.3f})" if low <= high else ""
        parts.append(tag("p", f"R²: {mean:.3f}{interval}."))
    alone = [[name] for name in few if not any(name in each for each in interactions)]
    for first, *others in interactions + alone[:_MOST_PLOTTED]:
        values = {name: inputs.usual_values(name, [0.1, 0.5, 0.9]) for name in others}
        at = {
            name: each[:: len(each) // 9 + 1] if name in numbers else each
            for name, each in values.items()
        }
        title = f"The mean at each {' and '.join([first, *others])}"
        parts.append(gallery.picture(title, partial(marginal_effects.means, fit, first, at=at)))
    return "\n".join(parts)


def _interactions(inputs: InputColumns, names: list[str]) -> list[list[str]]:
    """The columns of the formula's products. A time comes first, or else that with most values."""
    design = inputs.design
    products = (block for term in design.terms for block in term.blocks if len(block) > 1)
    sets = (frozenset(n for f, _ in each for n, _ in design.factors[f].reads) for each in products)

    def rank(name: str) -> tuple[bool, bool, int]:
        return not inputs.is_time(name), name in inputs.categories, -len(inputs.levels(name))

    found = [[name for name in names if name in each] for each in dict.fromkeys(sets)]
    return [sorted(each, key=rank) for each in found if len(each) > 1][:_MOST_INTERACTIONS]
