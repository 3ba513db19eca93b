"""Undo label switching."""

import math

import numpy as np

from posterity.densities.density import Symmetry
from posterity.models.mixture.coordinates import MixtureCoordinates
from posterity.numerics.arrays import Array
from posterity.numerics.matching import best_orders, is_in_order
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks
from posterity.problems.em import State

_TIE_BREAK = 1e-7
_CELLS_PER_BLOCK = 2**21


@struct
class Relabelling(Symmetry):
    """Match each draw's components to those of one `pivot`, as best explains the pivot's rows.

    The score is the expected complete log-likelihood, so it sees every column, the spreads and
    the weights, and it has no units.
    """

    coordinates: MixtureCoordinates
    pivot: State
    probed: Array
    """Rows at which to watch the mixture's density."""

    @property
    def log_copies(self) -> float:
        return math.lgamma(self.coordinates.components + 1)

    def _scores(self, points: Array) -> Array:
        """(S, K, K): the score of matching each pivot component to each of a draw's."""
        log_weights, means, roots = self.coordinates.unpack(points)
        centres, covariances = self.pivot["means"], self.pivot["covariances"]
        gaps = centres[:, None] - means[:, None]
        if self.coordinates.correlated:
            whiteners = _inverse_lower(roots)
            log_volumes = np.log(np.diagonal(roots, 0, -2, -1)).sum(axis=-1)
            squares = (np.matvec(whiteners[:, None], gaps) ** 2).sum(axis=-1)
            squares += np.tensordot(whiteners.mT @ whiteners, covariances, ((2, 3), (1, 2))).mT
        else:
            log_volumes = np.log(roots).sum(axis=-1)
            variances = np.diagonal(covariances, 0, -2, -1)
            squares = ((gaps**2 + variances[:, None]) / roots[:, None] ** 2).sum(axis=-1)
        scores = (log_weights - log_volumes)[:, None] - squares / 2
        # A pivot's empty or identical components would leave ties. Those go by the first column.
        places = (means[..., 0] - centres[0, 0]) / math.sqrt(covariances[0, 0, 0])
        ranks = np.arange(len(centres))[:, None] * places[:, None]
        return np.asarray(self.pivot["weights"][:, None] * scores + _TIE_BREAK * ranks)

    def _orders(self, points: Array) -> Array:
        at = self.coordinates
        size = _CELLS_PER_BLOCK // (at.components * at.width * max(at.components, at.width))
        return np.vstack(
            [best_orders(self._scores(points[rows])) for rows in blocks(len(points), size)]
        )

    def fold(self, points: Array) -> Array:
        return self.coordinates.reordered(points, self._orders(points))

    def is_folded(self, points: Array) -> Array:
        return is_in_order(self._orders(points))

    def identified(self, points: Array) -> Array:
        log_weights, means, roots = self.coordinates.unpack(points)
        gaps = self.probed - means[:, :, None]
        if self.coordinates.correlated:
            z, roots = gaps @ _inverse_lower(roots).mT, np.diagonal(roots, 0, -2, -1)
        else:
            z = gaps / roots[:, :, None]
        heights = log_weights - np.log(roots).sum(axis=-1)
        return np.asarray(np.logaddexp.reduce(heights[..., None] - (z**2).sum(axis=-1) / 2, 1))


def _inverse_lower(roots: Array) -> Array:
    """Row by row over the whole batch, which for small matrices is far faster than LAPACK."""
    inverse = np.zeros(roots.shape)
    for i in range(roots.shape[-1]):
        inverse[..., i, :i] = -(roots[..., i, :i, None] * inverse[..., :i, :i]).sum(axis=-2)
        inverse[..., i, i] = 1
        inverse[..., i, :] /= roots[..., i, i, None]
    return inverse
