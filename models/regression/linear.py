"""Bayesian linear regression."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import DegenerateError, InputError
from posterity.core.layout import Layout
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import NormalPredictive
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.densities.space import Block, Space
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import least_squares
from posterity.models.common.linear_posterior import (
    ConjugatePosterior,
    GivenNoise,
    IntegratedPosterior,
)
from posterity.models.common.linear_predictor import Regression, observe, spread
from posterity.models.common.noise import Noise, Setting, checked_noise
from posterity.numerics.arrays import Parameters
from posterity.priors import Exponential, Flat, InverseGamma, MultivariateNormal, NormalInverseGamma


@dataclass(frozen=True)
class LinearRegression(Regression, tag="LinearRegression"):
    """y ~ N(Φw, σ²), where the formula builds the design matrix Φ.

    `coef` is one prior for every slope, or a dict from term to prior. `noise_sd` or
    `noise_variance` is a prior, or a number if the noise is known. `prior` replaces the separate
    priors by a `MultivariateNormal` or a `NormalInverseGamma`. What is left out is scaled to
    the data.

    >>> import posterity as po
    >>> table = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
    >>> model = LinearRegression("y ~ x", coef=Flat(), intercept=Flat(), noise_sd=1)
    >>> po.fit(model, table).summary()["mean"].round(3).tolist()
    [-69.0, 0.8]
    """

    _: KW_ONLY
    noise_sd: Setting | None = None
    noise_variance: Setting | None = None

    command = "linear"
    title = "Linear regression"
    joint_priors = (MultivariateNormal, NormalInverseGamma)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(**checked_noise(self.noise_sd, self.noise_variance))
        if self._conjugate and (self.noise_sd or self.noise_variance):
            raise InputError("NormalInverseGamma covers the noise, so leave out noise_sd=.")

    @property
    def needs(self) -> Literal["statistics", "rows"]:
        return "rows" if self.infers_scale else "statistics"

    @property
    def _conjugate(self) -> NormalInverseGamma | None:
        return self.prior if isinstance(self.prior, NormalInverseGamma) else None

    @property
    def _noise(self) -> Noise:
        if prior := self._conjugate:
            return Noise(InverseGamma(prior.shape, prior.scale), 2)
        return Noise.of(self.noise_sd, self.noise_variance)

    def coefficients(self, layout: Layout) -> Coefficients:
        """Under the conjugate prior, that of w/σ."""
        if prior := self._conjugate:
            return Coefficients.multivariate(*prior.moments(layout.columns))
        return super().coefficients(layout)

    def resolve(self, data: Data) -> Self:
        scale = _response_scale(data)
        model = self.with_default_priors(data, data.statistics.mean[-1], scale)
        if not (self._conjugate or self.noise_sd or self.noise_variance):
            model = replace(model, noise_sd=Exponential(1 / scale))
        model.refuse_unidentified(data)
        model._refuse_improper_noise(data)
        return model

    def priors(self, layout: Layout) -> dict[str, object]:
        if self._conjugate:
            return {"coef, noise_variance": self.prior}
        return {**super().priors(layout), self._noise.name: self._noise.setting}

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        return *self.coefficient_variables(layout), *self._noise.variables

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        with pm.Model(coords={"term": data.layout.columns, "row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "term"))
            if prior := self._conjugate:
                sd = self._noise.pymc()
                mean, cov = prior.moments(data.layout.columns)
                coef = pm.MvNormal("coef", mean, chol=sd * np.linalg.cholesky(cov), dims="term")
            else:
                coef, sd = self.pymc_coefficients(data, self._rough_noise(data)), self._noise.pymc()
            observe(pm.Normal, data.y, data.weights, mu=x @ coef, sigma=sd)
        return model

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> NormalPredictive:
        return NormalPredictive(parameters["coef"] @ rows.x.T, self._noise.variance(parameters))

    def closed_form(self, data: Data) -> ClosedForm | None:
        coefficients, noise = self.coefficients(data.layout), self._noise
        if self.infers_scale or not coefficients.is_gaussian:
            return None
        prior = coefficients.as_gaussian()
        if conjugate := self._conjugate:
            return ConjugatePosterior(data.statistics, prior, conjugate.shape, conjugate.scale)
        scale = _response_scale(data) if noise.prior else noise.known_sd
        given = GivenNoise(data.statistics, prior, scale)
        return IntegratedPosterior(
            given, noise, scale, self._finite_moments(data), self._proper(data)
        )

    def density(self, data: Data) -> Density:
        if self.infers_scale:
            return super().density(data)
        from posterity.densities.tuned import TunedDensity
        from posterity.models.regression import linear_density

        coefficients, noise = self.coefficients(data.layout), self._noise
        prior, conjugate = coefficients.as_gaussian(), self._conjugate is not None
        size = len(data.layout.columns)
        if conjugate:
            space = Space(*noise.blocks, Block("coef", [Flat()] * size, (size,)))
        else:
            space = Space(coefficients.block, *noise.blocks)
        statistics, scale = data.statistics, _response_scale(data)
        return TunedDensity(
            space,
            linear_density.likelihood(data, noise, prior if conjugate else None),
            lambda _: linear_density.starts(statistics, space, prior, noise, conjugate, scale),
            noise.derive,
            lambda: self.pymc(data),
            self._proper(data),
        )

    def maximum_likelihood(self, data: Data) -> Parameters:
        fitted = least_squares(data.statistics)
        if fitted.rank < len(fitted.coef):
            raise InputError(
                "The design is rank-deficient, so the maximum likelihood is not unique. "
                "Plug in the mode or the mean."
            )
        sd = np.array([fitted.residual / math.sqrt(data.statistics.count)])
        return {"coef": fitted.coef[None], **self._noise.parameters(sd)}

    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...]:
        finite = self._finite_moments(data)
        if finite == 2 or posterior.closed_form is not None or posterior.kind == "point":
            return ()
        advice = (
            "With so few rows the posterior sds are infinite, which draws cannot show. "
            "Add rows, or give the noise a lighter-tailed prior."
        )
        return (Check.at_least("finite moments", finite, 2, advice),)

    def _rough_noise(self, data: Data) -> float:
        if self._noise.prior is None:
            return self._noise.known_sd
        fitted = least_squares(data.statistics)
        return fitted.residual / math.sqrt(
            max(data.statistics.count - fitted.rank, 1)
        ) or _response_scale(data)

    def _proper(self, data: Data) -> bool:
        return self._noise.proper and not self.coefficients(data.layout).flat.any()

    def _tail_decay(self, data: Data) -> float:
        """t, where p(σ | y) ∝ σ⁻ᵗ for large σ. Each flat coefficient uses up a row."""
        flat = int(self.coefficients(data.layout).flat.sum())
        return self._noise.decay_at_infinity + data.statistics.count - flat

    def _finite_moments(self, data: Data) -> int:
        return sum(self._tail_decay(data) > order + 1 for order in (1, 2))

    def _refuse_improper_noise(self, data: Data) -> None:
        if self._tail_decay(data) <= 1:
            raise InputError(
                f"With {data.count} row(s) and flat priors, nothing bounds the noise from above, "
                "so there is no posterior. Add rows, or give noise_sd a proper prior or a number."
            )
        fitted = least_squares(data.statistics)
        spare_rows = data.statistics.count - fitted.rank
        if (
            not (fitted.residual or self._conjugate)
            and self._noise.power_at_zero - spare_rows <= -1
        ):
            raise DegenerateError(
                f"The formula fits {data.layout.response} perfectly, so the noise collapses to "
                "zero and there is no posterior. Give noise_sd a number, or a prior that "
                "vanishes at zero, such as priors.LogNormal(0, 1)."
            )


def _response_scale(data: Data) -> float:
    return float(spread(data.statistics.mean, data.statistics.sd)[-1])
