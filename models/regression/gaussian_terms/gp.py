"""`gp(x, z, …)`: a Gaussian process with mean 0.

The effects are its values at inducing points. With few distinct inputs, those are the points. With
more, a fitted row interpolates them under a kernel that does not depend on θ, and `gp_points`
adds points until that leaves nothing out. Any other row is drawn from the process, given them.
"""

import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import CallRows, Layout
from posterity.kernels import RBF
from posterity.kernels.pairs import combine
from posterity.models.common.kernel_settings import with_defaults
from posterity.models.regression.gaussian_term import (
    UNSEEN,
    Default,
    Design,
    Entries,
    GaussianTerm,
    Hyperparameter,
    Normals,
    Theta,
)
from posterity.models.regression.gaussian_terms.parts.covariance import Covariance
from posterity.models.regression.gaussian_terms.parts.dense_precision import (
    constants_of,
    invert,
    solve,
)
from posterity.models.regression.inducing import Inducing
from posterity.models.regression.term_settings import given
from posterity.numerics.arrays import Array
from posterity.numerics.lapack import solve_lower
from posterity.numerics.threads import blocks, parallel_map
from posterity.priors.base import Support

MOST_COLUMNS = 30
_WIDTH, _PERIOD_WIDTH = 0.15, 0.002  # relative
_DRAWS_PER_TASK = 100


