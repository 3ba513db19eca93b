"""The generative classifiers against SciPy, scikit-learn and NUTS."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from tolerances import assert_average, assert_close, assert_within_error, draws_of

import posterity as po
from posterity.densities.pymc.density import INTERPRETED
from posterity.models import GaussianBayes, NaiveBayes
from posterity.priors import Dirichlet, NormalInverseWishart

KINDS = ["full", "shared", "diagonal"]
MODELS = [*(GaussianBayes("y ~ a + b + c", kind) for kind in KINDS), NaiveBayes("y ~ a + g + h")]
MEAN, SCALE = np.array([1.0, 0, -1]), np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 3]])


def simulated(rows=45):
    rng = np.random.default_rng(0)
    k = np.resize([0, 1, 2, 0, 0, 1], rows)
    x = rng.standard_normal((rows, 3)) @ [[1, 0.8, 0], [0, 1, -1], [0, 0, 2]] + k[:, None]
    levels = {"g": rng.choice(list("uvw"), rows), "h": rng.choice(list("st"), rows)}
    return pd.DataFrame(x, columns=list("abc")).assign(**levels, y=np.array(list("pqr"))[k])


TABLE = simulated()
X, Y = TABLE[list("abc")].to_numpy(), TABLE["y"].to_numpy()
CODES = np.column_stack([pd.factorize(TABLE[name], sort=True)[0] for name in "gh"])


def chances(fit, table=TABLE, **options):
    return fit.predict(table, **options).filter(like="p[").to_numpy()


def next_row(kind, x, y, row):
    """log p(row, class) for each class after the rows so far, by the textbook update."""
    parts = {}
    for label in "pqr":
        own = x[y == label]
        strength = 0.5 + len(own)
        mean = (0.5 * MEAN + own.sum(axis=0)) / strength
        added = own.T @ own + 0.5 * np.outer(MEAN, MEAN) - strength * np.outer(mean, mean)
        parts[label] = len(own), strength, mean, added
    found = []
    for count, strength, mean, added in parts.values():
        df, scale = 4.5 + count, SCALE + added
        if kind == "shared":
            df, scale = 4.5 + len(x), SCALE + sum(part[3] for part in parts.values())
        scale = scale * (1 + 1 / strength)
        if kind == "diagonal":
            density = stats.t(df, mean, np.sqrt(np.diag(scale) / df)).logpdf(row).sum()
        else:
            density = stats.multivariate_t(mean, scale / (df - 2), df - 2).logpdf(row)
        found.append(density + np.log((2 + count) / (6 + len(x))))
    return np.array(found)


@pytest.mark.parametrize("kind", KINDS)
def test_evidence_is_a_product_of_student_t_predictions(kind):
    prior = NormalInverseWishart(MEAN, 0.5, 4.5, np.diag(SCALE) if kind == "diagonal" else SCALE)
    fit = po.fit(GaussianBayes("y ~ a + b + c", kind, prior=prior, weights=Dirichlet(2)), TABLE)
    steps = [next_row(kind, X[:n], Y[:n], X[n])["pqr".index(Y[n])] for n in range(len(X))]
    assert fit.evidence.log_value == pytest.approx(sum(steps), rel=1e-10)
    expected = [special.softmax(next_row(kind, X, Y, row)) for row in X[:5]]
    np.testing.assert_allclose(chances(fit)[:5], expected, rtol=1e-9)


def test_the_evidence_of_levels_is_a_product_of_smoothed_shares():
    expected = 0.0
    for n, label in enumerate(Y):
        same = Y[:n] == label
        expected += np.log((1 + same.sum()) / (3 + n))
        matches = (CODES[:n][same] == CODES[n]).sum(axis=0)
        expected += np.log((0.5 + matches) / (np.array([1.5, 1]) + same.sum())).sum()
    fit = po.fit(NaiveBayes("y ~ g + h", levels=Dirichlet(0.5)), TABLE)
    assert fit.evidence.log_value == pytest.approx(expected, rel=1e-10)
    weights = (1 + np.unique(Y, return_counts=True)[1]) / (3 + len(Y))
    peer = CategoricalNB(alpha=0.5, class_prior=weights).fit(CODES, Y)
    np.testing.assert_allclose(chances(fit), peer.predict_proba(CODES))


@pytest.mark.parametrize("rows", [18, 3000])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_the_analytic_summary_describes_the_draws(model, rows):
    fit = po.fit(model, simulated(rows), seed=1, draws=20_000)
    summary = fit.summary(0.8)
    names = dict.fromkeys(row.split("[")[0] for row in summary.index)
    draws = np.hstack([draws_of(fit, name).reshape(20_000, -1) for name in names])
    mean, sd, lower, upper = summary[["mean", "sd", "lower", "upper"]].to_numpy().T
    assert_average(draws, mean)
    assert_average((draws - mean) ** 2, sd**2)
    assert_average(draws < lower, 0.1)
    assert_average(draws > upper, 0.1)


def test_an_uncorrelated_class_has_a_beta_correlation():
    table = {"a": [1, 1, -1, -1, 5], "b": [1, -1, 1, -1, 5], "y": list("ppppq")}
    fit = po.fit(GaussianBayes("y ~ a + b", prior=NormalInverseWishart(0, 1, 3, 1)), table)
    exact = stats.beta(3, 3, -1, 2)  # Pearson's r with 3 + 4 degrees of freedom
    found = fit.summary().loc["correlations[p, a, b]", ["mean", "sd", "lower", "upper"]]
    np.testing.assert_allclose(found, [0, exact.std(), *exact.interval(0.95)], atol=1e-5)


def test_the_empirical_full_model_is_quadratic_discriminant_analysis():
    from sklearn.covariance import EmpiricalCovariance
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    peer = QuadraticDiscriminantAnalysis(solver="eigen", covariance_estimator=EmpiricalCovariance())
    found = chances(po.fit(MODELS[0], TABLE, "solve"))
    np.testing.assert_allclose(found, peer.fit(X, Y).predict_proba(X))


@pytest.mark.parametrize(
    ("model", "peer"),
    [(MODELS[1], LinearDiscriminantAnalysis("lsqr")), (MODELS[2], GaussianNB(var_smoothing=0))],
)
def test_the_empirical_estimate_is_that_of_scikit_learn(model, peer):
    expected = peer.fit(X, Y).predict_proba(X)
    np.testing.assert_allclose(chances(po.fit(model, TABLE, "solve")), expected)
    np.testing.assert_allclose(chances(po.fit(model, TABLE), using="maximum_likelihood"), expected)


def test_naive_bayes_multiplies_the_numeric_and_categorical_likelihoods():
    numeric = GaussianNB(var_smoothing=0).fit(X[:, :1], Y).predict_joint_log_proba(X[:, :1])
    levels = CategoricalNB(alpha=1e-12, fit_prior=False).fit(CODES, Y).predict_log_proba(CODES)
    found = chances(po.fit(MODELS[3], TABLE, "solve"))
    np.testing.assert_allclose(found, special.softmax(numeric + levels, axis=1), atol=1e-9)


@pytest.mark.parametrize("far", [(500, 40), (1e7, 2), (0, 1e6), (0, 0)], ids=str)
@pytest.mark.parametrize("kind", [NaiveBayes, GaussianBayes])
def test_a_distant_wide_or_constant_class_leaves_the_others_their_own_sds(kind, far):
    means, sds = np.transpose([(20, 2), (30, 2), far])
    x = np.random.default_rng(0).normal(means, sds, (100, 3))
    fit = po.fit(kind("y ~ x"), {"x": x.ravel(), "y": list("abc") * 100})
    own = x.std(axis=0, ddof=1)[:2]
    assert_close(fit.summary().loc[["sds[a, x]", "sds[b, x]"]], own, own / np.sqrt(2 * 100))
    assert fit.predict({"x": [20]})["p[a]"].item() > 0.999


@pytest.mark.parametrize("kind", ["full", "shared"])
def test_classes_that_differ_along_a_thin_slanted_direction_are_told_apart(kind):
    k = np.arange(200) % 2
    x = np.random.default_rng(0).normal(np.outer(k, [0, 0.1]), [10, 0.01]) @ [[3, 4], [-4, 3]]
    table = pd.DataFrame(x, columns=["a", "b"]).assign(y=k)
    fit = po.fit(GaussianBayes("y ~ a + b", kind), table, seed=1)
    thinnest = np.linalg.eigvalsh(draws_of(fit, "covariances").mean(axis=0))[..., 0]
    assert_within_error(np.log(thinnest), np.log(0.05**2), np.sqrt(2 / 100))
    assert (fit.predict(table)["label"] == k).all()


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_fit_without_its_rows_gives_the_same_answers(model, tmp_path):
    fit = po.fit(model, TABLE.assign(y=Y == "p"), draws=8)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    loaded = po.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    for using in ("posterior", "mean", "maximum_likelihood"):
        np.testing.assert_allclose(chances(loaded, using=using), chances(fit, using=using))


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_thin_data_have_a_posterior_but_no_empirical_estimate(model):
    thin = TABLE[:2].assign(c=7.0)  # one row in each class, and fewer rows than columns
    fit = po.fit(model, thin)
    assert np.isfinite(fit.summary()).all(axis=None)
    assert fit.predict(thin)["label"].tolist() == ["p", "q"]
    with pytest.raises(po.InputError, match=r"singular.*constant"):
        po.fit(model, thin, "solve")


def test_a_row_that_no_class_has_seen_has_no_empirical_prediction():
    fit = po.fit(NaiveBayes("y ~ g + h"), {"g": ["u", "v"], "h": ["s", "t"], "y": [0, 1]})
    new = {"g": ["u"], "h": ["t"]}
    np.testing.assert_allclose(chances(fit, new), 0.5)
    with pytest.raises(po.InputError, match="zero in every class"):
        fit.predict(new, using="maximum_likelihood")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (GaussianBayes("y ~ a + g"), "g is categorical.*NaiveBayes"),
        (GaussianBayes("a ~ b"), "continuous"),
        (GaussianBayes("y ~ a + I(2 * a)"), "singular.*follows from others"),
        (GaussianBayes("y ~ a + b + c", prior=NormalInverseWishart(0, 1, 2, 1)), "above 2"),
        (NaiveBayes("y ~ a + b + c", prior=NormalInverseWishart(0, 1, 4, SCALE)), "diagonal"),
        (NaiveBayes("y ~ a", weights=Dirichlet([1, 1])), "p, q, r"),
    ],
)
def test_bad_input_names_its_cause(model, cause):
    with pytest.raises(po.InputError, match=cause):
        po.fit(model, TABLE, "solve")


def test_pymcs_prior_draws_are_inverse_wishart():
    prior = NormalInverseWishart(MEAN, 2, 12.5, SCALE)
    model = po.fit(GaussianBayes("y ~ a + b + c", prior=prior), TABLE).pymc_model
    covariances, x = pm.draw([model["covariances"], model["x"]], 600, 1, mode=INTERPRETED)
    expected = stats.invwishart(12.5, SCALE).mean()
    assert_average(covariances, expected)
    assert_average((x[:, 0] - MEAN) ** 2, 1.5 * np.diag(expected))


def test_an_exact_fit_imports_neither_pymc_nor_numba():
    script = """
import sys, posterity as po
table = {"a": [1, 2, 4, 7], "b": [3, 1, 2, 2], "y": [0, 0, 1, 1]}
for kind in po.models.GaussianBayes, po.models.NaiveBayes:
    fit = po.fit(kind("y ~ a + b"), table)
    str(fit), fit.predict(table)
assert not {"pymc", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "model",
    [
        GaussianBayes("y ~ a + b", "diagonal"),  # a full covariance takes far longer to compile
        *(pytest.param(MODELS[i], marks=pytest.mark.slow) for i in (0, 1, 3)),
    ],
    ids=str,
)
def test_nuts_agrees_with_the_closed_form_on_raw_scales(model):
    raw = TABLE.assign(a=TABLE["a"] * 1e4 + 1e6, b=TABLE["b"] * 1e-3)
    result = po.verify(model, raw, seed=1, engines={"nuts": "nuts"})
    assert result.reference == "closed form"
    assert result.table.loc["nuts", ["verdict", "own_checks_ok"]].tolist() == ["right", True]
