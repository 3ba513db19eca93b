"""Probabilistic PCA fitted to tables with missing cells, against dense Gaussians."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from sklearn.datasets import load_breast_cancer, load_wine
from tolerances import assert_average, assert_within_error, draws_of, evidence_error

import posterity as po
from posterity import priors
from posterity.fitting.arguments import pose
from posterity.inference import EM
from posterity.models import ProbabilisticPCA
from posterity.numerics.patterns import Patterns
from posterity.tables.formulas import passes
from posterity.verification.definition import definition_checks

COLUMNS = list("abcd")
MODEL = ProbabilisticPCA(COLUMNS, components=2, standardize=True)


def with_gaps(table, share):
    return table.mask(np.random.default_rng(1).uniform(size=table.shape) < share)


@pytest.fixture(scope="module")
def table():
    """Some patterns have more rows than columns, and so are condensed. Some have one row."""
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(120, 2)) @ [[3, 2, -1, 0.5], [0.5, -1, 0, 2]]
    whole = (signal + rng.normal([5, -3, 0, 1], 0.5, (120, 4))) * [1, 100, 1, 0.1]
    return with_gaps(pd.DataFrame(whole, columns=COLUMNS), 0.2).dropna(how="all")


@pytest.fixture(scope="module")
def fit(table):
    return po.fit(MODEL, table, seed=1, draws=2000)


def gaussian(fit, table, draw=0):
    mean, w, sd = (draws_of(fit, name)[draw] for name in ("mean", "loadings", "noise_sd"))
    return mean, (w @ w.T + sd**2 * np.eye(len(w))) * np.outer(table.std(), table.std())


def log_densities(table, mean, covariance):
    x, found = table.to_numpy(), np.empty(len(table))
    for seen in np.unique(~np.isnan(x), axis=0):
        alike = (seen != np.isnan(x)).all(axis=1)
        marginal = stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
        found[alike] = marginal.logpdf(x[alike][:, seen])
    return found


def test_every_seen_cell_is_used(fit, table):
    assert (fit.rows_used, fit.ok) == (len(table), True)
    assert f"Missing cells: {table.isna().sum().sum()} of {table.size}" in str(fit)
    with pytest.warns(po.DataWarning, match="Dropped 1 of"):
        po.fit(MODEL, table.reindex([*table.index, -1]), "em", seed=1)


@pytest.mark.parametrize("noise_sd", [None, 0.4])
def test_the_tuned_density_is_pymcs(table, noise_sd):
    problem = pose(ProbabilisticPCA(COLUMNS, 2, noise_sd=noise_sd, standardize=True), table)[0]
    (check,) = definition_checks(problem, np.random.default_rng(0))
    assert check.value < 1e-9


def test_a_rows_log_likelihood_is_the_density_of_its_seen_cells(fit, table):
    found = fit.idata.log_likelihood["y"].to_numpy().reshape(-1, len(table))
    np.testing.assert_allclose(found[7], log_densities(table, *gaussian(fit, table, 7)))


@pytest.mark.parametrize("method", ["ml", "solve"])
def test_with_a_component_fewer_than_columns_the_maximum_is_andersons(table, method):
    """Two columns, of which one has gaps: regress it on the other in the complete rows."""
    table = table[["a", "b"]].dropna(subset="a")
    found = po.fit(ProbabilisticPCA(["a", "b"], standardize=True), table, method, seed=1)
    both, variance = table.dropna(), table["a"].var(ddof=0)
    slope, intercept = np.polyfit(both["a"], both["b"], 1)
    rest = (both["b"] - slope * both["a"]).var(ddof=0)
    mean, covariance = gaussian(found, table)
    np.testing.assert_allclose(
        mean, np.array([1, slope]) * table["a"].mean() + [0, intercept], 1e-4
    )
    expected = variance * np.outer([1, slope], [1, slope]) + np.diag([0, rest])
    np.testing.assert_allclose(covariance, expected, rtol=1e-4)


def test_em_climbs_to_the_mode_of_the_textbook_density(table):
    beliefs = {"loadings": priors.Normal(0, 0.2), "noise_sd": priors.Gamma(20, 40)}
    model = ProbabilisticPCA(COLUMNS, 2, mean=priors.Normal(1, 0.5), standardize=True, **beliefs)
    units = table.std().to_numpy()

    def cost(theta):
        mean, w, sd = theta[:4], theta[4:12].reshape(4, 2), np.exp(theta[12])
        covariance = (w @ w.T + sd**2 * np.eye(4)) * np.outer(units, units)
        prior = stats.norm.logpdf(mean, 1, 0.5).sum() + stats.norm.logpdf(w, 0, 0.2).sum()
        prior += stats.gamma.logpdf(sd, 20, scale=1 / 40)
        return -prior - log_densities(table, mean, covariance).sum()

    found = po.fit(model, table, EM(starts=1, tolerance=1e-10), seed=1)
    objective = found.records["objective"]
    assert (np.diff(objective) >= -1e-11 * np.abs(objective[1:])).all()
    parts = [draws_of(found, name).ravel() for name in ("mean", "loadings", "noise_sd")]
    theta = np.concatenate([*parts[:2], np.log(parts[2])])
    np.testing.assert_allclose(objective[-1], -cost(theta))
    assert cost(theta) - optimize.minimize(cost, theta, options={"maxiter": 5}).fun < 1e-6
    mode = po.fit(model, table, "map", seed=1)
    np.testing.assert_allclose(mode.summary()["mean"], found.summary()["mean"], atol=1e-4)


def test_the_evidence_is_the_priors_average_of_the_likelihood():
    rng, count = np.random.default_rng(0), 200_000
    x = np.array([[1.5, np.nan, -0.5], [-2, -1, 0.3], [np.nan, -1.4, 1.2], [1, np.nan, np.nan]])
    w, mean = rng.normal(0, 0.8, (count, 3, 1)), rng.normal(0, 0.3, (count, 3))
    covariance, weights = w @ w.mT + 0.8**2 * np.eye(3), np.ones(count)
    for row, seen in zip(x, ~np.isnan(x), strict=True):
        own, centred = covariance[:, seen][:, :, seen], (row - mean)[:, seen]
        misfit = np.vecdot(centred, np.linalg.solve(own, centred[..., None])[..., 0])
        weights *= np.exp(-misfit / 2) / np.sqrt(np.linalg.det(2 * np.pi * own))
    beliefs = {"mean": priors.Normal(0, 0.3), "loadings": priors.Normal(0, 0.8), "noise_sd": 0.8}
    table = pd.DataFrame(x, columns=list("abc"))
    fit = po.fit(ProbabilisticPCA(list("abc"), **beliefs), table, seed=1)
    error = np.hypot(evidence_error(fit), weights.std() / weights.mean() / count**0.5)
    assert_within_error(fit.evidence.log_value, np.log(weights.mean()), error)


def test_scores_come_from_the_seen_cells(table):
    found = po.fit(MODEL, table, "em", seed=1)
    mean, covariance = gaussian(found, table)
    cross, rows = draws_of(found, "loadings")[0] * table.std().to_numpy()[:, None], table[:12]
    predicted, scores, rebuilt = found.predict(rows), found.transform(rows), found.reconstruct(rows)
    for label, row in rows.iterrows():
        seen = row.notna().to_numpy()
        gain = np.linalg.solve(covariance[np.ix_(seen, seen)], cross[seen])
        score = (row - mean).to_numpy()[seen] @ gain
        expected = [*score, *np.sqrt(1 - (gain * cross[seen]).sum(axis=0))]
        np.testing.assert_allclose(predicted.loc[label][:4], expected)
        np.testing.assert_allclose(scores.loc[label], score)
        np.testing.assert_allclose(rebuilt.loc[label], mean + cross @ score)


def test_wine_is_imputed_better_than_by_chained_regressions_and_the_intervals_cover():
    wine = load_wine(as_frame=True).data
    holed = with_gaps(wine, 0.2)
    found = po.fit(ProbabilisticPCA(list(wine), 3), holed, seed=1)
    assert (found.ok, found.rows_used, found.notes) == (True, 178, [])
    filled, gone = found.impute(holed), holed.isna().to_numpy()
    errors = ((filled[list(wine)] - wine) / wine.std()).to_numpy()[gone]
    assert np.sqrt(np.mean(errors**2)) < 0.93  # scikit-learn's IterativeImputer
    lower, upper = (filled.filter(like=end).to_numpy() for end in ("lower[", "upper["))
    inside = ((lower <= wine) & (wine <= upper)).where(gone).astype(float)
    assert_average(inside.to_numpy()[gone], 0.95)
    assert_within_error(inside.mean(), 0.95, np.sqrt(0.95 * 0.05 / inside.count()))
    assert (upper - lower < 2 * stats.norm.ppf(0.975) * 1.1 * wine.std().to_numpy()).all()


def test_merged_patterns_have_each_columns_moments(table):
    x = table.assign(d=table["d"] * 0 + 0.1).to_numpy()
    merged = Patterns.of(x[:70]).merge(Patterns.of(x[70:71])).merge(Patterns.of(x[71:]))
    assert len(merged.holed) < np.isnan(x).any(axis=1).sum()
    np.testing.assert_allclose(merged.filled.mean, np.nanmean(x, axis=0))
    np.testing.assert_allclose(merged.filled.sd[:3], np.nanstd(x, axis=0, ddof=1)[:3])
    assert merged.filled.sd[3] == 0


def test_streaming_and_updating_give_the_fit_to_the_whole_table(table, tmp_path, monkeypatch):
    whole = po.fit(MODEL, table, "ml", seed=1)
    table.to_csv(tmp_path / "table.csv", index=False)
    monkeypatch.setattr(passes, "_CELLS_PER_PIECE", 1)
    streamed = po.fit(MODEL, po.scan_table(tmp_path / "table.csv"), "ml", seed=1)
    po.fit(MODEL, table.dropna(), "ml").save(tmp_path / "fit.nc", keep_data=False)
    updated = po.load(tmp_path / "fit.nc").update(table[table.isna().any(axis=1)], seed=1)
    for found in (streamed, updated):
        assert found.rows_used == len(table)
        pd.testing.assert_frame_equal(found.summary(), whole.summary(), rtol=1e-3)


@pytest.mark.parametrize("keep_data", [True, False])
def test_a_saved_fit_imputes_alike_and_takes_its_rows_back(fit, table, tmp_path, keep_data):
    fit.save(tmp_path / "fit.nc", keep_data)
    loaded = po.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.impute(table[:9]), fit.impute(table[:9]))
    assert str(loaded) == str(fit)
    if not keep_data:
        with pytest.raises(po.InputError, match="data=table"):
            loaded.update(table, "em")
        loaded = po.load(tmp_path / "fit.nc", data=table)
    assert loaded.update(table, "em").rows_used == 2 * len(table)


def test_a_fit_to_the_complete_rows_takes_back_the_table_that_they_came_from(table, tmp_path):
    """Saved fits exist whose rows with gaps were dropped."""
    po.fit(MODEL, table.dropna(), "ml").save(tmp_path / "fit.nc", keep_data=False)
    assert po.load(tmp_path / "fit.nc", data=table).rows_used == len(table.dropna())


def test_comparisons_and_checks_see_the_seen_cells(fit, table):
    rival = po.fit(ProbabilisticPCA(COLUMNS, 1, standardize=True), table, seed=1, draws=2000)
    assert po.compare({"one": rival, "two": fit}).index[0] == "two"
    checked = po.check_posterior(fit, seed=1, draws=20)
    assert checked.replicated["b"].shape == (20, table["b"].count())
    assert np.isfinite(checked.table).all(axis=None)
    np.testing.assert_allclose(checked.table.loc["mean[b]", "observed"], table["b"].mean())
    scored = po.evaluate(MODEL, table[:80], test=table[80:], method="em", seed=1)
    expected = po.fit(MODEL, table[:80], "em", seed=1).predict(table[80:])["log_density"].mean()
    np.testing.assert_allclose(scored.table["log_density"].iloc[0], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(c=np.nan).dropna(how="all"), "'c' has no value"),
        (lambda t: t[:4], "too many for the .* seen cells"),
        (lambda t: with_gaps(t.dropna().eval("c = a + b").eval("d = a - b"), 0.1), "exactly"),
    ],
)
def test_cells_that_leave_no_posterior_are_refused(table, change, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(MODEL, change(table))


def test_columns_that_no_row_links_get_a_note(table):
    apart = pd.concat([table[["a", "b"]][:60], table[["c", "d"]][60:]]).dropna(how="all")
    found = po.fit(ProbabilisticPCA(COLUMNS, standardize=True), apart, "em", seed=1)
    assert "No row links 'a' with 'c'" in found.notes[0]


@pytest.mark.slow
def test_every_engine_passes_verify(table):
    found = po.verify(MODEL, table, seed=1)
    assert found.ok
    assert (found.table.loc[["nuts", "importance"], "verdict"] == "right").all()


@pytest.mark.slow
def test_the_climb_from_the_filled_table_is_not_the_only_one():
    """With raw units and half the cells, that one ends at a lower maximum than random starts do."""
    cancer = load_breast_cancer(as_frame=True).data
    holed = cancer.mask(np.random.default_rng(2).uniform(size=cancer.shape) < 0.5)
    model, rng = ProbabilisticPCA(list(cancer), 2, standardize=False), np.random.default_rng(0)
    found = po.fit(model, holed, EM(starts=1, priors=False), seed=1).records["objective"][-1]
    sds = holed.std().to_numpy()
    for loadings in rng.normal(0, sds[:, None], (3, 30, 2)):
        start = {"mean": holed.mean(), "loadings": loadings, "noise_sd": sds.max()}
        other = po.fit(model, holed, EM(start=start, priors=False), seed=1)
        assert other.records["objective"][-1] < found + 1e-3


@pytest.mark.slow
def test_the_posterior_covers_two_maxima_of_like_height():
    wine = load_wine(as_frame=True).data
    holed = wine.mask(np.random.default_rng(0).uniform(size=wine.shape) < 0.2)
    model = ProbabilisticPCA(list(wine), 3, standardize=False)
    sds, maxima = holed.std().to_numpy(), {}
    for loadings in np.random.default_rng(0).normal(0, sds[:, None], (12, 13, 3)):
        start = {"mean": holed.mean(), "loadings": loadings, "noise_sd": 1}
        end = po.fit(model, holed, EM(start=start, priors=False), seed=1)
        maxima[round(end.records["objective"][-1], 2)] = draws_of(end, "loadings")[0]
    first, second = sorted(maxima, reverse=True)[:2]
    assert first - second < 2
    draws = draws_of(po.fit(model, holed, seed=1), "loadings")
    gaps = [
        (draws @ draws.mT - w @ w.T) / np.outer(sds, sds) for w in map(maxima.get, (first, second))
    ]
    nearer = np.linalg.norm(gaps, axis=(2, 3)).argmin(axis=0)
    assert 0.1 < nearer.mean() < 0.9
