"""Which component each row came from: what a model offers to `gibbs` and `smc`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from posterity.numerics.arrays import Array


class Particles(ABC):
    """Assignments of the rows seen so far, with the parameters integrated out.

    The model may integrate only approximately. `draw` then gives the ratios that make it exact.
    """

    @abstractmethod
    def add_row(self) -> Array:
        """Assign the next row in each particle, and return its log density given the others."""

    @abstractmethod
    def move(self) -> None:
        """One reversible Markov step for each particle: splits, merges, jumps and Gibbs sweeps."""

    @abstractmethod
    def take(self, positions: Array) -> Self:
        """Copies of these particles."""

    @abstractmethod
    def restore(self, marked: Array, earlier: Self) -> None:
        """Put the marked particles back as they are in a copy."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """For each particle, a point of the density given its assignment, and its log weight."""


class Sampler(Protocol):
    def draw(self, count: int, rng: np.random.Generator) -> Array: ...

    def log_density(self, points: Array) -> Array: ...


class Assignments(ABC):
    @property
    @abstractmethod
    def rows(self) -> int: ...

    @property
    @abstractmethod
    def seconds_each(self) -> float:
        """Roughly what one particle's `move` takes. It is estimated from sizes, not timed."""

    @property
    @abstractmethod
    def nearly_exact(self) -> bool:
        """Whether the weights of its draws can be expected to be even."""

    @abstractmethod
    def particles(self, count: int, rng: np.random.Generator) -> Particles:
        """Particles that have seen no rows yet. They will see them in a random order."""

    @abstractmethod
    def share_solutions(self, states: Sequence[Particles], reheated: bool) -> None:
        """Let the later moves of each propose the solutions that any of them is in.

        If `reheated`, they are those that copies reach when melted and slowly cooled.
        """

    @abstractmethod
    def proposal(self, states: Sequence[Particles]) -> Sampler | None:
        """The average of the posteriors given these assignments. None if it is too costly."""
