import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import families, models, priors
from posterity.cli.settings import build_model
from posterity.models.regression.predictor import Predictor

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(50, 2, 30), "y": RNG.integers(0, 2, 30), "w": [1, 2, 5] * 10})
CENTRED = priors.CentredNormal(1, 0.2)


def posterior_mean(table, centre):
    """Of y ~ N(a + b·(x − centre), 1), with a ~ N(1, 0.2²) and b ~ N(0, 1)."""
    x = np.column_stack([np.ones(len(table)), table["x"] - centre])
    weighted = x.T * table["w"].to_numpy()
    a, b = np.linalg.solve(weighted @ x + np.diag([25, 1]), weighted @ table["y"] + [25, 0])
    return a - b * centre, b


def test_the_centre_is_the_weighted_mean_of_the_fitted_rows(tmp_path):
    model = models.LinearRegression(
        "y ~ x", intercept=CENTRED, coef=priors.Normal(0, 1), noise_sd=1, weights="w"
    )
    centre, new = np.average(TABLE["x"], weights=TABLE["w"]), TABLE.assign(x=TABLE["x"] + 9)
    TABLE.to_csv(tmp_path / "t.csv", index=False)
    fit = po.fit(model, po.scan_table(tmp_path / "t.csv"))
    assert_allclose(fit.summary()["mean"], posterior_mean(TABLE, centre))
    fit.save(tmp_path / "fit.nc")
    updated = po.load(tmp_path / "fit.nc").update(new)
    assert_allclose(
        updated.summary()["mean"], posterior_mean(pd.concat([TABLE, new]), centre + 4.5)
    )


@pytest.mark.parametrize(
    "made",
    [
        lambda f, prior: models.LogisticRegression(f"y ~ {f}", intercept=prior),
        lambda f, prior: models.SoftmaxRegression(f"w ~ {f}", intercept=prior, baseline=2),
        lambda f, prior: models.Regression(
            "y ~ 1", family=families.Gaussian(noise_sd=Predictor(f"~ {f}", intercept=prior))
        ),
    ],
    ids=["logistic", "softmax", "a parameter's formula"],
)
def test_it_is_a_normal_prior_after_centring_by_hand(made):
    found = po.fit(made("x", CENTRED), TABLE, "map").predict(TABLE)
    expected = po.fit(made("center(x)", priors.Normal(1, 0.2)), TABLE, "map").predict(TABLE)
    assert_allclose(found, expected, atol=1e-5)


def test_the_command_line_takes_it_with_a_baseline_class():
    found = build_model(
        "softmax", "y ~ x", [], {"intercept": "CentredNormal(1, 0.2)"}, ["baseline=very good"]
    )
    assert found == models.SoftmaxRegression("y ~ x", intercept=CENTRED, baseline="very good")
