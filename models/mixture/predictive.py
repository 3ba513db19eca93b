"""A mixture's distribution over new rows, and over their components."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from posterity.core.predictive import Predictive
from posterity.distributions.classes import draw_classes
from posterity.models.common.gaps import seen_distances
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.softmax import average_softmax
from posterity.numerics.structs import struct


class Components:
    """S draws of K Gaussians, factored once for any number of rows."""

    def __init__(self, parameters: Parameters) -> None:
        self.weights, self.means, self.sds = (parameters[n] for n in ("weights", "means", "sds"))
        with np.errstate(divide="ignore"):
            self.heights = np.log(self.weights) - np.log(self.sds * math.sqrt(2 * math.pi)).sum(-1)
        self.roots = self.whiteners = None
        if "correlations" in parameters:
            width = self.means.shape[-1]
            lower = np.tile(np.eye(width), (*self.weights.shape, 1, 1))
            lower[..., *np.triu_indices(width, 1)[::-1]] = parameters["correlations"]
            self.roots = np.linalg.cholesky(lower)
            self.whiteners = np.linalg.inv(self.roots)
            self.heights -= np.log(np.diagonal(self.roots, 0, -2, -1)).sum(axis=-1)

    def log_joint(self, x: Array) -> Array:
        """(S, K, R): log πₖN(x; μₖ, Σₖ), over the cells of each row that are not NaN."""
        missing = np.isnan(x)
        if not (holed := missing.any()) and len(self.weights) > 1 and len(x) > x.shape[1]:
            return self._by_polynomials(x).T
        found = np.empty((*self.weights.shape, len(x)))
        for k in range(self.weights.shape[1]):
            z = (x.T - self.means[:, k, :, None]) / self.sds[:, k, :, None]
            found[:, k] = self.heights[:, k, None]
            if holed:  # the heights count every column
                z[:, missing.T] = 0
                found[:, k] += np.log(self.sds[:, k] * math.sqrt(2 * math.pi)) @ missing.T
            if self.whiteners is None:
                found[:, k] -= np.einsum("sdr,sdr->sr", z, z) / 2
            else:
                distances, added = seen_distances(z.mT, self.whiteners[:, k].mT, missing)
                found[:, k] -= distances / 2 + added
        return found

    @cached_property
    def _polynomials(self) -> tuple[Array, Array, Array]:
        """`log_joint` as quadratics, each about its component's average mean to keep its digits.

        Those centres (K, D), the pairs of columns that multiply, and the coefficients (K, F, S).
        """
        centres, width = self.means.mean(axis=0), self.means.shape[-1]
        offsets = (self.means - centres) / self.sds
        if self.whiteners is None:
            pairs, pulls, squares = np.diag_indices(width), offsets, np.ones(width)
        else:
            pairs, precisions = np.triu_indices(width), self.whiteners.mT @ self.whiteners
            pulls = np.matvec(precisions, offsets)
            squares = precisions[..., *pairs] * np.where(pairs[0] == pairs[1], 1, 2)
        constant = self.heights - np.vecdot(offsets, pulls) / 2
        squares = -squares / (2 * self.sds[..., pairs[0]] * self.sds[..., pairs[1]])
        terms = np.concatenate([constant[..., None], pulls / self.sds, squares], axis=-1)
        return centres, np.array(pairs), np.ascontiguousarray(terms.transpose(1, 2, 0))

    def _by_polynomials(self, x: Array) -> Array:
        """(R, K, S), for rows without gaps."""
        centres, (first, second), terms = self._polynomials
        gaps = x - centres[:, None]
        ones = np.ones((*gaps.shape[:2], 1))
        powers = np.concatenate([ones, gaps, gaps[..., first] * gaps[..., second]], axis=-1)
        return np.asarray(powers @ terms).swapaxes(0, 1)

    def averages(self, x: Array) -> tuple[Array, Array]:
        """Over the draws, for rows without gaps: responsibilities (R, K) and log densities."""
        shape = len(x), *self.weights.shape[::-1]
        return average_softmax(lambda at: self._by_polynomials(x[at]), shape)

    def draw(self, draws: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A component and a row for each entry of `draws`, which are positions among the S."""
        labels = draw_classes(self.weights[draws], rng)
        noise = rng.standard_normal((*draws.shape, self.means.shape[-1]))
        if self.roots is not None:
            noise = np.matvec(self.roots[draws, labels], noise)
        return labels, self.means[draws, labels] + self.sds[draws, labels] * noise


@struct
class MixturePredictive(Predictive):
    components: Components
    x: Array

    intervals = ()

    @cached_property
    def _shares(self) -> tuple[Array, Array]:
        """Responsibilities (S, K, R), and log densities (S, R)."""
        joint = self.components.log_joint(self.x)
        top = joint.max(axis=1, keepdims=True)
        shares = np.exp(joint - top)
        totals = shares.sum(axis=1, keepdims=True)
        return shares / totals, (top + np.log(totals))[:, 0]

    @property
    def expected(self) -> Array:
        return self._shares[0].mT

    def table(self, prob: float) -> dict[str, Array]:
        shares, log_density = self._averages
        columns = {f"p[{k}]": column for k, column in enumerate(shares.T)}
        return {"label": shares.argmax(axis=1), **columns, "log_density": log_density}

    @cached_property
    def _averages(self) -> tuple[Array, Array]:
        draws, count = self.components.weights.shape
        shares, log_density = np.empty((len(self.x), count)), np.empty(len(self.x))
        quick = ~np.isnan(self.x).any(axis=1) & (draws > 1)
        if quick.any():
            shares[quick], log_density[quick] = self.components.averages(self.x[quick])
        if not quick.all():
            each, totals = MixturePredictive(self.components, self.x[~quick])._shares
            shares[~quick] = each.mean(axis=0).T
            log_density[~quick] = special.logsumexp(totals, axis=0) - math.log(draws)
        return shares, log_density

    def log_density(self, y: Array) -> Array:
        return self._averages[1]

    def log_likelihood(self, y: Array) -> Array:
        return self._shares[1]

    def draw(self, rng: np.random.Generator) -> Array:
        draws = np.repeat(np.arange(len(self.components.weights))[:, None], len(self.x), axis=1)
        return self.components.draw(draws, rng)[1]
