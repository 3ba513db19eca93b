"""Cells and files that are read rightly, or else are named."""

import gzip
import shlex
import warnings
from dataclasses import replace

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity import models, priors
from posterity.tables import joined
from posterity.tables.reading import files

MEANS = models.LinearRegression("y ~ 0 + C(g)", coef=priors.Flat(), noise_sd=1)
LINE = models.LinearRegression("y ~ x", coef=priors.Flat(), intercept=priors.Flat(), noise_sd=1)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return tmp_path / name

    return save


@pytest.fixture(autouse=True)
def workers_in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture
def quiet():
    with warnings.catch_warnings(action="error", category=po.DataWarning):
        yield


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("g,y\n1.1,0\n1.10,50\n1.2,100\n", {}),
        ("g;y\n1,1;0\n1,10;50\n1,2;100\n", {"decimal": ","}),
        ("g,y\n1.1,0\n1.10,50\n1.2,100\n", {"thousands": ","}),
    ],
)
def test_spellings_of_one_number_stay_apart_with_a_warning(saved, content, options):
    with pytest.warns(po.DataWarning, match=r"'1\.1' and '1\.10' .* spell one number"):
        fit = po.fit(MEANS, po.read_table(saved(content), **options))
    assert_allclose(fit.summary()["mean"], [0, 50, 100], atol=1e-10)
    header, _, row, _ = content.splitlines()
    alone = po.read_table(saved(f"{header}\n{row}\n"), **options)
    assert alone["g"].tolist() == [1.1]
    assert fit.predict(alone)["mean"].item() == pytest.approx(50)
    with pytest.raises(po.InputError, match=r"'1\.100' .* not in the fitted data"):
        fit.predict({"g": ["1.100"]})


@pytest.mark.parametrize(
    "twin", [" Le Pré", "Le\xa0Pré", "Le Pre\u0301", "Le Pré\u200b"], ids=ascii
)
def test_two_levels_that_look_the_same_are_refused(twin):
    with pytest.raises(po.InputError, match="Spell them alike"):
        po.fit(MEANS, {"g": ["Le Pré", twin], "y": [1, 2]})


def test_joined_tables_keep_their_spellings(saved):
    parts = [po.read_table(saved(f"g\n{code}\n")) for code in ("1.1", "1.10")]
    with pytest.warns(po.DataWarning, match="kept apart"):
        fit = po.fit(MEANS, joined(parts).assign(y=[0, 50]))
    assert_allclose(fit.summary()["mean"], [0, 50], atol=1e-10)


def test_a_column_that_was_changed_after_reading_has_its_new_values(saved, quiet):
    table = po.read_table(saved("g,y\n0.50,1\n1.00,2\n"))
    table["g"] *= 2
    assert list(po.fit(MEANS, table).summary().index) == ["coef[C(g)[1.0]]", "coef[C(g)[2.0]]"]


def test_two_and_two_point_zero_are_one_level(saved, quiet):
    path = saved("g,y\n2,1\n2.0,3\n3,5\n")
    for source in (path, pd.read_csv(path, dtype=str)):
        assert_allclose(po.fit(MEANS, source).summary()["mean"], [2, 5])


def test_another_spelling_of_a_fitted_level_is_used_with_a_warning(saved):
    fit = po.fit(MEANS, {"g": [0.5, 1.0], "y": [3, 4]})
    with pytest.warns(po.DataWarning, match=r"'0\.50' is taken as the level 0\.5"):
        assert fit.predict(saved("g\n0.50\n"))["mean"].item() == pytest.approx(3)


@pytest.mark.parametrize(
    ("separator", "rents"),
    [
        *((mark, ["950", "1.500", "2.050"]) for mark in ";\t,"),
        ("\t", ["950", "1.501", "2.052"]),
        ("\t", ["1.100", "1.500", "1.900"]),
    ],
)
def test_a_point_that_may_mark_thousands_is_refused(saved, separator, rents):
    table = pd.DataFrame({"x": [0, 1, 2], "y": rents})
    path = saved(table.to_csv(sep=separator, index=False))
    for source in (path, po.scan_table(path), po.scan_table(path).on_dask(), table):
        with pytest.raises(po.InputError, match=r"ambiguous.*--thousands \..*--decimal \."):
            po.fit(LINE, source)
    for source in (path, table):
        thousands = po.read_table(source, thousands=".", decimal=",")
        assert thousands["y"].tolist() == [int(rent.replace(".", "")) for rent in rents]
        assert po.read_table(source, decimal=".")["y"].tolist() == list(map(float, rents))
    assert po.fit(MEANS, po.read_table(path).set_axis(["y", "g"], axis=1)).rows_used == 3


