"""A posterior over some parameters, with the others held at a point."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density
from posterity.numerics.arrays import Array, Parameters

type Sampler = Callable[[int, np.random.Generator], Parameters]


@dataclass(frozen=True, eq=False)
class Conditional:
    """Such as a network's last layer, given its trained hidden layers."""

    posterior: Density | Sampler
    """A sampler, where the free part is Gaussian and there is nothing to approximate."""
    completed: Callable[[Parameters], Parameters]
    """From draws of the free part to draws of every variable of the model."""
    compare: Callable[[Parameters, Parameters], Check]
    """Whether the first completed draws predict as the second do."""
    checks: tuple[Check, ...]
    records: Mapping[str, Array]
