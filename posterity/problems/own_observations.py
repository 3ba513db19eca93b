"""The observed variables of a user's own PyMC model, live or loaded from a file."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.problems.observations import NO_REPLICATES, Observations

NO_GRAPH = "A saved fit has no PyMC graph. Pass fit.idata and your model to PyMC."


class _NamedObservations(Observations):
    """Each value of each observed variable is one observation."""

    @abstractmethod
    def observed(self) -> Parameters: ...

    @abstractmethod
    def log_likelihood(self, draws: Parameters) -> Parameters: ...

    @property
    def count(self) -> int:
        return sum(values.size for values in self.observed().values())

    def values(self) -> Array:
        if not (observed := self.observed()):
            raise InputError("A fit of a PyMC model needs its observations to be compared.")
        return np.concatenate([values.ravel() for values in observed.values()])

    def discrete(self, posterior: Posterior) -> Array:
        # PyMC casts observations to their variable's type, so this holds for a loaded fit too.
        parts = self.observed().values()
        return np.concatenate([np.full(part.size, part.dtype.kind in "biu") for part in parts])

    def left_out_terms(self, posterior: Posterior) -> Iterator[tuple[Array, Array]]:
        for part in self.log_likelihood(posterior.draws).values():
            yield (each := part.reshape(posterior.size, -1)), each


class PyMCObservations(_NamedObservations):
    def __init__(
        self, model: Any, log_likelihood: Callable[[Parameters], Parameters] | None = None
    ) -> None:
        """`log_likelihood` is given where discrete variables are summed out of it."""
        from posterity.densities.pymc.observed import Observed

        self.model, self.graphs = model, Observed(model)
        self._log_likelihood = log_likelihood or self.graphs.log_likelihood

    def observed(self) -> Parameters:
        from posterity.densities.pymc.internals import find_observations

        return {name: np.array(values) for name, values in find_observations(self.model).items()}

    def log_likelihood(self, draws: Parameters) -> Parameters:
        if not self.model.observed_RVs:
            raise InputError("This PyMC model observes nothing, so there are no rows to leave out.")
        return self._log_likelihood(draws)

    def columns(self) -> dict[str, Array]:
        if not (observed := self.observed()):
            raise InputError("This PyMC model observes nothing, so there is nothing to check.")
        return {name: values.ravel() for name, values in observed.items()}

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        return self.graphs.replicate(draws, seed)

    @property
    def replica_cost(self) -> float:
        return self.count


@struct
class SavedObservations(_NamedObservations):
    """A file holds no graph, so these are only what its ArviZ `groups` kept."""

    groups: Mapping[str, Any]

    def _arrays(self, group: str) -> Parameters:
        return {name: part.to_numpy() for name, part in self.groups.get(group, {}).items()}

    def observed(self) -> Parameters:
        return self._arrays("observed_data")

    def log_likelihood(self, draws: Parameters) -> Parameters:
        if "log_likelihood" not in self.groups:
            raise InputError(NO_GRAPH)
        return self._arrays("log_likelihood")

    def columns(self) -> dict[str, Array]:
        raise InputError(NO_REPLICATES)

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        raise InputError(NO_REPLICATES)

    @property
    def replica_cost(self) -> None:
        return None
