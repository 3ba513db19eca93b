"""Ridge, lasso, best subset and support vector regression against independent answers."""

import itertools
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from sklearn import linear_model, svm
from sklearn.datasets import load_diabetes
from tolerances import assert_within_error

import posterity as po
from posterity import kernels, priors
from posterity.inference import Bootstrap
from posterity.models import BestSubset, Lasso, LinearRegression, Ridge, SupportVectorRegression
from posterity.models.penalised import best_subset
from posterity.models.penalised import lasso_solver as penalty_lasso
from posterity.models.penalised import svr_solver as penalty_tube

X, Y = load_diabetes(return_X_y=True, scaled=False)
PENALISED = [Ridge, Lasso, BestSubset]


def fitted(kind, x=X, y=Y, method="auto", suffix="", **settings):
    table = pd.DataFrame(x).add_prefix("x")
    formula = "y ~ " + " + ".join(table.columns) + suffix
    return po.fit(kind(formula, **settings), table.assign(y=y), method, seed=1)


def coef(fit):
    return fit.summary()["mean"].to_numpy()


def predicted(fit, x, **options):
    return fit.predict(pd.DataFrame(x).add_prefix("x"), **options)["mean"].to_numpy()


def awkward(name):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(7, 10) if name == "wide" else (30, 7))
    x += rng.normal(size=(len(x), 1))
    if name == "tied":
        x = 1.0 * (x > 0)
    y = np.round(3 * x[:, 0] - 2 * x[:, 1] + x[:, 2] + rng.normal(size=len(x)))
    if name in ("dependent", "raw"):
        x[:, 3], x[:, 4], x[:, 5] = x[:, 0], x[:, 1] + x[:, 2], 7
    if name == "raw":
        x = x * [1e9, 1, 1, 1e9, 1, 1, 1e-3] + [0, 2000, 0, 0, 2000, 0, 0]
    return x, y


DESIGNS = ["plain", "wide", "tied", "dependent", "raw"]


