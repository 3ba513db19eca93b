"""Regression: y ~ family(η), where η is a sum of terms."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout, WeightsAre
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import (
    Predictive,
)
from posterity.core.rows import Rows
from posterity.core.spec import probability
from posterity.core.variables import Variable, coordinates, effect_count
from posterity.core.weights import is_survey
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import refuse_unresolvable
from posterity.models.common.linear_predictor import LinearPredictor
from posterity.models.common.noise import Noise
from posterity.models.common.notes import binary_response
from posterity.models.regression import term_settings
from posterity.models.regression.checks import separation, weighting
from posterity.models.regression.checks.perfect_fit import (
    refuse_perfect_fit,
    refuse_perfect_series,
    refuse_perfect_visit,
)
from posterity.models.regression.defaults.scales import Defaults
from posterity.models.regression.families.gaussian import Gaussian
from posterity.models.regression.families.parts.dispersion import FixedDispersion, dispersion_notes
from posterity.models.regression.families.parts.hurdles import (
    atoms_of,
    past_hurdles,
    refuse_atoms_alone,
)
from posterity.models.regression.families.parts.inflation import is_truncated
from posterity.models.regression.families.parts.linear import GaussianLinear
from posterity.models.regression.family import Family, named
from posterity.models.regression.family_parameters import FamilyParameters
from posterity.models.regression.prediction.bound import RegressionPrediction
from posterity.models.regression.term import Term, summed
from posterity.models.regression.term_kinds import calls, may_be_random
from posterity.models.regression.term_settings import OneOrEach, Sd
from posterity.models.regression.terms.fixed import ConjugateFixed, Fixed
from posterity.models.regression.terms.offset import Offset
from posterity.notes.dependence import Dependence
from posterity.notes.ends import End
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import LKJ, Horseshoe, InverseGamma, MultivariateNormal, NormalInverseGamma
from posterity.priors.base import Prior, ScalarPrior, Support
from posterity.priors.scalar import SquareRoot
from posterity.problems.model import BoundModel
from posterity.problems.offers import Fitted, offered
from posterity.problems.problem import Reduced

if TYPE_CHECKING:
    from posterity.core.solution import Solution
    from posterity.densities.density import Density
    from posterity.kernels.base import Kernel
    from posterity.models.regression.by_class import ByClass
    from posterity.models.regression.gp_points.growth import Processes
    from posterity.models.regression.horseshoe.term import Shrunk
    from posterity.models.regression.latent import Latent
    from posterity.models.regression.likelihood.density import Parts
    from posterity.models.regression.multilevel.route import Multilevel
    from posterity.models.regression.noise.correlation import Correlation
    from posterity.models.regression.terms.class_fixed import ClassFixed
    from posterity.models.regression.terms.scaled import ScaledFixed
    from posterity.problems.marginal import Marginal
    from posterity.problems.sweeps import Sweeps

_NOTE_DRAWS = 200
_EFFECTS_IN_EVERY_DRAW = 5000  # more are thinned, and the restored coefficients would be too


@dataclass(frozen=True)
class Regression(LinearPredictor, tag="Regression"):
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
    _: KW_ONLY
    weights_are: WeightsAre | None = None
    group_sd: OneOrEach[Sd] = None
    group_corr: OneOrEach[LKJ] = None
    smooth_sd: OneOrEach[Sd] = None
    process_sd: OneOrEach[Sd] = None
    process_corr: OneOrEach[LKJ | Sd] = None
    spatial_share: OneOrEach[Sd] = None
    kernel: OneOrEach["Kernel"] = None
    inducing: Mapping[str, Any] | None = None
    neighbours: Mapping[str, Any] | None = None
    group_cov: Mapping[str, Any] | None = None
    term_priors: Mapping[str, Any] | None = None

    command = "regression"

    def __post_init__(self) -> None:
        if not isinstance(family := self.family, Family):
            kind, settings = named(family)
            self._store(family=(family := kind(**settings)))
        super().__post_init__()
        each = self._term_settings.items()
        self._store(**term_settings.as_fields({n: term_settings.checked(n, v) for n, v in each}))
        weighting.check(self, family, self.weights_are)
        if self._conjugate and family != Gaussian():
            raise InputError(
                "NormalInverseGamma covers the noise, so leave out the family's settings."
            )

    @property
    def joint_priors(self) -> tuple[type[Prior], ...]:
        has_noise = isinstance(self.family, Gaussian)
        return (MultivariateNormal, NormalInverseGamma) if has_noise else (MultivariateNormal,)

    @property
    def _conjugate(self) -> NormalInverseGamma | None:
        return self.prior if isinstance(self.prior, NormalInverseGamma) else None

    @property
    def _family(self) -> Family:
        if prior := self._conjugate:
            return Gaussian(SquareRoot(InverseGamma(prior.shape, prior.scale)))
        return cast("Family", self.family)

    @property
    def _term_settings(self) -> dict[str, Any]:
        if not isinstance(others := self.term_priors or {}, Mapping):
            raise InputError(
                "term_priors must be a dict from a hyperparameter's name to its prior."
            )
        for name in others.keys() & term_settings.FIELDS:
            raise InputError(
                f"{name} is a setting of its own. Give it as {name}=, not in term_priors."
            )
        return {**others, **{name: getattr(self, name) for name in term_settings.FIELDS}}

    def _latent(self, layout: Layout) -> "Latent | None":
        if not layout.random:
            return None
        from posterity.models.regression.latent import Latent

        return Latent.of(layout, self._term_settings, self._family.by_class(layout))

    def _gaussian(self, data: Data) -> GaussianLinear | None:
        if not isinstance(family := self._family, Gaussian) or family.noise is None:
            return None
        return GaussianLinear(data, self.coefficients(data.layout), family.noise, self._conjugate)

    @property
    def title(self) -> str:  # type: ignore[override]
        return self._family.title

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        needs = self._family.needs
        if needs == "statistics" and self.weights_are == "sampling":  # its scores take a pass
            needs = "passes"
        has_scales = self.infers_scale or isinstance(self.coef, Horseshoe)
        if may_be_random(self.formula) or (has_scales and needs == "passes"):
            return "rows"
        return needs

    @property
    def inputs(self) -> Inputs:
        levels = term_settings.declared_levels(self._term_settings)
        usual = Inputs(self.formula, offsets=True, random=True, calls=calls(), levels=levels)
        usual = replace(usual, weights=self.weights, weights_are=self.weights_are)
        own = self._family.parameters
        formulas = {name: each.formula for name, each in own.formulas.items()}
        return self._family.inputs(replace(usual, predictors=formulas, named=own.columns))

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        yield from self._family.unusable(rows)
        if rows.y is not None:
            yield from self._family.impossible(rows)

    def coefficients(self, layout: Layout) -> Coefficients:
        """Under the conjugate prior, that of w/σ."""
        if prior := self._conjugate:
            return Coefficients.multivariate(*prior.moments(layout.columns))
        return super().coefficients(layout)

    @property
    def memorises_rows(self) -> bool:
        return bool(self.inducing)

    def resolve(self, data: Data) -> Self:
        if isinstance(self.coef, Horseshoe):
            return self._with_horseshoe(self.coef, data)
        model = self._with_priors(data)
        if not model.kernel:
            return replace(model, inducing=None) if model.inducing else model
        from posterity.models.regression.gp_points.growth import grown

        def with_points(inducing: Mapping[str, Any]) -> "Processes":
            return BoundRegression(replace(model, inducing=inducing), data)._processes

        return replace(model, inducing=grown(with_points, self.inducing or {}))

    def _with_horseshoe(self, prior: Horseshoe, data: Data) -> Self:
        """The other priors are those that go with independent Normal slopes."""
        from posterity.models.regression.horseshoe.term import resolved

        model = replace(self, coef=None, prior_scale=1.0)._with_priors(data)
        if model.kernel:
            raise InputError("The horseshoe does not go with gp(). Use s(), or leave out coef=.")
        return replace(model, coef=resolved(prior, model._family, data), prior_scale=None)

    def _with_priors(self, data: Data) -> Self:
        refuse_unresolvable(data)
        refuse_atoms_alone(self._family, data)
        family = self._family.resolve(past_hurdles(self._family, data))
        if by_class := family.by_class(data.layout):
            by_class.refuse_unsupported(data, self.infers_scale)
        if self._conjugate and data.layout.random:
            raise InputError(
                "NormalInverseGamma gives a closed form only without group terms and smooths. "
                "Use prior=priors.MultivariateNormal(…), with a prior in noise_sd=."
            )
        latent = self._latent(data.layout)
        defaults = Defaults.of(self, family, data, latent.stated_sd if latent else 0.0)
        (model := self._with(defaults, family, data)).bind(data)._refuse_improper()
        if defaults.needs_pilot and model != self:
            fixed = data.without_random_terms()
            piloted = defaults.piloted(
                self, family, data, lambda each: self._with(each, family, data).bind(fixed).density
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
            for name, formula in family.parameters.formulas.items()
        }
        family = replace(family, **formulas).parameters.spanning(data, defaults.size)
        model = self.with_default_priors(data, defaults.priors.get("coef"))
        wanted = (
            latent.defaults(data, defaults.unit) if (latent := self._latent(data.layout)) else ()
        )
        settings = term_settings.filled(self._term_settings, wanted)
        model = replace(model, **term_settings.as_fields(settings))
        return model if self._conjugate else replace(model, family=family)

    def bind(self, data: Data) -> "BoundRegression":
        kind = BoundCorrelated if data.layout.series else self.bound_class
        return cast("BoundRegression", kind(self, data))

    def with_flat_priors(self, layout: Layout) -> Self:
        family = self._family.parameters.flat(layout)
        return replace(super().with_flat_priors(layout), family=family)

    def baseline_model(self, formula: str) -> Self:
        plain = dict.fromkeys(
            ["coef", "intercept", "prior", "prior_scale", *term_settings.as_fields({})]
        )
        family = self._family.parameters.unset()
        return replace(self, formula=formula, family=family, **plain)  # type: ignore[arg-type]


class BoundRegression(RegressionPrediction, of=Regression):
    """Its terms, how its posterior is computed, and what its fit prints."""

    model: Regression
    can_be_pooled = True

    @cached_property
    def _family(self) -> Family:
        return self.model._family

    @cached_property
    def _parameters(self) -> FamilyParameters:
        return self._family.parameters

    @cached_property
    def _by_class(self) -> "ByClass | None":
        return self._family.by_class(self.layout)

    @cached_property
    def _latent(self) -> "Latent | None":
        return self.model._latent(self.layout)

    @cached_property
    def _terms(self) -> tuple[Fixed, *tuple[Term, ...]]:
        layout = self.layout
        prior = self.model.coefficients(layout)
        if self.model._conjugate:
            fixed: Fixed = ConjugateFixed(layout, prior, self.model._conjugate)
        elif by_class := self._by_class:
            from posterity.models.regression.terms.class_fixed import ClassFixed

            fixed = ClassFixed.of(layout, prior, by_class)
        elif isinstance(self.model.prior_scale, ScalarPrior):
            from posterity.models.regression.terms.scaled import ScaledFixed

            fixed = ScaledFixed(layout, prior, self.model.prior_scale, self._family.working_sd)
        else:
            fixed = Fixed(layout, prior)
        if isinstance(own_prior := self.model.coef, Horseshoe):
            from posterity.models.regression.horseshoe.term import Shrunk

            level = self.model.intercept
            fixed = Shrunk(layout, prior, fixed, own_prior, level, self._by_class, self.data)
        others: list[Term] = [Offset()] if layout.extras else []
        for name, formula in self._parameters.formulas.items():
            from posterity.models.regression.terms.parameter import ParameterFixed

            own = layout.predictors[name]
            others.append(ParameterFixed(own, formula.coefficients(own), name))
        return fixed, *others

    @property
    def _shrunk(self) -> "Shrunk | None":
        return cast("Shrunk", self._terms[0]) if isinstance(self.model.coef, Horseshoe) else None

    @cached_property
    def _parts(self) -> "Parts":
        """The engines see the columns about the origins that the free parameters have."""
        from posterity.models.regression.likelihood.density import Parts

        data, (fixed, *others) = self.data, self._terms
        if origin := self._parameters.origin:
            data = Data.of(self.layout, replace(data.rows, x=data.x - origin))
        return Parts(data, self._family, fixed, tuple(others), self._linear, self._latent)

    @cached_property
    def _multilevel(self) -> "Multilevel | None":
        if not self.layout.random or self._shrunk:
            return None
        from posterity.models.regression.multilevel.route import Multilevel

        return Multilevel(self._parts, self.model._gaussian(self._parts.data))

    @cached_property
    def _linear(self) -> GaussianLinear | None:
        """Where the sufficient statistics say all about the fixed term."""
        return None if self._parameters.columns or self._shrunk else self.model._gaussian(self.data)

    def _refuse_improper(self) -> None:
        family = self._family
        for name, formula in self._parameters.formulas.items():
            formula.refuse_unidentified(self.data.of_predictor(name))
        self.model.refuse_unidentified(past := past_hurdles(family, self.data))
        separation.refuse_improper_hurdles(family, self.data)
        if (prior := self.model.coefficients(self.layout)).flat.any():
            separation.refuse_improper(family, past, prior)
            if self._by_class:
                cast("ClassFixed", self._terms[0]).refuse_improper(self.data, prior)
        if linear := self._linear:
            linear.refuse_improper_noise()
        if self.layout.random or not linear:
            refuse_perfect_fit(family, past)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        own = [variable for term in self._terms for variable in term.variables]
        if latent := self._latent:
            own += *latent.variables, *(v for each in latent.effects for v in each.variables)
        return *own, *self._parameters.variables

    @property
    def priors(self) -> dict[str, object]:
        if self.model._conjugate:
            return {"coef, noise_variance": self.model.prior}
        own = self._parameters.shown(self.layout)
        return {**super().priors, **(self._latent.shown if self._latent else {}), **own}

    def pymc(self) -> Any:
        import pymc as pm

        from posterity.models.regression.observed import Observed

        family, own, rows = self._family, self._parameters, self.data.rows
        with pm.Model(coords={**coordinates(self.variables), "row": range(len(rows))}) as model:
            values = own.pymc()
            etas = self._pymc_etas(pm, values)
            for name in own.formulas:
                is_unit = family.supports[name] is Support.UNIT
                values[name] = (pm.math.sigmoid if is_unit else pm.math.exp)(etas[name])
            values |= own.at_rows(rows)
            values = own.at_precision(values, rows.precisions)
            observed = Observed.of(pm, *family.pymc(pm, etas[None], values))
            if (censoring := self.censoring(rows)) and not observed.is_censored:
                observed = observed.censored(pm, censoring)
            if is_truncated(family):
                observed = observed.truncated(pm)
            if "zero_inflation" in values:
                observed = observed.with_atom(pm, 0, values["zero_inflation"], adds=True)
            for name, value in reversed(atoms_of(family).items()):
                observed = observed.with_atom(pm, value, values[name])
            observed.add(pm, rows)
        return model

    def _pymc_etas(self, pm: Any, values: Mapping[str, Any]) -> dict[str | None, Any]:
        etas = summed(self._terms, lambda term: term.pymc(self.data, values))
        if latent := self._latent:
            latent.pymc(pm)
            etas = summed(latent.effects, lambda term: term.pymc(self.data, values), etas)
        return etas

    def new_density(self) -> "Density":
        if self._shrunk:
            return super().new_density()
        if self._multilevel:
            return self._multilevel.density()
        return self._parts.density(self._definition)

    @cached_property
    def marginal(self) -> "Marginal | None":
        if self._multilevel:
            return self._multilevel.marginal()
        if not (self.model.infers_scale and self._linear and self._linear.prior.is_gaussian):
            return None
        from posterity.models.regression.ridge import Ridge

        return Ridge(self._linear, cast("ScaledFixed", self._terms[0])).marginal()

    @cached_property
    def reduced(self) -> Reduced | None:
        """On the axes that the rows span. Under an inferred scale, they also part the slopes."""
        model, data = self.model, self.data
        turns = model.infers_scale and effect_count(self.variables) <= _EFFECTS_IN_EVERY_DRAW
        if not (turns or len(self.layout.columns) > data.count + 1):
            return None
        if model.prior or is_survey(data) or not data.has_rows:
            return None
        if not self._multilevel and (self.closed_form or self.marginal):
            return None
        from posterity.models.regression.reduction import reduced

        return reduced(model, self._parts)

    @property
    def sweeps(self) -> "Callable[[list[np.random.Generator]], Sweeps] | None":
        if not self._shrunk:
            return None
        from posterity.models.regression.horseshoe.chains import HorseshoeSweeps

        linear = None if self._parameters.columns else self.model._gaussian(self.data)
        return partial(HorseshoeSweeps, replace(self._parts, data=self.data, linear=linear))

    def marginal_mode(self, priors: bool) -> "Solution | None":
        if self._shrunk and priors:
            raise InputError(
                "A horseshoe's density is infinite where a slope is 0, so it has no useful mode. "
                "Use method 'auto', or for a sparse point the Lasso."
            )
        if not (self._multilevel or (self._shrunk and self.layout.random)):
            return None
        multilevel = (self if priors else self.without_priors())._multilevel
        return multilevel.mode(priors) if multilevel else None

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        if self._multilevel:
            return self._multilevel.closed_form() if self.data.has_rows else None
        linear = None if self.model.infers_scale else self._linear
        return linear.closed_form() if linear else None

    def maximum_likelihood(self) -> Parameters | None:
        return self._linear.maximum_likelihood() if self._linear else None

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        sampled = posterior.closed_form is None and posterior.kind != "point"
        own = self._linear.checks_of_draws() if sampled and self._linear else ()
        return (*own, *self._processes.checks(posterior)) if self.model.inducing else own

    @property
    def _processes(self) -> "Processes":
        from posterity.models.regression.gp_points.growth import Processes

        assert self._latent is not None
        return Processes(self, self._latent, self.data, self._family, self._arguments)

    @property
    def jump_axes(self) -> Array | None:
        if not self.model.inducing:
            return None
        from posterity.models.regression.gp_points.rough_fit import jump_axes

        return jump_axes(self.density)

    def refined(self, posterior: Posterior) -> BoundModel | None:
        if (old := self.model.inducing) and (new := self._processes.refined(posterior)):
            return replace(self.model, inducing={**old, **new}).bind(self.data)
        return None

    def simulated(self, observed: Parameters) -> Data:
        """The model does not say when an event goes unseen, so in a simulation none does."""
        rows = replace(self.data.rows, y=observed["y"].astype(float), weights=None)
        seen = {"event": np.ones(len(rows))} if "event" in rows.named else {}
        return Data.of(self.layout, replace(rows, named={**rows.named, **seen}))

    def rough_residuals(self) -> Array:
        from posterity.models.regression.checks.rough_fit import rough_residuals

        assert self._latent is not None
        return rough_residuals(self._family, self._latent, self.data)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        family, scales = self._family, {Support.POSITIVE: "log", Support.UNIT: "logit"}
        formulas = (
            f"The {scales[family.supports[name]]} of {name} follows {each.formula.strip()}."
            for name, each in self._parameters.formulas.items()
        )
        return (
            *family.description(self.layout),
            *formulas,
            *weighting.description(self.model.weights, family, self.data),
            *super().description(posterior),
            *self._horseshoe_lines(posterior),
            *self._term_lines(posterior),
        )

    def _horseshoe_lines(self, posterior: Posterior) -> tuple[str, ...]:
        shrunk = self._shrunk
        return (shrunk.description(posterior.draws),) if shrunk and posterior.size > 1 else ()

    def _term_lines(self, posterior: Posterior) -> tuple[str, ...]:
        data = self.data
        if (latent := self._latent) is None:
            return ()
        from posterity.models.regression.prediction.group_summaries import group_lines

        own, noise = self._parameters, None
        if not (own.formulas or atoms_of(self._family) or is_truncated(self._family)):
            typical = own.at_precision(own.values(posterior.draws), data.typical_precision)
            noise = self._family.residual_variance(data, typical)
        lines = (line for term in latent.terms for line in term.description())
        return *lines, *group_lines(latent, data, posterior, noise)

    @property
    def _selects(self) -> bool:
        """Whether a horseshoe is there to choose among more columns than rows."""
        return self._shrunk is not None and self.data.count <= len(self.layout.columns)

    @cached_property
    def dependences(self) -> tuple[Dependence, ...]:
        return () if self._selects else Dependence.every(self.data)

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        of_response = self._response_notes(posterior)
        return *self._group_notes(posterior), *super().notes(posterior), *of_response

    def _response_notes(self, posterior: Posterior) -> tuple[str, ...]:
        data = past_hurdles(self._family, self.data)
        family, notes = self._family, list[str]()
        if isinstance(family, Gaussian):
            notes += binary_response(data)
        with np.errstate(all="ignore"):  # a failed fit may have run off
            if separation.has_ends(family) and not self._selects:
                notes += separation.separation_notes(family, data, posterior.draws["coef"].mean(0))
            # A survey's intervals allow for any dispersion.
            if isinstance(family, FixedDispersion) and not is_survey(data):
                eta, own = self._arguments(posterior.mean, data.rows)
                moments = family.moments(eta[0], {name: each[0] for name, each in own.items()})
                notes += dispersion_notes(data, moments, family.dispersion_cure)
            some = posterior.thinned(_NOTE_DRAWS).draws if self._latent else posterior.mean
            notes += family.notes(data, partial(self.eta, some))
        return tuple(notes)

    def _group_notes(self, posterior: Posterior) -> tuple[str, ...]:
        if (latent := self._latent) is None:
            return ()
        from posterity.models.regression.prediction.group_summaries import group_notes

        infers_noise = any("noise" in name for name in self._parameters.priors)
        # Precision weights tell the noise from the effect of a level with one row.
        infers_noise &= self.model.weights_are != "precision"
        return group_notes(latent, self.data, infers_noise, has_priors=posterior.method != "ml")

    def autocorrelation_cure(self, arguments: str, is_shared: bool) -> str | None:
        if any(term.name == f"ar1{arguments}" for term in self.layout.random):
            return None
        has_counts = self.model.weights and self.model.weights_are != "precision"
        if self._linear and not (is_shared or has_counts):
            return f'Use Regression with family=Gaussian(correlation="ar1{arguments}")'
        return f"Add ar1{arguments} to the formula"

    def ends(self) -> tuple[End, ...]:
        return separation.ends(self._family, self.data)

    @offered
    def shrinkage(self, fitted: Fitted, prob: float = 0.95) -> pd.DataFrame:
        """The share of each slope that the horseshoe takes away: `mean`, `lower` and `upper`."""
        if self._shrunk is None or "local_scale" not in fitted.posterior.draws:
            raise InputError("Shrinkage needs a posterior under coef=priors.Horseshoe(expected=…).")
        return self._shrunk.shrinkage(fitted.posterior.draws, probability("prob", prob))

    @offered
    def group_effects(
        self, fitted: Fitted, group: str | None = None, prob: float = 0.95, *, exp: bool = False
    ) -> pd.DataFrame:
        """By level and term: the `mean`, `sd`, `lower` and `upper` of one group's effects.

        A term with no bar, such as `bym2(area)`, has a row for each area or time, with `p_above`,
        the probability that its effect is over 0. `exp` gives that too, and the `median`, `lower`
        and `upper` of ratios, such as relative risks.
        """
        from posterity.models.regression.prediction.group_summaries import group_effects

        return group_effects(self._latent, fitted.posterior, group, probability("prob", prob), exp)


class BoundCorrelated(BoundRegression):
    """A Gaussian response whose noise is correlated within each series."""

    @cached_property
    def _noise(self) -> "Correlation":
        return cast("Gaussian", self._family).correlated(self.data)

    @cached_property
    def _multilevel(self) -> "Multilevel":
        from posterity.models.regression.multilevel.correlated_route import CorrelatedRoute

        linear = GaussianLinear(self.data, self._terms[0].prior, Noise(1.0), None)
        return CorrelatedRoute(self._parts, linear, self._noise)

    def _refuse_improper(self) -> None:
        super()._refuse_improper()
        refuse_perfect_visit(self._family, self.data, self._noise.rows_by_sd)
        if not isinstance(self._noise.corr, float):
            refuse_perfect_series(self._family, self.data)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return *(v for v in super().variables if v.name != "noise_sd"), *self._noise.variables

    @property
    def priors(self) -> dict[str, object]:
        return {**super().priors, "noise_corr": self._noise.corr}

    def pymc(self) -> Any:
        import pymc as pm

        from posterity.models.regression.noise.prediction import observe

        with pm.Model(
            coords={**coordinates(self.variables), "row": range(self.data.count)}
        ) as model:
            theta = self._noise.pymc(pm)
            observe(pm, self._noise, self._pymc_etas(pm, {})[None], theta)
        return model

    def new_density(self) -> "Density":
        return BoundModel.new_density(self)

    @property
    def parameter_count(self) -> int:
        return sum(len(v.rows) for v in self.variables if v.reported)

    def _given_series(self, parameters: Parameters, rows: Rows, *, later: bool) -> Predictive:
        from posterity.models.regression.noise.prediction import predictive

        noise, eta = self._noise, partial(self.eta, parameters)
        return predictive(
            noise, noise.thetas(parameters, len(parameters["coef"])), eta, rows, later=later
        )

    def predictive(self, parameters: Parameters, rows: Rows) -> Predictive:
        """Given the series' other fitted rows, so that leave-one-out can score it."""
        return self._given_series(parameters, rows, later=True)

    def left_out(self, parameters: Parameters, positions: Array) -> Predictive:
        """Given only the earlier rows, which makes the residuals independent."""
        return self._given_series(parameters, self.data.rows.take(positions), later=False)

    def replicates(self, parameters: Parameters, rng: np.random.Generator) -> Array:
        from posterity.models.regression.noise.prediction import replicates

        eta = self.eta(parameters, self.data.rows)
        return replicates(self._noise, self._noise.thetas(parameters, len(eta)), eta, rng)

    def without_own_effects(self, parameters: Parameters, positions: Array, thorough: bool) -> None:
        """Its sums over a level's other rows take those to be independent."""

    def one_step_ahead(self, point: Parameters) -> None:
        """So does its filter. `left_out` serves instead."""

    def autocorrelation_cure(self, arguments: str, is_shared: bool) -> None:
        """The noise has it already, and rows given both their neighbours would not show it."""

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return *super().description(posterior), *self._noise.description()

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        return *self._noise.notes(), *super().notes(posterior)
