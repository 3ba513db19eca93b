"""A quick fit of all the terms to the working response, for a look at what they leave."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from posterity.core.data import Data
from posterity.core.weights import least_squares_weights
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.families.parts.hurdles import is_past
from posterity.models.regression.family import Family
from posterity.models.regression.latent import Latent
from posterity.numerics.arrays import Array, Sparse

_STEPS, _NEAREST = 100, 5
_MUTED = 1e-12  # the weight of a row at a hurdle, which says nothing of η


def rough_residuals(family: Family, latent: Latent, data: Data) -> Array:
    """By least squares. Effects are shrunk by one row, so that none fits a row away."""
    rows, past = data.rows, is_past(family, data.rows)
    roots = np.sqrt(weights := least_squares_weights(data) * np.where(past, 1, _MUTED))
    design = Orthogonal.of(data.layout, data.statistics)
    level = np.full((len(rows), 1), data.layout.has_level * data.statistics.count**-0.5)
    fixed = np.hstack([level, design.whitened(rows.x)])
    parts, penalties = [fixed * roots[:, None]], [sparse.csr_array((fixed.shape[1],) * 2)]
    for matrix, cost in _effects(latent, data):
        z = sparse.diags_array(roots) @ matrix
        unit = sparse.diags_array(((z**2).sum(axis=0) + cost.diagonal() + 1e-300) ** -0.5)
        parts.append(z @ unit)
        penalties.append(unit @ cost @ unit)
    ends = np.cumsum([part.shape[1] for part in parts])[:-1]
    penalty = sparse.block_diag(penalties, format="csr")

    def fitted(v: Array) -> Array:
        return np.asarray(
            sum(part @ own for part, own in zip(parts, np.split(v, ends), strict=True))
        )

    def normal(v: Array) -> Array:
        return np.asarray(pulled(fitted(v)) + penalty @ v)

    def pulled(residuals: Array) -> Array:
        return np.concatenate([part.T @ residuals for part in parts])

    def residuals(guesses: Array) -> Array:
        y = guesses - rows.offset
        y = roots * (y - data.layout.has_level * np.average(y, weights=weights))
        system = linalg.LinearOperator(penalty.shape, normal, dtype=float)
        y -= fitted(linalg.cg(system, pulled(y), rtol=1e-8, maxiter=_STEPS)[0])
        return np.asarray(y / roots * past)

    return np.apply_along_axis(residuals, 0, family.working_response(rows)[0]).T


def _effects(latent: Latent, data: Data) -> Iterator[tuple[Sparse, Sparse]]:
    """Each term's Z and its penalty. Correlated noise counts as a process over the rows."""
    for term in (term for term in latent.terms if term.spec.parameter is None):
        own = data.rows.random[term.place]
        if term.spec.kind == "gp":  # its effects wait for a kernel
            yield _over_nearest(term.arguments(own))
            continue
        if term.spec.is_group:
            group = Orthogonal.of_group(data, term.place)
            own = replace(own, z=own.z @ group.inverse / group.spreads)
        if own.inputs is None:
            cost = sparse.eye_array(term.count) * term.spec.is_group
        else:
            level = _roughness(*term.entries[:2], term.count // term.copies)
            cost = sparse.kron(sparse.eye_array(term.copies), level)
        yield term.matrix(own, reported=True), cost
    if series := data.rows.series:
        order = np.lexsort([series.z[:, 0], series.codes])
        at = np.flatnonzero(np.diff(series.codes[order]) == 0)
        yield sparse.eye_array(data.count), _roughness(order[at], order[at + 1], data.count)


def _over_nearest(x: Array) -> tuple[Sparse, Sparse]:
    """A process with an effect at each distinct point, whose neighbours are the nearest ones."""
    from scipy.spatial import KDTree

    points, where = np.unique(x, axis=0, return_inverse=True)
    points = points / (np.ptp(points, axis=0) + 1e-300)
    nearest = KDTree(points).query(points, range(1, min(_NEAREST, len(points)) + 1), eps=1)[1]
    own = np.arange(len(points)).repeat(nearest.shape[1])
    return sparse.eye_array(len(points), format="csr")[where], _roughness(
        own, nearest.ravel(), len(points)
    )


def _roughness(first: Array, second: Array, size: int) -> Sparse:
    """The squared differences of these neighbours, plus the square of one effect in each piece.

    A process that is shrunk so leaves no likeness of neighbours for knots to chase.
    """
    from scipy.sparse import csgraph

    pairs = sparse.csr_array((np.ones(len(first)), (first, second)), (size, size))
    joins = (pairs + pairs.T).sign()
    firsts = np.unique(csgraph.connected_components(joins)[1], return_index=True)[1]
    return sparse.diags_array(joins.sum(axis=1) + np.isin(np.arange(size), firsts)) - joins