def test_ridge_is_the_mode_under_a_gaussian_prior():
    flat = {"intercept": priors.Flat(), "noise_sd": 50}
    mode = fitted(LinearRegression, coef=priors.Normal(0, 2), **flat)
    np.testing.assert_allclose(coef(fitted(Ridge, penalty=50**2 / 2**2)), coef(mode), rtol=1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_ridge_is_least_squares_on_padded_rows(intercept):
    padded = np.vstack([X, np.sqrt(300) * np.eye(10)])
    ones = [np.r_[np.ones(len(X)), np.zeros(10)]] * intercept
    expected = np.linalg.lstsq(np.column_stack([*ones, padded]), np.r_[Y, np.zeros(10)])[0]
    found = fitted(Ridge, suffix="" if intercept else " - 1", penalty=300)
    np.testing.assert_allclose(coef(found), expected, rtol=1e-9)


@pytest.mark.parametrize("design", DESIGNS)
def test_ridge_equals_the_answer_in_exact_arithmetic(design):
    x, y = awkward(design)
    table = np.vectorize(Fraction)(np.column_stack([x, y]))
    table -= table.sum(axis=0) / len(table)
    system = table[:, :-1].T @ table + 2 * np.eye(x.shape[1], x.shape[1] + 1, dtype=int)
    for i in range(len(system)):
        pivot = system[i] / system[i, i]
        system -= np.outer(system[:, i], pivot)
        system[i] = pivot
    found = coef(fitted(Ridge, x, y, penalty=2))[1:]
    expected = system[:, -1].astype(float)
    # How two huge copies share their slope is known only to the rounding of the largest slope.
    np.testing.assert_allclose(found, expected, rtol=1e-8, atol=1e-14 * np.abs(expected).max())
    np.testing.assert_allclose(x @ found, x @ expected, rtol=1e-9)


def test_lasso_is_the_mode_under_a_laplace_prior_with_the_same_exact_zeros():
    flat = {"intercept": priors.Flat(), "noise_sd": 50}
    mode = coef(fitted(LinearRegression, method="map", coef=priors.Laplace(0, 0.5), **flat))
    found = coef(fitted(Lasso, penalty=2 * 50**2 / 0.5))
    assert 0 < (found == 0).sum() < 10
    np.testing.assert_allclose(found, mode, rtol=1e-5, atol=0)


def test_lasso_equals_coordinate_descent():
    expected = linear_model.Lasso(4000 / (2 * len(X)), tol=1e-14, max_iter=100_000).fit(X, Y)
    found = coef(fitted(Lasso, penalty=4000))
    np.testing.assert_allclose(found, [expected.intercept_, *expected.coef_], rtol=1e-7)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_lasso_path_meets_the_optimality_conditions_on_the_rows(design):
    x, y = awkward(design)
    path = fitted(Lasso, x, y, penalty=1).path().to_numpy()
    assert not path[0, 3:].any()
    slack = 1e-9 * np.linalg.norm(y) * np.linalg.norm(x, axis=0)
    for penalty, bound, intercept, *slopes in path:
        pulls = 2 * (y - intercept - x @ slopes) @ x
        assert (np.abs(pulls) <= penalty + slack).all()
        assert (np.abs(pulls - penalty * np.sign(slopes)) <= slack)[np.nonzero(slopes)].all()
        assert bound == pytest.approx(np.abs(slopes).sum())


def test_a_vanishing_lasso_penalty_gives_the_shortest_perfect_fit():
    x, y = awkward("wide")
    centred = (x - x.mean(axis=0))[1:]
    both = np.hstack([centred, -centred])
    shortest = optimize.linprog(np.ones(20), A_eq=both, b_eq=(y - y.mean())[1:]).fun
    records = fitted(Lasso, x, y, bound=1e6).records
    assert (records["penalty"], records["bound"]) == (0, pytest.approx(shortest))


def test_a_lasso_that_stops_short_fails_its_check(monkeypatch):
    monkeypatch.setattr(penalty_lasso, "_finished", lambda x, y, rates, start: 0.999 * start)
    with pytest.warns(po.FitWarning, match="optimality"):
        assert not fitted(Lasso, penalty=4000).ok


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("kind", [Ridge, Lasso])
def test_a_convex_penalty_and_its_bound_give_one_fit(kind, design):
    x, y = awkward(design)
    penalised = fitted(kind, x, y, penalty=3)
    bound = np.sum(np.abs(coef(penalised)[1:]) ** (2 if kind is Ridge else 1))
    assert penalised.records["bound"] == pytest.approx(bound)
    bounded = fitted(kind, x, y, bound=bound)
    assert bounded.records["penalty"] == pytest.approx(3)
    np.testing.assert_allclose(predicted(bounded, x), predicted(penalised, x), atol=1e-8)
    assert f"Bound = {bound:.6g}, the same fit as penalty = 3." in str(bounded)


@pytest.mark.parametrize("kind", PENALISED)
def test_the_extreme_settings_give_least_squares_and_the_mean(kind):
    expected = np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), Y)[0]
    np.testing.assert_allclose(coef(fitted(kind, penalty=0)), expected, rtol=1e-8)
    np.testing.assert_allclose(coef(fitted(kind, bound=1e9)), expected, rtol=1e-8)
    np.testing.assert_allclose(coef(fitted(kind, bound=0)), [Y.mean()] + [0] * 10)


@pytest.mark.parametrize("kind", [Ridge, Lasso, SupportVectorRegression])
def test_standardising_equals_dividing_by_the_sds_but_keeps_the_datas_units(kind):
    sds = X.std(axis=0, ddof=1)
    setting = {"cost": 1} if kind is SupportVectorRegression else {"penalty": 500}
    expected = coef(fitted(kind, X / sds, **setting)) / np.r_[1, sds]
    rtol = 1e-6 if kind is SupportVectorRegression else 1e-8  # an interior point stops short
    np.testing.assert_allclose(coef(fitted(kind, standardize=True, **setting)), expected, rtol=rtol)


