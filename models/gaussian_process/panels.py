"""The function's mean and variance along one input, from Chebyshev series on fixed panels.

A row then costs a few products in place of a triangular solve. The series' last coefficients
measure their error, and a row whose panel is too rough is solved for itself.
"""

import numpy as np
from numpy.polynomial import chebyshev

from posterity.models.gaussian_process.solver import Conditioned
from posterity.numerics.arrays import Array

_POINTS, _PLACES_PER_PANEL = 12, 12
_TOLERANCE = 1e-5  # of the function's sd, and of its variance
# The nodes include the ends, which are training inputs: in a wide gap the rest see only the prior.
_GRID = chebyshev.chebpts2(_POINTS)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_GRID, _POINTS - 1)).T


class Panels:
    """Interpolates at the rows `x`, (R, 1). The panels depend on the training inputs alone."""

    def __init__(self, training: Array, x: Array) -> None:
        places = np.unique(training)
        edges = np.unique(np.append(places[::_PLACES_PER_PANEL], places[-1]))
        self._x, self._inside = x, np.flatnonzero((x[:, 0] >= edges[0]) & (x[:, 0] < edges[-1]))
        inside = x[self._inside, 0]
        used, self._panel = np.unique(np.searchsorted(edges, inside, "right"), return_inverse=True)
        middle, half = (edges[used] + edges[used - 1]) / 2, (edges[used] - edges[used - 1]) / 2
        self._points = (middle[:, None] + half[:, None] * _GRID).reshape(-1, 1)
        position = (inside - middle[self._panel]) / half[self._panel]
        self._basis = np.ascontiguousarray(chebyshev.chebvander(position, _POINTS - 1))

    def marginal(self, given: Conditioned) -> tuple[Array, Array]:
        values = np.reshape(given.marginal(self._points), (2, -1, _POINTS))
        series, least = values @ _TO_SERIES, values[1].min(axis=1)
        errors = np.abs(series[..., -2:]).sum(axis=2)
        smooth = (errors < _TOLERANCE * np.array([np.sqrt(least), least])).all(axis=0)
        found, rest = np.empty((2, len(self._x))), np.ones(len(self._x), dtype=bool)
        found[:, self._inside] = np.einsum("vrp,rp->vr", series[:, self._panel], self._basis)
        rest[self._inside] = ~smooth[self._panel]
        if rest.any():
            found[:, rest] = given.marginal(self._x[rest])
        return found[0], found[1]
