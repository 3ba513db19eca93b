"""Predictions from the seen cells of a row, against SciPy's densities over those cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tolerances import draws_of

import posterity as po
from posterity import models, priors

COLUMNS = list("abcd")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1], [50, 30])
    x = (rng.normal(size=(80, 4)) + 2.5 * y[:, None]) @ rng.normal(size=(4, 4)) * [1, 50, 0.1, 1]
    g = np.where(rng.uniform(size=80) < 0.2 + 0.6 * y, "u", "v")
    return pd.DataFrame(x, columns=COLUMNS).assign(g=g, y=np.array(["p", "q"])[y])


@pytest.fixture(scope="module")
def holed(table):
    """Every pattern that leaves a cell, twice."""
    gaps = (np.arange(30)[:, None] % 15 >> np.arange(4) & 1).astype(bool)
    return table[COLUMNS][35:65].mask(gaps)


def shares(found):
    return found.filter(like="p[").to_numpy()


@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal", "spherical"])
def test_a_mixture_predicts_from_the_marginal_of_the_seen_cells(table, holed, covariance):
    fit = po.fit(models.GaussianMixture(COLUMNS, 2, covariance), table, "em", seed=1)
    weights, means, sds = (draws_of(fit, name)[0] for name in ("weights", "means", "sds"))
    matrices = np.tile(np.eye(4) / 2, (2, 1, 1))
    if covariance in ("full", "shared"):
        matrices[:, *np.triu_indices(4, 1)] = draws_of(fit, "correlations")[0]
    matrices = (matrices + matrices.mT) * sds[:, None] * sds[..., None]
    joint = np.log(weights) + [
        [
            stats.multivariate_normal(mean[seen], matrix[np.ix_(seen, seen)]).logpdf(row[seen])
            for mean, matrix in zip(means, matrices, strict=True)
        ]
        for row, seen in zip(holed.to_numpy(), holed.notna().to_numpy(), strict=True)
    ]
    found = fit.predict(holed)
    np.testing.assert_allclose(found["log_density"], special.logsumexp(joint, axis=1), rtol=1e-7)
    np.testing.assert_allclose(shares(found), special.softmax(joint, axis=1), atol=1e-8)


@pytest.mark.parametrize("method", ["exact", "solve"])
@pytest.mark.parametrize("covariance", ["full", "shared", "diagonal"])
def test_gaussian_bayes_predicts_as_if_fitted_to_the_seen_columns(table, holed, covariance, method):
    """The marginal of an inverse-Wishart matrix loses a degree of freedom with each column."""

    def fitted(columns):
        df = 3 if covariance == "diagonal" else len(columns) + 2
        prior = priors.NormalInverseWishart(0, 0.1, df, 2)
        model = models.GaussianBayes("y ~ " + " + ".join(columns), covariance, prior=prior)
        return po.fit(model, table, method, seed=1, draws=10)

    found = shares(fitted(COLUMNS).predict(holed))
    for first in range(15):
        rows = holed[first::15].dropna(axis="columns")
        expected = shares(fitted(list(rows)).predict(rows))
        np.testing.assert_allclose(found[first::15], expected, rtol=1e-6)


@pytest.mark.parametrize("method", ["exact", "solve"])
@pytest.mark.parametrize(
    ("lost", "kept"), [("g", "a + I(a * b)"), ("b", "a + g"), ("a", "g"), ("bg", "a")]
)
def test_naive_bayes_leaves_out_the_terms_that_need_a_missing_cell(table, method, lost, kept):
    def fitted(terms):
        prior = None if terms == "g" else priors.NormalInverseWishart(0, 0.1, 3, 2)
        return po.fit(models.NaiveBayes(f"y ~ {terms}", prior=prior), table, method, draws=10)

    found = fitted("a + I(a * b) + g").predict(table.assign(**dict.fromkeys(lost)))
    pd.testing.assert_frame_equal(found, fitted(kept).predict(table))


def test_a_saved_fit_reads_gaps_from_a_file_and_a_blank_row_stays_blank(table, tmp_path):
    fit = po.fit(models.NaiveBayes("y ~ a + g"), table, seed=1, draws=10)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    (tmp_path / "new.csv").write_text("id,a,g\n1,NA,u\n2,,\n3,0.5,\n")
    found = po.load(tmp_path / "fit.nc").predict(tmp_path / "new.csv")
    counts = pd.crosstab(table["y"], table["g"])
    joint = (counts.sum(axis=1) + 1) * (counts["u"] + 1) / (counts.sum(axis=1) + 2)
    np.testing.assert_allclose(shares(found)[0], joint / joint.sum())
    assert found.isna().all(axis=1).tolist() == [False, True, False]
    drawn = fit.predictive_draws(tmp_path / "new.csv", seed=1)
    assert pd.isna(drawn).mean(axis=0).tolist() == [0, 1, 0]
