import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tolerances import assert_close, assert_within_error

import posterity as po

MODEL = po.models.Regression("y ~ x + g")


@pytest.fixture(scope="module")
def tables():
    """The copies differ much more than imputation would make them."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    table = pd.DataFrame({"y": 2 * x + rng.normal(size=80), "g": ["a", "b"] * 40})
    return [table.assign(x=(1 + k / 4) * x + k) for k in range(4)]


@pytest.fixture(scope="module")
def fits(tables):
    return [po.fit(MODEL, table, seed=1) for table in tables]


def test_the_pooled_posterior_is_the_mixture_and_reports_rubins_share(fits):
    pooled = po.pool(fits)
    means, sds = (np.array([fit.summary()[name] for fit in fits]) for name in ("mean", "sd"))
    found, within = pooled.summary(), (sds**2).mean(axis=0)
    assert_within_error(found["mean"], means.mean(axis=0), np.sqrt(within / 4000))
    between = 1.25 * means.var(axis=0, ddof=1)
    assert_allclose(found["missing_info"], between / (between + within), atol=0.02)
    assert pooled.ok
    assert pooled.evidence is None
    assert "4 copies are too few" in pooled.notes[0]


def test_copies_that_learned_other_centres_predict_as_their_own_fits(tables):
    fits = [po.fit(po.models.Regression("y ~ scale(x) + g"), table, seed=1) for table in tables]
    new = {"x": [-1, 3], "g": ["a", "b"]}
    each = np.array([fit.predict(new)["mean"] for fit in fits])
    assert_allclose(po.pool(fits).predict(new)["mean"], each.mean(axis=0), atol=0.05)


def test_effects_average_each_copy_under_its_own_draws(fits):
    """Each copy's x is the same up to its unit, so all give one answer."""
    pooled = po.pool(fits)
    for ask in (po.means, lambda fit: po.means(fit, "g", balanced=True), po.r_squared):
        assert_close(ask(pooled), *ask(fits[0])[["mean", "sd"]].T.to_numpy())


def test_a_failed_check_in_one_copy_fails_the_pool(tables, fits):
    with warnings.catch_warnings(action="ignore", category=po.FitWarning):
        short = po.fit(MODEL, tables[1], "importance", seed=1, draws=20)
    pooled = po.pool([fits[0], short])
    assert not pooled.ok
    assert "It failed in copy 2." in str(pooled)


def test_a_pooled_fit_is_saved_whole(fits, tables, tmp_path):
    (pooled := po.pool(fits)).save(tmp_path / "fit.nc")
    for other in (po.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(pooled))):
        assert str(other) == str(pooled)
        pd.testing.assert_frame_equal(po.means(other, "g"), po.means(pooled, "g"))
    pooled.save(tmp_path / "bare.nc", keep_data=False)
    pd.testing.assert_frame_equal(
        po.load(tmp_path / "bare.nc").predict(tables[0]), pooled.predict(tables[0])
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda fit, _: po.compare({"a": fit, "b": fit}),
        lambda fit, _: fit.to_idata(log_likelihood=True),
        lambda fit, _: po.pool([fit, fit]),
        lambda fit, table: fit.update(table),
        lambda fit, table: fit.predict(table, using="mode"),
    ],
)
def test_what_needs_one_table_is_refused(fits, tables, call):
    with pytest.raises(po.InputError, match="this one is pooled"):
        call(po.pool(fits), tables[0])


def test_only_posteriors_of_one_regression_are_pooled(fits, tables):
    others = {
        "different models": po.fit(po.models.Regression("y ~ x"), tables[1]),
        "is a point": po.fit(MODEL, tables[1], "ml"),
        "is for regressions": po.fit(po.models.Ridge("y ~ x"), tables[1]),
    }
    for cause, other in others.items():
        with pytest.raises(po.InputError, match=cause):
            po.pool([fits[0], other])
