"""Averages in single precision, against SciPy's in double."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from posterity.numerics.softmax import average_softmax


@pytest.mark.parametrize("left_out", [0, 1])
@pytest.mark.parametrize("draws", [8, 1000])
def test_averages_keep_their_digits_however_far_and_wide_the_logits(draws, left_out):
    widths, gaps = np.meshgrid([0.01, 1, 8, 30, 1e4], [0, 5, 120, 600, 1e6])
    logits = widths.reshape(-1, 1, 1) * np.random.default_rng(0).standard_t(5, (25, 3, draws))
    logits += gaps.reshape(-1, 1, 1) * [[1], [-1], [0]]
    logits[:, -1] *= 1 - left_out
    chances, log_total = average_softmax(lambda at: logits[at, : 3 - left_out], logits.shape)
    assert_allclose(chances, special.softmax(logits, 1).mean(axis=2), rtol=1e-5, atol=1e-280)
    true = special.logsumexp(logits, axis=(1, 2)) - np.log(draws)
    assert_allclose(log_total, true, rtol=0, atol=1e-6)
