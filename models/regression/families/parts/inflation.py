"""Counts, which may have more zeros than their distribution makes."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.counts import ZeroInflated
from posterity.distributions.from_scipy import from_scipy
from posterity.models.regression.family import Family, Setting
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import Support

ZERO_INFLATION = "zero_inflation"


@dataclass(frozen=True)
class Inflatable(Family):
    """Counts with mean exp(η), but for an extra zero with probability `zero_inflation`.

    The compiled log-likelihood leaves out log y!.
    """

    _: KW_ONLY
    zero_inflation: Setting = None

    meaning = "the log rate"
    mean_link = "log"
    supports: ClassVar[Mapping[str, Support]] = {ZERO_INFLATION: Support.UNIT}
    counts: ClassVar[Any]
    """As `from_scipy` takes it. Its arguments are `log_mean`, and the family's own parameters."""

    log_zeros: ClassVar[Any] = None
    """`log_zeros(eta, parameters, out)` fills in log p(0), compiled. It only saves time."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(zero_inflation=self.zero_inflation or None)

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        need = f"The {self.name} family needs counts."
        yield rows.response < 0, f"{need} For numbers of either sign, use the gaussian family."
        cure = (
            "If it is a rate, give the count as the response and its denominator as exposure=, or "
            "as offset(log(t)) in the formula. For amounts, use the gamma family."
        )
        yield rows.response % 1 > 0, f"{need} {cure}"

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return np.log(rows.response + 0.5), rows.response + 0.5

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        rows = data.rows
        exposure = special.logsumexp(rows.offset, b=rows.weights)
        return float(np.log(max(rows.total(data.y), 0.5)) - exposure), 1.0

    def constant(self, rows: Rows) -> float:
        return -float(rows.total(special.gammaln(rows.response + 1)))

    def open_sides(self, rows: Rows) -> Array:
        return np.where(rows.response > 0, 0, np.nan if self.zero_inflation else -1)

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        counts = ZeroInflated(self.counts) if self.zero_inflation else self.counts
        return from_scipy(counts, log_mean=eta, **parameters)
