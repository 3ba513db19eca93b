"""No call replaces a table that it may have come from."""

import errno
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest

import posterity as po

TABLE = pd.DataFrame({"x": [1.0, 2, 3, 4], "mean": [1.0, 3, 2, 5]})


@pytest.fixture(scope="module")
def fit():
    return po.fit(po.models.LinearRegression("mean ~ x"), TABLE, seed=1, draws=8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    TABLE.to_parquet("parts/0.parquet")
    TABLE.to_csv("t.csv")
    TABLE.to_csv("data", encoding="utf-16")
    Path("titled.csv").write_text("Trial\n" + TABLE.to_csv())
    Path("link.nc").symlink_to("t.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("new", "path"),
    [
        (lambda: po.scan_table("t.csv"), "parts/../t.csv"),
        (lambda: po.scan_table("parts"), "parts/1.parquet"),
        (lambda: dd.read_parquet("parts"), "parts/0.parquet"),
        *((lambda: TABLE, name) for name in ("t.csv", "titled.csv", "data", "link.nc")),
    ],
)
def test_predictions_replace_no_input(fit, new, path):
    before = contents()
    with pytest.raises(po.InputError, match="overwrite an input"):
        fit.write_predictions(new(), path)
    assert contents() == before


@pytest.mark.parametrize("path", ["t.csv", "data", "parts/0.parquet", "link.nc"])
def test_a_fit_or_a_report_replaces_no_table(fit, path):
    before = contents()
    for write in (po.Fit.save, po.report):
        with pytest.raises(po.InputError, match="overwrite an input"):
            write(fit, path)
    assert contents() == before


@pytest.mark.parametrize("path", ["p.csv", "p.parquet", "empty"])
def test_predictions_replace_earlier_ones(fit, path):
    Path("empty").touch()
    fit.write_predictions(TABLE, path, mean_interval=True)
    fit.write_predictions(TABLE[:2], path)
    pd.testing.assert_frame_equal(po.read_table(path), fit.predict(TABLE[:2]))


def test_a_fit_replaces_an_earlier_one_of_any_name(fit):
    fit.save("model")
    fit.save("model", keep_data=False)
    assert "observed_data" not in po.load("model").idata


@pytest.mark.parametrize("path", ["p.xlsx", "p.csv.gz"])
def test_csv_is_not_written_under_another_formats_name(fit, path):
    with pytest.raises(po.InputError, match=r"Use \.csv or \.parquet"):
        fit.write_predictions(TABLE, path)


def test_a_file_that_windows_holds_open_stays_whole(fit, monkeypatch):
    def deny(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    fit.save("fit.nc")
    before = contents()
    monkeypatch.setattr(Path, "replace", deny)
    with pytest.raises(po.InputError, match="has it open"):
        fit.save("fit.nc", keep_data=False)
    assert contents() == before
