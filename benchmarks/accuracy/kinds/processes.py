"""Gaussian processes whose function cannot be integrated out, or that posterity approximates."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import stats

import posterity as po
from benchmarks.accuracy.kinds.dependence import Study, levels
from benchmarks.accuracy.problem import Problem, expected_responses
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.target import Integrated, Target
from benchmarks.accuracy.references.terms import Term
from posterity import kernels, models, priors

_PRIOR = {"lengthscale": stats.gamma(6, scale=1 / 4), "amplitude": stats.halfnorm()}
_OURS = priors.Gamma(6, 4), priors.HalfNormal(1)
_ROUGH_SHARE = 0.1  # these are dear


def _kernel(rng: np.random.Generator) -> tuple[Any, Callable[[np.ndarray], np.ndarray]]:
    """With its correlation, by the distance in lengthscales."""
    if rng.random() < 0.5:
        return kernels.RBF(*_OURS), lambda r: np.exp(-(r**2) / 2)
    return kernels.Matern52(
        *_OURS
    ), lambda r: (1 + 5**0.5 * r + 5 / 3 * r**2) * np.exp(-(5**0.5) * r)


def latent_process(rng: np.random.Generator) -> Problem:
    """`gp(x)` for counts or labels, at a few distinct inputs."""
    count, (kernel, correlation) = rng.integers(6, 10), _kernel(rng)
    x, (codes, *matrices) = np.sort(rng.uniform(0, 10, count)), levels(count, rng)

    def root(lengthscale: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
        matrix = np.nan_to_num(correlation(np.abs(x[:, None] - x) / lengthscale))
        return amplitude * np.linalg.cholesky(matrix + 1e-8 * np.eye(count))

    term = Term(_PRIOR, root, *matrices)
    return Study("y ~ gp(x)", {"x": x[codes]}, term, {"kernel": kernel}).discrete(rng)


def large_process(rng: np.random.Generator) -> Problem:
    """A smooth function gets inducing points, and a rough one nearest neighbours."""
    return _rough(rng) if rng.random() < _ROUGH_SHARE else _smooth(rng)


def _parts(kernel: Any, table: dict[str, Any], log_likelihood: Any) -> tuple[Any, Target]:
    formula = "y ~ " + " + ".join(name for name in table if name != "y")
    model = models.GaussianProcess(formula, kernel=kernel, noise_sd=priors.Exponential(1), mean=0.0)
    prior = {name: (each, ()) for name, each in (_PRIOR | {"noise_sd": stats.expon()}).items()}
    return partial(po.fit, model, table), Target(prior, log_likelihood)


def _smooth(rng: np.random.Generator) -> Problem:
    """The rows share 100 inputs, so the reference needs only each input's average."""
    (kernel, correlation), inputs = _kernel(rng), rng.uniform(0, 10, 100)
    new, true_lengthscale = np.array([0.5, 5, 9, 11]), rng.uniform(0.7, 2)
    distances = np.abs(inputs[:, None] - inputs)
    f = rng.multivariate_normal(0 * inputs, correlation(distances / true_lengthscale))
    codes = np.append(np.arange(100), rng.integers(100, size=rng.integers(1000, 1500)))
    y, counts = rng.normal(f[codes], rng.uniform(0.3, 1.5)), np.bincount(codes)
    averages, roots = np.bincount(codes, y) / counts, np.sqrt(counts)
    within, spare = ((y - averages[codes]) ** 2).sum(), len(y) - len(inputs)

    @cache
    def spectrum(lengthscale: float) -> np.ndarray:
        """Along each eigenvector: the variance, the data, and the covariances with `new`."""
        values, vectors = np.linalg.eigh(
            correlation(distances / lengthscale) * np.outer(roots, roots)
        )
        others = np.vstack([averages, correlation(np.abs(new[:, None] - inputs) / lengthscale)])
        return np.vstack([values.clip(0), others * roots @ vectors])

    def log_likelihood(
        lengthscale: np.ndarray, amplitude: np.ndarray, noise_sd: np.ndarray
    ) -> Integrated:
        value = -spare * np.log(noise_sd) - within / noise_sd**2 / 2
        means, variances = np.zeros((2, len(value), len(new)))
        for each in np.unique(lengthscale):
            at, (values, data, *cross) = lengthscale == each, spectrum(each)
            signal = amplitude[at, None] ** 2
            precisions = 1 / (signal * values + noise_sd[at, None] ** 2)
            value[at] += (np.log(precisions).sum(axis=1) - precisions @ data**2) / 2
            means[at] = signal * (precisions @ (cross * data).T)
            variances[at] = signal - signal**2 * (precisions @ np.square(cross).T)
        return Integrated(value, {"prediction": means}, {"prediction": variances})

    fit, target = _parts(kernel, {"x": inputs[codes], "y": y}, log_likelihood)
    noise = np.sqrt(within / spare) * np.exp(np.linspace(-6, 6, 21) / np.sqrt(2 * spare))
    axes = np.geomspace(0.2, 15, 71), np.geomspace(0.05, 6, 41), noise
    return Problem(
        fit, lambda _: on_grid(target, *axes), target, partial(expected_responses, {"x": new})
    )


def _rough(rng: np.random.Generator) -> Problem:
    """A Matérn 3/2 and its slope are a Markov process, so a Kalman filter gives the answer."""
    gaps, ahead = rng.exponential(0.5, rng.integers(1020, 1100)), 0.3
    waves = np.outer(gaps.cumsum(), rng.standard_t(3, 300) / rng.uniform(0.7, 1.5))
    y = rng.normal(np.cos(waves + rng.uniform(0, 2 * np.pi, 300)).sum(axis=1) / 150**0.5, 0.3)

    def log_likelihood(
        lengthscale: np.ndarray, amplitude: np.ndarray, noise_sd: np.ndarray
    ) -> Integrated:
        signal, noise, rate = amplitude**2, noise_sd**2, 3**0.5 / lengthscale
        # The state's mean is (f, g), and its covariance is the prior's less [[a, b], [b, c]].
        value, f, g, a, b, c = np.zeros((6, len(signal)))
        for seen, gap in zip(y, [*gaps[1:], ahead], strict=True):
            own, miss = signal - a, seen - f
            value -= (np.log(total := own + noise) + miss**2 / total) / 2
            f, g = f + own * miss / total, g - b * miss / total
            a, b, c = a + own**2 / total, b - own * b / total, c + b**2 / total
            p = np.exp(-rate * gap)
            q = p * rate * gap
            up, down = p + q, p - q  # it moves by [[up, q], [−q, down]]
            f, g = up * f + q * g, down * g - q * f
            left, right = up * a + q * b, up * b + q * c
            c = q * (q * a - 2 * down * b) + down**2 * c
            a, b = up * left + q * right, down * right - q * left
        return Integrated(value, {"prediction": f}, {"prediction": signal - a})

    fit, target = _parts(kernels.Matern32(*_OURS), {"x": gaps.cumsum(), "y": y}, log_likelihood)
    reference = partial(by_importance, target, points=6000)
    return Problem(fit, reference, target, partial(expected_responses, {"x": [gaps.sum() + ahead]}))
