import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.gaussian_process import kernels as peer
from tolerances import assert_average

import posterity as po
from posterity import priors
from posterity.kernels import RBF, Linear, Matern32, Periodic, RationalQuadratic, pairs

A, B = np.split(np.random.default_rng(0).normal(size=(9, 2)), [5])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (RBF([0.7, 2], 1.5), 2.25 * peer.RBF([0.7, 2])),
        (Matern32(0.7, shared=True), peer.Matern(0.7, nu=1.5)),
        (RationalQuadratic(0.7, 2, alpha=0.4), 4 * peer.RationalQuadratic(0.7, 0.4)),
        (
            Linear(1, 2) * RBF(3) + Linear(offset=0),
            peer.DotProduct(2) * peer.RBF(3) + peer.DotProduct(0),
        ),
    ],
)
def test_a_kernel_called_on_rows_gives_scikit_learns_matrix(ours, theirs):
    np.testing.assert_allclose(ours(A, B), theirs(A, B))
    np.testing.assert_allclose(ours(A), theirs(A))


def test_a_vector_is_one_input_and_a_table_is_read_by_name():
    expected = peer.ExpSineSquared(0.9, 3.1)(A[:, 1:], B[:, 1:])
    np.testing.assert_allclose(Periodic(0.9, period=3.1)(A[:, 1], list(B[:, 1])), expected)
    first, second = pd.DataFrame(A, columns=["u", "v"]), {"v": B[:, 1], "u": B[:, 0]}
    np.testing.assert_allclose(Periodic(0.9, period=3.1, inputs="v")(first, second), expected)


def test_draws_without_data_have_the_kernel_as_their_covariance():
    x = np.array([[0.0], [0.0], [0.5], [3.0]])
    drawn = RBF(0.8, 2).draws(x, 4000, seed=1)
    assert_average(drawn, 0)
    assert_average(drawn[:, :, None] * drawn[:, None], 4 * peer.RBF(0.8)(x))
    np.testing.assert_array_equal(drawn, RBF(0.8, 2).draws(x, 4000, seed=1))


def test_each_draw_takes_its_own_settings_from_the_priors():
    drawn = RBF(priors.Gamma(2, 1), priors.HalfNormal(3)).draws([0, 1], 4000, seed=1)
    correlation = stats.gamma(2).expect(lambda ell: np.exp(-0.5 / ell**2))
    assert_average(drawn[:, :1] * drawn, [9, 9 * correlation])


def test_distances_are_the_same_when_too_many_to_keep(monkeypatch):
    monkeypatch.setattr(pairs, "_MOST_CACHED", 0)
    triangle, squares = pairs.Triangle(A), ((A[:, None] - A) ** 2)[np.tril_indices(len(A))]
    weights, factors = np.array([2.0, 3.0]), np.arange(15.0)
    np.testing.assert_allclose(triangle.distances(weights), squares @ weights)
    np.testing.assert_allclose(triangle.by_weight(factors), factors @ squares)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RBF()(A), r"RBF\(lengthscale=1\)"),
        (lambda: RBF(priors.Gamma(2, 1))(A), "needs numbers"),
        (lambda: RBF(priors.Flat()).draws(A), "flat prior"),
        (lambda: RBF([1, 2, 3])(A), "3 values"),
        (lambda: RBF(1)(A, [1, 2]), "2 and 1 inputs"),
        (lambda: RBF(1)({"u": [1]}, {"v": [1]}), "same"),
        (lambda: RBF(1)([1, np.nan]), "finite numbers"),
        (lambda: RBF(1)(["a"]), "finite numbers"),
        (lambda: RBF(1)(pd.DataFrame({"day": pd.to_datetime(["2024-01-01"])})), "dates"),
        (lambda: RBF(1, inputs="u")(A), "table with that column"),
        (lambda: RBF(1)(np.arange(20_000)), "in pieces"),
        (lambda: RBF(1).draws(np.arange(5001)), "5,000 rows"),
        (lambda: RBF([1, 2], shared=True), "one number or one prior"),
        (lambda: RationalQuadratic(alpha=0), "alpha"),
    ],
)
def test_bad_input_is_refused_with_the_cause(call, cause):
    with pytest.raises(po.InputError, match=cause):
        call()
