"""Effects over the population of levels, for each trial, and where a few draws set a mean."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tolerances import draws_of

import posterity as po
from posterity import families, models, priors

NODES = np.linspace(-9, 9, 361)
MASSES = special.softmax(-(NODES**2) / 2)


def figures(draws):
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]


@pytest.fixture(scope="module")
def plots():
    """A split plot: each of 5 blocks has a plot of each arm, with four rows."""
    rng, row = np.random.default_rng(0), np.arange(40)
    table = pd.DataFrame({"block": row // 8, "arm": np.array(list("ab"))[row // 4 % 2]})
    table = table.assign(plot=row // 4, x=rng.normal(size=40))
    shifts = 2 * rng.normal(size=5)[table.block] + 2 * rng.normal(size=10)[table["plot"]]
    return table.assign(y=shifts + table.x + rng.normal(size=40))


def fitted(formula, table):
    return po.fit(models.Regression(formula, group_sd=2), table, seed=1, draws=1000)


@pytest.mark.parametrize("groups", ["population", "fitted", "new", "none"])
@pytest.mark.parametrize("terms", ["(1 | arm:block)", "(1 | block/arm)", "(1 | arm:plot)"])
def test_setting_a_treatment_moves_no_row_to_another_plot(plots, terms, groups):
    fit = fitted(f"y ~ arm + {terms}", plots)
    found = po.contrasts(fit, "arm", groups=groups).iloc[0]
    assert_allclose(found, figures(draws_of(fit, "coef")[:, 1]))


def test_a_slope_is_the_populations_unless_the_call_names_the_levels(plots):
    fit = fitted("y ~ x + (x || block)", plots)
    slope, own = draws_of(fit, "coef")[:, 1], draws_of(fit, "block_effect")[..., 1]
    assert_allclose(po.slopes(fit, "x").iloc[0], figures(slope))
    assert_allclose(po.slopes(fit, "x", groups="fitted").iloc[0], figures(slope + own.mean(1)))
    for named in ({"by": "block"}, {"within": "block"}, {"at": {"block": [2, 3]}}):
        assert_allclose(po.slopes(fit, "x", **named).loc[3], figures(slope + own[:, 3]))


def test_levels_that_are_numbers_are_drawn_as_dots(plots):
    fit = fitted("y ~ (1 | g)", plots.assign(g=np.arange(40) // 2))
    assert not po.plots.means(fit, "g").axes[0].lines


def test_a_named_level_brings_its_outer_levels_and_averages_over_its_inner_ones(plots):
    fit = fitted("y ~ 1 + (1 | block/plot)", plots)
    mean, block = draws_of(fit, "coef")[:, 0], draws_of(fit, "block_effect")[:, 3, 0]
    assert_allclose(po.means(fit, "block").loc[3], figures(mean + block))
    plot = draws_of(fit, "block:plot_effect")[:, 7, 0]
    assert_allclose(po.means(fit, "plot").loc[7], figures(mean + block + plot))


def test_a_call_that_names_every_column_of_a_level_gets_that_level(plots):
    fit = fitted("y ~ arm + (1 | arm:block)", plots)
    expected = fit.mean_draws({"arm": ["a", "b"], "block": [2, 2]})
    assert_allclose(po.means(fit, "arm", by="block").loc[2, "b"], figures(expected[:, 1]))
    assert_allclose(po.means(fit, "block").loc[2], figures(expected.mean(axis=1)))


def test_a_trend_has_a_slope_beside_the_effects_of_its_own_values(plots):
    fit = fitted("y ~ block + (1 | block)", plots)
    for groups in ("population", "fitted"):
        found = po.slopes(fit, "block", groups=groups).iloc[0]
        assert_allclose(found, figures(draws_of(fit, "coef")[:, 1]))


@pytest.mark.parametrize(
    ("family", "response"),
    [
        ("bernoulli", lambda y: y > 0),
        (families.Binomial(trials=1, link="cloglog"), lambda y: 1 * (y > 0)),
        (families.Ordinal(link="probit"), lambda y: np.digitize(y, [-1, 1])),
        ("ordinal", lambda y: np.digitize(y, [-1, 1])),
        ("beta", lambda y: special.expit(y / 2)),
        ("lognormal", lambda y: np.exp(y / 2)),
        (families.Poisson(zero_inflation=0.2), lambda y: np.exp(y / 2).round()),
    ],
)
def test_a_mean_is_integrated_over_every_groups_effects(plots, family, response):
    sds = {"Intercept | block": 1.2, "x | block": 0.7, "plot": 0.5}
    model = models.Regression("y ~ arm + x + (x || block) + (1 | plot)", family, group_sd=sds)
    fit = po.fit(model, plots.assign(y=response(plots.y)), "map")
    # An effect of any size is a shift of x.
    shifts = np.sqrt(1.2**2 + (0.7 * 1.5) ** 2 + 0.5**2) * NODES / fit.summary()["mean"]["coef[x]"]
    each = fit.mean_draws({"arm": ["b"] * len(NODES), "x": 1.5 + shifts}, groups="none")[0]
    found = po.means(fit, at={"arm": "b", "x": 1.5})["mean"]
    assert_allclose(found, np.ravel(MASSES @ each)[-len(found) :], rtol=1e-4)


def test_each_draw_is_integrated_under_its_own_sds_and_correlation(plots):
    table = plots.assign(y=plots.y > 0)
    fit = po.fit(models.LogisticRegression("y ~ x + (x | block)"), table, seed=1, draws=2000)
    (first, second), corr = draws_of(fit, "group_sd").T, draws_of(fit, "group_corr")[:, 0]
    sd = np.sqrt(first**2 + 2 * 2 * corr * first * second + 2**2 * second**2)
    each = special.expit((draws_of(fit, "coef") @ [1, 2])[:, None] + sd[:, None] * NODES) @ MASSES
    assert_allclose(po.means(fit, at={"x": 2}).iloc[0], figures(each), atol=2e-5)


def test_the_groups_of_a_parameter_are_integrated_too_unless_the_mean_is_infinite(plots):
    table = plots.assign(y=np.exp(plots.y / 2).round())
    family = families.Poisson(zero_inflation="~ (1 | block)")
    fit = po.fit(models.Regression("y ~ 1", family, group_sd=1.5), table, "map")
    rate, zeros = fit.summary()["mean"]
    expected = np.exp(rate) * special.expit(-zeros + 1.5 * NODES) @ MASSES
    assert po.means(fit)["mean"].item() == pytest.approx(expected, rel=1e-4)
    family = families.LogNormal(noise_sd="~ (1 | block)")
    fit = po.fit(
        models.Regression("y ~ 1", family, group_sd=0.5), table.assign(y=np.exp(plots.y)), "map"
    )
    with pytest.raises(po.InputError, match="infinite"):
        po.means(fit)


@pytest.mark.parametrize("sd", [0.5, 6.0])
def test_truncated_counts_are_averaged_over_the_groups_of_their_shape(plots, sd):
    table = plots.assign(y=1 + np.exp(plots.y / 2).round())
    family = families.NegativeBinomial(shape="~ (1 | block)", truncated=True)
    fit = po.fit(models.Regression("y ~ 1", family, group_sd=sd), table, "map")
    rate, shape = np.exp(fit.summary()["mean"])
    nodes = np.linspace(-15, 15, 601)
    shapes = shape * np.exp(sd * nodes)
    each = rate / -np.expm1(-shapes * np.log1p(rate / shapes))
    expected = each @ special.softmax(-(nodes**2) / 2)
    assert po.means(fit)["mean"].item() == pytest.approx(expected, rel=1e-4)


CLICKS = {"arm": list("aabb"), "device": list("mtmt"), "k": [10000, 60, 10600, 20]}
CLICKS["n"] = [100000, 400, 100000, 400]


@pytest.mark.parametrize(
    "model",
    [
        models.Regression("k ~ arm * device", families.Binomial(trials="n")),
        models.Regression("k ~ arm * device + offset(log(n))", "poisson"),
        models.PoissonRegression("k ~ arm * device", exposure="n"),
    ],
)
def test_a_count_is_for_one_trial_and_every_trial_counts_alike(model, tmp_path):
    fit, gap = po.fit(model, CLICKS, "ml"), (10620 - 10060) / 100400
    assert_allclose(po.contrasts(fit, "arm")["mean"], gap, rtol=1e-4)
    found = po.contrasts(fit, "arm", at={"n": [1, 1000]})["mean"]
    assert_allclose(found, [gap, 1000 * gap], rtol=1e-4)
    assert_allclose(po.means(fit, within="device")["mean"], [0.103, 0.1], rtol=1e-4)
    assert po.plots.means(fit, "arm").axes[0].get_xlabel() == "k / n"
    fit.save(tmp_path / "fit.nc", keep_data=False)
    found = po.means(po.load(tmp_path / "fit.nc"), "arm", at={"device": "t"})
    assert_allclose(found["mean"], [0.15, 0.05], rtol=1e-4)


def test_the_trials_may_be_an_input_too():
    table = {"k": [0, 1, 2, 2, 6], "n": [0, 3, 4, 6, 8]}
    fit = po.fit(models.Regression("k ~ n", families.Binomial(trials="n")), table, "ml")
    intercept, slope = fit.summary()["mean"]
    chance = special.expit(intercept + slope * np.array(table["n"]))
    expected = slope * np.average(chance * (1 - chance), weights=table["n"])
    assert po.slopes(fit, "n")["mean"].item() == pytest.approx(expected, rel=1e-6)


@pytest.fixture(scope="module")
def sites():
    """The log of a new site's rate has an sd of 4, so its draws' Pareto k is far over 0.7."""
    table = {"site": np.arange(20) // 4, "y": np.repeat([2, 30, 7, 90, 11], 4)}
    return po.fit(models.Regression("y ~ (1 | site)", "poisson", group_sd=4), table, seed=1)


def test_a_mean_that_a_few_draws_set_gives_way_to_the_median(sites):
    found, draws = po.means(sites, groups="new").iloc[0], draws_of(sites, "coef")[:, 0]
    assert found[["mean", "sd"]].isna().all()
    assert found["lower"] < found["median"] < found["upper"]
    assert abs(np.log(found["median"]) - draws.mean()) < 4 / 10  # its Monte Carlo error is 4/50
    assert "median" not in po.means(sites, "site")
    with pytest.warns(po.DataWarning, match="not seen"):
        assert "Medians" in po.plots.means(sites, "site", at={"site": [8, 9]}).get_supxlabel()


def test_so_does_that_of_a_prediction(sites):
    with pytest.warns(po.DataWarning, match="not seen"):
        found = sites.predict({"site": [1] * 300 + [9]})
    assert found[["mean", "mean_sd", "sd"]].isna().sum().tolist() == [1, 1, 1]
    middle = sites.predict({"site": [9]}, 1e-6, groups="new")["lower"].item()
    assert found["median"].dropna().to_dict() == {300: middle}
    assert po.decide(sites, {"site": [9]}, "absolute", groups="new")["action"].item() == middle
    with pytest.raises(po.InputError, match="absolute"):
        po.decide(sites, {"site": [9]}, groups="new")
    mixed = po.average({"a": sites, "b": sites}, "evidence").predict({"site": [9]}, groups="new")
    assert np.isnan(mixed["mean"].item())
    assert abs(mixed["median"].item() - middle) <= 1


def test_so_do_those_of_a_ratio_and_of_an_undone_log():
    model = models.LinearRegression("log(y) ~ x", coef=priors.Normal(0, 5), noise_sd=1)
    fit = po.fit(model, {"x": [0, 0.01, 0.02], "y": [1, 2, 3]}, seed=1)
    median = np.median(np.exp(draws_of(fit, "coef")[:, 1]))
    for found in (fit.summary(exp=True).iloc[1], po.hypothesis(fit, "exp(coef[x])").iloc[0]):
        assert np.isnan(found["mean"])
        assert found["median"] == pytest.approx(median)
    fit = po.fit(
        models.LinearRegression("log(y) ~ (1 | g)", group_sd=priors.LogNormal(1.4, 0.1)),
        {"g": [0, 0, 1, 1], "y": [1, 2, 3, 4]},
        seed=1,
    )
    found = fit.predict({"g": [5]}, groups="new", scale="response").iloc[0]
    assert np.isnan(found["mean"])
    assert found["lower"] < found["median"] < found["upper"]


def test_a_closed_forms_widest_noise_does_not_set_an_undone_log():
    logs, model = special.ndtri((np.arange(12) + 0.5) / 12), models.LinearRegression("log(y) ~ 1")
    few, more = (
        po.fit(model, {"y": np.exp(each)}).predict({"x": [0]}, scale="response").iloc[0]
        for each in (2 * logs[::3], logs)
    )
    assert np.isnan(few["mean"])
    assert more["median"] < more["mean"] < more["upper"]
