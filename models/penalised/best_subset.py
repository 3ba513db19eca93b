"""Best-subset regression."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.checks import Check
from posterity.core.errors import FitWarning, InputError
from posterity.core.posterior import Posterior
from posterity.core.solution import Solution
from posterity.core.spec import Tuned
from posterity.models.penalised.base import BoundPenalised, Penalised, Slopes, checked_penalties
from posterity.models.penalised.subset_search import MOST_SWAPPED, Limits, Search
from posterity.numerics.arrays import Array
from posterity.problems.offers import Fitted, offered

_MOST_EXACT = 30
_BRANCHES = 300_000
_FEW_BRANCHES = 5_000


@dataclass(frozen=True)
class BestSubset(Penalised, tag="BestSubset"):
    """Minimise ‖y − Φw‖² + penalty·(non-zero slopes), or ‖y − Φw‖² with at most `bound` of them.

    Exact by branch and bound up to 30 columns, and a heuristic beyond. The intercept is free.
    With neither setting, the extended BIC chooses the bound.

    >>> import posterity as po
    >>> table = {"a": [1, 2, 3, 4], "b": [1, 0, 0, 2], "y": [3, 5, 7, 9]}
    >>> po.fit(BestSubset("y ~ a + b", bound=1), table).summary()["mean"].round(3).tolist()
    [1.0, 2.0, 0.0]
    """

    command = "best-subset"
    title = "Best subset"
    measure = "the number of non-zero slopes"

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.bound, float):
            if not self.bound.is_integer():
                raise InputError(f"bound counts columns: give a whole number, not {self.bound}.")
            self._store(bound=int(self.bound))

    def _chosen(self, slopes: Slopes) -> Self:
        """The extended BIC charges for the number of subsets of a size, as well as for the size."""
        sizes = np.arange(slopes.width + 1)
        # Among many large subsets, one fits all but perfectly by chance.
        most = slopes.count // (2 if slopes.width < slopes.count - 1 else 4)
        log_subsets = -np.log1p(slopes.width) - special.betaln(sizes + 1, sizes[::-1] + 1)
        charges = (sizes * math.log(slopes.count) + 2 * log_subsets) / slopes.count
        shares = np.where(sizes <= most, np.exp(-charges), 0)

        def scores(errors: Array) -> Array:
            return np.asarray(errors[: most + 1] / shares[: most + 1])

        search = Search(slopes)
        _search(search, slopes, lambda errors: scores(errors).min() * shares, most, _FEW_BRANCHES)
        best = int(scores(search.errors).argmin())
        return replace(self, penalty=None, bound=Tuned("the extended BIC", best))


class BoundBestSubset(BoundPenalised, of=BestSubset):
    model: BestSubset

    def solve(self, rng: np.random.Generator) -> Solution:
        slopes = self._slopes
        search, sizes = Search(slopes), np.arange(slopes.width + 1)
        penalty, bound = self.model._setting("penalty"), self.model._setting("bound")
        charges = sizes * (penalty or 0.0) if bound is None else np.where(sizes > bound, np.inf, 0)
        # Turning a bound into a penalty takes the best subset of every size.
        # With too few rows nothing is pruned, so that is tried only if all subsets can be.
        converts = (
            bound is not None
            and slopes.width <= _MOST_EXACT
            and (slopes.count > slopes.width or 2**slopes.width < _FEW_BRANCHES)
            and not search.branch_and_bound(np.minimum.accumulate, _FEW_BRANCHES)
        )
        most = int(np.count_nonzero(charges <= search.errors[0])) - 1
        check = _search(
            search, slopes, lambda errors: np.min(errors + charges) - charges, most, _BRANCHES
        )
        size = int(np.argmin(search.errors + charges))
        records: dict[str, object] = {
            "penalty": math.nan if penalty is None else penalty,
            "bound": size,
            "exact": int(check is not None and check.passed),
        }
        if converts:
            ends = _penalty_range(search.errors, size)
            records |= {"penalty": _within(*ends), "penalty_range": ends}
        return Solution(
            {"coef": slopes.coef(search.weights(size))[None]},
            (check,) if check else (),
            {name: np.array(value) for name, value in records.items()},
        )

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        lines, records = list(super().description(posterior)), posterior.records
        if "penalty_range" in records:
            low, high = records["penalty_range"]
            between = f"Every penalty between {low:.6g} and {high:.6g} gives this subset."
            lines.append(between if low < high else "No penalty gives this subset.")
        elif records.get("exact") and self.model.penalty is None:
            lines.append("Finding its penalty takes a longer search: see fit.path().")
        if records.get("exact"):
            lines.append("Search: exact, by branch and bound.")
        elif (width := self._slopes.width) > _MOST_EXACT:
            lines.append(
                f"Search: a heuristic (forward selection, with swaps for up to {MOST_SWAPPED} "
                f"slopes), since {width:,} columns are past the limit of {_MOST_EXACT} for branch "
                "and bound. A better subset may exist."
            )
        return tuple(lines)

    @offered
    def path(self, fitted: Fitted, penalties: Iterable[float] | None = None) -> pd.DataFrame:
        """One row for each penalty: `penalty`, `bound`, then the coefficients.

        By default there is a row for each size, with a penalty that gives it, or NaN if none does.
        """
        given = None if penalties is None else checked_penalties(penalties)
        slopes = self._slopes
        search = Search(slopes)
        check = _search(search, slopes, np.minimum.accumulate, slopes.width, _BRANCHES)
        if check and not check.passed:
            warnings.warn(f"Do not trust this path. {check}", FitWarning, stacklevel=3)
        errors = search.errors
        if given:
            sizes = [int(np.argmin(errors + each * np.arange(len(errors)))) for each in given]
        else:
            sizes = list(range(int(errors.argmin()) + 1))
        found = given or [_within(*_penalty_range(errors, size)) for size in sizes]
        return slopes.table(found, sizes, list(map(search.weights, sizes)))


def _search(search: Search, slopes: Slopes, limits: Limits, most: int, budget: int) -> Check | None:
    """The heuristic proves nothing, so it has no check."""
    if slopes.width > _MOST_EXACT:
        search.stepwise(min(most, slopes.width))
        return None
    advice = (
        f"The search stopped after {budget:,} branches, so this subset is a heuristic answer. "
        "Use a smaller bound, a larger penalty or fewer columns."
    )
    return Check.at_most("open branches", search.branch_and_bound(limits, budget), 0, advice)


def _penalty_range(errors: Array, size: int) -> tuple[float, float]:
    """Between these, `size` beats every other. They cross if it is off the errors' convex hull."""
    steps = np.arange(len(errors)) - size
    low = (errors[size] - errors[size + 1 :]) / steps[size + 1 :]
    high = (errors[size] - errors[:size]) / steps[:size]
    return float(low.max(initial=0)), float(high.min(initial=np.inf))


def _within(low: float, high: float) -> float:
    """A penalty clear of both ends, where two sizes would tie."""
    if low >= high:
        return math.nan
    return 2 * low if high == math.inf else (low + high) / 2
