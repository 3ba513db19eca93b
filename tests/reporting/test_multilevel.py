"""The plots of groups and smooths, read back from their figures."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posterity as po
from posterity import models, plots, priors
from posterity.core import posterior

ODD = "_$a_$ <b>"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 120))
    pupil = np.arange(120) % 12
    g = np.resize([ODD, "v", "w"], 120)
    y = np.sin(2 * x) + x * (g == "v") + z + rng.standard_normal(12)[pupil] + noise / 3
    columns = {"x": x, "z": z, "g": g, "pupil": pupil, "school": pupil // 4, "seat": pupil % 4}
    return pd.DataFrame(columns | {"y": y, "w": np.resize([1, 3], 120)})


def known(formula, table, **settings):
    """Exact, so that nothing is sampled."""
    sds = {"group_sd": 1} if "|" in formula else {}
    sds |= {"smooth_sd": 1} if "s(" in formula else {}
    model = models.LinearRegression(formula, noise_sd=1, **sds, **settings)
    return po.fit(model, table, seed=1, draws=2000)


@pytest.fixture(scope="module")
def pair():
    """The intercept is N(4, 3/4), b's effect N(4/3, 2/3), and their sum N(16/3, 5/12)."""
    return known("y ~ (1 | g)", {"g": list("bbaa"), "y": [5, 7, 1, 3]}, intercept=priors.Flat())


def without_rows(fit, folder):
    fit.save(folder / "fit.nc", keep_data=False)
    return po.load(folder / "fit.nc")


def ends(band, x):
    points = band.get_paths()[0].vertices
    return [f(points[points[:, 0] == x, 1]) for f in (min, max)]


def test_the_population_curve_has_no_effects_and_its_light_band_a_new_levels():
    # x is balanced within the levels, so at x = 0 the intercept's posterior is that of `pair`.
    table = {"g": list("aabb"), "x": [-1, 1, 1, -1], "y": [1, 3, 5, 7]}
    figure = plots.curve(known("y ~ x + (1 | g)", table, intercept=priors.Flat()), span=(0, 1))
    (axes,) = figure.axes
    _, light, dark = axes.collections
    assert_allclose(ends(dark, 0), stats.norm.interval(0.95, 4, 0.75**0.5), 1e-6)
    assert_allclose(ends(light, 0), stats.norm.interval(0.95, 4, (0.75 + 1 + 1) ** 0.5), 1e-6)
    assert "effects of g are set to 0" in figure.get_supxlabel()


def test_a_model_of_groups_alone_has_its_levels_along_the_axis(pair):
    assert_allclose(plots.curve(pair).axes[0].lines[0].get_ydata(), [8 / 3, 16 / 3])


