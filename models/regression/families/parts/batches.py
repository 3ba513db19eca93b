"""What a family with parameters gives, so that `auto` can search and weigh without the compiler."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from posterity.core.rows import Rows
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_CELLS_PER_BLOCK = 2**17
_FACTORS_PER_LOG = 32


@struct
class Etas:
    """η at some rows, for each column of `coef`."""

    rows: Rows
    coef: Array

    def in_blocks(
        self, by_eta: Array | float = 1, by_y: Array | float = 0, shift: Array | float = 0
    ) -> Iterator[tuple[Rows, Array]]:
        """by_eta·η + by_y·y + shift, as (rows, points), in memory that the next block reuses."""
        rows, count = self.rows, self.coef.shape[1]
        left = np.column_stack([rows.x, rows.offset, rows.response, np.ones(len(rows))])
        right = np.vstack([self.coef * by_eta, *(np.full(count, a) for a in (by_eta, by_y, shift))])
        buffer = np.empty((min(max(_CELLS_PER_BLOCK // count, 1), len(rows)), count))
        for at in blocks(len(rows), len(buffer)):
            yield rows.take(at), np.matmul(left[at], right, out=buffer[: at.stop - at.start])


class InBatches(ABC):
    """`parameters` are those that `log_likelihood` takes, less any that are `known`."""

    @abstractmethod
    def suits_batches(self, rows: Rows) -> bool:
        """Whether the two methods hold under these settings."""

    @abstractmethod
    def slopes(self, eta: Array, rows: Rows, parameters: Array) -> tuple[float, Array, Array]:
        """At one point: the log-likelihood, and its derivatives by each η and each parameter."""

    @abstractmethod
    def totals(self, etas: Etas, parameters: Array) -> Array:
        """The log-likelihood for each column of `parameters`. One that is not finite is redone."""


def log_totals(factors: Array, rows: Rows) -> Array:
    """Σ weight·log(factor) down each column, for factors of at least 1. Rows share a logarithm."""
    if rows.weights is None:
        whole = len(factors) - len(factors) % _FACTORS_PER_LOG
        products = factors[:whole].reshape(_FACTORS_PER_LOG, -1, factors.shape[1]).prod(axis=0)
        found = np.log(products).sum(axis=0) + np.log(factors[whole:].prod(axis=0))
        if np.isfinite(found).all():
            return np.asarray(found)
    return np.asarray(rows.total(np.log(factors, out=factors)))
