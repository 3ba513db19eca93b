"""Fit with the defaults and score held-out rows, beside scikit-learn's tuned counterpart.

Each case has a process of its own, so its peak memory is its own. Times are of the second fit,
when compiled code is cached, except in the largest cases.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn import datasets, gaussian_process, linear_model, metrics
from sklearn.kernel_approximation import Nystroem
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import posterity as po
from posterity import models, priors

HELD_OUT = 2000


class Race(NamedTuple):
    fit: po.Fit
    seconds: float
    peak_mb: float
    score: str
    peer: str
    peer_seconds: float
    peer_score: str


def timed(call: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def our_fit(model: Any, table: pd.DataFrame, seed: int, method: Any = "auto") -> tuple[Any, ...]:
    """With its seconds and the peak MB so far."""
    if len(table) < 50_000:
        po.fit(model, table, method, seed=seed)
    found = timed(po.fit, model, table, method, seed=seed)
    return *found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def frame(x: np.ndarray, **more: Any) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").assign(**more)


def classes(model: Any, split: list[np.ndarray], l1_ratio: float, seed: int) -> Race:
    x, new, y, truth = split
    fit, *cost = our_fit(model, frame(x, y=y), seed)
    chances = fit.predict(frame(new)).filter(regex=r"^p[_\[]")
    tuned = linear_model.LogisticRegressionCV(
        l1_ratios=(l1_ratio,),
        solver="liblinear" if l1_ratio else "lbfgs",
        scoring="neg_log_loss",
        max_iter=1000,
    )
    peer, seconds = timed(make_pipeline(StandardScaler(), tuned).fit, x, y)
    ours, theirs = (
        f"log loss {metrics.log_loss(truth, each):.3f}"
        for each in (chances, peer.predict_proba(new))
    )
    return Race(fit, *cost, ours, f"LogisticRegressionCV, L{2 - l1_ratio:g}", seconds, theirs)


def digits(seed: int) -> Race:
    split = train_test_split(*datasets.load_digits(return_X_y=True), random_state=seed)
    return classes(models.SoftmaxRegression("y ~ ."), split, 0, seed)


def wide_rows(seed: int) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(100 + HELD_OUT, 2000))
    y = rng.binomial(1, expit(x[:, :10] @ rng.choice([-2, 2], 10)))
    return [x[:100], x[100:], y[:100], y[100:]]


def wide(seed: int) -> Race:
    return classes(models.LogisticRegression("y ~ ."), wide_rows(seed), 0, seed)


def horseshoe(seed: int) -> Race:
    model = models.LogisticRegression("y ~ .", coef=priors.Horseshoe(expected=10))
    return classes(model, wide_rows(seed), 1, seed)


def surface(rows: int, inputs: int, seed: int) -> list[np.ndarray]:
    """Waves in random directions, with noise."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows + HELD_OUT, inputs))
    waves = np.sin(x @ rng.normal(0, 3 / inputs, (inputs, 6)) + rng.uniform(0, 7, 6))
    y = waves.sum(axis=1) + rng.normal(0, 0.3, len(x))
    return [x[:rows], x[rows:], y[:rows], y[rows:]]


def rmse(found: Any, truth: np.ndarray) -> str:
    return f"RMSE {metrics.root_mean_squared_error(truth, found):.3f}"


def against_exact(inputs: int, seed: int) -> Race:
    """The exact process is tuned on a fifth of the rows, and then conditioned on all."""
    x, new, y, truth = surface(5000, inputs, seed)
    fit, *cost = our_fit(models.GaussianProcess("y ~ ."), frame(x, y=y), seed)
    kernels, exact = gaussian_process.kernels, gaussian_process.GaussianProcessRegressor

    def tuned() -> Any:
        kernel = 1.0 * kernels.RBF(np.ones(inputs)) + kernels.WhiteKernel(0.1)
        return exact(exact(kernel).fit(x[:1000], y[:1000]).kernel_, optimizer=None).fit(x, y)

    (peer, seconds), found = timed(tuned), fit.predict(frame(new))
    ours, theirs = (
        f"log density {stats.norm.logpdf(truth, *each).mean():.3f}"
        for each in ((found["mean"], found["sd"]), peer.predict(new, return_std=True))
    )
    return Race(fit, *cost, ours, "GaussianProcessRegressor", seconds, theirs)


