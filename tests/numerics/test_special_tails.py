"""The special functions of the response families, compiled, against mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from posterity.numerics import special, vectorised
from posterity.numerics.jit import jit

stirling, log_normal_cdf, log_student_constant, log_student_cdf = map(
    jit,
    (
        special.stirling,
        special.log_normal_cdf,
        special.log_student_constant,
        special.log_student_cdf,
    ),
)
log1p_positive, softplus = jit(vectorised.log1p_positive), jit(vectorised.softplus)


@pytest.fixture(autouse=True)
def _many_digits():
    with mp.workdps(60):
        yield


def assert_exact(function, truth, points, **tolerances):
    true = np.array([truth(mp.mpf(x)) for x in points], dtype=float)
    assert_allclose([function(float(x)) for x in points], true, **tolerances)


def test_stirlings_error_and_its_slope_are_exact_on_both_sides_of_the_series():
    def truth(x):
        rough = (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2
        return mp.loggamma(x) - rough, mp.log(x) - mp.digamma(x)

    assert_exact(stirling, truth, [*np.logspace(-20, 15, 71), 11.999, 12], rtol=1e-11)


def test_the_log_of_the_normal_cdf_is_exact_in_both_tails():
    def truth(z):
        value = mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))
        return value, mp.npdf(z) / mp.ncdf(z)

    assert_exact(log_normal_cdf, truth, [-1e8, -30.001, *np.linspace(-45, 36, 55)], rtol=1e-12)


def log_constant(df):
    return mp.loggamma((df + 1) / 2) - mp.loggamma(df / 2) - mp.log(df * mp.pi) / 2


def test_the_student_constant_and_its_slope_in_log_df_are_exact():
    def found(df):
        return np.multiply(log_student_constant(df), [1, df])

    def truth(df):
        return log_constant(df), df * mp.diff(log_constant, df)

    assert_exact(found, truth, np.logspace(-6, 18, 49), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("df", [0.01, 0.7, 1.0, 2.0, 4.5, 30.0, 1e3, 1e8, 1e18])
def test_the_log_of_the_student_cdf_is_exact(df):
    def truth(t):
        half, total = mp.mpf(df) / 2, df + t * t
        if t * t > df:
            tail = mp.betainc(half, 0.5, 0, df / total, regularized=True) / 2
        else:
            with mp.extradps(200):
                tail = (1 - mp.betainc(0.5, half, 0, t * t / total, regularized=True)) / 2
        return mp.log(tail) if t < 0 else mp.log1p(-tail)

    sizes = np.array([0, 1e-9, 0.1, 1, 1.73, 1.74, 3, 30, 1e12])
    assert_exact(lambda t: log_student_cdf(t, df), truth, [*-sizes, *sizes], rtol=1e-12)


def test_the_student_cdf_never_exceeds_one_whatever_it_is_given():
    sizes = 0, 1e-320, 1e-200, 1.8, 1e200, np.inf, np.nan
    for t, sign, df in itertools.product(sizes, (-1.0, 1.0), sizes):
        assert not log_student_cdf(sign * t, float(df)) > 0


def test_the_vector_logarithm_is_exact_and_gives_nan_for_infinity():
    points = [0, *np.logspace(-300, 308, 153), *np.linspace(0.1, 3, 59)]
    assert_exact(log1p_positive, mp.log1p, points, rtol=2e-15)
    assert np.isnan([log1p_positive(np.inf), log1p_positive(np.nan)]).all()


def test_softplus_and_its_slope_are_exact():
    def truth(x):
        return mp.log1p(mp.exp(x)), 1 / (1 + mp.exp(-x))

    assert_exact(softplus, truth, [-699, 800, 1e100, *np.linspace(-40, 40, 101)], rtol=1e-13)
