"""A quick fit of all the terms to the working response, for a look at what they leave."""

from dataclasses import replace

import numpy as np
from scipy.sparse import linalg

from posterity.core.data import Data
from posterity.core.weights import least_squares_weights
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.family import Family
from posterity.models.regression.multilevel.cross_products import compact, indicators
from posterity.numerics.arrays import Array

_STEPS = 100


def rough_residuals(family: Family, data: Data) -> Array:
    """By least squares. A group's effects are shrunk by one row, so that none fits a row away."""
    rows, roots = data.rows, np.sqrt(weights := least_squares_weights(data))
    design = Orthogonal.of(data.layout, data.statistics)
    level = np.full((len(rows), 1), data.layout.has_level * data.statistics.count**-0.5)
    fixed = np.hstack([level, design.whitened(rows.x)])
    parts, penalties = [fixed * roots[:, None]], [np.zeros(fixed.shape[1])]
    for t, term in enumerate(data.layout.random):
        if term.parameter is None:
            own = rows.random[t]
            if not term.is_smooth:
                group = Orthogonal.of_group(data, t)
                own = replace(own, z=own.z @ group.inverse / group.spreads)
            z = indicators(term, own) * roots[:, None]
            lengths = np.sqrt((z**2).sum(axis=0) + (1e-300 if term.is_smooth else 1))
            parts.append(compact(z / lengths))
            penalties.append((not term.is_smooth) / lengths)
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
