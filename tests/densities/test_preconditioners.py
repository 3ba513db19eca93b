"""Every frame is the affine map that it says it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from posterity.densities.preconditioners import DenseFrame, DiagonalFrame

SHIFT = np.array([1.0, -2.0, 3.0])
SCALES = np.array([0.5, 2.0, 7.0])
AXES = np.array([[2.0, 0, 0], [1, 3, 0], [-4, 5, 0.5]])


@pytest.mark.parametrize("shape", [(3,), (5, 3)])
@pytest.mark.parametrize(
    ("frame", "matrix", "volume"),
    [(DenseFrame(SHIFT, AXES), AXES, 3), (DiagonalFrame(SHIFT, SCALES), np.diag(SCALES), 7)],
)
def test_a_frame_agrees_with_its_matrix(frame, matrix, volume, shape):
    z, gradients = np.random.default_rng(0).normal(size=(2, *shape))
    assert_allclose(frame.place(z), SHIFT + np.einsum("ij,...j->...i", matrix, z))
    assert_allclose(frame.locate(frame.place(z)), z)
    assert frame.log_volume == pytest.approx(np.log(volume))
    assert_allclose(frame.dense().axes, matrix)
    # By the chain rule, a step changes a linear function by the same amount in either space.
    change = np.vecdot(gradients, frame.place(z) - SHIFT)
    assert_allclose(np.vecdot(frame.pull_back(gradients), z), change)
