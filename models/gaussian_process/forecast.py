"""A Gaussian process's table of predictions, from a few of its hyperparameters' draws.

Each draw costs a factorisation. A row gets the shortest quadrature rule whose estimated error is
well below the Monte Carlo error, or else the longest, or all the draws if even that is poor.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from posterity.core.predictive import Forecast, Forecaster, NormalPredictive, rows_per_block
from posterity.kernels.stationary import Stationary
from posterity.models.gaussian_process.dense import DenseSolver
from posterity.models.gaussian_process.panels import Panels
from posterity.models.gaussian_process.predictions import FunctionPredictive, for_each, predictive
from posterity.models.gaussian_process.solver import Conditioned, Solver
from posterity.numerics.arrays import Array
from posterity.numerics.kernel_quadrature import KernelQuadrature, Rule
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks

_FEW_DRAWS, _SIZES = 30, (64, 128, 256, 512)
# The largest estimated error that is accepted, in Monte Carlo errors. The longest rule need only
# match a sample of its own size, since all the draws would cost eight times as much.
_ROUGHNESS, _LAST_ROUGHNESS = 0.4, 2.8
_NEGLIGIBLE = 1e-6  # of the function's sd. Far from the data, every draw has the prior's mean
_OF_SCALES, _OF_SHAPES, _LEAST_SD, _MOST_SD = 0.9, 3.0, 0.4, 2.0
_MOST_VALUES = 2**21
_COLUMNS = "mean", "mean_sd", "sd", "lower", "upper"


def forecaster(solver: Solver, thetas: Array, few: Array) -> Forecaster:
    """Prediction tables average over all `thetas`. Densities use only the `few`."""
    distinct, counts = np.unique(thetas, axis=0, return_counts=True)
    if len(distinct) <= _FEW_DRAWS:
        return lambda rows: predictive(solver, thetas, rows.x)
    average = _Average(solver, distinct, counts / len(thetas))
    return lambda rows: _Forecast(average, few, rows.x)


def _coordinates(solver: Solver, thetas: Array, shares: Array) -> Array:
    """θ rescaled so that predictions vary about equally along each axis. It affects only speed."""
    hyper, thetas = solver.hyper, np.maximum(thetas, 1e-300)
    found, least_sds = _OF_SCALES * np.log(thetas), np.zeros(hyper.size)
    for slot in hyper.slots:
        own = thetas[:, slot.place]
        if slot.setting == "lengthscale" and isinstance(hyper.leaves[slot.leaf], Stationary):
            sds = solver.data.statistics.sd[hyper.columns[slot.leaf]]
            reach = 3 * (sds if len(sds) == own.shape[1] else np.linalg.norm(sds))
            # Far beyond the inputs' reach, all lengthscales are alike.
            found[:, slot.place] = _OF_SHAPES * np.arcsinh(reach / own)
        elif slot.setting not in ("amplitude", "offset"):  # a period matters however well known
            found[:, slot.place], least_sds[slot.place] = _OF_SHAPES * np.log(own), _LEAST_SD
    found -= shares @ found
    sds = np.sqrt(shares @ found**2) + np.finfo(float).eps
    return np.asarray(found * np.clip(sds, least_sds, _MOST_SD) / sds)


class _Average:
    """The average prediction over distinct `thetas`, weighted by their `shares`."""

    def __init__(self, solver: Solver, thetas: Array, shares: Array) -> None:
        self.solver, self._thetas, self._shares = solver, thetas, shares
        self._noise = np.array([[solver.hyper.noise_variance(theta)] for theta in thetas])
        self._quadrature = KernelQuadrature(_coordinates(solver, thetas, shares), shares)
        self._sizes = [size for size in _SIZES if 2 * size <= len(thetas)]

    def table(self, x: Array, prob: float, noisy: bool = True) -> dict[str, Array]:
        self.solver.guard(x, self._thetas[:: len(self._thetas) // _SIZES[-1] + 1])
        # The mean may be known exactly at some row, and the quantiles need a little spread there.
        noise = self._noise * (1 if noisy else 1e-12)
        found = self._refined(x, prob, noise, np.empty(0, dtype=int), np.empty((2, 0, len(x))))
        found[2] = np.sqrt(found[1] ** 2 + self._shares @ noise)
        return dict(zip(_COLUMNS, found, strict=True))

    def _refined(self, x: Array, prob: float, noise: Array, done: Array, known: Array) -> Array:
        """(5, R): the table by the next longer rule. The nodes `done` have marginals `known`."""
        size = next((size for size in self._sizes if size > len(done)), None)
        rule = None if size is None else self._quadrature.rule(size)
        if rule is None:
            nodes = np.append(done, np.setdiff1d(np.arange(len(self._thetas)), done))
            weights = self._shares[nodes]
        else:
            nodes, weights = rule.nodes, rule.weights
        found = np.empty((len(_COLUMNS), len(x)))
        for at in blocks(len(x), _MOST_VALUES // len(nodes)):
            added = for_each(self.solver, self._thetas[nodes[len(done) :]], self._marginal(x[at]))
            both, own = np.concatenate([known[..., at], added], axis=1), found[:, at]
            for part in blocks(own.shape[1], rows_per_block(len(nodes))):
                mean, variance = both[..., part]
                each = FunctionPredictive(self.solver.mean + mean, noise[nodes], variance, weights)
                own[:, part] = self._checked(each, prob, rule)
            if rule is not None and (rough := np.isnan(own).any(axis=0)).any():
                own[:, rough] = self._refined(x[at][rough], prob, noise, nodes, both[..., rough])
        return found

    def _marginal(self, x: Array) -> Callable[[Conditioned], tuple[Array, Array]]:
        if x.shape[1] == 1 and isinstance(self.solver, DenseSolver):
            return Panels(self.solver.data.x, x).marginal
        return lambda given: given.marginal(x)

    def _checked(self, each: NormalPredictive, prob: float, rule: Rule | None) -> Array:
        """The table, with NaN where the rule's estimated error is too large."""
        with np.errstate(invalid="ignore", divide="ignore"):  # weights may be negative
            found = np.array(list(each.table(prob).values()))
            if rule is None:
                return found
            mean, mean_sd, _, lower, upper = found
            gaps, sd = each.mean - mean, np.sqrt(each.function_variance + each.noise_variance)
            tail = (1 - prob) / 2
            averaged = [
                (gaps / mean_sd, 0),
                ((gaps**2 + each.function_variance) / mean_sd**2, 1),
                (special.ndtr((lower - each.mean) / sd) / tail, 1),
                (special.ndtr((each.mean - upper) / sd) / tail, 1),
            ]
            roughness = _LAST_ROUGHNESS if len(rule.nodes) > _SIZES[-2] else _ROUGHNESS
            for values, average in averaged:
                off = values - average
                own = np.sqrt(np.maximum(rule.weights @ off**2, 0) * (self._shares @ self._shares))
                error = rule.error(off) + np.abs(rule.weights @ off)
                found[:, ~(error <= roughness * own + _NEGLIGIBLE)] = np.nan
        return found


@struct
class _Forecast(Forecast):
    average: _Average
    few: Array
    x: Array

    intervals = ()

    def table(self, prob: float) -> dict[str, Array]:
        return self.average.table(self.x, prob)

    def mean_interval(self, prob: float) -> Array:
        table = self.average.table(self.x, prob, noisy=False)
        return np.array([table["lower"], table["upper"]])

    @cached_property
    def normals(self) -> NormalPredictive:
        """Densities of outliers, and curved functions of y, need weights that are all positive."""
        return predictive(self.average.solver, self.few, self.x)

    def log_density(self, y: Array) -> Array:
        return self.normals.log_density(y)

    def cdf(self, y: Array) -> Array:
        return self.normals.cdf(y)
