"""`po.survival`."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError
from posterity.core.spec import list_of, number, probability
from posterity.effects.averages import Averages
from posterity.effects.group_levels import GroupEffects
from posterity.effects.inputs import At, By, InputColumns
from posterity.effects.marginal_effects import posed, whole
from posterity.effects.table import summarised
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.numerics.pareto import is_set_by_few
from posterity.numerics.threads import single_threaded_blas
from posterity.system.progress import tracked
from posterity.tables import TableSource

type Curve = Callable[[Array], Array]
type Moments = float | Iterable[float] | None

_MOST_TIMES = 1000
_REACH = 25.0  # the median is sought within this many e-folds of the last time


def survival(
    fit: Fit,
    by: By = None,
    at: At = None,
    times: Moments = None,
    *,
    within: By = None,
    difference: bool = False,
    groups: GroupEffects = None,
    data: TableSource | None = None,
    weights: str | None = None,
    balanced: bool = False,
    prob: float = 0.95,
) -> pd.DataFrame:
    """The share that survives each of `times`, the median time, and the mean up to the last.

    Curves are averaged over the rows as in `po.means`, which has the other settings. By default
    the times are up to ten round numbers within the follow-up. `difference` subtracts the first
    curve from each other, along the last column that varies.

    If some draws put a median past the follow-up, or far out, its `mean` is the middle draw and its
    `sd` is half the central 68% interval. A figure that itself lies past the follow-up is NaN.

    >>> import posterity as po
    >>> model = po.models.Regression("days ~ 1", po.families.Weibull(shape=1))
    >>> found = po.survival(po.fit(model, {"days": [4, 10, 16]}, "ml"), times=10)
    >>> found["mean"].round(2).tolist()
    [0.37, 6.93, 6.32]
    """
    result, prob = result_of(fit), probability("prob", prob)
    times = round_times(result) if times is None else checked_times(result, times)
    inputs = InputColumns(result, "po.survival")
    question = posed(inputs, within, by, at, groups, data, weights, balanced)
    averages = Averages(result, inputs, question, per_unit=False)
    keys, end = averages.keys[question.shown], _end(result)
    if times[-1] > end:
        message = f"Follow-up ends at {end:g}. Past that, the hazard is taken to stay as it was."
        warnings.warn(message, DataWarning, 2)
    with single_threaded_blas(), np.errstate(all="ignore"):
        each: Iterator[tuple[int, Array]]
        each = ((key, _draws(curve, times, end)) for key, curve in curves(result, averages))
        if difference:
            keys, each = _differences(keys, dict(each))
        tables = {key: _summary(result, draws, prob) for key, draws in each}
    table = pd.concat([tables[key] for key in range(len(keys))])

    kinds = ["survival"] * len(times) + ["median", "restricted mean"]
    index = keys.iloc[np.arange(len(keys)).repeat(len(kinds))].apply(whole)
    index.insert(0, "quantity", kinds * len(keys), allow_duplicates=True)
    moments = np.tile([*times, np.nan, times[-1]], len(keys))
    index.insert(len(index.columns), "time", moments, allow_duplicates=True)
    order = np.argsort(pd.factorize(np.array(kinds * len(keys)))[0], stable=True)
    return table.set_axis(pd.MultiIndex.from_frame(index)).iloc[order]


def _end(result: Result) -> float:
    if (times := result.ready_made("po.survival")[0].times) is None:
        raise InputError(
            "Survival curves need a regression of times, with independent noise: the cox, weibull, "
            'lognormal or gamma family, as in families.Cox(event="died").'
        )
    return times.end


def has_censored_times(result: Result) -> bool:
    problem = result.ready_made("This")[0]
    return bool((own := problem.times) and (own.end < math.inf or "event" in problem.layout.named))


def round_times(result: Result) -> Array:
    (end,) = checked_times(result, None)
    steps = 10 ** np.floor(np.log10(end) - 1) * np.array([1, 2, 5, 10])
    times = np.array([float(f"{k * steps[11 * steps > end][0]:.3g}") for k in range(1, 11)])
    return np.asarray(times[times <= end])


def checked_times(result: Result, times: Moments) -> Array:
    """By default, the end of follow-up."""
    problem, end = result.ready_made("po.survival")[0], _end(result)
    if problem.data.has_rows:
        if (recorded := problem.observations.recorded()).min() < 0:
            raise InputError(
                f"{problem.layout.response} has values below 0, so it is no time. Fit the time "
                'itself: for its log, use families.LogNormal(event="died").'
            )
        end = recorded.max()
    if times is None and end == math.inf:
        raise InputError("This fit has no rows, so give times=.")
    if times is None:
        return np.array([end])
    given = list_of("The times", times, _MOST_TIMES) if isinstance(times, Iterable) else [times]
    found = np.unique([number("Each of times", each) for each in given])
    if not len(found) or found[0] < 0 or not found[-1]:
        raise InputError("times must be 0 or more, and one must be above 0, as in [30, 365].")
    return found


def curves(result: Result, averages: Averages) -> Iterator[tuple[int, Curve]]:
    """Each with its position among the keys."""
    if averages.copies:
        copies = list(result.copies())
        ends = np.cumsum([each.posterior.size for each in copies])[:-1]
        for found in zip(*map(curves, copies, averages.copies), strict=True):
            yield found[0][0], partial(_stacked, [curve for _, curve in found], ends)
        return
    problem, draws = result.ready_made("This")[0], result.posterior.draws
    parts: dict[int, list[Curve]] = {}
    left = np.ones(len(averages.keys))
    for piece in averages.pieces():
        ((rows, shares),) = piece.variants
        keys = np.unique(piece.sums).tolist()
        for key in tracked("Averaging", keys, len(keys)):
            at = np.flatnonzero(piece.sums == key)
            own = problem.survival_curve(draws, rows.take(at), shares[at], averages.integrated)
            parts.setdefault(key, []).append(own)
            left[key] -= shares[at].sum()
            if left[key] < 1e-9:  # no later piece has any of its rows
                left[key] = math.inf
                yield key, partial(_total, parts.pop(key))


def _stacked(copies: list[Curve], ends: Array, time: Array) -> Array:
    times = np.split(time, ends) if np.size(time) > 1 else [time] * len(copies)
    return np.concatenate([curve(own) for curve, own in zip(copies, times, strict=True)])


def _total(parts: list[Curve], time: Array) -> Array:
    return np.minimum(sum(part(time) for part in parts), 1)


def _draws(curve: Curve, times: Array, end: float) -> Array:
    """(S, times + 2). A median that lies past the `end` is infinite."""
    from scipy.integrate import cubature
    from scipy.optimize.elementwise import find_root

    shares, last = np.column_stack(list(map(curve, times))), times[-1]
    logs = np.zeros(len(shares))

    def excess(x: Array, draws: Array) -> Array:
        """On the scale that makes a Weibull's curve a line."""
        logs[draws.astype(int)] = x
        own = curve(last * np.exp(logs))[draws.astype(int)].clip(1e-300, 1 - 1e-15)
        return np.asarray(-np.log(-np.log2(own)))

    with_ends = np.log(np.r_[0, times, end] / last).clip(-_REACH, _REACH)
    passed, close = (shares > 0.5).sum(axis=1), {"xatol": 1e-5, "fatol": 1e-5}
    low, high = with_ends[passed], np.minimum(with_ends[passed + 1], with_ends[-1])
    ends = np.where(low < high, low, -_REACH), high  # some of the times may lie past the end
    found = find_root(excess, ends, args=(np.arange(len(logs)),), tolerances=close)
    medians = np.where(found.success, last * np.exp(found.x), np.inf * (found.f_bracket[0] > 0))
    medians = np.nan_to_num(medians, posinf=np.inf)
    middle = np.clip(np.median(medians), last * math.exp(-_REACH), last)

    @cache  # the estimate and its error share their nodes
    def height(u: float) -> Array:
        """The time is middle·sinh²u, which smooths a sharp start and shortens a long tail."""
        return np.asarray(curve(middle * np.sinh(u) ** 2) * middle * np.sinh(2 * u))

    def heights(nodes: Array) -> Array:
        return np.array([height(u) for u in nodes[:, 0].round(13)])

    top = [math.asinh(math.sqrt(last / middle))]
    area = cubature(heights, [0], top, rtol=1e-3, max_subdivisions=12).estimate
    return np.column_stack([shares, medians, area])


