"""The horseshoe's sampler, against draws from the prior that are weighted by the likelihood."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tolerances import assert_within_error, draws_of, smallest_ess

import posterity as po
from posterity import families
from posterity.cli.settings import build_model
from posterity.fitting.arguments import pose
from posterity.models import LinearRegression, LogisticRegression, Regression
from posterity.priors import CentredNormal, Gamma, HalfNormal, Horseshoe, LogNormal, Normal

PRIOR_DRAWS, SLAB, SLAB_DF, ERROR = 150_000, 0.8, 6, 0.4


def table_of(x, y):
    return pd.DataFrame(x, columns=[f"x{j}" for j in range(x.shape[1])]).assign(y=y)


def columns(rows, count, rng, correlation=0.0):
    own, shared = rng.normal(size=(rows, count)), rng.normal(size=(rows, 1))
    return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * shared


@pytest.mark.parametrize(
    ("family", "rows", "count", "correlation", "has_group"),
    [
        ("gaussian", 10, 3, 0.9, False),
        ("gaussian", 5, 30, 0.0, False),
        pytest.param("gaussian", 9, 4, 0.5, True, marks=pytest.mark.slow),
        ("bernoulli", 14, 20, 0.7, False),
        ("poisson", 9, 3, 0.5, True),
    ],
)
def test_the_posterior_is_the_weighted_prior(family, rows, count, correlation, has_group):
    rng = np.random.default_rng(0)
    x, codes = 2 * columns(rows, count, rng, correlation) + 1, np.arange(rows) % 3
    standard = (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)

    noise = rng.lognormal(0, 0.3, PRIOR_DRAWS) if family == "gaussian" else np.ones(PRIOR_DRAWS)
    overall = (
        np.abs(rng.standard_t(4, PRIOR_DRAWS)) * 2 * ERROR * noise / stats.halfcauchy.isf(2 / count)
    )
    slab = SLAB * np.sqrt(SLAB_DF / rng.chisquare(SLAB_DF, PRIOR_DRAWS))
    scales = np.abs(rng.standard_cauchy((count, PRIOR_DRAWS))) * overall
    u = rng.normal(size=scales.shape) * scales * slab / np.hypot(scales, slab)
    level, group_sd = rng.normal(0.5, 0.7, PRIOR_DRAWS), np.abs(rng.normal(0, 0.5, PRIOR_DRAWS))
    eta = level + standard @ u + has_group * group_sd * rng.normal(size=(3, PRIOR_DRAWS))[codes]
    truth = 0.5 + 0.9 * standard[:, 0]
    if family == "gaussian":
        y = truth + rng.normal(size=rows)
        each = stats.norm.logpdf(y[:, None], eta, noise)
    elif family == "poisson":
        y = rng.poisson(np.exp(truth))
        each = y[:, None] * eta - np.exp(eta)
    else:
        y = (2 * truth + rng.logistic(size=rows) > 1).astype(int)
        each = special.log_expit((2 * y[:, None] - 1) * eta)
    weights = special.softmax(each.sum(axis=0))

    model = Regression(
        "y ~ " + " + ".join(f"x{j}" for j in range(count)) + " + (1 | g)" * has_group,
        families.Gaussian(LogNormal(0, 0.3)) if family == "gaussian" else family,
        coef=Horseshoe(2, slab_scale=SLAB, slab_df=SLAB_DF, standard_error=ERROR),
        intercept=CentredNormal(0.5, 0.7),
        group_sd=HalfNormal(0.5) if has_group else None,
    )
    fit = po.fit(model, table_of(x, y).assign(g=codes), seed=1)
    coef, slopes = draws_of(fit, "coef"), u / x.std(axis=0, ddof=1)[:, None]
    pairs = [
        (coef[:, 0], level - x.mean(axis=0) @ slopes),
        *((coef[:, j + 1], slopes[j]) for j in range(3)),
        *((np.log(np.abs(coef[:, j + 1])), np.log(np.abs(slopes[j]))) for j in range(3)),
        (np.log(draws_of(fit, "global_scale")), np.log(overall)),
        (np.log(draws_of(fit, "slab_scale")), np.log(slab)),
        *([(draws_of(fit, "noise_sd"), noise)] if family == "gaussian" else []),
        *([(draws_of(fit, "group_sd"), group_sd)] if has_group else []),
    ]
    for found, values in pairs:
        mean = weights @ values
        variance = weights**2 @ (values - mean) ** 2 + found.var() / smallest_ess(fit)
        assert_within_error(found.mean(), mean, np.sqrt(variance))


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    x = columns(50, 60, rng)
    return table_of(x, 3 * x[:, 4] - 2 * x[:, 9] + rng.normal(size=50))


@pytest.fixture(scope="module")
def fit(wide):
    return po.fit(LinearRegression("y ~ .", coef=Horseshoe(expected=3)), wide, seed=1)


def test_the_real_effects_are_the_least_shrunk(fit):
    table = fit.shrinkage()
    assert list(table.index[:2]) == ["coef[x4]", "coef[x9]"]
    assert table["mean"].iloc[1] < 0.1 < 0.8 < table["mean"].median()
    assert (fit.method, fit.ok, fit.notes) == ("gibbs", True, [])
    names = [label.get_text() for label in po.plots.shrinkage(fit).axes[0].get_yticklabels()]
    assert names[:2] == ["x4", "x9"]


def test_a_saved_fit_keeps_its_answers(fit, wide, tmp_path):
    fit.save(tmp_path / "fit.nc", keep_data=False)
    loaded = po.load(tmp_path / "fit.nc")
    assert loaded.priors == fit.priors
    pd.testing.assert_frame_equal(loaded.shrinkage(), fit.shrinkage())
    pd.testing.assert_frame_equal(loaded.predict(wide[:3]), fit.predict(wide[:3]))


def test_units_and_origins_do_not_matter():
    rng = np.random.default_rng(0)
    x = columns(40, 3, rng, 0.5)
    y = x[:, 0] * x[:, 1] + rng.normal(size=40)
    model, means, errors = Regression("y ~ x0 * x1 * x2", coef=Horseshoe(2)), [], []
    for own, unit in (x, 1), ((x + np.array([2000, -50, 7])) * [1e-3, 1e4, 1], 1e5):
        fit = po.fit(model, table := table_of(own, (y + 100) * unit), seed=1)
        means.append(fit.predict(table)["mean"] / unit)
        errors.append(1 / smallest_ess(fit))  # no mean is less sure than the noise, which is 1
    assert_within_error(*means, np.sqrt(sum(errors)))


def test_collinear_columns_raise_the_standard_error():
    """Two columns of correlation r have singular values of √(1 ± r), times a constant."""
    table = table_of(columns(30, 2, np.random.default_rng(0), 0.99), np.arange(30.0))
    prior = pose(Regression("y ~ .", coef=Horseshoe()), table)[0].model.coef
    expected = (1 - table["x0"].corr(table["x1"]) ** 2) ** -0.25 / np.sqrt(30)
    assert prior.standard_error == pytest.approx(expected)


def test_a_fit_that_is_cut_short_says_so_and_predicts(wide):
    with pytest.warns(po.FitWarning, match="time ran out"):
        fit = po.fit(Regression("y ~ .", coef=Horseshoe(3)), wide, po.inference.Auto(seconds=1e-6))
    assert np.isfinite(fit.predict(wide)["mean"]).all()


def test_the_command_line_takes_it():
    model = build_model("logistic", "y ~ .", [], {}, ["coef=Horseshoe(expected=3)"])
    assert model == LogisticRegression("y ~ .", coef=Horseshoe(3))


@pytest.mark.parametrize(
    ("build", "method", "words"),
    [
        (lambda: Regression("y ~ x0", coef={"x0": Horseshoe()}), "auto", "all the slopes"),
        (lambda: Regression("y ~ x0 + x1", coef=Horseshoe(2)), "auto", "number of slopes"),
        (lambda: Regression("y ~ 1", coef=Horseshoe()), "auto", "no slopes"),
        (lambda: Regression("y ~ x0", coef=Horseshoe(0)), "auto", "above 0"),
        (lambda: Regression("y ~ x0", coef=Horseshoe(), prior_scale=2), "auto", "prior_scale"),
        (lambda: Regression("y ~ x0", coef=Horseshoe(), intercept=Gamma(2, 1)), "auto", "every"),
        (lambda: Regression("y ~ x0", coef=Horseshoe()), "map", "no useful mode"),
    ],
)
def test_what_it_cannot_do_is_refused(build, method, words, wide):
    with pytest.raises(po.InputError, match=words):
        po.fit(build(), wide, method, seed=1)


def test_maximum_likelihood_ignores_it(wide):
    found = po.fit(Regression("y ~ x4 + x9", coef=Horseshoe()), wide, "ml").summary()["mean"]
    expected = np.linalg.lstsq(wide[["x4", "x9"]].assign(one=1), wide["y"])[0]
    np.testing.assert_allclose(found[["coef[x4]", "coef[x9]"]], expected[:2], rtol=1e-5)


def ranked_table():
    rng = np.random.default_rng(0)
    x = columns(60, 3, rng, 0.5)
    latent = x[:, 0] + rng.logistic(size=60)
    return table_of(x + 1, np.digitize(latent, [-1, 1])).assign(g=np.arange(60) % 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        Regression("y ~ x0 * x1 + x2", "ordinal", coef=Horseshoe(1)),
        Regression("y ~ x0 + x1 + x2", "categorical", coef=Horseshoe(1)),
        Regression("y ~ x0 + x1 + (1 | g)", families.Categorical(0), coef=Horseshoe(1)),
        Regression("y ~ x0 + x1 + (x2 | g)", "negative-binomial", coef=Horseshoe(1)),
        Regression(
            "y ~ x0 + x1", families.Gaussian("~ x2"), coef=Horseshoe(), intercept=Normal(0, 1)
        ),
    ],
    ids=str,
)
def test_the_sweeps_agree_with_nuts_on_the_pymc_model(model):
    nuts = po.inference.NUTS(tune=1000, target_accept=0.99)
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):  # a few divergences
        reference = po.fit(model, ranked_table(), nuts, seed=1)
    fit = po.fit(model, ranked_table(), seed=1)
    first, second = fit.summary(), reference.summary()
    errors = (each["sd"] ** 2 / each["ess_bulk"] for each in (first, second))
    assert_within_error(
        first["mean"], second["mean"][first.index], np.sqrt(sum(errors))[first.index]
    )


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_the_truth_has_uniform_ranks(family):
    rng = np.random.default_rng(0)
    table = table_of(columns(15, 20, rng, 0.3), np.arange(15) % 2)
    model = Regression("y ~ .", family, coef=Horseshoe(2))
    engine = po.inference.Gibbs(chains=2, tune=20, thin=5)
    assert po.calibrate(model, table, engine, simulations=100, seed=1, draws=200).ok
