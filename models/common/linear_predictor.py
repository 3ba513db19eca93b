"""What all models with a linear predictor share: a formula, and priors on its coefficients."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import INTERCEPT, Layout
from posterity.core.posterior import Posterior
from posterity.core.spec import Spec, Tuned, one_of
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.columns import check_formula
from posterity.models.common.default_prior import DefaultPrior
from posterity.models.common.least_squares import column_lengths, dependent_columns
from posterity.models.common.notes import column_notes, nearly_collinear
from posterity.notes.dependence import Dependence
from posterity.priors import CentredNormal, Flat, Horseshoe, MultivariateNormal, Normal
from posterity.priors.base import Prior, ScalarPrior
from posterity.priors.from_preliz import convert_settings
from posterity.priors.joint import Correlated
from posterity.priors.settings import positive_setting
from posterity.problems.model import BoundModel, Model

type _Slope = ScalarPrior | CentredNormal


@dataclass(frozen=True)
class FormulaPriors(Spec):
    """A formula, and the priors on its coefficients."""

    formula: str
    _: KW_ONLY
    coef: ScalarPrior | Horseshoe | Mapping[str, _Slope] | None = None
    intercept: ScalarPrior | CentredNormal | None = None
    prior: Prior | None = None
    prior_scale: ScalarPrior | Tuned | float | str | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        check_formula(self.formula)
        if not isinstance(self.weights, str | None):
            raise InputError(f"weights must be the name of a column, not {self.weights!r:.80}.")
        convert_settings(self)
        each = self.coef.values() if isinstance(self.coef, Mapping) else [self.coef]
        for name, prior in [*(("coef", prior) for prior in each), ("intercept", self.intercept)]:
            if isinstance(prior, Horseshoe):
                if name == "coef" and prior is self.coef and isinstance(self, Model):
                    continue
                raise InputError(
                    "A Horseshoe covers all the slopes of the response's formula. Give it to the "
                    "model by itself, as coef=priors.Horseshoe(expected=5)."
                )
            centred = isinstance(prior, CentredNormal) and (name != "coef" or prior.centre)
            if not (prior is None or centred or isinstance(prior, ScalarPrior)):
                raise InputError(
                    f"{name} must be a prior over one number, such as priors.Normal(0, 1), not "
                    f"{prior!r}. A joint prior goes in prior=."
                )
        if self.prior_scale is not None:
            self._check_prior_scale(each)
        if not self._has_joint_prior:
            return
        if not isinstance(self.prior, self.joint_priors):
            names = " or ".join(kind.__name__ for kind in self.joint_priors)
            raise InputError(f"prior must be {names}, not {self.prior}. Other priors go in coef=.")
        if self.coef is not None or self.intercept is not None:
            raise InputError("prior= covers every coefficient, so leave out coef= and intercept=.")

    def _check_prior_scale(self, slope_priors: Iterable[object]) -> None:
        if self.prior or not all(
            prior is None or isinstance(prior, Normal | CentredNormal) for prior in slope_priors
        ):
            raise InputError(
                "prior_scale multiplies the sds of Normal priors in coef=, and no others."
            )
        scale = self.prior_scale
        if isinstance(scale, str):
            one_of("prior_scale, as text,", scale, "evidence", "elbo")
            self._store(prior_scale=Tuned(scale))
        elif isinstance(scale, Flat):
            raise InputError("A flat prior_scale can leave no posterior. Use priors.HalfCauchy(1).")
        elif not isinstance(scale, Tuned):
            self._store(prior_scale=positive_setting("prior_scale", scale))

    @property
    def joint_priors(self) -> tuple[type[Prior], ...]:
        return (MultivariateNormal,)

    @property
    def _has_joint_prior(self) -> bool:
        return not isinstance(self.prior, Correlated | None)

    @property
    def infers_scale(self) -> bool:
        return isinstance(self.prior_scale, ScalarPrior)

    def coefficients(self, layout: Layout) -> Coefficients:
        """The resolved model's prior over its coefficient vector."""
        if isinstance(self.prior, MultivariateNormal):
            return Coefficients.multivariate(*self.prior.moments(layout.columns))
        if layout.columns not in self._coefficients:
            tied = self.prior if isinstance(self.prior, Correlated) else None
            each = list(self._by_column(layout).values())
            self._coefficients[layout.columns] = Coefficients.separate(each, tied)
        return self._coefficients[layout.columns]

    @cached_property
    def _coefficients(self) -> dict[tuple[str, ...], Coefficients]:
        """A cache for `coefficients`, which costs a factorisation."""
        return {}

    def priors(self, layout: Layout) -> dict[str, object]:
        if self._has_joint_prior:
            return {"coef": self.prior}
        if isinstance(self.coef, Horseshoe):
            own = {f"coef[{INTERCEPT}]": self.intercept} if self.intercept else {}
            return {**own, "coef": self.coef}
        each = {f"coef[{column}]": prior for column, prior in self._by_column(layout).items()}
        return {**each, **({"prior_scale": self.prior_scale} if self.prior_scale else {})}

    def with_flat_priors(self, layout: Layout) -> Self:
        intercept = None if layout.intercept is None else Flat()
        return replace(self, coef=Flat(), intercept=intercept, prior=None, prior_scale=None)

    def _by_column(self, layout: Layout) -> dict[str, ScalarPrior | CentredNormal]:
        if isinstance(self.coef, Horseshoe):  # its term holds the prior
            return dict.fromkeys(layout.columns, Flat())
        assert isinstance(self.coef, Mapping), "the model is not resolved"
        factor = self.prior_scale.value if isinstance(self.prior_scale, Tuned) else self.prior_scale
        priors: dict[str, ScalarPrior | CentredNormal] = {}
        for i, column in enumerate(layout.columns):
            if i == layout.intercept and self.intercept:
                priors[column] = self.intercept
            elif isinstance(factor, float):
                prior = cast("Normal | CentredNormal", self.coef[column])
                priors[column] = replace(prior, sd=prior.sd * factor)
            else:
                priors[column] = self.coef[column]
        return priors

    def lacking(self, layout: Layout) -> list[int]:
        """The positions of the columns that have no prior yet."""
        if self.prior is not None:
            return []
        given = self._given_priors(layout)
        return [
            i
            for i in range(len(layout.columns))
            if not (self.intercept if i == layout.intercept else given.get(i))
        ]

    def with_default_priors(self, data: Data, default: DefaultPrior | None) -> Self:
        """Give each column a prior. There is a `default` if any is `lacking`."""
        layout = data.layout
        if not (layout.columns or layout.ordered or layout.random or layout.series):
            raise InputError("The formula has no terms. For a mean alone, write 'y ~ 1'.")
        if self.prior is not None:
            return self
        if self.intercept is not None and layout.intercept is None:
            raise InputError(
                "The cutpoints take the intercept's place. Give its prior as cutpoints=."
                if layout.ordered
                else "intercept= was given, but the formula has none. Leave one of them out."
            )
        slopes = [i for i in range(len(layout.columns)) if i != layout.intercept]
        if self.prior_scale and not slopes:
            raise InputError("prior_scale was given, but the formula has no slopes to scale.")
        given, lacking = self._given_priors(layout), self.lacking(layout)
        defaults = default.each(lacking, layout.intercept) if default else {}
        coef = {layout.columns[i]: given.get(i) or defaults[i] for i in slopes}
        intercept = self.intercept or defaults.get(layout.intercept)
        if isinstance(intercept, CentredNormal) and intercept.centre is None:
            intercept = replace(intercept, centre=tuple(data.statistics.mean[slopes]))
        tied = (
            default.correlated([i for i in lacking if i != layout.intercept]) if default else None
        )
        return replace(self, coef=coef, intercept=intercept, prior=tied)

    def _given_priors(self, layout: Layout) -> Mapping[int, _Slope | None]:
        slopes = [i for i in range(len(layout.columns)) if i != layout.intercept]
        if not isinstance(self.coef, Mapping):
            return dict.fromkeys(slopes, cast("ScalarPrior | None", self.coef))
        if list(self.coef) == [layout.columns[i] for i in slopes]:  # as it is once resolved
            return dict(zip(slopes, self.coef.values(), strict=True))
        given: dict[int, _Slope | None] = {}
        unused = set(self.coef)
        for names in (layout.terms, layout.columns):  # a column's own prior beats its term's
            keys: dict[int, str] = {}
            factors = {i: _factors(names[i]) for i in slopes}
            for key, prior in self.coef.items():
                exact, wanted = [i for i in slopes if names[i] == key], _factors(key)
                for i in exact or [i for i in slopes if factors[i] == wanted]:
                    if keys.setdefault(i, key) != key:
                        raise InputError(
                            f"coef has two priors for {names[i]}: {keys[i]!r} and {key!r}. "
                            "Leave one out."
                        )
                    given[i] = prior
                    unused.discard(key)
        for key in sorted(unused, key=str):
            terms = list(dict.fromkeys(layout.terms[i] for i in slopes))
            hint = " The intercept's prior goes in intercept=." if key == "Intercept" else ""
            raise InputError(
                f"coef has a prior for {key!r}, which is not a term of the formula. The terms "
                f"are: {', '.join(terms) or 'none'}.{hint or suggestion(str(key), terms)}"
            )
        return given

    def refuse_unidentified(self, data: Data) -> None:
        """A flat prior on columns that depend on one another leaves the posterior improper."""
        coefficients = self.coefficients(data.layout)
        if not coefficients.flat.any():
            return
        free = np.flatnonzero(coefficients.flat)
        rows = data.statistics.stand_in_rows[:, : len(data.layout.columns)]
        if (joint := coefficients.joint) is not None:
            # A centred intercept follows the slopes freely. Its prior counts as one more row.
            free = np.union1d(free, coefficients.joined)
            weights = np.abs(joint.rows / column_lengths(rows))[:, coefficients.joined].max(axis=1)
            rows = np.vstack([rows, joint.rows / weights[:, None]])
        dependent = free[dependent_columns(rows[:, free])]
        if len(dependent):
            names = ", ".join(data.layout.columns[i] for i in dependent[:8])
            raise InputError(
                f"The design is rank-deficient: these {data.count:,} rows cannot tell apart the "
                f"coefficients of {names}, so a flat prior gives no posterior. Drop a column, "
                "add rows, or give a proper prior such as priors.Normal(0, 10)."
            )


