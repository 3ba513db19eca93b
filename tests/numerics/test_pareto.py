"""Pareto smoothing, against ArviZ's."""

import math

import numpy as np
import pytest
from arviz_stats.base import array_stats

from posterity.numerics.pareto import is_set_by_few, smoothed


@pytest.mark.parametrize("count", [30, 225, 4000])
@pytest.mark.parametrize("kind", ["normal", "exponential", "uniform", "logistic"])
@pytest.mark.parametrize("scale", [0.1, 1, 10])
def test_the_weights_and_their_shape_are_arvizs(count, kind, scale):
    ratios = 1000 + scale * getattr(np.random.default_rng(count), kind)(size=count)
    (found, k), (expected, their_k) = smoothed(ratios), array_stats.psislw(-ratios)
    if not math.isfinite(their_k):
        their_k = math.inf
    assert k == pytest.approx(their_k)
    np.testing.assert_allclose(found, expected, atol=1e-8)


@pytest.mark.parametrize(
    ("ratios", "k"),
    [(np.arange(10.0), None), (np.arange(100.0) // 50, None), (np.arange(100.0) // 99, math.inf)],
)
def test_weights_with_no_tail_to_fit_stay_as_they_are(ratios, k):
    found, their_k = smoothed(ratios)
    assert their_k == k
    np.testing.assert_allclose(np.exp(found), np.exp(ratios) / np.exp(ratios).sum())


def test_a_few_draws_set_a_mean_only_under_a_heavy_tail_that_outweighs_the_rest():
    tails = (np.arange(4000) + 0.5) / 4000
    normal = np.random.default_rng(0).normal(size=4000)
    light = [normal, tails**-0.5, np.ones(4000), normal + 1e-3 * tails**-0.9]
    heavy = [
        tails**-0.9,
        1e6 - tails**-0.9,
        np.tan(np.pi * (tails - 0.5)),
        np.r_[np.inf, tails[1:]],
    ]
    assert list(is_set_by_few(np.transpose(light + heavy))) == [False] * 4 + [True] * 4