@pytest.mark.parametrize(
    "content",
    [
        "x,y\n0,1.500\n1,2.250\n",
        "x;y\n0;0.500\n1;2.250\n",
        "x\ty\n0.5\t1.500\n1\t2.250\n",
        "x;y\n0;950\n1;2.250\n" + "0;1\n" * 9000 + "0;1.5\n",
    ],
    ids=["commas", "below 1", "beside decimals", "settled late"],
)
def test_plain_decimals_raise_no_doubt(saved, content, quiet):
    assert po.read_table(saved(content))["y"].iloc[1] == 2.25


def test_a_fit_has_no_doubt_about_its_own_rows_or_a_value_in_at(saved):
    path = saved("x,y\n1.000,1\n2.000,3\n4.000,7\n")
    for formula in ("y ~ x", "y ~ x + I(x == '4.000')"):
        fit = po.fit(replace(LINE, formula=formula, noise_sd=1e-9), path)
        assert po.means(fit, at={"x": "2.000"})["mean"].item() == pytest.approx(3)


@pytest.mark.parametrize("codes", [("0x10", "16"), ("0b11", "3"), ("0X1F", "31")])
def test_a_code_is_not_read_in_another_base_however_late_it_comes(saved, codes):
    path = saved("g,y\n" + f"{codes[1]},1\n" * 9000 + f"{codes[0]},5\n")
    means = po.fit(MEANS, path).summary()["mean"]
    assert_allclose(means[[f"coef[C(g)[{code}]]" for code in codes]], [5, 1])


@pytest.mark.parametrize("top", ["\n", "\ufeff\r\n \n", ",\n"])
def test_blank_lines_above_a_header_of_words_are_passed_over(saved, top):
    path = saved(top + "g,h\na,u\nb,v\n")
    for table in (po.read_table(path), po.scan_table(path).on_dask().whole()):
        assert table.to_dict("list") == {"g": ["a", "b"], "h": ["u", "v"]}


@pytest.mark.parametrize("labels", [["0.0cwt", "0.2cwt"], ["10 mg", "5 mg"], ["10%", "20%"]])
def test_a_few_repeated_labels_with_units_are_levels(labels):
    fit = po.fit(LINE, {"x": labels * 2, "y": [1, 4, 1, 4]})
    assert_allclose(fit.summary()["mean"][["coef[Intercept]", f"coef[x[T.{labels[1]}]]"]], [1, 3])


@pytest.mark.parametrize("labels", [["4", "f", "r"], ["0", "1-5", ">5"], ["25-29", "<25", ">35"]])
def test_one_number_among_a_few_repeated_labels_is_a_level(labels, tmp_path):
    pd.DataFrame({"x": labels * 2, "y": [1, 4, 2] * 2}).to_csv(tmp_path / "t.csv")
    for table in (tmp_path / "t.csv", po.scan_table(tmp_path / "t.csv")):
        assert_allclose(po.fit(LINE, table).predict({"x": labels})["mean"], [1, 4, 2])


@pytest.mark.parametrize("x", [[*"5" * 59, "?"], [*"5" * 58, "?", "x"], [*"01?x" * 15]])
def test_bad_cells_among_a_few_numbers_are_no_levels(x):
    with pytest.raises(po.InputError, match="not a number"):
        po.fit(LINE, {"x": x, "y": range(60)})


@pytest.mark.parametrize(
    "x", [["1,5", "2,5"] * 2, ["2", "2.5 mg"] * 2, ["1 m", "2 m", "3 m", "3 m"]], ids=str
)
def test_measurements_in_text_are_no_levels(x):
    with pytest.raises(po.InputError, match="not a number"):
        po.fit(LINE, {"x": x, "y": [1, 4, 1, 4]})


