"""ArviZ works on every fit, and on its saved file."""

import copy
import pickle
import tracemalloc

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_average, assert_moments, assert_within_error, smallest_ess

import posterity as po
from posterity.priors import Flat

X = np.linspace(-1, 1, 30)
Y = 1 + 2 * X + np.sin(40 * X)
MODEL = po.models.LinearRegression("y ~ x", coef=Flat(), intercept=Flat(), noise_sd=1)


@pytest.fixture(scope="module", params=["exact", "nuts", "importance"])
def fit(request):
    return po.fit(MODEL, {"x": X, "y": Y}, request.param, seed=1)


@pytest.fixture(scope="module")
def own():
    """Each mean has two unit-variance observations, so it is N(their sum / 3, 1/3)."""
    days = pd.date_range("2024-01-01", periods=4, tz="UTC")
    months = pd.to_datetime(["2024-01", "2024-02"])
    with pm.Model(coords={"month": months, "day": days, "mixed": ["a", 1]}) as model:
        mean = pm.Normal("mean", 0, 1, dims="month")
        pm.Deterministic("twice", 2 * mean, dims="mixed")
        pm.Normal("y", mean[[0, 0, 1, 1]], 1, observed=[0.5, 1.0, 1.0, 2.0], dims="day")
    return po.fit(model, seed=1)


def test_arviz_summarises_and_plots_under_our_labels(fit):
    assert az.summary(fit.idata).index.tolist() == fit.summary().index.tolist()
    plt.switch_backend("agg")
    assert "coef" in az.plot_trace_dist(fit.idata).viz["plot"]
    plt.close("all")


def test_loo_equals_the_closed_form_of_leaving_each_row_out(fit):
    design = np.column_stack([np.ones(30), X])
    hat = design @ np.linalg.pinv(design)
    free = 1 - np.diag(hat)
    expected = stats.norm.logpdf((Y - hat @ Y) / free, scale=free**-0.5)
    # The estimate is minus the log of an average of 1/likelihood.
    inverse = np.exp(-fit.idata.log_likelihood["y"].to_numpy().reshape(-1, 30))
    error = inverse.std(axis=0) / inverse.mean(axis=0) / np.sqrt(min(smallest_ess(fit), 4000))
    assert_within_error(az.loo(fit.idata, pointwise=True).elpd_i, expected, error)


def test_to_idata_adds_what_is_asked_for(fit):
    tree = fit.to_idata(log_likelihood=False, predictive=True)
    assert "log_likelihood" not in tree.children
    coef = tree.posterior["coef"].to_numpy()
    noise = tree.posterior_predictive["y"].to_numpy() - coef[..., :1] - coef[..., 1:] * X
    assert_within_error(noise.var(), 1, np.sqrt(2 / noise.size))


def test_the_log_likelihood_takes_no_memory_until_it_is_read():
    x = np.linspace(-1, 1, 1000)
    fit, size = po.fit(MODEL, {"x": x, "y": np.sin(40 * x)}, seed=1), 4000 * 1000 * 8
    fit.to_idata()  # its imports take memory too
    tracemalloc.start()
    repr(fit.idata), az.summary(fit.idata, kind="stats")
    unread = tracemalloc.get_traced_memory()[1]
    fit.idata.log_likelihood["y"].to_numpy()
    read = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert unread < size / 4 < size < read


def test_the_observations_of_a_long_table_are_built_only_when_read():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50_000, 41))).add_prefix("x")
    fit = po.fit(po.models.LinearRegression("x0 ~ ."), table, seed=1)
    tracemalloc.start()
    observed = fit.idata.observed_data["y"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.to_numpy().nbytes / 4
    assert_allclose(observed, table["x0"])


@pytest.mark.parametrize(
    "use",
    [
        lambda tree, _: tree,
        lambda tree, _: copy.deepcopy(tree),
        lambda tree, _: pickle.loads(pickle.dumps(tree)),
        lambda tree, path: tree.to_netcdf(path, engine="h5netcdf") or az.from_netcdf(path).load(),
    ],
)
def test_an_unread_log_likelihood_can_be_copied_sliced_and_edited(fit, use, tmp_path):
    tree = use(fit.to_idata(), tmp_path / "tree.nc")
    coef, found = tree.posterior["coef"].to_numpy(), tree.log_likelihood["y"]
    expected = stats.norm.logpdf(Y, coef[..., :1] + coef[..., 1:] * X)
    assert_allclose(found.isel(chain=1, row=[7, 2]), expected[1][:, [7, 2]])
    found[0, 0, 0] = expected[0, 0, 0] = 0
    assert_allclose(found.stack(sample=("chain", "draw")).T, expected.reshape(-1, 30))


def test_arviz_opens_a_saved_fit(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    with az.from_netcdf(tmp_path / "fit.nc") as tree:
        pd.testing.assert_frame_equal(az.summary(tree), az.summary(fit.idata))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_your_own_model_keeps_its_dims_and_deterministics(own):
    assert_moments(own, "twice", [1, 2], np.sqrt(4 / 3))
    assert "twice[a]" in az.summary(own.idata).index
    later = own.idata.posterior["mean"].sel(month=pd.Timestamp("2024-02"))
    assert_allclose(own.idata.log_likelihood["y"][..., 3], stats.norm.logpdf(2, later))
    assert az.loo(own.idata).n_data_points == 4
    replicates = own.to_idata(predictive=True).posterior_predictive["y"]
    assert_average((replicates.isel(day=3) - later).to_numpy().ravel() ** 2, 1)
    with pytest.raises(po.InputError, match=r"no pm\.Data"):
        own.predict({"x": [1]})


def test_your_own_model_reloads_without_its_graph(own, tmp_path):
    path, loaded = tmp_path / "own.nc", own
    for _ in range(2):
        loaded.save(path)
        loaded = po.load(path)
    assert loaded.pymc_model is None
    assert str(loaded) == str(own)
    assert loaded.idata.posterior["mean"].equals(own.idata.posterior["mean"])
    assert_allclose(loaded.idata.log_likelihood["y"], own.idata.log_likelihood["y"])
    assert "log_likelihood" not in loaded.to_idata(log_likelihood=False).children
    loaded.save(path, keep_data=False)
    assert not {"observed_data", "log_likelihood"} & set(po.load(path).idata.children)


def test_a_dim_that_arviz_cannot_hold_is_refused_before_fitting():
    with pytest.raises(po.InputError, match="mg/kg"):
        po.fit(pm.Model(coords={"mg/kg": [1]}))
