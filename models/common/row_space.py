"""The few combinations of many coefficients that the rows can measure.

Write the prior as independent ones on u = T·w, where T differs from I only in the joined rows.
Divided by their sds, the Normal u's look the same along any orthonormal axes. The likelihood sees
only those axes that the rows span, and along all others the posterior is the prior.
"""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from posterity.models.common.coefficients import Coefficients
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.priors import Normal
from posterity.priors.base import ScalarPrior

_ROUNDING = 1e-14  # of the largest singular value


@struct
class RowSpace:
    """The reduced coefficients are the `kept` u's, then the others' places along the `axes`."""

    each: list[ScalarPrior]
    """The priors of u."""
    joined: Array
    combinations: Array
    """The `joined` rows of T."""
    kept: list[int]
    turned: list[int]
    axes: Array
    """(turned, rank), orthonormal."""

    @classmethod
    def of(cls, prior: Coefficients, rows: Array, intercept: int | None = None) -> Self:
        """The reduced columns are orthogonal over these rows, but for the kept ones."""
        each, combinations = prior.uncorrelated_rows()
        is_turned = [isinstance(p, Normal) and i != intercept for i, p in enumerate(each)]
        kept, turned = ([i for i, mark in enumerate(is_turned) if mark is b] for b in (False, True))
        found = cls(each, prior.joined, combinations, kept, turned, np.empty((len(turned), 0)))
        axes, values, _ = np.linalg.svd(found._standardised(rows).T, full_matrices=False)
        return replace(found, axes=axes[:, values >= _ROUNDING * values.max(initial=0)])

    @cached_property
    def means_and_sds(self) -> Array:
        """Of the turned u's."""
        return np.reshape([self.each[i].typical for i in self.turned], (-1, 2)).T

    @property
    def centre(self) -> Array:
        """Their means, in units of their sds."""
        return np.asarray(np.divide(*self.means_and_sds))

    @property
    def priors(self) -> list[ScalarPrior]:
        """Of the reduced coefficients."""
        along = (Normal(mean, 1) for mean in self.centre @ self.axes)
        return [*(self.each[i] for i in self.kept), *along]

    @cached_property
    def _inverse(self) -> Array:
        """The joined rows of T⁻¹ − I."""
        change = -self.combinations
        change[np.arange(len(self.joined)), self.joined] += 1
        return np.linalg.solve(self.combinations[:, self.joined], change)

    def _in_u(self, x: Array) -> Array:
        return np.asarray(x + x[:, self.joined] @ self._inverse)

    def _standardised(self, x: Array) -> Array:
        return np.asarray(self._in_u(x)[:, self.turned] * self.means_and_sds[1])

    def design(self, x: Array) -> Array:
        """The reduced columns of some fitted rows."""
        return np.hstack([self._in_u(x)[:, self.kept], self._standardised(x) @ self.axes])

    def unseen(self, x: Array) -> Array:
        """A root of the covariance that x·w has beyond the axes."""
        whole = self._standardised(x)
        return np.asarray(whole - whole @ self.axes @ self.axes.T)

    def unseen_variances(self) -> Array:
        """The same variance for each coefficient."""
        found, shares = np.zeros(len(self.each)), (self.axes**2).sum(axis=1)
        found[self.turned] = self.means_and_sds[1] ** 2 * (1 - shares)
        # Where the axes hold most of a coefficient, that difference would lose its digits.
        others = np.union1d(self.joined, np.compress(shares > 0.5, self.turned)).astype(int)
        found[others] = (self.unseen(others[:, None] == np.arange(len(found))) ** 2).sum(axis=1)
        return found

    def standard(self, reduced: Array, beyond: Array | None = None) -> Array:
        """The turned u's in units of their sds. They take from `beyond` what the axes leave."""
        along = reduced[:, len(self.kept) :]
        if beyond is None:
            return np.asarray(along @ self.axes.T)
        return np.asarray(beyond + (along - beyond @ self.axes) @ self.axes.T)

    def from_prior(self, count: int, rng: np.random.Generator, scale: Array | float = 1.0) -> Array:
        """Draws for `beyond`, with the sds multiplied by `scale`."""
        return np.asarray(self.centre + scale * rng.standard_normal((count, len(self.turned))))

    def coef(self, reduced: Array, beyond: Array | None = None) -> Array:
        """w, for each row of `reduced`."""
        u = np.zeros((len(reduced), len(self.each)))
        u[:, self.kept] = reduced[:, : len(self.kept)]
        u[:, self.turned] = self.standard(reduced, beyond) * self.means_and_sds[1]
        u[:, self.joined] += u @ self._inverse.T
        return u
