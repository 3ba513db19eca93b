"""Designs in which x is the likelier to be missing the higher the response is."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.coverage import responses as r
from benchmarks.coverage.study import Effects, Study

_ROWS, _VISITS = 300, 5


def without_x(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    """About 40% go. The complete rows alone would give biased answers."""
    height = table["y"].rank(pct=True)
    return table.assign(x=table["x"].mask(rng.random(len(table)) < special.expit(4 * height - 2.5)))


def study(name, terms, response, x, eta, effects=(), **impute) -> Study:
    def columns(rng):
        person = np.arange(_ROWS) // _VISITS
        return {"x": x(rng), "g": rng.choice(["a", "b"], _ROWS), "person": person}

    return Study(name, terms, response, columns, eta, effects, gaps=without_x, impute=impute)


def ages(rng):
    return rng.normal(50, 10, _ROWS).round()


def rising(t):
    return 0.07 * (t.x - 50) + 0.5 * (t.g == "b")


MISSING = [
    study("gaps_in_age", "x + g", r.gaussian(1), ages, rising),
    study("gaps_and_odds", "x + g", r.bernoulli(), ages, rising),
    study(
        "gaps_in_income",
        "x + g",
        r.gaussian(1),
        lambda rng: rng.lognormal(10, 0.6, _ROWS).round(-1),
        lambda t: t.x / 25_000 + 0.5 * (t.g == "b"),
    ),
    study(
        "gaps_in_visits",
        "x + g + (1 | person)",
        r.gaussian(1),
        lambda rng: ages(rng) + rng.normal(0, 7, _ROWS // _VISITS).round().repeat(_VISITS),
        rising,
        (Effects(("person",), 1),),
        group="person",
    ),
    study(
        "gaps_and_interaction",
        "x * g",
        r.gaussian(1),
        ages,
        lambda t: rising(t) + 0.08 * (t.x - 50) * (t.g == "b"),
        model=True,
    ),
]
