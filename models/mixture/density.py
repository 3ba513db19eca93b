"""A mixture's tuned density."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property

import numpy as np

from posterity.core.checks import Check
from posterity.densities.density import Symmetry
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.mixture.compiled import log_density
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import tiled

_CLEAR_LEAD = 12.0  # nats: room for the estimate's own error


@struct
class MixtureDensity(TunedDensity):
    _: KW_ONLY
    prior: MixturePrior
    x: Array
    symmetry: Symmetry | None = None
    starts_disagree: bool = False
    lead: Callable[[], float] = lambda: np.inf
    """Roughly, the log ratio of the best mode's mass to the mass with one component empty."""

    @cached_property
    def geometry(self) -> Geometry:
        return replace(super().geometry, starts_disagree=self.starts_disagree)

    def constrain(self, points: Array) -> Parameters:
        return self.prior.coordinates.parameters(points)

    def log_prior(self, points: Array) -> Array:
        """The compiled likelihood includes most of the prior, so it is run on no rows."""
        empty = mixture_density(self.prior, self.x[:0])
        return (empty if self.jacobian else empty.without_jacobian()).values(points)

    def proposal_checks(self, draws: Parameters) -> tuple[Check, ...]:
        """A component that may be empty has only its prior, which is far wider than any mode."""
        at, weights = self.prior.coordinates, draws["weights"]
        if at.components == 1:
            return ()
        rows = len(self.x) * (weights.mean(axis=0) - 3 * weights.std(axis=0)).min()
        advice = "A component may be almost empty, where the proposal cannot follow. Use 'smc'."
        return (
            Check.at_least("fewest rows in a component", rows, at.width + 4, advice),
            Check.at_least("lead over one component fewer", self.lead(), _CLEAR_LEAD, advice),
        )


def mixture_density(
    prior: MixturePrior,
    x: Array,
    responsibilities: Array | None = None,
    starts: Sequence[DensePreconditioner] = (),
) -> MixtureDensity:
    """With `responsibilities` (K, N), it is the function that an M step maximises."""
    tiles, given = tiled(x), np.empty(0) if responsibilities is None else responsibilities.ravel()

    def likelihood(jacobian: bool) -> Likelihood:
        return Likelihood(
            x.size * prior.coordinates.components * 4,
            lambda: CompiledLikelihood(log_density, tiles, given, prior.settings(len(x), jacobian)),
        )

    both = replace(likelihood(True), for_points=likelihood(False))
    return MixtureDensity(
        prior.space, both, lambda _: list(starts), lambda _: {}, None, True, prior=prior, x=x
    )
