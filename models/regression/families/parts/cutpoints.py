"""The ordinal family's cutpoints, and the chances of the levels between them."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Label, Layout
from posterity.core.variables import Variable
from posterity.core.weights import weights_of
from posterity.densities.space import Block
from posterity.distributions.classes import OverClasses
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.common.least_squares import gaussian_update
from posterity.models.regression.families.parts.links import Linked
from posterity.models.regression.family import Start, working_rows
from posterity.models.regression.family_parameters import FamilyParameters
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import jitable, use_widest_vectors
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import exp_negative, log1p_positive
from posterity.priors import CentredNormal, Flat, Normal

_CENTRED = "centred_cutpoints"
_FAR = 1e100  # stands for the infinite cutpoints at both ends


class Cutpoints(FamilyParameters):
    """Under a `CentredNormal`, the free variable holds them at average predictors."""

    @property
    def origin(self) -> tuple[float, ...]:
        return getattr(self.family.cutpoints, "centre", None) or ()

    @property
    def settings(self) -> dict[str, Any]:
        if isinstance(prior := self.family.cutpoints, CentredNormal):
            return {_CENTRED if self.origin else "cutpoints": Normal(prior.mean, prior.sd)}
        return super().settings

    def shown(self, layout: Layout) -> dict[str, object]:
        return {"cutpoints": self.family.cutpoints}

    @property
    def variables(self) -> tuple[Variable, ...]:
        names = tuple(f"{low}|{high}" for low, high in itertools.pairwise(self.family.levels))
        free = (Variable(_CENTRED, {"cutpoint": names}, reported=False),) * bool(self.origin)
        return *free, Variable("cutpoints", {"cutpoint": names})

    @property
    def blocks(self) -> tuple[Block, ...]:
        count = len(self.family.levels) - 1
        return tuple(Block(n, [p] * count, (count,), rising=True) for n, p in self.priors.items())

    def derive(self, free: Mapping[str, Any]) -> dict[str, Any]:
        if not self.origin:
            return {}
        return {"cutpoints": free[_CENTRED] + (free["coef"] @ np.array(self.origin))[..., None]}

    def values(self, draws: Parameters) -> Parameters:
        return {"cutpoints": draws["cutpoints"]}

    def pymc(self) -> dict[str, Any]:
        from posterity.models.common.coefficients_pymc import rising_variable

        return {b.name: rising_variable(b.name, "cutpoint", b.priors) for b in self.blocks}

    def spanning(self, data: Data, size: float) -> Any:
        offset = float(np.average(data.rows.offset, weights=data.weights))
        prior = self.family.cutpoints or CentredNormal(offset, DEFAULT_WIDTH * size)
        if isinstance(prior, CentredNormal):
            means = tuple(data.statistics.mean[: len(data.layout.columns)])
            prior = replace(prior, centre=means if prior.centre is None else prior.centre)
            if len(prior.centre or ()) != len(means):
                raise InputError(
                    "The cutpoints' prior was centred for other columns. Leave its centre out."
                )
        return replace(self.family, cutpoints=prior)

    def about_origin(self, columns: int) -> Any:
        prior = replace(self.family.cutpoints, centre=(0.0,) * columns)
        return replace(self.family, cutpoints=prior)

    def flat(self, layout: Layout) -> Any:
        return replace(self.family, cutpoints=Flat())


def counts_of_levels(data: Data) -> Array:
    return np.asarray(np.bincount(data.y.astype(int), data.weights, len(data.layout.classes)))


def start(family: Linked, data: Data, prior: Coefficients) -> Start:
    """Least squares on the centred columns, and the cutpoints that give the levels' shares."""
    guesses, precisions = working_rows(family, data)
    mean, roots = data.statistics.mean[: data.x.shape[1]], np.sqrt(precisions * weights_of(data))
    x, counts = (data.x - mean) * roots[:, None], counts_of_levels(data) + 0.5
    coef, root = gaussian_update(x, guesses * roots, prior.as_gaussian())
    cutpoints = family.linked(np.cumsum(counts)[:-1] / counts.sum()) + mean @ coef
    own = cutpoints + data.rows.offset.mean(), np.full(len(cutpoints), 2 / counts.sum() ** 0.5)
    return Start(coef, root, dict.fromkeys(family.parameters.priors, own))


