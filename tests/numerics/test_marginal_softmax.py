import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special

from posterity.numerics.marginal_softmax import marginal_softmax


@pytest.mark.parametrize("sd", [0, 0.03, 0.7, 2.2, 6])
def test_it_is_the_integral_over_the_contrasts_of_three_classes(sd):
    logits = np.array([[0, 0, 0], [0.3, -1.1, 2], [0, -9, 1.5], [700, 700.5, 688]])
    z = np.linspace(-9, 9, 401)
    grid = np.stack(np.meshgrid(z, z), -1).reshape(-1, 2)
    chances = special.softmax(logits[:, None] + sd * grid @ linalg.helmert(3), axis=-1)
    expected = special.softmax(-(grid**2).sum(axis=1) / 2) @ chances
    found = marginal_softmax(logits[None], np.full((1, 1), sd**2))[0]
    assert_allclose(found, expected, atol=1e-4)
    assert_allclose(found, expected, rtol=0.01)  # a rare class keeps its digits


def test_many_classes_without_noise_keep_their_softmax():
    logits = np.random.default_rng(0).normal(size=(2, 3, 100))
    assert_allclose(marginal_softmax(logits, np.zeros((2, 3))), special.softmax(logits, -1), 1e-3)


def test_under_vast_noise_two_classes_follow_a_probit():
    found = marginal_softmax(np.array([[[0, 500.0], [np.nan, 0]]]), np.full((1, 1), 400.0**2))[0]
    assert found[0, 1] == pytest.approx(special.ndtr(500 / 400 / 2**0.5), abs=1e-3)
    assert np.isnan(found[1]).all()
