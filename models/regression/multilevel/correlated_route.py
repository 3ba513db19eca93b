"""Which way a regression with correlated noise is computed.

Under Gaussian priors the coefficients and effects are integrated out. Otherwise it is left to PyMC.
"""

from functools import cached_property

from posterity.core.errors import InputError
from posterity.core.posterior import ClosedForm
from posterity.core.solution import Solution
from posterity.models.regression.latent import Latent
from posterity.models.regression.multilevel.correlated import Correlated, KnownCorrelation
from posterity.models.regression.multilevel.integrated import Integrated
from posterity.models.regression.multilevel.marginal_density import MarginalDensity
from posterity.models.regression.multilevel.route import MOST_ELIMINATED, Multilevel
from posterity.models.regression.multilevel.system import System
from posterity.models.regression.noise.correlation import Correlation
from posterity.numerics.arrays import Parameters
from posterity.numerics.structs import struct
from posterity.problems.marginal import Marginal


@struct
class CorrelatedRoute(Multilevel):
    """`linear` has a known noise sd of 1."""

    noise: Correlation

    @cached_property
    def _system(self) -> System:
        return System(self.parts.latent or Latent((), {}), self.parts.data.rows)

    @cached_property
    def _model(self) -> Correlated | None:
        if (size := self._system.border_size) > MOST_ELIMINATED:
            raise InputError(
                f"Correlated noise takes up to {MOST_ELIMINATED:,} effects that are crossed with "
                f"the largest group, and there are {size:,}. Leave out a term, or correlation=."
            )
        plain = super()._integrated(MOST_ELIMINATED)
        return Correlated(plain.linear, plain.system, self.noise) if plain else None

    def _integrated(self, most: int) -> Correlated | None:
        return self._model

    @cached_property
    def _unknowns(self) -> int:
        return len(self.noise.blocks) + len(self._system.latent.inferred)

    def _marginal_density(self, model: Integrated) -> MarginalDensity:
        from posterity.models.regression.multilevel.correlated_density import CorrelatedDensity

        assert isinstance(model, Correlated)
        return CorrelatedDensity(model)

    def closed_form(self) -> ClosedForm | None:
        return KnownCorrelation(self._model) if self._model and not self._unknowns else None

    def marginal(self) -> Marginal | None:
        if (model := self._model) is None or not self._unknowns:
            return None
        variables = *model.latent.variables, *self.noise.variables
        density = self._marginal_density(model)
        return Marginal(density, variables, model.draw, suits_importance=True, suits_chains=True)

    def mode(self, priors: bool) -> Solution:
        if self._model is None:
            raise InputError(
                "With correlated noise, a mode needs Normal or flat priors on the coefficients. "
                "Use method 'auto', or 'ml' for a point."
            )
        return super().mode(priors)

    def _derive(self, free: Parameters) -> Parameters:
        return {**super()._derive(free), **self.noise.derive(free)}
