"""A family's settings take expressions, which act as the columns that they would make."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import posterity as po
from posterity.families import Binomial, Gaussian, Weibull
from posterity.models import Regression

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"y": RNG.integers(1, 9, 40), "x": RNG.normal(size=40), "a": RNG.integers(1, 9, 40)}
).assign(state=["dead", "alive"] * 20)


@pytest.mark.parametrize(
    ("kind", "setting", "text", "values"),
    [
        (Weibull, "event", "(state == 'dead') | (a > 6)", TABLE.eval("state == 'dead' or a > 6")),
        (Gaussian, "known_sd", "sqrt(1/a + 1)", np.sqrt(1 / TABLE["a"] + 1)),
        (Binomial, "trials", "y + a", TABLE["y"] + TABLE["a"]),
    ],
)
def test_an_expression_is_fitted_saved_and_predicted_as_its_column(
    kind, setting, text, values, tmp_path
):
    table = TABLE.assign(own=values)
    expected = po.fit(Regression("y ~ x", kind(**{setting: "own"})), table, "ml")
    found = po.fit(Regression("y ~ x", kind(**{setting: text})), TABLE, "ml")
    found.save(tmp_path / "fit.nc")
    assert_frame_equal(po.load(tmp_path / "fit.nc").predict(TABLE), expected.predict(table))


def test_a_columns_name_wins_and_a_dot_leaves_out_what_is_read():
    model, table = Regression("y ~ .", Gaussian(known_sd="a + 1")), TABLE[["y", "x", "a"]]
    assert "coef[a]" not in po.fit(model, table, "ml").summary().index
    assert "coef[a]" in po.fit(model, table.assign(**{"a + 1": 2}), "ml").summary().index


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("open(a)", "may not call"),
        ("C(a)", "one column of numbers"),
        ("1 / (a - a)", "no finite value"),
        ("the sd", "no column 'the sd'"),
    ],
)
def test_a_bad_expression_is_refused(text, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(Regression("y ~ x", Gaussian(known_sd=text)), TABLE)
