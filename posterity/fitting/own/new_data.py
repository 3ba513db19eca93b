"""Put new values into the `pm.Data` of a copy of the user's model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from posterity.core.errors import InputError
from posterity.densities.pymc.density import INTERPRETED
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct
from posterity.tables import TableSource, read_table


@struct
class NewData:
    """`old` and `values` are by container. A missing cell is filled with a fitted value."""

    old: dict[Any, Array]
    values: dict[Any, Array]
    missing: dict[Any, Array]
    index: pd.Index | None
    """The row labels, if a table was given."""
    labelled: set[str]
    """The dims that `coords` gave labels."""
    changed_dims: set[str]

    def differs(self, container: Any) -> bool:
        return not np.array_equal(self.old[container], self.values[container])


def put(model: Any, new: TableSource, coords: Mapping[str, Any] | None) -> NewData:
    containers = [each for each in model.data_vars if isinstance(each, SharedVariable)]
    if not containers:
        raise InputError(
            "This model has no pm.Data to take new values. Wrap its inputs, as in "
            'x = pm.Data("x", values), and fit again.'
        )
    frame = None if isinstance(new, Mapping) else read_table(new)
    given = _by_container(model, containers, new if frame is None else frame)
    old, values, missing = {}, {}, {}
    for container, raw in given.items():
        old[container] = container.get_value()
        dims = model.named_vars_to_dims.get(container.name, ())
        values[container], missing[container] = _checked(container, dims, raw)
    index = None if frame is None else frame.index
    labels = _checked_coords(model, coords)
    changed = _set_dims(model, values, labels)
    for container, array in values.items():
        container.set_value(array)
    return NewData(old, values, missing, index, set(labels), changed)


def _by_container(model: Any, containers: list[Any], new: Any) -> dict[Any, Any]:
    """A container of a named or nested model also answers to its name without the prefix."""
    given, unknown = {}, []
    for name, values in new.items():
        found = [each for each in containers if each.name == name] or [
            each for each in containers if each.name.endswith(f"::{name}")
        ]
        if len(found) == 1:
            given[found[0]] = values
        else:
            unknown.append(name)
    # A table may have spare columns, unless one could be a misspelling of an input that it lacks.
    responses = set(ancestors([model.rvs_to_values[each] for each in model.observed_RVs]))
    complete = all(each in given or each in responses for each in containers)
    if isinstance(new, pd.DataFrame):
        unknown = [] if complete else [name for name in unknown if str(name) not in model]
    if unknown or not given:
        cause = f"{unknown[0]!r} names no one pm.Data" if unknown else "There are no new values"
        names = ", ".join(repr(each.name) for each in containers)
        raise InputError(f"{cause}. Give values for the model's containers: {names}.")
    return given


def _checked(container: Any, dims: tuple[str, ...], raw: Any) -> tuple[Array, Array]:
    name, old = repr(container.name), container.get_value()
    if isinstance(raw, xr.DataArray) and set(raw.dims) == set(dims):
        raw = raw.transpose(*dims)
    try:
        values = np.asarray(raw)
        if values.dtype.kind not in "biufO":
            raise TypeError(values.dtype)
        missing = np.asarray(pd.isna(values) | np.ma.getmask(raw))
        values = np.where(missing, old.flat[0] if old.size else 0, values)
        numbers = values.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{name} must be an array of numbers. Code its values as you did for the fit."
        ) from error
    if values.ndim != old.ndim or not values.size:
        raise InputError(
            f"{name} has the shape {values.shape}, and was fitted with {old.shape}. "
            f"Give {old.ndim} axes, none of them empty."
        )
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} has an infinite value. Drop its row, or mark it as missing.")
    cast = values.astype(old.dtype)
    if old.dtype.kind != "f" and (cast != numbers).any():
        raise InputError(
            f"{name} was fitted as {old.dtype}, which cannot hold the new values. Give whole "
            "numbers, or fit again with floats in that pm.Data."
        )
    return cast, missing


def _checked_coords(model: Any, coords: object) -> dict[str, tuple[Any, ...]]:
    if coords is None:
        return {}
    if not isinstance(coords, Mapping) or not all(map(pd.api.types.is_list_like, coords.values())):
        raise InputError('coords must map dims to their labels, as in {"row": ["a", "b"]}.')
    if unknown := [dim for dim in coords if dim not in model.coords]:
        raise InputError(f"The model has no dim {unknown[0]!r}. Use one of {list(model.coords)}.")
    return {
        dim: tuple(each.values if isinstance(each, xr.DataArray) else each)
        for dim, each in coords.items()
    }


def _set_dims(model: Any, values: dict[Any, Array], coords: dict[str, tuple[Any, ...]]) -> set[str]:
    """Return the dims whose length or given labels differ from the fit's."""
    lengths = {dim: (len(labels), "coords") for dim, labels in coords.items()}
    for container, array in values.items():
        dims = model.named_vars_to_dims.get(container.name, ())
        for dim, length in zip(dims, array.shape, strict=False):
            known, source = lengths.setdefault(dim, (length, repr(container.name)))
            if known != length:
                raise InputError(
                    f"The dim {dim!r} has length {known} in {source} and {length} in "
                    f"{container.name!r}. Give both the same."
                )
    changed = set()
    for dim, (length, _) in lengths.items():
        own, fitted = model.dim_lengths[dim], model.coords[dim]
        relabelled = fitted is not None and coords.get(dim, fitted) != fitted
        if relabelled or length != own.eval(mode=INTERPRETED):
            changed.add(dim)
        if isinstance(own, SharedVariable):
            own.set_value(length)
        # The fit's labels belong to the old rows, even if the new ones are as many.
        if dim in coords or not _has_parameter(model, dim):
            model.coords[dim] = coords.get(dim)
    return changed


def _has_parameter(model: Any, dim: str) -> bool:
    return any(dim in model.named_vars_to_dims.get(each.name, ()) for each in model.free_RVs)
