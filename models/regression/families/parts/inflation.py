"""Counts, which may have more zeros than their distribution makes, or fewer, or none."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.models.regression.families.parts.hurdles import HURDLE, Hurdled, is_past
from posterity.models.regression.family import Family, Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import normal_average
from posterity.priors.base import Support

ZERO_INFLATION = "zero_inflation"


@dataclass(frozen=True)
class Inflatable(Hurdled):
    """Counts with mean exp(η), but for an extra zero with probability `zero_inflation`.

    If `truncated`, they are given to be above 0, as they are past a `hurdle`. The compiled
    log-likelihood leaves out log y!.
    """

    _: KW_ONLY
    zero_inflation: Setting = None
    truncated: bool = False

    meaning = "the log rate"
    mean_link = "log"
    supports: ClassVar[Mapping[str, Support]] = {ZERO_INFLATION: Support.UNIT, **Hurdled.supports}
    counts: ClassVar[Any]
    """As `from_scipy` takes it. Its arguments are `log_mean`, and the family's own parameters."""

    log_zeros: ClassVar[Any] = None
    """`log_zeros(eta, parameters, out)` fills in log p(0), compiled. Truncation needs it."""

    def __post_init__(self) -> None:
        if not isinstance(self.truncated, bool):
            raise InputError(f"truncated is True if no count can be 0, not {self.truncated!r:.80}.")
        if self.hurdle == 0 and self.hurdle is not False:
            self._store(truncated=True)
        super().__post_init__()
        if self.truncated + bool(self.hurdle) + bool(self.zero_inflation) > 1:
            raise InputError(
                "Give one of zero_inflation= (extra zeros), hurdle= (the probability of all zeros) "
                "and truncated= (no zeros)."
            )
        if is_truncated(self) and not hasattr(self.counts, "from_a_jump"):
            raise InputError("Only the Poisson and negative binomial can leave their zeros out.")

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        need = f"The {self.name} family needs counts."
        yield rows.response < 0, f"{need} For numbers of either sign, use the gaussian family."
        cure = (
            "If it is a rate, give the count as the response and its denominator as exposure=, or "
            "as offset(log(t)) in the formula. For amounts, use the gamma family."
        )
        yield rows.response % 1 > 0, f"{need} {cure}"
        cause = f"Truncated counts cannot be 0. To model zeros too, use 'hurdle-{self.name}'."
        yield (rows.response == 0) & self.truncated, cause

    def description(self, layout: Layout) -> tuple[str, ...]:
        line = "The counts are truncated at 0. The rate is before that, and predictions are after."
        return *super().description(layout), *[line] * is_truncated(self)

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return np.log(rows.response + 0.5), (rows.response + 0.5) * is_past(self, rows)

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        rows = data.rows
        exposure = special.logsumexp(rows.offset, b=rows.weights)
        return float(np.log(max(rows.total(data.y), 0.5)) - exposure), 1.0

    def constant(self, rows: Rows) -> float:
        return -float(rows.total(special.gammaln(rows.response + 1)))

    def open_sides(self, rows: Rows) -> Array:
        least = int(is_truncated(self))
        return np.where(rows.response > least, 0, np.nan if self.zero_inflation else -1)

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        from posterity.distributions.atoms import with_atoms
        from posterity.distributions.counts import Truncated

        counts = Truncated(self.counts) if is_truncated(self) else self.counts
        atoms = {name: 0.0 for name in (ZERO_INFLATION, HURDLE) if name in parameters}
        return with_atoms(counts, atoms, log_mean=eta, **parameters)

    def marginal_mean(
        self, eta: Array, variance: Array, parameters: Parameters, layout: Layout
    ) -> Array:
        if not is_truncated(self):
            return super().marginal_mean(eta, variance, parameters, layout)
        past = 1 - parameters.get(HURDLE, 0)

        def added(eta: Array) -> Array:
            """By truncation. It grows slowly enough for a quadrature."""
            return np.asarray(
                self.predictive(eta, parameters, layout).expected - past * np.exp(eta)
            )

        return np.asarray(past * np.exp(eta + variance / 2) + normal_average(added, eta, variance))


def is_truncated(family: Family) -> bool:
    return isinstance(family, Inflatable) and (family.truncated or bool(family.hurdle))
