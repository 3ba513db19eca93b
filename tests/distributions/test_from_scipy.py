"""A mixture over draws of one of SciPy's distributions."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats
from tolerances import assert_average

from posterity.distributions.from_scipy import from_scipy

COUNT = 2000
# Evenly spread draws of a Gamma(5) variable, in two rows of different scale.
GAMMA = stats.gamma(5).ppf((np.arange(COUNT)[:, None] + 0.5) / COUNT) * [1, 20]


def test_poissons_with_gamma_rates_make_a_negative_binomial():
    found, true = from_scipy(stats.poisson, mu=GAMMA), stats.nbinom(5, [1 / 2, 1 / 21])
    table = found.table(0.9)
    assert found.measure == "probability"
    assert_allclose([table["lower"], table["upper"]], true.interval(0.9))
    assert_allclose([table["mean"], table["sd"]], [true.mean(), true.std()], rtol=1e-3)
    assert_allclose(found.log_density(np.array([4, 90])), true.logpmf([4, 90]), rtol=1e-3)
    assert_average(found.draw(np.random.default_rng(0)), true.mean())


def test_normals_with_gamma_precisions_make_a_student_t():
    found = from_scipy(stats.norm, loc=3.0, scale=GAMMA**-0.5)
    true, table = stats.t(10, 3, (5 * np.array([1, 20])) ** -0.5), found.table(0.9)
    assert found.measure == "density"
    assert_allclose([table["lower"], table["upper"]], true.interval(0.9), rtol=1e-4)


def test_one_draw_has_its_own_quantiles_and_a_missing_row_draws_nan():
    found = from_scipy(stats.expon, scale=np.array([[2.0, np.nan]]))
    assert_allclose(found.table(0.5)["upper"][0], 2 * np.log(4))
    assert np.isnan(found.draw(np.random.default_rng(0))).tolist() == [[False, True]]
