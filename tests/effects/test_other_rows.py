"""Interactions, balanced grids, poststratification, y's own units, many rows, and forest plots."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tolerances import assert_within_error, draws_of

import posterity as po
from posterity import families, models, priors
from posterity.effects import averages, row_sums

ROW = np.arange(60)
TRIAL = pd.DataFrame(
    {
        "arm": np.array(list("abc"))[ROW % 7 % 3],
        "visit": np.where(ROW % 5 > 1, "v2", "v1"),
        "site": np.where(ROW % 11 > 7, "s", "n"),
        "x": ROW * 37 % 23 / 5,
        "old": 1 * (ROW % 4 == 0),
    }
)
SHIFTS = 0.3 * (TRIAL.arm == "b") * (TRIAL.visit == "v2") + 0.4 * (TRIAL.site == "s")
TRIAL["y"] = np.exp(1 + SHIFTS + 0.2 * TRIAL.x + 0.3 * TRIAL.old + 0.4 * np.sin(ROW**2))
TRIAL["ill"] = 1 * (np.sin(3 * ROW**2) + 0.2 * TRIAL.x > 0.4)
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}


def figures(draws):
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]


def test_a_balanced_grid_and_contrasts_of_contrasts_are_those_of_emmeans():
    """The figures are from R's emmeans, emtrends and contrast(interaction = "revpairwise")."""
    formula = "y ~ arm * visit + site * x + I(x ** 2) + old"
    model = models.LinearRegression(formula, noise_sd=2.0985844, **FLAT)
    point, fit = (po.fit(model, TRIAL, method, seed=1) for method in ("ml", "auto"))
    for call, column, estimates, errors in [
        (po.means, "arm", [6.0847859, 8.5740777, 6.3509781], [0.57685, 0.66109, 0.67311]),
        (po.contrasts, ["arm", "visit"], [1.4125002, 0.2249343, -1.187566], [1.418, 1.41, 1.543]),
        (po.slopes, "x", [1.5715206], [0.24315]),
    ]:
        assert_allclose(call(point, column, balanced=True)["mean"], estimates, rtol=1e-5)
        assert_within_error(call(fit, column, balanced=True)["sd"] / errors, 1, 8000**-0.5)
    found = po.contrasts(fit, ["arm", "visit"], by="site")
    assert (found.index.names, found.index[4]) == (
        ["site", "arm", "visit"],
        ("s", "c - a", "v2 - v1"),
    )
    fit = po.fit(models.LogisticRegression("ill ~ arm + site + x"), TRIAL, "ml")
    expected = [0.47686986, 0.50031543, 0.28299753]  # after regrid()
    assert_allclose(po.means(fit, "arm", balanced=True)["mean"], expected, rtol=1e-4)
    fit = po.fit(models.LinearRegression("log(y) ~ arm + site + x"), TRIAL, "ml")
    expected = [1.31815824, 1.04431623, 0.79225406]
    assert_allclose(po.contrasts(fit, "arm", scale="ratio")["mean"], expected)


def test_a_ratio_of_ratios_is_the_interactions_coefficient():
    fit = po.fit(models.LogisticRegression("ill ~ old * visit * site"), TRIAL, "map")
    found = po.contrasts(fit, ["old", "visit", "site"], scale="odds")["mean"]
    assert found.to_dict() == {
        ("1 / 0", "v2 / v1", "s / n"): pytest.approx(fit.summary(exp=True)["mean"].iloc[-1])
    }


