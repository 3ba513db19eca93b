"""Refuse fits whose densities are not about the same observations."""

from collections.abc import Mapping

import numpy as np

from posterity.core.errors import InputError
from posterity.evaluation.scales import density_against_probability
from posterity.fitting import Fit
from posterity.fitting.front import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array


def comparable(fits: Mapping[str, Fit]) -> dict[str, Result]:
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('Give two or more fits by name, as in {"small": fit, "large": other}.')
    results = {name: result_of(fit) for name, fit in fits.items()}
    for name, result in results.items():
        if result.posterior.kind == "point":
            raise InputError(
                f"{name!r} is a point fit, which has no leave-one-out density and no evidence. "
                "Fit a posterior, or compare the models with po.evaluate."
            )
    (first, reference), *others = results.items()
    for name, result in others:
        if cause := _difference(reference, result):
            raise InputError(f"{first!r} and {name!r} cannot be compared: {cause}")
    discrete = {
        name: result.problem.observations.discrete(result.posterior)
        for name, result in results.items()
    }
    for name, _ in others:
        if (unlike := discrete[name] != discrete[first]).any():
            pair = (name, first) if discrete[first][unlike.argmax()] else (first, name)
            raise InputError(density_against_probability(*map(repr, pair)))
    return results


def row_weights(result: Result, count: int) -> Array:
    """Each of the `count` observations of a PyMC model counts once."""
    weights = result.problem.observations.weights
    return np.ones(count) if weights is None else weights


def _difference(one: Result, other: Result) -> str | None:
    same_rows = "Drop incomplete rows first, and fit both to that one table."
    a, b = (result.problem.observations.values() for result in (one, other))
    if one.table and other.table:
        first, second = one.table.design.layout, other.table.design.layout
        if bool(first.classes) != bool(second.classes):
            return "one is a classifier and the other is not. Model the response in one way."
        names = [each.response or ", ".join(sorted(each.columns)) for each in (first, second)]
        if names[0] != names[1] and not np.array_equal(a, b):
            return (
                f"one models {names[0]} and the other {names[1]}, and densities of different "
                "quantities are on different scales. Give both the same response."
            )
    if len(a) != len(b):
        return f"they have {len(a):,} and {len(b):,} observations. {same_rows}"
    if not np.array_equal(a, b):
        return f"their responses differ in value or in order. {same_rows}"
    if not np.array_equal(row_weights(one, len(a)), row_weights(other, len(b))):
        return "their rows have different weights. Give both the same."
    if one.table and other.table and one.table.rows is not None and other.table.rows is not None:
        mine, theirs = one.table.rows, other.table.rows
        # Equal responses may be chance. Rows differ if both their index and an input differ.
        shared = mine.columns.intersection(theirs.columns)
        if not mine.index.equals(theirs.index) and any(
            mine[name].tolist() != theirs[name].tolist() for name in shared
        ):
            return f"they were fitted to different rows. {same_rows}"
    return None
