"""Gibbs steps that a model makes for itself."""

from abc import ABC, abstractmethod

from posterity.core.checks import Check
from posterity.numerics.arrays import Array, Parameters


class Sweeps(ABC):
    """Several Markov chains, which go on from where they stopped."""

    seconds_each: float
    """Roughly, for one sweep of one chain. It comes from sizes, so one seed gives one answer."""

    def checks(self) -> tuple[Check, ...]:
        """Of its own moves since it was last tuned or adapted."""
        return ()

    @abstractmethod
    def advance(self, draws: int, thin: int, tune: bool) -> Array:
        """Points (chains, draws, size), `thin` sweeps apart. With `tune` they are no fair draws."""

    @abstractmethod
    def adapt(self, by_chain: Array) -> None:
        """Fit the moves to these points. `advance` does so when it tunes."""

    @abstractmethod
    def slowest(self, points: Array) -> Array:
        """(chains, draws, Q): a few quantities that are likely to mix worst."""

    @abstractmethod
    def constrain(self, points: Array) -> Parameters:
        """The problem's variables at each row of `points`."""