@dataclass(frozen=True)
class LinearPredictor(FormulaPriors, Model):
    """A model whose formula has the response on its left."""


class BoundLinearPredictor(BoundModel):
    model: LinearPredictor

    @property
    def priors(self) -> dict[str, object]:
        return self.model.priors(self.layout)

    def without_priors(self) -> Self:
        return type(self)(self.model.with_flat_priors(self.layout).resolve(self.data), self.data)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return ("The slopes' prior sds are multiplied by prior_scale.",) * self.model.infers_scale

    @cached_property
    def dependences(self) -> tuple[Dependence, ...]:
        return Dependence.every(self.data)

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        model, notes = self.model, column_notes(self.data, self.dependences)
        is_gaussian = isinstance(model.prior, MultivariateNormal | Correlated | None)
        if self.dependences or posterior.kind == "point" or model.infers_scale or not is_gaussian:
            return notes
        prior = model.coefficients(self.layout)
        return notes + nearly_collinear(self.data, prior, posterior.draws["coef"])


def _factors(name: object) -> list[str]:
    """The sorted factors of a term or a column. A colon in brackets does not split."""
    factors, depth = [""], 0
    for mark in str(name).replace(" ", "").replace("`", ""):
        depth += (mark in "([") - (mark in ")]")
        if mark == ":" and not depth:
            factors.append("")
        else:
            factors[-1] += mark
    return sorted(factors)
