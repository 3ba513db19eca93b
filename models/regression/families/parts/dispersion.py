"""Whether counts vary more than a family allows, when its mean fixes its variance."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

_FALSE_ALARMS = 0.001
_HARMLESS = 1.2  # below this dispersion, sds are less than a tenth too small


@struct
class Moments:
    """Of each row's count: the mean, and central moments."""

    mean: Array
    second: Array
    fourth: Array
    sixth: Array


class FixedDispersion(ABC):
    """A family whose variance follows from its mean, so that the data may show more."""

    @property
    @abstractmethod
    def dispersion_cure(self) -> str: ...

    @abstractmethod
    def moments(self, eta: Array, parameters: Parameters) -> Moments: ...


def dispersion_notes(data: Data, moments: Moments, cure: str) -> tuple[str, ...]:
    """`moments` are those at the posterior mean.

    Pearson's statistic gives the size. The test divides by variance + 1 instead, since a single
    count in a row with a tiny mean would decide Pearson's.
    """
    rows, variance = data.rows, moments.second
    count = rows.total(1.0 * (variance > 0))
    if (freedom := count - len(data.layout.columns)) < 1:
        return ()
    squares = np.where(variance > 0, data.y - moments.mean, 0) ** 2
    pearson = rows.total(squares / np.where(variance > 0, variance, np.inf)) / freedom
    if not pearson > _HARMLESS:
        return ()
    unit = variance + 1
    excess = rows.total((squares * count / freedom - variance) / unit)
    spread = rows.total((moments.fourth - variance**2) / unit**2) * count / freedom
    third = moments.sixth - 3 * moments.fourth * variance + 2 * variance**3
    skew = max(rows.total(third / unit**3) * (count / freedom) ** 2 / spread**1.5, 1e-3)
    # The tail of the shifted gamma distribution that has these three moments.
    shape = 4 / skew**2
    if not special.gammaincc(shape, shape + excess * np.sqrt(shape / spread)) < _FALSE_ALARMS:
        return ()
    note = (
        f"{data.layout.response} is overdispersed: it varies {pearson:,.1f} times as much as this "
        f"family allows (Pearson's dispersion), so the intervals are too narrow. {cure}"
    )
    return (note,)
