"""What the plots share."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from posterity.reporting.plots import canvas


def test_the_density_is_a_gaussian_kernel_estimate_of_silvermans_width():
    values = 5 + stats.norm.ppf(np.linspace(0.001, 0.999, 999))
    grid, heights = canvas.density(values)
    inner = abs(grid - 5) < 2  # SciPy reflects nothing at the ends
    expected = stats.gaussian_kde(values, 0.9 * len(values) ** -0.2)(grid[inner])
    assert_allclose(heights[inner], expected, rtol=0.01)


def test_values_that_differ_only_by_rounding_have_a_density():
    values = 1 + np.arange(100) % 7 * np.finfo(float).eps
    assert_allclose(canvas.density(values)[1].mean() * np.ptp(values), 1)
