"""Times whose hazard is exp(η) times a baseline, which is a power of time between its knots.

With x = log t, the baseline's log(t·hazard) is a line in each piece, so every integral is exact.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from posterity.core.predictive import Predictive
from posterity.numerics.arrays import Array
from posterity.numerics.normal_averages import normal_average
from posterity.numerics.structs import struct

SAME_TIME = 1e-9
"""Times that differ by a smaller share are tied, as 0.1 + 0.2 and 0.3 are."""
_TINY = 1e-300
_STEP, _FARTHEST = math.log(2) / 2, 200.0  # of the lattice of η on which moments are integrated
_SQUARINGS = 32
_REACH = 6  # in sds of the noise in η
_CUBIC = np.linalg.inv(np.vander([-1, 0, 1, 2]))
_FEW_DRAWS, _CORRECTIONS = 256, 2


def intervals(ties: Array, y: Array, entry: Array) -> tuple[Array, Array]:
    """Between these an event recorded at y happened. They are equal unless it is tied."""
    (starts, stops), y = ties, np.where(y == 0, ties[1, 0], y)
    at = np.searchsorted(stops, y * (1 - SAME_TIME)).clip(max=len(stops) - 1)
    is_tied = np.abs(y - stops[at]) <= SAME_TIME * y
    return np.where(is_tied, np.maximum(starts[at], entry), y), y


@struct
class Pieces:
    """Those of all strata, end to end. A stratum's first and last pieces are its two tails."""

    anchors: Array
    """x at the start of each piece, or at the end of a left tail."""
    widths: Array
    """In x. A tail has 0."""
    powers: Array
    """A tail's slope, which is known. The other pieces have 0."""
    centre: Array
    basis: Array
    """The heights at the anchors are centre + basis·z."""
    firsts: Array
    """Each stratum's first piece, then the number of pieces."""
    origins: Array
    """When each stratum's first row came to be at risk."""
    ties: Array
    """(2, ties): the ends of the intervals that tied events lie in. The first is for time 0."""

    def located(self, t: Any, stratum: Array, xp: Any = np) -> tuple[Any, Any]:
        """The piece that each time is in, and x less its anchor."""
        x, anchors = xp.log(xp.maximum(t, _TINY)), xp.asarray(self.anchors)
        piece = self.counted(lambda at: x > self.anchors[at], stratum, xp)
        return piece, x - anchors[piece]

    def counted(self, is_past: Any, stratum: Array, xp: Any) -> Any:
        """The last piece of the stratum whose start a value `is_past`."""
        first, last = self.firsts[stratum], self.firsts[stratum + 1] - 1
        later = (np.minimum(first + k, last) for k in range(1, np.diff(self.firsts).max()))
        return xp.minimum(first + sum(is_past(at).astype("int64") for at in later), last)


class Baselines:
    """Under each draw of z. `xp` is NumPy or PyTensor. Times broadcast to (draws, rows)."""

    def __init__(self, pieces: Pieces, z: Any, xp: Any = np) -> None:
        self.pieces, self.z, self._xp = pieces, z, xp
        count, widths = len(pieces.anchors), pieces.widths
        strata = np.repeat(pieces.firsts[:-1], np.diff(pieces.firsts))
        self._heights = heights = pieces.centre + z @ pieces.basis.T
        rises = heights[:, np.roll(np.arange(count), -1)] - heights
        self._slopes = rises * (widths > 0) / np.where(widths, widths, 1) + pieces.powers
        self._sizes = xp.exp(heights) / self._slopes
        earlier = np.triu(strata[:, None] == strata, 1).astype(float)
        masses = self._sizes * xp.expm1(self._slopes * widths)
        self._before = masses @ earlier + self._sizes[:, strata]

    def _at(self, piece: Any) -> tuple[Any, Any]:
        """An index of each draw's own piece, or of those that all draws share."""
        return slice(None) if piece.ndim == 1 else self._xp.arange(self.z.shape[0])[:, None], piece

    def cumulative(self, t: Any, stratum: Array) -> Any:
        xp, (piece, past) = self._xp, self.pieces.located(t, stratum, self._xp)
        at = self._at(piece)
        return xp.maximum(self._before[at] + self._sizes[at] * xp.expm1(self._slopes[at] * past), 0)

    def between(self, start: Any, stop: Any, stratum: Array) -> Any:
        return self._xp.maximum(self.cumulative(stop, stratum) - self.cumulative(start, stratum), 0)

    def log_density(self, eta: Any, entry: Array, start: Any, stop: Any, stratum: Array) -> Any:
        """Of an event, given survival to `entry`. A tied one gets its interval's average."""
        xp, (piece, past) = self._xp, self.pieces.located(stop, stratum, self._xp)
        at, risk, is_exact = self._at(piece), xp.exp(eta), start >= stop
        log_hazard = eta + self._heights[at] + self._slopes[at] * past - xp.log(stop)
        chance = -xp.expm1(-risk * self.between(start, stop, stratum) - is_exact)
        tied = xp.log(chance / (stop - start + is_exact))
        return xp.where(is_exact, log_hazard, tied) - risk * self.between(entry, start, stratum)

    def later(self, entry: Array, amount: Any, stratum: Array) -> Any:
        """When the cumulative hazard has grown by `amount` since `entry`."""
        xp, goal = self._xp, self.cumulative(entry, stratum) + amount
        piece = self.pieces.counted(lambda k: goal > self._before[:, k], stratum, xp)
        at = self._at(piece)
        growth = xp.maximum((goal - self._before[at]) / self._sizes[at], 1e-16 - 1)
        return xp.exp(xp.asarray(self.pieces.anchors)[piece] + xp.log1p(growth) / self._slopes[at])


