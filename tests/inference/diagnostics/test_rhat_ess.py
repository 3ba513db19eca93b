"""Chain diagnostics against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from posterity.inference.diagnostics.rhat_ess import diagnose, ess_of_mean, r_hat_limit


def awkward_chains(chains, length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(chains, length))
    columns = [signal.lfilter([1], [1, -memory], noise) for memory in (-0.9, -0.3, 0, 0.6, 0.999)]
    apart, uneven = noise + np.arange(chains)[:, None], noise * np.arange(1, chains + 1)[:, None]
    columns.append(1 + 1e-10 * noise)  # these differ only in their last bits
    return np.stack([*columns, apart, uneven, noise.round(), noise**-3, np.minimum(noise, 0)], -1)


@pytest.mark.parametrize(("chains", "length"), [(2, 4), (2, 7), (4, 10), (3, 51), (4, 1000)])
def test_every_number_is_that_of_arviz(chains, length):
    draws = awkward_chains(chains, length)
    found, series = diagnose(draws), np.moveaxis(draws, -1, 0)
    with np.errstate(all="ignore"):
        expected = {
            "r_hat": array_stats.rhat(series),
            "ess_bulk": array_stats.ess(series, method="bulk"),
            "ess_tail": array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
        }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-9, err_msg=name)
    means = [ess_of_mean(each) for each in series]
    np.testing.assert_allclose(means, array_stats.ess(series, method="mean"), rtol=1e-9)


def test_a_constant_has_no_diagnostic_but_stuck_or_broken_chains_fail():
    draws = np.random.default_rng(0).normal(size=(4, 100, 3))
    draws[..., 0], draws[..., 1], draws[0, 7, 2] = 1, np.arange(4)[:, None], np.nan
    found = diagnose(draws)
    assert all(np.isnan(values[0]) for values in found.values())
    assert (found["r_hat"][1:] > 100).all()
    assert (found["ess_bulk"][1:] < 10).all()


def test_the_limit_for_many_elements_passes_sound_chains_and_catches_one_that_strays():
    count, memory = 3000, 0.5  # the ESS is a third of the draws
    noise = np.random.default_rng(0).normal(size=(4, 1050, count))
    draws = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)[:, 50:]
    draws[0, :, 0] += 0.6  # one chain of one quantity sits apart,
    draws[0, :, 1] = draws[0, 0, 1]  # and one is stuck
    r_hat, limit = diagnose(draws)["r_hat"], r_hat_limit(count, 4)
    assert 1.01 < r_hat[2:].max() < limit < r_hat[:2].min()
    assert r_hat_limit(100, 4) == 1.01
