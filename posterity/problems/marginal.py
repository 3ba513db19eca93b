"""A posterior over a few parameters, given which the others can be drawn exactly."""

from collections.abc import Callable

import numpy as np

from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct


@struct
class Marginal:
    """Such as the sds of a Gaussian multilevel model. Its integral is the model's evidence."""

    density: Density
    variables: tuple[Variable, ...]
    draw: Callable[[Parameters, int, Array, np.random.Generator], Parameters]
    """Draws the other variables, given so many draws of these. Effects only at these positions."""
    suits_importance: bool
    """Whether importance sampling on it is quicker than NUTS on the whole model."""
    suits_chains: bool
    """Whether NUTS is quicker on it than on the whole model."""
    has_arms: bool = False
    """Whether a process with an effect for most rows and the noise can take each other's place."""
    cost: float = 0.0
    """Of one value, in multiplications."""
