"""The one result type that every engine returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from posterity.core.checks import Check, CheckKind
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.variables import Variable, effect_count
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

_BATCHES_PER_CHAIN = 10
MOST_DRAWN_VALUES = 250_000_000
_MOST_EFFECT_VALUES, _LEAST_EFFECT_DRAWS = 25_000_000, 100
ROUGH_SD = 0.05
"""The relative Monte Carlo error past which an sd cannot be promised to within 20%.

An sd that is 20% too large is off by a sixth of itself. That is 3.3 such errors, or once in 1,000.
"""


def varying(values: Array) -> Array:
    """Mark the columns that move by more than rounding."""
    return np.asarray(np.ptp(values, axis=0) > 1e-12 * np.abs(values[0]))


def room_for_draws(variables: Sequence[Variable]) -> int:
    return MOST_DRAWN_VALUES // max(sum(math.prod(each.shape) for each in variables), 1)


def kept_draws(variables: Sequence[Variable], draws: int, chains: int = 1) -> int:
    """How many of the draws keep their effects."""
    most = max(_MOST_EFFECT_VALUES // max(effect_count(variables), 1), _LEAST_EFFECT_DRAWS)
    return draws if draws <= most else most - most % max(chains, 4)


@dataclass(frozen=True)
class Evidence(Spec, tag="Evidence"):
    """log p(data). The standard error is the Monte Carlo error alone."""

    log_value: float
    standard_error: float
    kind: Literal["exact", "estimate", "approximation", "lower bound"]

    def __str__(self) -> str:
        error = f" ± {self.standard_error:.3f}" if self.standard_error else ""
        return f"{self.log_value:.3f}{error} ({self.kind})"


class ClosedForm(ABC):
    """A posterior that is known without sampling. Vectors follow the summary's rows."""

    is_gaussian: bool = False

    @abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Means and sds. One that does not exist is infinite."""

    def covariance(self) -> Array | None:
        """None with no formula. It means nothing in a row whose sd is infinite."""
        return None

    @abstractmethod
    def quantile(self, probability: float) -> Array: ...

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Parameters: ...

    @abstractmethod
    def forecast(self, rows: Rows) -> Forecast:
        """The posterior predictive distribution at `rows`."""

    @property
    @abstractmethod
    def log_evidence(self) -> float | None:
        """None under an improper prior."""

    @property
    def checks(self) -> tuple[Check, ...]:
        return ()

    def leave_out(self, rows: Rows, amounts: Array) -> Array | None:
        """log p(yₙ | the rest), with `amounts` of each row's weight taken out in turn.

        `rows` are all the training rows. NaN where it would be inexact, and None with no formula.
        """
        return None


@struct
class ExactDraws:
    draw: Callable[[int, np.random.Generator], Parameters]
    log_evidence: float
    source: str
    """How they are known, as `verify` names its reference."""


@struct
class Posterior:
    """Draws, and what is known about how good they are."""

    method: str
    draws: Parameters
    """Chains lie end to end. A point fit has one draw."""
    kind: Literal["point", "independent", "resampled", "chains", "runs"]
    checks: tuple[Check, ...] = ()
    evidence: Evidence | None = None
    chains: int = 1
    diagnostics: Mapping[str, Array] = field(default_factory=dict)
    """Columns for the summary, such as `ess_bulk`."""
    stats: Mapping[str, Array] = field(default_factory=dict)
    """One value for each draw. Resampled draws have `source`: equal for copies of one point.

    Draws from independent runs of particles have `run`.
    """
    records: Mapping[str, Array] = field(default_factory=dict)
    """Whatever else the engine keeps, such as an optimiser's trace."""
    closed_form: ClosedForm | None = None
    unthinned: "Posterior | None" = None
    """If the effects of all draws would not fit: all draws of the other variables."""

    @property
    def summarised(self) -> "Posterior":
        """That with the most draws of the reported variables."""
        return self.unthinned or self

    @property
    def ok(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def failed(self) -> set[CheckKind | None]:
        return {check.kind for check in self.checks if not check.passed}

    def measured(self, kind: CheckKind) -> float:
        """The value of its check of this kind, or NaN if it has none."""
        return next((check.value for check in self.checks if check.kind is kind), np.nan)

    def with_checks(self, *checks: Check) -> Self:
        return replace(self, checks=(*self.checks, *checks))

    def with_not_run(self, kind: CheckKind) -> Self:
        """Add to the record `not_run`, so that no check is skipped in silence."""
        names = np.array([*self.records.get("not_run", ()), kind.value])
        return replace(self, records={**self.records, "not_run": names})

    @property
    def size(self) -> int:
        return max((len(values) for values in self.draws.values()), default=1)

    @property
    def is_bagged(self) -> bool:
        """Whether its draws are point fits to resamples."""
        return self.kind == "point" and self.size > 1

    def evenly(self, count: int) -> Array:
        """The positions of so many evenly spaced draws."""
        return np.arange(count) * self.size // count

    def with_fewer_effects(self, variables: Sequence[Variable]) -> Self:
        """Thinned to `kept_draws`, as its effects may have been already."""
        if (count := kept_draws(variables, self.size, self.chains)) == self.size:
            return self
        effects = {v.name: self.draws[v.name] for v in variables if v.is_effect}
        others = replace(self, draws={k: v for k, v in self.draws.items() if k not in effects})
        kept, thin = self.evenly(count), others.thinned(count)
        effects = {k: v if len(v) == count else v[kept] for k, v in effects.items()}
        return replace(thin, draws={**thin.draws, **effects}, unthinned=others)

    def thinned(self, most: int) -> Self:
        """Evenly spaced draws, for work that is costly for each one."""
        if self.size <= most:
            return self
        kept = self.evenly(most)
        draws, stats = ({k: v[kept] for k, v in part.items()} for part in (self.draws, self.stats))
        return replace(self, draws=draws, stats=stats)

    @property
    def mean(self) -> Parameters:
        """As one draw."""
        return {name: values.mean(axis=0, keepdims=True) for name, values in self.draws.items()}

    @property
    def groups(self) -> Array:
        """For each draw, a group number from 0. Different groups are as good as independent."""
        if key := {"resampled": "source", "runs": "run"}.get(self.kind):
            return np.unique(self.stats[key], return_inverse=True)[1]
        if self.kind == "chains":
            return np.arange(self.size) * (self.chains * _BATCHES_PER_CHAIN) // self.size
        return np.arange(self.size)

    def sd_errors(self, values: Array) -> Array:
        """The relative standard error of each column's sd. NaN for a constant."""
        squares = (values - values.mean(axis=0)) ** 2
        varies = varying(values)
        return self.monte_carlo_error(squares) / np.where(varies, 2 * squares.mean(axis=0), np.nan)

    def monte_carlo_error(self, values: Array) -> Array:
        """The standard error of the column means of `values` (S, P), one row for each draw."""
        groups = self.groups
        count = groups.max() + 1
        centred = values - values.mean(axis=0)
        if self.kind == "chains":  # each group is a run of draws
            ends = np.flatnonzero(np.diff(groups)) + 1
            totals = np.array([run.sum(axis=0) for run in np.split(centred, ends)])
        else:
            totals = np.zeros((count, values.shape[1]))
            np.add.at(totals, groups, centred)
        return np.asarray(np.sqrt((totals**2).sum(axis=0) * count / max(count - 1, 1)) / self.size)
