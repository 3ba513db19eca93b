import datetime as dt
import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from posterity.core.errors import DataWarning, InputError
from posterity.core.layout import Inputs, Layout
from posterity.tables import learn_design
from posterity.tables.formulas.saved import design_from_json, design_to_json

NAN = np.nan


def learned(formula, response="number", **columns):
    return learn_design(Inputs(formula, response=response), pd.DataFrame(columns))


def test_a_row_is_transformed_alone_with_the_state_of_the_fitted_rows():
    design, _ = learned("y ~ center(x)", x=[88, 89, 90, 91, 92, 500], y=[1, 3, 2, 5, 4, None])
    assert design.rows(pd.DataFrame({"x": [92]})).x.tolist() == [[1, 2]]
    assert design.rows(pd.DataFrame({"x": [0, 92]})).x[1].tolist() == [1, 2]


def test_only_rows_that_lack_a_used_value_are_dropped():
    table = pd.DataFrame(
        {"y": [1, None, 3, 4], "x": ["1", "2", "n/a", " 4 "], "g": list("abca"), "other": None},
        index=list("pqrp"),
    )
    design, used = learn_design(Inputs("y ~ x + g"), table)
    assert design.layout.columns == ("Intercept", "x")
    assert used.to_dict("list") == {"y": [1, 4], "x": [1, 4], "g": ["a", "a"]}
    assert list(used.index) == ["p", "p"]


def test_an_incomplete_row_stays_in_place_as_nan_in_a_table_of_any_length():
    design, _ = learned("y ~ x + g", y=[1, 2], x=[1, 2], g=["a", "b"])
    new = pd.DataFrame({"x": np.arange(20_000.0), "g": "b"})
    new.loc[9_000, "x"], new.loc[19_999, "g"] = NAN, None
    expected = np.column_stack([np.ones(20_000), np.arange(20_000), np.ones(20_000)])
    expected[[9_000, 19_999]] = NAN
    assert_array_equal(design.rows(new).x, expected)
    assert design.rows(new).x.flags.c_contiguous
    assert design.rows(new[:0]).x.shape == (0, 3)
    assert np.isnan(design.rows(pd.DataFrame({"x": [None], "g": [NAN]})).x).all()


def test_no_usable_rows_names_the_empty_column():
    with pytest.raises(InputError, match=r"No usable rows.*'x' in 2"):
        learned("y ~ x", y=[1, 2], x=[None, None])


def test_an_unseen_level_names_the_column_and_the_level():
    design, _ = learned("y ~ site", y=[1, 2], site=["a", "b"])
    with pytest.raises(InputError, match=r"level 'c' of site .* row 2"):
        design.rows(pd.DataFrame({"site": ["a", "c"]}))


@pytest.mark.parametrize("fitted", [[1, 2], [1.0, 2.0], ["1", "2"], [1, "2"]])
@pytest.mark.parametrize("new", [2, 2.0, "2", "2.0"])
def test_a_level_is_the_same_as_integer_float_or_text(fitted, new):
    design, _ = learned("y ~ C(g)", y=[1, 2], g=fitted)
    assert design.rows(pd.DataFrame({"g": [new]})).x.tolist() == [[1, 1]]


def test_unused_levels_of_a_categorical_make_no_column():
    design, _ = learned("y ~ g", y=[1, 2], g=pd.Categorical(["a", "z"], list("qzba")))
    assert design.layout.columns == ("Intercept", "g[T.a]")


@pytest.mark.parametrize("cell", ["2.5 mg", "1,5", "1,210.5", "?", "<0.1", "$3"])
@pytest.mark.parametrize("dtype", [object, str])
def test_text_among_numbers_names_column_row_and_cell(cell, dtype):
    x = pd.Series([1.5, cell, 3], dtype=dtype)
    with pytest.raises(InputError) as refusal:
        learned("y ~ x", y=[1, 2, 3], x=x)
    assert f"Column 'x', row 2 (index 1), holds {cell!r}" in str(refusal.value)
    assert len(learned("y ~ C(x)", y=[1, 2, 3], x=x)[0].layout.columns) == 3


@pytest.mark.parametrize("x", [["1,5", "2,5"], ["1 mg", "2 mg"], ["5%", "7%"], ["?"] * 9 + ["1"]])
def test_a_column_meant_as_numbers_is_refused_even_if_few_cells_are_plain(x):
    with pytest.raises(InputError, match="not a number"):
        learned("y ~ x", y=1.0, x=x)


@pytest.mark.parametrize("g", [["1st", "2nd"], ["18-25", "26-40"], ["4WD", "FWD"], ["no", "yes"]])
def test_ordinary_labels_are_categories(g):
    assert learned("y ~ g", y=1.0, g=g)[0].layout.categorical == (False, True)


@pytest.mark.parametrize(
    ("terms", "x", "cause"),
    [
        ("x", [1, np.inf], r"'x', row 2 .* inf, which is infinite"),
        ("x", ["1", "-inf"], r"'x', row 2 .*infinite"),
        ("C(x)", [1, np.inf], r"'x', row 2 .*infinite"),
        ("log(x)", [NAN, 1, 0], r"log\(x\) .* row 3 .* column 'x' holds 0"),
        ("I(sqrt(x) > 1)", [1, -4], r"row 2 .* holds -4"),
        ("scale(x)", [1e308, -1e308], "too large"),
        ("x", [1j, 2], "not a number"),
        ("x", [[1], [2]], "one value in each cell"),
    ],
)
def test_a_value_that_is_not_finite_is_located(terms, x, cause):
    with pytest.raises(InputError, match=cause):
        learned(f"y ~ {terms}", y=1.0, x=x)


def test_scaling_a_constant_column_gives_zeros():
    design, used = learned("y ~ 0 + scale(x)", y=[1, 2, 3], x=0.1)
    assert not design.rows(used).x.any()


