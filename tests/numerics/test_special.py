import numpy as np
from scipy import special

from posterity.numerics.jit import jit
from posterity.numerics.special import digamma


def test_digamma_is_scipys():
    x = np.logspace(-8, 10, 200)
    np.testing.assert_allclose(list(map(digamma, x)), special.digamma(x), rtol=1e-12, atol=1e-13)


def twice(x):
    total = 0.0
    for k in range(2):
        total += digamma(x + k) - digamma(x)
    return total


def test_compiled_code_calls_it_without_a_warning(recwarn):
    assert np.isclose(jit(twice)(4.0), 1 / 4)
    assert not recwarn.list
