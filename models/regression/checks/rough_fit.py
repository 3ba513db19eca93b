"""A quick fit of all the terms to the working response, for a look at what they leave."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from posterity.core.data import Data
from posterity.core.weights import least_squares_weights
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.family import Family
from posterity.models.regression.gaussian_term import GaussianTerm
from posterity.models.regression.latent import Latent
from posterity.numerics.arrays import Array, Sparse

_STEPS = 100


def rough_residuals(family: Family, latent: Latent, data: Data) -> Array:
    """By least squares. Effects are shrunk by one row, so that none fits a row away."""
    rows, roots = data.rows, np.sqrt(weights := least_squares_weights(data))
    design = Orthogonal.of(data.layout, data.statistics)
    level = np.full((len(rows), 1), data.layout.has_level * data.statistics.count**-0.5)
    fixed = np.hstack([level, design.whitened(rows.x)])
    parts, penalties = [fixed * roots[:, None]], [sparse.csr_array((fixed.shape[1],) * 2)]
    for term in latent.terms:
        if term.spec.parameter is None:
            own = rows.random[term.place]
            if term.spec.is_group:
                group = Orthogonal.of_group(data, term.place)
                own = replace(own, z=own.z @ group.inverse / group.spreads)
            z, cost = sparse.diags_array(roots) @ term.matrix(own, reported=True), _penalty(term)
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

    y = family.working_response(rows)[0] - rows.offset
    y = roots * (y - data.layout.has_level * np.average(y, weights=weights))
    system = linalg.LinearOperator(penalty.shape, normal, dtype=float)
    residuals = y - fitted(linalg.cg(system, pulled(y), rtol=1e-8, maxiter=_STEPS)[0])
    return np.asarray(residuals / roots)


def _penalty(term: GaussianTerm) -> Sparse:
    """A process is shrunk towards its neighbours, so that it leaves them no likeness."""
    if term.spec.kind == "smooth":
        return sparse.csr_array((term.count, term.count))
    if term.spec.is_group:
        return sparse.eye_array(term.count)
    row, column, _, _ = term.entries
    pairs = sparse.csr_array((np.ones(len(row)), (row, column)), (term.count // term.copies,) * 2)
    joins = (sparse.triu(pairs + pairs.T, 1) > 0).astype(float)
    degrees = (joins := joins + joins.T).sum(axis=1)
    own = sparse.diags_array(np.maximum(degrees, 1)) - joins
    return sparse.kron(sparse.eye_array(term.copies), own)