@pytest.mark.parametrize(
    "when",
    [
        ["1970-01-03", "1970-01-11T13:00:00+01:00"],
        [dt.date(1970, 1, 3), dt.datetime(1970, 1, 11, 12)],
        pd.to_datetime(["1970-01-03 00:00", "1970-01-11 12:00"]),
        pd.to_datetime(["1970-01-03 09:00", "1970-01-11 21:00"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_dates_are_days_since_1970_in_utc(when):
    design, used = learned("y ~ 0 + when", y=[1, 2], when=when)
    assert design.rows(used).x.ravel().tolist() == [2, 10.5]
    assert_array_equal(design.rows(pd.DataFrame({"when": ["1971-01-01", ""]})).x, [[365], [NAN]])


@pytest.mark.parametrize("when", [["01/02/2020", "03/02/2020"], ["2020-01-01", "2020-13-01"]])
def test_day_and_month_are_never_guessed(when):
    with pytest.raises(InputError, match="never guessed"):
        learned("y ~ when", y=[1, 2], when=when)


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (["yes", "no"], ("no", "yes")),
        ([True, False], (False, True)),
        ([1, -1], (-1, 1)),
        ([1.0, 0.0], (0.0, 1.0)),
        (pd.Categorical(["z", "a"], ["z", "a"]), ("a", "z")),
        (pd.Categorical(["a", "z"], ["z", "a"], ordered=True), ("z", "a")),
    ],
)
def test_classes_come_back_as_given_and_in_order(y, classes):
    design, used = learned("y ~ 1", "label", y=y)
    design = design_from_json(json.loads(json.dumps(design_to_json(design))))
    assert repr(design.layout.classes) == repr(classes)
    assert design.response(used).tolist() == [1, 0]
    assert_array_equal(design.response(pd.DataFrame({"y": [None, classes[1]]})), [NAN, 1])


def test_a_response_of_the_wrong_kind_is_refused():
    with pytest.raises(InputError, match="needs numbers"):
        learned("y ~ 1", y=["a", "b"])
    with pytest.raises(InputError, match=r"holds '\?'"):
        learned("y ~ 1", "label", y=["0", "1", "?"])
    with pytest.raises(InputError, match="no response"):
        learned("y", y=[1])


def test_features_have_no_intercept_and_every_level():
    table = pd.DataFrame({"x": [1, 2], "g": ["a", "b"]})
    design, _ = learn_design(Inputs("x + g", features=True), table)
    assert design.layout == Layout(("x", "g[a]", "g[b]"), ("x", "g", "g"), (False, True, True))
    assert design.response(table) is None


def test_plain_columns_must_be_numbers():
    table = pd.DataFrame({"a b": [1, 2], "g": ["a", "b"]})
    assert learn_design(Inputs(columns=("a b",)), table)[0].rows(table).x.tolist() == [[1], [2]]
    with pytest.raises(InputError, match="not a number"):
        learn_design(Inputs(columns=("g",)), table)


def test_suspect_levels_warn():
    with pytest.warns(DataWarning, match="case or spaces"):
        learned("y ~ g", y=1.0, g=["Oslo", "oslo "])
    with pytest.warns(DataWarning, match="identifier"):
        learned("y ~ g", y=1.0, g=[f"p{i}" for i in range(30)])


def test_a_numeric_table_is_copied_only_for_keeping_and_into_the_matrix():
    table = pd.DataFrame(np.ones((200_000, 11))).add_prefix("x")
    learn_design(Inputs("x0 ~ ."), table[:1])
    tracemalloc.start()
    design, used = learn_design(Inputs("x0 ~ ."), table)
    matrix = design.rows(used).x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.15 * matrix.nbytes
    table.iloc[0, 1] = 7.0
    assert used.iloc[0, 1] == 1


VERSION_1 = {
    "version": 1,
    "formula": "log(y) ~ g:scale(x) + day",
    "dates": ["day"],
    "response": {"expression": "log(y)"},
    "factors": [
        {"column": "day"},
        {"column": "g", "levels": ["a", "b"], "baseline": 0},
        {"expression": "scale(x)", "states": {"scale(x)": {"mean": 3.0, "sd": 2.0}}},
    ],
    "terms": [
        {"label": "Intercept", "blocks": [[]]},
        {"label": "day", "blocks": [[{"factor": 0, "reduced": False}]]},
        {
            "label": "g:scale(x)",
            "blocks": [[{"factor": 1, "reduced": False}, {"factor": 2, "reduced": False}]],
        },
    ],
}


def test_the_saved_form_is_version_1():
    design, _ = learned(VERSION_1["formula"], y=1, x=[1, 3, 5], g=list("aba"), day="2020-01-01")
    assert design_to_json(design) == VERSION_1


def test_version_1_opens_and_predicts_without_heavy_imports():
    script = f"""
import sys, pandas
from posterity.tables.formulas.saved import design_from_json
new = pandas.DataFrame(dict(x=[7], g="b", day="1970-01-06"))
assert design_from_json({VERSION_1}).rows(new).x.tolist() == [[1, 5, 0, 2]]
assert not set(sys.modules) & set(["duckdb", "formulaic", "scipy.stats", "polars"])
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"formula": "y ~ open('f')"}, "may not call"),
        ({"response": {"expression": "__import__('os')"}}, "may not call"),
        ({"response": {"expression": "y[0]"}}, "not allowed"),
        ({"response": {"expression": "scale(y)"}}, "damaged"),
        ({"factors": []}, "damaged"),
        ({"terms": None}, "damaged"),
        ({"version": 2}, "Upgrade"),
    ],
)
def test_an_altered_saved_design_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        design_from_json(VERSION_1 | change)
