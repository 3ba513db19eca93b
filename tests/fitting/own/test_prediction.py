"""Predictions of your own PyMC model. With b ~ N(0, 1) and y ~ N(b·x, 1), b has a closed form."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po

X = np.array([-1.0, 0.0, 1.0, 2.0])
Y = np.array([-0.5, 0.3, 1.4, 1.8])
NEW = np.array([0.5, 3.0])
ROWS = {"row": list("abcd")}
slow = pytest.mark.slow
# Few draws make the checks noisy. These tests compare with the draws themselves.
pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")


def quick(model):
    return po.fit(model, method="laplace", seed=1, draws=200)


@pytest.fixture(scope="module")
def line():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", X), observed=Y)
    return po.fit(model, method="laplace", seed=1)


@pytest.fixture(scope="module")
def groups():
    with pm.Model(coords=ROWS | {"group": ["p", "q"]}) as model:
        level = pm.Normal("level", dims="group")[pm.Data("g", [0, 0, 1, 1], dims="row")]
        rate = pm.math.exp(level + pm.Data("x", X, dims="row"))
        pm.Poisson("y", rate, observed=pm.Data("counts", [0, 1, 3, 6], dims="row"), dims="row")
    return quick(model)


def test_a_prediction_equals_the_closed_form(line):
    variance, size = 1 / (1 + X @ X), 4000
    mean, mean_sd = NEW * variance * (X @ Y), NEW * np.sqrt(variance)
    sd, found = np.hypot(mean_sd, 1), line.predict({"x": NEW}, 0.8)
    assert list(found) == ["mean", "mean_sd", "sd", "lower", "upper"]
    assert_within_error(found["mean"], mean, mean_sd / np.sqrt(size))
    assert_within_error(found["mean_sd"], mean_sd, mean_sd / np.sqrt(2 * size))
    assert_within_error(found["sd"], sd, sd / np.sqrt(2 * size))
    for end, share in (("lower", 0.1), ("upper", 0.9)):
        assert_within_error(stats.norm.cdf(found[end], mean, sd), share, np.sqrt(0.09 / size))


def test_a_seed_gives_one_answer_from_a_dict_or_a_table(line):
    drawn = line.predictive_draws({"x": NEW}, 1)
    assert_array_equal(drawn, line.predictive_draws(pd.DataFrame({"x": NEW, "spare": "a"}), 1))
    assert (drawn != line.predictive_draws({"x": NEW}, 2)).all()


def test_rows_keep_their_labels_and_a_missing_input_blanks_its_row(groups):
    new = pd.DataFrame({"x": [0.0, np.nan, 1.0], "g": [1, 0, 0]}, index=[7, 8, 9])
    found, level = groups.predict(new), draws_of(groups, "level")
    assert_allclose(found["mean"][[7, 9]], np.exp(level[:, [1, 0]] + [0, 1]).mean(axis=0))
    assert found.loc[8].isna().all()
    assert (found[["lower", "upper"]].dropna() % 1 == 0).all(axis=None)
    named = groups.predict({"x": [0.0], "g": [1]}, coords={"row": ["z"]})
    assert list(named.index) == ["z"]


@pytest.mark.parametrize(
    ("new", "coords", "message"),
    [
        ({"z": [1.0]}, None, "'z'.*'g', 'x'"),
        (pd.DataFrame({"X": X, "g": 0}), None, "'X'"),
        ({}, None, "no new values"),
        ({"x": [1.0]}, None, "'g' too"),
        ({"x": NEW}, None, "'g' too"),
        ({"x": NEW, "g": [0]}, None, "same"),
        ({"x": NEW, "g": [0, 0.5]}, None, "whole"),
        ({"x": NEW, "g": [0, 2]}, None, "'g' into 'level' is out of range"),
        ({"x": NEW, "g": [0, -1]}, None, "'g' into 'level' is negative"),
        ({"x": ["a"]}, None, "numbers"),
        ({"x": [X]}, None, "axes"),
        ({"x": X}, {"rows": range(4)}, "no dim 'rows'"),
        ({"x": X}, {"group": list("pqr")}, "'level'"),
        ({"x": X}, {"group": list("qp")}, "'level'"),
    ],
)
def test_new_data_that_cannot_be_used_are_refused(groups, new, coords, message):
    with pytest.raises(po.InputError, match=message):
        groups.predict(new, coords=coords)


def test_a_parameter_for_each_row_is_not_drawn_from_its_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("latent", pm.Data("x", X)), observed=Y)
    fit = quick(model)
    for new, message in ((NEW, "resize the parameter 'latent'"), (X + 1, "prior of 'latent'")):
        with pytest.raises(po.InputError, match=message):
            fit.predict({"x": new})


def test_several_variables_are_drawn_together_and_stacked():
    with pm.Model("named") as model:
        y = pm.Normal("y", pm.Normal("b") * pm.Data("x", X), observed=Y)
        pm.MvNormal("z", pm.math.stack([y, -y], axis=1), np.eye(2), observed=np.c_[Y, -Y])
    fit = quick(model)
    y, z = fit.predictive_draws({"x": NEW}, 1).values()
    assert_average((y - draws_of(fit, "named::b")[:, None] * NEW) ** 2, 1)
    assert_average((z - np.stack([y, -y], axis=2)) ** 2, 1)
    found = fit.predict({"x": NEW})
    assert list(found.loc["named::z"].index) == [(0, 0), (0, 1), (1, 0), (1, 1)]


def with_named_axes(b):
    mean = pmd.as_xtensor(b, dims=()) * pmd.Data("x", X, dims="row")
    pmd.Normal("y", mean, observed=pmd.as_xtensor(Y, dims=("row",)), dims="row")


LIKELIHOODS = {
    "y is data": lambda b: pm.Normal("y", b * pm.Data("x", X), observed=pm.Data("seen", Y)),
    "only y has dims": lambda b: pm.Normal("y", b * pm.Data("x", X), observed=Y, dims="row"),
    "a shape": lambda b: pm.Normal("y", b * (x := pm.Data("x", X)), observed=Y, shape=x.shape),
    "y has a gap": lambda b: pm.Normal("y", b * pm.Data("x", X), observed=[0, np.nan, 1, 2]),
    "censored": lambda b: pm.Censored(
        "y", pm.Normal.dist(b * pm.Data("x", X)), -20, 20, observed=Y
    ),
    "custom": lambda b: pm.CustomDist(
        "y", b * pm.Data("x", X), dist=lambda mu, size: pm.Normal.dist(mu, size=size), observed=Y
    ),
    "pymc.dims": with_named_axes,
}


@slow
@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("likelihood", LIKELIHOODS.values(), ids=LIKELIHOODS)
def test_the_response_follows_the_length_of_the_new_data(likelihood):
    with pm.Model(coords=ROWS) as model:
        likelihood(pm.Normal("b"))
    fit = quick(model)
    for new in (NEW[:1], NEW, X + 1):
        noise = fit.predictive_draws({"x": new}, 1) - draws_of(fit, "b")[:, None] * new
        assert noise.shape == (200, len(new))
        assert_average(noise**2, 1)


def test_a_loaded_fit_says_that_it_has_no_graph(line, tmp_path):
    line.save(tmp_path / "fit.nc", keep_data=False)
    with pytest.raises(po.InputError, match="no graph"):
        po.load(tmp_path / "fit.nc").predict({"x": NEW})


def test_a_ready_made_model_takes_no_coords():
    fit = po.fit(po.models.LinearRegression("y ~ x"), {"x": X, "y": Y}, seed=1)
    for call in (fit.predict, fit.predictive_draws):
        with pytest.raises(po.InputError, match="coords="):
            call({"x": NEW}, coords={"row": [0, 1]})
