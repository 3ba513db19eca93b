import numpy as np
import pymc as pm
import pytest
from tolerances import assert_moments

import posterity as po


@pytest.fixture(scope="module")
def two_humps():
    """Chains cross between the humps about once in six draws."""
    with pm.Model() as model:
        pm.NormalMixture("x", w=[0.5, 0.5], mu=[-1.5, 1.5], sigma=1)
    return model


@pytest.mark.parametrize("seed", range(3))
def test_a_near_miss_gets_longer_chains_and_as_many_draws(two_humps, seed):
    fit = po.fit(two_humps, method="nuts", draws=1600, seed=seed)
    assert fit.ok
    assert dict(fit.idata.posterior.sizes) == {"chain": 4, "draw": 400}
    assert_moments(fit, "x", 0, np.hypot(1.5, 1))
