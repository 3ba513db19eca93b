"""A fit of your own PyMC model is a value, and your model is left as it was."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from tolerances import draws_of

import posterity as po

X = np.array([-1.0, 0.0, 1.0, 2.0])
Y = np.array([-0.5, 0.3, 1.4, 1.8])


def assert_log_likelihood(fit, tree):
    expected = stats.norm.logpdf(Y, draws_of(fit, "b")[:, None] * X)
    assert_allclose(tree.log_likelihood["y"].to_numpy().reshape(-1, 4), expected)
    assert_array_equal(tree.observed_data["y"], Y)


def test_no_later_edit_reaches_a_fit(tmp_path):
    y, offset, gain, sd = Y.copy(), np.zeros(4), pytensor.shared(1.0), pytensor.shared(1.0)
    with pm.Model(coords={"row": list("abcd")}) as model:
        mean = gain * pm.Normal("b", initval=0.5) * pm.Data("x", X, dims="row") + offset
        pm.CustomDist(
            "y",
            mean,
            logp=lambda value, mean: pm.logp(pm.Normal.dist(mean, sd), value),
            random=lambda mean, rng, size: rng.normal(mean, size=size),
            observed=y,
            dims="row",
        )
    fit = po.fit(model, method="laplace", seed=1, draws=100)

    def answers():
        return fit.predictive_draws({"x": X}, seed=1), po.check_posterior(fit, seed=1).table

    before = answers()
    y[:], offset[:] = 9, 9
    gain.set_value(3.0)
    sd.set_value(3.0)
    for edited in (model, fit.pymc_model):
        with edited:
            pm.set_data({"x": [5.0, 6.0]}, coords={"row": ["e", "f"]})
            pm.Normal("later", observed=1.0)
    fit.save(tmp_path / "fit.nc")
    for tree in (fit.idata, po.load(tmp_path / "fit.nc").idata):
        assert_log_likelihood(fit, tree)
        assert list(tree.observed_data.data_vars) == ["y"]
        assert list(tree.observed_data["row"]) == list("abcd")
    for old, new in zip(before, answers(), strict=True):
        assert_array_equal(old, new)


def test_no_call_alters_the_model():
    with pm.Model(coords={"row": list("abcd")}) as model:
        b = pm.Normal("b", initval=0.5)
        y = pm.Normal("y", b * pm.Data("x", X, dims="row"), observed=Y, dims="row")

    def state():
        generators = [each.owner.inputs[0].get_value().bit_generator.state for each in (b, y)]
        graph = pytensor.dprint(y, file="str")
        starts = dict(model.rvs_to_initial_values)
        return generators, graph, starts, dict(model.coords), list(model["x"].get_value())

    before = state()
    with model:
        fit = po.fit(method="laplace", seed=1, draws=100)
        fit.predict({"x": [1.0]}, coords={"row": ["z"]})
        po.check_prior(model, seed=1, draws=20)
        assert_log_likelihood(fit, fit.to_idata(predictive=True))
    assert state() == before


@pytest.mark.slow
@pytest.mark.parametrize(
    "start", [0.5, np.array(0.5), "prior", pytensor.shared(0.25) * 2], ids=repr
)
def test_every_call_takes_every_form_of_initial_value(start, tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", initval=start) * X, observed=Y)
        fit = po.fit(seed=1)
        assert po.verify(seed=1, engines={"laplace": "laplace"}).ok
        assert po.calibrate(model, method="laplace", simulations=20, seed=1, draws=200).ok
    fit.save(tmp_path / "fit.nc")
    assert_log_likelihood(fit, fit.idata)
    assert po.compare({"fit": fit, "saved": po.load(tmp_path / "fit.nc")})["elpd_diff"].eq(0).all()


def test_a_ready_made_model_stays_out_of_an_open_block():
    with pm.Model("outer") as outer:
        pm.Normal("y")
        fit = po.fit(po.models.LinearRegression("y ~ x"), {"x": X, "y": Y}, seed=1)
        assert [each.name for each in fit.pymc_model.observed_RVs] == ["y"]
        assert "coef" in fit.idata.posterior
        assert pm.modelcontext(None) is outer
    assert list(outer.named_vars) == ["outer::y"]
    assert not outer.coords


def test_a_nested_model_that_needs_its_parent_is_refused():
    with pm.Model():
        b = pm.Normal("b")
        with pm.Model("inner"), pytest.raises(po.InputError, match=r"'b'.*model\.root"):  # noqa: PT012
            pm.Normal("y", b + pm.Normal("c"), observed=1.0)
            po.fit()


def test_a_call_with_no_model_in_sight_is_refused():
    with pytest.raises(po.InputError, match="with model:"):
        po.fit()
