"""Several predictors for one family: one for each class of its response."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.numerics.arrays import Array

_MOST_COEFFICIENTS = 5000
_MOST_CELLS = 30_000_000  # of the dense arrays that Gaussian terms need


@dataclass(frozen=True)
class ByClass:
    """Only the differences between K classes matter, so η has a last axis of K − 1 contrasts.

    Those are orthonormal, and each has its own copy of every term, under shared hyperparameters.
    That is the same model as an independent copy for each class, so their order cannot matter.
    """

    labels: tuple[Label, ...]
    baseline: int | None = None
    """The position of a class against which the others are reported, in place of their mean."""
    is_softmax: bool = False
    """Whether η gives the classes' logits. Fixed terms alone then have quicker routes."""

    @property
    def count(self) -> int:
        return len(self.labels) - 1

    @cached_property
    def contrasts(self) -> Array:
        """(K − 1, K), after Helmert: η @ contrasts is the classes' own, which sum to zero."""
        return np.asarray(linalg.helmert(len(self.labels)))

    @property
    def reported(self) -> list[int]:
        """Positions of classes."""
        return [k for k in range(len(self.labels)) if k != self.baseline]

    @property
    def reported_labels(self) -> tuple[Label, ...]:
        return tuple(self.labels[k] for k in self.reported)

    def to_reported(self, eta: Array) -> Array:
        origin = 0 if self.baseline is None else self.contrasts[:, [self.baseline]]
        return np.asarray(eta @ (self.contrasts[:, self.reported] - origin))

    def from_reported(self, values: Array) -> Array:
        return values @ self.contrasts[:, self.reported].T

    def refuse_unsupported(self, data: Data, infers_scale: bool) -> None:
        columns, classes = len(data.layout.columns), len(self.labels)
        if data.layout.extras:
            raise InputError(
                "This family takes no offset(), which would raise every class alike. Leave it "
                "out, or make it a term."
            )
        if infers_scale:
            raise InputError(
                "This family takes no prior on prior_scale. Give a number, or 'evidence'."
            )
        if min(columns, data.count) * classes > _MOST_COEFFICIENTS:  # rows span no more
            raise InputError(
                f"{columns:,} columns and {classes:,} classes make {columns * classes:,} "
                f"coefficients, and with so many rows the limit is {_MOST_COEFFICIENTS:,}. Merge "
                "classes, or drop terms."
            )
        if data.layout.random and data.count * max(columns, 1) * self.count**2 > _MOST_CELLS:
            raise InputError(
                f"With group terms or smooths, rows × columns × (classes − 1)² may be at most "
                f"{_MOST_CELLS:,}, and here are {data.count:,} × {columns:,} × {self.count:,}². "
                "Merge classes, or drop terms."
            )