class _Cubics:
    """Positive functions of η with smooth logs, from (functions, S, points) values on a lattice.

    For each draw it covers `eta`, and so much `reach` on each side.
    """

    def __init__(self, eta: Array, reach: Array | float, of: Callable[[Array], Array]) -> None:
        low = np.fmin.reduce(eta, axis=1, keepdims=True) - reach
        high = np.fmax.reduce(eta, axis=1, keepdims=True) + reach
        least, most = np.floor(np.nan_to_num([low, high]).clip(-_FARTHEST, _FARTHEST) / _STEP)
        self._least, self._count = least, int((most - least).max()) + 1
        logs = np.log(of((least + np.arange(-1, self._count + 2)) * _STEP))
        self._cubics = np.moveaxis(sliding_window_view(logs, 4, axis=-1) @ _CUBIC.T, -1, 1).copy()

    def __call__(self, eta: Array, function: int = 0) -> Array:
        steps = np.clip(eta / _STEP - self._least, 0, self._count - 1e-9, order="C")
        cells = np.fmax(steps, 0).astype(int)
        steps -= cells
        cells += self._count * np.arange(len(cells))[:, None]
        logs = np.take(self._cubics[function, 0], cells)
        for coefficients in self._cubics[function, 1:]:
            logs *= steps
            logs += np.take(coefficients, cells)
        return np.asarray(np.exp(logs, out=logs))


