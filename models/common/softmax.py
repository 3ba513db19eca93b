"""The coefficients of a softmax, in which every class has the same prior."""

import math

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.numerics.arrays import Array


def free_columns(
    prior: Coefficients, classes: int, baseline: int | None = None
) -> tuple[Coefficients, Array]:
    """The flattened prior of (D, F) free coefficients, and the basis from those to the classes'.

    A `baseline` class has coefficients of 0, and with none they sum to zero. A Gaussian prior looks
    the same in any orthonormal basis, so the redundant direction is left out. Any other prior is
    proper, and settles that direction itself.
    """
    if baseline is not None:
        basis = np.delete(np.eye(classes), baseline, axis=0)
    elif prior.is_gaussian:
        prior, basis = prior.about_zero(), linalg.helmert(classes)
    else:
        basis = np.eye(classes) - 1 / classes
    return prior.repeated(len(basis)), basis


def even_odds(data: Data, free: Coefficients) -> tuple[Array, Array]:
    """A start, and a root of its covariance, from the curvature that the likelihood has there."""
    rows, classes = data.statistics.stand_in_rows[:, :-1], len(data.layout.classes)
    width = len(free.each) // max(rows.shape[1], 1)
    design = np.kron(rows, np.eye(width) - (width == classes) / classes) / math.sqrt(classes)
    return gaussian_update(design, np.zeros(len(design)), free.as_gaussian())
