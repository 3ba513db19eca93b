"""Distributions with an extra probability at one value, as `from_scipy` takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from posterity.core.predictive import EXACTLY, Predictive
from posterity.distributions.from_scipy import Continuous, from_scipy
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_FAR_TAIL = 1e-6


def with_atoms(distribution: Any, atoms: Mapping[str, float], **arguments: Array) -> Predictive:
    """`atoms` has the argument that is each value's probability, given none of those before it."""
    is_discrete = hasattr(distribution, "logpmf")
    for name, value in reversed(list(atoms.items())):
        distribution = (_Counts if is_discrete else _Amounts)(distribution, name, value)
    if is_discrete or not atoms:
        return from_scipy(distribution, **arguments)
    arrays = dict(zip(arguments, np.broadcast_arrays(*arguments.values()), strict=True))
    return _Mixed(distribution, arrays)


@struct
class _WithAtom:
    """`value`, with the probability that is the argument `name`. Otherwise `inner`."""

    inner: Any
    name: str
    value: float

    def mean(self, **own: Array) -> Array:
        share = own.pop(self.name)
        return np.asarray(share * self.value + (1 - share) * self.inner.mean(**own))

    def var(self, **own: Array) -> Array:
        share = own.pop(self.name)
        spread = self.inner.var(**own) + share * (self.inner.mean(**own) - self.value) ** 2
        return np.asarray((1 - share) * spread)

    def cdf(self, y: Array, **own: Array) -> Array:
        share = own.pop(self.name)
        return np.asarray(share * (y >= self.value) + (1 - share) * self.inner.cdf(y, **own))

    def rvs(self, random_state: np.random.Generator, **own: Array) -> Array:
        share = own.pop(self.name)
        is_inner = random_state.uniform(size=share.shape) >= share
        return np.where(is_inner, self.inner.rvs(**own, random_state=random_state), self.value)

    def _logs(self, method: str, y: Array, own: dict[str, Array]) -> tuple[Array, Array]:
        """The log of the atom's probability, and of the rest's times one of `inner`'s functions."""
        share = own.pop(self.name)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(share), np.log1p(-share) + getattr(self.inner, method)(y, **own)


class _Counts(_WithAtom):
    def logpmf(self, y: Array, **own: Array) -> Array:
        at, rest = self._logs("logpmf", y, own)
        return np.asarray(np.logaddexp(at, rest, out=np.asarray(rest), where=y == self.value))


class _Amounts(_WithAtom):
    """They lie above an atom at 0, and below one at 1."""

    @property
    def values(self) -> list[float]:
        return [self.value, *getattr(self.inner, "values", ())]

    def logpdf(self, y: Array, **own: Array) -> Array:
        return np.where(y == self.value, *self._logs("logpdf", y, own))

    def logsf(self, y: Array, **own: Array) -> Array:
        at, rest = self._logs("logsf", y, own)
        return np.where(y < self.value, np.logaddexp(at, rest), rest)

    def ppf(self, probability: Array, **own: Array) -> Array:
        """It only starts a search, and so keeps off the atom."""
        share = own.pop(self.name)
        with np.errstate(divide="ignore", invalid="ignore"):
            within = (probability - share * (self.value == 0)) / (1 - share)
        return np.asarray(self.inner.ppf(np.clip(within, _FAR_TAIL, 1 - _FAR_TAIL), **own))


class _Mixed(Continuous):
    """Its log density is a log probability at the atoms."""

    def record(self, y: Array) -> Array:
        return np.array([y, EXACTLY * np.isin(y, self.distribution.values)])

    def masses(self, y: Array) -> Array:
        up_to, _, above = super().masses(y)
        at = np.exp(np.where(self.record(y)[1], self.log_likelihood(y), -np.inf))
        return np.array([np.maximum(up_to - at, 0), at, above])

    def _at_atoms(self, probability: float) -> Array:
        """The quantiles, with NaN for those that are at no atom."""
        found = np.full(self.expected.shape[1], np.nan)
        for value in self.distribution.values:
            below = self.cdf(np.full(len(found), np.nextafter(value, 0)))
            found[(below >= probability) == (value == 0)] = value
        return found

    def _ends(self, tails: Sequence[float], mean: Array, sd: Array) -> Array:
        ends = np.array([self._at_atoms(tail) for tail in tails])
        for end, tail in zip(ends, tails, strict=True):
            if len(rows := np.flatnonzero(np.isnan(end))):
                others = self._taken(slice(None), rows)
                end[rows] = Continuous._ends(others, [tail], mean[rows], sd[rows])[0]
        return ends

    def _search(self, low: Array, high: Array, probability: float) -> Array:
        """A root finder would close in on a jump one bit at a time."""
        top = np.nextafter(1, 0) if 1 in self.distribution.values else None
        found = super()._search(low.clip(0), high.clip(0, top), probability)
        return np.where(np.isnan(at := self._at_atoms(probability)), found, at)
