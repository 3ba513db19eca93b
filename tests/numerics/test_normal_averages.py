"""Averages over Gaussian noise in η, against a dense grid."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from posterity.numerics.normal_averages import marginal_eta, normal_average

INVERSES = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700))),
}
NODES = np.linspace(-12, 12, 48001)
ETAS = np.array([-14, -6, -2.2, -0.3, 0, 0.7, 3, 9])


def by_grid(inverse, sds):
    return inverse(ETAS[:, None] + sds[..., None] * NODES) @ special.softmax(-(NODES**2) / 2)


@pytest.mark.parametrize("link", INVERSES)
def test_the_marginal_eta_has_the_average_mean(link):
    inverse, sds = INVERSES[link], np.array([0, 0.1, 0.5, 1, 1.4, 2, 4, 11, 300])[:, None]
    sds = sds[:7] if link == "log" else sds
    for each in (sds, sds * np.linspace(0.2, 1, len(ETAS))):
        found = inverse(marginal_eta(link, np.tile(ETAS, (len(sds), 1)), each**2))
        expected = by_grid(inverse, each)
        assert_allclose(found, expected, rtol=1e-9, atol=5e-5)
        assert_allclose(found, expected, rtol=1e-3, atol=1e-12)  # rare events too


@pytest.mark.parametrize("link", ["log", "logit"])
def test_any_function_is_averaged_by_quadrature(link):
    sds = np.array([[0.0], [0.8], [3]])
    found = normal_average(INVERSES[link], np.tile(ETAS, (3, 1)), sds**2)
    assert_allclose(found, by_grid(INVERSES[link], sds), rtol=5e-5)
