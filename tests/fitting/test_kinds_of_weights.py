"""Precision and sampling weights, against statsmodels and against the truth of simulations."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from tolerances import assert_close, assert_within_error

import posterity as po
from posterity import estimators, families, priors
from posterity.models import LinearRegression, Regression

ROWS = 200
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=ROWS), "w": RNG.lognormal(3, 0.8, ROWS)})
TABLE["g"] = np.resize(list("abcdefgh"), ROWS)
TABLE["y"] = 1 + TABLE.x + RNG.normal(0, 5 / TABLE.w**0.5)
TABLE["up"] = 1 * (TABLE.x + RNG.logistic(size=ROWS) > 0)
TABLE["k"] = RNG.negative_binomial(2, 2 / (2 + np.exp(1 + TABLE.x / 2)))
TABLE["amount"] = RNG.gamma(TABLE.w / 4, np.exp(TABLE.x) * 4 / TABLE.w)
PRECISE = LinearRegression("y ~ x", weights="w", weights_are="precision")
SURVEY = replace(PRECISE, weights_are="sampling")
FLAT = {"coef": priors.Flat(), "intercept": priors.Flat()}
ESTIMATES = ["mean", "sd", "lower", "upper"]


def streamed(table, folder):
    table.to_parquet(folder / "t.parquet")
    return po.scan_table(folder / "t.parquet")


def assert_covers(hits):
    assert_within_error(np.mean(hits, axis=0), 0.95, (0.95 * 0.05 / len(hits)) ** 0.5)


def test_fractions_are_refused_until_their_kind_is_said(tmp_path):
    model = replace(PRECISE, weights_are=None)
    whole = po.fit(model, TABLE.assign(w=2))
    for call in (
        lambda: po.fit(model, TABLE),
        lambda: po.fit(model, streamed(TABLE, tmp_path)),
        lambda: po.evaluate(model, TABLE.assign(w=2), test=TABLE),
        lambda: whole.update(TABLE),
    ):
        with pytest.raises(po.InputError, match=r"not whole in row 1 .* weights_are="):
            call()
    counted = po.fit(replace(model, weights_are="counts"), TABLE)
    assert counted.notes == []
    assert f"count as {TABLE.w.sum():,.6g} rows" in str(counted)


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ({"weights_are": "survey"}, "one of 'counts', 'precision', 'sampling'"),
        ({"weights": None}, "Name one in weights="),
        ({"family": "poisson"}, "offset"),
        ({"family": families.Gaussian(known_sd="s")}, "Keep known_sd="),
        ({"weights_are": "sampling", "formula": "y ~ (1 | g)"}, r"C\(g\)"),
        ({"weights_are": "sampling", "family": families.Gaussian("~ s(x)")}, r"ns\(x"),
        ({"weights_are": "sampling", "prior_scale": "evidence"}, "no evidence"),
        ({"weights_are": "sampling", "prior": priors.NormalInverseGamma(0, 1, 2, 1)}, "noise_sd="),
    ],
)
def test_a_model_that_cannot_honour_its_weights_names_the_cure(settings, cure):
    with pytest.raises(po.InputError, match=cure):
        Regression(**{"formula": "y ~ x", "weights": "w", "weights_are": "precision"} | settings)


def test_precision_weights_give_the_intervals_of_weighted_least_squares():
    # This prior is nearly 1/σ², under which credible intervals are confidence intervals.
    model = replace(PRECISE, **FLAT, noise_variance=priors.InverseGamma(1e-9, 1e-9))
    fit, theirs = po.fit(model, TABLE), smf.wls("y ~ x", TABLE, weights=TABLE.w).fit()
    assert fit.method == "exact"
    assert_allclose(fit.summary()[["lower", "upper"]][:2], theirs.conf_int(), rtol=1e-6)
    new, typical = pd.DataFrame({"x": [0, 1, 1], "w": [2, None, 0]}), stats.gmean(TABLE.w)
    ends = theirs.get_prediction(new, weights=[2, typical, typical]).conf_int(obs=True)
    assert_allclose(fit.predict(new)[["lower", "upper"]], ends, rtol=1e-6)
    assert_allclose(fit.predict({"x": [1]})[["lower", "upper"]], ends[1:2], rtol=1e-6)


def test_precision_weights_give_the_gaussian_evidence_with_group_terms_or_without():
    known = {"coef": priors.Normal(0, 2), "intercept": priors.Normal(0, 2), "noise_sd": 5}
    cov = 4 * (1 + np.outer(TABLE.x, TABLE.x)) + np.diag(25 / TABLE.w)
    same = TABLE.g.to_numpy()[:, None] == TABLE.g.to_numpy()
    grouped = replace(PRECISE, formula="y ~ x + (1 | g)", group_sd=0.5, **known)
    for model, whole in ((replace(PRECISE, **known), cov), (grouped, cov + same / 4)):
        fit, inverse = po.fit(model, TABLE), np.linalg.inv(whole)
        assert_allclose(
            fit.evidence.log_value, stats.multivariate_normal(cov=whole).logpdf(TABLE.y)
        )
        sds = np.diag(inverse) ** -0.5
        left_out = stats.norm(0, sds).logpdf(inverse @ TABLE.y * sds**2).sum()
        assert_allclose(po.compare({"a": fit, "b": fit})["elpd"], left_out)


def test_the_conjugate_prior_takes_precision_weights():
    fit = po.fit(replace(PRECISE, prior=priors.NormalInverseGamma(0, 4, 3, 2)), TABLE)
    shape = 2 / 3 * (4 * (1 + np.outer(TABLE.x, TABLE.x)) + np.diag(1 / TABLE.w))

    def density(rows):
        return stats.multivariate_t(shape=shape[np.ix_(rows, rows)], df=6).logpdf(TABLE.y[rows])

    assert_allclose(fit.evidence.log_value, density(range(ROWS)))
    few = po.fit(fit.model, TABLE[:6])
    left_out = sum(density(range(6)) - density(np.delete(range(6), n)) for n in range(6))
    assert_allclose(po.compare({"a": few, "b": few})["elpd"], left_out)


def test_a_precision_weight_multiplies_the_shape_of_a_gamma():
    model = Regression("amount ~ x", "gamma", weights="w", weights_are="precision")
    family = sm.families.Gamma(sm.families.links.Log())
    theirs = smf.glm("amount ~ x", TABLE, family=family, var_weights=TABLE.w).fit()
    assert_allclose(po.fit(model, TABLE, "ml").summary()["mean"][:2], theirs.params, atol=1e-5)
    shape = po.fit(model, TABLE, seed=1).summary().loc["shape"]
    means, grid = theirs.fittedvalues.to_numpy(), np.linspace(0.1, 0.5, 401)
    each = np.outer(grid, TABLE.w)
    masses = special.softmax(stats.gamma.logpdf(TABLE.amount, each, scale=means / each).sum(axis=1))
    # The likelihood of the shape, with its coefficients fitted, is far narrower than its prior.
    centre = masses @ grid
    assert_close(shape, centre, np.sqrt(masses @ (grid - centre) ** 2))


@pytest.mark.parametrize(
    ("formula", "family", "power"),
    [
        ("y ~ poly(x, 2) + ns(amount, df=2)", "gaussian", 0.5),
        ("y ~ s(x, k=5) + (1 | g)", "gaussian", 0.5),
        ("y ~ x", "student-t", 0.5),
        ("y ~ x", families.Gaussian(lower=0), 0.5),
        ("amount ~ x", "lognormal", 0.5),
        ("amount ~ x", "gamma", -1),
    ],
    ids=str,
)
def test_the_unit_of_precision_weights_changes_only_the_noise(formula, family, power):
    model = Regression(formula, family, weights="w", weights_are="precision")
    tables = [TABLE.assign(w=TABLE.w * unit) for unit in (1, 1e8)]
    plain, scaled = (po.fit(model, table, seed=1, draws=400) for table in tables)
    expected = plain.summary()[ESTIMATES]
    expected.loc[expected.index.isin(["noise_sd", "shape"])] *= 1e8**power
    assert_allclose(scaled.summary()[ESTIMATES], expected, rtol=1e-4, atol=1e-6)
    assert_allclose(scaled.evidence.log_value, plain.evidence.log_value, rtol=1e-6)
    new = TABLE[:3].drop(columns="w")
    assert_allclose(scaled.predict(new), plain.predict(new), rtol=1e-4)


@pytest.mark.parametrize(
    "model",
    [PRECISE, SURVEY, Regression("up ~ x", "bernoulli", weights="w", weights_are="sampling")],
    ids=str,
)
def test_streamed_updated_and_loaded_fits_equal_the_plain_one(model, tmp_path):
    fit, new = po.fit(model, TABLE, seed=1), {"x": [0, 1]}
    fit.save(tmp_path / "fit.nc", keep_data=False)
    stream = po.fit(model, streamed(TABLE, tmp_path), seed=1)
    first = streamed(TABLE[:50], tmp_path) if model is PRECISE else TABLE[:50]
    updated = po.fit(model, first, seed=1).update(TABLE[50:])
    for other in (stream, updated, po.load(tmp_path / "fit.nc", data=TABLE)):
        assert_allclose(other.summary()[ESTIMATES], fit.summary()[ESTIMATES], rtol=1e-6)
        pd.testing.assert_frame_equal(other.predict(new), fit.predict(new))
    with pytest.raises(po.InputError, match="differ from them"):
        po.load(tmp_path / "fit.nc", data=TABLE.assign(w=TABLE.w**2))


@pytest.mark.parametrize(("model", "weights"), [(PRECISE, None), (SURVEY, TABLE.w)], ids=["p", "s"])
def test_sampling_weights_weigh_averages_and_scores_and_precisions_do_not(model, weights):
    fit = po.fit(model, TABLE, "ml")
    fitted = fit.predict(TABLE)["mean"]
    assert_allclose(po.means(fit)["mean"], np.average(fitted, weights=weights))
    found = po.evaluate(model, TABLE, test=TABLE, method="ml", baselines=False).table
    assert_allclose(found["squared_error"], np.average((TABLE.y - fitted) ** 2, weights=weights))
    x, y = TABLE[["x", "w"]], TABLE.y
    spread = np.cov(y, aweights=weights, ddof=0)
    score = estimators.Regressor(model, method="ml").fit(x, y).score(x, y)
    assert_allclose(score, 1 - found["squared_error"] / spread)


def test_right_precision_weights_beat_none():
    models = {"plain": LinearRegression("y ~ x"), "weighted": PRECISE}
    assert po.compare({n: po.fit(m, TABLE) for n, m in models.items()}).index[0] == "weighted"
    assert po.evaluate(models, TABLE, baselines=False, seed=1).table.index[0] == "weighted"


@pytest.mark.parametrize(
    ("formula", "family", "theirs"),
    [
        ("y ~ x", "gaussian", sm.families.Gaussian()),
        ("up ~ x", "bernoulli", sm.families.Binomial()),
        ("k ~ x", "poisson", sm.families.Poisson()),
        ("amount ~ x", "gamma", sm.families.Gamma(sm.families.links.Log())),
    ],
)
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_sampling_weights_of_any_unit_give_the_sandwich(formula, family, theirs, unit):
    model = Regression(formula, family, weights="w", weights_are="sampling")
    fit = po.fit(model, TABLE.assign(w=TABLE.w * unit), seed=1)
    expected = smf.glm(formula, TABLE, family=theirs, var_weights=TABLE.w).fit(cov_type="HC0")
    assert_close(fit.summary()[:2], expected.params.to_numpy(), expected.bse.to_numpy())
    assert (fit.evidence, fit.notes) == (None, [])


def test_an_oversampled_group_keeps_its_own_precision():
    table = pd.DataFrame({"g": np.repeat(["a", "b"], 400), "up": np.resize([1, 0, 0, 0], 800)})
    model = Regression("up ~ 0 + g", "bernoulli", weights="w", weights_are="sampling")
    fit = po.fit(model, table.assign(w=np.repeat([1, 50], 400)), seed=1)
    assert_close(fit, special.logit(0.25), (400 * 0.25 * 0.75) ** -0.5)


def test_a_level_with_one_row_or_no_events_gets_no_narrower_than_without_weights():
    for formula, family, rows in (("y ~ g", "gaussian", 1), ("up ~ g", "bernoulli", 20)):
        table = pd.concat([TABLE.assign(g="a"), TABLE[:rows].assign(g="b", up=0)]).assign(w=1)
        model = Regression(formula, family, weights="w")
        plain, survey = (
            po.fit(replace(model, weights_are=kind), table, seed=1).summary().iloc[1:2]
            for kind in ("counts", "sampling")
        )
        assert_close(survey, plain["mean"], plain["sd"])


def test_a_firm_prior_is_not_rescaled_with_the_survey():
    fit = po.fit(replace(SURVEY, coef=priors.Normal(1, 0.002)), TABLE, seed=1)
    assert_close(fit.summary().loc[["coef[x]"]], 1, 0.002)


def test_leave_one_out_takes_out_a_surveys_whole_row():
    model = replace(SURVEY, formula="y ~ 1", intercept=priors.Flat(), noise_sd=2)
    w, y = TABLE.w / TABLE.w.mean(), TABLE.y
    scores = stats.norm((w @ y - w * y) / (ROWS - w), 2 * (1 + 1 / (ROWS - w)) ** 0.5).logpdf(y)
    error = (w * (scores - np.average(scores, weights=w))).std() * ROWS**0.5
    fits = {method: po.fit(model, TABLE, method, seed=1) for method in ("exact", "importance")}
    found = po.compare(fits)
    assert_allclose(found.loc["exact", ["elpd", "elpd_se"]].astype(float), [w @ scores, error])
    assert_allclose(found.loc["importance", "elpd"], w @ scores, rtol=1e-3)


def test_evaluate_keeps_a_surveys_rows_whole():
    found = po.evaluate(SURVEY, TABLE, baselines=False, seed=1)
    assert found.rows["model"].index.equals(TABLE.index)
    scores = found.rows["model"]["log_density"]
    theirs = sm.WLS(scores, np.ones(ROWS), TABLE.w).fit(cov_type="HC1")
    assert_allclose(found.table[["log_density", "log_density_se"]], [[*theirs.params, *theirs.bse]])


def test_what_would_ignore_sampling_weights_is_refused():
    fit, counted = (po.fit(replace(SURVEY, weights_are=k), TABLE) for k in ("sampling", "counts"))
    assert "log_likelihood" not in fit.idata.children
    for option in ("log_likelihood", "predictive", "mean"):
        with pytest.raises(po.InputError, match="simple sample"):
            fit.to_idata(**{option: True})
    with pytest.raises(po.InputError, match="how a survey chose"):
        po.calibrate(SURVEY, TABLE)
    with pytest.raises(po.InputError, match="sampling weights"):
        po.compare({"a": fit, "b": fit}, by="evidence")
    with pytest.raises(po.InputError, match="different weights"):
        po.compare({"a": fit, "b": counted})


def informative_sample(rng, size):
    """From y = x + N(0, 1), with the larger responses up to nine times as likely to be chosen."""
    x, noise = rng.normal(size=(2, size))
    chances = 0.05 + 0.4 * special.expit(2 * (x + noise))
    table = pd.DataFrame({"x": x, "y": x + noise, "w": 1 / chances})
    return table[rng.random(size) < chances]


def test_a_predictive_check_of_a_survey_is_about_the_population():
    fit = po.fit(SURVEY, informative_sample(np.random.default_rng(1), 10_000), seed=1)
    check = po.check_posterior(fit, seed=1, draws=200)
    seen = check.observed["y"]
    assert_within_error(seen.mean(), 0, (2 / len(seen)) ** 0.5)
    assert "Nothing is surprising" in repr(check)


@pytest.mark.parametrize("model", [PRECISE, SURVEY], ids=["precision", "sampling"])
@pytest.mark.slow
def test_every_engine_is_verified_and_the_report_is_whole(model, tmp_path):
    found = po.verify(model, TABLE, seed=1)
    assert found.ok
    page = po.report(po.fit(model, TABLE), tmp_path / "fit.html", verify=found).read_text("utf-8")
    for part in ("weights: w.", "fitted curve", "normal quantiles", "Predictive check", "R²"):
        assert part in page


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_intervals_cover_under_informative_sampling(family):
    rng, hits = np.random.default_rng(1), []
    link = families.Bernoulli(link="probit") if family == "bernoulli" else family
    for seed in range(400):
        table = informative_sample(rng, 2000)
        table["y"] = table.y > 0 if family == "bernoulli" else table.y
        model = Regression("y ~ x", link, weights="w", weights_are="sampling")
        found = po.fit(model, table, seed=seed).summary()[:2]
        hits.append((found["lower"] < [0, 1]) & (found["upper"] > [0, 1]))
    assert_covers(hits)


@pytest.mark.slow
@pytest.mark.parametrize("group_sd", [0, 0.5])
def test_intervals_cover_under_weights_of_one_over_the_variance(group_sd):
    rng, hits = np.random.default_rng(1), []
    model = replace(PRECISE, formula="y ~ x + (1 | g)") if group_sd else PRECISE
    for seed in range(400):
        x, sd, g = rng.normal(size=100), rng.lognormal(-2, 1, 100), np.arange(100) % 20
        y = x + rng.normal(0, group_sd, 20)[g] + rng.normal(0, sd)
        found = po.fit(model, {"x": x, "y": y, "g": g, "w": sd**-2}, seed=seed).summary()
        found = found.loc[["coef[Intercept]", "coef[x]", "noise_sd"]]
        hits.append((found["lower"] < [0, 1, 1]) & (found["upper"] > [0, 1, 1]))
    assert_covers(hits)