@pytest.mark.parametrize(
    ("response", "mean", "slope"),
    [
        ("log(y)", lambda m, v: np.exp(m + v / 2), lambda m, v: np.exp(m + v / 2)),
        ("sqrt(y + 50)", lambda m, v: m**2 + v - 50, lambda m, _: 2 * m),
    ],
)
def test_effects_in_the_columns_units_include_the_noise_and_the_groups(response, mean, slope):
    model = models.LinearRegression(f"{response} ~ old + x + (1 | arm)", group_sd=0.05)
    fit = po.fit(model, TRIAL, seed=1, draws=1000)
    coef, variance = draws_of(fit, "coef"), draws_of(fit, "noise_sd")[:, None] ** 2 + 0.05**2
    young, old = (coef @ [ROW * 0 + 1, ROW * 0 + each, TRIAL.x] for each in (0, 1))
    first, second = (mean(each, variance).mean(axis=1) for each in (young, old))
    assert_allclose(po.means(fit, "old", scale="response").loc[1], figures(second))
    assert_allclose(po.contrasts(fit, "old", scale="response").iloc[0], figures(second - first))
    assert_allclose(po.contrasts(fit, "old", scale="ratio").iloc[0], figures(second / first))
    found = po.slopes(fit, "x", at={"old": 1}, scale="response").iloc[0]
    assert_allclose(found, figures(coef[:, 2] * slope(old, variance).mean(axis=1)), rtol=1e-5)
    assert po.plots.means(fit, "old", scale="response").axes[0].get_xlabel() == "y"


@pytest.fixture(scope="module")
def poll():
    rows = {"state": list("aabbccdd"), "area": list("wwwweeee"), "sex": list("fmfmfmfm")}
    rows |= {"yes": [9, 5, 3, 2, 12, 11, 7, 4], "n": [20, 15, 12, 9, 18, 20, 10, 14]}
    family, formula = families.Binomial(trials="n"), "yes ~ sex + (1 | state) + (1 | area)"
    return po.fit(models.Regression(formula, family, group_sd=0.5), rows, "laplace", seed=1)


CENSUS = pd.DataFrame({"state": list("abcd") * 2, "sex": list("ffffmmmm"), "coast": [0, 1] * 4})
CENSUS = CENSUS.assign(area=list("wwee") * 2, people=[5.5, 90, 20, 0, 7, 80, 25, 3])
pytestmark = pytest.mark.filterwarnings("ignore::posterity.FitWarning")


def test_a_census_weights_each_cell_with_its_own_levels_effects(poll):
    cells, people = poll.mean_draws(CENSUS.assign(n=1)), CENSUS.people
    expected = figures(cells @ people / people.sum())
    for data, weights in [
        (CENSUS, "people"),
        (CENSUS.drop(columns="area"), "people"),  # a state brings its area
        (CENSUS.assign(n=people), "n"),  # which does not count again as the trials
        (CENSUS.assign(n=people), None),
    ]:
        assert_allclose(po.means(poll, data=data, weights=weights).iloc[0], expected)
    for name, value in (("state", "b"), ("coast", 1)):
        found = po.means(poll, within=name, data=CENSUS, weights="people").loc[value]
        own = people * (CENSUS[name] == value)
        assert_allclose(found, figures(cells @ own / own.sum()))
    expected = po.means(poll, at={"sex": "f"})
    assert_allclose(po.means(poll, data={"sex": ["f"]}), expected)
    assert_allclose(po.means(poll, data=CENSUS[:4], groups="population"), expected)


