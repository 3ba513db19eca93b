"""Tables from a few nodes or from strata, against SciPy's mixture over all the draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from posterity.core.predictive import NormalPredictive
from posterity.distributions import amounts, counts
from posterity.distributions.from_scipy import from_scipy
from posterity.distributions.proportions import BetaProportions
from posterity.distributions.student import Student
from posterity.numerics.cubature import Cubature

DRAWS = 2000
WIDTHS = np.geomspace(0.01, 1.5, 12)  # one for each row, as from the data's middle to far outside
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.gamma(2, size=size) / 2**0.5 - 2**0.5,
    "heavy": lambda rng, size: rng.standard_t(3, size).clip(-30, 30) / 2,
    "two modes": lambda rng, size: rng.normal(2 * (rng.uniform(size=size) < 0.3), 0.2),
    "small mode": lambda rng, size: rng.normal(8 * (rng.uniform(size=size) < 0.005), 0.5),
}


def beta(eta, k):
    own = {"a": 5 * k * special.expit(eta), "b": 5 * k * special.expit(-eta)}
    return from_scipy(BetaProportions(), **own), stats.beta(**own)


FAMILIES = {
    "normal": lambda eta, k: (NormalPredictive(eta, 1 / k**2), stats.norm(eta, 1 / k)),
    "student": lambda eta, k: (
        from_scipy(Student(), df=2 + k, loc=eta, scale=k[::-1] / 2),
        stats.t(2 + k, eta, k[::-1] / 2),
    ),
    "gamma": lambda eta, k: (
        from_scipy(amounts.GammaAmounts(), shape=k, scale=np.exp(eta) / k),
        stats.gamma(k, scale=np.exp(eta) / k),
    ),
    "beta": beta,
    "poisson": lambda eta, _: (counts.PoissonPredictive(eta + 1), stats.poisson(np.exp(eta + 1))),
    "large poisson": lambda eta, _: (
        counts.PoissonPredictive(eta + 7),
        stats.poisson(np.exp(eta + 7)),
    ),
    "negative binomial": lambda eta, k: (
        from_scipy(counts.NegativeBinomialCounts(), log_mean=eta + 5, shape=k),
        stats.nbinom(k, k / (k + np.exp(eta + 5))),
    ),
}


def arguments(shape):
    rng = np.random.default_rng(0)
    eta = WIDTHS * SHAPES[shape](rng, (DRAWS, len(WIDTHS)))
    return eta, 2 * np.exp(0.1 * SHAPES[shape](rng, (DRAWS, 1)))


def assert_below_error(missed, values):
    assert np.all(np.abs(missed) <= values.std(axis=0) / DRAWS**0.5 + 1e-12)


@pytest.mark.parametrize("prob", [0.9, 0.998])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_row_is_within_the_monte_carlo_error_of_all_draws(family, shape, prob):
    found, true = FAMILIES[family](*arguments(shape))
    table, means = found.table(prob), true.mean()
    squares = (means - means.mean(axis=0)) ** 2
    assert_below_error(table["mean"] - means.mean(axis=0), means)
    assert_below_error(table["mean_sd"] ** 2 - squares.mean(axis=0), squares)
    for end, tail in ((table["lower"], (1 - prob) / 2), (table["upper"], (1 + prob) / 2)):
        step = 1 if found.measure == "probability" else 1e-15 * np.abs(end)
        at, before = true.cdf(end + step % 1), true.cdf(end - step)
        assert_below_error((tail - at.mean(axis=0)).clip(0), at)
        assert_below_error((before.mean(axis=0) - tail).clip(0), before)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_has_the_same_table_alone(family):
    eta, k = arguments("skewed")
    together = FAMILIES[family](eta, k)[0].table(0.9)
    for row in (0, 6, 11):
        for name, alone in FAMILIES[family](eta[:, [row]], k)[0].table(0.9).items():
            assert_allclose(alone, together[name][row], rtol=1e-9, atol=1e-14)


def test_nodes_have_the_first_four_moments_of_the_draws():
    first, second = np.random.default_rng(0).gamma(9, size=(2, DRAWS, 3)) - 9
    draws = {"a": first, "b": first + second}
    cubature = Cubature.of(draws)
    for i, j in [(0, 0), (1, 0), (1, 1), (0, 3), (2, 2), (3, 1), (0, 4)]:
        found = cubature.weights * cubature.arguments["a"] ** i * cubature.arguments["b"] ** j
        assert_allclose(found.sum(axis=0), (draws["a"] ** i * draws["b"] ** j).mean(axis=0))


@pytest.mark.parametrize(("shape", "served"), [("normal", True), ("small mode", False)])
def test_nodes_serve_a_narrow_row_unless_some_draws_lie_far_off_and_never_a_wide_one(shape, served):
    cubature = Cubature.of({"loc": arguments(shape)[0]})
    found = cubature.quantile(stats.norm.cdf, stats.norm.ppf, 0.025)
    assert np.isfinite(found[[0, -1]]).tolist() == [served, False]


@pytest.mark.parametrize("family", ["gamma", "beta"])
def test_densities_tails_and_draws_are_scipys(family):
    found, true = FAMILIES[family](np.linspace(-2, 2, 6).reshape(2, 3), np.array([[0.5], [4]]))
    y, rows = np.array([1e-9, 0.3, 0.999]), np.arange(3)
    assert_allclose(found.log_likelihood(y), true.logpdf(y))
    assert_allclose(found.log_tail(y, rows, -1), true.logcdf(y), atol=1e-12)
    assert_allclose(found.log_tail(y, rows, 1), true.logsf(y), atol=1e-12)
    assert_allclose(found.residual_variance, true.var())
    drawn = true.rvs(random_state=np.random.default_rng(0))
    assert_allclose(found.draw(np.random.default_rng(0)), drawn)
