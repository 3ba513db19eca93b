"""Plots and the report count a row of weight k as k rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tolerances import assert_within_error

import posterity as po
from posterity import models, plots
from posterity.reporting.plots import canvas

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": RNG.normal(size=30), "b": np.arange(30.0), "g": ["u"] * 24 + ["v"] * 6})
TABLE["y"] = TABLE.a + RNG.normal(size=30) > 0
TABLE["w"] = np.where(TABLE.g == "v", 10, 1)
REPEATED = TABLE.loc[TABLE.index.repeat(TABLE.w)]
MODEL = models.LogisticRegression("y ~ a + b + g", weights="w")


@pytest.fixture(scope="module")
def fit():
    return po.fit(MODEL, TABLE, "map")


def test_other_inputs_are_held_at_the_weighted_median_and_commonest_level(fit):
    assert f"b = {REPEATED.b.median():g}" in plots.curve(fit, "a").get_supxlabel()
    figure = plots.probabilities(fit)
    assert "g = v" in figure.get_supxlabel()
    areas = figure.axes[0].collections[-1].get_sizes()
    assert_allclose(areas / areas.min(), TABLE.w[TABLE.y])


@pytest.mark.parametrize("held_out", [False, True])
def test_the_calibration_curve_is_that_of_the_repeated_rows(fit, held_out):
    found = plots.reliability(fit, TABLE if held_out else None).axes[0]
    expected = plots.reliability(fit, REPEATED.drop(columns="w")).axes[0]
    assert_allclose(found.lines[0].get_xydata(), expected.lines[0].get_xydata())


def test_sampled_dots_keep_each_kind_of_rows_share_of_the_ink():
    weights = np.repeat([1.0, 1.0, 40.0], [10_000, 10_000, 500])
    shown, areas, _ = canvas.sampled_by_weight(weights, len(weights))
    heavy = shown >= 20_000
    assert heavy.sum() == 500
    ratio = areas[shown][~heavy].sum() / areas[shown][heavy].sum()
    assert_within_error(ratio, 1, (~heavy).sum() ** -0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("times", "checked"), [(1, True), (0.5, False), (1e7, False)])
def test_the_report_has_a_predictive_check_or_says_why_not(times, checked, tmp_path):
    model = models.LogisticRegression(MODEL.formula, weights="w", weights_are="counts")
    po.report(po.fit(model, TABLE.assign(w=TABLE.w * times), seed=1), tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    assert ("<figcaption>Predictive check" in page) == checked
    assert ("The predictive check did not run" in page) != checked
    assert "<figcaption>Calibration" in page
    assert "The computation can be trusted" in page
