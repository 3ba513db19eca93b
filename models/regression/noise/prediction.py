"""Rows of a series, given the residuals of its fitted rows. S counts draws, and R rows."""

from collections.abc import Callable
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np

from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.models.regression.noise.correlation import Correlation
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class KnownNoise:
    """The noise at some sorted keys, under each of `thetas`. A precision weight is taken out."""

    noise: Correlation
    thetas: Array
    keys: Array = field(default_factory=lambda: np.empty(0, dtype=complex))
    values: Callable[[Array], Array] | None = None
    """(S, R), at places among the keys."""

    def moments(self, asked: Array, *, later: bool = True) -> tuple[Array, Array]:
        """(S, R) means and variances. A known key is given only the others."""
        mean, variance = np.zeros((2, len(asked), len(self.thetas))).mT
        parts = list(self.noise.conditionals(self.thetas, self.keys, asked, later=later))
        needed = np.unique(np.hstack([np.arange(0), *(each.places.ravel() for each in parts)]))
        values = self.values(needed) if self.values and len(needed) else mean
        for at, places, weights, left in parts:
            each = zip(needed.searchsorted(places), weights, strict=True)
            mean[:, at], variance[:, at] = (
                sum(values[:, own] * weight for own, weight in each),
                left,
            )
        return mean, variance

    def paths(self, asked: Array, rng: np.random.Generator) -> Array:
        """(S, R) joint draws. A known key is drawn by itself, and no other builds on that."""
        keys, copies = np.unique(asked, return_inverse=True)
        found, is_new = (
            rng.standard_normal((len(keys), len(self.thetas))).T,
            ~np.isin(keys, self.keys),
        )
        rounds = np.full(len(keys), -np.inf)
        rounds[is_new] = self.noise.rounds(keys[is_new])
        for turn in np.unique(rounds):
            at, done = rounds == turn, np.flatnonzero(is_new & (rounds < turn))
            mean, variance = self._with(keys, found, done).moments(keys[at])
            found[:, at] = mean + np.sqrt(variance) * found[:, at]
        return found[:, copies]

    def _with(self, keys: Array, drawn: Array, done: Array) -> Self:
        order = np.argsort(every := np.append(self.keys, keys[done]), kind="stable")

        def values(places: Array) -> Array:
            own, found = order[places] - len(self.keys), np.empty((len(drawn), len(places)))
            found[:, own >= 0] = drawn[:, done[own[own >= 0]]]
            if self.values and (own < 0).any():
                found[:, own < 0] = self.values(order[places][own < 0])
            return found

        return replace(self, keys=every[order], values=values)


@struct
class SeriesPredictive(NormalPredictive):
    """Each row's own distribution is normal, and a draw of all the rows is a path."""

    _: KW_ONLY
    paths: Callable[[np.random.Generator], Array]

    def draw(self, rng: np.random.Generator) -> Array:
        return self.paths(rng)


def predictive(
    noise: Correlation,
    thetas: Array,
    eta: Callable[[Rows], Array],
    rows: Rows,
    *,
    later: bool = True,
) -> SeriesPredictive:
    """Given the other fitted rows of each row's series, with the `later` ones or without."""
    asked, known, centre, scales = (
        noise.keys(rows),
        KnownNoise(noise, thetas),
        eta(rows),
        rows.noise_scales,
    )

    def residuals(places: Array) -> Array:
        seen = noise.data.rows.take(noise.fitted[1][places])
        return np.asarray((seen.response - eta(seen)) / seen.noise_scales)

    if (asked.real >= 0).any():
        known = KnownNoise(noise, thetas, noise.fitted[0], residuals)
    mean, variance = known.moments(asked, later=later)
    return SeriesPredictive(
        centre + scales * mean,
        scales**2 * variance,
        paths=lambda rng: centre + scales * known.paths(asked, rng),
    )


def replicates(noise: Correlation, thetas: Array, eta: Array, rng: np.random.Generator) -> Array:
    """(S, N): the fitted rows with fresh noise."""
    rows = noise.data.rows
    return np.asarray(
        eta + rows.noise_scales * KnownNoise(noise, thetas).paths(noise.keys(rows), rng)
    )


def observe(pm: Any, noise: Correlation, eta: Any, theta: Any) -> None:
    """Add `y` to the enclosing model, as one observation."""
    rows, order = noise.data.rows, noise.fitted[1]
    scales = np.broadcast_to(rows.noise_scales, len(rows))

    def logp(value: Any, eta: Any, theta: Any) -> Any:
        return noise.log_density(pm, ((value - eta) / scales)[order], theta) - np.log(scales).sum()

    def random(*own: Array, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        shape = np.broadcast_shapes(size or (), *(each.shape[:-1] for each in own))
        etas, thetas = (
            np.broadcast_to(v, (*shape, v.shape[-1])).reshape(-1, v.shape[-1]) for v in own
        )
        return replicates(noise, thetas, etas, rng).reshape(*shape, -1)

    options = {"signature": "(n),(k)->(n)", "observed": rows.response, "dims": "row"}
    pm.CustomDist("y", eta, theta, logp=logp, random=random, **options)
