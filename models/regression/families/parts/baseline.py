"""The knots of a baseline hazard, and its prior, from the crude hazard of each stratum."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from posterity.core.spec import Spec
from posterity.distributions.hazards import SAME_TIME, Pieces, intervals
from posterity.distributions.survival import total_below
from posterity.numerics.arrays import Array
from posterity.numerics.newton import Iterate, Step, ascend

_LEAST_TIED, _MOST_TIES = 3, 500
_FIRST_KNOTS, _MOST_KNOTS, _CELLS = 16, 32, 200
_USUAL_PIECES, _EVENTS_PER_PIECE, _LAST_EVENTS = 9, 8, 4
_MISFIT = 1.4  # in sds of a piece's events. A right line strays so far about once in a hundred
_TREND_SD, _EVENTLESS_SD, _CRUDE_STEP_SD = 4.0, 2.5, 3.0  # of log hazards

type Numbers = tuple[float, ...]


@dataclass(frozen=True)
class Spline(Spec, tag="HazardSpline"):
    """One stratum's crude hazard. Before the first knot, its integral grows as t to the `power`."""

    knots: Numbers
    hazards: Numbers
    power: float
    origin: float


@dataclass(frozen=True)
class Baseline(Spec, tag="Baseline"):
    """The log hazard at a stratum's knots is the crude one, plus cosines whose sds fall as 1/k.

    The intercept is the constant of the `reference` stratum.
    """

    strata: tuple[str, ...]
    splines: tuple[Spline, ...]
    reference: int
    ties: tuple[Numbers, Numbers]
    end: float

    def __str__(self) -> str:
        return f"<{sum(len(each.knots) for each in self.splines)} knots>"

    @classmethod
    def of(cls, strata: tuple[str, ...], stratum: Array, records: Array) -> Self:
        """`records` has each row's entry, time, weight, and weight if its event was seen."""
        entry, y, weights, events = records
        ties = _ties(y, events)
        start, stop = intervals(ties, y, entry)
        spans = np.array([entry, np.where(events > 0, start, stop), stop, weights, events])
        count = max(len(strata), 1)
        splines = (_crude(spans[:, stratum == k], _USUAL_PIECES / count**0.5) for k in range(count))
        reference = int(np.bincount(stratum, events).argmax())
        starts, stops = map(tuple, ties.tolist())
        return cls(strata, tuple(splines), reference, (starts, stops), float(y.max()))

    @cached_property
    def labels(self) -> tuple[str, ...]:
        each = enumerate(zip(self.strata or [""], self.splines, strict=True))
        return tuple(
            f"{name} {k}".strip()
            for at, (name, spline) in each
            for k in range(at == self.reference, len(spline.knots))
        )

    @cached_property
    def pieces(self) -> Pieces:
        tables, bases = [], []
        for at, spline in enumerate(self.splines):
            x, count = np.log(spline.knots), len(spline.knots)
            knots, orders = np.append(0, np.arange(count)), np.arange(at == self.reference, count)
            powers = np.r_[spline.power, np.zeros(count - 1), 1]
            heights = (x + np.log(spline.hazards))[knots]
            tables.append([x[knots], np.r_[0, np.diff(x), 0], powers, heights])
            sds = (_TREND_SD if count > 1 else _EVENTLESS_SD) / np.maximum(orders, 1)
            bases.append(sds * np.cos(np.pi * np.outer(knots + 0.5, orders) / count))
        anchors, widths, powers, centre = np.hstack(tables)
        firsts, origins = np.cumsum([0, *map(len, bases)]), [s.origin for s in self.splines]
        own = linalg.block_diag(*bases), firsts, np.array(origins), np.array(self.ties)
        return Pieces(anchors, widths, powers, centre, *own)


def _ties(y: Array, events: Array) -> Array:
    """Events that share a time happened since the event before. Those at 0 came soon after."""
    times, at = np.unique(y[events > 0], return_inverse=True)
    is_new = np.append(True, np.diff(times) > SAME_TIME * times[1:])
    times, counts = times[is_new], np.bincount(is_new.cumsum()[at] - 1, events[events > 0])
    soon = y[y > 0].min() / (1000 if times[0] else 2)
    first = max(2 * times[0] - times[:2][-1], 0) if len(times) > 1 else 0
    starts = np.append(first, np.maximum(times[:-1], soon))
    is_tied = (counts >= max(_LEAST_TIED, counts.sum() / _MOST_TIES)) & (times > 0)
    return np.array([np.append(0, starts[is_tied]), np.append(soon, times[is_tied])])


