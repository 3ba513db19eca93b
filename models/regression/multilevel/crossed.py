"""Terms that are crossed and so large that no factor of their matrix is affordable."""

import numpy as np
from scipy import sparse

from posterity.models.regression.multilevel.system import System
from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.cholesky import Factor
from posterity.numerics.threads import checkpoint

MOST_BORDER = 1500  # past this, a dense factor costs more than the rows do
_FEW_EFFECTS = 200
_STEPS, _SOLVED = 500, 1e-8


def are_too_large(system: System) -> bool:
    is_large = system.border_size > MOST_BORDER and len(large(system)) > len(system.interior)
    return is_large and not system.constraints.shape[0]


def large(system: System) -> Array:
    """The effects of the large terms."""
    terms = system.latent.terms
    return system.effects_of([t.place for t in terms if t.count > _FEW_EFFECTS])


def _uncoupled(system: System, matrix: Sparse) -> Sparse:
    """Without the entries that join a large term to anything else."""
    owner, cells = np.full(matrix.shape[0], -1), sparse.coo_array(matrix)
    for term, at in zip(system.latent.terms, system.latent.spans, strict=True):
        owner[at] = term.place if term.count > _FEW_EFFECTS else -1
    kept = owner[cells.row] == owner[cells.col]
    return sparse.csr_array((cells.data[kept], (cells.row[kept], cells.col[kept])), cells.shape)


def solve(system: System, matrix: Sparse, right: Array) -> Array:
    """By a factor where that is affordable, and else by conjugate gradients."""
    if not are_too_large(system):
        return system.factor(matrix).solve(right)
    return _iterated(matrix, Factor(_uncoupled(system, matrix), large(system)), right)


def _iterated(matrix: Sparse, guess: Factor, right: Array) -> Array:
    from scipy.sparse.linalg import LinearOperator, cg

    inverse = LinearOperator(matrix.shape, guess.solve, dtype=float)
    found = cg(
        matrix, right, rtol=_SOLVED, maxiter=_STEPS, M=inverse, callback=lambda _: checkpoint()
    )
    return np.asarray(found[0])


def stand_in(system: System, matrix: Sparse) -> Sparse:
    """A Gaussian in which the large terms are independent, given the other unknowns.

    Those others keep their marginal, and the large terms their means given them.
    """
    inner = large(system)
    rest = np.delete(np.arange(matrix.shape[0]), inner)
    whole, own = (each[inner][:, inner] for each in (matrix, _uncoupled(system, matrix)))
    coupling, guess = matrix[rest][:, inner].toarray(), Factor(own, np.arange(len(inner)))
    response = np.array([_iterated(whole, guess, each) for each in coupling])
    moved = response @ own
    corner = matrix[rest][:, rest].toarray() + (moved - coupling) @ response.T
    back = np.argsort(np.append(inner, rest))
    return sparse.block_array([[own, moved.T], [moved, corner]], format="csr")[back][:, back]