def test_only_a_null_is_a_missing_level_in_a_typed_table(tmp_path):
    table = pd.DataFrame({"g": ["EU", "NA", "null", None], "y": [1, 2, 3, 4]})
    table.to_parquet(tmp_path / "t.parquet")
    for source in (table, table.astype({"g": "category"}), pl.from_pandas(table), tmp_path):
        with pytest.warns(po.DataWarning, match="Dropped 1 of"):
            fit = po.fit(MEANS, source)
        assert_allclose(fit.predict(table)["mean"], [1, 2, 3, np.nan])


def test_text_that_spells_a_gap_among_numbers_or_dates_is_missing():
    for x in (["0", "NA", "1", " "], ["1970-01-01", "NA", "1970-01-02", ""]):
        with pytest.warns(po.DataWarning, match="Dropped 2 of"):
            assert_allclose(po.fit(LINE, {"x": x, "y": [1, 0, 3, 0]}).summary()["mean"], [1, 2])


def test_the_cells_that_mean_missing_can_be_named(saved, tmp_path):
    table = pd.DataFrame({"g": ["NA", " ?", " ", " NA"], "y": [1, 2, 3, -999]})
    table.to_excel(tmp_path / "t.xlsx", index=False)
    for path in (saved(table.to_csv(index=False)), tmp_path / "t.xlsx"):
        assert po.read_table(path)["g"].isna().tolist() == [True, False, True, True]
    for source in (table, tmp_path / "table.csv", tmp_path / "t.xlsx"):
        gaps = po.read_table(source, missing=["?", -999]).isna()
        assert gaps.to_numpy().T.tolist() == [[0, 1, 1, 0], [0, 0, 0, 1]]


@pytest.mark.parametrize(
    "content", ["x;y\n0,5;1,5\n1,5;3,5\n", "x;y;a, b\n0,5;1,5;0,1\n1,5;3,5;0,2\n"]
)
def test_decimal_commas_need_no_separator(saved, content):
    assert_allclose(
        po.fit(LINE, po.read_table(saved(content), decimal=",")).summary()["mean"], [0.5, 2]
    )


def test_one_column_of_decimal_commas_is_read(saved):
    assert po.read_table(saved("x\n0,5\n1\n"), decimal=",")["x"].tolist() == [0.5, 1]


@pytest.mark.parametrize("large", [False, True])
def test_a_path_may_start_at_home_and_end_in_capitals(tmp_path, monkeypatch, large):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(files, "LARGE_BYTES", 1 if large else 1000)
    (tmp_path / "T.CSV.GZ").write_bytes(gzip.compress("x,y\n0,−4.5\n1,−2.5\n".encode()))
    po.fit(LINE, "~/T.CSV.GZ").save("~/fit.nc")
    assert_allclose(po.load("~/fit.nc").summary()["mean"], [-4.5, 2])
    assert (tmp_path / "fit.nc").exists()


def test_a_table_may_start_anywhere_on_a_sheet_whose_name_can_be_pasted(tmp_path):
    table, path = pd.DataFrame({"x": [0, 1], "y": [1, 3]}), tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as book:
        for name in ("Read me", "data"):
            table.to_excel(book, sheet_name=name, index=False, startrow=1, startcol=1)
    with pytest.raises(po.InputError) as refusal:
        po.read_table(path)
    _, sheet = shlex.split(str(refusal.value).split("`")[1])
    pd.testing.assert_frame_equal(po.read_table(path, sheet=sheet), table)


def test_months_as_text_are_categories_only_with_a_warning(saved):
    path = saved("x,y\n1970-01,0\n1970-02,31\n")
    with pytest.warns(po.DataWarning, match="--date-format %Y-%m"):
        po.fit(LINE, path)
    fit = po.fit(LINE, po.read_table(path, date_format="%Y-%m"))
    assert fit.predict({"x": ["1970-03", "1970Q2"]})["mean"].tolist() == pytest.approx([59, 90])


