"""What a term is: one summand of the linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

type Step = Callable[[Array, Array, Array, Array, int, Array], float]
"""`step(theta, gradient, x, settings, tile, eta)`, in the plain loops that numba compiles.

`theta` and `gradient` are the term's own part, and `eta` starts with the `TILE` rows of one tile.
Those of any later predictors follow. It returns 0.
"""


@struct
class Steps:
    """A term in compiled form, with the two arrays that its steps read."""

    forward: Step | None
    """Adds the term to `eta`."""
    backward: Step | None
    """`eta` now holds the log-likelihood's derivatives by η. Adds those by θ to `gradient`."""
    x: Array
    settings: Array = field(default_factory=lambda: np.empty(0))


class Term(ABC):
    """Built from a resolved model and its layout. Its blocks are in the order of its PyMC model."""

    @property
    def parameter(self) -> str | None:
        """That whose predictor it is part of. None is η."""
        return None

    @property
    def variables(self) -> tuple[Variable, ...]:
        return ()

    def blocks(self, data: Data) -> tuple[Block, ...]:
        """Its free parameters, with their priors."""
        return ()

    def size(self, data: Data) -> int:
        """Of its part of θ."""
        return sum(len(block.priors) for block in self.blocks(data))

    def derive(self, data: Data, free: Parameters) -> Parameters:
        """Any of `variables` that are functions of the free ones."""
        return {}

    @abstractmethod
    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        """Its expression in the enclosing model, where `family` has the family's parameters."""

    @abstractmethod
    def value(self, draws: Parameters, rows: Rows) -> Array:
        """It broadcasts to (draws, rows)."""

    @abstractmethod
    def steps(self, data: Data, rows: Rows) -> Steps:
        """For `rows`, which may be some of the data's, or a few that stand in for them all."""


def summed(
    terms: Sequence[Term], value: Callable[[Term], Any], start: Any = ()
) -> dict[str | None, Any]:
    """By parameter, with None for η."""
    found: dict[str | None, Any] = dict(start)
    for term in terms:
        own = value(term)
        found[term.parameter] = found[term.parameter] + own if term.parameter in found else own
    return found