def enumerated(x, y):
    """The least squared error with at most k columns, for each k."""
    x = (x - x.mean(axis=0)) / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    y, errors = y - y.mean(), np.full(x.shape[1] + 1, np.inf)
    for mask in itertools.product([False, True], repeat=x.shape[1]):
        part = x[:, list(mask)]
        error = np.sum((y - part @ np.linalg.lstsq(part, y, rcond=1e-10)[0]) ** 2)
        errors[sum(mask) :] = np.minimum(errors[sum(mask) :], error)
    return errors


@pytest.mark.parametrize("design", [*DESIGNS, "diabetes"])
def test_best_subset_equals_enumeration(design, monkeypatch):
    x, y = (X, Y) if design == "diabetes" else awkward(design)
    errors = enumerated(x, y)

    def cost(fit, penalty=0):
        return np.sum((y - predicted(fit, x)) ** 2) + penalty * np.count_nonzero(coef(fit)[1:])

    for penalty in errors[0] * np.array([1e-4, 1e-3, 1e-2, 0.1]):
        least = np.min(errors + penalty * np.arange(len(errors)))
        assert cost(fitted(BestSubset, x, y, penalty=penalty), penalty) == pytest.approx(least)
    for _, size, intercept, *slopes in fitted(BestSubset, x, y).path().to_numpy():
        found = np.sum((y - intercept - x @ slopes) ** 2)
        assert found == pytest.approx(errors[int(size)], abs=1e-9)
    monkeypatch.setattr(best_subset, "_FEW_BRANCHES", 0)  # leaves only the search for one size
    for size, least in enumerate(errors):
        fit = fitted(BestSubset, x, y, bound=size)
        assert np.count_nonzero(coef(fit)[1:]) <= size
        assert cost(fit) == pytest.approx(least, abs=1e-9)


def test_a_subset_off_the_convex_hull_has_no_penalty():
    # Either column alone explains little of their difference.
    a, difference = np.random.default_rng(0).normal(size=(2, 30))
    x = np.column_stack([a, a + 0.1 * difference])
    one, two = (fitted(BestSubset, x, difference, bound=size) for size in (1, 2))
    assert np.isnan(one.records["penalty"])
    assert "No penalty gives this subset" in str(one)
    np.testing.assert_allclose(two.records["penalty_range"], [0, 15 * difference.var()])
    assert two.path()["penalty"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(("width", "words"), [(30, "Search: exact"), (31, "Search: a heuristic")])
def test_best_subset_says_whether_it_is_exact_and_undoes_a_greedy_mistake(width, words):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, width))
    y = x[:, 0] + x[:, 1] + 0.1 * rng.normal(size=100)
    x[:, 2] = x[:, 0] + x[:, 1] + 0.5 * x[:, 2]  # the best single column
    fit = fitted(BestSubset, x, y, bound=2)
    assert np.flatnonzero(coef(fit)[1:]).tolist() == [0, 1]
    assert words in str(fit)
    assert fit.records["exact"] == (width == 30)


def test_an_unfinished_search_fails_its_check(monkeypatch):
    monkeypatch.setattr(best_subset, "_BRANCHES", 1)
    with pytest.warns(po.FitWarning, match="heuristic"):
        fit = fitted(BestSubset, penalty=3000)
    assert "Search: exact" not in str(fit)


@pytest.mark.parametrize("kind", PENALISED)
def test_a_row_of_the_path_is_the_fit_at_its_penalty(kind):
    path = fitted(kind, penalty=1).path()
    assert list(path) == [
        "penalty",
        "bound",
        "coef[Intercept]",
        *(f"coef[x{i}]" for i in range(10)),
    ]
    assert path["bound"].is_monotonic_increasing
    penalty, bound, *expected = path.dropna().iloc[len(path) // 3]
    fit = fitted(kind, penalty=penalty)
    np.testing.assert_allclose([fit.records["bound"], *coef(fit)], [bound, *expected], rtol=1e-8)
    np.testing.assert_allclose(fit.path([penalty]), [[penalty, bound, *expected]], rtol=1e-8)


@pytest.mark.parametrize("kind", PENALISED)
def test_the_default_is_shown_and_beats_interpolation_on_a_wide_table(kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1060, 70))
    y = 3 * x[:, 0] - 2 * x[:, 1] + 2 * rng.normal(size=len(x))
    fit, loose = fitted(kind, x[:60], y[:60]), fitted(kind, x[:60], y[:60], penalty=1e-6)
    errors = [np.mean((y[60:] - predicted(each, x[60:])) ** 2) for each in (fit, loose)]
    assert errors[0] < min(errors[1], y.var())
    assert "chosen by" in str(fit)


