"""Do the data look like what the model makes, before or after fitting?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import whole_number
from posterity.evaluation.simulation import from_prior
from posterity.fitting import Fit
from posterity.fitting.front import result_of
from posterity.fitting.setup import checked_seed, pose
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.observations import NO_REPLICAS
from posterity.problems.problem import Problem
from posterity.tables import TableSource

type NamedStatistics = Mapping[str, Callable[[Array], float]]

_MOST_VALUES = 50_000_000
_SURPRISING = 0.01


def _standardised_moment(power: int) -> Callable[[Array], float]:
    return lambda y: float(np.mean(((y - y.mean()) / (y.std() or 1)) ** power))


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
    replicas, and a two-sided `p_value`. A classifier's values are positions in `classes`. A row of
    weight k appears k times.
    """

    table: pd.DataFrame
    observed: Mapping[str, Array]
    replicated: Mapping[str, Array]
    classes: tuple[Any, ...]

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
    """Compare the data with replicas from the fit. `statistics` maps names to functions of y."""
    result, seed = result_of(fit), checked_seed(seed)
    if result.posterior.kind == "point":
        raise InputError(NO_REPLICAS)
    problem = _unweighted(result.problem, draws)
    posterior = result.posterior.thinned(_affordable(problem, draws))
    return _checked(problem, problem.observations.replicate(posterior.draws, seed), statistics)


def _unweighted(problem: Problem, draws: int) -> Problem:
    draws = whole_number("draws", draws, least=20)
    return problem.unweighted(draws, "A predictive check", "Fewer draws= raise the limit. ")


def _affordable(problem: Problem, draws: int) -> int:
    size = sum(map(len, problem.observations.columns().values()))
    if draws * size > _MOST_VALUES:
        raise InputError(
            f"{draws:,} replicas of {size:,} values are past the limit of {_MOST_VALUES:,}. "
            "Ask for fewer draws=, or check a fit to a subset."
        )
    return draws


def _checked(
    problem: Problem, drawn: Parameters, statistics: NamedStatistics | None
) -> PredictiveCheck:
    observed, replicated = problem.observations.columns(), problem.observations.by_column(drawn)
    classes = problem.observations.classes
    shares = {f"share of {c}": lambda y, k=k: np.mean(y == k) for k, c in enumerate(classes)}
    rows = {}
    for column, values in observed.items():
        for name, statistic in (statistics or shares or _DEFAULTS).items():
            own, each = statistic(values), np.array(list(map(statistic, replicated[column])))
            beyond = min((each >= own).sum(), (each <= own).sum())
            p_value = min(2 * (beyond + 1) / (len(each) + 1), 1)
            label = name if len(observed) == 1 else f"{name}[{column}]"
            rows[label] = own, *np.quantile(each, [0.025, 0.975]), p_value
    names = ["observed", "lower", "upper", "p_value"]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=names)
    return PredictiveCheck(table, observed, replicated, classes)