def _differences(
    keys: pd.DataFrame, draws: dict[int, Array]
) -> tuple[pd.DataFrame, Iterator[tuple[int, Array]]]:
    others = [np.zeros(len(keys)), *(keys.iloc[:, k] for k in range(keys.shape[1] - 1))]
    firsts = pd.Series(range(len(keys))).groupby(others).transform("first").to_numpy()
    if not len(later := np.flatnonzero(firsts != np.arange(len(keys))).tolist()):
        raise InputError("A difference needs two curves. Name a column in by=, or values in at=.")
    values = whole(keys.iloc[:, -1]).tolist()
    names = {keys.columns[-1]: [f"{values[k]} - {values[firsts[k]]}" for k in later]}
    return keys.iloc[later].assign(**names), enumerate(draws[k] - draws[firsts[k]] for k in later)


def _summary(result: Result, draws: Array, prob: float) -> pd.DataFrame:
    """What the data leave past the end of follow-up is NaN."""
    table = summarised(result, draws, pd.RangeIndex(draws.shape[1]), prob, bounded=True)
    medians = draws[:, -2]
    if len(draws) > 1 and (not np.isfinite(medians).all() or is_set_by_few(medians[:, None])[0]):
        # The difference of two medians that are both past the end could be anything.
        low, high = (np.where(np.isnan(medians), end, medians) for end in (-np.inf, np.inf))
        lower = np.quantile(low, [0.5, 0.1587, (1 - prob) / 2], method="lower")
        upper = np.quantile(high, [0.5, 0.8413, (1 + prob) / 2], method="higher")
        centre = (lower[0] + upper[0]) / 2 if np.isnan(medians).mean() < 0.05 else np.nan
        table.iloc[-2] = centre, (upper[1] - lower[1]) / 2, lower[2], upper[2]
    return table.where(np.isfinite(table))
