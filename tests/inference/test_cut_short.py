"""`Auto(seconds=)`, under a clock that moves a second each time that it is read."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity import models
from posterity.core.checks import Check, CheckKind
from posterity.core.posterior import Posterior
from posterity.fitting.arguments import pose
from posterity.inference import Auto, cut_short
from posterity.inference.attempts import Search
from posterity.numerics import threads


@pytest.fixture(scope="module")
def table():
    x = np.random.default_rng(0).standard_normal((400, 20))
    columns = pd.DataFrame(x).add_prefix("x")
    return columns.assign(y=x[:, :3].argmax(axis=1), g=np.arange(400) % 7)


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=itertools.count().__next__))


def log_loss(fit, rows):
    return -np.log(fit.predict(rows).filter(like="p[").to_numpy()[range(len(rows)), rows.y]).mean()


def cut(model, rows, seconds):
    with pytest.warns(po.FitWarning, match="time ran out"):
        return po.fit(model, rows, Auto(seconds=seconds), seed=1)


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(
    ("model", "count", "seconds"),
    [
        (models.SoftmaxRegression("y ~ . - g"), 60, 0.5),
        (models.SoftmaxRegression("y ~ . - g"), 60, 5),
        (models.SoftmaxRegression("y ~ . - g"), 12, 5),
        (models.Regression("y ~ x0 + (1 | g)", "categorical"), 60, 5),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::posterity.DataWarning")
def test_a_fit_that_is_cut_short_predicts_as_well_as_the_mode(table, model, count, seconds):
    fit, mode = cut(model, table[:count], seconds), po.fit(model, table[:count], "map", seed=1)
    assert log_loss(fit, table[60:]) <= log_loss(mode, table[60:]) + 1e-3


@pytest.mark.usefixtures("clock")
def test_a_model_too_large_for_map_still_climbs_to_its_mode(table, monkeypatch):
    def refuse(*_):
        raise po.InputError("It is too large.")

    model = models.SoftmaxRegression("y ~ x0 + x1 + x3")
    expected = log_loss(po.fit(model, table[:60], "map", seed=1), table[60:])
    monkeypatch.setattr(cut_short.MAP, "run", refuse)
    assert log_loss(cut(model, table[:60], 1), table[60:]) == pytest.approx(expected, rel=0.05)


@pytest.mark.usefixtures("clock")
def test_a_network_that_is_cut_short_is_trained(table):
    fit = cut(models.NeuralNetwork("y ~ . - g", task="classification"), table[:300], 1)
    assert log_loss(fit, table[300:]) < np.log(3) / 2


@pytest.mark.parametrize(
    ("check", "is_sound"),
    [
        (Check.at_most(CheckKind.PARETO_K, 0.3, 0.7, ""), True),
        (Check.at_most(CheckKind.PARETO_K, 2.0, 0.7, ""), False),
        (Check.at_most(CheckKind.R_HAT, 1.02, 1.01, ""), True),
        (Check.at_most(CheckKind.R_HAT, 1.5, 1.01, ""), False),
    ],
)
def test_a_failed_attempt_is_kept_only_if_its_chains_agree(table, check, is_sound):
    problem = pose(models.LinearRegression("y ~ x0"), table)[0]
    search = Search(problem, 4, np.random.default_rng(0), None, 1, True)
    search.offer(Posterior("any", {}, "runs", (check,)))
    assert search.has_sound_attempt == is_sound


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize(
    "model",
    [
        models.NeuralNetwork("x1 ~ y", hidden=3),
        models.NeuralNetwork("x1 ~ y", hidden=3, l2=0),
        models.Ridge("x1 ~ x0"),
        models.PoissonRegression("y ~ x0"),
    ],
    ids=str,
)
def test_ample_seconds_change_nothing(table, model):
    plain, timed = (po.fit(model, table, each, seed=1) for each in ("auto", Auto(seconds=1e12)))
    assert timed.method == plain.method
    pd.testing.assert_frame_equal(timed.summary(), plain.summary())
