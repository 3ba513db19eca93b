"""What every reference method returns, and the errors that it must stay within."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

LARGEST_MEAN_ERROR, LARGEST_SD_ERROR = 0.02, 0.015


class UnsureError(Exception):
    """A reference cannot vouch for itself."""


@dataclass(frozen=True, eq=False)
class Moments:
    """One entry for each element of each quantity."""

    names: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    mean_error: np.ndarray
    """The standard error, in posterior sds."""
    sd_error: np.ndarray
    """The relative standard error."""

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    @property
    def is_precise(self) -> bool:
        means, sds = self.mean_error <= LARGEST_MEAN_ERROR, self.sd_error <= LARGEST_SD_ERROR
        return bool(means.all() and sds.all())

    def vouched_for(self) -> Self:
        if not self.is_precise:
            raise UnsureError(
                f"The reference's errors are {self.mean_error.max():.3f} sd for a mean, "
                f"and {self.sd_error.max():.1%} for an sd."
            )
        return self
