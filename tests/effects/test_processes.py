"""Means, contrasts and slopes beside processes in time and space, and related levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special
from tolerances import assert_average, assert_within_error, draws_of

import posterity as po
from posterity import priors
from posterity.models import LinearRegression, Regression

RNG, ROW = np.random.default_rng(0), np.arange(24)
TABLE = pd.DataFrame({"g": np.array(list("abc"))[ROW // 8], "t": 1.0 + ROW % 8})
TABLE = TABLE.assign(x=RNG.normal(size=24), y=RNG.normal(size=24) + TABLE.t / 2)
TABLE = TABLE.assign(count=RNG.poisson(TABLE.t))
MAP = {"g": {"a": ["b"], "b": ["a", "c"], "c": ["b"]}}
KINSHIP = pd.DataFrame(
    2 * 0.5 ** np.abs(np.subtract.outer(range(4), range(4))), *[list("abcd")] * 2
)
SD, CORR = 0.8, 0.6


def known(terms):
    every = {
        "ar1": {"process_sd": SD, "process_corr": CORR},
        "rw": {"process_sd": SD},
        "bym2": {"process_sd": SD, "spatial_share": 0.5, "neighbours": MAP},
        "(1 | g)": {"group_sd": SD, "group_cov": {"g": KINSHIP}},
    }
    return {name: value for key in every if key in terms for name, value in every[key].items()}


def exact(terms, table=TABLE):
    model = LinearRegression(f"y ~ {terms}", noise_sd=1, coef=priors.Normal(0, 2), **known(terms))
    return po.fit(model, table, seed=1, draws=2000)


def figures(draws):
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])]


@pytest.mark.parametrize("groups", ["population", "fitted", "new", "none"])
@pytest.mark.parametrize("process", ["ar1(t)", "rw(t, order=2)", "ar1(t | g)", "rw(log(t) | g)"])
def test_a_slope_holds_a_rough_process_fixed(process, groups):
    fit = exact(f"t + {process}")
    for at in (None, {"t": 4.5}, {"t": 12}):
        found = po.slopes(fit, "t", at=at, groups=groups).iloc[0]
        assert_allclose(found, figures(draws_of(fit, "coef")[:, 1]), atol=1e-7)


def test_a_slope_that_only_a_rough_process_could_give_is_refused():
    with pytest.raises(po.InputError, match=r"Only ar1\(t\) reads 't'.*po.contrasts"):
        po.slopes(exact("x + ar1(t)"), "t")


@pytest.mark.parametrize("groups", ["new", "none"])
@pytest.mark.parametrize(("process", "column"), [("ar1(t)", "t"), ("rw(t)", "t"), ("bym2(g)", "g")])
def test_a_process_without_a_bar_keeps_its_fitted_values(process, column, groups):
    fit = exact(process)
    pd.testing.assert_frame_equal(fit.predict(TABLE, groups=groups), fit.predict(TABLE))
    expected = figures(fit.mean_draws(TABLE[-1:]))
    assert_allclose(po.means(fit, column, groups=groups).iloc[-1], expected)


@pytest.mark.parametrize("term", ["ar1(t | g)", "rw(t | g)", "(1 | g)"])
def test_a_term_with_a_bar_is_an_effect_of_its_group(term):
    fit = exact(term)
    level, own = draws_of(fit, "coef")[:, 0], fit.mean_draws(TABLE)
    for groups in ("population", "none"):
        assert_allclose(po.means(fit, groups=groups).iloc[0], figures(level))
    assert_allclose(po.means(fit, groups="fitted").iloc[0], figures(own.mean(axis=1)))
    assert_allclose(po.means(fit, "g").loc["b"], figures(own[:, 8:16].mean(axis=1)))
    typical, new = (fit.predict(TABLE[:8], groups=groups) for groups in ("none", "new"))
    assert_allclose(new["mean_sd"] ** 2 - typical["mean_sd"] ** 2, np.diag(covariance(term)))
    found = po.means(fit, groups="new")["sd"].item()
    expected = (level.var() + covariance(term).mean()) ** 0.5
    assert_within_error(found, expected, expected / np.sqrt(2 * len(level)))


def covariance(term):
    """Of a new level's effects at the eight times."""
    gaps, centring = np.abs(np.subtract.outer(range(8), range(8))), np.eye(8) - 1 / 8
    each = {"a": CORR**gaps, "r": -centring @ gaps @ centring / 2, "(": np.full((8, 8), 2)}
    return SD**2 * each[term[0]]


@pytest.mark.parametrize("term", ["ar1(t | g)", "rw(t | g)", "(1 | g)"])
def test_a_log_links_population_has_the_lognormal_mean_and_slope(term):
    fit = po.fit(Regression(f"count ~ t + {term}", "poisson", **known(term)), TABLE, "map")
    level, slope = fit.summary()["mean"]
    means = np.exp(level + slope * np.arange(1, 9) + np.diag(covariance(term)) / 2)
    assert_allclose(po.means(fit, "t")["mean"], means)
    assert_allclose(po.slopes(fit, "t")["mean"], slope * means.mean(), rtol=1e-6)


