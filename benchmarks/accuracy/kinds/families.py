"""Each response family on a few rows. Two inputs put every one past the reach of a grid.

Shapes and precisions have the wide priors that are their defaults.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.accuracy.problem import Problem, sampled_problem
from benchmarks.accuracy.references.target import Draws, Target
from posterity import families, models, priors

_COEF_SD = 2.5
_INVERSE_LINKS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}


def _inputs(rng: np.random.Generator, fewest: int, most: int) -> tuple[np.ndarray, np.ndarray]:
    """A number and a rare treatment, with the linear predictor that they make."""
    count = rng.integers(fewest, most + 1)
    x = np.column_stack([rng.normal(size=count), np.arange(count) < rng.integers(1, count // 2)])
    return x, x @ rng.normal(0, 0.8, 2)


def _regression(
    family: Any,
    x: np.ndarray,
    observed: dict[str, np.ndarray],
    pointwise: Callable[..., np.ndarray],
    compared: Callable[[Draws], Draws] = dict,
    **others: Any,
) -> Problem:
    """`pointwise` takes η and the family's parameters, whose SciPy priors are the `others`."""

    def log_likelihood(coef: np.ndarray, **values: np.ndarray) -> np.ndarray:
        eta = coef[:, :1] + coef[:, 1:] @ x.T
        return pointwise(eta, **{name: each[:, None] for name, each in values.items()}).sum(axis=1)

    coef = priors.Normal(0, _COEF_SD)
    model = models.Regression("y ~ x + treated", family, coef=coef, intercept=coef)
    prior = {"coef": (stats.norm(0, _COEF_SD), (3,))} | {k: (v, ()) for k, v in others.items()}
    table = {"x": x[:, 0], "treated": x[:, 1], **observed}
    return sampled_problem(model, table, Target(prior, log_likelihood, compared))


def _lognormal(mean: float, sd: float) -> Any:
    return stats.lognorm(sd, scale=np.exp(mean))


