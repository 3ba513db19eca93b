"""Refuse fits whose densities are not about the same observations."""

from collections.abc import Mapping

import numpy as np

from posterity.core.errors import InputError
from posterity.evaluation.scales import density_against_probability, example_forecast
from posterity.fitting import Fit, idata
from posterity.fitting.front import result_of
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array
from posterity.problems.problem import ModelProblem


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
    discrete = {name: _discrete(result) for name, result in results.items()}
    for name, _ in others:
        if (unlike := discrete[name] != discrete[first]).any():
            pair = (name, first) if discrete[first][unlike.argmax()] else (first, name)
            raise InputError(density_against_probability(*map(repr, pair)))
    return results


def row_weights(result: Result, count: int) -> Array:
    """Each of the `count` observations of a PyMC model counts once."""
    problem = result.problem
    weights = problem.data.weights if isinstance(problem, ModelProblem) else None
    return np.ones(count) if weights is None else weights


def evidence_covers(result: Result) -> frozenset[tuple[str, bytes]]:
    """The input columns with their values, if the evidence is theirs too."""
    problem = result.problem
    if not (isinstance(problem, ModelProblem) and problem.model.observes_inputs):
        return frozenset()
    values = (column.tobytes() for column in problem.data.x.T)
    return frozenset(zip(problem.data.layout.columns, values, strict=True))


def _observed_parts(result: Result) -> list[Array]:
    if not isinstance(problem := result.problem, ModelProblem):
        tree = idata.build(result, False, False)
        if "observed_data" not in tree.children:
            raise InputError("A fit of a PyMC model needs its observations to be compared.")
        return [np.ravel(part) for part in tree["observed_data"].data_vars.values()]
    data = problem.data
    if data.layout.response:
        return [data.y]
    return [data.x[:, np.argsort(data.layout.columns)].ravel()]


def _discrete(result: Result) -> Array:
    """For each observed value, whether the fit gives it a probability and not a density."""
    parts = _observed_parts(result)
    if isinstance(result.problem, ModelProblem):
        return np.full(len(parts[0]), example_forecast(result).measure == "probability")
    # PyMC casts observations to their variable's type, so this holds for a loaded fit too.
    return np.concatenate([np.full(len(part), part.dtype.kind in "biu") for part in parts])


def _difference(one: Result, other: Result) -> str | None:
    same_rows = "Drop incomplete rows first, and fit both to that one table."
    a, b = (np.concatenate(_observed_parts(result)) for result in (one, other))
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
        # Labels can agree by chance, so other rows show in the index and the inputs together.
        shared = mine.columns.intersection(theirs.columns)
        if not mine.index.equals(theirs.index) and any(
            mine[name].tolist() != theirs[name].tolist() for name in shared
        ):
            return f"they were fitted to different rows. {same_rows}"
    return None
