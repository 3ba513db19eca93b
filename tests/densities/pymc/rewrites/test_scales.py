import numpy as np
import pytest
from scipy import stats

from posterity.densities.pymc.rewrites.scales import Polar, Stretch

CELLS = 10  # of a 4 × 4 factor


@pytest.mark.parametrize(
    "scale", [Polar(slice(0, CELLS)), Stretch(np.arange(CELLS), np.linspace(-3, 3, CELLS))]
)
def test_a_map_has_its_inverse_and_its_jacobian(scale):
    z, steps = np.random.default_rng(0).normal(size=(1, CELLS)), 1e-5 * np.eye(CELLS)
    placed, log_jacobian = scale.mapped(z, np)
    slopes = (scale.mapped(z + steps, np)[0] - scale.mapped(z - steps, np)[0]) / 2e-5
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(slopes).logabsdet, atol=1e-6)
    np.testing.assert_allclose(scale.located(placed), z)


def test_a_stretch_evens_out_either_skew_and_leaves_a_gaussian_alone():
    shares = np.linspace(0.005, 0.995, 100)
    logs, normals = np.log(stats.expon.ppf(shares)), stats.norm.ppf(shares)
    u = np.column_stack([logs, -logs, normals])
    by_u = np.column_stack([1 - np.exp(logs), np.exp(logs) - 1, -normals])
    stretch = Stretch(np.arange(3), np.zeros(3))
    z = stretch.located(u)
    up, down = (stretch.mapped(z[..., None, :] + h * np.eye(3), np) for h in (1e-5, -1e-5))
    slopes, bends = np.diagonal(up[0] - down[0], 0, 1, 2) / 2e-5, (up[1] - down[1]) / 2e-5
    stretch.learn(z, by_u * slopes + bends)
    assert (abs(stats.skew(stretch.located(u))) < [0.5, 0.5, 1e-9]).all()
    assert abs(stats.skew(logs)) > 0.8
