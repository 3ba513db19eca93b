"""Smaller steps, longer chains, and advice that names the variables at fault."""

import numpy as np
import pymc as pm
import pytest

import posterity as po
from posterity.core.variables import Variable
from posterity.fitting.fit_object import result_of
from posterity.inference import NUTS
from posterity.inference.diagnostics.divergences import divergence_check
from posterity.inference.diagnostics.rhat_ess import rhat_ess_checks
from posterity.inference.limits.allowance import Allowance
from posterity.problems.own import PyMCProblem

VARIABLES = [Variable("level"), Variable("sd"), Variable("effect", {"group": range(200)})]


@pytest.fixture
def draws():
    rng = np.random.default_rng(0)
    return {variable.name: rng.normal(size=(4000, *variable.shape)) for variable in VARIABLES}


@pytest.fixture(scope="module")
def funnel():
    """Sampled as it is written, with a neck whose narrowness is given."""
    with pm.Model() as model:
        log_sd = pm.Data("narrowness", 0.0) * pm.Normal("level")
        pm.Normal("x", 0, pm.math.exp(log_sd), shape=2)
    problem = PyMCProblem(model)

    def runs(narrowness, draws, allowance=None, **settings):
        model["narrowness"].set_value(narrowness)
        given = draws, np.random.default_rng(0), allowance or Allowance()
        return NUTS(**settings).runs(problem, [], *given)

    with np.errstate(all="ignore"):
        yield runs


def test_longer_chains_keep_their_draws(funnel):
    runs = funnel(0.0, 400)
    first, second = next(runs).draws["x"], runs.send(1000).draws["x"]
    np.testing.assert_array_equal(second.reshape(4, 250, 2)[:, :100], first.reshape(4, 100, 2))


def test_smaller_steps_cure_divergences_unless_the_work_is_spent(funnel):
    assert next(funnel(0.7, 4000, Allowance(0, spent=1e9))).stats["diverging"].any()
    assert not next(funnel(0.7, 4000)).stats["diverging"].any()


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


@pytest.mark.parametrize(("room", "kept"), [(1600, 1600), (1599, 40)])
def test_chains_that_fail_once_thinned_keep_all_their_draws_if_there_is_room(
    room, kept, monkeypatch
):
    """40 draws cannot have an ESS of 400. Each holds two coefficients and an sd."""
    table = dict(zip("xy", np.random.default_rng(0).normal(size=(2, 50)), strict=True))
    problem = result_of(po.fit(po.models.Regression("y ~ x"), table, seed=1)).problem
    monkeypatch.setattr("posterity.core.posterior.MOST_DRAWN_VALUES", 3 * room)
    runs = NUTS().runs(problem, [], 40, np.random.default_rng(0), Allowance(), thinned=True)
    with np.errstate(all="ignore"):
        next(runs)
        assert runs.send(1600).size == kept


def test_spare_draws_of_a_wide_table_stay_within_the_limit_on_values(monkeypatch):
    """The engine sees only the few axes that the rows span, and 1,000 draws have room."""
    table = {f"x{j}": x for j, x in enumerate(np.random.default_rng(0).normal(size=(39, 8)))}
    monkeypatch.setattr("posterity.core.posterior.MOST_DRAWN_VALUES", 1000 * 40)
    fit = po.fit(
        po.models.LogisticRegression("y ~ ."), table | {"y": [0, 1] * 4}, seed=1, draws=500
    )
    assert result_of(fit).posterior.draws["coef"].shape == (1000, 40)