def against_nystroem(rows: int, seed: int) -> Race:
    x, new, y, truth = surface(rows, 8, seed)
    fit, *cost = our_fit(models.GaussianProcess("y ~ ."), frame(x, y=y), seed)

    def tuned() -> Any:
        centres = Nystroem(n_components=1000, random_state=seed)
        ridge = make_pipeline(centres, linear_model.Ridge(1e-3))
        search = GridSearchCV(ridge, {"nystroem__gamma": [0.01, 0.03, 0.1]}, cv=2)
        return search.fit(x[:10_000], y[:10_000]).best_estimator_.fit(x, y)

    (peer, seconds), found = timed(tuned), fit.predict(frame(new))
    covered = np.mean((found["lower"] < truth) & (truth < found["upper"]))
    ours = f"{rmse(found['mean'], truth)}, covers {covered:.1%}"
    return Race(fit, *cost, ours, "Nystroem, Ridge", seconds, rmse(peer.predict(new), truth))


def friedman(seed: int) -> Race:
    x, y = datasets.make_friedman1(300, noise=1.0, random_state=seed)
    new, truth = datasets.make_friedman1(HELD_OUT, random_state=seed + 1000)
    fit, *cost = our_fit(models.NeuralNetwork("y ~ ."), frame(x, y=y), seed)
    network = make_pipeline(StandardScaler(), MLPRegressor(solver="lbfgs", random_state=seed))
    grid = {"mlpregressor__alpha": [0.1, 1, 10], "mlpregressor__activation": ["relu", "tanh"]}
    peer, seconds = timed(GridSearchCV(network, grid, cv=3).fit, x, y)
    lower, upper = np.quantile(fit.mean_draws(frame(new)), [0.025, 0.975], axis=0)
    covered = np.mean((lower < truth) & (truth < upper))
    ours = f"{rmse(fit.predict(frame(new))['mean'], truth)}, the mean's band covers {covered:.1%}"
    return Race(fit, *cost, ours, "MLPRegressor", seconds, rmse(peer.predict(new), truth))


def clusters(x: np.ndarray, components: int, method: str, seed: int) -> Race:
    x, new = map(frame, train_test_split(x, test_size=0.2, random_state=seed))
    fit, *cost = our_fit(models.GaussianMixture(list(x), components), x, seed, method)
    starts = po.inference.EM.starts
    peer, seconds = timed(GaussianMixture(components, n_init=starts, random_state=seed).fit, x)
    ours, theirs = (
        f"log density {each:.3f}"
        for each in (fit.predict(new)["log_density"].mean(), peer.score(new))
    )
    return Race(fit, *cost, ours, f"GaussianMixture, {starts} starts", seconds, theirs)


def six_clusters(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return rng.normal(0, 2, (6, 5))[rng.integers(6, size=25_000)] + rng.normal(size=(25_000, 5))


CASES: dict[str, tuple[str, Callable[[int], Race]]] = {
    "digits": ("softmax, digits", digits),
    "wide": ("logistic, 100 × 2,000", wide),
    "horseshoe": ("the same, horseshoe", horseshoe),
    "gp1": ("Gaussian process, 5,000 × 1", lambda seed: against_exact(1, seed)),
    "gp3": ("Gaussian process, 5,000 × 3", lambda seed: against_exact(3, seed)),
    "gp8": ("Gaussian process, 100,000 × 8", lambda seed: against_nystroem(100_000, seed)),
    "friedman": ("network, Friedman 1, 300 rows", friedman),
    "wine": ("mixture, wine", lambda seed: clusters(datasets.load_wine().data, 3, "auto", seed)),
    "em": ("mixture, 20,000 × 5", lambda seed: clusters(six_clusters(seed), 6, "em", seed)),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.held_out", description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        title, case = CASES[options.cases[0]]
        with warnings.catch_warnings(action="ignore"):
            race = case(options.seed)
        cells = [title, race.fit.method, race.fit.ok, f"{race.seconds:.1f}", f"{race.peak_mb:,.0f}"]
        cells += [race.score, race.peer, f"{race.peer_seconds:.1f}", race.peer_score]
        print(f"| {' | '.join(map(str, cells))} |")
        return
    print("| work | method | `ok` | s | peak MB | held out | scikit-learn | its s | held out |")
    print("|---" * 9 + "|", flush=True)
    for name in options.cases or CASES:
        command = [sys.executable, "-m", "benchmarks.held_out", name, "--here"]
        subprocess.run([*command, "--seed", str(options.seed)], check=True)


if __name__ == "__main__":
    main()
