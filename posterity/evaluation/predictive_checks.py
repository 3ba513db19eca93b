"""Do the data look like what the model makes, before or after fitting?"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.spec import whole_number
from posterity.evaluation.simulation import from_prior, with_each_copy
from posterity.fitting import Fit, idata
from posterity.fitting.front import result_of
from posterity.fitting.setup import checked_seed, pose
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.problem import ModelProblem, Problem
from posterity.tables import TableSource

type Statistics = Mapping[str, Callable[[Array], float]]

_MOST_VALUES = 50_000_000
_SURPRISING = 0.01


def _standardised_moment(power: int) -> Callable[[Array], float]:
    return lambda y: float(np.mean(((y - y.mean()) / (y.std() or 1)) ** power))


_DEFAULTS: Statistics = {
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
    statistics: Statistics | None = None,
    *,
    seed: int | None = None,
    draws: int = 1000,
) -> PredictiveCheck:
    """Compare the data with data simulated from the priors alone."""
    problem = _unweighted(pose(model, data)[0], draws)
    rng = np.random.default_rng(checked_seed(seed))
    return _checked(problem, from_prior(problem, _affordable(problem, draws), rng)[1], statistics)


def check_posterior(
    fit: Fit, statistics: Statistics | None = None, *, seed: int | None = None, draws: int = 1000
) -> PredictiveCheck:
    """Compare the data with replicas from the fit. `statistics` maps names to functions of y."""
    result, seed = result_of(fit), checked_seed(seed)
    if (problem := result.problem) is None or result.posterior.kind == "point":
        raise InputError("This needs a posterior, and for your own PyMC model one not yet saved.")
    problem = _unweighted(problem, draws)
    posterior = result.posterior.thinned(_affordable(problem, draws))
    if isinstance(problem, ModelProblem):
        with single_threaded_blas():
            rng = np.random.default_rng(seed)
            replicas = {"y": problem.model.replicate(problem.data, posterior.draws, rng)}
    else:
        thinned = replace(result, posterior=replace(posterior, chains=1), seed=seed)
        group = idata.build(thinned, False, True)["posterior_predictive"]
        replicas = {n: v.to_numpy().reshape(posterior.size, -1) for n, v in group.data_vars.items()}
    return _checked(problem, replicas, statistics)


def _unweighted(problem: Problem, draws: int) -> Problem:
    draws = whole_number("draws", draws, least=20)
    return with_each_copy(problem, draws, "A predictive check", "draws")


def _observations(problem: Problem) -> dict[str, Array]:
    if isinstance(problem, ModelProblem):
        data = problem.data
        if (response := data.layout.response) is not None:
            return {response: data.y}
        return dict(zip(data.layout.columns, data.x.T, strict=True))
    from pymc.backends.arviz import find_observations

    if not (found := find_observations(problem.pymc_model)):
        raise InputError("This PyMC model observes nothing, so there is nothing to check.")
    return {name: np.ravel(values) for name, values in found.items()}


def _affordable(problem: Problem, draws: int) -> int:
    size = sum(map(len, _observations(problem).values()))
    if draws * size > _MOST_VALUES:
        raise InputError(
            f"{draws:,} replicas of {size:,} values are past the limit of {_MOST_VALUES:,}. "
            "Ask for fewer draws=, or check a fit to a subset."
        )
    return draws


def _checked(problem: Problem, drawn: Parameters, statistics: Statistics | None) -> PredictiveCheck:
    observed = _observations(problem)
    classes: tuple[Any, ...] = ()
    if isinstance(problem, ModelProblem):
        classes = problem.data.layout.classes
        columns = drawn["y"].reshape(len(drawn["y"]), problem.data.count, -1)
        replicated = dict(zip(observed, np.moveaxis(columns, -1, 0), strict=True))
    else:
        replicated = {name: drawn[name].reshape(len(drawn[name]), -1) for name in observed}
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