def detection_limits(rng: np.random.Generator) -> Problem:
    """Up to 70% of the measurements lie below the limit."""
    x, eta = _inputs(rng, 8, 30)
    true = eta + rng.normal(size=len(x))
    limit = float(np.quantile(true, rng.uniform(0.2, 0.7)))
    y = np.maximum(true, limit)

    def pointwise(eta: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
        z = (y - eta) / noise_sd
        return np.where(y > limit, stats.norm.logpdf(z) - np.log(noise_sd), special.log_ndtr(z))

    family = families.Gaussian(noise_sd=priors.Exponential(0.5), lower=limit)
    return _regression(family, x, {"y": y}, pointwise, noise_sd=stats.expon(0, 2))


def rival_lines(rng: np.random.Generator) -> Problem:
    """Up to half of the rows follow another line, and a Student-t may take either as outliers."""
    x, eta = _inputs(rng, 10, 25)
    strays = rng.random(len(x)) < rng.uniform(0.2, 0.5)
    y = eta + strays * (rng.normal(0, 2) + rng.normal(0, 2) * x[:, 0]) + rng.normal(0, 0.3, len(x))

    def pointwise(eta: np.ndarray, noise_sd: np.ndarray, df: np.ndarray) -> np.ndarray:
        height = -special.betaln(df / 2, 0.5) - np.log(np.sqrt(df) * noise_sd)
        return height - (df + 1) / 2 * np.log1p(((y - eta) / noise_sd) ** 2 / df)

    family = families.StudentT(noise_sd=priors.Gamma(3, 6), df=priors.Gamma(2, 0.5))
    others = {"noise_sd": stats.gamma(3, scale=1 / 6), "df": stats.gamma(2, scale=2)}
    return _regression(family, x, {"y": y}, pointwise, **others)


def rare_successes(rng: np.random.Generator) -> Problem:
    """Binomial rows under each link. A third input is a noisy copy of the first."""
    x, eta = _inputs(rng, 6, 20)
    link, trials = str(rng.choice(list(_INVERSE_LINKS))), rng.integers(1, 12, len(x))
    design = np.column_stack([np.ones(len(x)), x, x[:, 0] + rng.normal(0, 0.2, len(x))])
    y = rng.binomial(trials, _INVERSE_LINKS[link](eta + rng.uniform(-3, -0.5)))

    def log_likelihood(coef: np.ndarray) -> np.ndarray:
        chance = _INVERSE_LINKS[link](coef @ design.T)
        return (special.xlogy(y, chance) + special.xlog1py(trials - y, -chance)).sum(axis=1)

    family, coef = families.Binomial(trials="n", link=link), priors.Normal(0, _COEF_SD)
    model = models.Regression("y ~ x + treated + copy", family, coef=coef, intercept=coef)
    table = {"x": x[:, 0], "treated": x[:, 1], "copy": design[:, 3], "n": trials, "y": y}
    return sampled_problem(
        model, table, Target({"coef": (stats.norm(0, _COEF_SD), (4,))}, log_likelihood)
    )


def excess_zeros(rng: np.random.Generator) -> Problem:
    """Counts whose zeros are put down to overdispersion, to zero inflation, or to both.

    The likelihood stays high as the shape grows without end, so the shape is compared by its log.
    """
    x, eta = _inputs(rng, 12, 40)
    rates = np.exp(eta + rng.uniform(0, 1.5)) * rng.gamma(3, 1 / 3, len(x))
    y = rng.poisson(rates) * (rng.random(len(x)) > rng.uniform(0, 0.5))
    shape, zeros = {"shape": priors.LogNormal(2, 2.5)}, {"zero_inflation": priors.Beta(1, 1)}
    given = [shape, zeros, shape | zeros][rng.integers(3)]

    def pointwise(eta: np.ndarray, shape: Any = None, zero_inflation: Any = 0.0) -> np.ndarray:
        if shape is None:
            counted = y * eta - np.exp(eta) - special.gammaln(y + 1)
        else:
            counts, which = np.unique(y, return_inverse=True)
            ways = (-special.betaln(shape, counts + 1) - np.log(shape + counts))[:, which]
            counted = ways + y * (eta - np.log(shape)) - (shape + y) * np.log1p(np.exp(eta) / shape)
        counted += np.log1p(-zero_inflation)
        return np.where(y == 0, np.log(zero_inflation + np.exp(counted)), counted)

    def compared(draws: Draws) -> Draws:
        return {name: np.log(each) if name == "shape" else each for name, each in draws.items()}

    family = (families.NegativeBinomial if "shape" in given else families.Poisson)(**given)
    theirs = {"shape": _lognormal(2, 2.5), "zero_inflation": stats.uniform()}
    return _regression(family, x, {"y": y}, pointwise, compared, **{k: theirs[k] for k in given})


def skewed_amounts(rng: np.random.Generator) -> Problem:
    x, eta = _inputs(rng, 6, 20)
    true_shape = rng.choice([0.5, 2, 10])
    y = rng.gamma(true_shape, np.exp(eta) / true_shape)

    def pointwise(eta: np.ndarray, shape: np.ndarray) -> np.ndarray:
        scaled = shape * y * np.exp(-eta)
        return shape * np.log(scaled) - scaled - special.gammaln(shape)

    family = families.Gamma(shape=priors.LogNormal(2, 3))
    return _regression(family, x, {"y": y}, pointwise, shape=_lognormal(2, 3))


def censored_times(rng: np.random.Generator) -> Problem:
    """Weibull or log-normal times, of which up to 70% outlast the study."""
    x, eta = _inputs(rng, 10, 30)
    true = np.exp(eta) * rng.weibull(rng.uniform(0.7, 3), len(x))
    end = np.quantile(true, rng.uniform(0.3, 0.9))
    y, seen = np.minimum(true, end), true < end
    observed = {"y": y, "seen": 1 * seen}

    def weibull(eta: np.ndarray, shape: np.ndarray) -> np.ndarray:
        log_hazard = shape * (np.log(y) - eta)
        return seen * (np.log(shape) + log_hazard) - np.exp(log_hazard)

    def lognormal(eta: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
        z = (np.log(y) - eta) / noise_sd
        return np.where(seen, -(z**2) / 2 - np.log(noise_sd), special.log_ndtr(-z))

    if rng.random() < 0.5:
        family = families.Weibull(shape=priors.LogNormal(0.5, 1.5), event="seen")
        return _regression(family, x, observed, weibull, shape=_lognormal(0.5, 1.5))
    family = families.LogNormal(noise_sd=priors.Exponential(1), event="seen")
    return _regression(family, x, observed, lognormal, noise_sd=stats.expon())


def extreme_proportions(rng: np.random.Generator) -> Problem:
    x, eta = _inputs(rng, 6, 20)
    mean, true_precision = special.expit(eta + rng.uniform(-2.5, 0)), rng.choice([2, 10, 50])
    y = rng.beta(mean * true_precision, (1 - mean) * true_precision).clip(1e-6, 1 - 1e-6)

    def pointwise(eta: np.ndarray, precision: np.ndarray) -> np.ndarray:
        a, b = precision * special.expit(eta), precision * special.expit(-eta)
        return a * np.log(y) + b * np.log1p(-y) - special.betaln(a, b)

    family = families.Beta(precision=priors.LogNormal(3, 3))
    return _regression(family, x, {"y": y}, pointwise, precision=_lognormal(3, 3))


def sparse_ratings(rng: np.random.Generator) -> Problem:
    """Four ordered levels, of which the middle two may have no rows."""
    x, eta = _inputs(rng, 8, 30)
    y = np.searchsorted(np.sort(rng.normal(0, 1.5, 3)), eta + rng.logistic(size=len(x)))
    y[-2:] = 0, 3

    def log_likelihood(coef: np.ndarray, cutpoints: np.ndarray) -> np.ndarray:
        edges, eta = (
            np.pad(cutpoints, [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf)),
            coef @ x.T,
        )
        chances = special.expit(edges[:, y + 1] - eta) - special.expit(edges[:, y] - eta)
        return np.where((np.diff(cutpoints) > 0).all(axis=1), np.log(chances).sum(axis=1), -np.inf)

    family = families.Ordinal(cutpoints=priors.Normal(0, 3.5), levels=[0, 1, 2, 3])
    model = models.Regression("y ~ x + treated", family, coef=priors.Normal(0, _COEF_SD))
    prior = {"coef": (stats.norm(0, _COEF_SD), (2,)), "cutpoints": (stats.norm(0, 3.5), (3,))}
    table = {"x": x[:, 0], "treated": x[:, 1], "y": y}
    return sampled_problem(model, table, Target(prior, log_likelihood))
