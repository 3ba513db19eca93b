"""`marginal_density` under correlated noise, whose θ may be too long for differences.

The gradient goes back through the factor to its entries, from those to the coefficients of Q and
R⁻¹, and from each term's coefficients to its θ.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from posterity.densities.density import Compiled, Density
from posterity.densities.native import compiled
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.regression.multilevel import assembly
from posterity.models.regression.multilevel.assembly import END, FIRST, THETA, THETA_END
from posterity.models.regression.multilevel.correlated import Correlated
from posterity.models.regression.multilevel.marginal_density import START_SHARE, MarginalDensity
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import jitable
from posterity.numerics.jit import VECTOR, caller
from posterity.numerics.pointers import floats, indices, words
from posterity.numerics.refactoring import log_det, pull_back
from posterity.numerics.structs import struct
from posterity.priors.base import ScalarPrior, Support

_SLOPES = types.float64(*[VECTOR] * 5)
_call_slopes = caller(_SLOPES)
_STEP = 1e-4  # in unconstrained units
_POSITIVE, _UNIT = int(Support.POSITIVE), int(Support.UNIT)
_KNOWN, _PLACE, _SUPPORT = range(3)
_TABLE, _WORK_SIZE, _SLOPES_ADDRESS, _CONSTANT = range(4)


@struct
class CorrelatedDensity(MarginalDensity):
    model: Correlated

    _rival = None

    @cached_property
    def _tuned(self) -> TunedDensity:
        model, noise = self.model, self.model.correlation
        count, slopes = len(model.latent.hyperparameters) + len(noise.settings), type(noise).slopes
        # Passing positions for values shows where each free parameter lands in θ.
        first, second = (
            model.thetas(self.space.split(np.arange(self.size)[None] + shift), 1)[0, :count]
            for shift in (0.0, 1.0)
        )
        places = np.where(first != second, first, -1).astype(int)
        x = np.array([first, places, self.space.coordinates[places, 0]])
        settings = (
            model.assembly.table.address,
            model.assembly.work_size,
            compiled(slopes, _SLOPES).address if slopes else 0,
            model.from_pivots(np.ones(1), np.zeros((1, 3)))[0],
        )
        form = CompiledLikelihood(_log_likelihood, x, noise.constants, np.array(settings), model)
        likelihood = Likelihood(int(model.cost), lambda: form)
        return TunedDensity(self.space, likelihood, lambda _: [], dict, None, True, self.jacobian)

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        return self._tuned.values_and_gradients(points)

    def hessian(self, around: DensePreconditioner) -> Array:
        return Density.hessian(self, around)

    def compiled(self, preconditioner: Preconditioner) -> Compiled | None:
        return self._tuned.compiled(preconditioner)

    @property
    def seconds_each(self) -> float:
        return 1e-9 * (self.model.cost + 1000)

    def constrain(self, points: Array) -> Parameters:
        found = super().constrain(points)
        return {**found, **self.model.correlation.derive(found)}

    def _noise_start(self) -> tuple[Array, Array]:
        model, noise = self.model, self.model.correlation
        residuals = model.residuals if model.residuals.any() else model.residuals + model.rough_sd
        values, widths = noise.start(residuals * (START_SHARE if model.latent.terms else 1))
        is_free = [isinstance(each, ScalarPrior) for each in noise.settings]
        return values[is_free], widths[is_free]


def _log_likelihood(free: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    """x describes each element of θ, and y holds the noise's constants."""
    table, theta = words(np.int64(settings[_TABLE])), np.empty(x.shape[1])
    for i in range(len(theta)):
        theta[i] = x[_KNOWN, i] if x[_PLACE, i] < 0 else free[int(x[_PLACE, i])]
    work, by_theta = np.zeros(int(settings[_WORK_SIZE])), np.zeros(len(theta))
    by_a = np.zeros(table[assembly.CELLS] + table[assembly.SIZE])
    by_coefficients = np.zeros(table[assembly.ALL_COEFFICIENTS])
    total = _to_coefficients(np.int64(settings[_TABLE]), theta, work, by_a, by_coefficients)
    if not math.isfinite(total):
        return -math.inf
    _to_theta(settings, x, y, theta, work[table[assembly.CELLS] :], by_coefficients, by_theta)
    for i in range(len(theta)):
        if x[_PLACE, i] >= 0:
            gradient[int(x[_PLACE, i])] += by_theta[i] / 2
    return float(total / 2 + settings[_CONSTANT])


@jitable
def _to_coefficients(address: Any, theta: Array, work: Array, by_a: Array, by: Array) -> float:
    """log|Q| + log|R⁻¹| − F, where F is the last pivot plus the others' logs. `by` gets dF."""
    table, memory = words(address), np.int64(work.ctypes.data)
    total = assembly.refactor(address, np.int64(theta.ctypes.data), 1.0, memory)
    if not math.isfinite(total):
        return total
    pattern, a, at = assembly.columns(table), floats(memory), np.int64(by_a.ctypes.data)
    last, starts, zeros = pattern[0] - 1, pattern[1], floats(at + 8 * table[assembly.CELLS])
    for k in range(last):
        by_a[starts[k]] = 1 / a[starts[k]]
    by_a[starts[last]] = 1
    pull_back(pattern, assembly.constraints(table)[3], a, zeros, zeros, floats(at), last)
    places, which = indices(table[assembly.PLACES]), indices(table[assembly.WHICH])
    for e in range(table[assembly.ENTRY_COUNT]):
        by[which[e]] += floats(table[assembly.FACTORS])[e] * by_a[places[e]]
    return float(total - log_det(pattern, a, 0, last) - a[starts[last]])


@jitable
def _to_theta(
    settings: Array, x: Array, y: Array, theta: Array, coefficients: Array, by: Array, out: Array
) -> None:
    """The noise is the last term, and may have its own slopes. The others take differences."""
    address, slopes = np.int64(settings[_TABLE]), np.int64(settings[_SLOPES_ADDRESS])
    count, places = (
        words(address)[assembly.TERM_COUNT],
        (theta.ctypes.data, coefficients.ctypes.data),
    )
    for term in range(count):
        own = assembly.term_words(address, term)
        if slopes and term == count - 1:
            at, first = own[THETA], own[FIRST]
            _call_slopes(slopes, (theta[at:], y, coefficients[first:], by[first:], out[at:]))
            return
        for i in range(own[THETA], own[THETA_END]):
            if x[_PLACE, i] < 0:
                continue
            middle, support = theta[i], x[_SUPPORT, i]
            step = _STEP * (middle if support >= _POSITIVE else 1.0)
            step *= 1 - middle if support == _UNIT else 1.0
            for side in (-1, 1):
                theta[i] = middle + side * step
                value = assembly.precision(own, np.int64(places[0]), np.int64(places[1]))
                for k in range(own[FIRST], own[END]):
                    value -= by[k] * coefficients[k]
                out[i] += side * value / (2 * step)
            theta[i] = middle