def by_runs(eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array) -> float:
    """F(b) − F(a) = F(b)·(1 − F(a))·(1 − exp(a − b)). A run of one level becomes SIMD code."""
    last, total, start = len(parameters) - 1, 0.0, 0
    while start < len(y):
        k, stop = int(y[start]), start + 1
        while stop < len(y) and y[stop] == k:
            stop += 1
        low, high = parameters[k - 1] if k else -_FAR, parameters[k] if k < last else _FAR
        count, logs, by_low, by_high = _run(eta[start:stop], weights[start:stop], low, high)
        total -= logs
        total += count * math.log(-math.expm1(low - high))
        by_gap, start = count / math.expm1(high - low), stop
        gradient[k - 1] += by_low - by_gap  # at the ends these go to the link, and are 0
        gradient[k] += by_high + by_gap
    return total


@jitable
def _run(eta: Array, weights: Array, low: float, high: float) -> tuple[float, float, float, float]:
    """The weight, −log of the first two factors, and the slopes in both cutpoints."""
    use_widest_vectors()
    count, logs, by_low, by_high = 0.0, 0.0, 0.0, 0.0
    for n in range(len(eta)):
        under, over = low - eta[n], eta[n] - high
        a, b = exp_negative(-abs(under)), exp_negative(-abs(over))
        share = weights[n] / ((1 + a) * (1 + b))
        down = max(np.float64(under > 0), a) * (1 + b) * share
        up = max(np.float64(over > 0), b) * (1 + a) * share
        count += weights[n]
        logs += weights[n] * (max(under, 0.0) + max(over, 0.0) + log1p_positive(a + b + a * b))
        by_low -= down
        by_high += up
        eta[n] = down - up
    return count, logs, by_low, by_high


@struct
class Levels(OverClasses):
    """`eta` is (S, R), and `cutpoints` (S, K − 1)."""

    link: Linked
    eta: Array
    cutpoints: Array
    classes: tuple[Label, ...]

    def log_likelihood(self, y: Array) -> Array:
        """A difference of the cdf, in the nearer tail, where it keeps its digits."""
        ends, at = np.pad(self.cutpoints, [(0, 0), (1, 1)], constant_values=np.inf), y.astype(int)
        ends[:, 0] = -np.inf
        (below, above), (up_to, past) = (self.link.logs(ends[:, at + k] - self.eta) for k in (0, 1))
        larger, smaller = np.minimum(up_to, above), np.where(up_to < above, below, past)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(larger == -np.inf, larger, larger + np.log(-np.expm1(smaller - larger)))

    @property
    def expected(self) -> Array:
        """Differences of the cdf, each in the nearer tail, where it keeps its digits."""
        found = np.empty((self.eta.shape[1], len(self.classes), len(self.cutpoints)))
        below, above = np.zeros(()), np.ones(())
        for k, cutpoint in enumerate(self.cutpoints.T):
            up_to, past = self.link.chances(cutpoint - self.eta.T)
            found[:, k] = np.where(up_to < above, up_to - below, above - past)
            below, above = up_to, past
        found[:, -1] = above
        return np.maximum(found, 0, out=found).transpose(2, 0, 1)

    @property
    def averages(self) -> Array:
        """Differences of the average cdf, each in the nearer tail, where it keeps its digits."""
        below, above = np.zeros((2, len(self.classes) + 1, self.eta.shape[1]))
        below[-1] = above[0] = 1
        for k, cutpoint in enumerate(self.cutpoints.T, 1):
            gaps = cutpoint - self.eta.T
            low = gaps.mean(axis=1) < 0
            for near, far, rows, side in ((below, above, low, True), (above, below, ~low, False)):
                near[k, rows] = self.link.chance(gaps[rows], side).mean(axis=1)
                far[k, rows] = 1 - near[k, rows]
        found = np.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
        return np.asarray(np.maximum(found, 0).T)
