"""The multivariate Gaussian and its identities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import numpy as np
from scipy import linalg

from posterity.core.errors import InputError, counted, suggestion
from posterity.core.spec import whole_number
from posterity.numerics.arrays import Array

type Kind = Literal["exact", "moment-matched"]
type Positions = Sequence[int | str]

_ROUNDING = 1e-8  # on the scale of correlations
_SINGULAR = 1e-13


@dataclass(frozen=True, eq=False, init=False)
class Gaussian:
    """N(mean, cov), where `cov` may be semi-definite. `labels` can stand for positions.

    >>> given = Gaussian([0, 0], [[2, 1], [1, 1]]).conditional([1], [3])
    >>> given.mean.round(6).tolist(), given.cov.round(6).tolist()
    ([3.0], [[1.0]])
    """

    mean: Array
    cov: Array
    labels: tuple[str, ...] | None = None
    kind: Kind = "exact"
    """Whether it is the distribution that it stands for, or has only its mean and covariance."""

    def __init__(self, mean: Any, cov: Any, labels: Sequence[str] | None = None) -> None:
        mean, cov = np.atleast_1d(_finite("mean", mean)), np.atleast_2d(_finite("cov", cov))
        if mean.ndim != 1 or not len(mean) or cov.shape != (len(mean), len(mean)):
            raise InputError(
                f"mean must have shape (D,) and cov (D, D), not {mean.shape} and {cov.shape}."
            )
        scaled = _correlation(cov)[0]
        if max(np.abs(scaled - scaled.T).max(), -np.linalg.eigvalsh(scaled)[0]) > _ROUNDING:
            raise InputError("cov must be symmetric, and give no direction a negative variance.")
        vars(self).update(mean=mean, cov=(cov + cov.T) / 2, labels=_checked(labels, len(mean)))

    @classmethod
    def _computed(cls, mean: Array, cov: Array, labels: tuple[str, ...] | None, kind: Kind) -> Self:
        """From computed moments, where rounding may leave a variance just below zero."""
        gaussian = cls.__new__(cls)
        vars(gaussian).update(mean=mean, cov=cov, labels=labels, kind=kind)
        return gaussian

    @classmethod
    def matching(cls, draws: Any, weights: Any = None) -> Self:
        """The mean and covariance of `draws` (S, D). Among Gaussians it minimises KL(p‖q)."""
        points = _finite("draws", draws)
        if points.ndim not in (1, 2) or not points.size:
            raise InputError(f"draws must have shape (draws, D), not {points.shape}.")
        points = points.reshape(len(points), -1)
        shares = np.ones(len(points)) if weights is None else _finite("weights", weights)
        if shares.shape != (len(points),) or shares.min() < 0 or not shares.any():
            raise InputError("weights must be one number of at least 0 for each draw, not all 0.")
        shares = shares / shares.sum()
        mean = shares @ points
        cov = ((points - mean).T * shares) @ (points - mean)
        return cls._computed(mean, cov, None, "moment-matched")

    @property
    def sd(self) -> Array:
        return np.asarray(np.sqrt(np.maximum(np.diag(self.cov), 0)))

    def marginal(self, positions: Positions) -> Self:
        kept = self._positions(positions)
        return self._over(kept, self.mean[kept], self.cov[np.ix_(kept, kept)])

    def conditional(self, positions: Positions, values: Any) -> Self:
        """Of the other coordinates, in order: N(a + CB⁻¹(g − b), A − CB⁻¹Cᵀ)."""
        seen, values = self._positions(positions), np.atleast_1d(_finite("values", values))
        rest = np.setdiff1d(np.arange(len(self.mean)), seen)
        if values.shape != seen.shape or not len(rest):
            raise InputError("Give one value for each position, and leave a coordinate free.")
        known, scale = _correlation(self.cov[np.ix_(seen, seen)])
        inverse = np.linalg.pinv(known, _SINGULAR, hermitian=True)
        gap = (values - self.mean[seen]) / scale
        if np.abs(known @ inverse @ gap - gap).max() > 1e-3 * max(np.abs(gap).max(), 1e-6):
            raise InputError("These values are impossible under the singular cov. Give fewer.")
        cross = self.cov[np.ix_(rest, seen)] / scale
        gain = cross @ inverse
        return self._over(
            rest, self.mean[rest] + gain @ gap, self.cov[np.ix_(rest, rest)] - gain @ cross.T
        )

    def sample(self, count: int, seed: int | np.random.Generator | None = None) -> Array:
        """(count, D)"""
        count = whole_number("count", count, least=0, most=250_000_000 // len(self.mean))
        standard = np.random.default_rng(seed).standard_normal((count, len(self.mean)))
        return np.asarray(self.mean + standard @ covariance_root(self.cov).T)

    def log_density(self, points: Any) -> Array:
        """At each row of `points` (…, D)."""
        at, size = np.atleast_1d(_finite("points", points)), len(self.mean)
        if at.shape[-1] != size:
            raise InputError(f"points must have shape (…, {size}), not {at.shape}.")
        root = self._cholesky()
        z = linalg.solve_triangular(root, (at - self.mean).reshape(-1, size).T, lower=True)
        constant = np.log(np.diag(root)).sum() + size / 2 * math.log(2 * math.pi)
        return np.asarray(-(z**2).sum(axis=0) / 2 - constant).reshape(at.shape[:-1])

    def kl(self, other: "Gaussian") -> float:
        """KL(self ‖ other)."""
        if not isinstance(other, Gaussian) or len(other.mean) != len(self.mean):
            raise InputError(
                f"kl needs another Gaussian with {counted(len(self.mean), 'coordinate')}."
            )
        if self.labels and other.labels and set(self.labels) == set(other.labels):
            other = other.marginal(self.labels)
        own, root = self._cholesky(), other._cholesky()
        z = linalg.solve_triangular(
            root, np.column_stack([own, self.mean - other.mean]), lower=True
        )
        return float(((z**2).sum() - len(z)) / 2 - np.log(np.diag(z)).sum())

    def _over(self, kept: Array, mean: Array, cov: Array) -> Self:
        labels = self.labels and tuple(self.labels[at] for at in kept)
        return self._computed(mean, cov, labels, self.kind)

    def _position(self, given: int | str) -> int:
        if not isinstance(given, str) or not self.labels:
            return cast("int", given)
        if given not in self.labels:
            raise InputError(f"There is no label {given!r}.{suggestion(given, self.labels)}")
        return self.labels.index(given)

    def _cholesky(self) -> Array:
        scaled, scale = _correlation(self.cov)
        if np.linalg.eigvalsh(scaled)[0] < _SINGULAR:
            raise InputError("A singular cov has no density. Take a marginal that is not singular.")
        return np.asarray(scale[:, None] * np.linalg.cholesky(scaled))

    def _positions(self, positions: Positions) -> Array:
        given = np.atleast_1d(np.array(positions, dtype=object))
        at, size = np.array([self._position(each) for each in given.tolist()]), len(self.mean)
        whole = at.dtype.kind in "iu" and at.ndim == 1
        if not (whole and len(set(at.tolist()) & set(range(size))) == len(at) > 0):
            raise InputError(f"positions must be distinct, from 0 to {size - 1}: not {positions}.")
        return at


def of_moments(mean: Array, cov: Array, labels: Sequence[str], kind: Kind) -> Gaussian:
    """For moments that posterity computed, and that need no checking."""
    return Gaussian._computed(mean, (cov + cov.T) / 2, tuple(labels), kind)


def covariance_root(cov: Array) -> Array:
    """R with RRᵀ = cov, which may be semi-definite. Rounding below zero is dropped."""
    scaled, scale = _correlation(cov)
    values, vectors = np.linalg.eigh(scaled)
    scale = np.where(np.diag(cov) > 0, scale, 0)
    return np.asarray(scale[:, None] * vectors * np.sqrt(np.maximum(values, 0)))


def _correlation(cov: Array) -> tuple[Array, Array]:
    """Tolerances then ignore the coordinates' units."""
    scale = np.sqrt(np.abs(np.diag(cov)))
    scale[scale == 0] = 1
    return cov / np.outer(scale, scale), scale


def _checked(labels: Sequence[str] | None, size: int) -> tuple[str, ...] | None:
    if labels is None:
        return None
    names = np.atleast_1d(np.array(labels, dtype=object)).tolist()
    if not len({name for name in names if isinstance(name, str)}) == len(names) == size:
        raise InputError(f"labels must be {size} distinct names, not {labels!r:.80}.")
    return tuple(names)


def _finite(name: str, given: Any) -> Array:
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}.") from error
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity. Give finite numbers.")
    return values
