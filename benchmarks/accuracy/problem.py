"""One seeded problem: how posterity fits it, and how its true posterior is found."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import posterity as po
from benchmarks.accuracy.references.importance import by_importance
from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Draws, Target


@dataclass(frozen=True)
class Problem:
    fit: Callable[[str, int], po.Fit]
    """From a method and a seed."""
    reference: Callable[[np.random.Generator], Moments]
    target: Target | None = None
    """What the reference integrates, unless it runs chains or takes the posterior in pieces."""

    def compared(self, draws: Draws) -> Draws:
        """The quantities that the reference knows, among others."""
        return self.target.compared(draws) if self.target else draws


def sampled_problem(
    model: Any, table: Mapping[str, Any], target: Target, **settings: int
) -> Problem:
    return Problem(
        partial(po.fit, model, table), partial(by_importance, target, **settings), target
    )