def test_a_level_brings_its_outer_level_however_the_table_spells_it():
    rows = TRIAL.assign(school=ROW // 5, town=ROW // 20)
    model = models.LinearRegression("y ~ (1 | school) + (1 | town)", group_sd=1, noise_sd=2)
    fit = po.fit(model, rows, seed=1, draws=200)
    expected = figures(fit.mean_draws({"school": [1, 9], "town": [0, 2]}).mean(axis=1))
    assert_allclose(po.means(fit, data={"School": ["1", "9"]}).iloc[0], expected)


@pytest.mark.filterwarnings("ignore:The fit has not seen")
def test_each_unseen_level_has_an_effect_of_its_own_in_pieces_of_any_size(monkeypatch):
    model = models.LinearRegression("y ~ x + (1 | arm)", group_sd=4, noise_sd=1)
    fit, census = po.fit(model, TRIAL, seed=1), {"arm": list("pqrs") * 50, "x": np.arange(200) / 50}
    centres = draws_of(fit, "coef") @ [1, 1.99]
    found = po.means(fit, data=census)
    assert_within_error(found["sd"] / np.sqrt(centres.var() + 4**2 / 4), 1, 8000**-0.5)
    assert list(po.means(fit, data=census, within="arm").index) == list("pqrs")
    assert po.plots.means(fit, data=census, within="arm").axes[0].get_ylabel() == "arm"
    monkeypatch.setattr(averages, "_CELLS_PER_PIECE", 1)
    assert_allclose(po.means(fit, data=census), found)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": "people"}, "as data="),
        ({"data": CENSUS, "weights": "peple"}, "people"),
        ({"data": CENSUS.assign(people=-1), "weights": "people"}, "negative"),
        ({"data": CENSUS.assign(people=0), "weights": "people"}, "above 0"),
        ({"data": CENSUS.assign(people=np.nan), "weights": "people"}, "in 8 rows"),
        ({"data": CENSUS.assign(sex=[None, *"fffmmmm"])}, "such as row 1"),
        ({"data": CENSUS.drop(columns="sex")}, "no column 'sex'"),
        ({"data": CENSUS.assign(sex="x")}, "not in the fitted data"),
        ({"data": CENSUS, "balanced": True}, "not both"),
        ({"scale": "log"}, "scale"),
    ],
)
def test_a_table_that_cannot_be_averaged_over_is_refused(poll, settings, message):
    with pytest.raises(po.InputError, match=message):
        po.means(poll, **settings)


def test_many_rows_have_the_answers_of_every_row_under_every_draw(monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.lognormal(size=1500), "arm": rng.choice([0, 1], 1500)})
    table["rare"] = 1 * (table.index < 12)
    y = table["ill"] = 1 * (rng.logistic(size=1500) < table.x / 2 + table.arm - 1)
    fit = po.fit(models.LogisticRegression("ill ~ x + arm + rare"), table, seed=1, draws=1000)
    coef = draws_of(fit, "coef")
    own, *arms = (
        special.expit(coef @ [0 * y + 1, table.x, 0 * y + arm, table.rare])
        for arm in (table.arm, 0, 1)
    )
    explained, left = own.var(axis=1), (y.to_numpy() - own).var(axis=1)
    monkeypatch.setattr(row_sums, "_CHEAP_VALUES", 0)
    monkeypatch.setattr(row_sums, "_EFFORTS", (1, 3))  # with no exact sums to fall back on
    for found, draws in [
        (po.contrasts(fit, "arm"), (arms[1] - arms[0]).mean(axis=1)),
        (po.slopes(fit, "x"), coef[:, 1] * (own * (1 - own)).mean(axis=1)),
        (po.r_squared(fit), explained / (explained + left)),
    ]:
        assert_allclose(found.iloc[0], figures(draws), atol=draws.std() / np.sqrt(len(draws)))
    monkeypatch.setattr(row_sums, "_EFFORTS", (1, 0))
    monkeypatch.setattr(row_sums, "_sample_size", lambda _: 2)  # so the shortcut fails its test
    assert_allclose(po.means(fit).iloc[0], figures(own.mean(axis=1)))


def test_a_curve_over_many_rows_has_the_answers_of_every_row_under_every_draw():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1500), "z": rng.lognormal(size=1500)})
    table["arm"] = rng.choice([0, 1], 1500)
    table["y"] = rng.poisson(np.exp(table.x * table.z / 8 + table.arm * np.log(table.z) / 2))
    fit = po.fit(models.PoissonRegression("y ~ x * z + arm * log(z)"), table, seed=1, draws=1000)
    coef = dict(zip(fit.summary().index.str[5:-1], draws_of(fit, "coef").T[..., None], strict=True))
    grid, z = np.linspace(-3, 3, 21), table.z.to_numpy()
    found = [each(fit, "x", "arm", {"x": grid}) for each in (po.means, po.slopes)]
    for arm, x in itertools.product([0, 1], grid):
        slope = coef["x"] + coef["x:z"] * z
        rest = coef["z"] * z + (coef["log(z)"] + arm * coef["arm:log(z)"]) * np.log(z)
        means = np.exp(coef["Intercept"] + slope * x + arm * coef["arm"] + rest)
        for own, each in zip(found, (means, slope * means), strict=True):
            draws = each.mean(axis=1)
            error = 2 * draws.std() / np.sqrt(len(draws))  # of the two samples of rows
            assert_allclose(own.loc[arm, x][:2], figures(draws)[:2], atol=error)