@pytest.mark.parametrize("kind", [*PENALISED, SupportVectorRegression])
@pytest.mark.parametrize("design", ["small units", "a difference", "powers of the year"])
def test_a_chosen_penalty_leaves_well_measured_slopes_as_least_squares_has_them(kind, design):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 2))
    if design == "small units":
        x, slopes = z * [0.01, 1000], [300, 0.001]
    elif design == "a difference":
        x, slopes = 100 + z @ [[15, 15], [0, 0.3]], [-10, 10]
    else:
        x, slopes = (2016 + z[:, :1]) ** [1, 2], [4032, -1]
    centred = x - x.mean(axis=0)
    errors = np.sqrt(np.diag(np.linalg.inv(centred.T @ centred)))
    assert_within_error(
        coef(fitted(kind, x, x @ slopes + rng.normal(size=300)))[1:], slopes, errors
    )


@pytest.mark.parametrize("kind", [*PENALISED, SupportVectorRegression])
@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ x", "y ~ c"])
def test_a_constant_response_is_predicted_as_it_is(kind, formula):
    table = {"x": [1, 2, 4], "c": [7, 7, 7], "y": [3, 3, 3]}
    np.testing.assert_allclose(po.fit(kind(formula), table).predict(table)["mean"], 3)


@pytest.mark.parametrize("kernel", ["linear", kernels.RBF(2)], ids=str)
def test_support_vector_regression_equals_scikit_learn(kernel):
    x = (X - X.mean(axis=0)) / X.std(axis=0)
    name = "linear" if kernel == "linear" else "rbf"
    expected = svm.SVR(kernel=name, gamma=1 / 8, C=3, epsilon=5, tol=1e-9).fit(x[:200], Y[:200])
    fit = fitted(SupportVectorRegression, x[:200], Y[:200], kernel=kernel, cost=3, epsilon=5)
    np.testing.assert_allclose(predicted(fit, x), expected.predict(x), rtol=1e-4)


def test_linear_support_vectors_on_huge_units_minimise_the_loss_as_a_linear_program_does():
    # Slopes near 1e-9 cost nothing, which leaves the loss alone.
    design, slack = np.column_stack([np.ones(len(X)), X]), -np.eye(len(X))
    least = optimize.linprog(
        np.r_[np.zeros(11), np.ones(len(X))],
        np.block([[design, slack], [-design, slack]]),
        np.r_[Y + 5, 5 - Y],
        bounds=[(None, None)] * 11 + [(0, None)] * len(X),
    ).fun
    fit = fitted(SupportVectorRegression, 1e9 * X, cost=1, epsilon=5)
    loss = np.maximum(np.abs(Y - predicted(fit, 1e9 * X)) - 5, 0).sum()
    assert loss == pytest.approx(least, rel=1e-7)


def test_the_interior_point_method_equals_libsvm():
    x, y = awkward("dependent")
    expected = svm.SVR(kernel="linear", C=0.3, epsilon=0.2, tol=1e-10).fit(x, y)
    found = coef(fitted(SupportVectorRegression, x, y, cost=0.3, epsilon=0.2))
    np.testing.assert_allclose(found[1:], expected.coef_[0], atol=1e-5)


def test_support_vectors_share_a_slope_between_huge_copies():
    found = coef(fitted(SupportVectorRegression, *awkward("raw")))
    assert found[1] == pytest.approx(found[4], rel=1e-12, abs=0)


def test_an_unfinished_tube_fails_its_check(monkeypatch):
    monkeypatch.setattr(penalty_tube, "_NEWTON_STEPS", 2)
    with pytest.warns(po.FitWarning, match="duality gap"):
        fitted(SupportVectorRegression, 1e9 * X, cost=1)


