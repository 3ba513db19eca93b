"""Polynomial bases. In several inputs: every product of their own, up to a total degree."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.tables import limits
from posterity.tables.bases.samples import Sample, recurrence


def fields(inputs: int, degree: int, raw: bool) -> Sequence[object]:
    limits.check_count("degree", degree, 1, limits.DEGREE)
    if inputs == 1:
        return range(degree) if raw else range(1, degree + 1)
    if (count := math.comb(inputs + degree, degree) - 1) > limits.COLUMNS:
        raise InputError(
            f"{inputs} inputs at degree {degree} make {count:,} columns, and the limit is "
            f"{limits.COLUMNS:,}. Lower the degree"
        )
    return [".".join(map(str, powers)) for powers in _powers(inputs, degree)]


def learn(sample: Sample, degree: int, raw: bool) -> dict[str, Any]:
    each = [_learn_one(*sample.column(i), degree, raw) for i in range(sample.x.shape[1])]
    return each[0] if len(each) == 1 else {key: [one[key] for one in each] for key in each[0]}


def apply(x: Array, **state: Any) -> Array:
    if x.shape[1] == 1:
        return _apply_one(x[:, 0], **state)
    # Orthonormal columns shrink with the row count. Only one factor of a product may do so.
    size = state["norms"][0][0] if "norms" in state else 1.0
    bases = [
        size * _apply_one(column, **{key: values[i] for key, values in state.items()})
        for i, column in enumerate(x.T)
    ]
    powers = _powers(len(bases), bases[0].shape[1])
    products = np.full((len(x), len(powers)), 1 / size)
    for basis, own in zip(bases, powers.T, strict=True):
        products[:, own > 0] *= basis[:, own[own > 0] - 1]
    return products


def _powers(inputs: int, degree: int) -> Array:
    """(columns, inputs), by rising total degree."""
    return np.array(
        [
            np.bincount(chosen, minlength=inputs)
            for total in range(1, degree + 1)
            for chosen in itertools.combinations_with_replacement(range(inputs), total)
        ]
    )


def _learn_one(x: Array, weights: Array, degree: int, raw: bool) -> dict[str, Any]:
    """Centring first, and normalising at every step, keeps it accurate on years and timestamps."""
    if raw:
        return {"powers": [float(power) for power in range(1, degree + 1)]}
    if len(np.unique(x)) <= degree:
        raise InputError(f"degree {degree} needs {degree + 1} distinct values. Lower the degree")
    mean = float(np.average(x, weights=weights))
    shifts, norms = recurrence(x - mean, weights, degree)
    return {"mean": mean, "shifts": shifts, "norms": norms}


def _apply_one(x: Array, **state: Any) -> Array:
    if "powers" in state:
        return np.asarray(x[:, None] ** np.array(state["powers"]))
    x, norms = x - state["mean"], state["norms"]
    basis = [np.zeros_like(x), np.full_like(x, 1 / norms[0])]
    for k, shift in enumerate(state["shifts"]):
        basis.append(((x - shift) * basis[-1] - norms[k] * basis[-2]) / norms[k + 1])
    return np.column_stack(basis[2:])
