"""The observed variables of a user's own PyMC model, live or loaded from a file."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.datasets import LARGEST_DEFAULT_LOG_LIKELIHOOD, OnDemand, labelled, sampled
from posterity.problems.observations import NO_REPLICATES, Observations

NO_GRAPH = "A saved fit has no PyMC graph. Pass fit.idata and your model to PyMC."


class _NamedObservations(Observations):
    """Each value of each observed variable is one observation."""

    @abstractmethod
    def _observed(self) -> Parameters: ...

    @abstractmethod
    def _log_likelihood(self, draws: Parameters) -> Parameters: ...

    @property
    def count(self) -> int:
        return sum(values.size for values in self._observed().values())

    def values(self) -> Array:
        if not (observed := self._observed()):
            raise InputError("A fit of a PyMC model needs its observations to be compared.")
        return np.concatenate([values.ravel() for values in observed.values()])

    def discrete(self, posterior: Posterior) -> Array:
        # PyMC casts observations to their variable's type, so this holds for a loaded fit too.
        parts = self._observed().values()
        return np.concatenate([np.full(part.size, part.dtype.kind in "biu") for part in parts])

    def left_out_terms(self, posterior: Posterior) -> tuple[Array, Array]:
        parts = self._log_likelihood(posterior.draws).values()
        each = np.hstack([part.reshape(posterior.size, -1) for part in parts])
        return each, each


class PyMCObservations(_NamedObservations):
    def __init__(self, model: Any) -> None:
        from posterity.densities.pymc.observed import Observed

        self._model, self._graphs = model, Observed(model)

    def _observed(self) -> Parameters:
        from pymc.backends.arviz import find_observations

        return {name: np.array(values) for name, values in find_observations(self._model).items()}

    def _log_likelihood(self, draws: Parameters) -> Parameters:
        if not self._model.observed_RVs:
            raise InputError("This PyMC model observes nothing, so there are no rows to leave out.")
        return self._graphs.log_likelihood(draws)

    def datasets(
        self, posterior: Posterior, seed: int, log_likelihood: bool | None, predictive: bool
    ) -> dict[str, Any]:
        import xarray as xr

        if not self._model.observed_RVs:
            return {}
        groups = {"observed_data": xr.Dataset(*labelled(self._model, self._observed(), 0))}
        if unasked := log_likelihood is None:
            cells = posterior.size * self.count
            log_likelihood = posterior.size > 1 and cells <= LARGEST_DEFAULT_LOG_LIKELIHOOD
        if log_likelihood:
            pointwise = (
                self._on_demand(posterior) if unasked else self._log_likelihood(posterior.draws)
            )
            groups["log_likelihood"] = sampled(posterior, *labelled(self._model, pointwise, 1))
        if predictive:
            replicates = self.replicate(posterior.draws, seed)
            groups["posterior_predictive"] = sampled(
                posterior, *labelled(self._model, replicates, 1)
            )
        return groups

    def _on_demand(self, posterior: Posterior) -> dict[str, OnDemand]:
        """One draw shows the shapes, which differ from the data's for a multivariate likelihood."""
        whole = cache(lambda: self._log_likelihood(posterior.draws))

        def part(name: str) -> Array:
            return whole()[name]

        return {
            name: OnDemand((posterior.size, *one.shape[1:]), partial(part, name))
            for name, one in self._log_likelihood(posterior.thinned(1).draws).items()
        }

    def own_means(self, posterior: Posterior) -> Any:
        self.columns()  # it refuses a model that observes nothing
        means = sampled(posterior, *labelled(self._model, self._graphs.means(posterior.draws), 1))
        return means.rename({name: f"{name}_mean" for name in means.data_vars})

    def columns(self) -> dict[str, Array]:
        if not (observed := self._observed()):
            raise InputError("This PyMC model observes nothing, so there is nothing to check.")
        return {name: values.ravel() for name, values in observed.items()}

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        return self._graphs.replicate(draws, seed)

    @property
    def replica_cost(self) -> float:
        return self.count


@dataclass(frozen=True, eq=False)
class SavedObservations(_NamedObservations):
    """A file holds no graph, so these are only what its ArviZ `groups` kept."""

    groups: Mapping[str, Any]

    def _arrays(self, group: str) -> Parameters:
        return {name: part.to_numpy() for name, part in self.groups.get(group, {}).items()}

    def _observed(self) -> Parameters:
        return self._arrays("observed_data")

    def _log_likelihood(self, draws: Parameters) -> Parameters:
        if "log_likelihood" not in self.groups:
            raise InputError(NO_GRAPH)
        return self._arrays("log_likelihood")

    def datasets(
        self, posterior: Posterior, seed: int, log_likelihood: bool | None, predictive: bool
    ) -> dict[str, Any]:
        if predictive or (log_likelihood and "log_likelihood" not in self.groups):
            raise InputError(NO_GRAPH)
        unwanted = "log_likelihood" if log_likelihood is False else None
        return {name: group for name, group in self.groups.items() if name != unwanted}

    def own_means(self, posterior: Posterior) -> Any:
        raise InputError(NO_GRAPH)

    def columns(self) -> dict[str, Array]:
        raise InputError(NO_REPLICATES)

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        raise InputError(NO_REPLICATES)

    @property
    def replica_cost(self) -> None:
        return None
