"""A mixture's tuned density."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Density, Symmetry
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.mixture.compiled import log_density
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.vectorised import tiled

_CLEAR_LEAD = 12.0  # nats: room for the estimate's own error


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureDensity(TunedDensity):
    prior: MixturePrior
    likelihood_with: Callable[[bool], Likelihood]
    """The likelihood with or without the Jacobian, part of which is in the compiled code."""
    symmetry: Symmetry | None
    count: int
    starts_disagree: bool
    lead: Callable[[], float]
    """Roughly, the log ratio of the best mode's mass to the mass with one component empty."""

    @cached_property
    def geometry(self) -> Geometry:
        return replace(super().geometry, starts_disagree=self.starts_disagree)

    def constrain(self, points: Array) -> Parameters:
        return self.prior.coordinates.parameters(points)

    def log_prior(self, points: Array) -> Array:
        """The compiled likelihood includes most of the prior, so it is run on no rows."""
        empty = mixture_density(self.prior, np.empty((0, self.prior.coordinates.width)))
        return (empty if self.jacobian else empty.without_jacobian()).values(points)

    def proposal_checks(self, draws: Parameters) -> tuple[Check, ...]:
        """A component that may be empty has only its prior, which is far wider than any mode."""
        at, weights = self.prior.coordinates, draws["weights"]
        if at.components == 1:
            return ()
        rows = self.count * (weights.mean(axis=0) - 3 * weights.std(axis=0)).min()
        advice = "A component may be almost empty, where the proposal cannot follow. Use 'smc'."
        return (
            Check.at_least("fewest rows in a component", rows, at.width + 4, advice),
            Check.at_least("lead over one component fewer", self.lead(), _CLEAR_LEAD, advice),
        )

    def without_jacobian(self) -> Density:
        return replace(self, jacobian=False, likelihood=self.likelihood_with(False))


def mixture_density(
    prior: MixturePrior,
    x: Array,
    *,
    responsibilities: Array | None = None,
    starts: tuple[DensePreconditioner, ...] = (),
    symmetry: Symmetry | None = None,
    definition: Callable[[], Any] = lambda: None,
    lead: Callable[[], float] = lambda: math.inf,
    starts_disagree: bool = False,
) -> MixtureDensity:
    """With `responsibilities` (K, N), it is the function that an M step maximises."""
    tiles, given = tiled(x), np.empty(0) if responsibilities is None else responsibilities.ravel()

    def likelihood(jacobian: bool) -> Likelihood:
        cost = x.size * prior.coordinates.components * 4
        return Likelihood(
            cost,
            lambda: CompiledLikelihood(log_density, tiles, given, prior.settings(len(x), jacobian)),
        )

    return MixtureDensity(
        prior.space,
        likelihood(True),
        lambda _: list(starts),
        lambda _: {},
        definition,
        normalised=True,
        prior=prior,
        likelihood_with=likelihood,
        symmetry=symmetry,
        count=len(x),
        lead=lead,
        starts_disagree=starts_disagree,
    )
