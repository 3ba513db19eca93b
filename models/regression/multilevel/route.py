"""Which way a regression with random terms is computed.

A Gaussian response under Gaussian priors has its coefficients and effects integrated out
(`gaussian`, `marginal`, `known_scales`). Any model can be sampled whole, in conditionally standard
coordinates (`conditional`). Point estimates are in `point`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from posterity.core.errors import InputError
from posterity.core.model import Solution
from posterity.core.posterior import ClosedForm
from posterity.densities.density import Density
from posterity.models.regression.density import Parts
from posterity.models.regression.linear import GaussianLinear
from posterity.models.regression.multilevel.cross_products import Arrangement
from posterity.models.regression.multilevel.gaussian import GaussianMultilevel
from posterity.models.regression.multilevel.known_scales import KnownScales
from posterity.models.regression.multilevel.marginal import MarginalDensity
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.random import Random
from posterity.problems.marginal import Marginal

_MOST_ELIMINATED = 2000  # beside the largest group. Each θ then takes about 50 ms
_MOST_FOR_A_POINT = 5000
_MOST_SCALES = 30  # differences take their square in evaluations
_CALL_CELLS = 300_000  # what Python's share of one evaluation is worth
_STEPS_PER_STEP = 2  # evaluations of the whole model that do the work of one without the effects


@dataclass(frozen=True, eq=False)
class Multilevel:
    parts: Parts
    random: Random
    linear: GaussianLinear | None

    @property
    def _rest_size(self) -> int:
        return Arrangement(self.random.scales).rest_size

    def _gaussian(self, most: int) -> GaussianMultilevel | None:
        linear = self.linear
        if linear and linear.prior.is_gaussian and type(self.parts.fixed) is Fixed:
            return GaussianMultilevel(linear, self.random) if self._rest_size <= most else None
        return None

    @cached_property
    def _unknowns(self) -> int:
        return len(self.parts.family.blocks) + len(self.random.scales.inferred)

    def closed_form(self) -> ClosedForm | None:
        model = self._gaussian(_MOST_FOR_A_POINT)
        return KnownScales(model) if model and not self._unknowns else None

    def marginal(self) -> Marginal | None:
        model = self._gaussian(_MOST_ELIMINATED)
        if model is None or not 0 < self._unknowns <= _MOST_SCALES:
            return None
        density, data = MarginalDensity(model), self.parts.data
        cells = data.count * sum(8 * len(term.columns) for term in data.layout.random) + data.x.size
        cost, whole = model.elimination.cost, _STEPS_PER_STEP * cells
        variables = *self.random.scales.variables, *self.parts.family.variables
        weighs = cost < _CALL_CELLS + whole
        chains = density.is_curved or _CALL_CELLS + (2 * density.size + 1) * cost < whole
        return Marginal(density, variables, model.draw, weighs, chains)

    def density(self, definition: Callable[[], Any]) -> Density:
        from posterity.models.regression.multilevel.conditional import conditional_density

        return conditional_density(self.parts, self.random, definition)

    def mode(self, priors: bool) -> Solution:
        """Without `priors`, those of the coefficients must be flat."""
        from posterity.models.regression.multilevel import conditional, point

        if self._rest_size > _MOST_FOR_A_POINT:
            raise InputError(
                f"A point estimate takes up to {_MOST_FOR_A_POINT:,} effects beside those of the "
                f"largest group, and there are {self._rest_size:,}. Use method 'nuts'."
            )
        scales = self.random.scales
        likelihood: point.Integrated
        if model := self._gaussian(_MOST_FOR_A_POINT):
            density = MarginalDensity(model)
            likelihood, space, start = point.Profiled(model), density.space, density.guesses()[0]
        else:
            joint, start = conditional.joint_of(self.parts, self.random)
            likelihood, space = point.ByLaplace(joint), joint.space
        centrings = point.centrings(scales, self.parts.data)
        search = point.Search(likelihood, space, scales, start, priors, centrings)
        return search.solution(self.parts.derive)
