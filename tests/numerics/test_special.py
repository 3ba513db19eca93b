import numpy as np
from scipy import special

from posterity.numerics.special import digamma


def test_digamma_is_scipys():
    x = np.logspace(-8, 10, 200)
    np.testing.assert_allclose(list(map(digamma, x)), special.digamma(x), rtol=1e-12, atol=1e-13)
