"""A refusal comes at once, and names the cure or says that there is none."""

import pickle

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import posterity as po
from posterity import models

TABLE = pd.DataFrame({"x": [1.0, 2, 3, 4, 5, 6], "g": list("abc") * 2, "y": [1, 3, 2, 5, 4, 7]})


@pytest.mark.parametrize(
    ("formula", "cure"),
    [
        ("y ~ strata(g)", r"Cox\(strata="),
        ("y ~ mi(x)", "impute it first"),
        ("y | trials(x) ~ g", r"Binomial\(trials="),
        ("y ~ (1 | p | g)", "one bar"),
        ("y ~ poly(x, 2, raw=TRUE)", "write True"),
        ("y ~ splines::ns(x, 2)", "no package"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        *((f"y ~ {name}(x)", r"'\. The allowed .* as a column") for name in ("lag", "logit", "sd")),
    ],
)
def test_a_formula_from_r(formula, cure):
    with pytest.raises(po.InputError, match=cure):
        po.fit(models.Regression(formula), TABLE)


@pytest.mark.parametrize(
    ("family", "cure"),
    [
        ("truncated-gaussian", "Only counts are truncated"),
        ("hurdle_negbinomial", "start with 'hurdle-'"),
        ("nbinom1", 'variance="linear"'),
        ("zero_one_inflated_beta", "hurdle=True, ones=True"),
        ("zero-inflated-binomial", "Only the Poisson"),
        ("zero_inflated_poisson", "Did you mean 'zero-inflated-poisson'"),
        ("normal", "Use 'gaussian'"),
        ("poison", "Did you mean 'poisson'"),
        *((name, r"'\.$") for name in ("skew_normal", "inverse.gaussian")),
    ],
)
def test_a_family_from_r(family, cure):
    with pytest.raises(po.InputError, match=cure):
        models.Regression("y ~ x", family=family)


def test_a_classifier_without_group_terms_names_the_model_with_them():
    with pytest.raises(po.InputError, match=r"models\.Regression does"):
        po.fit(models.NaiveBayes("g ~ x + (1 | y)"), TABLE)


@pytest.mark.parametrize("sign", ["/", ":", " %in% "])
def test_deep_nesting_is_refused(sign):
    table = pd.DataFrame(np.eye(2, 3001)).add_prefix("a")
    with pytest.raises(po.InputError, match="limit of 30 columns"):
        po.fit(models.Regression(f"a0 ~ (1 | {sign.join(table.columns[1:])})"), table)


@pytest.mark.parametrize("name", ["draw", "chain"])
def test_a_variable_that_arviz_cannot_hold_is_refused_before_the_fit(name):
    with pm.Model() as model:
        pm.Normal(name)
    with pytest.raises(po.InputError, match=f"'{name}'.*Rename"):
        po.fit(model)


def test_leave_one_out_past_the_size_of_idata_names_the_cure():
    fit = po.fit(models.LinearRegression("y ~ x"), pd.concat([TABLE] * 1100), seed=1)
    tree = pickle.loads(pickle.dumps(fit.idata.copy()))
    with pytest.raises(po.InputError, match=r"to_idata\(log_likelihood=True\)"):
        az.loo(tree)
    assert az.summary(tree).index[0] == "coef[Intercept]"
