"""A kernel on its own, with no model and no response: its matrix, and functions drawn from it."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from posterity.core.errors import InputError, suggestion
from posterity.core.spec import whole_number
from posterity.distributions.gaussian import covariance_root
from posterity.kernels.pairs import Pairs, combine
from posterity.numerics.arrays import Array
from posterity.numerics.threads import sole_use_of_pytensor
from posterity.priors.base import ScalarPrior

if TYPE_CHECKING:
    from posterity.kernels.base import Kernel, Leaf

_MOST_DRAWN_ROWS, _MOST_CELLS = 5000, 250_000_000

type _Names = list[Any] | None
type _Settings = dict[str, Array]
"""Each has a leading axis: of length 1 for a number, and over the draws for a prior."""


def matrix(kernel: "Kernel", x: Any, other: Any) -> Array:
    def refuse(prior: ScalarPrior) -> Array:
        raise InputError(
            f"A kernel's matrix needs numbers, and {kernel} has the prior {prior}. Give a number "
            "in its place, or draw functions with .draws(x)."
        )

    a, names = _read(x)
    b = a if other is None else _read(other, names)[0]
    if a.shape[1] != b.shape[1]:
        raise InputError(
            f"The two sets of rows have {a.shape[1]} and {b.shape[1]} inputs. Give both the same."
        )
    if len(a) * len(b) > _MOST_CELLS:
        raise InputError(
            f"A {len(a):,} × {len(b):,} matrix is past the limit of 2 GB. Ask for it in pieces."
        )
    columns = [_columns(leaf, names, a.shape[1]) for leaf in kernel.leaves]
    settings = [
        _settings(leaf, len(at), refuse) for leaf, at in zip(kernel.leaves, columns, strict=True)
    ]
    return _matrix(kernel, columns, settings, 0, a, b)


def draws(kernel: "Kernel", x: Any, count: int, seed: int | None) -> Array:
    count = whole_number("draws", count, most=10_000)
    rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, least=0))
    a, names = _read(x)
    if len(a) > _MOST_DRAWN_ROWS:
        raise InputError(f"Joint draws take up to {_MOST_DRAWN_ROWS:,} rows. Use a coarser grid.")

    def drawn(prior: ScalarPrior) -> Array:
        if not prior.proper:
            raise InputError("A flat prior cannot be drawn from. Give proper priors.")
        import pymc as pm

        with sole_use_of_pytensor():
            return np.asarray(
                pm.draw(prior.pymc(shape=count), random_seed=rng, mode="FAST_COMPILE")
            )

    columns = [_columns(leaf, names, a.shape[1]) for leaf in kernel.leaves]
    settings = [
        _settings(leaf, len(at), drawn) for leaf, at in zip(kernel.leaves, columns, strict=True)
    ]
    varies = any(len(values) > 1 for own in settings for values in own.values())
    functions = rng.standard_normal((count, len(a)))
    for draw, some in enumerate(functions[:, None] if varies else [functions]):
        some[:] = some @ covariance_root(_matrix(kernel, columns, settings, draw, a, a)).T
    return functions


def _matrix(
    kernel: "Kernel",
    columns: list[list[int]],
    settings: list[_Settings],
    draw: int,
    a: Array,
    b: Array,
) -> Array:
    parts = [
        leaf.matrix(Pairs(a[:, at], b[:, at]), {name: v[draw % len(v)] for name, v in own.items()})
        for leaf, at, own in zip(kernel.leaves, columns, settings, strict=True)
    ]
    return np.asarray(combine(parts, kernel.terms))


def _read(x: Any, wanted: _Names = None) -> tuple[Array, _Names]:
    """The rows as (N, D), and a table's column names. A second table follows the first's order."""
    try:
        table = pd.DataFrame(x) if isinstance(x, Mapping) else x
        names = list(table.columns) if hasattr(table, "columns") else None
        array = np.asarray(table)
        # NumPy would count dates in nanoseconds, where a formula counts them in days.
        array = array.astype(float) if array.dtype.kind in "biufO" else np.empty(0)
    except (TypeError, ValueError):
        array, names = np.empty(0), None
    if array.ndim > 2 or not array.size or not np.isfinite(array).all():
        raise InputError(
            "A kernel takes finite numbers: a vector for one input, or an array or table with "
            "a column for each. Drop missing rows, and turn text and dates into numbers."
        )
    if names and wanted and names != wanted:
        if set(names) != set(wanted):
            raise InputError(
                f"The tables have the columns {wanted} and {names}. Give both the same."
            )
        array = array[:, [names.index(name) for name in wanted]]
    return array if array.ndim == 2 else array.reshape(-1, 1), names


def _columns(leaf: "Leaf", names: _Names, size: int) -> list[int]:
    if leaf.inputs is None:
        return list(range(size))
    for name in leaf.inputs or [""]:
        if name not in (names or ()):
            hint = suggestion(str(name), [str(each) for each in names or ()])
            raise InputError(f"The kernel reads {name!r}. Give a table with that column.{hint}")
    return [i for i, name in enumerate(names or ()) if name in leaf.inputs]


def _settings(leaf: "Leaf", size: int, from_prior: Callable[[ScalarPrior], Array]) -> _Settings:
    def values(name: str, given: object) -> Array:
        if given is None and name != "amplitude":
            raise InputError(
                f"{type(leaf).__name__}'s {name} has no default without data. Give it a number, "
                f"as in {type(leaf).__name__}({name}=1)."
            )
        if isinstance(given, ScalarPrior):
            return from_prior(given)
        return np.array([1.0 if given is None else given])

    return {
        name: np.column_stack(
            [values(name, each) for each in leaf.each(name, getattr(leaf, name), size)]
        )
        if name in leaf.per_input
        else values(name, getattr(leaf, name))
        for name in leaf.settings
    }
