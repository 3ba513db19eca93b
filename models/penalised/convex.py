"""Convex penalties, for which every penalty has a bound and every bound a penalty."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.errors import FitWarning
from posterity.core.posterior import Posterior
from posterity.core.solution import Solution
from posterity.core.spec import Tuned
from posterity.models.penalised.base import BoundPenalised, Penalised, Slopes, checked_penalties
from posterity.numerics.arrays import Array
from posterity.problems.description import PenalisedError
from posterity.problems.offers import Fitted, offered
from posterity.system.progress import tracked

_GRID = 100
_FURTHEST, _FURTHER_STEPS = 1e-12, 25
_TOLERANCE = 1e-8
_ADVICE = "The columns are too nearly dependent. Centre or drop some, or penalise more."


class PenaltyPath(ABC):
    """The minimiser as a function of the penalty. At 0 it is the limit from above."""

    def __init__(self, slopes: Slopes) -> None:
        self.slopes = slopes

    @abstractmethod
    def at(self, penalty: float) -> Array: ...

    @abstractmethod
    def size(self, weights: Array) -> float:
        """Ω(w)"""

    @abstractmethod
    def span(self) -> tuple[float, float]:
        """The penalties that shrink the slopes almost to 0, and hardly at all."""

    @abstractmethod
    def enough(self, bound: float) -> float:
        """A penalty under which Ω(w) is at most the bound."""

    @abstractmethod
    def freedom(self, penalty: float, weights: Array) -> float:
        """The effective degrees of freedom."""

    @abstractmethod
    def imbalance(self, penalty: float, weights: Array, correlations: Array) -> Array:
        """How far each of `correlations`, xᵀ(y − xw), is from a subgradient of penalty·Ω(w)/2."""

    @property
    def is_flat(self) -> bool:
        """Whether the slopes are 0 under any penalty."""
        return not np.any(self.slopes.y @ self.slopes.x)

    def grid(self) -> list[float]:
        return [1.0] if self.is_flat else np.geomspace(*self.span(), _GRID).tolist()

    def penalty_for(self, bound: float) -> float:
        """The least penalty under which Ω(w) is at most the bound."""
        from scipy import optimize

        if self.size(self.at(0)) <= bound:
            return 0.0
        if not bound:
            return self.enough(0)

        def excess(log_penalty: float) -> float:
            return self.size(self.at(math.exp(log_penalty))) / bound - 1

        low = high = math.log(2 * self.enough(bound))
        while excess(low) < 0:  # it ends, at the latest when the penalty underflows to 0
            low, high = low - 5, low
        return math.exp(optimize.brentq(excess, low, high, xtol=1e-15, disp=False))

    def check(self, penalty: float, weights: Array) -> Check:
        """The Karush–Kuhn–Tucker conditions, on unit columns and relative to the response."""
        slopes, worst = self.slopes, 0.0
        if slopes.y.any() and penalty < math.inf:
            correlations = (slopes.y - slopes.x @ weights) @ slopes.x
            gaps = self.imbalance(penalty, weights, correlations) / slopes.lengths
            # Terms that cancel leave rounding in proportion to their own size.
            scale = np.linalg.norm(slopes.y) + 1e-6 * np.abs(weights) @ slopes.lengths
            worst = float(gaps.max(initial=0) / scale)
        return Check.at_most("violation of the optimality conditions", worst, _TOLERANCE, _ADVICE)


@dataclass(frozen=True)
class Convex(Penalised):
    solver: ClassVar[type[PenaltyPath]]
    power: ClassVar[int]
    """Ω(w) = Σ|w|^power"""

    def _chosen(self, slopes: Slopes) -> Self:
        """Corrected AIC, unlike GCV, never favours interpolating when columns outnumber rows."""
        path, count = self.solver(slopes), slopes.count
        rounding = 1e-24 * (slopes.y @ slopes.y or 1)

        def score(penalty: float) -> float:
            weights = path.at(penalty)
            freedom = path.freedom(penalty, weights) + (slopes.layout.intercept is not None)
            if (spare := count - freedom - 2) <= 0:
                return math.inf
            return math.log(slopes.error(weights) + rounding) + 2 * (freedom + 1) / spare

        grid = path.grid()
        best = min(tracked("Choosing the penalty", grid, len(grid)), key=score)
        # Nearly dependent columns, such as powers of the year, may need less than the path's end.
        further = grid[-1] * np.geomspace(1, _FURTHEST, _FURTHER_STEPS)
        if score(further[-1]) < score(best) - 1 / count:
            best = min(further.tolist(), key=score)
        return replace(self, penalty=Tuned("the corrected AIC", best), bound=None)


class BoundConvex(BoundPenalised, of=Convex):
    model: Convex

    def solve(self, rng: np.random.Generator) -> Solution:
        model = self.model
        slopes = self._slopes
        path, bound = model.solver(slopes), model._setting("bound")
        penalty = (model._setting("penalty") or 0.0) if bound is None else path.penalty_for(bound)
        weights = path.at(penalty)
        if bound is not None and (size := path.size(weights)) > bound:
            weights *= (bound / size) ** (1 / model.power)
        checks = [path.check(penalty, weights)]
        if bound and penalty:
            # Slack in a bound that binds costs at most this much squared error.
            slack = penalty * abs(bound - path.size(weights)) / (slopes.y @ slopes.y)
            checks.append(Check.at_most("cost of slack in the bound", slack, _TOLERANCE, _ADVICE))
        records = {"penalty": np.array(penalty), "bound": np.array(path.size(weights))}
        return Solution({"coef": slopes.coef(weights)[None]}, tuple(checks), records)

    def penalised_error(self, posterior: Posterior) -> PenalisedError | None:
        model = self.model
        if (penalty := posterior.records.get("penalty")) is None:  # a bagged fit has many
            return None
        slopes = self._slopes
        names = tuple(self.layout.columns[at] for at in slopes.kept)
        weights = slopes.weights(posterior.draws["coef"][0])
        return PenalisedError(
            names, slopes.x, slopes.y, model.power, float(penalty), weights, bool(model.standardize)
        )

    @offered
    def path(self, fitted: Fitted, penalties: Iterable[float] | None = None) -> pd.DataFrame:
        """One row for each penalty: `penalty`, `bound`, then the coefficients.

        By default 100 penalties fall from where the slopes vanish to near least squares.
        """
        given = None if penalties is None else checked_penalties(penalties)
        path = self.model.solver(self._slopes)
        grid = given or path.grid()
        weights = [path.at(each) for each in tracked("Following the path", grid, len(grid))]
        if failed := [check for check in map(path.check, grid, weights) if not check.passed]:
            warnings.warn(f"Do not trust this path. {failed[0]}", FitWarning, stacklevel=3)
        return path.slopes.table(grid, list(map(path.size, weights)), weights)
