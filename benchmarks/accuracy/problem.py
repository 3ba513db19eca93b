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
    predicted: Callable[[po.Fit], np.ndarray] | None = None
    """A fit's means and sds for the reference's last quantity, if that is `prediction`."""

    def compared(self, draws: Draws) -> Draws:
        """The quantities that the reference knows, among others."""
        return self.target.compared(draws) if self.target else draws


def sampled_problem(
    model: Any, table: Mapping[str, Any], target: Target, **settings: int
) -> Problem:
    return Problem(
        partial(po.fit, model, table), partial(by_importance, target, **settings), target
    )


def expected_responses(rows: Any, fit: po.Fit) -> np.ndarray:
    return fit.predict(rows)[["mean", "mean_sd"]].to_numpy().T


def linear_predictors(link: Any, rows: Any, fit: po.Fit) -> np.ndarray:
    """Their tails are lighter than those of rates. A label's is that of its last class."""
    means = np.atleast_3d(fit.mean_draws(rows, seed=0))[..., -1]
    eta = link(means)
    return np.array([eta.mean(axis=0), eta.std(axis=0)])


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
