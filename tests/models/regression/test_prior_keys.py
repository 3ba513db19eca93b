"""A prior's key may name an interaction's factors in any order."""

import numpy as np
import pytest

import posterity as po
from posterity.models import LinearRegression
from posterity.priors import Normal

RNG = np.random.default_rng(0)
TABLE = dict(zip(["y", "dose", "a:b"], RNG.normal(size=(3, 30)), strict=True))
TABLE["supp"] = ["u:v", "v:u", "none"] * 10
PRIOR = Normal(3, 7)


@pytest.mark.parametrize(
    ("formula", "key", "count"),
    [
        ("y ~ supp * dose", "dose:supp", 2),
        ("y ~ supp * dose", "dose : supp[T.v:u]", 1),
        ("y ~ supp * dose * `a:b`", "`a:b`:supp:dose", 2),
    ],
)
def test_factors_may_come_in_any_order(formula, key, count):
    priors = po.fit(LinearRegression(formula, coef={key: PRIOR}), TABLE).priors
    given = [name for name, prior in priors.items() if prior == PRIOR]
    assert len(given) == count
    assert all(factor.strip("` ") in name for name in given for factor in key.split(":"))


def test_two_priors_for_one_term_are_refused():
    coef = {"dose:supp": PRIOR, "supp:dose": Normal(0, 1)}
    with pytest.raises(po.InputError, match="two priors for supp:dose"):
        po.fit(LinearRegression("y ~ supp * dose", coef=coef), TABLE)
