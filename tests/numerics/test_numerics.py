import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from posterity.core.predictive import mixture_quantile
from posterity.inference.proposals.importance_weights import WeightedPoints
from posterity.numerics.statistics import Statistics


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 12), st.sampled_from([0, 1e9]))
def test_merged_statistics_are_the_moments_of_all_rows(first, second, width, offset):
    rows = offset + np.random.default_rng(first).normal(size=(first + second, width))
    merged = Statistics.of(rows[:first]).merge(Statistics.of(rows[first:]))
    centred = (rows - offset) - (rows - offset).mean(axis=0)
    np.testing.assert_allclose(merged.mean, rows.mean(axis=0), rtol=1e-13, atol=1e-13)
    rounding = 1e-10 + 1e-14 * offset * len(rows)
    np.testing.assert_allclose(merged.root.T @ merged.root, centred.T @ centred, atol=rounding)


@pytest.mark.parametrize("probability", [1e-6, 0.025, 0.5, 0.9])
@pytest.mark.parametrize(("apart", "decades"), [(0.1, 0.1), (50, 0.1), (1, 20)])
def test_mixture_quantiles_invert_the_mixtures_cdf(probability, apart, decades):
    rng = np.random.default_rng(0)
    means, sds = rng.normal(0, apart, (7, 30)), 10 ** rng.uniform(0, decades, (7, 30))
    weights = rng.dirichlet(np.ones(7))
    quantiles = mixture_quantile(means, sds, weights, probability)
    np.testing.assert_allclose(weights @ stats.norm.cdf(quantiles, means, sds), probability, 1e-7)


@pytest.mark.parametrize(("shape", "heavy"), [(0.2, False), (1.2, True)])
def test_pareto_k_tells_a_heavy_tail_of_weights(shape, heavy):
    ratios = stats.genpareto(shape).rvs(20_000, random_state=0)
    assert (WeightedPoints(ratios[:, None], np.log(ratios)).pareto_k > 0.7) == heavy


def test_compiled_code_is_cached_under_the_files_of_its_helpers():
    from posterity.models.regression.multilevel import standardise
    from posterity.numerics.jit import _files_called

    files = {name.rpartition("/")[2] for name in _files_called(standardise.log_density, set())}
    assert files == {"standardise.py", "assembly.py", "refactoring.py", "native.py", "jit.py"}
