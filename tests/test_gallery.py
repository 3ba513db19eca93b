"""The gallery's judge tells a right answer from a wrong one."""

import numpy as np
import pymc as pm
import pytest
from tolerances import assert_average

from benchmarks.gallery.__main__ import is_wrong
from benchmarks.gallery.case import draw_summed_out, sum_out
from benchmarks.gallery.cases import CASES
from benchmarks.gallery.contenders import Answer
from benchmarks.gallery.runs import Run, measure

RATES = np.array([4.0, 16.0])


def run_with(rates, sd, seed):
    rng, shape = np.random.default_rng(seed), (4, 1000, 2)
    draws = {"rate": rng.normal(rates, sd, shape), "weight": np.full(shape, 0.5)}
    return Run(1.0, 1.0, [], *measure(CASES["poisson_mixture"], Answer(draws, [])))


@pytest.mark.parametrize(
    ("rates", "sd", "wrong"),
    [
        pytest.param(RATES, 1, False, id="the same"),
        pytest.param(RATES[::-1], 1, False, id="in the other order"),
        pytest.param(RATES + 0.3, 1, True, id="shifted"),
        pytest.param(RATES, 0.8, True, id="too narrow"),
        pytest.param(np.array([[RATES], [RATES[::-1]]] * 2), 1, True, id="switching labels"),
    ],
)
def test_an_answer_is_wrong_only_if_its_moments_differ(rates, sd, wrong):
    assert is_wrong(run_with(rates, sd, seed=1), run_with(RATES, 1, seed=2)) == wrong


def test_a_summed_out_variable_is_drawn_with_its_conditional_probabilities():
    chances = np.array([0.2, 0.5, 0.3])
    with pm.Model() as model:
        sum_out("size", [7, 8, 9], pm.math.log(chances))
    draws = {"size_log_joint": np.tile(np.log(chances) - 40, (4000, 1))}
    draw_summed_out(model, draws, np.random.default_rng(0))
    assert_average(draws["size"][:, None] == [7, 8, 9], chances)
