"""A fit holds a copy of what its model used, and passes on nothing else."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import estimators, inference, kernels, models, priors

X, NOISE = np.linspace(1, 5, 24), np.random.default_rng(0).normal(size=24)
TABLE = pd.DataFrame({"x": X, "g": ["a", "b"] * 12, "y": 2 * X + NOISE, "note": "secret"})
LINE = models.LinearRegression("y ~ x + g")
PROCESS = models.GaussianProcess("y ~ x", kernel=kernels.RBF(1, 1), noise_sd=1)
NUMBERS = 987_654_321_000 + np.arange(24)
ADDRESSES = pd.Index([f"secret{i}@example.org" for i in range(24)], name="secret name")


def passed_on(fit, folder):
    fit.save(folder / "fit.nc")
    return (folder / "fit.nc").read_bytes() + pickle.dumps(fit)


@pytest.mark.parametrize(
    "index", [ADDRESSES, pd.Index(NUMBERS), pd.MultiIndex.from_arrays([NUMBERS, ADDRESSES])]
)
def test_no_index_or_unused_cell_is_saved_or_pickled(index, tmp_path):
    unused_level = pd.Categorical(TABLE["g"], ["a", "b", "secret"])
    table = TABLE.assign(g=unused_level).set_axis(index)
    fit = po.fit(LINE, table, draws=8)
    content = passed_on(fit, tmp_path) + passed_on(fit.update(table), tmp_path)
    content += pickle.dumps(estimators.Regressor(LINE, draws=8).fit(table[["x", "g"]], table["y"]))
    assert b"secret" not in content
    assert NUMBERS[3].tobytes() not in content


def test_rows_keep_their_labels_in_memory_and_get_them_back(tmp_path):
    table = TABLE.set_axis(ADDRESSES)
    fit = po.fit(PROCESS, table, draws=8)
    assert b"secret" not in passed_on(fit, tmp_path)
    assert fit.leave_one_out().index.equals(ADDRESSES)
    assert po.load(tmp_path / "fit.nc").leave_one_out().index.tolist() == list(range(24))
    assert po.load(tmp_path / "fit.nc", data=table).leave_one_out().index.equals(ADDRESSES)


def test_row_numbers_survive_with_their_gaps(tmp_path):
    with pytest.warns(po.DataWarning, match="Dropped 1"):
        fit = po.fit(PROCESS, TABLE.assign(y=TABLE["y"].drop(2)), draws=8)
    fit.save(tmp_path / "fit.nc")
    for copy in (po.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert copy.leave_one_out().index.equals(TABLE.index.drop(2))


@pytest.mark.parametrize("model", [LINE, models.LogisticRegression("g ~ x")], ids=str)
def test_a_streamed_fit_passes_on_neither_its_path_nor_its_table(model, tmp_path):
    TABLE.to_csv(tmp_path / "secret.csv")
    for source in (po.scan_table(tmp_path / "secret.csv"), dd.from_pandas(TABLE, npartitions=1)):
        fit = po.fit(model, source, "map", seed=1)
        assert b"secret" not in passed_on(fit, tmp_path)
        assert pickle.loads(pickle.dumps(fit)).predict(TABLE).equals(fit.predict(TABLE))


def test_support_vectors_cannot_be_left_out(tmp_path):
    fit = po.fit(models.SupportVectorRegression("y ~ x", kernel="rbf"), TABLE)
    with pytest.raises(po.InputError, match="made of training rows"):
        fit.save(tmp_path / "fit.nc", keep_data=False)
    assert not list(tmp_path.iterdir())


def test_a_deterministic_for_each_row_cannot_be_left_out(tmp_path):
    with pm.Model() as model:
        mean = pm.Deterministic("mean", pm.Normal("slope") * X)
        pm.Normal("y", mean, 1, observed=TABLE["y"])
    with pytest.raises(po.InputError, match="'mean' has a value for each training row"):
        po.fit(model, method="map").save(tmp_path / "fit.nc", keep_data=False)


def test_the_loss_of_each_row_goes_with_the_rows(tmp_path):
    fit = po.fit(models.LeastSquares("y ~ x"), TABLE, inference.Bootstrap(5), seed=1)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    assert list(po.load(tmp_path / "fit.nc").records) == ["out_of_bag_error"]


@pytest.mark.parametrize(
    "wrapped", [lambda cells: pd.DataFrame(cells, copy=False), pl.DataFrame, pyarrow.table]
)
def test_a_fit_does_not_follow_the_arrays_behind_a_large_table(wrapped):
    x = np.resize([0.0, 1], 600_000)
    cells = {"x": x, "y": 1 + 2 * x}
    model = models.LinearRegression("y ~ x", coef=priors.Flat(), noise_sd=1)
    fit = po.fit(model, wrapped(cells), draws=8)
    for column in cells.values():
        column[:] = 100
    assert_allclose(fit.idata.observed_data["y"][:2], [1, 3])
