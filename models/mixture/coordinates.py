"""Where a mixture's weights, spreads and means lie in the unconstrained vector, in that order."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.problems.em import State


@struct
class MixtureCoordinates:
    """Weights are softmax(u, −Σu). A correlated spread is a Cholesky factor with a log diagonal.

    Any other spread is the log of a variance or, `by_sd`, of an sd, in multiples of `units`.
    """

    components: int
    covariance: str
    by_sd: bool
    units: Array

    @property
    def width(self) -> int:
        return len(self.units)

    @property
    def correlated(self) -> bool:
        return self.covariance in ("full", "shared") and self.width > 1

    @property
    def power(self) -> float:
        return 1.0 if self.by_sd else 0.5

    @property
    def spread_name(self) -> str:
        return "covariances" if self.correlated else "scales" if self.by_sd else "variances"

    @property
    def spread_dims(self) -> tuple[str, ...]:
        own = () if self.covariance == "shared" else ("component",)
        if self.covariance == "spherical":
            return own
        return (*own, "column", "other_column") if self.correlated else (*own, "column")

    @property
    def spread_shape(self) -> tuple[int, int]:
        """The number of separate spreads, and of coordinates in each."""
        width = 1 if self.covariance == "spherical" else self.width
        each = width * (width + 1) // 2 if self.correlated else width
        return 1 if self.covariance == "shared" else self.components, each

    @property
    def spreads(self) -> slice:
        groups, each = self.spread_shape
        return slice(self.components - 1, self.components - 1 + groups * each)

    @property
    def size(self) -> int:
        return int(self.spreads.stop) + self.components * self.width

    @cached_property
    def _cells(self) -> Any:
        return (np.tril_indices if self.correlated else np.diag_indices)(self.width)

    @property
    def positions(self) -> Array:
        """(K, D, D): the coordinate behind each cell of each Cholesky factor, or −1."""
        found: Any = np.full((self.components, self.width, self.width), -1)
        found[:, *self._cells] = np.arange(self.size)[self.spreads].reshape(self.spread_shape)
        return np.asarray(found)

    def _parts(self, points: Array) -> tuple[Array, Array, Array]:
        count, free = len(points), points[:, : self.spreads.start]
        return (
            np.column_stack([free, -free.sum(axis=1)]),
            points[:, self.spreads].reshape(count, *self.spread_shape),
            points[:, self.spreads.stop :].reshape(count, self.components, self.width),
        )

    def _joined(self, logits: Array, spreads: Array, means: Array) -> Array:
        return np.hstack(
            [part.reshape(len(means), -1) for part in (logits[:, :-1], spreads, means)]
        )

    def unpack(self, points: Array) -> tuple[Array, Array, Array]:
        """Log weights (S, K), means (S, K, D), and factors (S, K, D, D) or else sds (S, K, D)."""
        logits, spreads, means = self._parts(points)
        if self.correlated:
            roots: Any = np.zeros((*spreads.shape[:2], self.width, self.width))
            roots[..., *self._cells] = spreads
            steps = np.arange(self.width)
            roots[..., steps, steps] = np.exp(roots[..., steps, steps])
            roots = np.broadcast_to(roots, (*means.shape, self.width))
        else:
            roots = np.broadcast_to(np.exp(self.power * spreads) * self.units, means.shape)
        return special.log_softmax(logits, axis=1), means, roots

    def pack(self, weights: Array, means: Array, covariances: Array) -> Array:
        """From (S, K), (S, K, D) and (S, K, D, D)."""
        groups, each = self.spread_shape
        if self.correlated:
            roots: Any = np.linalg.cholesky(covariances[:, :groups])
            spreads = roots[..., *self._cells]
            diagonal = np.equal(*self._cells)
            spreads[..., diagonal] = np.log(spreads[..., diagonal])
        else:
            variances = np.diagonal(covariances[:, :groups], 0, -2, -1) / self.units**2
            spreads = np.log(variances[..., :each]) / (2 * self.power)
        logits = np.log(weights)
        return self._joined(logits - logits.mean(axis=1, keepdims=True), spreads, means)

    def point(self, state: State) -> Array:
        arrays = (state[name][None] for name in ("weights", "means", "covariances"))
        return np.asarray(self.pack(*arrays)[0])

    def state(self, point: Array) -> State:
        log_weights, means, roots = (part[0] for part in self.unpack(point[None]))
        covariances = (
            roots @ roots.mT if self.correlated else roots[..., None] ** 2 * np.eye(self.width)
        )
        return {"weights": np.exp(log_weights), "means": means, "covariances": covariances}

    def reordered(self, points: Array, orders: Array) -> Array:
        """Component k of each result is component `orders[s, k]` of the point."""
        logits, spreads, means = self._parts(points)
        draws = np.arange(len(points))[:, None]
        if self.covariance != "shared":
            spreads = spreads[draws, orders]
        return self._joined(logits[draws, orders], spreads, means[draws, orders])

    def parameters(self, points: Array) -> Parameters:
        log_weights, means, roots = self.unpack(points)
        found = {"weights": np.exp(log_weights), "means": means}
        if self.correlated:
            spreads = roots @ roots.mT
            sds = found["sds"] = np.sqrt(np.diagonal(spreads, 0, -2, -1))
            first, second = np.triu_indices(self.width, 1)
            found["correlations"] = spreads[..., first, second] / sds[..., first] / sds[..., second]
        else:
            found["sds"], spreads = np.array(roots), np.exp(self._parts(points)[1])
        if self.covariance in ("shared", "spherical"):
            spreads = spreads[:, 0] if self.covariance == "shared" else spreads[..., 0]
        return found | {self.spread_name: spreads}

    def widths(self, state: State, count: float) -> Array:
        """Rough posterior sds of the coordinates, as if each row's component were known."""
        groups, each = self.spread_shape
        rows = 2 + count * state["weights"][:, None]
        pooled = rows if groups == self.components else rows.sum(keepdims=True)
        sds = np.sqrt(np.diagonal(state["covariances"], 0, -2, -1))
        relative = np.full((groups, each), 0.5**0.5 / (1 if self.correlated else self.power))
        if self.correlated:
            relative = np.where(np.equal(*self._cells), relative, sds[:groups, self._cells[0]])
        parts = rows.T**-0.5, (relative / np.sqrt(pooled))[None], (sds / np.sqrt(rows))[None]
        return np.asarray(self._joined(*parts)[0])
