"""Do the data look like what the model makes, before or after fitting?"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.distributions.censored import Censoring
from posterity.distributions.survival import KaplanMeier
from posterity.evaluation.simulation import from_prior
from posterity.fitting import Fit
from posterity.fitting.arguments import checked_seed, pose
from posterity.fitting.fit_object import result_of
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.observations import NO_REPLICATES
from posterity.problems.problem import Problem
from posterity.tables import TableSource

type NamedStatistics = Mapping[str, Callable[[Array], float]]
type _Found = dict[str, tuple[float, Array]]
"""By statistic, its value in the data and in each replicate."""

_EVENT_SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
_MOST_VALUES = 50_000_000
_SURPRISING = 0.01
_ZEROS = "share of zeros"


def _standardised_moment(power: int) -> Callable[[Array], float]:
    """By products, which are many times as fast as a power."""
    return lambda y: float(np.mean(math.prod([(y - y.mean()) / (y.std() or 1)] * power)))


_DEFAULTS: NamedStatistics = {
    "mean": np.mean,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "skewness": _standardised_moment(3),
    "kurtosis": _standardised_moment(4),
}


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck:
    """By column: the `observed` values (rows,) and the `replicated` ones (draws, rows).

    `table` has each statistic's `observed` value, the `lower` and `upper` ends of 95% of the
    replicates, and a two-sided `p_value`. Classes are coded by position in `classes`. A row
    that counts k times appears k times, and a survey's rows are thinned to a simple sample. A value
    past a detection limit is put at the limit. Under `event`, `censored` marks the observed times
    whose event came later, and the replicates have none.
    """

    table: pd.DataFrame
    observed: Mapping[str, Array]
    replicated: Mapping[str, Array]
    classes: tuple[Any, ...]
    censored: Array | None = None

    def __repr__(self) -> str:
        odd = ", ".join(self.table.index[self.table["p_value"] < _SURPRISING])
        verdict = (
            f"The model seldom makes data with this {odd}." if odd else "Nothing is surprising."
        )
        return f"{self.table.to_string(float_format='{:.4g}'.format)}\n\n{verdict}"


def check_prior(
    model: Any = None,
    data: TableSource | None = None,
    statistics: NamedStatistics | None = None,
    *,
    seed: int | None = None,
    draws: int = 1000,
) -> PredictiveCheck:
    """Compare the data with data simulated from the priors alone."""
    problem = _unweighted(pose(model, data)[0], draws)
    rng = np.random.default_rng(checked_seed(seed))
    return _checked(problem, from_prior(problem, _affordable(problem, draws), rng)[1], statistics)


def check_posterior(
    fit: Fit,
    statistics: NamedStatistics | None = None,
    *,
    seed: int | None = None,
    draws: int = 1000,
) -> PredictiveCheck:
    """Compare the data with replicates from the fit. `statistics` maps names to functions of y.

    If some events went unseen, a function gets quantiles of the Kaplan–Meier curve for the data,
    in rising order. Those and the replicates stop at the last recorded time.
    """
    result, seed = result_of(fit).copies()[0], checked_seed(seed)
    if result.posterior.kind == "point":
        raise InputError(NO_REPLICATES)
    problem = _unweighted(result.problem, draws)
    posterior = result.posterior.thinned(_affordable(problem, draws))
    drawn = problem.observations.replicate(posterior.draws, seed)
    return _checked(problem, drawn, statistics, posterior)


def _unweighted(problem: Problem, draws: int) -> Problem:
    draws = whole_number("draws", draws, least=20)
    return problem.unweighted(draws, "A predictive check", "Fewer draws= raise the limit. ")


def _affordable(problem: Problem, draws: int) -> int:
    size = sum(map(len, problem.observations.columns().values()))
    if draws * size > _MOST_VALUES:
        raise InputError(
            f"{draws:,} replicates of {size:,} values are past the limit of {_MOST_VALUES:,}. "
            "Ask for fewer draws=, or check a fit to a subset."
        )
    return draws


def are_counts(observed: Array, replicated: Array) -> bool:
    """The values decide, so this holds for a user's own model too."""
    with np.errstate(invalid="ignore"):
        return not any(((v < 0) | (v % 1.0 > 0)).any() for v in (observed, replicated[:20]))


