"""What is left of some columns when the random terms take all of them that they can."""

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import RandomRows
from posterity.core.weights import weights_of
from posterity.models.common.least_squares import column_lengths
from posterity.models.common.orthogonal import Orthogonal
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics

ROUNDING = 1e-12
_MOST_WORK = 2e9  # rows × columns², for the terms beside the largest group


def within_levels(columns: Array, group: RandomRows) -> tuple[Array, int]:
    """By Gram and Schmidt's steps, in all levels at once. It also counts the effects used up."""
    codes, used = group.codes, 0
    left = [*(group.z / column_lengths(group.z)).T, *columns.T]
    for _ in group.z.T:
        first, *others = left
        squares = np.bincount(codes, first**2)
        used += int((varies := squares > ROUNDING**2).sum())
        inverses = varies / np.where(varies, squares, 1)
        left = [c - first * (np.bincount(codes, first * c) * inverses)[codes] for c in others]
    return np.column_stack(left), used


def within_terms(data: Data, design: Orthogonal, y: Array) -> tuple[Array, float]:
    """Rows with the cross products of what is left of the whitened design and of `y`.

    It also counts the effects that took the rest.
    """
    rows, roots, terms = data.rows, np.sqrt(weights_of(data))[:, None], data.layout.random
    own = sorted(
        (t for t, term in enumerate(terms) if not term.parameter), key=lambda t: terms[t].size
    )
    largest = next((t for t in reversed(own) if terms[t].is_group), None)
    others = [np.ones((len(rows), int(data.layout.has_level)))]
    for t in (t for t in own if t != largest):
        if len(rows) * (sum(each.shape[1] for each in others) + terms[t].size) ** 2 < _MOST_WORK:
            levels = rows.random[t].codes[:, None] == np.arange(terms[t].shape[0])
            others.append((levels[:, :, None] * rows.random[t].z[:, None]).reshape(len(rows), -1))
    dense, used = np.hstack(others) * roots, 0
    columns = np.hstack([dense / column_lengths(dense), roots * np.c_[design.whitened(rows.x), y]])
    if largest is not None:
        group = rows.random[largest]
        columns, used = within_levels(columns, RandomRows(group.codes, roots * group.z))
    dense, rest = np.hsplit(Statistics.of(columns).stand_in_rows, [dense.shape[1]])
    axes, values, _ = np.linalg.svd(dense, full_matrices=False)
    axes = axes[:, values > ROUNDING]
    return rest - axes @ (axes.T @ rest), used + axes.shape[1]
