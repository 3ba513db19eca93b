"""PCA and probabilistic PCA against eigenvalue formulas, scikit-learn and dense Gaussians."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats
from sklearn import decomposition
from tolerances import (
    assert_average,
    assert_stands_for_all_draws,
    assert_within_error,
    draws_of,
    evidence_error,
    smallest_ess,
)

import posterity as po
from posterity import priors
from posterity.fitting.arguments import pose
from posterity.inference import EM
from posterity.models import PCA, ProbabilisticPCA

COLUMNS = list("abcde")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=(200, 2)) @ [[3, 2, -1, 0.5, 1], [0.5, -1, 0, 2, 1]]
    return pd.DataFrame(signal + rng.normal([5, -3, 0, 1, 2], 0.5, (200, 5)), columns=COLUMNS)


@pytest.fixture(scope="module")
def posterior(table):
    model = ProbabilisticPCA(COLUMNS, components=2, standardize=True)
    return po.fit(model, table, "importance", seed=1, draws=2000)


def point(fit, name):
    return draws_of(fit, name)[0]


def covariances(fit, units=1.0):
    loadings, sd = draws_of(fit, "loadings"), draws_of(fit, "noise_sd")
    own = loadings @ loadings.mT + sd[:, None, None] ** 2 * np.eye(loadings.shape[1])
    return own * np.outer(units, units)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("rows", [4, 200])
def test_pca_is_scikit_learns(table, standardize, rows):
    table = table[:rows]
    fit = po.fit(PCA(COLUMNS, components=2, standardize=standardize), table)
    units = table.std().to_numpy() if standardize else 1
    x = table.to_numpy() / units
    peer = decomposition.PCA(2, svd_solver="full").fit(x)
    rebuilt = peer.inverse_transform(peer.transform(x))
    np.testing.assert_allclose(fit.transform(table), peer.transform(x), atol=1e-10)
    np.testing.assert_allclose(fit.reconstruct(table), rebuilt * units, atol=1e-10)
    errors = fit.predict(table)["reconstruction_error"]
    np.testing.assert_allclose(errors, ((x - rebuilt) ** 2).sum(axis=1), atol=1e-10)
    explained = fit.explained_variance()
    np.testing.assert_allclose(explained["variance"], np.linalg.eigvalsh(np.cov(x.T))[:-3:-1])
    np.testing.assert_allclose(explained["share"], peer.explained_variance_ratio_)


def test_uncentred_pca_is_the_truncated_svd(table):
    fit = po.fit(PCA(COLUMNS, components=3, center=False), table)
    peer = decomposition.TruncatedSVD(3, algorithm="arpack", random_state=0).fit(table)
    np.testing.assert_allclose(fit.transform(table), peer.transform(table), atol=1e-9)


@pytest.mark.parametrize("center", [True, False])
def test_the_svd_is_scipys(table, center):
    table = table.set_axis(table.index[::-1])
    fit = po.fit(PCA(COLUMNS, components=3, center=center), table)
    u, s, vh = fit.svd()
    left, values, right = linalg.svd(table - center * table.mean(), full_matrices=False)
    signs = np.sign(np.vecdot(vh.to_numpy(), right[:3]))
    np.testing.assert_allclose(s, values[:3])
    np.testing.assert_allclose(u * signs, left[:, :3], atol=1e-12)
    np.testing.assert_allclose((u * s) @ vh, left[:, :3] * values[:3] @ right[:3], atol=1e-10)
    pd.testing.assert_frame_equal(fit.svd(table[:4]).U, u[:4])


def test_signs_do_not_depend_on_row_order_when_loadings_tie(table):
    for seed in range(8):
        fit = po.fit(PCA(["a", "c"], standardize=True), table.sample(frac=1, random_state=seed))
        np.testing.assert_allclose(point(fit, "loadings")[:, 0], [0.5**0.5, -(0.5**0.5)])


@pytest.mark.parametrize("method", ["ml", "solve", EM(priors=False, tolerance=1e-12)], ids=str)
def test_eight_points_on_the_axes_have_a_noise_variance_of_two(method):
    half = np.diag([6.0, 4, 2, 2])
    table = pd.DataFrame(np.vstack([half, -half]), columns=list("abcd"))
    fit = po.fit(ProbabilisticPCA(table.columns, standardize=False), table, method, seed=1)
    np.testing.assert_allclose(point(fit, "noise_sd") ** 2, 2, rtol=1e-5)
    np.testing.assert_allclose(point(fit, "loadings")[:, 0], [7**0.5, 0, 0, 0], atol=1e-4)


@pytest.mark.parametrize("stretch", [1, 1e5])
@pytest.mark.parametrize("method", ["ml", EM(priors=False, tolerance=1e-10)], ids=str)
def test_the_maximum_follows_the_eigenvalues(table, method, stretch):
    table = table.assign(a=table["a"] * stretch)
    fit = po.fit(ProbabilisticPCA(COLUMNS, 3, standardize=False), table, method, seed=1)
    peer = decomposition.PCA(svd_solver="full").fit(table)
    values = peer.singular_values_**2 / len(table)
    loadings = peer.components_[:3].T * np.sqrt(values[:3] - values[3:].mean())
    np.testing.assert_allclose(point(fit, "noise_sd") ** 2, values[3:].mean(), rtol=1e-5)
    np.testing.assert_allclose(point(fit, "loadings"), loadings, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(fit.explained_variance()["variance"], values[:3], rtol=1e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {"standardize": False},
        {"mean": priors.Normal(1, 0.3), "loadings": priors.Normal(0, 0.2), "standardize": True},
        {"noise_sd": priors.Gamma(200, 100)},
        {"noise_sd": 2.8},
    ],
    ids=["default priors", "firm", "noisy", "a component vanishes"],
)
def test_em_climbs_the_textbook_density_to_the_mode_that_map_finds(table, settings):
    model = ProbabilisticPCA(COLUMNS, components=2, **settings)
    fit = po.fit(model, table, EM(starts=1, tolerance=1e-10), seed=1)
    objective = fit.records["objective"]
    assert (np.diff(objective) >= -1e-11 * np.abs(objective[1:])).all()
    mode = po.fit(model, table, "map", seed=1)
    np.testing.assert_allclose(fit.summary()["mean"], mode.summary()["mean"], atol=1e-4)
    if settings == {"standardize": False}:
        own, mean = fit.model, point(fit, "mean")
        expected = stats.multivariate_normal.logpdf(table, mean, covariances(fit)[0]).sum()
        expected += stats.norm.logpdf(point(fit, "loadings"), 0, own.loadings.sd).sum()
        expected += stats.norm.logpdf(mean, table.mean(), own.mean["a"].sd).sum()
        expected += stats.halfnorm.logpdf(point(fit, "noise_sd"), 0, own.noise_sd.scale)
        np.testing.assert_allclose(objective[-1], expected)


def test_taking_out_the_rotation_keeps_the_evidence_and_the_posterior():
    """The reference weighs prior draws of an unconstrained W by their likelihood."""
    rng, count = np.random.default_rng(0), 200_000
    x = np.array([[1.5, 1, -0.5], [-2, -1, 0.3], [0.2, -1.4, 1.2], [1, 2, 0.4]])
    w = rng.normal(0, 0.8, (count, 3, 2))
    covariance = w @ w.mT + rng.gamma(20, 1 / 25, (count, 1, 1)) ** 2 * np.eye(3)
    centred = x - rng.normal(0, 0.3, (count, 1, 3))
    misfit = (centred @ np.linalg.inv(covariance) * centred).sum(axis=(1, 2))
    weights = np.exp(-misfit / 2) / np.linalg.det(2 * np.pi * covariance) ** (len(x) / 2)
    shares = (weights / weights.sum())[:, None, None]
    expected = (shares * covariance).sum(axis=0)
    error = np.sqrt((shares**2 * (covariance - expected) ** 2).sum(axis=0))

    beliefs = {"mean": priors.Normal(0, 0.3), "loadings": priors.Normal(0, 0.8)}
    model = ProbabilisticPCA(list("abc"), components=2, noise_sd=priors.Gamma(20, 25), **beliefs)
    fit = po.fit(model, dict(zip("abc", x.T, strict=True)), seed=1)
    errors = np.hypot(evidence_error(fit), weights.std() / weights.mean() / count**0.5)
    assert_within_error(fit.evidence.log_value, np.log(weights.mean()), errors)
    found = covariances(fit)
    errors = np.hypot(error, found.std(axis=0) / np.sqrt(smallest_ess(fit)))
    assert_within_error(found.mean(axis=0), expected, errors)


def test_no_rotation_brings_a_draw_nearer_to_the_maximum_likelihood(posterior, table):
    target = point(po.fit(posterior.model, table, "ml"), "loadings")
    for loadings in draws_of(posterior, "loadings")[:20]:
        rotation = linalg.orthogonal_procrustes(loadings, target)[0]
        np.testing.assert_allclose(rotation, np.eye(2), atol=1e-9)


def test_the_density_is_smooth_when_one_column_dwarfs_the_noise(table):
    model = ProbabilisticPCA(COLUMNS, components=2, standardize=False)
    density = pose(model, table.assign(a=table["a"] * 1e7))[0].density
    frame = density.starts(np.random.default_rng(0))[0]
    slopes = density.value_and_gradient(frame.shift)[1] @ frame.axes
    up, down = np.split(density.values(frame.stencil), 2)
    np.testing.assert_allclose((up - down) / 2e-4, slopes, atol=1e-5)


def test_scores_and_density_average_the_dense_gaussians(posterior, table):
    units, row = table.std().to_numpy(), table[:1]
    means, covariance = draws_of(posterior, "mean"), covariances(posterior, units)
    cross, centred = draws_of(posterior, "loadings") * units[:, None], row.to_numpy() - means
    gain = np.linalg.solve(covariance, cross)
    scores = np.einsum("sd,sdk->sk", centred, gain)
    variances = 1 - (gain * cross).sum(axis=1)
    each = [
        stats.multivariate_normal.logpdf(r, cov=c) for r, c in zip(centred, covariance, strict=True)
    ]
    found = posterior.predict(row).iloc[0]
    np.testing.assert_allclose(found[["score[0]", "score[1]"]], scores.mean(axis=0))
    np.testing.assert_allclose(posterior.transform(row).iloc[0], scores.mean(axis=0))
    np.testing.assert_allclose(found[["sd[0]", "sd[1]"]] ** 2, scores.var(0) + variances.mean(0))
    np.testing.assert_allclose(found["log_density"], special.logsumexp(each, b=1 / len(each)))
    rebuilt = (means + np.einsum("sdk,sk->sd", cross, scores)).mean(axis=0)
    np.testing.assert_allclose(posterior.reconstruct(row).iloc[0], rebuilt)


def test_imputation_averages_the_gaussian_conditionals(posterior, table):
    holed = table[:5].set_axis(list("vwxyy")).assign(e=np.nan)
    holed.iloc[[0, 3], 1] = holed.iloc[2] = np.nan
    found = posterior.impute(holed, prob=0.8)
    assert found.index.equals(holed.index)
    means, covariance = draws_of(posterior, "mean"), covariances(posterior, table.std())
    for row, cells in zip(holed.to_numpy(), found.to_numpy(), strict=True):
        gone, (filled, sd, lower, upper) = np.isnan(row), cells.reshape(4, -1)
        cross = covariance[:, ~gone][:, :, gone]
        gain = np.linalg.solve(covariance[:, ~gone][:, :, ~gone], cross)
        centres = means[:, gone] + np.einsum("so,som->sm", (row - means)[:, ~gone], gain)
        variances = covariance[:, gone, gone] - (gain * cross).sum(axis=1)
        np.testing.assert_allclose(filled[gone], centres.mean(axis=0))
        np.testing.assert_allclose(sd[gone] ** 2, centres.var(axis=0) + variances.mean(axis=0))
        for bound, share in ((lower, 0.1), (upper, 0.9)):
            below = stats.norm.cdf(bound[gone], centres, np.sqrt(variances))
            assert_stands_for_all_draws(share, below)
        np.testing.assert_array_equal(filled[~gone], row[~gone])
        assert not sd[~gone].any()


def test_complete_rows_are_imputed_as_themselves(posterior, table):
    pd.testing.assert_frame_equal(posterior.impute(table)[COLUMNS], table)


def test_sampled_rows_have_the_fitted_moments(table):
    fit = po.fit(ProbabilisticPCA(COLUMNS, components=2, standardize=True), table, "ml")
    centred = (fit.sample(20_000, seed=1) - table.mean()).to_numpy()
    assert_average(centred, 0)
    assert_average(centred[:, :, None] * centred[:, None], covariances(fit, table.std())[0])


def test_a_fit_saved_without_rows_gives_the_same_answers(posterior, table, tmp_path):
    for fit in (posterior, po.fit(PCA(COLUMNS, components=2, standardize=True), table)):
        fit.save(tmp_path / "fit.nc", keep_data=False)
        loaded = po.load(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(loaded.reconstruct(table), fit.reconstruct(table))
        pd.testing.assert_frame_equal(loaded.explained_variance(), fit.explained_variance())


@pytest.mark.parametrize("kind", [PCA, ProbabilisticPCA])
@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda t: t, {"components": 6}, "components=6.*5"),
        (lambda t: t, {"components": 0}, "components must be a whole number"),
        (lambda t: t.iloc[[0, 1, 2] * 9], {"components": 3}, "too few distinct rows"),
        (lambda t: t[:1], {}, "too few distinct rows"),
        (lambda t: t.assign(c=0.1, d=2), {"components": 4}, "constant: 'c', 'd'"),
        (lambda t: t.assign(c="tall"), {}, "'c'"),
        (lambda t: t.assign(c=t["c"] * 1e200), {}, "'c'"),
    ],
)
def test_bad_input_is_named(table, kind, change, settings, message):
    with pytest.raises(po.InputError, match=message):
        po.fit(kind(COLUMNS, **settings), change(table), "solve")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loadings": priors.Laplace(0, 1)}, "rotation"),
        ({"loadings": priors.Normal(1, 1)}, "rotation"),
        ({"mean": {"z": priors.Normal(0, 1)}}, "'z'"),
        ({"mean": 0.0}, "mean must be a Normal"),
    ],
)
def test_a_prior_that_cannot_be_used_is_refused(settings, message):
    with pytest.raises(po.InputError, match=message):
        ProbabilisticPCA(COLUMNS, **settings)


@pytest.mark.parametrize("kind", [PCA, ProbabilisticPCA])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_constant_column_gets_no_loading(table, kind, standardize):
    fit = po.fit(kind(COLUMNS, components=2, standardize=standardize), table.assign(c=0.1), "solve")
    np.testing.assert_allclose(point(fit, "loadings")[2], 0, atol=1e-12)


@pytest.mark.parametrize("given", [{"noise_sd": 3.0}, {"loadings": priors.Normal(0, 3)}], ids=str)
def test_a_given_prior_is_in_the_columns_own_units(table, given):
    found, expected = (
        po.fit(ProbabilisticPCA(COLUMNS, **given, **switch), table, "em", seed=1).summary()
        for switch in ({}, {"standardize": False})
    )
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.slow
def test_every_engine_passes_verify(table):
    found = po.verify(ProbabilisticPCA(COLUMNS, components=2), table, seed=1)
    assert found.ok
    assert (found.table.loc[["nuts", "importance"], "verdict"] == "right").all()


@pytest.mark.parametrize("start", [{"loadings": np.ones((5, 2))}, {"noise_sd": 0}])
def test_a_start_that_em_cannot_leave_is_refused(table, start):
    start = {"mean": np.zeros(5), "loadings": np.eye(5, 2), "noise_sd": 1} | start
    with pytest.raises(po.InputError, match="above 0 and loadings of full rank"):
        po.fit(ProbabilisticPCA(COLUMNS, components=2), table, EM(start=start), seed=1)
