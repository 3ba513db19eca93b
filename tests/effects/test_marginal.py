"""Means, contrasts and slopes, against closed forms and statsmodels."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from tolerances import assert_within_error, draws_of

import posterity as po
from posterity import kernels, models
from posterity import priors as p
from posterity.effects import averages

DRAWS = 4000


@pytest.fixture(scope="module")
def table():
    rng, count = np.random.default_rng(0), 150
    age, treat = rng.uniform(20, 70, count), rng.choice(list("abc"), count)
    sex = np.where(rng.random(count) < age / 100, "m", "f")
    eta = 0.04 * (age - 45) + 0.8 * (treat == "b") - 0.5 * (sex == "m")
    columns = {"age": age, "treat": treat, "sex": sex, "y": 5 + eta + rng.normal(size=count)}
    columns |= {"ill": (rng.random(count) < special.expit(eta)) * 1, "n": rng.poisson(np.exp(eta))}
    columns |= {"grade": np.digitize(eta + rng.logistic(size=count), [-0.5, 0.8])}
    return pd.DataFrame(columns | {"w": rng.integers(1, 4, count), "g": np.arange(count) % 6})


def assert_normal(found, mean, sd):
    """Each row summarises independent draws of this normal."""
    assert_within_error(found["mean"], mean, sd / np.sqrt(DRAWS))
    assert_within_error(found["sd"], sd, sd / np.sqrt(2 * DRAWS))
    error = np.sqrt(0.975 * 0.025 / DRAWS) / stats.norm.pdf(1.96)
    assert_within_error(found["upper"], mean + 1.96 * sd, error * sd)


def test_a_linear_models_effects_are_those_of_least_squares(table):
    formula = "y ~ treat * age + I(age ** 2) + sex"
    model = models.LinearRegression(formula, coef=p.Flat(), intercept=p.Flat(), noise_sd=1.0)
    fit, peer = po.fit(model, table, seed=1), smf.ols(formula, table).fit()

    def row(frame):
        """The average of the design, found by predicting from each coefficient alone."""
        x = pd.DataFrame(0.0, frame.index, peer.params.index).assign(Intercept=1.0)
        for level in "bc":
            x[f"treat[T.{level}]"] = frame["treat"] == level
            x[f"treat[T.{level}]:age"] = (frame["treat"] == level) * frame["age"]
        x["age"], x["I(age ** 2)"], x["sex[T.m]"] = frame.age, frame.age**2, frame.sex == "m"
        return x.astype(float).mean().to_numpy()

    def check(found, rows):
        sds = np.sqrt(np.vecdot(rows @ peer.normalized_cov_params.to_numpy(), rows))
        assert_normal(found, rows @ peer.params.to_numpy(), sds)

    each = np.array([row(table.assign(treat=level)) for level in "abc"])
    check(po.means(fit, "treat"), each)
    found = po.contrasts(fit, "treat")
    assert list(found.index) == ["b - a", "c - a", "c - b"]
    check(found, each[[1, 2, 2]] - each[[0, 0, 1]])
    found = po.means(fit, "treat", by="sex")
    assert list(found.index) == list(itertools.product("fm", "abc"))
    check(found, np.array([row(table.assign(sex=s, treat=t)) for s, t in found.index]))
    found = po.means(fit, "treat", within="sex")
    check(found, np.array([row(table[table.sex == s].assign(treat=t)) for s, t in found.index]))
    found = po.slopes(fit, "age", at={"age": [30, 60], "treat": "b"})
    ends = [[row(table.assign(treat="b", age=a + h)) for h in (-0.5, 0.5)] for a in found.index]
    check(found, np.diff(ends, axis=1)[:, 0])


@pytest.mark.parametrize(
    ("model", "peer", "response"),
    [(models.LogisticRegression, smf.logit, "ill"), (models.PoissonRegression, smf.poisson, "n")],
)
def test_slopes_and_contrasts_are_statsmodels_marginal_effects(table, model, peer, response):
    formula = f"{response} ~ sex + age"
    fit, expected = po.fit(model(formula), table, "ml"), peer(formula, table).fit(disp=False)
    found = pd.concat([po.contrasts(fit, "sex"), po.slopes(fit, "age")])
    assert list(found.index) == ["m - f", "age"]
    np.testing.assert_allclose(found["mean"], expected.get_margeff(dummy=True).margeff, rtol=1e-4)
    assert found[["sd", "lower", "upper"]].isna().all(axis=None)


def test_each_of_three_classes_has_statsmodels_slope(table):
    vague = models.SoftmaxRegression(
        "grade ~ age", coef=p.Normal(0, 1e3), intercept=p.Normal(0, 1e3)
    )
    found = po.slopes(po.fit(vague, table, "map"), "age")
    assert list(found.index) == [("age", 0), ("age", 1), ("age", 2)]
    expected = smf.mnlogit("grade ~ age", table).fit(disp=False).get_margeff().margeff[0]
    np.testing.assert_allclose(found["mean"], expected, atol=1e-5)


def test_ratios_and_odds_are_taken_draw_by_draw(table):
    fit = po.fit(models.LogisticRegression("ill ~ sex + age"), table, seed=1)
    coef = draws_of(fit, "coef")
    odds = po.contrasts(fit, "sex", at={"age": 40}, scale="odds").loc["m / f"]
    ratios = np.exp(coef[:, 1])
    expected = [ratios.mean(), ratios.std(ddof=1), *np.quantile(ratios, [0.025, 0.975])]
    np.testing.assert_allclose(odds, expected)
    np.testing.assert_allclose(fit.summary(exp=True).iloc[1, :4], expected, rtol=1e-5)
    f, m = (special.expit(coef @ [np.ones(150), 0 * table.age + s, table.age]) for s in (0, 1))
    found = po.contrasts(fit, "sex", scale="ratio")["mean"].item()
    assert found == pytest.approx((m.mean(axis=1) / f.mean(axis=1)).mean())
    np.testing.assert_allclose(fit.mean_draws(table.assign(sex="m"))[..., 1], m)
    plain, wider = (
        fit.predict(table.assign(sex="m")),
        fit.predict(table.assign(sex="m"), mean_interval=True),
    )
    pd.testing.assert_frame_equal(wider[plain.columns], plain)
    np.testing.assert_allclose(wider["p_upper[1]"], np.quantile(m, 0.975, axis=0))


def test_the_odds_of_a_binomial_are_of_its_proportion(table):
    family = po.families.Binomial(trials="size")
    counts = table.assign(size=table["n"] + table["w"])
    fit = po.fit(models.Regression("n ~ sex", family), counts, "ml")
    found = po.contrasts(fit, "sex", scale="odds")["mean"].item()
    assert found == pytest.approx(fit.summary(exp=True).loc["coef[sex[T.m]]", "mean"])


def test_weights_count_as_repeated_rows_in_pieces_of_any_size(table, monkeypatch):
    formula, repeated = "ill ~ treat + log(age)", table.loc[table.index.repeat(table["w"])]
    weighted = po.fit(models.LogisticRegression(formula, weights="w"), table, "ml")
    plain = po.fit(models.LogisticRegression(formula), repeated, "ml")
    calls = lambda f: [po.slopes(f, "age", "treat"), po.contrasts(f, "age"), po.r_squared(f)]  # noqa: E731
    expected = calls(plain)
    monkeypatch.setattr(averages, "_CELLS_PER_PIECE", 1)
    for found, each in zip(calls(weighted), expected, strict=True):
        pd.testing.assert_frame_equal(found, each, rtol=1e-5)


def test_groups_are_kept_drawn_anew_or_left_out():
    rows = {"g": list("aabb"), "y": [1, 3, 5, 7]}
    model = models.LinearRegression("y ~ 1 + (1 | g)", intercept=p.Flat(), group_sd=1, noise_sd=1)
    fit = po.fit(model, rows, seed=1)
    assert_normal(po.means(fit, "g").loc["b"], 16 / 3, 0.645497)
    assert_normal(po.means(fit), 4, 0.866025)
    assert_normal(po.means(fit, groups="fitted"), 4, 0.5)
    assert_normal(po.means(fit, groups="none"), 4, 0.866025)
    assert_normal(po.means(fit, groups="new"), 4, 1.322876)
    with pytest.raises(po.InputError, match="sets aside"):
        po.means(fit, "g", groups="none")


def test_a_slope_goes_through_smooths_group_slopes_and_offsets(table):
    formula = "n ~ s(age, k=5) + (0 + age | g) + offset(log(age))"
    fit = po.fit(models.Regression(formula, "poisson"), table, "map")
    below, above = (
        np.average(fit.predict(table.assign(age=age))["mean"], weights=table.age) / age
        for age in (49.99, 50.01)
    )
    found = po.slopes(fit, "age", at={"age": 50}, groups="fitted")["mean"].item()
    assert found == pytest.approx((above - below) / 0.02, rel=1e-4)


@pytest.mark.parametrize(
    ("term", "values", "derivative"),
    [
        ("log1p(x)", np.log1p, lambda x: 1 / (1 + x)),
        ("log(x + 0.001)", lambda x: np.log(x + 0.001), lambda x: 1 / (x + 0.001)),
        ("sqrt(x + 0.5)", lambda x: np.sqrt(x + 0.5), lambda x: 0.5 / np.sqrt(x + 0.5)),
        ("I(x / (x + 2))", lambda x: x / (x + 2), lambda x: 2 / (x + 2) ** 2),
        ("I(x ** 2)", np.square, lambda x: 2 * x),
    ],
)
def test_a_slope_is_the_derivative_where_a_term_bends_within_a_tiny_part_of_the_range(
    term, values, derivative
):
    x = np.r_[np.zeros(30), np.random.default_rng(0).lognormal(7, 1.5, 70)]
    fit = po.fit(models.LeastSquares(f"y ~ {term}"), {"x": x, "y": values(x)})
    assert po.slopes(fit, "x")["mean"].item() == pytest.approx(derivative(x).mean(), rel=2e-4)
    found = po.slopes(fit, "x", at={"x": [0, 0.01, 1e6]})["mean"]
    np.testing.assert_allclose(
        found, derivative(found.index.to_numpy()), rtol=2e-4, atol=2e-4 * values(x).std() / x.std()
    )


def test_one_huge_value_does_not_coarsen_the_slope_of_the_other_rows(table):
    wide = table.assign(age=np.r_[1e7, table.age[1:]], ill=np.r_[1, table.ill[1:]])
    model = models.LogisticRegression(
        "ill ~ age", coef=p.Normal(0.04, 1e-3), intercept=p.Normal(-2, 1)
    )
    fit = po.fit(model, wide, "map")
    intercept, slope = fit.summary()["mean"]
    expected = slope * stats.logistic.pdf(intercept + slope * wide.age).mean()
    assert po.slopes(fit, "age")["mean"].item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("basis", [None, 60])
def test_a_gaussian_process_has_the_effects_of_its_joint_posterior(basis):
    x = np.linspace(0, 5, 12)
    model = models.GaussianProcess(
        "y ~ x", kernel=kernels.RBF(0.8, 1.0), noise_sd=0.3, mean=2.0, basis=basis
    )
    fit = po.fit(model, {"x": x, "y": 2 + np.sin(x)}, seed=1)
    gaps = (x[:, None] - x) / 0.8
    k = np.exp(-(gaps**2) / 2)
    inverse = np.linalg.inv(k + 0.09 * np.eye(12))
    # The kernel's derivatives give the covariances of the average slope.
    cross, prior = (-gaps / 0.8 * k).mean(axis=0), ((1 - gaps**2) * k).mean() / 0.64
    sd = np.sqrt(prior - cross @ inverse @ cross)
    assert_normal(po.slopes(fit, "x"), cross @ inverse @ np.sin(x), sd)
    mean, cov, step = (
        2 + k @ inverse @ np.sin(x),
        k - k @ inverse @ k,
        np.eye(12)[4] - np.eye(12)[3],
    )
    assert_normal(po.contrasts(fit, "x", at={"x": x[3:5]}), step @ mean, np.sqrt(step @ cov @ step))
    assert_normal(po.means(fit), mean.mean(), np.sqrt(cov.mean()))
    assert_within_error(
        fit.mean_draws({"x": x}).std(axis=0) / np.sqrt(np.diag(cov)), 1, (2 * DRAWS) ** -0.5
    )


@pytest.mark.parametrize("far", [0, 3])
def test_a_gaussian_process_averages_many_rows_as_its_joint_posterior_does(far):
    """A few rows far from the data then hold most of the variance."""
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(60, 2)), rng.normal(0, 0.7, (900, 2))
    rows[:far, 1], y = 40, 50 * np.sin(x).sum(axis=1)
    model = models.GaussianProcess("y ~ a + b", kernel=kernels.RBF(2, 50), noise_sd=0.1, mean=0.0)
    fit = po.fit(model, {"a": x[:, 0], "b": x[:, 1], "y": y}, seed=1)
    peer = GaussianProcessRegressor(2500 * RBF(2), alpha=0.01, optimizer=None).fit(x, y)

    def moments(low, high, by_low, by_high):
        moved = np.vstack([np.column_stack([a, rows[:, 1]]) for a in (low, high)])
        mean, cov = peer.predict(moved, return_cov=True)
        shares = np.repeat([by_low, by_high], 900) / 900
        return shares @ mean, np.sqrt(shares @ cov @ shares)

    a, over = rows[:, 0], {"data": pd.DataFrame(rows, columns=["a", "b"])}
    assert_normal(po.means(fit, **over), *moments(a, a, 1, 0))
    assert_normal(po.slopes(fit, "a", **over), *moments(a - 0.002, a + 0.002, -250, 250))
    found = po.contrasts(fit, "a", at={"a": [0, 1]}, **over)
    assert_normal(found, *moments(0 * a, 0 * a + 1, -1, 1))


def test_a_dates_slope_is_for_a_day():
    days = pd.date_range("2024-01-01", periods=30)
    fit = po.fit(models.LeastSquares("y ~ day"), {"day": days, "y": 3.0 * np.arange(30)})
    assert po.slopes(fit, "day")["mean"].item() == pytest.approx(3)
    found = po.contrasts(fit, "day", at={"day": ["2024-01-02", "2024-01-12"]})["mean"]
    assert found.to_dict() == {"2024-01-12 - 2024-01-02": pytest.approx(30)}


def test_a_fit_without_rows_answers_once_every_column_is_fixed(table, tmp_path):
    fit = po.fit(models.LinearRegression("y ~ treat + age"), table, seed=1)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    bare = po.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(*(po.means(f, "treat", at={"age": 40}) for f in (bare, fit)))
    found = po.means(bare, by="treat", at={"age": 40})
    pd.testing.assert_frame_equal(found, po.means(fit, "treat", at={"age": 40}))
    with pytest.raises(po.InputError, match="or fix age in at="):
        po.means(bare, "treat")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f: po.means(f, "treet"), "Did you mean 'treat'"),
        (lambda f: po.means(f, "y"), "one column that the model reads"),
        (lambda f: po.means(f, "treat", at={"treat": "z"}), "not in the fitted data"),
        (lambda f: po.means(f, at={"age": "old"}), "old"),
        (lambda f: po.means(f, at={"age": []}), "one or more"),
        (lambda f: po.means(f, "treat", by="treat"), "once"),
        (lambda f: po.means(f, "treat", at={"age": range(2000)}), "limit"),
        (lambda f: po.means(f, at={"age": range(10**12)}), "limit"),
        (lambda f: po.plots.means(f, "age", at={"age": itertools.count()}), "limit"),
        (lambda f: po.plots.curve(f, "treat", at={"age": range(10**12)}), "one value"),
        (lambda f: po.plots.curve(f, span=range(10**12)), "span must be"),
        (lambda f: po.plots.coefficients(f, range(10**12)), "limit"),
        (lambda f: f.predict({"age": range(10**12)}), "limit"),
        (lambda f: po.decide(f, {"age": [1]}, actions=range(10**12)), "limit"),
        (lambda f: po.means(f, by="treat", within="treat"), "once"),
        (lambda f: po.contrasts(f, "treat", at={"treat": "a"}), "two values"),
        (lambda f: po.contrasts(f, "treat", scale="odds"), "Odds are for"),
        (lambda f: po.slopes(f, "treat"), "po.contrasts"),
        (lambda f: po.slopes(f, "age", at={"age": 50}), "jumps"),
    ],
)
def test_a_question_with_no_answer_is_refused(table, call, message):
    fit = po.fit(models.LinearRegression("y ~ treat + age + I(age > 50)"), table, seed=1)
    with pytest.raises(po.InputError, match=message):
        call(fit)


def test_the_odds_of_a_rate_are_refused(table):
    fit = po.fit(models.Regression("n ~ sex + offset(log(age))", "poisson"), table, "ml")
    with pytest.raises(po.InputError, match="Odds are for"):
        po.contrasts(fit, "sex", at={"age": 1}, scale="odds")


def test_plots_show_the_tables_figures(table):
    fit = po.fit(models.LinearRegression("y ~ treat * age + sex"), table, seed=1)
    (axes,) = po.plots.contrasts(fit, "treat", by="sex").axes
    expected = po.contrasts(fit, "treat", by="sex")["mean"]
    np.testing.assert_allclose(axes.collections[1].get_offsets()[:, 0], expected)
    for name in ("means", "slopes"):
        ages, drawn = getattr(po.plots, name)(fit, "age", by="treat").axes[0].lines[1].get_data()
        expected = getattr(po, name)(fit, "age", by="treat", at={"age": ages}).loc["b", "mean"]
        np.testing.assert_allclose(drawn, expected)
