"""A saved fit comes back whole, or is refused."""

import errno
import os
import zlib

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import posterity as po
from posterity.models import LinearRegression

X = np.linspace(1, 5, 24)
TABLE = pd.DataFrame({"x": X, "g": ["a", "b"] * 12, "y": 2 * X + np.sin(40 * X)})
MODEL = LinearRegression("y ~ center(x) + g")


@pytest.fixture(scope="module")
def fit():
    return po.fit(MODEL, TABLE, seed=1, draws=8)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def write_sealed(tree, path):
    content = bytes(tree.to_netcdf(engine="h5netcdf"))
    path.write_bytes(content + b"posterity crc32 %08x" % zlib.crc32(content))


def assert_survives_two_saves(fit, table, path):
    loaded = fit
    for _ in range(2):
        loaded.save(path)
        loaded = po.load(path)
    assert (str(loaded), loaded.checks, loaded.model) == (str(fit), fit.checks, fit.model)
    assert_frame_equal(loaded.summary(), fit.summary())
    assert_frame_equal(loaded.predict(table), fit.predict(table))
    xr.testing.assert_equal(loaded.idata, fit.idata)


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
@pytest.mark.parametrize("method", ["exact", "nuts", "importance", "laplace", "advi", "map"])
def test_every_method_survives_saving(method, tmp_path):
    fit = po.fit(MODEL, TABLE, method, seed=1, draws=200)
    assert_survives_two_saves(fit, TABLE, tmp_path / "fit.nc")


def test_odd_column_names_survive_saving(tmp_path):
    names = ["dose (mg/kg)", "C", "noise_sd", "chain", "größe"]
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(20, 6)), columns=[*names, "draw"])
    model = LinearRegression("draw ~ `dose (mg/kg)` + C + noise_sd + chain + größe")
    fit = po.fit(model, table, draws=8)
    assert "coef[größe]" in fit.summary().index
    assert_survives_two_saves(fit, table, tmp_path / "größe [1].nc")


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-01-01", periods=24, tz="Europe/Paris"),
        pd.MultiIndex.from_arrays([[1, 2] * 12, ["a", None, "c"] * 8], names=["x", "x"]),
        pd.Index([1, "a", (2, 3), None] * 6),
        pd.Index([None] * 24),
        pd.TimedeltaIndex([pd.NaT, *range(23)]),
    ],
)
def test_dates_truths_and_odd_indexes_survive_saving(index, tmp_path):
    when = pd.date_range("2020-01-01", periods=24, freq="37h", tz="UTC")
    table = TABLE.assign(when=when, flag=X > 2, day=when.date[[0, 5, 9] * 8]).set_axis(index)
    fit = po.fit(LinearRegression("y ~ when + flag + C(day)"), table, draws=8)
    assert_survives_two_saves(fit, table, tmp_path / "fit.nc")


def test_a_fit_without_rows_predicts_and_asks_for_them_when_it_must(fit, path):
    fit.save(path, keep_data=False)
    loaded = po.load(path)
    assert TABLE["y"].to_numpy()[3].tobytes() not in path.read_bytes()
    assert_frame_equal(loaded.predict(TABLE), fit.predict(TABLE))
    with pytest.raises(po.InputError, match="data="):
        loaded.to_idata(log_likelihood=True)
    xr.testing.assert_equal(loaded.to_idata(data=TABLE), fit.idata)


def test_rows_given_back_lose_what_the_fit_did_not_use(fit, path):
    dropped = pd.DataFrame({"x": [1.0], "g": ["only here"], "y": [np.nan]})
    table = pd.concat([TABLE[::-1], dropped]).assign(patient="confidential")
    po.load(path, data=table).save(path)
    assert b"confidential" not in path.read_bytes()
    assert_allclose(po.load(path).idata.observed_data["y"], TABLE["y"][::-1])


@pytest.mark.parametrize("other", [TABLE[1:], TABLE.assign(y=TABLE["y"].to_numpy()[::-1])])
def test_other_rows_are_refused(path, other):
    with pytest.raises(po.InputError, match="24 rows that were fitted"):
        po.load(path, data=other)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(path, share):
    os.truncate(path, int(share * path.stat().st_size))
    with pytest.raises(po.InputError, match="truncated"):
        po.load(path)


def test_one_changed_digit_or_draw_is_noticed(fit, path):
    whole = path.read_bytes()
    draw = fit.idata.posterior["coef"].to_numpy()[0, 0, 0].tobytes()
    for old, new in [(b'"seed": 1', b'"seed": 2'), (draw, bytes(8)), (whole[-24:], bytes(24))]:
        assert old in whole
        path.write_bytes(whole.replace(old, new))
        with pytest.raises(po.InputError, match="damaged"):
            po.load(path)


def test_missing_foreign_and_newer_files_are_told_apart(fit, path):
    with pytest.raises(po.InputError, match="no file"):
        po.load(path.with_name("other.nc"))
    tree = xr.load_datatree(path, engine="h5netcdf")
    tree["posterity"].attrs["format_version"] = 2
    write_sealed(tree, path)
    with pytest.raises(po.InputError, match="Upgrade posterity"):
        po.load(path)
    fit.idata.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(po.InputError, match="not saved by posterity"):
        po.load(path)


def test_an_edited_formula_is_refused_even_with_a_right_checksum(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    tree = xr.load_datatree(path, engine="h5netcdf")
    own = tree["posterity"].attrs
    own["record"] = own["record"].replace('"center(x)"', "\"open('made', 'w')\"")
    write_sealed(tree, path)
    with pytest.raises(po.InputError, match="may not call 'open'"):
        po.load(path)
    assert not path.with_name("made").exists()


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space"), po.InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_save_leaves_the_earlier_file_whole(fit, path, monkeypatch, failure, raised):
    def fail(_):
        raise failure

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        fit.save(path, keep_data=False)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_saving_again_keeps_links_and_permissions(fit, path):
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    fit.save(link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "plain file"), ("no/fit.nc", "folder"), ("x" * 300, "too long")]
)
def test_an_impossible_destination_is_refused(fit, tmp_path, name, cause):
    with pytest.raises(po.InputError, match=cause):
        fit.save(tmp_path / name)
