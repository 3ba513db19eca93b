"""Regression: y ~ family(η), where η is a sum of terms."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout, WeightsAre
from posterity.core.model import Solution
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Forecaster, Predictive, rows_per_block
from posterity.core.rows import Rows
from posterity.core.spec import probability
from posterity.core.variables import Variable, coordinates
from posterity.core.weights import is_survey
from posterity.densities.density import Density
from posterity.distributions.censored import Censoring
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import refuse_unresolvable
from posterity.models.common.linear_predictor import LinearPredictor
from posterity.models.common.notes import binary_response
from posterity.models.regression import separation, term_settings, weighting
from posterity.models.regression.defaults import Defaults
from posterity.models.regression.density import Parts
from posterity.models.regression.dispersion import HasFixedDispersion, dispersion_notes
from posterity.models.regression.families.gaussian import Gaussian
from posterity.models.regression.family import Family, named
from posterity.models.regression.linear import GaussianLinear, HasGaussianNoise
from posterity.models.regression.perfect_fit import refuse_perfect_fit
from posterity.models.regression.population import population_mean
from posterity.models.regression.predictor import Predictor
from posterity.models.regression.term import Term
from posterity.models.regression.term_kinds import calls, may_be_random
from posterity.models.regression.term_settings import OneOrEach, Sd
from posterity.models.regression.terms.fixed import ConjugateFixed, Fixed
from posterity.models.regression.terms.offset import Offset
from posterity.models.regression.terms.parameter import ParameterFixed
from posterity.models.regression.terms.scaled import ScaledFixed
from posterity.notes.ends import End
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import Link
from posterity.priors import LKJ, InverseGamma, MultivariateNormal, NormalInverseGamma
from posterity.priors.base import Prior, ScalarPrior, Support
from posterity.problems.marginal import Marginal
from posterity.problems.offers import Fitted, offered

if TYPE_CHECKING:
    from posterity.models.regression.latent import Latent
    from posterity.models.regression.multilevel.route import Multilevel

_NEW_LEVEL_DRAWS, _MANY_DRAWS = 2000, 500


@dataclass(frozen=True)
class FamilyRegression(LinearPredictor):
    """All that `Regression` and its presets do. They differ only in how they hold the family."""

    _: KW_ONLY
    weights_are: WeightsAre | None = None
    group_sd: OneOrEach[Sd] = None
    group_corr: OneOrEach[LKJ] = None
    smooth_sd: OneOrEach[Sd] = None
    term_priors: Mapping[str, Any] | None = None

    @property
    @abstractmethod
    def given_family(self) -> Family: ...

    @abstractmethod
    def with_family(self, family: Family) -> Self: ...

    def __post_init__(self) -> None:
        family = self.given_family
        super().__post_init__()
        each = self._term_settings.items()
        self._store(**term_settings.as_fields({n: term_settings.checked(n, v) for n, v in each}))
        weighting.check(self, family, self.weights_are)
        if self._conjugate and family != Gaussian():
            raise InputError(
                "NormalInverseGamma covers the noise, so leave out noise_sd= and any censoring."
            )

    @property
    def joint_priors(self) -> tuple[type[Prior], ...]:
        has_noise = isinstance(self.given_family, HasGaussianNoise)
        return (MultivariateNormal, NormalInverseGamma) if has_noise else (MultivariateNormal,)

    @property
    def _conjugate(self) -> NormalInverseGamma | None:
        return self.prior if isinstance(self.prior, NormalInverseGamma) else None

    @property
    def _family(self) -> Family:
        if prior := self._conjugate:
            return Gaussian(noise_variance=InverseGamma(prior.shape, prior.scale))
        return self.given_family

    @property
    def _term_settings(self) -> dict[str, Any]:
        if not isinstance(others := self.term_priors or {}, Mapping):
            raise InputError(
                "term_priors must be a dict from a hyperparameter's name to its prior."
            )
        return {**others, **{name: getattr(self, name) for name in term_settings.FIELDS}}

    def _latent(self, layout: Layout) -> "Latent | None":
        if not layout.random:
            return None
        from posterity.models.regression.latent import Latent

        return Latent.of(layout, self._term_settings)

    def _effects(self, layout: Layout) -> Sequence[Term]:
        return latent.effects if (latent := self._latent(layout)) else ()

    def _terms(self, layout: Layout) -> tuple[Fixed, *tuple[Term, ...]]:
        prior = self.coefficients(layout)
        if self._conjugate:
            fixed: Fixed = ConjugateFixed(layout, prior, self._conjugate)
        elif isinstance(self.prior_scale, ScalarPrior):
            fixed = ScaledFixed(layout, prior, self.prior_scale, self._family.working_sd)
        else:
            fixed = Fixed(layout, prior)
        others: list[Term] = [Offset()] if layout.extras else []
        for name, formula in self._family.predictors.items():
            own = layout.predictors[name]
            others.append(ParameterFixed(own, formula.coefficients(own), name))
        return fixed, *others

    def _parts(self, data: Data) -> Parts:
        """The engines see the columns about the origins that the free parameters have."""
        fixed, *others = self._terms(data.layout)
        if origin := self._family.origin:
            data = Data.of(data.layout, replace(data.rows, x=data.x - origin))
        latent = self._latent(data.layout)
        return Parts(data, self._family, fixed, tuple(others), self._linear(data), latent)

    def _multilevel(self, data: Data) -> "Multilevel | None":
        if not data.layout.random:
            return None
        from posterity.models.regression.multilevel.route import Multilevel

        parts = self._parts(data)
        return Multilevel(parts, self._gaussian(parts.data))

    def _gaussian(self, data: Data) -> GaussianLinear | None:
        if not isinstance(family := self._family, HasGaussianNoise) or family.noise is None:
            return None
        return GaussianLinear(data, self.coefficients(data.layout), family.noise, self._conjugate)

    def _linear(self, data: Data) -> GaussianLinear | None:
        """Where the sufficient statistics say all about the fixed term."""
        return None if self._family.columns else self._gaussian(data)

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.given_family.title

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        needs = self._family.needs
        if needs == "statistics" and self.weights_are == "sampling":  # its scores take a pass
            needs = "passes"
        if may_be_random(self.formula) or (self.infers_scale and needs == "passes"):
            return "rows"
        return needs

    @property
    def inputs(self) -> Inputs:
        usual = Inputs(self.formula, offsets=True, random=True, calls=calls())
        usual = replace(usual, weights=self.weights, weights_are=self.weights_are)
        return self._family.inputs(usual)

    def impossible(self, layout: Layout, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from self._family.unusable(rows)
        if rows.y is not None:
            yield from self._family.impossible(rows)

    def censoring(self, rows: Rows) -> Censoring | None:
        return self._family.censoring(rows)

    def trials(self, rows: Rows) -> Array | None:
        given = rows.named.get("trials", self._family.settings.get("trials"))
        return None if given is None else np.full(len(rows), given)

    def coefficients(self, layout: Layout) -> Coefficients:
        """Under the conjugate prior, that of w/σ."""
        if prior := self._conjugate:
            return Coefficients.multivariate(*prior.moments(layout.columns))
        return super().coefficients(layout)

    def resolve(self, data: Data) -> Self:
        refuse_unresolvable(data)
        family = self._family.resolve(data)
        if self._conjugate and data.layout.random:
            raise InputError(
                "NormalInverseGamma gives a closed form only without group terms and smooths. "
                "Use prior=priors.MultivariateNormal(…), with a prior in noise_sd=."
            )
        latent = self._latent(data.layout)
        defaults = Defaults.of(self, family, data, latent.stated_sd if latent else 0.0)
        (model := self._with(defaults, family, data))._refuse_improper(data)
        if defaults.needs_pilot and model != self:
            fixed = data.without_random_terms()
            piloted = defaults.piloted(
                self, family, data, lambda each: self._with(each, family, data).density(fixed)
            )
            defaults, model = piloted, self._with(piloted, family, data)
        if widening := weighting.prior_widening(self, data):
            return self._with(defaults.times(widening), family, data)
        return model

    def _with(self, defaults: Defaults, family: Family, data: Data) -> Self:
        formulas = {
            name: formula.with_default_priors(
                data.of_predictor(name), defaults.priors.get(f"{name}_coef")
            )
            for name, formula in family.predictors.items()
        }
        family = replace(family, **formulas).spanning(data, defaults.size)
        model = self.with_default_priors(data, defaults.priors.get("coef"))
        wanted = (
            latent.defaults(data, defaults.unit) if (latent := self._latent(data.layout)) else ()
        )
        settings = term_settings.filled(self._term_settings, wanted)
        model = replace(model, **term_settings.as_fields(settings))
        return model if self._conjugate else model.with_family(family)

    def _refuse_improper(self, data: Data) -> None:
        family = self._family
        for name, formula in family.predictors.items():
            formula.refuse_unidentified(data.of_predictor(name))
        self.refuse_unidentified(data)
        if (prior := self.coefficients(data.layout)).flat.any():
            family.refuse_improper(data, prior)
        if linear := self._linear(data):
            linear.refuse_improper_noise()
        if data.layout.random or not linear:
            refuse_perfect_fit(family, data)

    def priors(self, layout: Layout) -> dict[str, object]:
        if self._conjugate:
            return {"coef, noise_variance": self.prior}
        own: dict[str, object] = {}
        for name, setting in self._family.shown.items():
            if isinstance(setting, Predictor):
                each = setting.priors(layout.predictors[name])
                own |= {f"{name}_{label}": prior for label, prior in each.items()}
            elif setting:
                own[name] = setting
        latent = self._latent(layout)
        return {**super().priors(layout), **(latent.shown if latent else {}), **own}

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        own = [variable for term in self._terms(layout) for variable in term.variables]
        if latent := self._latent(layout):
            own += *latent.variables, *(term.variable for term in latent.terms)
        return *own, *self._family.variables

    def description(self, data: Data) -> tuple[str, ...]:
        family = self._family
        scales = {Support.POSITIVE: "log", Support.UNIT: "logit"}
        formulas = (
            f"The {scales[family.supports[name]]} of {name} follows {each.formula.strip()}."
            for name, each in family.predictors.items()
        )
        terms = latent.terms if (latent := self._latent(data.layout)) else ()
        others = *weighting.description(self.weights, family, data), *super().description(data)
        return (
            *family.description(data.layout),
            *formulas,
            *others,
            *(line for term in terms for line in term.description()),
        )

    def findings(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        if (latent := self._latent(data.layout)) is None:
            return ()
        from posterity.models.regression.group_summaries import group_lines

        family = self._family
        noise = None
        if not family.predictors:
            typical = family.at_precision(family.values(posterior.draws), data.typical_precision)
            noise = family.residual_variance(data, typical)
        return group_lines(latent, data, posterior, noise)

    def notes(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        of_response = self._response_notes(data, posterior)
        return *self._group_notes(data, posterior), *super().notes(data, posterior), *of_response

    def _response_notes(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        family, notes = self._family, list[str]()
        if isinstance(family, HasGaussianNoise):
            notes += binary_response(data)
        with np.errstate(all="ignore"):  # a failed fit may have run off
            if family.has_ends:
                notes += separation.separation_notes(family, data, posterior.draws["coef"].mean(0))
            # A survey's intervals allow for any dispersion.
            if isinstance(family, HasFixedDispersion) and not is_survey(data):
                point = {k: v.mean(axis=0, keepdims=True) for k, v in posterior.draws.items()}
                eta, own = self._arguments(data.layout, point, data.rows)
                moments = family.moments(eta[0], {name: each[0] for name, each in own.items()})
                notes += dispersion_notes(data, moments, family.dispersion_cure)
        return tuple(notes)

    def rough_residuals(self, data: Data) -> Array:
        from posterity.models.regression.rough_fit import rough_residuals

        latent = self._latent(data.layout)
        assert latent is not None
        return rough_residuals(self._family, latent, data)

    def ends(self, data: Data) -> tuple[End, ...]:
        return separation.ends(self._family, data) if self._family.has_ends else ()

    def exposures(self, rows: Rows) -> Array | None:
        return self._family.exposures(rows)

    def _group_notes(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        if (latent := self._latent(data.layout)) is None:
            return ()
        from posterity.models.regression.group_summaries import group_notes

        infers_noise = any("noise" in name for name in self._family.priors)
        # Precision weights tell the noise from the effect of a level with one row.
        infers_noise &= self.weights_are != "precision"
        return group_notes(latent, data, infers_noise, has_priors=posterior.method != "ml")

    @offered
    def group_effects(
        self, fitted: Fitted, group: str | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """By level and term: the `mean`, `sd`, `lower` and `upper` of one group's effects."""
        from posterity.models.regression.group_summaries import group_effects

        latent = self._latent(fitted.data.layout)
        return group_effects(latent, fitted.posterior, group, probability("prob", prob))

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        family, coords = self._family, coordinates(self.variables(data.layout))
        with pm.Model(coords={**coords, "row": range(data.count)}) as model:
            parameters = family.pymc_parameters()
            etas = _summed(self._terms(data.layout), lambda term: term.pymc(data, parameters))
            if latent := self._latent(data.layout):
                latent.pymc(pm)
                etas = _summed(latent.effects, lambda term: term.pymc(data, parameters), etas)
            for name in family.predictors:
                is_unit = family.supports[name] is Support.UNIT
                parameters[name] = (pm.math.sigmoid if is_unit else pm.math.exp)(etas[name])
            parameters |= {name: data.rows.named[name] for name in family.columns}
            parameters = family.at_precision(parameters, data.rows.precisions)
            family.observed(pm, etas[None], parameters, data.rows).add(pm, data.rows)
        return model

    def eta(
        self, layout: Layout, parameters: Parameters, rows: Rows, of: str | None = None
    ) -> Array:
        """(S, R): the linear predictor, or that `of` a parameter with a formula."""
        terms = [t for t in (*self._terms(layout), *self._effects(layout)) if t.parameter == of]
        return np.asarray(_summed(terms, lambda term: term.value(parameters, rows))[of])

    def _arguments(
        self, layout: Layout, parameters: Parameters, rows: Rows
    ) -> tuple[Array, Parameters]:
        """η, and the family's parameters at each row."""
        family = self._family
        terms = *self._terms(layout), *self._effects(layout)
        etas = _summed(terms, lambda term: term.value(parameters, rows))
        own = {name: family.supports[name].constrain(etas[name]) for name in family.predictors}
        own |= {name: rows.named[name][None] for name in family.columns}
        every = {**family.values(parameters), **own}
        return etas[None], family.at_precision(every, rows.precisions)

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> Predictive:
        eta, own = self._arguments(data.layout, parameters, rows)
        return self._family.distribution(eta, own, data.layout, rows)

    def forecaster(self, data: Data, posterior: Posterior) -> Forecaster | None:
        """A single point is repeated, so that new levels are still averaged over."""
        if posterior.size > 1 or (latent := self._latent(data.layout)) is None:
            return None
        point = posterior.draws
        copies = {k: np.broadcast_to(v, (_NEW_LEVEL_DRAWS, *v.shape[1:])) for k, v in point.items()}

        def forecast(rows: Rows) -> Predictive:
            each = zip(latent.terms, rows.random, strict=True)
            has_new = any((term.is_unseen(own) | (own.codes < 0)).any() for term, own in each)
            return self.predictive(data, copies if has_new else point, rows)

        return forecast

    def mean_link(self) -> Link | None:
        return self._family.mean_link

    def population_mean(
        self, data: Data, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> Array:
        layout, latent = data.layout, self._latent(data.layout)
        arguments = partial(self._arguments, layout, parameters)
        averaged = [latent.effects[t] for t in integrated] if latent else []
        return population_mean(self._family, layout, parameters, arguments, rows, averaged)

    def without_own_effects(
        self, data: Data, parameters: Parameters, positions: Array, thorough: bool
    ) -> Predictive | None:
        if (latent := self._latent(data.layout)) is None:
            return None
        from posterity.models.regression.own_effects import without_own_effects

        arguments = partial(self._arguments, data.layout, parameters)
        return without_own_effects(
            self._family, latent, data, parameters, arguments, positions, thorough
        )

    def rows_per_block(self, draws: int) -> int | None:
        repeats = draws == 1 and may_be_random(
            " ".join([self.formula, *self.inputs.predictors.values()])
        )
        return rows_per_block(_NEW_LEVEL_DRAWS) if repeats else None

    def rows_per_forecast(self, draws: int) -> int | None:
        """A search for quantiles has a fixed cost in each block. Classes need no search."""
        searches = draws > _MANY_DRAWS and self.inputs.response != "label"
        return rows_per_block(draws // 4) if searches else None

    def simulated(self, data: Data, observed: Parameters) -> Data:
        rows = replace(data.rows, weights=None)
        return Data.of(data.layout, self._family.with_response(rows, observed["y"].astype(float)))

    def density(self, data: Data) -> Density:
        if multilevel := self._multilevel(data):
            return multilevel.density()
        return self._parts(data).density(lambda: self.pymc(data))

    def marginal(self, data: Data) -> Marginal | None:
        return multilevel.marginal() if (multilevel := self._multilevel(data)) else None

    def marginal_mode(self, data: Data, priors: bool) -> Solution | None:
        if not data.layout.random:
            return None
        model = self if priors else self.without_priors(data.layout).resolve(data)
        return multilevel.mode(priors) if (multilevel := model._multilevel(data)) else None

    def closed_form(self, data: Data) -> ClosedForm | None:
        if multilevel := self._multilevel(data):
            return multilevel.closed_form() if data.has_rows else None
        linear = None if self.infers_scale else self._linear(data)
        return linear.closed_form() if linear else None

    def maximum_likelihood(self, data: Data) -> Parameters | None:
        linear = self._linear(data)
        return linear.maximum_likelihood() if linear else None

    def without_priors(self, layout: Layout) -> Self:
        return super().without_priors(layout).with_family(self._family.without_priors(layout))

    def baseline_model(self, formula: str) -> Self:
        plain = dict.fromkeys(
            ["coef", "intercept", "prior", "prior_scale", *term_settings.as_fields({})]
        )
        model = replace(self, formula=formula, **plain)  # type: ignore[arg-type]
        return model.with_family(self.given_family.with_defaults())

    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...]:
        sampled = posterior.closed_form is None and posterior.kind != "point"
        return linear.checks_of_draws() if sampled and (linear := self._linear(data)) else ()


@dataclass(frozen=True)
class Regression(FamilyRegression, tag="Regression"):
    """y ~ family(η), with η = Φw + offset. The formula builds the design matrix Φ and the offset.

    `family` is one from `posterity.families`, or its name. `coef` is one prior for every slope,
    or a dict from term to prior. What is left out is scaled to the data. `group_sd`, `group_corr`
    and `smooth_sd` are the priors of terms such as `(1 + x | g)` and `s(x)`. `weights` names a
    column, and `weights_are` says if it holds "counts", "precision" or "sampling" weights.

    >>> import posterity as po
    >>> table = {"faults": [2, 6, 4], "hours": [1, 3, 2]}
    >>> model = Regression("faults ~ 1 + offset(log(hours))", family="poisson")
    >>> round(po.fit(model, table, "ml").predict({"hours": [10]})["mean"].item(), 3)
    20.0
    """

    family: Family | str = "gaussian"

    command = "regression"

    def __post_init__(self) -> None:
        if not isinstance(self.family, Family):
            kind, settings = named(self.family)
            self._store(family=kind(**settings))
        super().__post_init__()

    @property
    def given_family(self) -> Family:
        assert isinstance(self.family, Family)
        return self.family

    def with_family(self, family: Family) -> Self:
        return replace(self, family=family)


def _summed(
    terms: Sequence[Term], value: Callable[[Term], Any], start: Any = ()
) -> dict[str | None, Any]:
    """By parameter, with None for η."""
    found: dict[str | None, Any] = dict(start)
    for term in terms:
        own = value(term)
        found[term.parameter] = found[term.parameter] + own if term.parameter in found else own
    return found
