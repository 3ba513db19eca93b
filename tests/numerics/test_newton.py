"""Damped Newton ascent, on functions whose tops are known."""

import math

import numpy as np
from numpy.testing import assert_allclose

from posterity.numerics.newton import Iterate, Step, ascend


def climb(function, slope, curvature, start, steps=50):
    def evaluate(x):
        with np.errstate(invalid="ignore"):
            return float(function(x).sum()), slope(x)

    def newton_step(at):
        change = -at.state / curvature(at.point)
        return Step(at.point + change, math.sqrt(change @ at.state))

    start = np.array(start)
    return ascend(evaluate, newton_step, Iterate(start, *evaluate(start)), 1e-6, steps)


HYPERBOLA = (
    lambda x: -np.hypot(1, x),
    lambda x: -x / np.hypot(1, x),
    lambda x: -((1 + x**2) ** -1.5),
)


def test_damping_reaches_a_top_that_full_steps_run_away_from():
    _, last = climb(*HYPERBOLA, [5.0, -30.0])  # a full step goes from x to −x³
    assert_allclose(last.target, 0, atol=1e-12)


def test_a_step_that_leaves_the_domain_is_shortened():
    at, last = climb(lambda x: 3 * np.log(x) - x, lambda x: 3 / x - 1, lambda x: -3 / x**2, [40.0])
    assert_allclose([at.value, *last.target], [3 * math.log(3) - 3, 3])


def test_too_few_steps_give_a_higher_point_and_no_last_step():
    at, last = climb(*HYPERBOLA, [30.0], steps=1)
    assert last is None
    assert at.value > -math.hypot(1, 30)
