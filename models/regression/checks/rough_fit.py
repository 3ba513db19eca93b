"""A quick fit of all the terms to the working response, for a look at what they leave."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from posterity.core.data import Data
from posterity.core.weights import least_squares_weights
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.family import Family
from posterity.models.regression.latent import Latent
from posterity.numerics.arrays import Array

_STEPS = 100


def rough_residuals(family: Family, latent: Latent, data: Data) -> Array:
    """By least squares. Effects are shrunk by one row, so that none fits a row away."""
    rows, roots = data.rows, np.sqrt(weights := least_squares_weights(data))
    design = Orthogonal.of(data.layout, data.statistics)
    level = np.full((len(rows), 1), data.layout.has_level * data.statistics.count**-0.5)
    fixed = np.hstack([level, design.whitened(rows.x)])
    parts, penalties = [fixed * roots[:, None]], [np.zeros(fixed.shape[1])]
    for term in latent.terms:
        if term.spec.parameter is None:
            own, shrinks = rows.random[term.place], term.spec.kind != "smooth"
            if term.spec.is_group:
                group = Orthogonal.of_group(data, term.place)
                own = replace(own, z=own.z @ group.inverse / group.spreads)
            z = sparse.diags_array(roots) @ term.matrix(own, reported=True)
            lengths = np.sqrt((z**2).sum(axis=0) + (shrinks or 1e-300))
            parts.append(z @ sparse.diags_array(1 / lengths))
            penalties.append(shrinks / lengths)
    ends, penalty = np.cumsum([part.shape[1] for part in parts])[:-1], np.concatenate(penalties)

    def fitted(v: Array) -> Array:
        return np.asarray(
            sum(part @ own for part, own in zip(parts, np.split(v, ends), strict=True))
        )

    def normal(v: Array) -> Array:
        return np.asarray(pulled(fitted(v)) + penalty**2 * v)

    def pulled(residuals: Array) -> Array:
        return np.concatenate([part.T @ residuals for part in parts])

    y = family.working_response(rows)[0] - rows.offset
    y = roots * (y - data.layout.has_level * np.average(y, weights=weights))
    system = linalg.LinearOperator((len(penalty), len(penalty)), normal, dtype=float)
    residuals = y - fitted(linalg.cg(system, pulled(y), rtol=1e-8, maxiter=_STEPS)[0])
    return np.asarray(residuals / roots)
