"""The scales of a regression's default priors: first from the table, then from a pilot search."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np

from posterity.core.data import Data
from posterity.models.common import default_prior
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.linear_predictor import FormulaPriors
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.defaults.within import within_terms
from posterity.models.regression.families.parts.censoring import is_censored
from posterity.models.regression.families.parts.hurdles import past_hurdles
from posterity.models.regression.families.parts.working import (
    usual_predictor,
    working_noise,
    working_statistics,
)
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct

if TYPE_CHECKING:
    from posterity.densities.density import Density
    from posterity.models.common.pilot import Pilot, Priors

_STATED = 4.0  # times a stated sd. A default on that scale is worth 1% of a row
_CENSORED_LEVEL = 1.5  # noise sds. A wider prior lets the unseen rows' mean overshoot
_ATTENUATION = 2.0  # the pilot leaves out the random terms, which flattens its slopes


@struct
class Defaults:
    priors: "Priors"
    """A formula whose priors are all given may have none."""
    unit: float
    """How far the fixed terms may leave η unexplained."""
    size: float
    """How far the response would spread on η's scale, had none of it been censored."""
    needs_pilot: bool

    @classmethod
    def of(cls, formula: FormulaPriors, family: Family, data: Data, group_sd: float) -> Self:
        """`group_sd` is the size that the user's settings give the groups' effects."""
        layout, priors = data.layout, {}
        for name, own in family.parameters.formulas.items():
            if own.lacking(layout.predictors[name]):
                usual = usual_predictor(family, data, name)
                priors[f"{name}_coef"] = default_prior.by_range(data, usual, 1.0, name)
        data = past_hurdles(family, data)
        is_ridge = formula.prior_scale is not None or default_prior.is_wide(data)
        if not family.parameters.has_noise:
            location, scale = family.location_and_scale(data)
            if formula.lacking(layout) or layout.ordered:
                priors["coef"] = _on_link(formula, family, data, location, scale)
            return cls(priors, scale, math.sqrt(2) * scale, bool(priors) and not is_ridge)

        statistics = working_statistics(family, data)
        location, scale = location_and_scale(statistics)
        least = _STATED * math.hypot(family.parameters.stated_noise(data), group_sd)
        scale = max(scale, least)
        if is_censored(family) and not is_ridge:
            priors["coef"] = default_prior.by_range(data, location, scale, level=_CENSORED_LEVEL)
            return cls(priors, scale, scale, needs_pilot=True)
        if not (formula.lacking(layout) or layout.random):
            return cls(priors, scale, scale, needs_pilot=False)
        design = Orthogonal.of(layout, statistics)
        prior = default_prior.by_column(design, location, scale)
        unit = max(default_prior.residual_scale(design, prior, scale), least)
        if not is_ridge:
            within = None
            if layout.random and design.whitening.size and formula.lacking(layout):
                rows = data.rows
                y = family.working_response(rows)[0] - rows.offset
                left, used = within_terms(data, design, y - rows.x @ (design.inverse @ prior.mean))
                within = default_prior.Within(left, statistics.count - used, least)
            prior = default_prior.by_least_squares(design, prior, unit, within)
        elif formula.prior_scale is None:
            prior = default_prior.by_shrinkage(design, prior)
        return cls({**priors, "coef": prior}, unit, scale, needs_pilot=False)

    def piloted(
        self,
        formula: FormulaPriors,
        family: Family,
        data: Data,
        pooled: "Callable[[Self], Density]",
    ) -> Self:
        """`pooled` gives the posterior of the fixed terms alone, under some defaults."""
        from posterity.models.common.pilot import LINK_SHARE, Pilot, widened

        formulas = family.parameters.formulas.items()
        lacking = {f"{n}_coef": f.lacking(data.layout.predictors[n]) for n, f in formulas}
        lacking["coef"] = formula.lacking(data.layout)
        priors: Priors = {
            name: replace(p, columns=lacking[name]) for name, p in self.priors.items()
        }

        def density(priors: "Priors", factor: float) -> "Density":
            return pooled(replace(self, priors=priors, size=factor * self.size))

        unit, share = self.unit, LINK_SHARE * (_ATTENUATION if data.layout.random else 1)
        if not family.parameters.has_noise:
            priors, found = widened(priors, density, share)
        elif pilot := Pilot.loose(priors, density):  # the censored rows hide the response's scale
            unit = max(_noise(pilot, family, data), _STATED * family.parameters.stated_noise(data))
            priors = {**priors, "coef": priors["coef"].times(unit / self.unit)}
            found = {name: pilot.measured(name, prior) for name, prior in priors.items()}
            priors = {name: each.reaching(found[name], share) for name, each in priors.items()}
        else:
            return self
        explained = _sd_of_eta(data, priors["coef"], found["coef"]) if "coef" in found else 0.0
        size = max(self.size, math.hypot(explained, unit))
        return replace(self, priors=priors, unit=unit, size=size)

    def times(self, factor: float) -> Self:
        priors = {name: prior.times(factor) for name, prior in self.priors.items()}
        return replace(self, priors=priors, size=factor * self.size)


def _on_link(
    formula: FormulaPriors, family: Family, data: Data, location: float, unit: float
) -> default_prior.DefaultPrior:
    if formula.prior_scale is None and not default_prior.is_wide(data):
        return default_prior.by_range(data, location, unit)
    design = Orthogonal.of(layout := data.layout, working_statistics(family, data))
    if formula.prior_scale:
        return default_prior.by_column(design, location, unit)
    design = default_prior.with_robust_spreads(design, data)
    base = default_prior.by_column(design, location, unit)
    if layout.classes:
        cuts = len(layout.classes) - 1 if layout.ordered else 1
        return default_prior.by_shrinkage_for_labels(design, base, cuts)
    return default_prior.by_shrinkage_on_link(design, base, working_noise(family, data))


def _sd_of_eta(data: Data, prior: default_prior.DefaultPrior, u: Array) -> float:
    statistics, coef = data.statistics, np.linalg.solve(prior.combinations, u)
    return float(np.linalg.norm(statistics.root[:, : len(coef)] @ coef) / statistics.count**0.5)


def _noise(pilot: "Pilot", family: Family, data: Data) -> float:
    """Its sd at the average row, or 0 if that was not inferred."""
    if "noise_sd" in family.parameters.formulas:
        average = data.of_predictor("noise_sd").statistics.mean[:-1]
        sd = math.exp(average @ pilot.peak["noise_sd_coef"][0])
    else:
        sd = float(pilot.peak["noise_sd"][0]) if "noise_sd" in pilot.peak else 0.0
    return sd * family.parameters.typical_factor(data, "noise_sd")
