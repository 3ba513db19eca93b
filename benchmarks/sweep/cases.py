"""Every model, family and term, and one table that suits them all."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from posterity import families as f
from posterity import models as m
from posterity import priors

INPUTS, COLUMNS, AREAS = "a + b + arm", ["u", "v", "a"], 50
RING = {"area": {k: [(k + 1) % AREAS] for k in range(AREAS)}}


class Case(NamedTuple):
    model: Any
    rows: int = 500


def table(rows: int) -> pd.DataFrame:
    """`g` has ten rows in each level, so its levels grow with the table."""
    rng, at = np.random.default_rng(rows), np.arange(rows)
    a, b, noise = rng.normal(size=(3, rows))
    arm, g = rng.integers(3, size=rows), at // 10
    eta = 0.6 * a + 0.4 * np.sin(2 * b) + 0.3 * arm + rng.normal(0, 0.5, g[-1] + 1)[g]
    chance, amount = special.expit(eta), rng.gamma(3, np.exp(eta) / 3)
    columns = {
        "a": a,
        "b": b,
        "arm": np.array(["p", "q", "r"])[arm],
        "g": g,
        "t": at,
        "visit": at % 10,
        "area": at % AREAS,
        "u": a + 4 * arm,
        "v": b + 0.5 * a + 0.5 * noise,
        "y": eta + noise,
        "yes": rng.random(rows) < chance,
        "count": rng.poisson(rng.gamma(5, np.exp(eta) / 5)),
        "hits": rng.binomial(12, chance),
        "amount": amount,
        "spent": amount * (noise > -0.5),
        "seen": rng.random(rows) < 0.7,
        "share": rng.beta(9 * chance, 9 - 9 * chance).clip(1e-6, 1 - 1e-6),
        "rating": np.digitize(eta + rng.logistic(size=rows), [-1, 0, 1, 2]),
        "kind": (np.outer(eta, [1, -1, 0.5, 0]) + rng.gumbel(size=(rows, 4))).argmax(axis=1),
    }
    return pd.DataFrame(columns)


_FAMILIES: dict[str, tuple[str, Any]] = {
    "gaussian": ("y", "gaussian"),
    "student-t": ("y", "student-t"),
    "bernoulli": ("yes", "bernoulli"),
    "binomial": ("hits", f.Binomial(12)),
    "beta-binomial": ("hits", f.BetaBinomial(12)),
    "poisson": ("count", "poisson"),
    "negative-binomial": ("count", "negative-binomial"),
    "zero-inflated": ("count", "zero-inflated-poisson"),
    "hurdle-counts": ("count", f.NegativeBinomial(hurdle=True)),
    "hurdle-gamma": ("spent", f.Gamma(hurdle=True)),
    "gamma": ("amount", "gamma"),
    "beta": ("share", "beta"),
    "lognormal": ("amount", f.LogNormal(event="seen")),
    "weibull": ("amount", f.Weibull(event="seen")),
    "cox": ("amount", f.Cox(event="seen")),
    "ordinal": ("rating", "ordinal"),
    "categorical": ("kind", "categorical"),
}
_TERMS = {
    "slopes": "(a | g)",
    "crossed": "(1 | g) + (1 | area)",
    "smooth": "s(u)",
    "surface": "s(u, v)",
    "ar1": "ar1(t)",
    "rw": "rw(visit | g)",
    "gp": "gp(u)",
}
_NOISES = {
    "noise-formula": f.Gaussian("~ a"),
    "noise-ar1": f.Gaussian(correlation="ar1(visit | g)"),
    "noise-unstructured": f.Gaussian(correlation="unstructured(visit | g)"),
    "censored": f.Gaussian(lower=-1),
}
CASES = {
    **{n: Case(m.Regression(f"{y} ~ {INPUTS}", each)) for n, (y, each) in _FAMILIES.items()},
    **{
        f"{name}+groups": Case(m.Regression(f"{y} ~ {INPUTS} + (1 | g)", each))
        for name, (y, each) in _FAMILIES.items()
    },
    **{name: Case(m.Regression(f"y ~ {INPUTS} + {term}")) for name, term in _TERMS.items()},
    **{
        f"poisson+{name}": Case(m.Regression(f"count ~ {INPUTS} + {term}", "poisson"))
        for name, term in _TERMS.items()
    },
    **{name: Case(m.Regression(f"y ~ {INPUTS}", each)) for name, each in _NOISES.items()},
    "bym2": Case(m.Regression(f"count ~ {INPUTS} + bym2(area)", "poisson", neighbours=RING)),
    "horseshoe": Case(m.Regression(f"y ~ ({INPUTS})**2", coef=priors.Horseshoe(2))),
    "process": Case(m.GaussianProcess("y ~ a + b"), 150),
    "process-classifier": Case(m.GaussianProcess("yes ~ a + b", "bernoulli"), 150),
    "network": Case(m.NeuralNetwork("y ~ a + b"), 200),
    "naive-bayes": Case(m.NaiveBayes(f"kind ~ {INPUTS}")),
    "gaussian-bayes": Case(m.GaussianBayes("kind ~ a + b")),
    "least-squares": Case(m.LeastSquares(f"y ~ {INPUTS}")),
    "ridge": Case(m.Ridge(f"y ~ {INPUTS}")),
    "lasso": Case(m.Lasso(f"y ~ {INPUTS}")),
    "best-subset": Case(m.BestSubset(f"y ~ {INPUTS}")),
    "support-vector": Case(m.SupportVectorRegression("y ~ a + b"), 200),
    "mixture": Case(m.GaussianMixture(COLUMNS, 3)),
    "pca": Case(m.PCA(COLUMNS)),
    "probabilistic-pca": Case(m.ProbabilisticPCA(COLUMNS)),
    "autoencoder": Case(m.Autoencoder(COLUMNS), 200),
}
