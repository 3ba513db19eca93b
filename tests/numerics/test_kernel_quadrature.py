"""Rules over a few points, against the plain average over all of them."""

import numpy as np
import pytest

from posterity.numerics.kernel_quadrature import KernelQuadrature
from posterity.numerics.threads import single_threaded_blas

COUNT = 1200


@pytest.mark.parametrize("width", [1e-9, 0.01, 0.5, 2])
@pytest.mark.parametrize("size", [1, 2])
def test_long_rules_stay_stable_where_a_few_nodes_explain_everything(size, width):
    rng = np.random.default_rng(0)
    points, shares = width * rng.normal(size=(COUNT, size)), rng.dirichlet(np.full(COUNT, 5))
    values, quadrature = np.exp(points / 4), KernelQuadrature(points, shares)
    with single_threaded_blas():
        rules = [quadrature.rule(nodes) for nodes in (64, 128, 256, 512)]
    for rule in rules:
        missed = np.abs(rule.weights @ values[rule.nodes] - shares @ values)
        assert np.all(missed < values.std(axis=0) / COUNT**0.5 + 1e-9)
        assert rule.nodes[:64].tolist() == rules[0].nodes.tolist()


def test_a_small_far_mode_gets_its_share():
    points = 0.3 * np.random.default_rng(0).normal(size=(COUNT, 3))
    points[:6] += 8
    rule = KernelQuadrature(points, np.full(COUNT, 1 / COUNT)).rule(64)
    assert rule.weights[rule.nodes < 6].sum() == pytest.approx(6 / COUNT, abs=6**0.5 / COUNT)
