"""How each family's response is simulated, and its true mean, with NumPy and SciPy alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special, stats

from posterity import families
from posterity.models.regression.family import Family


@dataclass(frozen=True)
class Response:
    family: Family | str
    draw: Callable[[np.random.Generator, np.ndarray, pd.DataFrame], dict[str, np.ndarray]]
    """From η and the table to `y`, and any column that qualifies it."""
    mean: Callable[[np.ndarray], np.ndarray]
    """For one trial or unit of exposure. Classes add a last axis."""
    units: str | None = None
    """The column of trials or exposures."""
    has_level: bool = True
    """Whether the intercept has a truth. A Cox model's is measured from the crude hazard."""


def gaussian(sd: float) -> Response:
    return Response("gaussian", lambda rng, eta, _: {"y": rng.normal(eta, sd)}, lambda eta: eta)


def known_sds() -> Response:
    family = families.Gaussian(known_sd="se")
    return Response(family, lambda rng, eta, t: {"y": rng.normal(eta, t["se"])}, lambda eta: eta)


def correlated(
    correlation: str, covariance: Callable[[np.ndarray, np.ndarray], np.ndarray]
) -> Response:
    """Within each `person`, if the table has any, `covariance` is that of two rows' `year`."""

    def draw(rng, eta, table):
        year, person = table["year"].to_numpy(), np.asarray(table.get("person", 0))
        cov = covariance(year[:, None], year) * np.equal.outer(person, person)
        return {"y": rng.multivariate_normal(eta, cov, method="cholesky")}

    return Response(families.Gaussian(correlation=correlation), draw, lambda eta: eta)


def student_t(scale: float, df: float) -> Response:
    def draw(rng, eta, _):
        return {"y": eta + scale * rng.standard_t(df, len(eta))}

    return Response("student-t", draw, lambda eta: eta)


def detected(sd: float, lower: float) -> Response:
    def draw(rng, eta, _):
        return {"y": rng.normal(eta, sd).clip(lower)}

    return Response(families.Gaussian(lower=lower), draw, lambda eta: eta)


def lognormal(sd: float, lower: float | None = None) -> Response:
    def draw(rng, eta, _):
        return {"y": rng.lognormal(eta, sd).clip(lower or 0)}

    return Response(families.LogNormal(lower=lower), draw, lambda eta: np.exp(eta + sd**2 / 2))


def weibull(shape: float, follow_up: float) -> Response:
    def draw(rng, eta, _):
        times, ends = (
            np.exp(eta) * rng.weibull(shape, len(eta)),
            follow_up * (1 + rng.random(len(eta))),
        )
        return {"y": np.minimum(times, ends), "died": 1 * (times <= ends)}

    factor = special.gamma(1 + 1 / shape)
    return Response(families.Weibull(event="died"), draw, lambda eta: factor * np.exp(eta))


def hazards(
    baseline: Callable[[np.ndarray], np.ndarray], follow_up: float, whole: bool = False
) -> Response:
    """Proportional to `baseline`. Times may be recorded as the next `whole` number."""
    grid = np.append(0, np.geomspace(1e-4, 1e4, 4000))
    amounts = np.append(0, np.cumsum(np.diff(grid) * baseline((grid[1:] + grid[:-1]) / 2)))
    etas = np.linspace(-6, 6, 241)
    logs = np.log(np.trapezoid(np.exp(-np.outer(np.exp(etas), amounts)), grid))

    def draw(rng, eta, _):
        times = np.interp(rng.exponential(np.exp(-eta)), amounts, grid)
        ends = follow_up * (1 + rng.random(len(eta)))
        times, ends = np.ceil([times, ends]) if whole else (times, ends)
        return {"y": np.minimum(times, ends), "died": 1 * (times <= ends)}

    family = families.Cox(event="died")
    return Response(family, draw, lambda eta: np.exp(np.interp(eta, etas, logs)), has_level=False)


def gamma(shape: float) -> Response:
    return Response(
        "gamma", lambda rng, eta, _: {"y": rng.gamma(shape, np.exp(eta) / shape)}, np.exp
    )


def beta(precision: float) -> Response:
    def draw(rng, eta, _):
        return {"y": rng.beta(precision * special.expit(eta), precision * special.expit(-eta))}

    return Response("beta", draw, special.expit)


def bernoulli(link: str = "logit") -> Response:
    chance = {"logit": special.expit, "probit": special.ndtr}[link]

    def draw(rng, eta, _):
        return {"y": rng.random(len(eta)) < chance(eta)}

    return Response(families.Bernoulli(link=link), draw, chance)


def binomial() -> Response:
    def draw(rng, eta, table):
        return {"y": rng.binomial(table["trials"], special.expit(eta))}

    return Response(families.Binomial("trials"), draw, special.expit, "trials")


def counts(shape: float | None = None, zeros: float = 0.0, exposure: str | None = None) -> Response:
    def draw(rng, eta, table):
        rates = np.exp(eta) * (table[exposure] if exposure else 1)
        rates = rng.gamma(shape, rates / shape) if shape else rates
        return {"y": rng.poisson(rates) * (rng.random(len(eta)) >= zeros)}

    name = "zero-inflated-" * bool(zeros) + ("negative-binomial" if shape else "poisson")
    return Response(name, draw, lambda eta: (1 - zeros) * np.exp(eta), exposure)


def beta_binomial(precision: float) -> Response:
    def draw(rng, eta, table):
        return {"y": rng.binomial(table["trials"], beta(precision).draw(rng, eta, table)["y"])}

    return Response(families.BetaBinomial("trials"), draw, special.expit, "trials")


def linear_counts(shape: float) -> Response:
    def draw(rng, eta, _):
        return {"y": rng.poisson(rng.gamma(shape * np.exp(eta), 1 / shape))}

    return Response(families.NegativeBinomial(variance="linear"), draw, np.exp)


def positive_counts(shape: float | None = None) -> Response:
    def whole(eta):
        rate = np.exp(eta)
        return stats.nbinom(shape, shape / (shape + rate)) if shape else stats.poisson(rate)

    def draw(rng, eta, _):
        return {"y": whole(eta).isf(whole(eta).sf(0) * rng.random(len(eta)))}

    family = (families.NegativeBinomial if shape else families.Poisson)(truncated=True)
    return Response(family, draw, lambda eta: np.exp(eta) / whole(eta).sf(0))


def hurdle(past: Response, family: Family | str, zeros: float, ones: float = 0.0) -> Response:
    def draw(rng, eta, table):
        y = np.where(rng.random(len(eta)) < ones, 1, past.draw(rng, eta, table)["y"])
        return {"y": y * (rng.random(len(eta)) >= zeros)}

    def mean(eta):
        return (1 - zeros) * (ones + (1 - ones) * past.mean(eta))

    return replace(past, family=family, draw=draw, mean=mean)


def ratings(*cutpoints: float) -> Response:
    def chances(eta):
        below = special.expit(np.subtract.outer(cutpoints, eta))
        return np.moveaxis(np.diff(below, axis=0, prepend=0, append=1), 0, -1)

    def draw(rng, eta, _):
        return {"y": np.digitize(eta + rng.logistic(size=len(eta)), cutpoints)}

    return Response(families.Ordinal(levels=range(len(cutpoints) + 1)), draw, chances)
