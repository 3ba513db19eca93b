"""A kernel and a noise level, bound to a design's columns and laid out as one vector θ."""

from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.densities.space import Block, Space
from posterity.kernels.base import Kernel, Values
from posterity.models.common.kernel_settings import Slot, columns_of, leaf_names, slots_of
from posterity.models.common.noise import Noise, as_given
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import ScalarPrior, Support


class Hyperparameters:
    """θ holds each leaf's inferred settings in order, then the noise if that is inferred."""

    def __init__(self, kernel: Kernel, noise: Noise, layout: Layout) -> None:
        self.kernel, self.leaves, self.terms = kernel, kernel.leaves, kernel.terms
        self.noise, self.columns = noise, [columns_of(leaf, layout) for leaf in self.leaves]
        self.names = list(leaf_names(self.leaves))
        self.slots: list[Slot] = []
        self.described: dict[str, object] = {}
        self._known: list[dict[str, Any]] = [{} for _ in self.leaves]
        start = 0
        for slot in slots_of(kernel, layout):
            self.described |= dict(zip(slot.variable.rows, slot.priors, strict=True))
            if isinstance(slot.priors[0], ScalarPrior):
                self.slots.append(
                    replace(slot, place=slice(start, start := start + len(slot.priors)))
                )
            else:
                value = getattr(self.leaves[slot.leaf], slot.setting)
                self._known[slot.leaf][slot.setting] = np.array(value)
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
    def plateaus(self) -> Array:
        """1 where the evidence levels off as that element of θ grows, and −1 as it shrinks."""
        sides = np.full(self.size, -1)
        for slot in self.slots:
            sides[slot.place] = {"lengthscale": 1, "alpha": 1, "period": 0}.get(slot.setting, -1)
        return sides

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

    def pymc_priors(self) -> Any:
        """A PyMC model of the priors alone."""
        import pymc as pm

        with pm.Model() as model:
            self.pymc()
        return model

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
