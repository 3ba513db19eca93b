"""Only comparable things are compared, and a ranking with a gap names no winner."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import posterity as po
from posterity import models, priors
from posterity.evaluation import component_counts

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "z": 50 * RNG.normal(size=60)})
TABLE["hours"] = RNG.uniform(1, 9, 60)
TABLE["y"] = RNG.poisson(0.1 * TABLE.hours)
LINEAR, POISSON = models.LinearRegression("y ~ x"), models.PoissonRegression("y ~ x")
COLUMNS = ["x", "z", "hours"]


@pytest.fixture(scope="module")
def fits(tmp_path_factory):
    with pm.Model() as normal:
        pm.Normal("y", pm.Normal("mean"), 1, observed=pm.Data("counts", TABLE.y.to_numpy()))
    with pm.Model() as poisson:
        pm.Poisson("y", pm.math.exp(pm.Normal("level")), observed=TABLE.y.astype(float))
    found = {}
    for kind, ready, own in (("density", LINEAR, normal), ("probability", POISSON, poisson)):
        path, fit = tmp_path_factory.mktemp(kind) / "own.nc", po.fit(own, seed=1, draws=1000)
        fit.save(path)
        found[kind] = {"ready": po.fit(ready, TABLE, seed=1), "own": fit, "loaded": po.load(path)}
    return found


@pytest.mark.parametrize("second", ["ready", "own", "loaded"])
@pytest.mark.parametrize("first", ["ready", "own", "loaded"])
def test_a_density_is_never_ranked_against_a_probability(fits, first, second):
    pair = {"p": fits["probability"][first], "d": fits["density"][second]}
    for call, by in (
        (po.compare, "loo"),
        (po.compare, "evidence"),
        (po.average, "stacking"),
        (po.average, "evidence"),
    ):
        with pytest.raises(po.InputError, match="'d' gives a density and 'p' a probability"):
            call(pair, by)


def test_fits_of_one_kind_are_ranked(fits):
    for alike in fits.values():
        assert po.compare(alike)["ok"].all()


@pytest.mark.parametrize(
    ("given", "options", "cause"),
    [
        ({"a": LINEAR, "b": POISSON}, {}, "gives a density"),
        ({"either": [POISSON, LINEAR]}, {"baselines": False}, "gives a density"),
        (models.PCA(COLUMNS, 1), {"grid": {"standardize": [False, True]}}, "same standardize="),
        (
            {
                "a": models.PCA(COLUMNS, 1),
                "b": models.Autoencoder(COLUMNS, components=1, standardize=True, epochs=2),
            },
            {},
            "same standardize=",
        ),
        (
            {"a": models.PCA(COLUMNS, 1), "b": models.ProbabilisticPCA(COLUMNS, 1)},
            {"method": {"b": "ml"}},
            "share no score",
        ),
        ({"a": LINEAR, "b": models.LinearRegression("Y ~ x")}, {}, "different things"),
    ],
)
def test_evaluate_refuses_scores_on_different_scales(given, options, cause):
    with pytest.raises(po.InputError, match=cause):
        po.evaluate(given, TABLE.assign(Y=100 * TABLE.y), **options)


def test_baselines_have_the_models_family_exposure_and_weights():
    model = replace(POISSON, exposure="hours", weights="w", coef=priors.Normal(0, 0.1))
    table = TABLE.assign(w=2)
    found = po.evaluate(model, table, test=table, method="map", seed=1)
    assert [found.chosen[f"{name} baseline"][0] for name in ("constant", "linear")] == [
        models.PoissonRegression(f, exposure="hours", weights="w") for f in ("y ~ 1", "y ~ x")
    ]


def test_the_baseline_of_a_standardised_model_is_standardised():
    found = po.evaluate(models.PCA(COLUMNS, 1, standardize=True), TABLE, seed=1)
    assert found.chosen["linear baseline"][0].standardize


def test_a_standardised_models_density_is_in_the_columns_own_units():
    """With two columns and one component, either is the Gaussian of the sample's moments."""
    rows = TABLE[["x", "z"]]
    both = {str(s): models.ProbabilisticPCA(["x", "z"], 1, standardize=s) for s in (False, True)}
    found = po.evaluate(both, rows, test=rows, method="ml", baselines=False)
    expected = stats.multivariate_normal(rows.mean(), rows.cov(ddof=0)).logpdf(rows).mean()
    assert_allclose(found.table["log_density"], expected)


def test_evidences_of_inputs_in_different_units_are_not_compared():
    table, model = TABLE.assign(y=TABLE.y > 0), models.GaussianBayes("y ~ x")
    pair = {"m": po.fit(model, table), "cm": po.fit(model, table.assign(x=100 * table.x))}
    with pytest.raises(po.InputError, match="different data"):
        po.average(pair, by="evidence")


def test_no_fit_leads_by_evidence_while_one_has_none():
    candidates = {
        "a": LINEAR,
        "b": replace(LINEAR, formula="y ~ 1"),
        "flat": replace(LINEAR, coef=priors.Flat()),
    }
    table = po.compare({name: po.fit(model, TABLE) for name, model in candidates.items()})
    assert table["log_evidence"].isna().sum() == 1
    assert table[["evidence_diff", "evidence_diff_se", "probability"]].isna().all(axis=None)


@pytest.mark.slow
def test_no_number_of_components_is_probable_while_one_has_no_evidence(monkeypatch):
    def fit(model, table, *_):
        method, draws = ("laplace", 4000) if model.components == 1 else ("nuts", 16)
        return po.fit(model, table, method, seed=1, draws=draws)

    monkeypatch.setattr(component_counts, "fit", fit)
    with pytest.warns(po.FitWarning, match=r"no evidence for \[2\]"):
        table = po.compare_components(models.GaussianMixture(["x"]), TABLE, [1, 2])
    assert table["log_evidence"].notna().tolist() == [True, False]
    assert table["probability"].isna().all()