class GP(GaussianTerm):
    """θ holds all the kernel's settings. A category is an indicator column for each level."""

    has_slope = interpolates = True

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        names = [each.name for each in rows.arguments]
        if rows.codes.any():
            raise InputError(
                f"gp() takes no bar. For a function at each level, write gp({', '.join(names)}, g)."
            )
        if len(set(names)) != rows.x.shape[1]:
            raise InputError("Each input of gp() is one column, and is given once.")
        if (count := sum(len(each.levels or [0]) for each in rows.arguments)) > MOST_COLUMNS:
            raise InputError(
                f"gp() takes up to {MOST_COLUMNS} inputs, where each level of a category is one, "
                f"and there are {count:,}. Make some of them linear terms or group terms."
            )
        return {"inputs": names, "levels": [each.levels for each in rows.arguments]}

    @cached_property
    def _layout(self) -> Layout:
        each = zip(self.spec.state["inputs"], self.spec.state["levels"], strict=True)
        columns = [
            (f"{name}[{level}]" if levels else name, name, bool(levels))
            for name, levels in each
            for level in levels or [0]
        ]
        return Layout(*zip(*columns, strict=True))

    def points(self, x: Array) -> Array:
        """The kernel's inputs, from the call's."""
        each = zip(x.T, self.spec.state["levels"], strict=True)
        columns = [c[:, None] == range(len(levels)) if levels else c for c, levels in each]
        return np.column_stack(columns).astype(float)

    def fitted_points(self, data: Data) -> Array:
        return self.points(self.arguments(data.rows.random[self.place]))

    def defaults(self, data: Data, unit: float) -> Iterator[Default]:
        keys, x = (self.spec.name,), self.fitted_points(data)
        kernel = given(self.settings["kernel"], keys) or RBF()
        kernel = with_defaults(kernel, self._layout, x, unit, is_term=True)
        yield Default("kernel", keys, kernel, completes=True)

    @cached_property
    def covariance(self) -> Covariance:
        return Covariance(self.setting("kernel"), self._layout)

    @cached_property
    def inducing(self) -> Inducing:
        found: Inducing = self.setting("inducing")
        return found

    @cached_property
    def _points(self) -> Array:
        return np.array(self.inducing.points)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        """A term that is alone names them as `GaussianProcess` does."""
        name = [self.spec.name] * (len(self.settings["kernel"]) > 1)
        return [
            Hyperparameter(
                slot.variable.name,
                " | ".join([*map(str, label), *name]),
                prior,
                Support.REAL if isinstance(prior, float) else Support.POSITIVE,
                start=(start, start * (_PERIOD_WIDTH if slot.setting == "period" else _WIDTH)),
                has_plateau=slot.setting == "lengthscale",
            )
            for slot in self.covariance.slots
            for prior, start, *label in zip(
                slot.priors,
                self.inducing.start[slot.place],
                *slot.variable.dims.values(),
                strict=True,
            )
        ]

    @property
    def labels(self) -> Sequence[int]:
        return range(len(self._points))

    @cached_property
    def _root(self) -> Array:
        thetas, jitter = np.array(self.inducing.thetas), self.inducing.jitter
        return self.covariance.root(thetas, self._points, jitter)

    def interpolation(self, x: Array) -> tuple[Array, Array]:
        """At these points: the weights of the effects, and the variance that those leave out."""
        if not self.inducing.thetas:
            weights = np.ones((len(x), len(self._points)), dtype=bool)
            for own, theirs in zip(x.T, self._points.T, strict=True):
                weights &= own[:, None] == theirs
            return weights * 1.0, np.where(weights.any(axis=1), 0, np.inf)
        given = partial(self._given_points, np.array(self.inducing.thetas), self._root, x)
        return self._remembered("interpolation", [x], given)

    def _given_points(self, thetas: Array, root: Array, x: Array) -> tuple[Array, Array]:
        """Under the average kernel: the effects' weights in the mean at x, and the variance."""
        white = solve_lower(root, self.covariance.average(thetas, self._points, x))
        left = self.covariance.variances(thetas, x) - np.einsum("mr,mr->r", white, white)
        return solve_lower(root, white, transposed=True).T, left

    def design(self, x: Array) -> Design:
        weights, left = self.interpolation(self.points(x))
        if not (is_unseen := left > self.inducing.reach).any():
            return Design(None, weights)
        return Design(np.where(is_unseen[:, None], UNSEEN, np.arange(self.count)), weights)

    @cached_property
    def _last(self) -> dict[str, tuple[object, Any]]:
        return {}

    def _remembered[T](self, name: str, arrays: list[Array], make: Callable[[], T]) -> T:
        """A fit asks often for the same rows, and a prediction for the same draws."""
        key = [(each.shape, zlib.crc32(np.ascontiguousarray(each))) for each in arrays]
        if (last := self._last.get(name)) is None or last[0] != key:
            last = self._last[name] = key, make()
        found: T = last[1]
        return found

    @cached_property
    def entries(self) -> Entries:
        row, column = np.triu_indices(self.count)
        return Entries(row, column, row * self.count + column)

    @cached_property
    def constants(self) -> Array:
        return constants_of(self.covariance.plan, self._points, self.inducing.jitter)

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        return float(invert(theta, constants, coefficients))

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        kernel, parts = self.covariance.kernel, []
        values = self.covariance.values(theta, pm.math.stack)
        for leaf, at, own in zip(kernel.leaves, self.covariance.columns, values, strict=True):
            x = self._points[:, at]
            parts.append(leaf.pymc(pm.gp.cov, len(at), own)(x - leaf.origin(x)))
        matrix = combine(parts, kernel.terms)
        matrix += self.inducing.jitter * matrix.diagonal().mean() * np.eye(self.count)
        return pm.MvNormal(name, np.zeros(self.count), cov=matrix, dims=dims)

    def unseen(self, effects: Array, theta: Theta, x: Array, normal: Normals) -> Array:
        """A draw from the prior, moved to pass through the effects (Wilson and others, 2020).

        It takes over from the interpolation by degrees, so that a path has no jump.
        """
        thetas, x, seed = np.stack(list(theta), 1), self.points(x), normal(0.0)[:1]
        prior, weights = self._remembered(
            f"paths {seed} {len(thetas)}",
            [effects, thetas],
            lambda: self._paths(effects, thetas, seed),
        )
        drawn = prior(x) + self.covariance.weighted(thetas, self._points, weights, x)
        near, share = self._handover(x)
        return np.asarray(share * drawn + effects @ near.T)

    def _handover(self, x: Array) -> tuple[Array, Array]:
        """What remains of the interpolation's weights, and the process's share."""
        weights, left = self.interpolation(x)
        share = np.clip(left / self.inducing.reach - 1, 0, 1) if self.inducing.thetas else left > 0
        return weights * (1.0 - share[:, None]), share

    def _paths(
        self, effects: Array, thetas: Array, seed: Array
    ) -> tuple[Callable[[Array], Array], Array]:
        """The prior's draws, and each one's weights on the kernel at the points."""
        rng, points = np.random.default_rng(seed.view(np.uint64)), self._points
        prior, noise = self.covariance.prior_draws(thetas, rng), rng.normal(0 * effects)
        weights = np.ascontiguousarray(effects - prior(points))

        def work(at: slice) -> None:
            solve(thetas[at], self.constants, weights[at], noise[at])

        list(parallel_map(work, blocks(len(thetas), _DRAWS_PER_TASK)))
        return prior, weights

    def _under(self, theta: Array, x: Array) -> tuple[Array, Array]:
        root = self.covariance.root(theta[None], self._points, self.inducing.jitter)
        weights, left = self._given_points(theta[None], root, x)
        return weights, left.clip(0)

    def unseen_mean(self, theta: Theta, x: Array) -> Design:
        near, share = self._handover(x := self.points(x))
        return Design(None, near + share[:, None] * self._under(np.array(theta), x)[0])

    def unseen_variance(self, theta: Theta, x: Array) -> Array:
        share = self._handover(x := self.points(x))[1]
        return np.array([share**2 * self._under(own, x)[1] for own in np.transpose(theta)])

    def description(self) -> tuple[str, ...]:
        kind = "inducing points" if self.inducing.thetas else "distinct inputs"
        return (f"Process {self.spec.name}: {self.covariance.names}, on {self.count} {kind}",)
