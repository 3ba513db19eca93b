"""Checks and shapes of a prior's settings."""

from typing import Any

import numpy as np

from posterity.core.errors import InputError, counted
from posterity.numerics.arrays import Array
from posterity.priors.base import Prior

LARGEST = 1e150  # its square is still a float


def check_positive(prior: Prior, *names: str) -> None:
    prior._numbers(*names, positive=True)
    for name in names:
        if not 1 / LARGEST <= (value := getattr(prior, name)) <= LARGEST:
            raise InputError(
                f"{type(prior).__name__}'s {name} must be between {1 / LARGEST:g} and "
                f"{LARGEST:g}, not {value:g}. Change the data's units, or use a milder value."
            )


def finite_array(label: str, value: object, most_axes: int) -> Array:
    problem = InputError(
        f"{label} must be finite numbers in at most {counted(most_axes, 'dimension')}, not "
        f"{value!r}."
    )
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise problem from None
    if array.ndim > most_axes or not np.isfinite(array).all():
        raise problem
    return array


def definite(label: str, value: object) -> Array:
    array = finite_array(label, value, 2)
    matrix = array if array.ndim == 2 else np.diag(np.atleast_1d(array))
    if 0 < matrix.shape[0] == matrix.shape[1] and (np.diag(matrix) > 0).all():
        scale = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(scale, scale)
        if np.allclose(correlation, correlation.T) and (np.linalg.eigvalsh(correlation) > 0).all():
            return array
    raise InputError(f"{label} must be square, symmetric and positive definite.")


def frozen(array: Array) -> Any:
    """Nested tuples, so that priors compare equal and cannot change."""
    return float(array) if array.ndim == 0 else tuple(map(frozen, array))


def sized(prior: Prior, field: str, names: tuple[str, ...], square: bool = False) -> Array:
    array = np.asarray(getattr(prior, field))
    if array.ndim and len(array) != len(names):
        raise InputError(
            f"{type(prior).__name__}'s {field} has size {len(array)}, but it must cover "
            f"these {len(names)}, in this order: {', '.join(names)}."
        )
    if array.ndim == 2:
        return array
    vector = np.broadcast_to(array, len(names)).copy()
    return np.diag(vector) if square else vector
