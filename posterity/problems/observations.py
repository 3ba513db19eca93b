"""What a problem observed, and what posterior draws say about it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from posterity.core.layout import Label
from posterity.core.posterior import Posterior
from posterity.distributions.censored import Censoring
from posterity.numerics.arrays import Array, Parameters

NO_REPLICATES = "This needs a posterior, and for your own PyMC model one not yet saved."


class Observations(ABC):
    """S is the number of draws, and N the number of observations."""

    @property
    def classes(self) -> tuple[Label, ...]:
        """A classifier's labels. Its observed values are positions among them."""
        return ()

    @property
    def weights(self) -> Array | None:
        return None

    @property
    def are_a_survey(self) -> bool:
        """Whether the `weights` are sampling weights, and not counts."""
        return False

    @property
    @abstractmethod
    def count(self) -> int: ...

    # For comparing fits

    @abstractmethod
    def values(self) -> Array:
        """Every observed number, in an order that two models of the same data share."""

    @abstractmethod
    def discrete(self, posterior: Posterior) -> Array:
        """Marks the `values` that have a probability and not a density, when they are seen."""

    def record(self, posterior: Posterior) -> Array:
        """The `values` as they are scored, above their sides as in `Forecast.record`."""
        values = self.values()
        return np.array([values, np.zeros(len(values))])

    def modelled_inputs(self) -> frozenset[tuple[str, bytes]]:
        """The input columns with their values, if the evidence covers them too."""
        return frozenset()

    @abstractmethod
    def left_out_terms(self, posterior: Posterior) -> Iterator[tuple[Array, Array]]:
        """For each block of rows, two (S, R) log-likelihoods: that removed, and that scored."""

    def expected(self, posterior: Posterior, most_rows: int) -> Array:
        """(S, K): the expected response at a few evenly spaced rows, where that is known."""
        return np.empty((posterior.size, 0))

    # For predictive checks

    @abstractmethod
    def columns(self) -> dict[str, Array]:
        """The values of each observed variable or column. One past a limit is put at the limit."""

    @property
    def row_censoring(self) -> Censoring | None:
        """The response's censoring, if it has any."""
        return None

    @abstractmethod
    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        """New values of the PyMC model's observed variables, under each draw."""

    def by_column(self, drawn: Parameters) -> dict[str, Array]:
        """Draws of the observed variables, as an (S, N) array for each of `columns`."""
        return {name: drawn[name].reshape(len(drawn[name]), -1) for name in self.columns()}

    @property
    @abstractmethod
    def replica_cost(self) -> float | None:
        """The work in one replicate, in rows of a linear regression. None if none can be drawn."""
