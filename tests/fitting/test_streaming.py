"""A table read in blocks gives the fit of the same table in memory."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, priors
from posterity.tables.reading import files

ROWS = 7000  # four blocks


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_CELLS_PER_BLOCK", 1)


@pytest.fixture(scope="module")
def table():
    """The first block has neither the baseline level, nor the last class, nor the inputs' range."""
    rng = np.random.default_rng(0)
    a, b = np.sort(rng.uniform(1990, 2020, ROWS)), rng.normal(size=ROWS)
    g = np.where(np.arange(ROWS) < 6500, rng.choice(["m", "z"], ROWS), "first")
    y = 0.1 * a + b + (g == "z") + rng.normal(size=ROWS)
    kind = np.where(a > 2018, "late", np.where(b + rng.normal(size=ROWS) > 0, "up", "down"))
    frame = pd.DataFrame({"a": a, "b": b, "g": g, "y": y, "kind": kind, "up": kind == "up"})
    frame["w"] = rng.integers(1, 4, ROWS)
    frame.loc[[5, 4000], "b"] = np.nan
    return frame


@pytest.fixture(scope="module")
def folder(table, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    table.to_csv(folder / "all.csv", index=False)
    table.to_parquet(folder / "all.parquet")
    (folder / "parts").mkdir()
    for part, start in enumerate(range(0, ROWS, 3000)):
        order = table.columns[:: -1 if part else 1]
        table[start : start + 3000][order].to_parquet(folder / "parts" / f"{part}.parquet")
    return folder


def fitted(model, data, method="auto"):
    if model.inputs.gaps == "always":
        return po.fit(model, data, method, seed=1)
    with pytest.warns(po.DataWarning, match="Dropped 2 of 7,000"):
        return po.fit(model, data, method, seed=1)


def assert_same_fit(found, expected, new):
    assert (found.method, found.rows_used) == (expected.method, expected.rows_used)
    pd.testing.assert_frame_equal(found.summary(), expected.summary(), rtol=1e-8, atol=1e-10)
    pd.testing.assert_frame_equal(found.predict(new), expected.predict(new), rtol=1e-8, atol=1e-10)
    if expected.evidence:
        assert_allclose(found.evidence.log_value, expected.evidence.log_value, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (models.LinearRegression("y ~ a + b * g"), "auto"),
        (models.LinearRegression("scale(y) ~ poly(a, 5) + center(exp(scale(b)))"), "auto"),
        (models.LinearRegression("y ~ bs(a, df=6) + radial(b, centers=4) + C(w)"), "auto"),
        (models.LinearRegression("y ~ poly(a, b, degree=2) + I(g == 'first')"), "auto"),
        (models.LinearRegression("y ~ scale(a) + b", weights="w"), "auto"),
        (models.GaussianBayes("kind ~ a + b"), "auto"),
        (models.NaiveBayes("kind ~ a + b + g"), "auto"),
        (models.ProbabilisticPCA(["a", "b", "y"], components=1), "ml"),
        (models.PCA(["a", "b", "y"], components=2), "auto"),
        (models.Ridge("y ~ a + b + g", penalty=3), "auto"),
        (models.LogisticRegression("up ~ a + b + g"), "map"),
        (models.LogisticRegression("up ~ a + b", weights="w"), "laplace"),
        (models.LogisticRegression("up ~ b"), "auto"),
    ],
    ids=str,
)
def test_a_streamed_folder_gives_the_fit_in_memory(model, method, table, folder):
    streamed = fitted(model, po.scan_table(folder / "parts"), method)
    assert_same_fit(streamed, fitted(model, table, method), table[::500])


@pytest.mark.parametrize("name", ["all.csv", "all.parquet"])
def test_a_large_file_streams_by_itself_and_keeps_no_rows(name, table, folder, monkeypatch):
    monkeypatch.setattr(files, "LARGE_CELLS", 100)
    monkeypatch.setattr(files, "LARGE_BYTES", 100)
    model = models.LinearRegression("y ~ a + b + g")
    streamed = fitted(model, folder / name)
    assert_same_fit(streamed, fitted(model, table), table[::500])
    with pytest.raises(po.InputError, match="rows in memory"):
        streamed.to_idata(log_likelihood=True)


def test_a_streamed_fit_is_saved_and_takes_its_rows_back(table, folder, tmp_path):
    streamed = fitted(models.LinearRegression("y ~ b + g"), po.scan_table(folder / "parts"))
    streamed.save(tmp_path / "fit.nc")
    assert_same_fit(po.load(tmp_path / "fit.nc"), streamed, table[:3])
    again = po.load(tmp_path / "fit.nc", data=table)
    assert again.to_idata(log_likelihood=False).observed_data.sizes["row"] == ROWS - 2


def test_a_bad_cell_in_a_late_block_is_named_by_its_row_in_the_file(tmp_path):
    (tmp_path / "t.csv").write_text("y,x\n" + "1,2\n3,4\n" * 3000 + "1,2 mg\n" + "1,2\n" * 10)
    with pytest.raises(po.InputError, match=r"'x', row 6001 .*'2 mg'"):
        po.fit(models.LinearRegression("y ~ x"), po.scan_table(tmp_path / "t.csv"))


@pytest.mark.parametrize("rows", [4096, 4099, 5000])
def test_a_closing_total_is_found_wherever_the_blocks_end(rows, tmp_path):
    (tmp_path / "t.csv").write_text("y,x,g\n" + "1,2,a\n" * rows + "9,9,Total\n")
    with pytest.raises(po.InputError, match=f"totals: row {rows + 1}"):
        po.fit(models.LinearRegression("y ~ x"), po.scan_table(tmp_path / "t.csv"))


@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
@pytest.mark.parametrize(
    ("model", "method", "cause"),
    [
        (models.GaussianProcess("y ~ a"), "auto", "cannot stream"),
        (models.LogisticRegression("up ~ b"), "nuts", "thousands of passes"),
        (models.LogisticRegression("up ~ b", coef=priors.Flat()), "auto", "leave the priors out"),
        (models.LinearRegression("y ~ C(a)"), "auto", "identifier"),
    ],
    ids=str,
)
def test_what_cannot_stream_says_why(model, method, cause, folder):
    with pytest.raises(po.InputError, match=cause):
        po.fit(model, po.scan_table(folder / "parts"), method)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
@pytest.mark.parametrize(
    "model", [models.LinearRegression("y ~ b + g"), models.NaiveBayes("kind ~ b")], ids=str
)
def test_streamed_predictions_are_those_in_memory(model, name, table, folder, tmp_path):
    fit = fitted(model, table)
    fit.write_predictions(po.scan_table(folder / "parts"), tmp_path / name)
    found = po.read_table(tmp_path / name)
    pd.testing.assert_frame_equal(found, fit.predict(table), check_dtype=False, rtol=1e-8)


def test_a_late_error_leaves_no_partial_predictions(table, folder, tmp_path):
    fit = po.fit(models.LinearRegression("y ~ g"), table[:100])
    with pytest.raises(po.InputError, match=r"'first'.*row 6501"):
        fit.write_predictions(po.scan_table(folder / "parts"), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())