def test_a_time_runs_along_the_horizontal_axis_and_the_report_shows_its_interaction(tmp_path):
    fit = po.fit(models.LinearRegression("y ~ arm * visit"), TRIAL, seed=1)
    for call, series in (("means", "b"), ("contrasts", "c - a")):
        (axes,) = getattr(po.plots, call)(fit, "arm", by="visit").axes
        expected = getattr(po, call)(fit, "arm", by="visit").xs(series, level=1)
        assert axes.get_xlabel() == "visit"
        assert_allclose(axes.lines[1].get_ydata(), expected["mean"])
    po.report(fit, tmp_path / "report.html", verify=False)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The mean at each visit and arm: visit." in page
    assert "arm × visit: c - b, v2 - v1" in page


def test_a_forest_plot_has_the_figures_of_a_meta_analysis_with_known_tau():
    y, se, tau = np.array([0.1, -0.6, -0.9, 0.3]), np.array([0.1, 0.3, 0.5, 0.2]), 0.4
    family = families.Gaussian(known_sd="se")
    model = models.Regression("y ~ (1 | study)", family, group_sd=tau, intercept=priors.Flat())
    fit = po.fit(model, {"study": list("abcd"), "y": y, "se": se}, seed=1)
    figure = po.plots.forest(fit, exp=True)
    own, _, _, shrunken, new = figure.axes[0].collections
    assert_allclose(np.log(np.array(own.get_segments())[:, 1, 0]), y + special.ndtri(0.975) * se)
    weights, error = 1 / (tau**2 + se**2), 1 / np.sqrt(4000)
    pooled, sd = np.average(y, weights=weights), np.sqrt(tau**2 + 1 / weights.sum())
    expected = pooled + tau**2 * weights * (y - pooled)
    assert_within_error(np.log(shrunken.get_offsets()[:, 0]), expected, se * error)
    ends = np.log(new.get_segments()[0][:, 0])
    assert_within_error(ends, pooled + 1.96 * sd * np.array([-1, 1]), 2.7 * sd * error)
    typical = 3 * (se**-2).sum() / ((se**-2).sum() ** 2 - (se**-4).sum())
    assert f"τ = 0.4, I² = {tau**2 / (tau**2 + typical):.0%}." in figure.get_supxlabel()
    texts = [each.get_text() for each in figure.axes[0].child_axes[0].get_yticklabels()]
    assert [text.split()[-1] for text in texts[:4]] == [f"{w:.1%}" for w in weights / weights.sum()]
    with pytest.raises(po.InputError, match="known_sd"):
        po.plots.forest(po.fit(models.LinearRegression("y ~ x"), TRIAL))


def test_a_forest_plot_of_counts_is_that_of_their_log_odds_ratios():
    a, b, c, d = cells = np.array([[4, 6, 62], [119, 300, 900], [11, 29, 48], [128, 274, 700]])
    table = dict(zip("abcd", cells, strict=True), study=list("xyz"), y=np.log(a * d / (b * c)))
    table["se"], found = np.sqrt((1 / cells).sum(axis=0)), []
    for y, sd in ("I(log(a*d/(b*c)))", "sqrt(1/a + 1/b + 1/c + 1/d)"), ("y", "se"):
        model = models.Regression(f"{y} ~ (1 | study)", families.Gaussian(known_sd=sd), group_sd=1)
        axes = po.plots.forest(po.fit(model, table, seed=1), exp=True).axes[0]
        found.append(np.vstack([axes.collections[k].get_offsets() for k in (1, 3)]))
    assert_allclose(*found)
