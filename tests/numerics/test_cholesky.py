"""The library's factor against NumPy's dense algebra, and the compiled steps against both."""

import numpy as np
import pytest
from scipy import linalg, sparse

from posterity.numerics import refactoring
from posterity.numerics.cholesky import Factor
from posterity.numerics.sparsity import Pattern

SIZE, NONE = 40, np.arange(0)


def precision(seed):
    rng = np.random.default_rng(seed)
    root = sparse.random_array((SIZE, SIZE), density=0.04, rng=rng).toarray()
    root[-3:] = rng.normal(size=(3, SIZE))
    return root @ root.T + np.eye(SIZE)


@pytest.mark.parametrize("interior", [0, 25, SIZE])
def test_a_factor_solves_and_samples_as_the_dense_inverse_does(interior):
    matrix, rng = precision(0), np.random.default_rng(1)
    factor = Factor(sparse.csr_array(matrix), rng.permutation(SIZE)[:interior])
    inverse, rows = np.linalg.inv(matrix), sparse.random_array((7, SIZE), density=0.2, rng=rng)
    root = factor.sample(np.eye(factor.noise_size))
    assert factor.log_det == pytest.approx(np.linalg.slogdet(matrix).logabsdet)
    np.testing.assert_allclose(factor.solve(np.eye(SIZE)), inverse, atol=1e-12)
    np.testing.assert_allclose(factor.solve(matrix[3]), np.eye(SIZE)[3], atol=1e-12)
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-12)
    np.testing.assert_allclose(factor.variances(rows), np.diag(rows @ inverse @ rows.T))


@pytest.mark.parametrize("interior", [0, 24, SIZE])
def test_a_constrained_factor_is_that_on_the_subspace(interior):
    """The first two constraints are on a part of the matrix that nothing joins to the others'."""
    matrix = linalg.block_diag(precision(0)[:12, :12], precision(1)[12:, 12:])
    members = np.repeat([0, 1, 2, 3], [5, 7, 12, 16]) == np.arange(4)[:, None]
    constraints = members / np.sqrt(members.sum(axis=1, keepdims=True))
    factor = Factor(sparse.csr_array(matrix), np.arange(interior), sparse.csr_array(constraints))
    basis, root = linalg.null_space(constraints), factor.sample(np.eye(factor.noise_size))
    inverse = basis @ np.linalg.solve(basis.T @ matrix @ basis, basis.T)
    assert factor.log_det == pytest.approx(np.linalg.slogdet(basis.T @ matrix @ basis).logabsdet)
    np.testing.assert_allclose(factor.solve(np.eye(SIZE)), inverse, atol=1e-12)
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-12)
    np.testing.assert_allclose(factor.variances(sparse.eye_array(SIZE)), np.diag(inverse))


@pytest.mark.parametrize("at", [0, SIZE - 1])
def test_an_indefinite_matrix_is_refused(at):
    matrix = precision(0)
    matrix[at, at] = -1
    with pytest.raises(np.linalg.LinAlgError):
        Factor(sparse.csr_array(matrix), np.arange(25))


def factored(pattern, entries, reach):
    """The steps are plain functions too, and arrays serve as their pointers."""
    columns, a = (SIZE, pattern.starts, pattern.rows, reach), entries.copy()
    assert refactoring.factor(columns, np.ones(SIZE), a, SIZE, np.empty(SIZE))
    return columns, a


@pytest.mark.parametrize("seed", range(3))
def test_the_compiled_steps_equal_the_librarys_factor(seed):
    matrix, interior = sparse.csr_array(precision(seed)), np.arange(30)
    pattern, factor = (
        Pattern.of(matrix, interior, NONE, np.arange(30, SIZE)),
        Factor(matrix, interior),
    )
    columns, a = factored(pattern, pattern.entries(matrix), np.full(SIZE, SIZE))
    assert refactoring.log_det(columns, a, 0, SIZE) == pytest.approx(factor.log_det)
    draws = np.eye(SIZE)
    for x in draws:
        refactoring.scale_normals(columns, (0, NONE, NONE, np.ones(SIZE)), a, 1.0, x, 0, SIZE)
        refactoring.backward(columns, a, x, 0, SIZE)
    draws = draws[:, pattern.position]
    np.testing.assert_allclose(draws.T @ draws, factor.solve(np.eye(SIZE)), atol=1e-12)


@pytest.mark.parametrize("budget", [0, 100])
def test_frozen_stages_give_the_whole_factor_at_their_own_matrix(budget):
    matrix = sparse.csr_array(precision(0))
    pattern = Pattern.of(matrix, np.arange(30), NONE, np.arange(30, SIZE))
    reach = pattern.stages(np.array([31, 0]), np.array([33, 0]), budget, frozen=False)
    whole = factored(pattern, pattern.entries(matrix), np.full(SIZE, SIZE))[1]
    assert reach[0] == 1
    assert reach[31] == reach[33]
    found = factored(pattern, pattern.frozen(whole, reach), reach)[1]
    np.testing.assert_allclose(found, whole, atol=1e-12)


@pytest.mark.parametrize("stages", [1, 3])
def test_long_columns_that_share_their_rows_are_factored_together(stages):
    """A lattice has many such runs. The updates between stages are left out."""
    line = sparse.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(14, 14))
    matrix, size = sparse.csr_array(sparse.kronsum(line, line)), 196
    pattern = Pattern.of(matrix, np.arange(size), NONE, NONE)
    ends = np.array([178, 187, size][-stages:])
    reach, a = ends[ends.searchsorted(np.arange(size), "right")], pattern.entries(matrix)
    columns = size, pattern.starts, pattern.rows, reach
    assert refactoring.factor(columns, np.ones(size), a, size, np.empty(size))
    expected = matrix.toarray()[pattern.order][:, pattern.order]
    for k in range(size):
        own, later = expected[:, k], slice(k + 1, reach[k])
        expected[:, later] -= np.outer(own, own[later]) / own[k]
    np.testing.assert_allclose(a, expected[pattern.rows, pattern.columns], atol=1e-12)
