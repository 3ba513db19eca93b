"""The estimates, as a table or as a Gaussian."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, listed, suggestion
from posterity.core.layout import INTERCEPT
from posterity.core.spec import list_of
from posterity.core.variables import Variable, reported_draws, reported_rows
from posterity.distributions.gaussian import Gaussian, Kind, of_moments
from posterity.fitting.result import Result
from posterity.numerics.pareto import is_set_by_few
from posterity.numerics.threads import single_threaded_blas

type Names = str | Sequence[str] | None

_MOST_JOINT = 5000  # their covariance is then 200 MB
_LOG_ODDS = "hurdle_coef", "ones_coef", "zero_inflation_coef"


def summarise(result: Result, prob: float, exp: bool = False) -> pd.DataFrame:
    posterior = result.posterior.summarised
    tails = (1 - prob) / 2, (1 + prob) / 2
    draws = reported_draws(result.variables, posterior.draws)
    medians, hidden = {}, idle_intercept(result) if exp else []
    times = result.bound.times if exp and result.bound else None
    with single_threaded_blas(), np.errstate(all="ignore"):
        if (exact := posterior.closed_form) is not None:
            columns = [*exact.moments(), *map(exact.quantile, tails)]
        elif posterior.kind == "point":
            columns = [draws.mean(axis=0), *np.full((3, draws.shape[1]), np.nan)]
        else:
            columns = [draws.mean(axis=0), draws.std(axis=0, ddof=1), *np.quantile(draws, tails, 0)]
        if exp:
            at = [each for each in logarithms(result) if each not in hidden]
            mean, sd, lower, upper = np.array(columns)
            ratios = np.exp(draws[:, at])
            mean[at], lower[at], upper[at] = ratios.mean(0), np.exp(lower[at]), np.exp(upper[at])
            if posterior.kind != "point":
                sd[at] = ratios.std(axis=0, ddof=1)
            if len(unsettled := np.compress(is_set_by_few(ratios), at)):
                mean[unsettled] = sd[unsettled] = np.nan
                medians["median"] = np.median(draws, axis=0)
                medians["median"][at] = np.median(ratios, axis=0)
            columns = [mean, sd, lower, upper]
    estimates = dict(zip(("mean", "sd", "lower", "upper"), columns, strict=True))
    index = pd.Index(reported_rows(result.variables), name="parameter")
    table = pd.DataFrame({**estimates, **medians, **posterior.diagnostics}, index)
    if exp and (odds := [v.name for v in result.variables if v.name in _LOG_ODDS]):
        rest = "coef as ratios of means, " * (result.ready_made("This")[0].mean_link == "log")
        return table.rename_axis(columns=f"{rest}{listed(odds)} as odds ratios")
    table = table.drop(index[hidden]) if hidden else table
    return table.rename_axis(columns=times and times.ratios and f"coef as {times.ratios}")


def idle_intercept(result: Result) -> list[int]:
    """Its position, if it only shifts a baseline hazard."""
    times = result.bound.times if result.bound else None
    if times and times.is_relative and result.table and result.table.design.layout.has_level:
        return picked(result.variables, f"coef[{INTERCEPT}]")
    return []


def logarithms(result: Result) -> list[int]:
    """Positions of the coefficients. In your own model, any row may be a log."""
    names = [v.name for v in result.variables if v.name == "coef" or v.name.endswith("_coef")]
    if not names and result.table is not None:
        raise InputError("This model has no coefficients for exp= to act on. Try po.contrasts.")
    return picked(result.variables, names if result.table else None)


def picked(variables: Sequence[Variable], parameters: Names) -> list[int]:
    """Positions in the summary. A name is one row, or a variable for all of its rows."""
    rows = reported_rows(variables)
    if not rows:
        raise InputError("This fit has no parameters: every setting was given.")
    if parameters is None:
        return list(range(len(rows)))
    known = {row: [row] for row in rows} | {v.name: v.rows for v in variables if v.reported}
    names = list_of("The parameters", parameters) if isinstance(parameters, Iterable) else []
    names = [parameters] if isinstance(parameters, str) else names
    if not names:
        raise InputError(f"parameters must be names from fit.summary(), not {parameters!r:.80}.")
    for name in map(str, names):
        if name not in known:
            hint = suggestion(name, known)
            raise InputError(f"There is no parameter {name!r}.{hint} See fit.summary().")
    wanted = {row for name in names for row in known[name]}
    return [position for position, row in enumerate(rows) if row in wanted]


def as_gaussian(result: Result, parameters: Names) -> Gaussian:
    """By default of `coef`, or of every row of the summary if the model has no such variable."""
    posterior, variables = result.posterior.summarised, result.variables
    if posterior.kind == "point":
        raise InputError(
            f"This {posterior.method} fit has no posterior. Fit a Bayesian model by method 'auto'."
        )
    if parameters is None and any(v.name == "coef" and v.reported and v.rows for v in variables):
        parameters = "coef"
    at, rows = picked(variables, parameters), reported_rows(variables)
    if len(at) > _MOST_JOINT:
        raise InputError(f"A Gaussian takes up to {_MOST_JOINT:,} parameters. Name fewer.")
    draws, exact = reported_draws(variables, posterior.draws)[:, at], posterior.closed_form
    with single_threaded_blas(), np.errstate(all="ignore"):
        mean, sd = draws.mean(axis=0), draws.std(axis=0, ddof=1)
        if exact is not None:
            mean, sd = (each[at] for each in exact.moments())
        if not np.isfinite(sd).all():
            raise InputError(
                f"{rows[at[np.argmin(np.isfinite(sd))]]} has no finite sd, so no Gaussian matches "
                "it. Add rows, or give firmer priors."
            )
        if exact is not None and (whole := exact.covariance()) is not None:
            cov = whole[np.ix_(at, at)]
        else:  # a closed form may know the sds and leave the correlations to its draws
            cov = np.nan_to_num(np.corrcoef(draws.T)) * np.outer(sd, sd)
    kind: Kind = "exact" if exact is not None and exact.is_gaussian else "moment-matched"
    return of_moments(mean, cov, [rows[position] for position in at], kind)
