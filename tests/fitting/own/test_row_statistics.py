"""A new row is coded as the fitted rows were. Each model's mean has a twin in NumPy."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special

import posterity as po
from posterity.core.posterior import Posterior
from posterity.problems.problem import Engine

X, NEW = np.array([3.0, 1.0, 4.0, 1.5, 9.0, 2.0]), np.array([0.0, 10.0, 5.0])
G, W = np.array([0, 1, 0, 1, 2, 2]), np.array([1.0, 2, 1, 3, 1, 2])
B = np.array([0.3, -0.2, 0.7, 1.1])
COLUMN = B[:, None]


class Given(Engine):
    """Known draws of b, so that nothing is compiled."""

    name = "given"

    def run(self, problem, draws, rng):
        return Posterior(self.name, {"b": B}, "independent")


def predicted(likelihood, new):
    with pm.Model(coords={"row": range(6)}):
        likelihood(pm.Normal("b"))
        return po.fit(method=Given(), seed=1).predict(new)


def assert_means(found, by_draw):
    by_draw = np.reshape(by_draw, (len(B), -1))
    assert_allclose(found["mean"], by_draw.mean(axis=0), atol=1e-12)
    assert_allclose(found["mean_sd"], by_draw.std(axis=0), atol=1e-12)


def with_mean(mean):
    return lambda b: pm.Normal("y", mean(b, pm.Data("x", X)), observed=X)


MEANS = {
    "mean and sd": (
        lambda b, x: b * (x - x.mean()) / x.std(),
        lambda b, x: b * (x - X.mean()) / X.std(),
    ),
    "range": (lambda b, x: b * (x - x.min()) / pt.ptp(x), lambda b, x: b * (x - 1) / 8),
    "sum": (lambda b, x: b * x / x.sum(), lambda b, x: b * x / X.sum()),
    "median": (lambda b, x: b * (x - pt.median(x)), lambda b, x: b * (x - np.median(X))),
    "dot": (lambda b, x: b * x / (x @ x), lambda b, x: b * x / (X @ X)),
    "first row": (lambda b, x: b * (x - x[0]), lambda b, x: b * (x - 3)),
    "count": (lambda b, x: b * x / x.shape[0], lambda b, x: b * x / 6),
    "masked": (lambda b, x: b * x - x[x > 2].mean(), lambda b, x: b * x - 16 / 3),
    "weighted": (lambda b, x: b * x - (W * x).sum() / 10, lambda b, x: b * x - W @ X / 10),
    "of a parameter": (
        lambda b, x: pt.exp(b * x) / pt.exp(b * x).mean(),
        lambda b, x: np.exp(b * x) / np.exp(b * X).mean(axis=1, keepdims=True),
    ),
    "a series": (
        lambda b, x: b * pt.concatenate([x[:1], x[:-1]]).cumsum() + pt.arange(x.shape[0]),
        lambda b, x: b * np.append(x[0], x[:-1]).cumsum() + np.arange(len(x)),
    ),
    "a loop": (
        lambda b, x: pytensor.scan(
            lambda now, last, b: now + b * last, x / x.max(), pt.zeros(()), b, return_updates=False
        ),
        lambda b, x: np.transpose([np.polyval(x[: n + 1] / 9, b[:, 0]) for n in range(len(x))]),
    ),
}


@pytest.mark.parametrize(("mean", "twin"), MEANS.values(), ids=MEANS)
def test_a_statistic_of_the_rows_keeps_its_fitted_value(mean, twin):
    with pm.Model():
        with_mean(mean)(pm.Normal("b"))
        fit = po.fit(method=Given(), seed=1)
    for new in (NEW[:1], X + 1):
        assert_means(fit.predict({"x": new}), twin(COLUMN, new))


@pytest.mark.parametrize("columns", [2, 6])
def test_columns_keep_their_means_and_each_row_has_its_own(columns):
    old, new = (np.random.default_rng(0).normal(n, 1, (n, columns)) for n in (6, 3))

    def likelihood(b):
        x = pm.Data("x", old)
        z = (x - x.mean(axis=0)) / x.max(axis=1, keepdims=True)
        pm.Normal("y", b * z @ np.arange(columns) + x.mean(axis=1), observed=X)

    z = (new - old.mean(axis=0)) / new.max(axis=1, keepdims=True)
    mean = COLUMN * (z @ np.arange(columns)) + new.mean(axis=1)
    assert_means(predicted(likelihood, {"x": new}), mean)


def test_groups_keep_their_means_and_their_own_inputs_keep_theirs():
    def likelihood(b):
        x, g, size = pm.Data("x", X), pm.Data("g", G), pm.Data("size", [1.0, 2, 6])
        within = x - (pt.zeros(3)[g].inc(x) / pt.bincount(g, minlength=3))[g]
        pm.Normal("y", within + (b * size - (b * size).mean())[g], observed=X)

    found = predicted(likelihood, {"x": NEW[:2], "g": [2, 0], "size": [5.0, 5, 7]})
    assert_means(found, NEW[:2] - [5.5, 3.5] + COLUMN * (np.array([7, 5]) - 3))


def test_a_statistic_beside_a_constant_column_and_a_new_setting_is_kept():
    def mean(b, x):
        return (pm.Data("dose", 1.0) - (x + W).mean()) + b * (x + W)

    found = predicted(with_mean(mean), {"x": X + 1, "dose": 4.0})
    assert_means(found, 4 - (X + W).mean() + COLUMN * (X + 1 + W))


def test_a_statistic_of_the_observations_is_kept():
    def likelihood(b):
        y = pm.Data("seen", W)
        pm.Normal("y", y.mean() + b * pm.Data("x", X), observed=y)

    assert_means(predicted(likelihood, {"x": NEW, "seen": 0 * NEW}), W.mean() + COLUMN * NEW)


def test_named_axes_keep_their_statistics():
    def likelihood(b):
        x = pmd.Data("x", X, dims="row")
        mean = pmd.as_xtensor(b, dims=()) * (x - x.mean("row")) / x.std("row")
        pmd.Normal("y", mean, observed=pmd.as_xtensor(X, dims=("row",)), dims="row")

    assert_means(predicted(likelihood, {"x": NEW}), COLUMN * (NEW - X.mean()) / X.std())


def test_a_total_that_is_the_prediction_follows_the_new_items():
    def likelihood(b):
        x = pm.Data("x", X)
        pm.Normal("y", (b * x / x.max()).sum(), observed=1.0)

    assert_means(predicted(likelihood, {"x": NEW}), B * NEW.sum() / 9)


def test_the_probabilities_of_new_alternatives_sum_to_one():
    def likelihood(b):
        x = pm.Data("x", X)
        odds = pt.exp(b * (x - x.mean()) ** 2 / 50)
        pm.Multinomial("y", 6, odds / odds.sum(), observed=np.ones(6))

    shares = special.softmax(COLUMN * (2 * X - X.mean()) ** 2 / 50, axis=1)
    assert_means(predicted(likelihood, {"x": 2 * X}), 6 * shares)


MIXING = {
    "rank": with_mean(lambda b, x: b * x.argsort().argsort()),
    "QR": with_mean(lambda b, x: b * pt.linalg.qr(x[:, None], mode="economic")[0][:, 0]),
    "softmax": with_mean(lambda b, x: pt.special.softmax(b * x, axis=0)),
    "custom": lambda b: pm.CustomDist(
        "y",
        b * pm.Data("x", X),
        dist=lambda mu, size: pm.Normal.dist(mu - mu.mean(), size=size),
        observed=X,
    ),
}


@pytest.mark.parametrize("likelihood", MIXING.values(), ids=MIXING)
def test_rows_that_depend_on_one_another_are_refused(likelihood):
    with pytest.raises(po.InputError, match=r"'x' through .* depends on the others"):
        predicted(likelihood, {"x": NEW})
