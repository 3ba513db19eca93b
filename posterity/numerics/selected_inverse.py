"""The diagonal of a sparse matrix's inverse, as the derivative of its log determinant."""

import numpy as np

from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.jit import jit
from posterity.numerics.pointers import Table, floats, indices, words
from posterity.numerics.refactoring import factor, pull_back
from posterity.numerics.sparsity import Pattern


def inverse_diagonal(matrix: Sparse) -> Array:
    """It costs about three factorisations. The matrix must be positive definite."""
    none, size = np.arange(0), matrix.shape[0]
    pattern = Pattern.of(matrix, np.arange(size), none, none)
    entries, derivatives = pattern.entries(matrix), np.empty(len(pattern.rows))
    columns = size, pattern.starts, pattern.rows, np.full(size, size), np.ones(size, dtype=int)
    table = Table(*columns, entries, np.zeros(size), derivatives)
    _differentiate(table.address)
    return np.asarray(derivatives[pattern.starts[pattern.position]])


@jit
def _differentiate(address: int) -> None:
    table = words(address)
    pattern = table[0], indices(table[1]), indices(table[2]), indices(table[3])
    signs, a, zeros, by_a = indices(table[4]), floats(table[5]), floats(table[6]), floats(table[7])
    factor(pattern, signs, a, table[0], by_a)
    for k in range(table[0]):
        by_a[pattern[1][k]] = 1 / a[pattern[1][k]]
    pull_back(pattern, signs, a, zeros, zeros, by_a, table[0])
