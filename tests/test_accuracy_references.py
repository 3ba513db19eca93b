"""The accuracy benchmark's references agree with each other, and its verdicts can fail."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from tolerances import assert_within_error

from benchmarks.accuracy import tally
from benchmarks.accuracy.judging import Row, judge
from benchmarks.accuracy.kinds import seeded
from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.chains import CHAINS, by_chains
from benchmarks.accuracy.references.grid import on_grid
from benchmarks.accuracy.references.hermite_effects import (
    BERNOULLI,
    POISSON,
    GroupIntercepts,
    by_nested_quadrature,
)
from benchmarks.accuracy.references.importance import by_importance, weighted_moments
from benchmarks.accuracy.references.moments import UnsureError
from benchmarks.accuracy.references.target import Target

MEMBERS = np.eye(3)[[0, 0, 0, 1, 1, 2]]
SCALE = {"group_sd": (stats.expon(), (1,))}


@pytest.fixture(autouse=True)
def overflow_far_from_the_mass_is_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_agree(one, other):
    assert list(one.names) == list(other.names)
    assert_within_error(one.mean, other.mean, np.hypot(one.mean_error, other.mean_error) * one.sd)
    assert_within_error(one.sd / other.sd, 1, np.hypot(one.sd_error, other.sd_error))


def from_the_prior(target, rng):
    """Slow, but it adapts to nothing and so misses no mode."""
    values = target.evaluate(target.draw_prior(500_000, rng))
    return weighted_moments(values, special.softmax(values.log_likelihood)).vouched_for()


def with_effects_drawn(prior, pointwise):
    """The same posterior, with nothing integrated out."""

    def compared(draws):
        kept = {name: values for name, values in draws.items() if name != "z"}
        return kept | {"g_effect": draws["group_sd"] * draws["z"]}

    def log_likelihood(coef, group_sd, z, **others):
        return pointwise(coef + (group_sd * z) @ MEMBERS.T, **others).sum(axis=1)

    return Target(prior | {"z": (stats.norm(), (3,))}, log_likelihood, compared)


@pytest.mark.parametrize("kind", ["noisy_labels", "sparse_counts", "overlapping_components"])
def test_importance_sampling_agrees_with_draws_from_the_prior(kind):
    problem, rng = seeded(kind, 0)
    assert_agree(problem.reference(rng), from_the_prior(problem.target, rng))


@pytest.mark.parametrize("kind", ["unknown_frequency", "vague_priors"])
def test_a_grid_agrees_with_importance_sampling(kind):
    problem, rng = seeded(kind, 0)
    assert_agree(problem.reference(rng), by_importance(problem.target, rng))


@pytest.mark.parametrize(
    ("family", "y", "pointwise"),
    [
        (POISSON, [0, 0, 1, 4, 6, 0], lambda y, eta: stats.poisson.logpmf(y, np.exp(eta))),
        (
            BERNOULLI,
            [1, 1, 1, 0, 0, 1],
            lambda y, eta: stats.bernoulli.logpmf(y, special.expit(eta)),
        ),
    ],
)
def test_nested_quadrature_agrees_with_drawing_the_effects(family, y, pointwise, rng):
    prior, y = {"coef": (stats.norm(), (1,))} | SCALE, np.array(y)
    nested = Target(prior, GroupIntercepts(family, np.ones((6, 1)), y, MEMBERS))
    drawn = with_effects_drawn(prior, lambda eta: pointwise(y, eta))
    assert_agree(by_nested_quadrature(nested, rng), by_importance(drawn, rng))


def test_both_closed_forms_agree_with_drawing_the_effects(rng):
    y = np.array([0.3, 1.4, 0.9, -1.2, -0.1, 2.0])
    scales = SCALE | {"noise_sd": (stats.gamma(4, scale=0.25), ())}
    prior = scales | {"coef": (stats.norm(), (1,))}

    def by_groups(group_sd, noise_sd, coef):
        return gaussian_effects.intercepts(y - coef, MEMBERS, group_sd, noise_sd)

    def whole(group_sd, noise_sd):
        roots = np.eye(4) * np.where([1, 0, 0, 0], 1, group_sd)[:, None]
        design = np.column_stack([np.ones(6), MEMBERS])
        return gaussian_effects.linear(
            design, y, roots, noise_sd, coef=slice(1), g_effect=slice(1, 4)
        )

    drawn = with_effects_drawn(
        prior, lambda eta, noise_sd: stats.norm.logpdf(y, eta, noise_sd[:, None])
    )
    expected = by_importance(drawn, rng)
    assert_agree(by_importance(Target(prior, by_groups), rng), expected)
    assert_agree(by_importance(Target(scales, whole), rng), expected)


def test_chains_find_the_moments_of_log_gamma_variables(rng):
    shapes = np.linspace(1, 5, 20)

    def log_density(x):
        return (shapes * x - np.exp(x)).sum(axis=1), shapes - np.exp(x)

    found = by_chains(log_density, rng.normal(size=(CHAINS, 20)), lambda x: {"x": x}, rng)
    mean, sd = special.digamma(shapes), np.sqrt(special.polygamma(1, shapes))
    assert_agree(found, replace(found, mean=mean, sd=sd, mean_error=0, sd_error=0))


def test_chains_in_separate_modes_are_unsure(rng):
    def log_density(x):
        return -((np.abs(x) - 20) ** 2).sum(axis=1) / 2, 20 * np.sign(x) - x

    with pytest.raises(UnsureError):
        by_chains(log_density, rng.normal(0, 20, (CHAINS, 20)), lambda x: {"x": x}, rng)


@pytest.mark.parametrize("axis", [np.linspace(-8, 8, 9), np.linspace(-1.5, 1.5, 101)])
def test_a_coarse_or_short_grid_is_unsure(axis):
    with pytest.raises(UnsureError):
        on_grid(Target({"x": (stats.norm(), ())}, lambda x: 0 * x), axis)


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "right, ok"),
        ({"ok": False}, "right, not ok"),
        ({"ok": False, "sd_error": 0.5}, "off, not ok"),
        ({"sd_error": -0.21}, "off, ok"),
        ({"mean_error": 0.31}, "off, ok"),
        ({"mean_error": np.nan}, "off, ok"),
        ({"unjudged": "A chain was stuck."}, "unjudged"),
    ],
)
def test_a_run_fails_on_a_silent_or_unjudged_fit(change, verdict):
    fits = pd.DataFrame([asdict(Row("kind", 0, "auto", "nuts", True, 0.1, 0.1)) | change])
    assert tally.verdicts(fits).item() == verdict
    assert tally.is_trustworthy(fits) == (verdict not in ("off, ok", "unjudged"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "seed", "method"),
    [
        ("sparse_counts", 94, "nuts"),
        ("unknown_frequency", 3, "auto"),
        ("rival_lines", 220, "auto"),
        ("few_groups_of_counts", 205, "advi"),
        ("tiny_groups_of_labels", 25, "importance"),
        ("tiny_groups_of_labels", 26, "importance"),
    ],
)
def test_a_tail_or_mode_that_sets_an_sd_is_right_or_flagged(kind, seed, method):
    assert tally.is_trustworthy(pd.DataFrame(judge(kind, seed, [method])))
