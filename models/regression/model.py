"""Regression: y ~ family(η), where η is a sum of terms."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.model import Solution
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import one_of, probability
from posterity.core.variables import Variable, coordinates
from posterity.densities.density import Density
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import may_be_random, refuse_unresolvable
from posterity.models.common.linear_predictor import LinearPredictor
from posterity.models.regression.density import Parts
from posterity.models.regression.families.gaussian import Gaussian
from posterity.models.regression.family import FAMILIES, Family
from posterity.models.regression.linear import GaussianLinear, HasGaussianNoise
from posterity.models.regression.random_priors import OneOrEach, RandomPriors, Sd
from posterity.models.regression.scales import Scales
from posterity.models.regression.term import Term
from posterity.models.regression.terms.fixed import ConjugateFixed, Fixed
from posterity.models.regression.terms.offset import Offset
from posterity.models.regression.terms.random import Random
from posterity.models.regression.terms.scaled import ScaledFixed
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import LKJ, InverseGamma, MultivariateNormal, NormalInverseGamma
from posterity.priors.base import Prior, ScalarPrior
from posterity.problems.marginal import Marginal
from posterity.problems.offers import Fitted, offered

if TYPE_CHECKING:
    from posterity.models.regression.multilevel.route import Multilevel


@dataclass(frozen=True)
class FamilyRegression(LinearPredictor):
    """All that `Regression` and its presets do. They differ only in how they hold the family."""

    _: KW_ONLY
    group_sd: OneOrEach[Sd] = None
    group_corr: OneOrEach[LKJ] = None
    smooth_sd: OneOrEach[Sd] = None

    @property
    @abstractmethod
    def given_family(self) -> Family: ...

    @abstractmethod
    def with_family(self, family: Family) -> Self: ...

    def __post_init__(self) -> None:
        family = self.given_family
        super().__post_init__()
        self._store(**vars(self._random_priors.checked()))
        if self._conjugate and family != Gaussian():
            raise InputError("NormalInverseGamma covers the noise, so leave out noise_sd=.")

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
    def _random_priors(self) -> RandomPriors:
        return RandomPriors(self.group_sd, self.group_corr, self.smooth_sd)

    def _random(self, layout: Layout) -> Random | None:
        return Random(Scales(layout.random, self._random_priors)) if layout.random else None

    def _terms(self, layout: Layout) -> tuple[Fixed, *tuple[Term, ...]]:
        prior = self.coefficients(layout)
        if self._conjugate:
            fixed: Fixed = ConjugateFixed(layout, prior, self._conjugate)
        elif isinstance(self.prior_scale, ScalarPrior):
            fixed = ScaledFixed(layout, prior, self.prior_scale, self._family.working_sd)
        else:
            fixed = Fixed(layout, prior)
        return fixed, *filter(None, [Offset() if layout.extras else None, self._random(layout)])

    def _parts(self, data: Data) -> Parts:
        fixed, *others = self._terms(data.layout)
        return Parts(data, self._family, fixed, tuple(others), self._linear(data))

    def _multilevel(self, data: Data) -> "Multilevel | None":
        if (random := self._random(data.layout)) is None:
            return None
        from posterity.models.regression.multilevel.route import Multilevel

        return Multilevel(self._parts(data), random)

    def _linear(self, data: Data) -> GaussianLinear | None:
        if not isinstance(family := self._family, HasGaussianNoise):
            return None
        return GaussianLinear(data, self.coefficients(data.layout), family.noise, self._conjugate)

    @property
    def title(self) -> str:  # type: ignore[override]
        return self.given_family.title

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        needs = self._family.needs
        if may_be_random(self.formula) or (self.infers_scale and needs == "passes"):
            return "rows"
        return needs

    @property
    def inputs(self) -> Inputs:
        response = self._family.response
        return Inputs(
            self.formula, response=response, weights=self.weights, offsets=True, random=True
        )

    def coefficients(self, layout: Layout) -> Coefficients:
        """Under the conjugate prior, that of w/σ."""
        if prior := self._conjugate:
            return Coefficients.multivariate(*prior.moments(layout.columns))
        return super().coefficients(layout)

    def resolve(self, data: Data) -> Self:
        refuse_unresolvable(data)
        family = self._family.resolve(data)
        location, scale = family.location_and_scale(data)
        if self._conjugate and data.layout.random:
            raise InputError(
                "NormalInverseGamma gives a closed form only without group terms and smooths. "
                "Use prior=priors.MultivariateNormal(…), with a prior in noise_sd=."
            )
        model = self.with_default_priors(data, location, scale)
        model = replace(model, **vars(self._random_priors.resolved(data, scale)))
        model = model if self._conjugate else model.with_family(family)
        model.refuse_unidentified(data)
        if (prior := model.coefficients(data.layout)).flat.any():
            family.refuse_improper(data, prior)
        if linear := model._linear(data):
            linear.refuse_improper_noise()
        return model

    def priors(self, layout: Layout) -> dict[str, object]:
        if self._conjugate:
            return {"coef, noise_variance": self.prior}
        own = {name: setting for name, setting in self._family.settings.items() if setting}
        random = self._random(layout)
        return {**super().priors(layout), **(random.scales.shown if random else {}), **own}

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        own = (variable for term in self._terms(layout) for variable in term.variables)
        return *own, *self._family.variables

    def description(self, data: Data) -> tuple[str, ...]:
        return *self._family.description(data.layout), *super().description(data)

    def findings(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        if (random := self._random(data.layout)) is None:
            return ()
        from posterity.models.regression.group_summaries import group_lines

        noise = self._family.residual_variance(data, posterior.draws)
        return group_lines(random, data, posterior, noise)

    def notes(self, data: Data, posterior: Posterior) -> tuple[str, ...]:
        if (random := self._random(data.layout)) is None:
            return ()
        from posterity.models.regression.group_summaries import group_notes

        return group_notes(random, data, any("noise" in name for name in self._family.priors))

    @offered
    def group_effects(
        self, fitted: Fitted, group: str | None = None, prob: float = 0.95
    ) -> pd.DataFrame:
        """By level and term: the `mean`, `sd`, `lower` and `upper` of one group's effects."""
        from posterity.models.regression.group_summaries import group_effects

        random = self._random(fitted.data.layout)
        return group_effects(random, fitted.posterior, group, probability("prob", prob))

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        family, coords = self._family, coordinates(self.variables(data.layout))
        with pm.Model(coords={**coords, "row": range(data.count)}) as model:
            parameters = family.pymc_parameters()
            eta = reduce(add, (term.pymc(data, parameters) for term in self._terms(data.layout)))
            _observe(*family.pymc(pm, eta, parameters), data.rows)
        return model

    def eta(self, layout: Layout, parameters: Parameters, rows: Rows) -> Array:
        """(S, R)"""
        return reduce(add, (term.value(parameters, rows) for term in self._terms(layout)))

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> Predictive:
        eta = self.eta(data.layout, parameters, rows)
        return self._family.predictive(eta, self._family.values(parameters), data.layout)

    def density(self, data: Data) -> Density:
        return (self._multilevel(data) or self._parts(data)).density(lambda: self.pymc(data))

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
        return super().without_priors(layout).with_family(self._family.without_priors())

    def baseline(self, formula: str) -> Self:
        plain = dict.fromkeys(
            ["coef", "intercept", "prior", "prior_scale", *vars(self._random_priors)]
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
    and `smooth_sd` are the priors of terms such as `(1 + x | g)` and `s(x)`.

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
            one_of("family", self.family, *FAMILIES)
            self._store(family=FAMILIES[self.family]())
        super().__post_init__()

    @property
    def given_family(self) -> Family:
        assert isinstance(self.family, Family)
        return self.family

    def with_family(self, family: Family) -> Self:
        return replace(self, family=family)


def _observe(distribution: Any, arguments: dict[str, Any], rows: Rows) -> None:
    """Add `y` to the enclosing PyMC model. A weight multiplies its row's log-likelihood."""
    import pymc as pm

    y: Array = rows.response.astype(int if issubclass(distribution, pm.Discrete) else float)
    if rows.weights is None:
        distribution("y", **arguments, observed=y, dims="row")
        return

    def plain(*values: Any) -> Any:
        return distribution.dist(**dict(zip(arguments, values[:-1], strict=True)), size=values[-1])

    def weighted(value: Any, *values: Any) -> Any:
        return rows.weights * pm.logp(plain(*values, None), value)

    pm.CustomDist("y", *arguments.values(), dist=plain, logp=weighted, observed=y, dims="row")