def test_a_levels_curve_includes_the_group_that_it_is_nested_in(table):
    fit = known("y ~ x + (1 | school) + (x || pupil)", table)
    figure = plots.curve(fit, by="pupil")
    alone = plots.curve(fit, at={"pupil": "11"}).axes[0]
    for pupil, line in [*enumerate(figure.axes[0].lines), (11, alone.lines[0])]:
        new = pd.DataFrame({"x": line.get_xdata(), "pupil": pupil, "school": pupil // 4})
        assert_allclose(line.get_ydata(), fit.predict(new)["mean"])
    assert_allclose(alone.collections[0].get_offsets(), table.query("pupil == 11")[["x", "y"]])
    assert "8 commonest of 12 levels" in figure.get_supxlabel()


def test_inner_labels_that_recur_need_their_outer_level(table):
    fit = known("y ~ x + (1 | school/seat)", table)
    with pytest.raises(po.InputError, match="Hold 'school'"):
        plots.curve(fit, by="seat")
    assert len(plots.curve(fit, by="seat", at={"school": 1}).axes[0].lines) == 4


def test_a_column_can_be_both_a_slope_and_a_group(table):
    fit = known("y ~ year + (1 | year)", table.assign(year=table["pupil"].map("20{:02}".format)))
    x, y = plots.curve(fit).axes[0].lines[0].get_data()
    assert_allclose(y, np.polyval(fit.summary()["mean"][::-1], x))


def test_the_caterpillar_has_each_effect_and_interval_in_order(pair):
    (axes,) = plots.group_effects(pair, prob=0.8).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b"]
    assert_allclose(axes.lines[0].get_xdata(), [-4 / 3, 4 / 3])
    bar = axes.collections[0].get_segments()[1]
    assert_allclose(bar[:, 0], stats.norm.interval(0.8, 4 / 3, (2 / 3) ** 0.5))


def test_many_levels_are_ranked_and_keep_their_dots():
    y = np.random.default_rng(0).standard_normal(4000)
    many = {"g": np.arange(4000) // 2, "y": y}
    fit = po.fit(models.LinearRegression("y ~ (1 | g)", noise_sd=1, group_sd=1), many, draws=8)
    figure = plots.group_effects(fit)
    # Two rows and equal sds shrink a level's mean by 2/3.
    shrunk = np.sort(y.reshape(-1, 2).mean(axis=1) - y.mean()) * 2 / 3
    assert_allclose(figure.axes[0].lines[0].get_xdata(), shrunk, atol=1e-6)
    assert len(figure.axes[0].collections[0].get_segments()) == 200
    assert "200 evenly spaced" in figure.get_supxlabel()
    assert len(plots.curve(fit).axes[0].collections[0].get_offsets()) == 2 * 20


@pytest.mark.parametrize("terms", ["s(x, by=g)", "s(x, k=5) + s(x, by=g)"])
def test_a_smooth_is_the_prediction_less_its_mean_over_the_rows(table, terms):
    model = models.LinearRegression(f"y ~ z + {terms} + (1 | pupil)", weights="w")
    fit = po.fit(model, table, "ml")
    figure = plots.smooths(fit, "s(x, by=g)")
    figure.savefig(io.BytesIO())  # a level's name is a syntax error as mathematics
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == [ODD, "v", "w"]
    for line, rug, (g, own) in zip(axes.lines, axes.collections, table.groupby("g"), strict=False):
        at = (pd.DataFrame({"x": x, "z": 0, "g": g}) for x in (line.get_xdata(), own["x"]))
        curve, rows = (fit.predict(new, groups="none")["mean"] for new in at)
        assert_allclose(line.get_ydata(), curve - np.average(rows, weights=own["w"]), atol=1e-9)
        assert_allclose([tick[0, 0] for tick in rug.get_segments()], own["x"])


@pytest.mark.parametrize("terms", ["s(x, z)", "s(x, z, k=4, by=g) + (1 | g)"])
def test_a_surface_is_a_map_of_the_prediction_less_its_mean(table, terms, monkeypatch, tmp_path):
    from matplotlib.axes import Axes

    fit, maps, contourf = known(f"y ~ {terms}", table), [], Axes.contourf
    monkeypatch.setattr(Axes, "contourf", lambda *a, **k: maps.append(a[1:4]) or contourf(*a, **k))
    plots.smooths(fit).savefig(io.BytesIO())
    own = table[table.g == "w"] if "by" in terms else table
    x, z, heights = maps[-1]
    new = pd.DataFrame({"x": x[[0, 9, 30]], "z": z[[50, 2, 30]], "g": "w"})
    expected = fit.mean_draws(new).mean(axis=0) - fit.mean_draws(own).mean()
    assert_allclose(heights[[50, 2, 30], [0, 9, 30]], expected)
    plots.smooths(without_rows(fit, tmp_path))
    if "by" not in terms:
        assert_allclose(maps[-1][2], heights, atol=1e-9)


def test_a_smooth_that_joins_up_shows_one_cycle_and_no_trend(table):
    fit = known("y ~ x + s(x, period=2)", table)
    x, curve = plots.smooths(fit).axes[0].lines[0].get_data()
    assert_allclose([np.ptp(x), curve[0]], [2, curve[-1]])


def test_a_smooth_without_wiggles_has_the_band_of_least_squares(table, tmp_path):
    model = models.LinearRegression("y ~ s(x)", coef=priors.Flat(), noise_sd=1, smooth_sd=1e-6)
    fit = po.fit(model, table, seed=1, draws=4000)
    slope, error = np.polyfit(table["x"], table["y"], 1)[0], 1 / (119 * table["x"].var()) ** 0.5
    reach = table["x"].max() - table["x"].mean()
    for each in fit, without_rows(fit, tmp_path):
        (axes,) = plots.smooths(each, prob=0.8).axes
        found = np.divide(ends(axes.collections[0], axes.lines[0].get_xdata()[-1]), reach)
        # A 10% quantile of 4,000 draws has an error of 0.027 sds.
        assert_allclose(found, stats.norm.interval(0.8, slope, error), atol=4 * 0.027 * error)


def test_a_smooth_by_a_number_is_that_columns_slope(table):
    fit = po.fit(models.LinearRegression("y ~ s(x, by=z)"), table, "ml")
    x, slope = plots.smooths(fit).axes[0].lines[0].get_data()
    zero, one = (fit.predict(pd.DataFrame({"x": x, "z": z}))["mean"] for z in (0, 1))
    assert_allclose(slope, one - zero)


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")
def test_chains_keep_every_draw_when_the_effects_are_thinned(table, monkeypatch):
    monkeypatch.setattr(posterior, "_MOST_EFFECT_VALUES", 1)
    fit = po.fit(models.LinearRegression("y ~ (1 | pupil)"), table, "nuts", seed=1, draws=200)
    assert fit.idata.posterior.sizes["draw"] == 25
    assert len(plots.chains(fit, "noise_sd").axes[0].lines[0].get_ydata()) == 50


def test_the_report_has_each_group_and_smooth_even_without_rows(table, tmp_path):
    model = models.LinearRegression("y ~ s(x, k=5, by=g) + (1 | pupil)")
    fit = without_rows(po.fit(model, table, "ml"), tmp_path)
    page = po.report(fit, tmp_path / "fit.html").read_text("utf-8")
    titles = ["The smooth s(x, by=g)", "The estimates", "The effects of pupil"]
    assert re.findall("<figcaption>(.*?)<", page) == titles


def test_an_unknown_group_term_or_smooth_is_named(pair, table):
    with pytest.raises(po.InputError, match="groups: 'g'"):
        plots.group_effects(pair, "h")
    with pytest.raises(po.InputError, match="'Intercept'"):
        plots.group_effects(pair, "g", "x")
    with pytest.raises(po.InputError, match=r"'s\(x\)'"):
        plots.smooths(known("y ~ s(x)", table), "s(z)")


def test_a_curve_leaves_out_the_map_unless_an_area_is_named():
    """Every area has the same x, and the effects' average is 0, so the line is least squares'."""
    rng = np.random.default_rng(0)
    area, x = np.arange(8).repeat(5), np.tile(np.arange(5.0), 8)
    table = {"area": area, "x": x, "y": x + 9 * (area == 0) + rng.standard_normal(40)}
    model = models.Regression(
        "y ~ x + bym2(area)",
        po.families.Gaussian(noise_sd=1),
        coef=priors.Flat(),
        intercept=priors.Flat(),
        neighbours={"area": {k: [(k + 1) % 8] for k in range(8)}},
        process_sd=3,
        spatial_share=0.5,
    )
    fit = po.fit(model, table, seed=1)
    (line,), (own,) = (plots.curve(fit, at=at).axes[0].lines for at in (None, {"area": 0}))
    assert_allclose(line.get_ydata(), np.polyval(np.polyfit(x, table["y"], 1), line.get_xdata()))
    assert (own.get_ydata() - line.get_ydata()).min() > 6


def test_levels_keep_their_declared_order_and_a_readable_name(table):
    fit = known("y ~ x * C(seat, levels=[2, 0, 3, 1], baseline=2)", table)
    ticks = plots.curve(fit, "seat").axes[0].get_xticklabels()
    assert [each.get_text() for each in ticks] == ["2", "0", "3", "1"]
    names = plots.coefficients(fit).axes[1].get_yticklabels()
    assert names[-1].get_text() == "coef[x:C(seat)[T.1]]"


def test_ratios_are_drawn_around_1():
    table = {"arm": list("aabb"), "n": [4, 6, 20, 10]}
    fit = po.fit(models.Regression("n ~ arm", "poisson"), table, "ml")
    axes = plots.coefficients(fit, exp=True).axes[1]
    assert axes.collections[0].get_offsets()[0, 0] == pytest.approx(3, rel=1e-5)
    assert (axes.get_xscale(), axes.lines[-1].get_xdata()[0]) == ("log", 1)


def test_rows_with_one_fitted_value_are_drawn_in_their_order():
    fit = known("y ~ (1 | study)", {"study": list("abcde"), "y": [3, 1, 4, 1, 5]})
    assert plots.residuals(fit).axes[0].collections[0].get_offsets()[:, 0].tolist() == [
        *range(1, 6)
    ]
