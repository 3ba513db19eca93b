"""Which way a regression with Gaussian terms is computed.

A Gaussian response under Gaussian priors has its coefficients and effects integrated out
(`integrated`, `marginal_density`, `known_scales`). Any model can be sampled whole, in conditionally
standard coordinates (`conditional`). Point estimates are in `point`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import ClosedForm
from posterity.core.solution import Solution
from posterity.densities.density import Density
from posterity.models.regression.families.parts.linear import GaussianLinear
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.multilevel.integrated import Integrated
from posterity.models.regression.multilevel.marginal_density import MarginalDensity
from posterity.models.regression.multilevel.scan import scanned
from posterity.models.regression.multilevel.system import System
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Parameters
from posterity.numerics.structs import struct
from posterity.problems.marginal import Marginal

MOST_ELIMINATED = 2000  # in the dense border. Each θ then takes about 50 ms
_MOST_FOR_A_POINT = 5000
_MOST_IN_CHAINS = 30_000  # chains hold every draw of every effect
_MOST_SCALES = 30  # differences take their square in evaluations
_CALL_CELLS = 300_000  # what Python's share of one evaluation is worth
_PER_COEFFICIENT = 20
_STEPS_PER_STEP = 2  # evaluations of the whole model that do the work of one without the effects


@struct
class Multilevel:
    parts: Parts
    linear: GaussianLinear | None

    @cached_property
    def _system(self) -> System:
        parts = self.parts
        assert parts.latent is not None
        return System(parts.latent, parts.data.rows, parts.predictors)

    def _integrated(self, most: int) -> Integrated | None:
        linear = self.linear
        if linear and linear.prior.is_gaussian and type(self.parts.fixed) is Fixed:
            return Integrated(linear, self._system) if self._system.border_size <= most else None
        return None

    @cached_property
    def _unknowns(self) -> int:
        return len(self.parts.family.parameters.blocks) + len(self._system.latent.inferred)

    def closed_form(self) -> ClosedForm | None:
        if self._unknowns or (model := self._integrated(_MOST_FOR_A_POINT)) is None:
            return None
        from posterity.models.regression.multilevel.known_scales import KnownScales

        return KnownScales(model)

    def marginal(self) -> Marginal | None:
        model = self._integrated(MOST_ELIMINATED)
        if model is None or not 0 < self._unknowns <= _MOST_SCALES:
            return None
        density, data = MarginalDensity(model), self.parts.data
        cells = data.count * sum(8 * len(term.columns) for term in data.layout.random) + data.x.size
        cost, whole = model.cost, _STEPS_PER_STEP * cells
        variables = *model.latent.variables, *self.parts.family.parameters.variables
        weighs = cost < _CALL_CELLS + whole or model.latent.count > _MOST_IN_CHAINS
        chains = density.is_curved or _CALL_CELLS + (2 * density.size + 1) * cost < whole
        has_arms = any(
            2 * term.count > data.count for term in model.latent.terms if not term.spec.is_group
        )
        weighs |= has_arms and not density.geometry.slow_values  # particles would be next
        cost += _PER_COEFFICIENT * self._system.coefficient_count  # gp() inverts a dense matrix
        return Marginal(density, variables, model.draw, weighs, chains, has_arms, cost)

    def _marginal_density(self, model: Integrated) -> MarginalDensity:
        return MarginalDensity(model)

    def density(self) -> Density:
        from posterity.models.regression.multilevel.conditional import conditional_density

        return conditional_density(self.parts, self._system)

    def mode(self, priors: bool) -> Solution:
        """Without `priors`, those of the coefficients must be flat."""
        from posterity.models.regression.multilevel import penalised, point
        from posterity.models.regression.multilevel.conditional import conditional_density

        parts, system = self.parts, self._system
        if system.border_size > _MOST_FOR_A_POINT:
            raise InputError(
                f"A point estimate takes up to {_MOST_FOR_A_POINT:,} effects that are crossed with "
                f"the largest group, and there are {system.border_size:,}. Use method 'auto'."
            )
        likelihood: point.Likelihood
        if model := self._integrated(_MOST_FOR_A_POINT):
            density = self._marginal_density(model)
            likelihood, space, start = point.Profiled(model), density.space, density.guesses()[0]
        else:
            joint, start = penalised.Joint.of(parts, system)
            if scanned(system.latent, groups=False):  # there may be a valley to cross
                whole = conditional_density(parts, system)
                start = replace(start, shift=whole.placed(np.zeros((1, whole.size)))[0][0])
            likelihood, space = point.ByLaplace(joint), parts.space
        search = point.Search(likelihood, space, system, parts.data, start, priors)
        return search.solution(self._derive)

    def _derive(self, free: Parameters) -> Parameters:
        return self.parts.derive(free)
