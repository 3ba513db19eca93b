"""A proposal for a skewed or curved posterior, learnt from all the weighted points so far.

It is a copula: each coordinate is transformed to a normal marginal, and a small mixture models the
dependence. That suits a parameter that the data bound on one side only, such as a log sd, or the
lengthscale of an input that does not matter.
"""

import math
from typing import Self

import numpy as np
from scipy import special

from posterity.densities.preconditioners import DensePreconditioner
from posterity.inference.proposals.importance_weights import WeightedPoints, resample
from posterity.inference.proposals.student_t import Mixture, Proposal, Student, StudentMixture
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_SCORES = np.array([-2.2, -1.6, -1.05, -0.5, 0.0, 0.5, 1.05, 1.6, 2.2])
_LEAST_GAP = 0.02  # between knots, in sds: a few heavy points must not make a spike
_MOST_COMPONENTS = 6
_DRAWS_PER_DIMENSION = 15  # effective ones, for each component
_EM_STEPS = 12
_MOST_POINTS = 3000
_LEAST_DF = 5
_SHARES = np.array([0.7, 0.1, 0.2])  # the mixture, a wide Student-t, and long single steps
_PLAIN_SHARE = 0.03
_STEP_SDS = np.array([3.0, 10.0])


@struct
class Marginals:
    """For each coordinate, the piecewise linear map that takes `_SCORES` to its row of `knots`."""

    knots: Array

    @classmethod
    def through_quantiles(cls, points: Array, weights: Array) -> Self:
        knots = np.empty((points.shape[1], len(_SCORES)))
        for own, column in zip(knots, points.T, strict=True):
            order = np.argsort(column)
            below = np.cumsum(weights[order]) - weights[order] / 2
            own[:] = np.interp(special.ndtr(_SCORES), below, column[order])
        sds = np.ptp(knots, axis=1, keepdims=True) / np.ptp(_SCORES)
        return cls(knots + _LEAST_GAP * sds * _SCORES)

    def place(self, z: Array) -> Array:
        each = zip(z.T, self.knots, strict=True)
        return np.column_stack([_broken_line(own, _SCORES, knots)[0] for own, knots in each])

    def locate(self, points: Array) -> tuple[Array, Array]:
        """z, and log |∂z/∂u|."""
        each = zip(points.T, self.knots, strict=True)
        z, slopes = np.stack([_broken_line(own, knots, _SCORES) for own, knots in each], axis=2)
        return z, np.log(slopes).sum(axis=1)


def _broken_line(x: Array, xs: Array, ys: Array) -> tuple[Array, Array]:
    """Its values and slopes. The outer pieces go on without end."""
    piece = np.searchsorted(xs[1:-1], x)
    slopes = (np.diff(ys) / np.diff(xs))[piece]
    return ys[piece] + slopes * (x - xs[piece]), slopes


@struct
class _Copula:
    """A distribution that is given in the normal scores z of its marginals."""

    marginals: Marginals
    inner: Proposal

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        return self.marginals.place(self.inner.draw(count, rng))

    def log_density(self, points: Array) -> Array:
        z, log_slope = self.marginals.locate(points)
        return np.asarray(self.inner.log_density(z) + log_slope)


@struct
class _OneLongStep:
    """A Gaussian, plus a long step in one coordinate chosen at random.

    It finds a plateau along one axis. Heavy tails miss that, since they move every coordinate.
    """

    gaussian: DensePreconditioner

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        points = Student(self.gaussian).draw(count, rng)
        steps = rng.choice(_STEP_SDS, count) * rng.standard_normal(count)
        points[np.arange(count), rng.integers(points.shape[1], size=count)] += steps
        return points

    def log_density(self, points: Array) -> Array:
        """Each choice changes the covariance by rank one, which Sherman and Morrison invert."""
        inverse, variances = np.linalg.inv(self.gaussian.axes), _STEP_SDS[:, None, None] ** 2
        slopes = self.gaussian.locate(points) @ inverse
        growth = 1 + variances * (inverse**2).sum(axis=0)
        log_ratios = (variances / growth * slopes**2 - np.log(growth)) / 2
        mean = special.logsumexp(log_ratios, axis=(0, 2)) - math.log(growth.size)
        return np.asarray(Student(self.gaussian).log_density(points) + mean)


def copula_proposal(
    points: Array, weights: Array, plain: Proposal, rng: np.random.Generator
) -> Mixture:
    """Some draws come from `plain`, which covers every mode: the copula may miss a small one."""
    size, ess = points.shape[1], 1 / (weights**2).sum()
    marginals, df = Marginals.through_quantiles(points, weights), max(_LEAST_DF, 2 * size)
    kept, copies = np.unique(resample(weights, _MOST_POINTS, rng), return_counts=True)
    z, weights = marginals.locate(points[kept])[0], copies / _MOST_POINTS
    whole = Student(DensePreconditioner(np.zeros(size), np.eye(size))).refitted(z, weights, df)
    mixture, axes = StudentMixture([whole], np.ones(1)), whole.gaussian.axes
    if (count := int(min(ess / (_DRAWS_PER_DIMENSION * size), _MOST_COMPONENTS))) > 1:
        centres = rng.choice(z, count, p=weights) / 2
        components = [Student(DensePreconditioner(centre, axes), df) for centre in centres]
        mixture = StudentMixture(components, np.full(count, 1 / count))
        for _ in range(_EM_STEPS):
            mixture = mixture.refitted(z, weights, df, axes)
    guarded = Mixture([mixture, whole.widened(), _OneLongStep(whole.gaussian)], _SHARES)
    return Mixture([_Copula(marginals, guarded), plain], np.array([1 - _PLAIN_SHARE, _PLAIN_SHARE]))


class Pool:
    """Samples from several proposals, weighted as one sample from their mixture."""

    def __init__(self) -> None:
        self._samples: list[tuple[Proposal, WeightedPoints]] = []
        self._values = np.empty(0)
        self._log_sums = np.empty(0)
        """At each point, the log of Σ sample size × proposal density."""

    def _points(self) -> Array:
        return np.vstack([sample.points for _, sample in self._samples])

    def add(self, proposal: Proposal, sample: WeightedPoints) -> None:
        earlier = np.full(len(sample), -np.inf)
        for other, own in self._samples:
            earlier = np.logaddexp(earlier, other.log_density(sample.points) + math.log(len(own)))
        self._samples.append((proposal, sample))
        newest = proposal.log_density(self._points())
        self._values = np.append(self._values, sample.log_ratios + newest[-len(sample) :])
        self._log_sums = np.logaddexp(
            np.append(self._log_sums, earlier), newest + math.log(len(sample))
        )

    def sample(self) -> WeightedPoints:
        log_mixture = self._log_sums - math.log(len(self._values))
        return WeightedPoints(self._points(), self._values - log_mixture)