@pytest.mark.parametrize(
    ("formula", "x"),
    [
        ("y ~ x", ["a\0b", "a", "b"]),
        ("y ~ x", ["a\ud800", "a", "b"]),
        ("y ~ x", [10**400, 1, 2]),
        ("y ~ C(x)", [10**5000, 1, 2]),
        ("y ~ x", [1e300, 2e300, 4e300]),
        ("x ~ y", [1e300, 2e300, 4e300]),
        ("y ~ x:I(2 * x)", [1e100, 2e100, 4e100]),
        ("y ~ x", [1e-300, 2e-300, 4e-300]),
        ("x ~ y", [1e-300, 2e-300, 4e-300]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_cell_that_cannot_be_used_is_named_by_its_column(formula, x):
    with pytest.raises(po.InputError, match=r"\bx\b"):
        po.fit(models.LinearRegression(formula), {"x": x, "y": [1, 2, 4]})


def test_huge_values_may_be_transformed():
    table = {"x": [1e300, 1e301], "y": [600, 602]}
    model = models.LinearRegression("y ~ 0 + log10(x)", coef=priors.Flat(), noise_sd=1)
    assert_allclose(po.fit(model, table).summary()["mean"], 2)


def test_an_index_of_any_text_is_saved(tmp_path):
    index = pd.Index(["a\0", "b\ud800"], dtype=object)
    po.fit(LINE, pd.DataFrame({"x": [0, 1], "y": [1, 3]}, index)).save(tmp_path / "fit.nc")
    assert_allclose(po.load(tmp_path / "fit.nc").summary()["mean"], [1, 2])


def test_polars_wide_integers_are_numbers_and_labels():
    wide = pl.Series([2**100, 2**100 + 1], dtype=pl.Int128)
    table = pl.DataFrame({"g": wide, "x": pl.Series([0, 1], dtype=pl.Int128), "y": [1, 3]})
    assert_allclose(po.fit(MEANS, table).summary()["mean"], [1, 3])
    assert_allclose(po.fit(LINE, table).summary()["mean"], [1, 2])


@pytest.mark.parametrize(
    ("model", "cure"),
    [
        (models.LinearRegression("y ~ factor(x)"), r"write C\(x\)"),
        (models.LinearRegression("y ~ C(x, Helmert)"), r"C\(x, Sum\)"),
        (models.LinearRegression("y ~ C(x, contr.diff())"), r"C\(x, Sum\)"),
        (models.PoissonRegression("y ~ 1", exposure="x"), r"row 1 .*exposure must be above 0"),
    ],
    ids=str,
)
def test_advice_names_the_cure(model, cure):
    with pytest.raises(po.InputError, match=cure):
        po.fit(model, {"x": [0, 1], "y": [0, 3]})


def test_treatment_contrasts_may_be_asked_for_by_name():
    model = models.LinearRegression("y ~ 0 + C(x, Treatment)", coef=priors.Flat(), noise_sd=1)
    assert_allclose(po.fit(model, {"x": [0, 1], "y": [1, 3]}).summary()["mean"], [1, 3])


def test_a_streamed_fit_does_not_read_a_changed_file(saved):
    path = saved("x,y\n" + "0,0\n0,1\n1,1\n1,0\n1,1\n" * 4)
    fit = po.fit(models.LogisticRegression("y ~ x"), po.scan_table(path), "map")
    saved("x,y\n0,1\n1,0\n")
    with pytest.raises(po.InputError, match="has changed"):
        fit.predict({"x": [1]}, using="mode")


def test_a_padded_measurement_is_no_label(saved):
    path = saved("x,y\n" + "".join(f"{i},{i / 20:.2f}\n" for i in range(40)))
    with pytest.raises(po.InputError, match="continuous"):
        po.fit(models.SoftmaxRegression("y ~ x"), path)


def test_a_test_table_keeps_its_own_spelling_of_a_code(saved):
    train = saved("g,y\n" + "1.1,0\n1.10,50\n" * 2, "train.csv")
    with pytest.warns(po.DataWarning, match="kept apart"):
        found = po.evaluate(MEANS, train, test=saved("g,y\n1.10,50\n1.10,51\n"), baselines=False)
    assert_allclose(found.rows["model"]["squared_error"], [0, 1], atol=1e-10)
