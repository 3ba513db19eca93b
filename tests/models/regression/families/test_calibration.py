"""Simulation-based calibration of every family, under mild priors."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity import families as f
from posterity import priors as p
from posterity.models import Regression

pytestmark = pytest.mark.slow

ROWS = np.arange(60)
# The responses only have to be possible, since each simulation replaces them.
TABLE = pd.DataFrame(
    {
        "x": np.linspace(-1.5, 1.5, 60),
        "z": np.cos(ROWS),
        "n": 3 + ROWS % 9,
        "sd": 0.5 + ROWS % 5 / 4,
        "amount": 0.1 + ROWS % 7 / 8,
        "count": ROWS % 4,
        "label": ROWS % 2,
        "visits": 1 + ROWS % 4,
    }
)
SD, SHAPE, SHARE = p.LogNormal(-0.3, 0.3), p.LogNormal(1, 0.5), p.Beta(3, 9)
FORMULA = f.Predictor("~ z", coef=p.Normal(0, 0.3), intercept=p.Normal(-0.5, 0.3))
CASES = {
    "gaussian": ("amount", f.Gaussian(SD)),
    "student-t": ("amount", f.StudentT(SD, p.LogNormal(1.5, 0.5))),
    "bernoulli-probit": ("label", f.Bernoulli(link="probit")),
    "binomial": ("count", f.Binomial("n")),
    "binomial-cloglog": ("count", f.Binomial("n", link="cloglog")),
    "poisson": ("count", f.Poisson()),
    "negative-binomial": ("count", f.NegativeBinomial(SHAPE)),
    "gamma": ("amount", f.Gamma(SHAPE)),
    "lognormal": ("amount", f.LogNormal(SD)),
    "weibull": ("amount", f.Weibull(SHAPE)),
    "cox": ("amount", f.Cox(baseline=p.Normal(0, 0.1))),
    "cox-late-entry": (
        "I(amount + sd)",
        f.Cox(entry="sd", strata="label", baseline=p.Normal(0, 0.1)),
    ),
    "beta": ("amount", f.Beta(p.LogNormal(2.5, 0.4))),
    "ordinal": ("count", f.Ordinal(p.Normal(0, 1.5))),
    "ordinal-probit": ("count", f.Ordinal(p.Normal(0, 1), link="probit")),
    "inflated-poisson": ("count", f.Poisson(zero_inflation=SHARE)),
    "inflated-negative-binomial": ("count", f.NegativeBinomial(SHAPE, zero_inflation=SHARE)),
    "hurdle-poisson": ("count", f.Poisson(hurdle=FORMULA)),
    "hurdle-negative-binomial": ("count", f.NegativeBinomial(SHAPE, hurdle=SHARE)),
    "hurdle-gamma": ("amount", f.Gamma(SHAPE, hurdle=FORMULA)),
    "hurdle-lognormal": ("amount", f.LogNormal(SD, hurdle=SHARE)),
    "beta-with-zeros-and-ones": ("amount", f.Beta(p.LogNormal(2.5, 0.4), hurdle=SHARE, ones=SHARE)),
    "truncated-poisson": ("visits", f.Poisson(truncated=True)),
    "linear-negative-binomial": ("count", f.NegativeBinomial(SHAPE, variance="linear")),
    "beta-binomial": ("count", f.BetaBinomial("n", p.LogNormal(1.5, 0.5))),
    "censored-gaussian": ("amount", f.Gaussian(SD, lower=-0.5, upper=1)),
    "censored-student-t": ("amount", f.StudentT(SD, p.LogNormal(1.5, 0.5), lower=-0.5, upper=1)),
    "censored-lognormal": ("amount", f.LogNormal(SD, lower=0.5)),
    "censored-weibull": ("amount", f.Weibull(SHAPE, lower=0.3, upper="sd")),
    "known-sd": ("amount", f.Gaussian(known_sd="sd")),
    "formula-for-the-sd": ("amount", f.Gaussian(FORMULA)),
    "formula-for-the-zeros": ("count", f.Poisson(zero_inflation=FORMULA)),
}


@pytest.mark.parametrize("case", CASES)
def test_ranks_of_the_truth_are_uniform(case):
    response, family = CASES[case]
    intercept = None if isinstance(family, f.Ordinal) else p.Normal(0.3, 0.5)
    model = Regression(f"{response} ~ x", family, coef=p.Normal(0, 0.5), intercept=intercept)
    found = po.calibrate(model, TABLE, simulations=100, seed=1, draws=1000)
    print(found)
    assert found.ok, found
