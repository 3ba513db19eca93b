"""The blocks of the conditionally standard coordinates, from an expansion at the mode.

Their order is: the outer parameters, the small terms, the coefficients, the large groups. Each has
the information that is left when the later ones are integrated out.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy import sparse

from posterity.models.regression.multilevel.cross_products import (
    Matrix,
    block_diagonal,
    diagonal_blocks,
)
from posterity.models.regression.multilevel.expansion import Expansion, Joint, semidefinite
from posterity.numerics.arrays import Array
from posterity.priors.base import ScalarPrior


@dataclass(frozen=True, eq=False)
class ConditionalBlock:
    start: int
    """In δ and in z."""
    information: Array
    """(J, K, K)"""
    linear: Array
    shifts: Matrix
    """Sparse (J·K, P): how far the linear term falls as each earlier entry of δ rises."""
    rotation: Array = field(default_factory=lambda: np.empty((0, 0)))
    """(J, J): the levels here are mixtures of the model's. Orthogonal, if there is a prior."""
    scales: Array = field(default_factory=lambda: np.array([[-1.0, 1.0, 0.0]]))
    has_prior: bool = True
    follows_noise: bool = True


@dataclass(frozen=True, eq=False)
class Coordinates:
    """What `standardise` reads."""

    centre: Array
    axes: Array
    powers: Array
    blocks: tuple[ConditionalBlock, ...]

    @classmethod
    def of(cls, expansion: Expansion, outer_root: Array) -> Self:
        point = expansion.point
        outer = _whitened(0, outer_root, sparse.csr_array((len(outer_root), len(point.x))))
        blocks = (
            replace(outer, follows_noise=False),
            *reversed(_head_blocks(expansion)),
            *reversed(_large_blocks(expansion)),
        )
        return cls(point.x, point.joint.axes, expansion.powers, blocks)

    @property
    def log_constant(self) -> float:
        """The fixed part of the log Jacobian, and the constant of the effects' prior."""
        linear = self.axes, *(block.rotation for block in self.blocks if not block.has_prior)
        volume = sum(np.linalg.slogdet(matrix).logabsdet for matrix in linear)
        return float(volume - (len(self.centre) - len(self.axes)) / 2 * math.log(2 * math.pi))


def _whitened(start: int, root: Array, shifts: Matrix) -> ConditionalBlock:
    ones = np.ones((len(root), 1, 1))
    return ConditionalBlock(start, ones, np.zeros(len(root)), shifts, root, has_prior=False)


def _of_effects(
    expansion: Expansion, term: int, information: Array, shifts: Matrix, rotation: Array | None
) -> ConditionalBlock:
    """At the point of expansion, z = 0 gives the mode."""
    point, at = expansion.point, expansion.point.joint.places[term]
    mode, pull = (each[at].reshape(information.shape[:2]) for each in (point.x, point.shrinkage))
    if rotation is not None:
        mode, pull = rotation.T @ mode, rotation.T @ pull
    follows_noise = rotation is None or not point.joint.large
    if follows_noise:  # γ multiplies the linear term too, so the shifts must not do that again
        powers = np.pad(expansion.powers, (0, len(point.x) - len(expansion.powers)))
        shifts = shifts + sparse.csr_array(pull.reshape(-1, 1)) @ sparse.csr_array(powers[None])
    linear = (np.matvec(information, mode) + pull).ravel()
    block = ConditionalBlock(at[0], information, linear, sparse.csr_array(shifts))
    block = replace(block, scales=_scales(point.joint, term), follows_noise=follows_noise)
    return block if rotation is None else replace(block, rotation=rotation)


def _scales(joint: Joint, term: int) -> Array:
    scales = joint.random.scales
    width, at = scales.widths()[term], joint.space.size - len(scales.inferred)
    cells = np.full((width, width, 3), -1.0)
    for entry in scales.entries:
        if isinstance(entry.setting, ScalarPrior):
            cell, at = (at, 0.0, entry.setting.support.value), at + 1
        else:
            cell = -1, entry.setting, 0
        if entry.term == term:
            cells[entry.row, entry.column] = cell
    return cells.reshape(-1, 3)


def _spread(columns: Matrix, places: Array, size: int) -> Matrix:
    """As sparse rows over all of δ."""
    own = sparse.csr_array(columns)
    return sparse.csr_array((own.data, places[own.indices], own.indptr), (own.shape[0], size))


def _head_blocks(expansion: Expansion) -> list[ConditionalBlock]:
    """The coefficients, then the small terms from the largest down.

    The prior is the same for any rotation of a term's levels, and one rotation makes their
    information diagonal. That is exact for a single sd, whatever its value.
    """
    joint, head, size = expansion.point.joint, expansion.head, len(expansion.point.x)
    small = sorted(
        set(range(len(joint.places))) - set(joint.large), key=lambda t: -len(joint.places[t])
    )
    schur, earlier, blocks = expansion.schur.copy(), np.arange(len(head)), []
    for term in (None, *small):
        own = (
            np.arange(joint.outer_size, joint.space.size)
            if term is None
            else expansion.in_head(term)
        )
        earlier = np.setdiff1d(earlier, own)
        square, shifts = semidefinite(schur[np.ix_(own, own)]), schur[np.ix_(own, earlier)]
        if term is None:
            square += 1e-12 * np.diag(np.diag(square) + 1e-100)
            root = np.linalg.inv(np.linalg.cholesky(square)).T
            block = _whitened(joint.outer_size, root, _spread(root.T @ shifts, head[earlier], size))
            blocks.append(replace(block, follows_noise=not joint.large))
        else:
            width = len(expansion.point.precisions[term])
            rotation = np.linalg.eigh(square[::width, ::width]).eigenvectors
            turn = np.kron(rotation, np.eye(width))
            information = semidefinite(diagonal_blocks(turn.T @ square @ turn, width))
            turned = _spread(turn.T @ shifts, head[earlier], size)
            blocks.append(_of_effects(expansion, term, information, turned, rotation))
            square += expansion.prior_precision(term).toarray()
        schur[np.ix_(earlier, earlier)] -= shifts.T @ np.linalg.solve(square, shifts)
    return blocks


def _large_blocks(expansion: Expansion) -> list[ConditionalBlock]:
    """From the largest down. Only each level's own block of information is kept.

    That is exact for one large group, and for nested ones. For crossed ones, the shifts by the head
    are chosen so that the effects still follow it as they do at the mode.
    """
    joint, size, blocks = expansion.point.joint, len(expansion.point.x), []
    left = expansion.information
    response = np.zeros((size, len(expansion.head)))
    response[expansion.large] = expansion.response
    for position, term in reversed(list(enumerate(joint.large))):
        rows = left[own := joint.places[term]]
        information = expansion.own_blocks(term, rows)
        earlier = np.concatenate([own[:0], *(joint.places[t] for t in joint.large[:position])])
        by_groups = _spread(rows[:, earlier], earlier, size)
        if len(joint.large) == 1:
            by_head = rows[:, expansion.head]
        else:
            precision = block_diagonal(information) + expansion.prior_precision(term)
            by_head = precision @ response[own] + by_groups @ response
        shifts = by_groups + _spread(by_head, expansion.head, size)
        blocks.append(_of_effects(expansion, term, information, shifts, None))
        if position:
            left = left - by_groups.T @ (expansion.covariances(term, rows) @ by_groups)
    return blocks
