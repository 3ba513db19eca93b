"""Small, awkward problems, each with its prior and likelihood written again in plain SciPy."""

import numpy as np
from scipy import special, stats

from benchmarks.accuracy.problem import Problem, sampled_problem
from benchmarks.accuracy.references.target import Target
from posterity import kernels, models, priors


def _logistic(x: np.ndarray, y: np.ndarray, scale: float, noise: float = 0.0) -> Problem:
    def log_likelihood(coef: np.ndarray) -> np.ndarray:
        agrees = special.expit((2 * y - 1) * (coef[:, :1] + coef[:, 1:] * x))
        return np.log((1 - noise) * agrees + noise / 2).sum(axis=1)

    prior = priors.Normal(0, scale)
    model = models.LogisticRegression("y ~ x", coef=prior, intercept=prior, label_noise=noise)
    target = Target({"coef": (stats.norm(0, scale), (2,))}, log_likelihood)
    return sampled_problem(model, {"x": x, "y": y}, target)


def ordinary_labels(rng: np.random.Generator) -> Problem:
    x = rng.normal(size=rng.integers(20, 100))
    return _logistic(x, 1 * (x + rng.logistic(size=len(x)) > 0), 2)


def separated_classes(rng: np.random.Generator) -> Problem:
    x = rng.normal(size=rng.integers(4, 40))
    return _logistic(x, 1 * (x > np.median(x)), rng.choice([1, 3, 10, 30]))


def noisy_labels(rng: np.random.Generator) -> Problem:
    """Far inputs with flipped labels give the posterior several modes."""
    x = rng.standard_cauchy(rng.integers(5, 30))
    return _logistic(x, 1 * ((x > 0) ^ (rng.random(len(x)) < 0.2)), rng.choice([2, 5]), 0.1)


def heavy_tailed_line(rng: np.random.Generator) -> Problem:
    """Few rows with outliers, under a heavy-tailed or kinked prior that may disagree."""
    x = rng.normal(size=rng.integers(2, 12))
    y = rng.uniform(0, 4) * x + rng.standard_t(2, len(x)).clip(-12, 12)
    ours, theirs = [
        (priors.StudentT(5, 0, 1), stats.t(5)),
        (priors.Laplace(0, 1), stats.laplace()),
    ][rng.integers(2)]

    def log_likelihood(coef: np.ndarray, noise_sd: np.ndarray) -> np.ndarray:
        squares = ((y - coef[:, :1] - coef[:, 1:] * x) ** 2).sum(axis=1)
        return -len(x) * np.log(noise_sd) - squares / (2 * noise_sd**2)

    noise = priors.Gamma(2, 1)
    model = models.LinearRegression("y ~ x", coef=ours, intercept=ours, noise_sd=noise)
    prior = {"coef": (theirs, (2,)), "noise_sd": (stats.gamma(2), ())}
    return sampled_problem(model, {"x": x, "y": y}, Target(prior, log_likelihood))


def sparse_counts(rng: np.random.Generator) -> Problem:
    x = rng.normal(size=rng.integers(2, 25))
    y, prior = rng.poisson(np.exp(x + rng.uniform(-3, 1))), priors.StudentT(5, 0, 2)

    def log_likelihood(coef: np.ndarray) -> np.ndarray:
        log_rates = coef[:, :1] + coef[:, 1:] * x
        return (y * log_rates - np.exp(log_rates)).sum(axis=1)

    model = models.PoissonRegression("y ~ x", coef=prior, intercept=prior)
    target = Target({"coef": (stats.t(5, 0, 2), (2,))}, log_likelihood)
    return sampled_problem(model, {"x": x, "y": y}, target)


def signal_or_noise(rng: np.random.Generator) -> Problem:
    """A Gaussian process on so few rows that a wiggle and noise are both plausible."""
    x = rng.uniform(0, 10, rng.integers(5, 16))
    y = np.sin(rng.uniform(0.5, 3) * x) + rng.normal(0, rng.uniform(0.1, 0.8), len(x))

    def log_likelihood(**values: np.ndarray) -> np.ndarray:
        ell, a, sd = (values[name][:, None, None] for name in prior)
        noise = np.maximum(sd, 1e-6 * a) ** 2  # less would be lost in rounding
        cov = a**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * ell**2)) + noise * np.eye(len(x))
        return -(np.linalg.solve(cov, y) @ y + np.linalg.slogdet(cov).logabsdet) / 2

    prior = {
        "lengthscale": (stats.lognorm(0.7), ()),
        "amplitude": (stats.halfnorm(), ()),
        "noise_sd": (stats.expon(0, 0.5), ()),
    }
    kernel = kernels.RBF(priors.LogNormal(0, 0.7), priors.HalfNormal(1))
    model = models.GaussianProcess("y ~ x", kernel=kernel, noise_sd=priors.Exponential(2), mean=0.0)
    return sampled_problem(model, {"x": x, "y": y}, Target(prior, log_likelihood), points=15_000)