def test_a_contrast_with_a_later_time_is_a_step_along_one_path():
    found = po.contrasts(exact("rw(t)"), "t", at={"t": [10, 14]}).iloc[0]
    assert_within_error(found[["mean", "sd"]], [0, 2 * SD], 2 * SD / np.sqrt([2000, 4000]))


def test_a_point_fits_mean_at_a_later_time_averages_over_the_paths():
    fit = po.fit(Regression("count ~ rw(t)", "poisson", process_sd=0.3), TABLE, "map")
    last, later = po.means(fit, "t", at={"t": [8, 12]})["mean"]
    growth = np.exp(4 * 0.3**2 / 2)
    assert_within_error(later / last, growth, growth * np.sqrt((growth**2 - 1) / 2000))


def test_an_exposure_that_is_also_a_time_keeps_its_values():
    fit = po.fit(
        Regression("count ~ rw(t) + offset(log(t))", "poisson", process_sd=1), TABLE, "map"
    )
    assert_allclose(po.means(fit)["mean"], fit.predict(TABLE)["mean"].sum() / TABLE.t.sum())


@pytest.mark.parametrize("process", ["ar1(t | g)", "rw(t | g)"])
def test_a_series_group_effects_are_by_level_and_time(process):
    fit = exact(f"0 + {process}", table := TABLE[3:])
    prior = np.kron(np.eye(3), covariance(process))[3:, 3:]
    if process.startswith("rw"):  # the first level sums to 0 over its own five times
        centring = np.eye(5) - 1 / 5
        prior[:5, :5] = centring @ prior[:5, :5] @ centring
    gain = prior @ np.linalg.inv(prior + np.eye(21))
    for name in (None, "g", process):
        found = fit.group_effects(name)
        assert list(found.index) == [(g, f"{t:g}") for g, t in zip(table.g, table.t, strict=True)]
        assert_allclose(found[["mean", "sd"]].T, [gain @ table.y, np.diag(gain) ** 0.5])


@pytest.mark.parametrize(("process", "column"), [("bym2(g)", "g"), ("ar1(t)", "t")])
def test_an_area_or_a_time_has_the_effect_that_predictions_add(process, column):
    fit, rows = exact(f"0 + {process}"), TABLE.drop_duplicates(column)
    mean, sd = fit.predict(rows)[["mean", "mean_sd"]].to_numpy().T
    for name in (None, column, process):
        found = fit.group_effects(name)[["mean", "sd", "p_above"]]
        assert_allclose(found.T, [mean, sd, special.ndtr(mean / sd)])


@pytest.mark.filterwarnings("ignore::posterity.FitWarning")  # any draws will do
def test_relative_risks_are_the_areas_rates_over_the_typical_one():
    model = Regression("count ~ bym2(g)", "poisson", **known("bym2"))
    fit = po.fit(model, TABLE, "laplace", seed=1, draws=500)
    risks = np.asarray(fit.mean_draws({"g": list("abc")})) / np.exp(draws_of(fit, "coef"))
    expected = [*np.quantile(risks, [0.5, 0.025, 0.975], axis=0), (risks > 1).mean(axis=0)]
    assert_allclose(fit.group_effects(exp=True).loc[list("abc")].T, expected, rtol=1e-3)
    axes = po.plots.group_effects(fit, "g", exp=True).axes[0]
    assert_allclose(axes.lines[0].get_xdata(), np.sort(expected[0]), rtol=1e-3)


def test_a_groups_own_term_comes_before_its_series():
    fit = exact("(1 | g) + ar1(t | g)")
    assert len(fit.group_effects()) == len(fit.group_effects("g")) == 4
    with pytest.raises(po.InputError, match="Draw those with forecast"):
        po.plots.group_effects(fit, "ar1(t | g)")
    with pytest.raises(po.InputError, match="no group term"):
        po.fit(LinearRegression("y ~ s(x, k=4)", noise_sd=1, smooth_sd=1), TABLE).group_effects()


def test_a_relative_without_rows_has_the_effect_that_the_others_imply():
    fit = exact("0 + (1 | g)")
    prior, z = SD**2 * KINSHIP.to_numpy(), np.eye(4)[ROW // 8]
    posterior = np.linalg.inv(np.linalg.inv(prior) + z.T @ z)
    mean = posterior @ z.T @ TABLE.y
    assert_allclose(fit.group_effects()[["mean", "sd"]].T, [mean, np.diag(posterior) ** 0.5])
    assert_average(own := fit.mean_draws({"g": ["d"]}), mean[3])
    assert_allclose(po.means(fit, "g").loc["d"], figures(own))


def test_relatives_with_one_row_each_get_no_note_that_they_pass_for_noise():
    model = Regression("y ~ (1 | g)", group_cov={"g": KINSHIP})
    assert not [note for note in po.fit(model, TABLE[::8], "map").notes if "one row" in note]
