"""Each response family on a few rows. Two inputs put every one past the reach of a grid.

Shapes and precisions have the wide priors that are their defaults.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from benchmarks.accuracy.problem import Problem, sampled_problem
from benchmarks.accuracy.references.target import Draws, Target
from posterity import families, models, priors
from posterity.fitting.arguments import pose

_COEF_SD, _POINTS = 2.5, 15_000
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
    return sampled_problem(model, table, Target(prior, log_likelihood, compared), points=_POINTS)


def _lognormal(mean: float, sd: float) -> Any:
    return stats.lognorm(sd, scale=np.exp(mean))


def _logged(draws: Draws) -> Draws:
    """For counts, whose likelihood stays high as a shape or a precision grows without end."""
    return {k: np.log(v) if k in ("shape", "precision") else v for k, v in draws.items()}


def _log_count(y: np.ndarray, eta: np.ndarray, shape: np.ndarray | None) -> np.ndarray:
    """Negative binomial, or with no shape, Poisson."""
    if shape is None:
        return y * eta - np.exp(eta) - special.gammaln(y + 1)
    counts, which = np.unique(y, return_inverse=True)
    ways = (-special.betaln(shape, counts + 1) - np.log(shape + counts))[:, which]
    return ways + y * (eta - np.log(shape)) - (shape + y) * np.log1p(np.exp(eta) / shape)


def _log_positive_count(y: np.ndarray, eta: np.ndarray, shape: Any = None) -> np.ndarray:
    return _log_count(y, eta, shape) - np.log(-np.expm1(_log_count(0 * y, eta, shape)))


def _log_gamma(y: np.ndarray, eta: np.ndarray, shape: np.ndarray) -> np.ndarray:
    scaled = shape * y * np.exp(-eta)
    return shape * np.log(scaled) - scaled - special.gammaln(shape)


def _log_beta(y: np.ndarray, eta: np.ndarray, precision: np.ndarray) -> np.ndarray:
    a, b = precision * special.expit(eta), precision * special.expit(-eta)
    return a * np.log(y) + b * np.log1p(-y) - special.betaln(a, b)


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
    """Counts whose zeros are put down to overdispersion, to zero inflation, or to both."""
    x, eta = _inputs(rng, 12, 40)
    rates = np.exp(eta + rng.uniform(0, 1.5)) * rng.gamma(3, 1 / 3, len(x))
    y = rng.poisson(rates) * (rng.random(len(x)) > rng.uniform(0, 0.5))
    shape, zeros = {"shape": priors.LogNormal(2, 2.5)}, {"zero_inflation": priors.Beta(1, 1)}
    given = [shape, zeros, shape | zeros][rng.integers(3)]

    def pointwise(eta: np.ndarray, shape: Any = None, zero_inflation: Any = 0.0) -> np.ndarray:
        counted = _log_count(y, eta, shape) + np.log1p(-zero_inflation)
        return np.where(y == 0, np.log(zero_inflation + np.exp(counted)), counted)

    family = (families.NegativeBinomial if "shape" in given else families.Poisson)(**given)
    theirs = {"shape": _lognormal(2, 2.5), "zero_inflation": stats.uniform()}
    return _regression(family, x, {"y": y}, pointwise, _logged, **{k: theirs[k] for k in given})


def skewed_amounts(rng: np.random.Generator) -> Problem:
    x, eta = _inputs(rng, 6, 20)
    true_shape = rng.choice([0.5, 2, 10])
    y = rng.gamma(true_shape, np.exp(eta) / true_shape)
    family = families.Gamma(shape=priors.LogNormal(2, 3))
    return _regression(family, x, {"y": y}, partial(_log_gamma, y), shape=_lognormal(2, 3))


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
    family = families.Beta(precision=priors.LogNormal(3, 3))
    return _regression(family, x, {"y": y}, partial(_log_beta, y), precision=_lognormal(3, 3))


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


def proportional_hazards(rng: np.random.Generator) -> Problem:
    """Cox's model. The knots and their crude hazards set its prior, so posterity gives them."""
    x, eta = _inputs(rng, 12, 30)
    true = (rng.exponential(size=len(x)) * np.exp(-eta)) ** rng.uniform(0.4, 1.5)
    end = np.quantile(true, rng.uniform(0.4, 0.95))
    y, seen, coef = np.minimum(true, end), true < end, priors.Normal(0, _COEF_SD)
    model = models.Regression(
        "y ~ x + treated", families.Cox(event="seen"), coef=coef, intercept=coef
    )
    table = {"x": x[:, 0], "treated": x[:, 1], "y": y, "seen": 1 * seen}
    (spline,) = pose(model, table)[0].model.family.knots.splines
    knots, orders = np.log(spline.knots), np.arange(1, len(spline.knots))
    cosines = np.cos(np.pi * np.outer(orders, np.arange(len(knots)) + 0.5) / len(knots))
    # The log of time × hazard is a line in log time, in each piece and each tail.
    piece, starts = np.searchsorted(knots, np.log(y)), np.append(0, np.arange(len(knots)))
    past = np.log(y) - knots[starts[piece]]

    def log_likelihood(coef: np.ndarray, baseline: np.ndarray) -> np.ndarray:
        heights = knots + np.log(spline.hazards) + 4 * baseline / orders @ cosines
        ends = [(0, 0), (spline.power, 1)]
        slopes = np.pad(np.diff(heights) / np.diff(knots), [(0, 0), (1, 1)], constant_values=ends)
        masses = np.diff(np.exp(heights), prepend=0) / slopes[:, :-1]
        at, slope = starts[piece], slopes[:, piece]
        partial_mass = np.exp(heights[:, at]) * np.expm1(slope * past) / slope
        eta = coef[:, :1] + coef[:, 1:] @ x.T
        cumulative = np.exp(eta) * (masses.cumsum(axis=1)[:, at] + partial_mass)
        return (seen * (eta + heights[:, at] + slope * past) - cumulative).sum(axis=1)

    prior = {"coef": (stats.norm(0, _COEF_SD), (3,)), "baseline": (stats.norm(), orders.shape)}
    return sampled_problem(model, table, Target(prior, log_likelihood), points=_POINTS)


