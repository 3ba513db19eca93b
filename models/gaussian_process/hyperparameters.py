"""A kernel and a noise level, bound to a design's columns and laid out as one vector θ."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.densities.space import Block, Space
from posterity.kernels.base import Extent, Kernel, Leaf, Values
from posterity.models.common.columns import spread
from posterity.models.common.noise import Noise, as_given
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import ScalarPrior, Support

_LEAST_STEPS = 10  # the default lengthscale reaches down to at least this part of the range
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


def with_defaults(kernel: Kernel, data: Data, response_sd: float, boxed: bool) -> Kernel:
    """The kernel with default priors. In a product, only the first factor has an amplitude.

    An input that is alone in its term is switched off by the amplitude, and one among others by its
    lengthscale. The box of a basis has no room for that.
    """
    first_factors = {term[0] for term in kernel.terms}
    read = [columns_of(leaf, data.layout) for leaf in kernel.leaves]
    joint = {
        i for term in kernel.terms if len({at for j in term for at in read[j]}) > 1 for i in term
    }

    def filled(position: int, leaf: Leaf) -> Leaf:
        columns, scaled = read[position], position in first_factors
        extent = extent_of(data.x[:, columns], response_sd if scaled else 1)
        defaults: dict[str, Any] = leaf.defaults(
            replace(extent, may_switch_off=position in joint and not boxed)
        )
        if not scaled and "amplitude" not in leaf.per_input:
            defaults["amplitude"] = 1.0
        values = {name: value for name, value in defaults.items() if getattr(leaf, name) is None}
        for name in leaf.per_input:
            values[name] = leaf.each(name, values.get(name, getattr(leaf, name)), len(columns))
        return replace(leaf, **values)

    return kernel.with_leaves(filled(*pair) for pair in enumerate(kernel.leaves))


@dataclass(frozen=True, eq=False)
class _Slot:
    """One inferred setting of one leaf."""

    leaf: int
    setting: str
    variable: Variable
    priors: tuple[ScalarPrior, ...]
    place: slice


class Hyperparameters:
    """θ holds each leaf's inferred settings in order, then the noise if that is inferred."""

    def __init__(self, kernel: Kernel, noise: Noise, layout: Layout) -> None:
        self.leaves, self.terms, self.noise = kernel.leaves, kernel.terms, noise
        self.columns = [columns_of(leaf, layout) for leaf in self.leaves]
        self.names = list(_leaf_names(self.leaves))
        self.slots: list[_Slot] = []
        self.described: dict[str, object] = {}
        self._known: list[dict[str, Any]] = [{} for _ in self.leaves]
        start = 0
        for i, leaf in enumerate(self.leaves):
            prefix = f"{self.names[i]}_" if len(self.leaves) > 1 else ""
            inputs = tuple(layout.columns[column] for column in self.columns[i])
            for setting in leaf.settings:
                value = getattr(leaf, setting)
                each = value if isinstance(value, tuple) else (value,)
                variable = Variable(
                    prefix + setting, {f"{prefix}input": inputs} if len(each) > 1 else {}
                )
                self.described |= dict(zip(variable.rows, each, strict=True))
                if isinstance(each[0], ScalarPrior):
                    self.slots.append(
                        _Slot(i, setting, variable, each, slice(start, start + len(each)))
                    )
                    start += len(each)
                else:
                    self._known[i][setting] = np.array(value)
        self.size = start + (noise.prior is not None)
        self.described |= as_given({"noise_sd": noise.setting})

    @property
    def variables(self) -> tuple[Variable, ...]:
        return *(slot.variable for slot in self.slots), *self.noise.variables

    @property
    def proper(self) -> bool:
        return self.noise.proper and all(slot.priors[0].proper for slot in self.slots)

    @property
    def flat(self) -> bool:
        return not any(prior.proper for block in self.space.blocks for prior in block.priors)

    @property
    def space(self) -> Space:
        own = (
            Block(s.variable.name, s.priors, s.variable.shape, Support.POSITIVE) for s in self.slots
        )
        return Space(*own, *self.noise.blocks)

    def values(self, theta: Any) -> list[Values]:
        """Each leaf's settings. `theta` may be a PyTensor vector."""
        values = [dict(known) for known in self._known]
        for slot in self.slots:
            vector = slot.setting in self.leaves[slot.leaf].per_input
            values[slot.leaf][slot.setting] = theta[slot.place if vector else slot.place.start]
        return list(values)

    def noise_variance(self, theta: Array) -> float:
        return float((theta[-1] if self.noise.prior else self.noise.known_sd) ** 2)

    def gradient(self, theta: Array, by_leaf: list[Values], by_noise_variance: float) -> Array:
        gradient = np.empty(self.size)
        for slot in self.slots:
            gradient[slot.place] = by_leaf[slot.leaf][slot.setting]
        if self.noise.prior is not None:
            gradient[-1] = by_noise_variance * 2 * theta[-1]
        return gradient

    def thetas(self, parameters: Parameters) -> Array:
        """(S, size). With nothing inferred, one empty row."""
        count = max(map(len, parameters.values()), default=1)
        parts = [parameters[slot.variable.name].reshape(count, -1) for slot in self.slots]
        if self.noise.prior is not None:
            parts.append(parameters["noise_sd"][:, None])
        return np.hstack([np.empty((count, 0)), *parts])

    def pymc(self) -> tuple[list[Values], Any]:
        """Declare the priors in the enclosing model. Return each leaf's settings, and σ."""
        import pymc as pm

        pieces = [np.empty(0)]
        for slot in self.slots:
            variable = slot.variable
            pm.modelcontext(None).add_coords(dict(variable.dims))
            families, settings = zip(
                *(prior.distribution(pm) for prior in slot.priors), strict=True
            )
            arguments = {
                key: np.reshape([each[key] for each in settings], variable.shape)
                for key in settings[0]
            }
            family = families[0] if slot.priors[0].proper else pm.HalfFlat
            pieces.append(
                family(variable.name, **arguments, dims=tuple(variable.dims) or None).ravel()
            )
        return self.values(pm.math.concatenate(pieces)), self.noise.pymc()


def _leaf_names(leaves: tuple[Leaf, ...]) -> Iterator[str]:
    """rbf, periodic, rbf2, …"""
    seen: Counter[str] = Counter()
    for leaf in leaves:
        name = type(leaf).__name__.lower()
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}{'_' * name[-1].isdigit()}{seen[name]}"