def _checked(
    problem: Problem,
    drawn: Parameters,
    statistics: NamedStatistics | None,
    posterior: Posterior | None = None,
) -> PredictiveCheck:
    if not isinstance(statistics, Mapping | None):
        raise InputError(
            f"statistics must be like {{'median': np.median}}, not {statistics!r:.80}."
        )
    observed, replicated = problem.observations.columns(), problem.observations.by_column(drawn)
    classes, censoring = problem.observations.classes, problem.observations.row_censoring
    if censoring and censoring.entry is not None:
        raise InputError(
            "Under entry=, replicates would not be at risk when the rows were. Use "
            "po.plots.survival(fit), which has the Kaplan–Meier curve, or fit.residuals()."
        )
    rows, censored = {}, None
    for column, values in observed.items():
        replicates = replicated[column]
        if censoring and censoring.unseen is not None:
            # At the upper limit a row is recorded as its replicates are, seen or not.
            censored = censoring.unseen & (values < censoring.upper)
            events = values[censoring.sides(values) == 0]
            found = _of_times(values, replicates, censored, events, statistics)
        else:
            wanted = statistics or _defaults(values, replicates, classes, censoring)
            found = _applied(wanted, values, replicates)
            if posterior and not statistics and _ZEROS in wanted and are_counts(values, replicates):
                means = problem.observations.expected(posterior, len(values))
                found["dispersion"] = _dispersion(values, replicates, means)
        for name, (own, each) in found.items():
            beyond = min((each >= own).sum(), (each <= own).sum())
            p_value = min(2 * (beyond + 1) / (len(each) + 1), 1)
            label = name if len(observed) == 1 else f"{name}[{column}]"
            rows[label] = own, *np.quantile(each, [0.025, 0.975]), p_value
    names = ["observed", "lower", "upper", "p_value"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=names)
    return PredictiveCheck(table, observed, replicated, classes, censored)


def _defaults(
    values: Array, replicates: Array, classes: tuple[Any, ...], censoring: Censoring | None
) -> NamedStatistics:
    if classes:
        return {f"share of {c}": partial(_share_at, k) for k, c in enumerate(classes)}
    if censoring:
        limits = {"lower": censoring.lower, "upper": censoring.upper}
        given = {name: at for name, at in limits.items() if np.isfinite(at).any()}
        shares = {f"share at the {n} limit": partial(_share_at, at) for n, at in given.items()}
        return {**_DEFAULTS, **shares}
    if are_counts(values, replicates):
        return {**_DEFAULTS, _ZEROS: partial(_share_at, 0)}
    atoms = {_ZEROS: 0, "share of ones": 1}.items()
    made = {n: at for n, at in atoms if (values == at).any() and (replicates == at).any()}
    return {**_DEFAULTS, **{name: partial(_share_at, at) for name, at in made.items()}}


def _share_at(value: Array | float, y: Array) -> float:
    return float(np.mean(y == value))


def _dispersion(values: Array, replicates: Array, means: Array) -> tuple[float, Array]:
    """The squared distance from each draw's `means`, over what the model expects of it.

    A row weighs 1/(variance + 1), so that neither the largest counts nor the rarest decide.
    """
    if means.shape != replicates.shape:  # a user's own model does not give them
        means = np.broadcast_to(replicates.mean(axis=0), replicates.shape)
    pairs = list(zip(replicates, means, strict=True))
    variance = np.asarray(sum((y - mean) ** 2 for y, mean in pairs)) / len(pairs)
    weights = 1 / (variance + 1)
    weights /= variance @ weights or 1
    own = np.mean([(values - mean) ** 2 @ weights for _, mean in pairs])
    return float(own), np.array([(y - mean) ** 2 @ weights for y, mean in pairs])


def _applied(statistics: NamedStatistics, values: Array, replicates: Array) -> _Found:
    return {name: (f(values), np.array(list(map(f, replicates)))) for name, f in statistics.items()}


def _of_times(
    values: Array,
    replicates: Array,
    censored: Array,
    events: Array,
    statistics: NamedStatistics | None,
) -> _Found:
    """The replicates have every event seen, so the data enter by their Kaplan–Meier estimate."""
    curve = KaplanMeier.of(values, censored)
    if statistics and censored.any():  # past the last recorded time the data say nothing
        return _applied(statistics, curve.sample(len(values)), np.minimum(replicates, values.max()))
    if statistics:
        return _applied(statistics, values, replicates)
    times = np.quantile(events if len(events) else values, _EVENT_SHARES)
    spread = np.ptp(times) or abs(times[0]) or 1
    times = np.unique(times.round(2 - math.floor(math.log10(spread))))
    # Rounding lets equal shares tie, though they were computed in different ways.
    return {
        f"survival at {time:.12g}": (
            float(curve.past(time).round(10)),
            (replicates > time).mean(axis=1).round(10),
        )
        for time in times
    }
