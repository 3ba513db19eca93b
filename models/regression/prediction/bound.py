"""The part of a bound regression that predicts."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from posterity.core.posterior import Posterior
from posterity.core.predictive import (
    Forecaster,
    NormalPredictive,
    OneStepAhead,
    Predictive,
    rows_per_block,
)
from posterity.core.rows import Rows
from posterity.distributions.censored import Censoring
from posterity.distributions.survival import Times
from posterity.models.common.linear_predictor import BoundLinearPredictor
from posterity.models.regression.families.parts.censoring import as_recorded, censoring_of
from posterity.models.regression.family import Family
from posterity.models.regression.family_parameters import FamilyParameters
from posterity.models.regression.prediction.population import population_mean, without_levels
from posterity.models.regression.term import Term, summed
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import Link

if TYPE_CHECKING:
    from posterity.models.regression.by_class import ByClass
    from posterity.models.regression.latent import Latent
    from posterity.models.regression.terms.class_fixed import ClassFixed
    from posterity.models.regression.terms.effects import Effects

_NEW_LEVEL_DRAWS, _MANY_DRAWS = 2000, 500


class RegressionPrediction(BoundLinearPredictor):
    """η is the sum of the `_terms` and of any effects. `BoundRegression` supplies these parts."""

    @property
    @abstractmethod
    def _family(self) -> Family: ...

    @property
    @abstractmethod
    def _parameters(self) -> FamilyParameters: ...

    @property
    @abstractmethod
    def _by_class(self) -> "ByClass | None": ...

    @property
    @abstractmethod
    def _latent(self) -> "Latent | None": ...

    @property
    @abstractmethod
    def _terms(self) -> tuple[Fixed, *tuple[Term, ...]]: ...

    @property
    def _every_term(self) -> Sequence[Term]:
        return *self._terms, *(self._latent.effects if self._latent else ())

    def eta(self, parameters: Parameters, rows: Rows, of: str | None = None) -> Array:
        """(S, R): the linear predictor, or that `of` a parameter with a formula."""
        terms = [t for t in self._every_term if t.parameter == of]
        eta = np.asarray(summed(terms, lambda term: term.value(parameters, rows))[of])
        return self._by_class.to_reported(eta) if self._by_class else eta

    def _arguments(self, parameters: Parameters, rows: Rows) -> tuple[Array, Parameters]:
        """η, and the family's parameters at each row."""
        own, supports = self._parameters, self._family.supports
        etas = summed(self._every_term, lambda term: term.value(parameters, rows))
        values = {name: supports[name].constrain(etas[name]) for name in own.formulas}
        values |= {name: each[None] for name, each in own.at_rows(rows).items()}
        return etas[None], own.at_precision({**own.values(parameters), **values}, rows.precisions)

    def predictive(self, parameters: Parameters, rows: Rows) -> Predictive:
        eta, own = self._arguments(parameters, rows)
        return as_recorded(self._family, eta, own, self.layout, rows)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        """A single point is repeated, so that new levels are still averaged over."""
        if self._by_class and self._by_class.is_softmax and not self._latent:
            return cast("ClassFixed", self._terms[0]).forecaster(posterior.draws)
        if posterior.size > 1 or self._latent is None:
            return super().forecaster(posterior)
        return lambda rows: self.predictive(self._repeated(posterior.draws, rows), rows)

    def _repeated(self, point: Parameters, rows: Rows, but: Sequence[int] = ()) -> Parameters:
        """Copies of one draw, if a term's fitted effects do not determine all these rows."""
        terms = (t for t in (self._latent.terms if self._latent else ()) if t.place not in but)
        each = ((term, rows.random[term.place]) for term in terms)
        if not any((term.is_unseen(own) | (own.codes < 0)).any() for term, own in each):
            return point
        return {k: np.broadcast_to(v, (_NEW_LEVEL_DRAWS, *v.shape[1:])) for k, v in point.items()}

    @property
    def mean_link(self) -> Link | None:
        return self._family.mean_link

    def _over_levels(
        self, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> tuple[Parameters, list["Effects"]]:
        """Enough draws for any other new levels, and the effects of the `integrated` terms."""
        is_point = len(parameters["coef"]) == 1
        draws = self._repeated(parameters, rows, integrated) if is_point else parameters
        return draws, [self._latent.effects[t] for t in integrated] if self._latent else []

    def population_mean(
        self, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> Array:
        draws, averaged = self._over_levels(parameters, rows, integrated)
        arguments = partial(self._arguments, draws)
        found = population_mean(self._family, self.layout, draws, arguments, rows, averaged)
        return found.mean(axis=0, keepdims=True) if len(parameters["coef"]) == 1 else found

    def population_normals(
        self, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> NormalPredictive | None:
        draws, averaged = self._over_levels(parameters, rows, integrated)
        typical, variances = without_levels(draws, rows, averaged)
        if (normals := self.predictive(draws, typical).normals) is None or any(variances):
            return None
        return NormalPredictive(normals.mean, normals.noise_variance, variances.get(None, 0.0))

    @property
    def times(self) -> Times | None:
        is_other = self.layout.series or "hurdle" in self._parameters.settings
        return None if is_other else self._family.times

    def survival_curve(
        self, parameters: Parameters, rows: Rows, shares: Array, integrated: Sequence[int]
    ) -> Callable[[Array], Array]:
        from posterity.models.regression.prediction.survival import survival_curve

        draws, averaged = self._over_levels(parameters, rows, integrated)
        is_point = len(parameters["coef"]) == 1
        own = draws, partial(self._arguments, draws), rows, shares, averaged
        curve = survival_curve(self._family, self.data, *own)
        return (lambda time: curve(time).mean(keepdims=True)) if is_point else curve

    @property
    def rough_terms(self) -> Sequence[int]:
        return [t.place for t in self._latent.terms if not t.has_slope] if self._latent else ()

    @property
    def kernel_points(self) -> int:
        terms = self._latent.terms if self._latent else ()
        return sum(t.count for t in terms if t.has_slope and t.interpolates)

    def without_own_effects(
        self, parameters: Parameters, positions: Array, thorough: bool
    ) -> Predictive | None:
        if (latent := self._latent) is None:
            return None
        from posterity.models.regression.prediction.own_effects import without_own_effects

        arguments = partial(self._arguments, parameters)
        return without_own_effects(
            self._family, latent, self.data, parameters, arguments, positions, thorough
        )

    def one_step_ahead(self, point: Parameters) -> OneStepAhead | None:
        if (latent := self._latent) is None:
            return None
        from posterity.models.regression.prediction.filtering import one_step_ahead

        arguments = partial(self._arguments, point)
        return one_step_ahead(self._family, latent, self.data, point, arguments)

    def rows_per_block(self, draws: int) -> int:
        return rows_per_block(_NEW_LEVEL_DRAWS if draws == 1 and self.layout.random else draws)

    def rows_per_forecast(self, draws: int) -> int:
        """A search for quantiles has a fixed cost in each block. Classes need no search."""
        searches = draws > _MANY_DRAWS and self.model.inputs.response != "label"
        return self.rows_per_block(draws // 4 if searches else draws)

    def censoring(self, rows: Rows) -> Censoring | None:
        return censoring_of(self._family, rows)

    def trials(self, rows: Rows) -> Array | None:
        given = rows.named.get("trials", self._family.known.get("trials"))
        return None if given is None else np.full(len(rows), given)

    def exposures(self, rows: Rows) -> Array | None:
        is_count = "zero_inflation" in self._family.supports
        return np.exp(rows.offset) if is_count and rows.extras else None
