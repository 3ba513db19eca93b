"""Smaller steps, longer chains, and advice that names the variables at fault."""

import numpy as np
import pymc as pm
import pytest

from posterity.core.variables import Variable
from posterity.inference import NUTS
from posterity.inference.diagnostics.divergences import divergence_check
from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks
from posterity.inference.limits.allowance import Allowance
from posterity.inference.mcmc import nutpie
from posterity.problems.own import PyMCProblem

VARIABLES = [Variable("level"), Variable("sd"), Variable("effect", {"group": range(200)})]


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    return {variable.name: rng.normal(size=(4000, *variable.shape)) for variable in VARIABLES}


@pytest.fixture(scope="module")
def problem():
    with pm.Model() as model:
        pm.Normal("x", shape=2)
    return PyMCProblem(model)


def test_longer_chains_keep_their_draws(problem):
    runs = NUTS().runs(problem, [], 400, np.random.default_rng(0), Allowance())
    first, second = next(runs).draws["x"], runs.send(1000).draws["x"]
    np.testing.assert_array_equal(second.reshape(4, 250, 2)[:, :100], first.reshape(4, 100, 2))


@pytest.mark.parametrize(
    ("shares", "allowance", "rates"),
    [
        ([0.05, 0], Allowance(), [0.8, 0.95]),
        ([0.01, 0.01, 0.01], Allowance(), [0.8, 0.95, 0.99]),
        ([0.5], Allowance(), [0.8]),
        ([0.01], Allowance(0, spent=1e9), [0.8]),
    ],
)
def test_divergences_get_smaller_steps_while_that_may_help(
    problem, monkeypatch, shares, allowance, rates
):
    tried, sample = [], nutpie.sample

    def diverging(density, chains, draws, tune, rate, standard):
        points, stats = sample(density, chains, draws, tune, rate, standard)
        marks = np.arange(len(points)) < shares[len(tried)] * len(points)
        tried.append(rate)
        return points, stats | {"diverging": marks}

    monkeypatch.setattr(nutpie, "sample", diverging)
    found = next(NUTS().runs(problem, [], 400, np.random.default_rng(0), allowance))
    assert tried == rates
    assert found.stats["diverging"].mean() == shares[-1]


def test_chains_that_disagree_name_their_variables_worst_first(draws):
    draws["sd"][:1000] += 1
    draws["effect"][:1000, 7] += 3
    r_hat, bulk, _ = rhat_ess_checks(VARIABLES, draws, 4)[1]
    assert "disagree on effect[7], sd." in r_hat.advice
    assert "of effect[7], sd are" in bulk.advice


@pytest.mark.parametrize(
    ("where", "words"),
    [
        (lambda draws: draws["sd"] < -2.3, "where sd is low."),
        (lambda draws: draws["effect"][:, 3] > 2.3, "where effect[3] is high."),
        (lambda draws: abs(draws["level"]) > 2.5, "where level is extreme."),
    ],
)
def test_divergences_are_placed(draws, where, words):
    assert words in divergence_check(VARIABLES, draws, where(draws)).advice