@struct
class ProportionalHazards(Predictive):
    """Scores and draws are given survival to each row's `entry`. Summaries are from the origin.

    `eta` is (S, R), and the other arrays are (R,).
    """

    baselines: Baselines
    eta: Array
    stratum: Array
    entry: Array
    seen: Array

    def log_likelihood(self, y: Array) -> Array:
        ends = intervals(self.baselines.pieces.ties, y, self.entry)
        with np.errstate(divide="ignore", over="ignore"):
            return np.asarray(self.baselines.log_density(self.eta, self.entry, *ends, self.stratum))

    def log_tail(self, y: Array, rows: Array, side: int) -> Array:
        entry = self.entry[rows]
        stop = intervals(self.baselines.pieces.ties, y, entry)[1]
        above = -self._risks[:, rows] * self.baselines.between(entry, stop, self.stratum[rows])
        return np.asarray(above if side > 0 else np.log(-np.expm1(above)))

    def masses(self, y: Array) -> Array:
        start, stop = intervals(self.baselines.pieces.ties, y, self.entry)
        before, after = (
            self._risks * self.baselines.between(self.entry, end, self.stratum)
            for end in (np.where(self.seen, start, stop), stop)
        )
        return np.array([-np.expm1(-before), np.exp(-before) - np.exp(-after), np.exp(-after)])

    def draw(self, rng: np.random.Generator) -> Array:
        amounts = rng.standard_exponential(self.eta.shape) / self._risks
        return np.asarray(self.baselines.later(self.entry, amounts, self.stratum))

    @cached_property
    def _risks(self) -> Array:
        return np.exp(self.eta.clip(-_FARTHEST, _FARTHEST))

    def cdf(self, y: Array, rows: Array | slice = slice(None)) -> Array:
        stratum = self.stratum[rows]
        amounts = self.baselines.between(self.baselines.pieces.origins[stratum], y, stratum)
        return np.asarray(-np.expm1(-self._risks[:, rows] * amounts).mean(axis=0))

    @property
    def expected(self) -> Array:
        return np.asarray(self._moments[0])

    @property
    def residual_variance(self) -> Array:
        return np.asarray(self._moments[1])

    @cached_property
    def _moments(self) -> Array:
        def of(stratum: int, at: Array | slice) -> list[Array]:
            eta = self.eta[:, at]
            both = _Cubics(eta, 0, lambda lattice: self._integrated(np.exp(lattice), stratum))
            return [both(eta) + self.baselines.pieces.origins[stratum], both(eta, 1)]

        return self._by_stratum(2, of)

    def marginal_mean(self, variance: Array) -> Array:
        """Over N(0, variance) in η. Noise that all rows share is averaged on the lattice alone."""

        def of(stratum: int, at: Array | slice) -> list[Array]:
            eta, noise = self.eta[:, at], variance[:, at if variance.shape[1] > 1 else slice(1)]
            reach = _REACH * np.sqrt(noise.max(axis=1, keepdims=True)) + 3 * _STEP
            mean = _Cubics(eta, reach, lambda lattice: self._integrated(np.exp(lattice), stratum))
            averaged: Callable[[Array], Array] = partial(normal_average, mean, variance=noise)
            if noise.shape[1] == 1:
                averaged = _Cubics(eta, 0, lambda at: normal_average(mean, at, noise)[None])
            return [averaged(eta) + self.baselines.pieces.origins[stratum]]

        return np.asarray(self._by_stratum(1, of)[0])

    def _by_stratum(self, count: int, of: Callable[[int, Array | slice], list[Array]]) -> Array:
        found, strata = (
            np.zeros((count, *self.eta.shape)),
            np.resize(self.stratum, self.eta.shape[1]),
        )
        for stratum in np.unique(strata):
            at = slice(None) if (strata == stratum).all() else np.flatnonzero(strata == stratum)
            found[:, :, at] = of(stratum, at)
        return found

    def _integrated(self, risks: Array, stratum: Any) -> Array:
        """The mean and variance of the time since the origin, by Gauss–Legendre in x."""
        pieces, origin = self.baselines.pieces, self.baselines.pieces.origins[stratum]
        first, stop = pieces.firsts[stratum], pieces.firsts[stratum + 1]
        knots, (nodes, weights) = pieces.anchors[first + 1 : stop], special.roots_legendre(4)
        low = max(knots[0] - 12 / pieces.powers[first], np.log(origin + _TINY))
        edges = np.union1d(np.linspace(low, knots[0], 6), np.linspace(knots[0], knots[-1], 10))
        edges = np.union1d(edges, knots)
        halves = np.diff(edges)[:, None] / 2
        t = np.exp(np.r_[low, (edges[:-1, None] + halves * (1 + nodes)).ravel(), knots[-1]])
        lengths = np.r_[t[0] - origin, (halves * weights).ravel() * t[1:-1], 0]
        factors = np.column_stack([lengths, 2 * (t - origin) * lengths])
        amounts = self.baselines.between(np.array([origin]), t, stratum)
        hazard = self.baselines.between(t[-1:], 2 * t[-1:], stratum)[:, 0] / t[-1]
        found, pair = np.zeros((2, *risks.shape)), [amounts, amounts]
        for k, risk in enumerate(risks.T):
            if k % _SQUARINGS < 2:
                past = pair[k % 2] = np.exp(np.maximum(-risk[:, None] * amounts, -700))
            else:  # two steps double the risk
                past = np.square(pair[k % 2], out=pair[k % 2])
            wait = 1 / (risk * hazard + _TINY)
            (mean, square), beyond = (past @ factors).T, past[:, -1] * wait
            mean, square = mean + beyond, square + 2 * beyond * (t[-1] - origin + wait)
            found[:, :, k] = mean, square - mean**2
        return np.maximum(found, _TINY)

    def table(self, prob: float) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            mean, variance = self.expected.mean(axis=0), self.expected.var(axis=0)
            sds = np.sqrt([variance, variance + self.residual_variance.mean(axis=0)])
            lower, upper = map(self._quantile, ((1 - prob) / 2, (1 + prob) / 2))
        return {"mean": mean, "mean_sd": sds[0], "sd": sds[1], "lower": lower, "upper": upper}

    def _quantile(self, probability: float) -> Array:
        """A few draws are searched, at a probability that all the draws correct."""
        step, old = len(self.eta) // _FEW_DRAWS + 1, self.baselines
        few = replace(self, baselines=Baselines(old.pieces, old.z[::step]), eta=self.eta[::step])
        aim = np.full(self.eta.shape[1], special.logit(probability))
        for _ in range(_CORRECTIONS * (step > 1)):
            reached = self.cdf(few._searched(special.expit(aim)))
            aim += np.clip(special.logit(probability) - special.logit(reached), -2, 2)
        return few._searched(special.expit(aim))

    def _searched(self, goals: Array) -> Array:
        from scipy.optimize.elementwise import find_root

        def gap(x: Array, rows: Array) -> Array:
            return np.asarray(self.cdf(np.exp(x), rows.astype(int)) - goals[rows.astype(int)])

        origins, amounts = self.baselines.pieces.origins, -np.log1p(-goals) / self._risks
        each = np.log(self.baselines.later(origins[self.stratum], amounts, self.stratum))
        ends = each.min(axis=0) - 1e-3, each.max(axis=0) + 1e-3
        found = find_root(gap, ends, args=(np.arange(len(goals)),), tolerances={"xatol": 1e-7})
        return np.asarray(np.exp(np.where(found.success, found.x, each.mean(axis=0))))
