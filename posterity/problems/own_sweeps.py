"""Chains for a PyMC model whose discrete variables cannot be summed out."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import numpy as np
from numba import types

from posterity.core.checks import Check, CheckKind
from posterity.core.errors import InputError
from posterity.densities import native
from posterity.densities.density import STOPPED
from posterity.densities.preconditioners import DiagonalPreconditioner
from posterity.densities.pymc.alternating import (
    FEW_VALUES,
    HIGH,
    LEAST_MOVES,
    LOW,
    PLACE,
    REACH,
    run_sweeps,
)
from posterity.densities.pymc.density import PyMCDensity
from posterity.densities.pymc.discrete import is_discrete, support
from posterity.densities.pymc.flat_graph import GraphDensity
from posterity.densities.pymc.graphs import lowered
from posterity.densities.pymc.rewrites.centring import RecentredDensity
from posterity.densities.pymc.rewrites.terms import with_finite_gradients
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.jit import caller
from posterity.numerics.threads import blocks, checkpoint, parallel_map, sole_use_of_pytensor
from posterity.problems.sweeps import Sweeps

_FAR, _PRIOR_DRAWS, _JITTER = 10**5, 16, 1.0
_FIRST_STEP, _FIRST_REACH, _REACH_SDS, _STEEPEST = 0.25, 10, 4, 4
_LEARNT_FROM, _SECONDS_PER_CALL = 16, 0.2
_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.POINTER(ctypes.c_double)] * 2)
_call_back = caller(types.float64(types.int64, types.int64))


class JointDensity(PyMCDensity):
    """Of the continuous and the discrete variables together."""

    @cached_property
    @sole_use_of_pytensor()
    def _joint(self) -> Any:
        model, logp = self.model, lowered([self._logp()])
        return with_finite_gradients(logp, model.discrete_value_vars, model.value_vars)[0]

    @cached_property
    def discrete(self) -> dict[str, Array]:
        """For each variable, rows of the place of an element, and its lowest and highest values."""
        start, found, places = self.start_values(), {}, np.arange(self.size)
        for each in filter(is_discrete, self.places):
            ends = (end.ravel() for end in support(each, self.model, start))
            found[each.name] = np.column_stack([places[self.places[each][0]], *ends])
        return found

    def with_discrete(self, values: Array | float) -> Array:
        """The origin, with its discrete coordinates as near to `values` as they may be."""
        (at, low, high), point = np.vstack([*self.discrete.values()]).T, self.origin.copy()
        point[at.astype(int)] = np.clip(values, low, high)
        return point

    def refuse_bad_indices(self, point: Array | None = None) -> None:
        for each in self.with_discrete(-_FAR), self.with_discrete(_FAR):
            super().refuse_bad_indices(each)


class AlternatingSweeps(Sweeps):
    """Hierarchies are centred as far as their data call for, while the chains tune."""

    def __init__(
        self, joint: JointDensity, centred: RecentredDensity | None, rngs: list[np.random.Generator]
    ) -> None:
        self._joint, self._centred, self._rngs = joint, centred, rngs
        self._density: GraphDensity = centred or joint
        ends = np.vstack([*joint.discrete.values()])
        widths = ends[:, HIGH] - ends[:, LOW]
        self._elements = np.column_stack([ends, np.clip(widths, 1, _FIRST_REACH)])
        self._at = ends[:, PLACE].astype(int)
        if centred:
            centred.start_over(rngs[0])
        self._points = np.array([self._start(rng) for rng in rngs])
        self._seen = self._points.min(axis=0), self._points.max(axis=0)
        self._steps, self._stumbles = np.full(len(rngs), _FIRST_STEP), self._points.copy()
        self._scales = np.ones(joint.size)
        self._scales[self._at] = 0
        self._last_round: Array | None = None
        self._divergences = 0
        moves = np.where(widths < FEW_VALUES, widths, 1).sum() + len(widths) / 2
        self._moves = moves * max(LEAST_MOVES // len(widths), 1)
        self.seconds_each = self._moves * self._density.seconds_each

    def _start(self, rng: np.random.Generator) -> Array:
        """Discrete values from the prior, so that chains which cannot move will disagree."""
        joint, at = self._joint, self._at
        guesses = [joint.origin[at], *(joint.origin[at] + 2**k for k in range(16)), 0.0]
        with suppress(InputError, ValueError):  # the prior may have no sampler
            guesses = [*joint.sample_prior(_PRIOR_DRAWS, rng)[:, at], *guesses]
        discrete = [joint.with_discrete(each)[at] for each in guesses]
        jitter = rng.uniform(-_JITTER, _JITTER, (len(guesses), joint.size))
        points = self._density.origin + np.vstack([jitter, 0 * jitter])
        points[:, at] = discrete * 2
        if not (possible := np.isfinite(self._density.values(points))).any():
            raise InputError(
                f"No values of {', '.join(joint.discrete)} were found at which the data are "
                "possible. Give an initval= at which they are."
            )
        return np.asarray(points[possible.argmax()])

    def advance(self, draws: int, thin: int, tune: bool) -> Array:
        if tune and self._last_round is not None:
            self._learn(self._last_round[:, self._last_round.shape[1] // 3 :])
        found = np.zeros((len(self._rngs), draws, self._density.size))
        pieces = blocks(draws, int(_SECONDS_PER_CALL / (thin * self.seconds_each)))

        def run(chain: int) -> Array:
            counts = np.zeros(2)
            for rows in pieces:
                with _header(self._density) as header:
                    self._steps[chain], *more = run_sweeps(
                        header,
                        self._points[chain],
                        self._scales,
                        self._elements,
                        self._steps[chain],
                        rows.start * thin if tune else -1,
                        thin,
                        found[chain, rows],
                        self._stumbles[chain],
                        self._rngs[chain],
                    )
                counts += more
                checkpoint()
            return counts

        each: Callable[..., Any] = parallel_map if self._density.is_compiled else map
        divergences, leapfrogs = np.sum(list(each(run, range(len(self._rngs)))), axis=0)
        values = self._moves + leapfrogs / (len(self._rngs) * draws * thin)
        self.seconds_each = values * self._density.seconds_each
        self._divergences = 0 if tune else self._divergences + int(divergences)
        self._last_round = found
        self._seen = (
            np.minimum(self._seen[0], found.min((0, 1))),
            np.maximum(self._seen[1], found.max((0, 1))),
        )
        return found

    def _learn(self, by_chain: Array) -> None:
        if self._centred:
            by_chain = by_chain[:, -_LEARNT_FROM:]
            points = by_chain.reshape(-1, by_chain.shape[2])
            self._centred.learn(points, self._rngs[0])
            by_chain = self._centred.latest(len(points)).reshape(by_chain.shape)
            self._points = by_chain[:, -1].copy()
        self._stumbles = self._points.copy()
        self._fit_moves(by_chain)

    def _fit_moves(self, by_chain: Array) -> None:
        """As nutpie's scales, but no wider than suits the discrete values that make it steepest."""
        points = np.vstack([*by_chain, self._stumbles])
        slopes = np.nan_to_num(self._density.values_and_gradients(points)[1])
        scales = np.sqrt(points.std(axis=0) / slopes.std(axis=0))
        scales = np.fmin(scales, _STEEPEST / np.abs(slopes).max(axis=0))
        self._scales = np.where((scales > 0) & (scales < np.inf), scales, self._scales)
        self._scales[self._at] = 0
        widths = self._elements[:, HIGH] - self._elements[:, LOW]
        reach = np.minimum(1 + _REACH_SDS * points[:, self._at].std(axis=0), widths)
        self._elements[:, REACH] = np.maximum(reach, 1)

    def adapt(self, by_chain: Array) -> None:
        if self._divergences:
            self._fit_moves(by_chain)
            self._steps, self._divergences = self._steps / 2, 0

    def checks(self) -> tuple[Check, ...]:
        moved, discrete = self._seen[0] < self._seen[1], self._joint.discrete
        stuck = [k for k, rows in discrete.items() if not moved[rows[:, PLACE].astype(int)].any()]
        steep = "The sampler could not follow the posterior's shape. Give firmer priors."
        never = (
            f"No chain ever changed {', '.join(stuck)}. If the data fix it, give it as data. "
            "Otherwise write it so that one element can change at a time."
        )
        return (
            Check.at_most(CheckKind.DIVERGENCES, self._divergences, 0, steep),
            Check.at_most("discrete variables that never moved", len(stuck), 0, never),
        )

    def slowest(self, points: Array) -> Array:
        return points

    def constrain(self, points: Array) -> Parameters:
        return self._density.constrain(points)


@contextmanager
def _header(density: GraphDensity) -> Iterator[Array]:
    """A model that needs Python is called back, and its first error is raised afterwards."""
    size, errors = density.size, list[BaseException]()
    if compiled := density.compiled(DiagonalPreconditioner(np.zeros(size), np.ones(size))):
        yield compiled.header
        return

    @_CALLBACK
    def in_python(point: Any, gradient: Any) -> float:
        value, slopes = STOPPED, np.ctypeslib.as_array(gradient, (size,))
        try:
            if not errors:
                at = np.ctypeslib.as_array(point, (size,)).copy()
                value, slopes[:] = density.value_and_gradient(at)
        except BaseException as error:  # noqa: BLE001  (it cannot pass through compiled code)
            errors.append(error)
        return value

    address = np.array([ctypes.cast(in_python, ctypes.c_void_p).value], float)
    header, _keep_alive = native.header(native.compiled(_called_back).address, [address] * 3)
    yield header
    if errors:
        raise errors[0]


def _called_back(point: Array, gradient: Array, _x: Array, _y: Array, address: Array) -> float:
    places = np.int64(point.ctypes.data), np.int64(gradient.ctypes.data)
    return float(_call_back(np.int64(address[0]), places))