def test_the_default_rbf_fit_ignores_units():
    x, y = awkward("plain")
    moved = 2000 + x * np.logspace(-3, 9, 7)
    expected = predicted(fitted(SupportVectorRegression, x, y, kernel="rbf"), x)
    found = predicted(fitted(SupportVectorRegression, moved, 1e6 * y, kernel="rbf"), moved)
    np.testing.assert_allclose(found / 1e6, expected, atol=1e-5)


def test_a_kernel_fit_is_not_refused_for_draws_that_it_never_makes():
    x = np.random.default_rng(0).normal(size=(400, 170))
    fit = fitted(SupportVectorRegression, x, x[:, 0], kernel=kernels.RBF(10), cost=1, epsilon=0.5)
    expected = svm.SVR(gamma=1 / 200, C=1, epsilon=0.5, tol=1e-9).fit(x, x[:, 0])
    assert fit.records["support_vectors"] == len(expected.support_)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Ridge, {}),
        (Lasso, {"bound": 20}),
        (BestSubset, {"bound": 3}),
        (SupportVectorRegression, {}),
        (SupportVectorRegression, {"kernel": "rbf"}),
    ],
)
def test_a_bagged_fit_predicts_unseen_rows_and_needs_no_rows_to_do_it(kind, settings, tmp_path):
    fit = fitted(kind, X[:200], Y[:200], Bootstrap(8), **settings)
    found = predicted(fit, X[200:])
    assert np.mean((found - Y[200:]) ** 2) < Y[200:].var()
    assert fit.records["out_of_bag_error"] < Y[:200].var()
    fit.save(tmp_path / "fit.nc", keep_data=fit.model.memorises_rows)
    loaded = po.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(predicted(loaded, X[200:], using="mean"), found)
    assert str(loaded) == str(fit)


@pytest.mark.parametrize("kind", PENALISED)
def test_a_fit_saved_without_rows_keeps_its_path_and_conversion(kind, tmp_path):
    fit = fitted(kind, bound=3)
    fit.save(tmp_path / "fit.nc", keep_data=False)
    loaded = po.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.path(), fit.path())
    assert str(loaded) == str(fit)


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        *((kind, {"penalty": -1}, "penalty must be 0 or more") for kind in PENALISED),
        (Ridge, {"bound": -1}, "bound must be 0 or more"),
        (Ridge, {"penalty": float("nan")}, "finite number"),
        (Lasso, {"penalty": "1"}, "finite number"),
        (Lasso, {"penalty": 1, "bound": 1}, "not both"),
        (Lasso, {"standardize": "yes"}, "True or False"),
        (BestSubset, {"bound": 1.5}, "whole number"),
        (SupportVectorRegression, {"cost": 0}, "cost must be above 0"),
        (SupportVectorRegression, {"epsilon": -1}, "epsilon must be 0 or more"),
        (SupportVectorRegression, {"kernel": "poly"}, "'linear', 'rbf'"),
        (SupportVectorRegression, {"kernel": kernels.Matern32()}, "GaussianProcess"),
        (SupportVectorRegression, {"kernel": kernels.RBF(priors.HalfNormal(1))}, "numbers only"),
    ],
)
def test_a_bad_setting_is_refused_before_any_data_is_seen(kind, settings, words):
    with pytest.raises(po.InputError, match=words):
        kind("y ~ x", **settings)


def test_data_that_a_model_cannot_use_is_refused_by_name():
    with pytest.raises(po.InputError, match=r"penalty=0.*x0, x1"):
        fitted(Lasso, X[:, [0, 0]], penalty=0)
    with pytest.raises(po.InputError, match=r"'x0' has values near"):
        fitted(Ridge, 1e60 * X)
    with pytest.raises(po.InputError, match="limit of 50,000"):
        fitted(SupportVectorRegression, np.arange(50_001), 1, kernel="rbf")
    with pytest.raises(po.InputError, match="10 inputs"):
        fitted(SupportVectorRegression, kernel=kernels.RBF([1, 2]))
    with pytest.raises(po.InputError, match="has an intercept"):
        fitted(SupportVectorRegression, suffix=" - 1")
    with pytest.raises(po.InputError, match="Each penalty must be 0 or more"):
        fitted(Ridge).path([1, -1])