def hurdles(rng: np.random.Generator) -> Problem:
    """Counts, amounts or proportions with a probability of exactly 0, and proportions of 1 too."""
    x, eta = _inputs(rng, 12, 30)
    shape, precision = priors.LogNormal(1, 1.5), priors.LogNormal(3, 3)
    counts = 1 + rng.poisson(np.exp(eta) * rng.gamma(3, 1 / 3, len(x)))
    amounts = rng.gamma(2, np.exp(eta) / 2)
    family, log_density, past, own = [
        (families.Poisson, _log_positive_count, counts, {}),
        (families.NegativeBinomial, _log_positive_count, counts, {"shape": shape}),
        (families.Gamma, _log_gamma, amounts, {"shape": shape}),
        *[(families.Beta, _log_beta, amounts / (1 + amounts), {"precision": precision})] * 2,
    ][rng.integers(5)]
    atoms = {"hurdle": 0, "ones": 1} if family is families.Beta else {"hurdle": 0}
    # The first rows pass every hurdle, and among them is the treatment's.
    stops = (rng.random(len(x)) < rng.uniform(0, 0.6)) & (np.arange(len(x)) > 5)
    y = np.where(stops, rng.choice(list(atoms.values()), len(x)), past)

    def pointwise(eta: np.ndarray, hurdle: np.ndarray, ones: Any = 0, **own: Any) -> np.ndarray:
        beyond = np.where(stops, np.log(ones), np.log1p(-ones) + log_density(past, eta, **own))
        return np.where(y == 0, np.log(hurdle), np.log1p(-hurdle) + beyond)

    theirs = {"shape": _lognormal(1, 1.5), "precision": _lognormal(3, 3)}
    others = {name: theirs[name] for name in own} | dict.fromkeys(atoms, stats.uniform())
    family = family(**own, **dict.fromkeys(atoms, True))
    return _regression(family, x, {"y": y}, pointwise, _logged, **others)


def further_counts(rng: np.random.Generator) -> Problem:
    """Counts that cannot be 0, have a variance linear in their mean, or are beta-binomial."""
    x, eta = _inputs(rng, 8, 20)
    rates = np.exp(eta + rng.uniform(-1, 1.5)) * rng.gamma(2, 1 / 2, len(x))
    y, trials = rng.poisson(rates), rng.integers(2, 15, len(x))
    successes = rng.binomial(trials, rates / (1 + rates))
    ours, theirs = priors.LogNormal(2, 2.5), _lognormal(2, 2.5)

    def linear(eta: np.ndarray, shape: np.ndarray) -> np.ndarray:
        size = shape * np.exp(eta)
        ways = -special.betaln(size, y + 1) - np.log(size + y)
        return ways - size * np.log1p(1 / shape) - y * np.log1p(shape)

    def beta_binomial(eta: np.ndarray, precision: np.ndarray) -> np.ndarray:
        # Past this it is a binomial, and the difference below would be lost in rounding.
        a, b = (np.minimum(precision, 1e9) * special.expit(each) for each in (eta, -eta))
        return special.betaln(a + successes, b + trials - successes) - special.betaln(a, b)

    positive = {"y": y + 1}, partial(_log_positive_count, y + 1)
    family, observed, pointwise, *names = [
        (families.Poisson(truncated=True), *positive),
        (families.NegativeBinomial(ours, truncated=True), *positive, "shape"),
        (families.NegativeBinomial(ours, variance="linear"), {"y": y}, linear, "shape"),
        (
            families.BetaBinomial(trials="n", precision=ours),
            {"y": successes, "n": trials},
            beta_binomial,
            "precision",
        ),
    ][rng.integers(4)]
    return _regression(family, x, observed, pointwise, _logged, **dict.fromkeys(names, theirs))
