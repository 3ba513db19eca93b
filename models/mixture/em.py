"""A mixture's EM steps, and where they start."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.densities.density import Density
from posterity.distributions.gaussian import covariance_root
from posterity.models.common.columns import spread
from posterity.models.mixture.compiled import expect
from posterity.models.mixture.density import mixture_density
from posterity.models.mixture.prior import MixturePrior
from posterity.models.mixture.start_clusters import (
    LLOYD_STEPS,
    beyond_k_means,
    k_means,
    some_rows,
    within_variances,
)
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import tiled
from posterity.priors import Normal
from posterity.problems.em import EMRun, EMSteps, State, run_em

_COLLAPSED = 1e-7  # of the column's sd
_LEAST_COUNT = 1e-100
_TRIAL_STEPS = 6
_ROWS_PER_LLOYD_STEP, _MOST_LLOYD_STEPS = 1000, 20
_PATIENCE_ROWS, _LEAST_PATIENCE = 1_000_000, 50  # steps are cheap on a small table


@struct
class _Moments:
    """Each component's weighted statistics. `scatter` is about their own mean."""

    counts: Array
    means: Array
    scatter: Array


@struct
class MixtureSteps(EMSteps):
    """The state is `weights` (K,), `means` (K, D) and `covariances` (K, D, D)."""

    data: Data
    prior: MixturePrior
    uses_prior: bool

    @cached_property
    def _tiles(self) -> Array:
        return tiled(self.data.x)

    @cached_property
    def _sds(self) -> Array:
        return spread(self.data.statistics.mean, self.data.statistics.sd)

    @cached_property
    def _log_prior(self) -> Density:
        return mixture_density(self.prior, self.data.x[:0]).without_jacobian()

    @property
    def patience(self) -> float:
        return max(_PATIENCE_ROWS / self.data.count, _LEAST_PATIENCE)

    @property
    def units(self) -> State:
        sds = self._sds
        return {"weights": np.ones(1), "means": sds, "covariances": np.outer(sds, sds)}

    def starts(self, count: int, rng: np.random.Generator) -> list[State]:
        components, x = self.prior.coordinates.components, some_rows(self.data.x, rng)
        z = (x - self.data.statistics.mean) / self._sds
        # On a large table, a step of EM costs far more than one of k-means on these rows.
        steps = int(np.clip(self.data.count / _ROWS_PER_LLOYD_STEP, LLOYD_STEPS, _MOST_LLOYD_STEPS))
        tries = range(count if components > 1 else 1)
        groupings = [k_means(z, components, rng, steps) for _ in tries]
        if len(groupings) > 2:  # the last two give way to the most promising of other shapes
            others = list(beyond_k_means(z, components, self.prior.coordinates.correlated, rng))
            few = self
            if len(x) < self.data.count:  # a chance clump must not pass for a cluster
                few = replace(self, data=Data.of(self.data.layout, Rows(x)))
                others += groupings[-2:]
            groupings[-2:] = sorted(others, key=lambda labels: -self._promise(few, labels))[:2]
        distinct = {_in_order_seen(labels).tobytes(): labels for labels in groupings}
        return [self._from_labels(x, labels) for labels in distinct.values()]

    def _promise(self, few: Self, labels: Array) -> float:
        """The objective after some steps on `few` rows, or if those are not all, the likelihood."""
        start = few._from_labels(few.data.x, labels)
        if (end := run_em(few, start, _TRIAL_STEPS, rough_tolerance(few.data.count))) is None:
            return -math.inf
        return end.objective[-1] if few is self else self.expect(end.state)[0]

    def rough_fits(self, starts: int, tolerance: float = 0.5) -> list[EMRun]:
        """Short runs of EM from several starts, best first."""
        states = self.starts(starts, np.random.default_rng(0))
        runs = (run_em(self, each, 25, tolerance) for each in states)
        return sorted(filter(None, runs), key=lambda end: -end.objective[-1])

    def _from_labels(self, x: Array, labels: Array) -> State:
        groups = [x[labels == k] for k in range(self.prior.coordinates.components)]
        groups = [rows if len(rows) else x for rows in groups]
        counts = np.array([len(rows) for rows in groups], dtype=float)
        means = np.array([rows.mean(axis=0) for rows in groups])
        scatter = np.array([(g - m).T @ (g - m) for g, m in zip(groups, means, strict=True)])
        # One more row keeps a covariance definite. It has the group's own spread, if that has any.
        own = np.diagonal(scatter, 0, 1, 2) / counts[:, None]
        if not (own > (_COLLAPSED * self._sds) ** 2).all():
            pooled = self._sds**2 * within_variances(x / self._sds, labels)
            own = np.where(own > _COLLAPSED**2 * pooled, own, pooled)
        covariances = self._tied(scatter + own[..., None] * np.eye(x.shape[1]), counts + 1)
        return {"weights": counts / counts.sum(), "means": means, "covariances": covariances}

    def from_user(self, state: State) -> State:
        weights, covariances = state["weights"], state["covariances"]
        unitless = covariances / np.outer(self._sds, self._sds)
        if (weights <= 0).any() or (np.linalg.eigvalsh(unitless) <= 0).any():
            raise InputError("EM's start needs positive weights and definite covariances.")
        tied = self._tied(covariances, np.ones(len(weights)))
        return {"weights": weights / weights.sum(), "means": state["means"], "covariances": tied}

    def step(self, state: State) -> tuple[float, State]:
        value, moments = self.expect(state)
        if not self.uses_prior:
            covariances = self._tied(moments.scatter, moments.counts)
            weights = moments.counts / moments.counts.sum()
            return value, {"weights": weights, "means": moments.means, "covariances": covariances}
        point = self.prior.coordinates.point(state)
        value += self._log_prior.value_and_gradient(point)[0]
        if self.prior.sds or not all(isinstance(each, Normal) for each in self.prior.means):
            return value, self._maximise_numerically(state, moments)
        return value, self._maximise(state, moments)

    def expect(self, state: State) -> tuple[float, _Moments]:
        means, roots = (
            np.ascontiguousarray(state["means"]),
            np.linalg.cholesky(state["covariances"]),
        )
        diagonals = np.diagonal(roots, 0, -2, -1)
        if not (diagonals > _COLLAPSED * self._sds).all() and (
            not self.uses_prior or self.prior.sds
        ):
            raise np.linalg.LinAlgError("A component has collapsed.")
        if not (state["weights"] > 0).all():
            raise np.linalg.LinAlgError("A component has no weight.")
        heights = np.log(state["weights"]) - np.log(diagonals).sum(axis=1)
        dense, whiteners = self.prior.coordinates.correlated, np.linalg.inv(roots)
        value, counts, sums, lower = expect(
            self._tiles, self.data.count, heights, means, whiteners, dense, np.empty(0)
        )
        counts = np.maximum(counts, _LEAST_COUNT)
        shifts = sums / counts[:, None]
        products = lower + np.tril(lower, -1).mT - sums[:, :, None] * shifts[:, None]
        scatter = roots @ (products if dense else products * np.eye(means.shape[1])) @ roots.mT
        return value, _Moments(counts, means + np.matvec(roots, shifts), scatter)

    def _tied(self, scatter: Array, counts: Array, df: float | None = None) -> Array:
        """The best covariances of the model's form. With `df`, under the inverse-Wishart prior."""
        at, prior = self.prior.coordinates, self.prior
        if at.covariance == "shared":
            scatter, counts = scatter.sum(axis=0, keepdims=True), counts.sum(keepdims=True)
        if at.correlated:
            if df:
                scatter, counts = scatter + prior.scale, counts + df + at.width + 1
            covariances = scatter / counts[:, None, None]
        else:
            squares = np.diagonal(scatter, 0, -2, -1) / at.units**2
            if at.covariance == "spherical":
                squares, counts = squares.sum(axis=1, keepdims=True), counts * at.width
            if df:
                squares, counts = squares + prior.variance_scales, counts + df + 2
            covariances = (squares / counts[:, None] * at.units**2)[..., None] * np.eye(at.width)
        return np.broadcast_to(covariances, (at.components, at.width, at.width))

    def _maximise(self, state: State, moments: _Moments) -> State:
        """The means given the old covariances, then the covariances given the new means."""
        prior, counts = self.prior, moments.counts
        weights = np.maximum(counts + prior.concentration - 1, _LEAST_COUNT)
        if prior.strength:
            share = counts / (counts + prior.strength)
            means = prior.centre + share[:, None] * (moments.means - prior.centre)
            extra = prior.strength * _outer(means - prior.centre)
        else:
            centre, sd = np.array([each.typical for each in prior.means]).T
            shrinkage = state["covariances"] / np.outer(sd, sd) + counts[:, None, None] * np.eye(
                len(sd)
            )
            gaps = counts[:, None] * (moments.means - centre) / sd
            means, extra = (
                centre + sd * np.linalg.solve(shrinkage, gaps[..., None])[..., 0],
                np.zeros(()),
            )
        scatter = moments.scatter + counts[:, None, None] * _outer(moments.means - means) + extra
        covariances = self._tied(scatter, counts + bool(prior.strength), prior.df)
        return {"weights": weights / weights.sum(), "means": means, "covariances": covariances}

    def _maximise_numerically(self, state: State, moments: _Moments) -> State:
        """A numerical M step. 2·D points with the same moments replace a component's rows."""
        from scipy.optimize import minimize

        at = self.prior.coordinates
        covariances = moments.scatter / moments.counts[:, None, None]
        arms = np.array([covariance_root(each).T for each in covariances]) * math.sqrt(at.width)
        rows = moments.means[:, None] + np.concatenate([arms, -arms], axis=1)
        shares = np.repeat(np.diag(moments.counts) / (2 * at.width), 2 * at.width, axis=1)
        density = mixture_density(self.prior, rows.reshape(-1, at.width), responsibilities=shares)
        expected = density.without_jacobian().value_and_gradient
        point, widths = at.point(state), at.widths(state, self.data.count)

        def cost(z: Array) -> tuple[float, Array]:
            value, gradient = expected(point + widths * z)
            return -value, -gradient * widths

        best = minimize(cost, 0 * point, jac=True, method="L-BFGS-B", options={"ftol": 1e-14})
        return at.state(point + widths * best.x) if best.fun <= cost(0 * point)[0] else state

    def parameters(self, state: State) -> Parameters:
        at = self.prior.coordinates
        return at.parameters(at.point(state)[None])


def rough_tolerance(rows: float) -> float:
    """A gain too small to change the shape of a solution."""
    return max(0.5, rows / 200)


def _outer(vectors: Array) -> Array:
    return np.asarray(vectors[:, :, None] * vectors[:, None])


def _in_order_seen(labels: Array) -> Array:
    _, first, codes = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(first[codes])
