"""A family's parameters, in the forms that densities, PyMC and predictions need."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.common.noise import as_given, positive_variable
from posterity.models.regression.predictor import Predictor
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import Beta, Exponential, Flat
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.settings import stated_size

EXTRA_MASSES = "zero_inflation", "hurdle", "ones"
"""Probabilities that have no default, since the model lacks them unless they are asked for."""


@struct
class FamilyParameters:
    """All of it follows from the family's `supports`, `known` and `precision_powers`."""

    family: Any

    @property
    def settings(self) -> dict[str, ScalarPrior | float | Predictor]:
        """One that is None is absent."""
        each = ((name, getattr(self.family, name)) for name in self.family.supports)
        return {name: own for name, own in each if own is not None}

    @property
    def priors(self) -> dict[str, ScalarPrior]:
        return {n: own for n, own in self.settings.items() if isinstance(own, ScalarPrior)}

    @property
    def formulas(self) -> dict[str, Predictor]:
        return {n: own for n, own in self.settings.items() if isinstance(own, Predictor)}

    @property
    def numbers(self) -> dict[str, float]:
        each = (self.settings | self.family.known).items()
        return {name: float(own) for name, own in each if isinstance(own, int | float)}

    @property
    def columns(self) -> dict[str, str]:
        return {name: own for name, own in self.family.known.items() if isinstance(own, str)}

    @property
    def blocks(self) -> tuple[Block, ...]:
        supports = self.family.supports
        return tuple(Block(n, [prior], support=supports[n]) for n, prior in self.priors.items())

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(map(Variable, self.priors))

    @property
    def origin(self) -> tuple[float, ...]:
        """Any values of the design columns from which the free parameters measure η."""
        return ()

    def shown(self, layout: Layout) -> dict[str, object]:
        """For `fit.priors`."""
        found: dict[str, object] = {}
        for name, setting in self.settings.items():
            if isinstance(setting, Predictor):
                each = setting.priors(layout.predictors[name])
                found |= {f"{name}_{label}": prior for label, prior in each.items()}
            elif setting:
                found[name] = setting
        return as_given(found) | {n: v for n, v in self.family.known.items() if type(v) is float}

    def derive(self, free: Parameters) -> Parameters:
        """Any of `variables` that are functions of the parameters and the coefficients."""
        return {}

    def pymc(self) -> dict[str, Any]:
        """Variables of the enclosing model, and the numbers."""
        known = {name: np.float64(value) for name, value in self.numbers.items()}
        return known | {name: positive_variable(name, each) for name, each in self.priors.items()}

    def values(self, draws: Parameters) -> Parameters:
        """Each parameter that all rows share, as a column, for `predictive`."""
        known = {name: np.full((1, 1), value) for name, value in self.numbers.items()}
        return known | {n: draws[n].reshape(len(draws[n]), -1) for n in self.priors}

    def at_rows(self, rows: Rows) -> dict[str, Array]:
        """What the family reads from each row, beside its parameters."""
        return {name: rows.named[name] for name in self.columns}

    def at_precision(self, values: Mapping[str, Any], precision: Any) -> dict[str, Any]:
        """The values for rows with such weights, or with none."""
        powers = {} if precision is None else self.family.precision_powers
        return {n: v * precision ** powers[n] if n in powers else v for n, v in values.items()}

    def typical_factor(self, data: Data, name: str) -> float:
        """What a typical row's precision weight multiplies a parameter by."""
        return float(data.typical_precision ** self.family.precision_powers.get(name, 0))

    @property
    def has_noise(self) -> bool:
        """Whether noise is added to η, which then has the unit of the working response."""
        return "noise_sd" in self.family.supports

    def stated_noise(self, data: Data) -> float:
        """The sd that the settings give the noise, or 0 if the data may make it as small as any."""
        if "noise_sd" in self.columns:
            return float(np.average(data.rows.named["noise_sd"], weights=data.weights))
        return stated_size(self.settings.get("noise_sd")) * self.typical_factor(data, "noise_sd")

    # These return the family with other settings.

    def spanning(self, data: Data, size: float) -> Any:
        """With the defaults that must span the response, whose sd on η's scale is `size`."""
        if not self.has_noise or "noise_sd" in (*self.settings, *self.columns):
            return self.family
        rate = self.typical_factor(data, "noise_sd") / size
        return replace(self.family, noise_sd=Exponential(rate))

    def about_origin(self, columns: int) -> Any:
        """For so many other columns, which are measured from the `origin`."""
        return self.family

    def flat(self, layout: Layout) -> Any:
        supports = self.family.supports
        flat = {n: Beta(1, 1) if supports[n] is Support.UNIT else Flat() for n in self.priors}
        own = {n: each.with_flat_priors(layout.predictors[n]) for n, each in self.formulas.items()}
        return replace(self.family, **flat, **own)

    def unset(self) -> Any:
        """With a default prior for each. Any of `EXTRA_MASSES` stays, as one constant."""
        kept = {name: Beta(1, 1) for name in EXTRA_MASSES if name in self.settings}
        return replace(self.family, **dict.fromkeys(self.family.supports) | kept)