def _crude(spans: Array, usual: float) -> Spline:
    """Knots go at quantiles of the events, and then wherever the events stray from the spline."""
    entry, start, stop, weights, events = spans
    if not len(stop):  # a combination of levels that no row has
        return Spline((1.0,), (1.0,), 1.0, 0.0)
    origin, middle, seen = float(entry.min()), (start + stop) / 2, events > 0
    if not seen.any():
        return Spline((float(stop.max()),), (float(0.5 / (weights @ (stop - entry))),), 1.0, origin)
    edges = _cells(origin, start[seen], stop[seen], stop.max())
    counts = np.histogram(-middle, -edges[::-1], weights=events)[0][::-1]
    exposures = np.diff(_waited(entry, weights, edges) - _waited(middle, weights, edges)).clip(0)
    kept = slice(np.flatnonzero(counts)[0], None)
    counts, exposures, t = counts[kept], exposures[kept], ((edges[:-1] + edges[1:]) / 2)[kept]

    # The last few rows at risk have much leverage, so their events count for more.
    at_risk = exposures / np.diff(edges)[kept]
    progress = np.cumsum(counts * np.maximum(at_risk, weights.min()) ** -0.75)
    pieces = max(counts.sum() ** (1 / 3), min(counts.sum() / _EVENTS_PER_PIECE, usual))
    pieces = min(int(pieces + 1e-9), _FIRST_KNOTS - 1)
    inner = np.searchsorted(progress, np.arange(1, pieces) / pieces * progress[-1] * (1 - 1e-9))
    # The hazard is constant past the last knot, and a few events are left to measure it.
    last = np.searchsorted(counts.cumsum(), counts.sum() - min(_LAST_EVENTS, counts.sum() // 4))
    knots = np.unique(np.r_[0, inner, last].clip(max=min(last, len(t) - 1)))
    while True:
        logs, expected = _fitted(np.log(t), knots, counts, exposures)
        piece = np.searchsorted(knots[1:], np.arange(len(t)), side="right")
        sds = np.sqrt(1 + np.bincount(piece, counts + expected) / 2)
        misfits = np.abs(np.cumsum(counts - expected)) / sds[piece]
        worst, free = misfits.argmax(), np.setdiff1d(np.arange(len(t)), knots)
        if misfits[worst] < _MISFIT or len(knots) == _MOST_KNOTS or not len(free):
            break
        knots = np.union1d(knots, free[np.abs(free - worst - 0.4).argmin()])

    early = np.log(np.unique(middle[seen])[:9])
    power = (len(early) - 1) / (early[-1] - early).sum() if np.ptp(early) > 1e-6 else 1.0  # Hill's
    times = t[knots] if len(knots) > 1 else t[0] * np.array([1, 2])
    hazards = np.resize(np.exp(logs), len(times))
    return Spline(tuple(times.tolist()), tuple(hazards.tolist()), max(float(power), 0.1), origin)


def _cells(origin: float, start: Array, stop: Array, end: float) -> Array:
    """The edges of short spans of time. A tie's interval stays whole."""
    times, is_tied = np.unique(stop), start < stop
    ranks = np.r_[np.linspace(1, len(times), _CELLS), np.geomspace(1, len(times), 20)]
    stops, at = np.unique(stop[is_tied], return_inverse=True)
    starts = stops.copy()
    np.minimum.at(starts, at, start[is_tied])
    edges = np.unique(np.r_[origin, times[ranks.round().astype(int) - 1], starts, stops, end])
    splits = (edges[:-1, None] + np.diff(edges)[:, None] * [0.1, 0.5, 0.9]).ravel()
    edges = np.union1d(edges, splits)
    is_inside = np.append(starts, np.inf)[np.searchsorted(stops, edges, side="right")] < edges
    edges = edges[~is_inside]
    return np.asarray(edges[np.append(np.diff(edges) > SAME_TIME * edges[1:], True)])


def _waited(times: Array, weights: Array, until: Array) -> Array:
    """Σ weight·(until − time), over the earlier times."""
    before = total_below(times, weights, until), total_below(times, weights * times, until)
    return np.asarray(until * before[0] - before[1])


def _fitted(x: Array, knots: Array, counts: Array, exposures: Array) -> tuple[Array, Array]:
    """A Poisson regression on the cells: the log hazard at the knots, and the expected events."""
    hats = np.column_stack([np.interp(x, x[knots], each) for each in np.eye(len(knots))])
    steps = np.diff(np.eye(len(knots)), axis=0) / _CRUDE_STEP_SD
    penalty = steps.T @ steps

    def evaluate(logs: Array) -> tuple[float, Array]:
        with np.errstate(over="ignore", invalid="ignore"):
            expected = exposures * np.exp(hats @ logs)
        return counts @ hats @ logs - expected.sum() - logs @ penalty @ logs / 2, expected

    def newton_step(at: Iterate[Array]) -> Step:
        gradient = (counts - at.state) @ hats - penalty @ at.point
        step = np.linalg.solve(hats.T * at.state @ hats + penalty, gradient)
        return Step(at.point + step, abs(step @ gradient) ** 0.5)

    flat = np.full(len(knots), np.log(counts.sum() / exposures.sum()))
    found = ascend(evaluate, newton_step, Iterate(flat, *evaluate(flat)), 1e-5, 100)[0]
    return found.point, found.state
