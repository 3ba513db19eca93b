"""Every preconditioner is the affine map that it says it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posterity.densities.preconditioners import DensePreconditioner, DiagonalPreconditioner

SHIFT = np.array([1.0, -2.0, 3.0])
SCALES = np.array([0.5, 2.0, 7.0])
AXES = np.array([[2.0, 0, 0], [1, 3, 0], [-4, 5, 0.5]])


@pytest.mark.parametrize("shape", [(3,), (5, 3)])
@pytest.mark.parametrize(
    ("preconditioner", "matrix", "volume"),
    [
        (DensePreconditioner(SHIFT, AXES), AXES, 3),
        (DiagonalPreconditioner(SHIFT, SCALES), np.diag(SCALES), 7),
    ],
)
def test_a_preconditioner_agrees_with_its_matrix(preconditioner, matrix, volume, shape):
    z, gradients = np.random.default_rng(0).normal(size=(2, *shape))
    assert_allclose(preconditioner.place(z), SHIFT + np.einsum("ij,...j->...i", matrix, z))
    assert_allclose(preconditioner.locate(preconditioner.place(z)), z)
    assert preconditioner.log_volume == pytest.approx(np.log(volume))
    assert_allclose(preconditioner.dense().axes, matrix)
    # By the chain rule, a step changes a linear function by the same amount in either space.
    change = np.vecdot(gradients, preconditioner.place(z) - SHIFT)
    assert_allclose(np.vecdot(preconditioner.pull_back(gradients), z), change)
