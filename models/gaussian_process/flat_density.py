"""Maximum evidence, where a lengthscale may be infinite and an amplitude may be zero.

On a log scale those limits lie infinitely far away, and a search never arrives. The evidence is a
smooth function of 1/lengthscale² and of amplitude², so with θ = unit·|sinh u|^power each limit is
an ordinary point, u = 0. Away from it, u is a log scale still.
"""

from dataclasses import KW_ONLY

import numpy as np

from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Block, Space
from posterity.densities.tuned import Likelihood, TunedDensity
from posterity.models.gaussian_process.hyperparameters import Hyperparameters
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import Flat

_POWERS = {"lengthscale": -1, "alpha": -2}
_AT_FIRST_START = 30.0  # sinh u
_NEAREST = 1e-8  # its square is below rounding, and θ stays finite
_FARTHEST = 100.0  # along a constant input, nothing else would stop the search


@struct
class FlatDensity(TunedDensity):
    """The density under flat priors. Its optimiser gets coordinates that reach 0 and ∞."""

    _: KW_ONLY
    hyper: Hyperparameters

    def without_jacobian(self) -> Density:
        # The noise starts too far out to arrive: at zero, only the jitter would be left.
        powers, reach = np.ones(self.size), np.full(self.size, _NEAREST**-2)
        for slot in self.hyper.slots:
            powers[slot.place], reach[slot.place] = _POWERS.get(slot.setting, 1), _AT_FIRST_START
        units = np.exp(self.starts(np.random.default_rng(0))[0].shift) / reach**powers

        def thetas(points: Array) -> Array:
            return np.asarray(
                units * np.sinh(np.clip(np.abs(points), _NEAREST, _FARTHEST)) ** powers
            )

        def value_and_gradient(point: Array) -> tuple[float, Array]:
            value, by_log = on_logs.value_and_gradient(np.log(thetas(point)))
            tanh = np.copysign(np.maximum(np.abs(np.tanh(point)), _NEAREST), point)
            return value, by_log * powers / tanh

        def starts(rng: np.random.Generator) -> list[DensePreconditioner]:
            return [
                DensePreconditioner(np.arcsinh((np.exp(f.shift) / units) ** (1 / powers)), f.axes)
                for f in self.starts(rng)
            ]

        def derive(free: Parameters) -> Parameters:
            points = np.column_stack(list(free.values()))
            return self.constrain(np.log(thetas(points)))

        on_logs = super().without_jacobian()
        space = Space(
            *(Block(b.name, [Flat()] * len(b.priors), b.shape) for b in self.space.blocks)
        )
        likelihood = Likelihood(
            self.likelihood.cost, None, value_and_gradient, coarseness=self.likelihood.coarseness
        )
        return TunedDensity(space, likelihood, starts, derive, None, False, jacobian=False)
