"""`po.decide`."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError
from posterity.core.spec import list_of, number, one_of
from posterity.evaluation.averaging import Average
from posterity.fitting import Fit
from posterity.fitting.arguments import checked_seed
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks
from posterity.tables import Groups, TableSource, read_table
from posterity.tables.reading.categories import positions_among

type LossFunction = Callable[[Any, Any], Any]

_ROWS_PER_BLOCK = 1024
_GRID, _ZOOMS = 17, 4


def decide(
    fit: Fit | Average,
    new: TableSource,
    loss: str | LossFunction | Mapping[Any, Any] | pd.DataFrame = "squared",
    *,
    actions: Iterable[Any] | None = None,
    under: float | None = None,
    over: float | None = None,
    groups: Groups = "fitted",
    seed: int | None = None,
) -> pd.DataFrame:
    """For each row, the `action` with the least `expected_loss`.

    `loss` is "squared", "absolute", or "asymmetric" with the cost of each unit `under` and
    `over` the outcome; or a function `loss(action, outcome)` of arrays; or for a classifier a
    cost matrix `{action: {class: cost}}`. `actions` lists the choices, if they are limited.
    `groups` is as in `Fit.predict`.
    """
    frame = read_table(new)
    first = result_of(fit._fits[0] if isinstance(fit, Average) else fit)
    layout = first.ready_made("Deciding")[1].design.layout
    classes = fit._classes if isinstance(fit, Average) else layout.classes
    choices = None if actions is None else list_of("The actions", actions)
    if layout.response is None:
        raise InputError("A decision is about a response. Use a regression or a classifier.")
    if choices == []:
        raise InputError("actions is empty. List the choices, or leave it out.")
    if (under, over) != (None, None) and not (isinstance(loss, str) and loss == "asymmetric"):
        raise InputError('under= and over= belong to loss="asymmetric".')
    if classes:
        return _by_costs(fit.predict(frame, groups=groups), _cost_matrix(loss, choices, classes))
    if isinstance(loss, Mapping | pd.DataFrame):
        raise InputError("A cost matrix needs a classifier. For a number, give a loss function.")
    level = 0.5
    if not callable(loss):
        one_of("loss", loss, "squared", "absolute", "asymmetric")
    if loss == "asymmetric":
        under, over = number("under", under, positive=True), number("over", over, positive=True)
        level = under / (under + over)
    forecast = fit.predict(frame, min(max(abs(2 * level - 1), 1e-12), 1 - 1e-12), groups=groups)
    if (forecast["sd"].isna() & forecast["mean"].notna()).any():
        raise InputError("A point fit has no uncertainty to weigh losses by. Fit a posterior.")
    if loss == "squared" and "median" in forecast:
        raise InputError(
            "A few far draws set the mean of some rows, so their squared loss has no settled "
            'average. Use loss="absolute" or "asymmetric".'
        )
    if loss == "squared" and choices is None:
        return pd.DataFrame({"action": forecast["mean"], "expected_loss": forecast["sd"] ** 2})
    function = loss if callable(loss) else _named(loss, under or 1.0, over or 1.0)
    quantile = None if callable(loss) else forecast["upper" if level > 0.5 else "lower"].to_numpy()
    complete, parts, seed = np.flatnonzero(forecast["lower"].notna()), [], checked_seed(seed)
    for rows in (complete[at] for at in blocks(len(complete), _ROWS_PER_BLOCK)):
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # predict has warned
            outcomes = fit.predictive_draws(frame.iloc[rows], seed, groups=groups)
        if choices is not None:
            action, expected = _best_of(choices, function, outcomes)
        else:
            action = _search(function, outcomes) if quantile is None else quantile[rows]
            expected = _expected(function, action, outcomes)
        parts.append(pd.DataFrame({"action": action, "expected_loss": expected}, rows))
    found = pd.concat(parts) if parts else pd.DataFrame(columns=["action", "expected_loss"])
    return found.reindex(range(len(frame))).set_axis(frame.index)


def _named(name: str, under: float, over: float) -> LossFunction:
    if name == "squared":
        return lambda action, y: (y - action) ** 2
    return lambda action, y: np.maximum(under * (y - action), over * (action - y))


def _expected(loss: LossFunction, action: Any, outcomes: Array) -> Array:
    try:
        losses = np.broadcast_to(np.asarray(loss(action, outcomes), dtype=float), outcomes.shape)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"loss(action, outcome) must work on NumPy arrays ({error}). Use np.where and "
            "np.maximum in place of if and max, or wrap it in np.vectorize."
        ) from error
    if np.isnan(losses).any():
        raise InputError("The loss is NaN for some outcomes. Define it for every number.")
    return np.asarray(losses.mean(axis=0))


def _best_of(choices: list[Any], loss: LossFunction, outcomes: Array) -> tuple[Any, Array]:
    each = np.array([_expected(loss, action, outcomes) for action in choices])
    return pd.Series(choices).array.take(each.argmin(axis=0)), each.min(axis=0)


def _search(loss: LossFunction, outcomes: Array) -> Array:
    """A grid over the outcomes' range, widened while its edge is best, then ever finer."""
    centre, step = np.median(outcomes, axis=0), np.ptp(outcomes, axis=0) / (_GRID - 1)
    offsets, zooms = np.arange(_GRID)[:, None] - _GRID // 2, np.zeros(len(centre))
    for _ in range(20 * _ZOOMS):
        grid = centre + offsets * step
        each = np.array([_expected(loss, action, outcomes) for action in grid])
        at_edge = each[[0, -1]].min(axis=0) < each[1:-1].min(axis=0)
        centre = grid[each.argmin(axis=0), np.arange(len(centre))]
        step, zooms = step * np.where(at_edge, 4, 0.2), zooms + np.where(at_edge, -1, 1)
        if zooms.min() >= _ZOOMS:
            return np.asarray(centre)
    raise InputError("The loss keeps falling far from every outcome. List the actions=.")


def _cost_matrix(loss: Any, choices: list[Any] | None, classes: tuple[Any, ...]) -> pd.DataFrame:
    """Actions by classes, in the fit's order of classes."""
    if callable(loss):
        loss = {action: {y: loss(action, y) for y in classes} for action in choices or classes}
    elif choices is not None:
        raise InputError("A cost matrix names its own actions, so leave out actions=.")
    example = {"act": dict.fromkeys(classes[:4], 1)}
    try:
        costs = (loss if isinstance(loss, pd.DataFrame) else pd.DataFrame(dict(loss)).T).astype(
            float
        )
    except (TypeError, ValueError) as error:
        raise InputError(f"A classifier's loss is a function or costs like {example}.") from error
    at = positions_among(costs.columns.tolist(), classes)
    if at.min() < 0 or costs.shape[1] != len(classes) or not np.isfinite(costs).all(axis=None):
        raise InputError(f"Give each action a finite cost for every class, as in {example}.")
    return costs.iloc[:, at]


def _by_costs(forecast: pd.DataFrame, costs: pd.DataFrame) -> pd.DataFrame:
    expected = forecast.drop(columns="label").to_numpy() @ costs.to_numpy().T
    best = np.where(np.isnan(expected[:, 0]), -1, expected.argmin(axis=1))
    action = costs.index.array.take(best, allow_fill=True)
    return pd.DataFrame({"action": action, "expected_loss": expected.min(axis=1)}, forecast.index)
