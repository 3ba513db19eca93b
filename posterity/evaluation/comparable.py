"""Refuse fits whose densities are not about the same observations."""

from collections.abc import Mapping

import numpy as np

from posterity.core.errors import InputError
from posterity.evaluation.score_scales import density_against_probability, refuse_unlike_censoring
from posterity.fitting import Fit
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.tables.formulas.response import Invertible
from posterity.tables.reading.categories import positions_among


def comparable(fits: Mapping[str, Fit], *, with_jacobians: bool = False) -> dict[str, Result]:
    """The fits' results, checked. `with_jacobians` allows different transforms of one response."""
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise InputError('Give two or more fits by name, as in {"small": fit, "large": other}.')
    results = {name: result_of(fit) for name, fit in fits.items()}
    for name, result in results.items():
        result.refuse_pooled(f"Scoring {name!r}", "Compare the models within each copy.")
        if result.posterior.kind == "point":
            raise InputError(
                f"{name!r} is a point fit, which has no leave-one-out density and no evidence. "
                "Fit a posterior, or compare the models with po.evaluate."
            )
    (first, reference), *others = results.items()
    records = {n: each.problem.observations.record(each.posterior) for n, each in results.items()}
    if ways := _response_inverses(results) if with_jacobians else {}:
        records = _back_transformed(records, ways)
    for name, result in others:
        mine, theirs = (each.problem.observations.values() for each in (reference, result))
        if np.array_equal(mine, theirs):
            # Other limits move the recorded values, which would look like other rows.
            refuse_unlike_censoring({repr(each): records[each] for each in (first, name)})
        if cause := _difference(reference, result, records[first][0], records[name][0], bool(ways)):
            raise InputError(f"{first!r} and {name!r} cannot be compared: {cause}")
    refuse_unlike_censoring({repr(name): record for name, record in records.items()})
    discrete = {
        name: result.problem.observations.discrete(result.posterior)
        for name, result in results.items()
    }
    for name, _ in others:
        if (unlike := discrete[name] != discrete[first]).any():
            pair = (name, first) if discrete[first][unlike.argmax()] else (first, name)
            raise InputError(density_against_probability(*map(repr, pair)))
    return results


def log_jacobians(results: Mapping[str, Result]) -> list[Array]:
    """For each fit, the log Jacobians that put its rows' densities in the column's own units."""
    ways = _response_inverses(results)
    found = [
        ways[name].log_jacobian(result.problem.observations.values()) if ways else np.zeros(1)
        for name, result in results.items()
    ]
    for name, each in zip(results, found, strict=True):
        if not np.isfinite(each).all():
            raise InputError(
                f"The response of {name!r} is vertical at some row's value, as a root is at 0, so "
                "it has no density there in the column's units. Give all fits the same response."
            )
    return found


def _response_inverses(results: Mapping[str, Result]) -> dict[str, Invertible]:
    """Each response's inverse, if they are different functions of one column. Else empty."""
    outcomes = {
        name: each.table.design.outcome if each.table else None for name, each in results.items()
    }
    ways = {name: way for name, each in outcomes.items() if (way := Invertible.of(each))}
    texts = {each.text for each in outcomes.values() if each}
    alike = len(ways) == len(results) and len({way.column for way in ways.values()}) == 1
    return ways if alike and len(texts) > 1 else {}


def _back_transformed(
    records: Mapping[str, Array], ways: Mapping[str, Invertible]
) -> dict[str, Array]:
    """The responses in the column's units. Differences that are only rounding are removed."""
    if any(record[1].any() for record in records.values()):
        raise InputError(
            "Censored fits, and hurdles on amounts, can be compared only on one response. For "
            "log(y), use the lognormal family on y."
        )
    found = {name: np.array([ways[name].undo(r[0]), r[1]]) for name, r in records.items()}
    first = next(iter(found.values()))
    tolerance = 1e-9 * np.abs(first).max()
    return {
        name: first
        if each.shape == first.shape and np.allclose(each, first, 0, tolerance)
        else each
        for name, each in found.items()
    }


def row_weights(result: Result, count: int) -> Array:
    """Each of the `count` observations of a PyMC model counts once."""
    weights = result.problem.observations.weights
    return np.ones(count) if weights is None else weights


def _in_labels_of(one: Result, other: Result, positions: Array) -> Array:
    """Two classifiers may order the same labels differently. Other labels pair by position."""
    classes, own = (each.problem.observations.classes for each in (one, other))
    found = positions_among(classes, own)[positions.astype(int)]
    return found if (found >= 0).all() else positions


def _as_counts(classifier: Result, positions: Array, other: Result) -> Array | None:
    """Labels that are numbers name the same events as the counts of a discrete family."""
    classes = classifier.problem.observations.classes
    is_discrete = other.problem.observations.discrete(other.posterior).all()
    if not is_discrete or any(isinstance(label, str) for label in classes):
        return None
    return np.asarray(np.take(classes, positions.astype(int)), dtype=float)


def _difference(one: Result, other: Result, a: Array, b: Array, undone: bool) -> str | None:
    """`a` and `b` are their recorded values, which may have been `undone` to one column's."""
    same_rows = "Drop incomplete rows first, and fit both to that one table."
    if one.table and other.table:
        first, second = one.table.design.layout, other.table.design.layout
        if first.classes and second.classes:
            b = _in_labels_of(one, other, b)
        elif first.classes or second.classes:
            counts = _as_counts(one, a, other) if first.classes else _as_counts(other, b, one)
            if counts is None:
                return "one is a classifier and the other is not. Model the response in one way."
            a, b = (counts, b) if first.classes else (a, counts)
        names = [each.response or ", ".join(sorted(each.columns)) for each in (first, second)]
        if names[0] != names[1] and not undone and not np.array_equal(a, b):
            return (
                f"one models {names[0]} and the other {names[1]}, and densities of different "
                "quantities are on different scales. Give both the same response."
            )
    if len(a) != len(b):
        return f"they have {len(a):,} and {len(b):,} observations. {same_rows}"
    if not np.array_equal(a, b):
        return f"their responses differ in value or in order. {same_rows}"
    is_alike = one.problem.observations.are_a_survey == other.problem.observations.are_a_survey
    if not (
        is_alike and np.allclose(row_weights(one, len(a)), row_weights(other, len(b)), 1e-12, 0)
    ):
        return "their rows have different weights. Give both the same."
    if one.table and other.table and one.table.rows is not None and other.table.rows is not None:
        mine, theirs = one.table.rows, other.table.rows
        # Equal responses may be a coincidence. Rows differ if both their index and an input differ.
        shared = mine.columns.intersection(theirs.columns)
        if not mine.index.equals(theirs.index) and any(
            mine[name].tolist() != theirs[name].tolist() for name in shared
        ):
            return f"they were fitted to different rows. {same_rows}"
    return None
