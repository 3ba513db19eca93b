"""The fixed term under a regularised horseshoe (Piironen and Vehtari).

The prior is on the slopes u of the `Orthogonal` columns, each for one sd of its column:
uⱼ ~ N(0, vⱼ), with 1/vⱼ = 1/(global·localⱼ)² + 1/slab². In the PyMC model a slope is non-centred
while its prior is narrower than its standard error, and centred beyond, as in `scaled`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.predictive import Forecaster
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.core.weights import is_survey
from posterity.models.common.orthogonal import Orthogonal
from posterity.models.regression.by_class import ByClass
from posterity.models.regression.family import Family
from posterity.models.regression.terms.class_fixed import ClassFixed
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.structs import struct
from posterity.priors import CentredNormal, Horseshoe, InverseGamma, Normal
from posterity.priors.base import ScalarPrior
from posterity.priors.scalar import SquareRoot

_SLAB_WIDTH, _USUAL_SHARE = 2.0, 0.1


def resolved(prior: Horseshoe, family: Family, data: Data) -> Horseshoe:
    layout = data.layout
    slopes = len(layout.columns) - (layout.intercept is not None)
    if not slopes:
        raise InputError("The formula has no slopes for the horseshoe to shrink. Leave it out.")
    if prior.expected and prior.expected >= slopes:
        raise InputError(
            f"Horseshoe's expected must be below the number of slopes, which is {slopes:,}, not "
            f"{prior.expected:g}. If they may all matter, leave out coef=."
        )
    if is_survey(data) or layout.series:
        raise InputError(
            "The horseshoe does not go with sampling weights or correlation=. Leave out coef=, or "
            "for a series add ar1(t | g) to the formula."
        )
    count = data.statistics.count
    usual = min(max(_USUAL_SHARE * min(slopes, count), 1), slopes / 2)
    has_noise = "noise_sd" in family.parameters.priors
    row_sd = data.typical_precision**-0.5 if has_noise else family.working_sd(data)
    return replace(
        prior,
        expected=prior.expected or usual,
        slab_scale=prior.slab_scale or _SLAB_WIDTH * family.location_and_scale(data)[1],
        standard_error=prior.standard_error or row_sd * _inflation(data) / math.sqrt(count),
    )


def _inflation(data: Data) -> float:
    """Of a typical standard error, by collinearity. It is about 1 for independent columns."""
    values = Orthogonal.of(data.layout, data.statistics).decomposition[1]
    return math.sqrt(np.mean(values**2)) / math.exp(np.log(values).mean()) if len(values) else 1.0


@struct
class Shrunk(Fixed):
    """It predicts as `plain` does. With classes, each has a level and slopes of its own."""

    plain: Fixed
    horseshoe: Horseshoe
    intercept: ScalarPrior | CentredNormal | None
    by_class: ByClass | None
    data: Data

    @cached_property
    def slopes(self) -> list[int]:
        return [i for i in range(len(self.layout.columns)) if i != self.layout.intercept]

    @cached_property
    def to_slopes(self) -> Sparse:
        """From u to the slopes of the formula's own columns."""
        design, at = Orthogonal.of(self.layout, self.data.statistics), self.slopes
        found = power = sparse.eye_array(len(at), format="csr")
        if self.layout.margins:
            lower = found - sparse.csr_array(design.combinations)[at][:, at]
            while (power := power @ lower).count_nonzero():  # it is triangular in some order
                found = found + power
        return sparse.csr_array(found @ sparse.diags_array(1 / design.spreads[at]))

    @property
    def level(self) -> tuple[ScalarPrior | None, Array]:
        """The prior of intercept + centreᵀ·slopes, and that centre."""
        if isinstance(own := self.intercept, CentredNormal):
            return Normal(own.mean, own.sd), np.array(own.centre)
        return own, np.zeros(len(self.slopes))

    @property
    def slab(self) -> ScalarPrior:
        df, scale = self.horseshoe.slab_df, cast("float", self.horseshoe.slab_scale)
        return SquareRoot(InverseGamma(df / 2, df * scale**2 / 2))

    @property
    def global_width(self) -> float:
        """In standard errors: the global scale at which `expected` slopes' scales pass two."""
        share = cast("float", self.horseshoe.expected) / len(self.slopes)
        return 2 * math.tan(math.pi / 2 * share)

    @property
    def basis(self) -> Array:
        """From the free classes' coefficients to the reported ones."""
        if (own := self.by_class) is None:
            return np.ones((1, 1))
        return np.eye(len(own.reported)) - (own.baseline is None) / len(own.labels)

    @cached_property
    def _classes(self) -> dict[str, Any]:
        return {"class": self.by_class.reported_labels} if self.by_class else {}

    @property
    def variables(self) -> tuple[Variable, ...]:
        dims = {"slope": tuple(self.layout.columns[i] for i in self.slopes), **self._classes}
        return (
            Variable("coef", {"term": self.layout.columns, **self._classes}),
            Variable("global_scale"),
            Variable("slab_scale"),
            Variable("local_scale", dims, reported=False),
            Variable("raw_slopes", dims, reported=False),
            *[Variable("level", self._classes, reported=False)] * (self.intercept is not None),
        )

    def _standard_error(self, free: Mapping[str, Any]) -> Any:
        return self.horseshoe.standard_error * free.get("noise_sd", 1.0)

    def _variances(self, free: Parameters) -> tuple[Array, Array]:
        """v, and v over the squared standard error."""
        local = free["local_scale"].T
        variances = 1 / ((local * free["global_scale"]) ** -2 + free["slab_scale"] ** -2)
        return variances.T, (variances / self._standard_error(free) ** 2).T

    def named(self, free: Parameters, u: Array, intercept: Array) -> dict[str, Array]:
        """The other variables, from `u` (S, slopes, classes) and `intercept` (S, 1, classes)."""
        slopes = np.stack([each @ self.to_slopes.T for each in np.moveaxis(u, 2, 0)], axis=2)
        coef, shape = slopes, free["local_scale"].shape
        variances, signals = self._variances(free)
        found = {"raw_slopes": u.reshape(shape) * np.sqrt((1 + signals) / variances)}
        if (at := self.layout.intercept) is not None:
            found["level"] = (intercept[:, 0] + self.level[1] @ slopes).reshape(-1, *shape[2:])
            coef = np.concatenate([slopes[:, :at], intercept, slopes[:, at:]], axis=1)
        return found | {"coef": coef @ self.basis if self.by_class else coef[..., 0]}

    def _pymc_coef(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        error = self._standard_error(pm.modelcontext(None).named_vars)
        dims, classes = ("slope", *self._classes), tuple(self._classes)
        overall = pm.HalfStudentT(
            "global_scale", self.horseshoe.global_df, sigma=self.global_width * error
        )
        slab, local = self.slab.pymc("slab_scale"), pm.HalfCauchy("local_scale", 1.0, dims=dims)
        sd = overall * local / pt.sqrt(1 + (overall * local / slab) ** 2)
        widening = pt.sqrt(1 + (sd / error) ** 2)
        u = sd * pm.Normal("raw_slopes", 0.0, widening, dims=dims) / widening
        cells, (level, centre) = self.to_slopes.tocoo(), self.level
        slopes = pt.zeros_like(u)[cells.row].inc((u[cells.col].T * cells.data).T)
        coef = slopes
        if (at := self.layout.intercept) is not None and level is not None:
            intercept = level.pymc("level", dims=classes or None) - pt.dot(centre, slopes)
            coef = pt.concatenate([slopes[:at], intercept[None], slopes[at:]])
        if self.by_class is None:
            return pm.Deterministic("coef", coef, dims="term")
        coef = pm.Deterministic("coef", coef @ self.basis, dims=("term", "class"))
        return self.by_class.from_reported(coef)

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return self.plain.value(draws, rows)

    def forecaster(self, draws: Parameters) -> Forecaster:
        return cast("ClassFixed", self.plain).forecaster(draws)

    def shrinkage(self, draws: Parameters, prob: float) -> pd.DataFrame:
        """κ = 1/(1 + v/standard error²), from the least shrunk slope to the most."""
        signals = self._variances(draws)[1]
        shares = 1 / (1 + signals.reshape(len(signals), -1))
        lower, upper = np.quantile(shares, [(1 - prob) / 2, (1 + prob) / 2], axis=0)
        rows = pd.Index(replace(self.variables[3], name="coef").rows, name="parameter")
        table = pd.DataFrame({"mean": shares.mean(axis=0), "lower": lower, "upper": upper}, rows)
        return table.sort_values("mean", kind="stable")

    def description(self, draws: Parameters) -> str:
        signals = self._variances({name: each[::10] for name, each in draws.items()})[1]
        kept = (signals / (1 + signals)).sum() / len(signals)
        return (
            f"The horseshoe leaves the worth of {kept:.3g} of {signals[0].size:,} slopes. "
            "fit.shrinkage() ranks them."
        )
