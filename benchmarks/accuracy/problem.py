"""One seeded problem: how posterity fits it, and how its true posterior is found."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

import posterity as po
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Draws, Target
from posterity.fitting.arguments import engine_for, pose
from posterity.fitting.running import DEFAULT_DRAWS, run


@dataclass(frozen=True)
class Problem:
    fit: Callable[[str, int], po.Fit]
    """From a method and a seed."""
    reference: Callable[[np.random.Generator], Moments]
    target: Target | None = None
    """What the reference integrates, unless it runs chains or takes the posterior in pieces."""
    predicted: Mapping[str, Any] | None = None
    """Rows whose expected responses the reference knows, as its last quantity, `prediction`."""

    def compared(self, draws: Draws) -> Draws:
        """The quantities that the reference knows, among others."""
        return self.target.compared(draws) if self.target else draws


def sampled_problem(
    model: Any, table: Mapping[str, Any], target: Target, **settings: int
) -> Problem:
    return Problem(
        partial(po.fit, model, table), partial(by_importance, target, **settings), target
    )


@cache
def _posed(build: Callable[[Any], None]) -> tuple[Any, Any]:
    import pymc as pm

    with pm.Model() as model:
        build(pm)
    posed = pose(model, None)[0]
    return posed, posed.density.symmetry


def fit_own(build: Callable[[Any], None], data: dict[str, Any], method: str, seed: int) -> po.Fit:
    """What `po.fit` does, but for new data in a PyMC model that was compiled once."""
    posed, symmetry = _posed(build)
    posed.density.symmetry = copy(symmetry)  # which has learnt no other problem's labels
    for name, values in data.items():
        posed.pymc_model[name].set_value(values)
    return po.Fit(run(posed, None, engine_for(method), DEFAULT_DRAWS, seed))
