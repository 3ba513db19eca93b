"""A kernel on a design's columns: its default priors, its settings' names, and guesses at them."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.kernels.base import Extent, Kernel, Leaf
from posterity.kernels.stationary import Stationary
from posterity.models.common.columns import spread
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

_LEAST_STEPS = 10  # the default lengthscale reaches down to at least this part of the range
_MOST_STEPS = 100  # in gp(), whose points would otherwise have to resolve what the data leave open
_WINDOWS, _LEEWAY = 8, 3.0
_ALIASED = 1e-13


def columns_of(leaf: Leaf, layout: Layout) -> list[int]:
    if leaf.inputs is None:
        return list(range(len(layout.columns)))
    names = list(zip(layout.columns, layout.terms, strict=True))
    for name in leaf.inputs or [""]:
        if not any(name in pair for pair in names):
            raise InputError(
                f"The kernel reads {name!r}, which is not in the formula. The inputs are: "
                f"{', '.join(layout.columns)}.{suggestion(str(name), layout.columns)}"
            )
    return [i for i, pair in enumerate(names) if set(pair) & set(leaf.inputs)]


def extent_of(x: Array, response_sd: float) -> Extent:
    centre = x.mean(axis=0)
    span = spread(centre, np.ptp(x, axis=0))
    distinct = [np.unique(column) for column in x.T]
    steps = np.minimum(list(map(len, distinct)), len(x) ** (1 / x.shape[1]))
    filled = np.minimum(span, _LEEWAY * np.array(list(map(_filled_range, distinct))))
    spacing = filled / np.maximum(steps, _LEAST_STEPS)
    if x.shape[1] == 1 and len(gaps := np.diff(distinct[0])):  # clusters are finer than the range
        spacing = np.clip(np.median(gaps), spacing / 100, spacing)
    return Extent(centre, _unshared_sds(x), spacing, span, filled, response_sd)


def _filled_range(values: Array) -> float:
    """The range that these sorted values would have without their outliers and wide gaps."""
    if not (step := len(values) // _WINDOWS):
        return math.inf
    return float(np.median(values[step:] - values[:-step]) * len(values) / step)


def _unshared_sds(x: Array) -> Array:
    """Each column's residual sd given the others. Exact dependence is ignored."""
    centre = x.mean(axis=0)
    sds = spread(centre, x.std(axis=0))
    if len(x) < 2 * x.shape[1]:  # with so few rows, residuals are small by chance
        return sds
    z = (x - centre) / sds
    variances, axes = np.linalg.eigh(z.T @ z / len(x))
    varied = variances > _ALIASED
    return np.asarray(sds / np.sqrt(np.maximum(axes[:, varied] ** 2 @ (1 / variances[varied]), 1)))


def with_defaults(
    kernel: Kernel,
    layout: Layout,
    x: Array,
    response_sd: float,
    *,
    boxed: bool = False,
    is_term: bool = False,
) -> Kernel:
    """The kernel with default priors. In a product, only the first factor has an amplitude.

    An input that is alone in its term is switched off by the amplitude, and one among others by its
    lengthscale. The box of a basis has no room for that.
    """
    first_factors = {term[0] for term in kernel.terms}
    read = [columns_of(leaf, layout) for leaf in kernel.leaves]
    joint = {
        i for term in kernel.terms if len({at for j in term for at in read[j]}) > 1 for i in term
    }

    def filled(position: int, leaf: Leaf) -> Leaf:
        columns, scaled = read[position], position in first_factors
        extent = extent_of(x[:, columns], response_sd if scaled else 1)
        if is_term and isinstance(leaf, Stationary):
            extent = replace(
                extent, spacing=np.maximum(extent.spacing, extent.filled / _MOST_STEPS)
            )
        defaults: dict[str, Any] = leaf.defaults(
            replace(extent, may_switch_off=position in joint and not boxed, heavy_tails=is_term)
        )
        if not scaled and "amplitude" not in leaf.per_input:
            defaults["amplitude"] = 1.0
        values = {name: value for name, value in defaults.items() if getattr(leaf, name) is None}
        for name in leaf.per_input:
            values[name] = leaf.each(name, values.get(name, getattr(leaf, name)), len(columns))
        return replace(leaf, **values)

    return kernel.with_leaves(filled(*pair) for pair in enumerate(kernel.leaves))


@struct
class Slot:
    """One setting of one leaf, and its place in a vector θ."""

    leaf: int
    setting: str
    variable: Variable
    priors: tuple[Any, ...]
    """Or known numbers."""
    place: slice


def slots_of(kernel: Kernel, layout: Layout) -> Iterator[Slot]:
    """Of every setting of a kernel whose defaults are filled in."""
    start, leaves = 0, kernel.leaves
    for i, (leaf, name) in enumerate(zip(leaves, leaf_names(leaves), strict=True)):
        prefix = f"{name}_" if len(leaves) > 1 else ""
        inputs = tuple(layout.columns[column] for column in columns_of(leaf, layout))
        for setting in leaf.settings:
            each = value if isinstance(value := getattr(leaf, setting), tuple) else (value,)
            variable = Variable(prefix + setting, {f"{prefix}input": inputs} if each[1:] else {})
            yield Slot(i, setting, variable, each, slice(start, start := start + len(each)))


def guess(
    kernel: Kernel,
    layout: Layout,
    slots: Sequence[Slot],
    x: Array,
    y: Array,
    scale: float,
    shares: Array,
) -> Array:
    """At these slots. Each leaf's share runs from 0 for a wiggly function to 1 for a smooth one."""
    first_factors, found = {term[0] for term in kernel.terms}, [np.empty(0)]
    for slot in slots:
        leaf = kernel.leaves[slot.leaf]
        own = x[:, columns_of(leaf, layout)]
        extent = extent_of(own, scale if slot.leaf in first_factors else 1.0)
        value = leaf.guess(slot.setting, own, y, extent, shares[slot.leaf])
        if value is None:
            default = leaf.defaults(extent)[slot.setting]
            value = [p.typical[0] for p in (default if isinstance(default, tuple) else [default])]
        found.append(np.broadcast_to(value, len(slot.priors)))
    return np.concatenate(found)


def leaf_names(leaves: tuple[Leaf, ...]) -> Iterator[str]:
    """rbf, periodic, rbf2, …"""
    seen: Counter[str] = Counter()
    for leaf in leaves:
        name = type(leaf).__name__.lower()
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}{'_' * name[-1].isdigit()}{seen[name]}"
