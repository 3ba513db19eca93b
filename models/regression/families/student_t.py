"""Numbers with outliers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.from_scipy import from_scipy
from posterity.distributions.student import Student
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.rival_fits import RIVAL_DF, rival_fits
from posterity.models.regression.family import Setting, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.special import log_student_cdf, log_student_constant
from posterity.numerics.vectorised import log1p_positive
from posterity.priors import Gamma
from posterity.priors.base import Support

_REWEIGHTINGS, _START_DF = 10, 3


@dataclass(frozen=True)
class StudentT(Censorable, tag="StudentTFamily"):
    """(y − η)/noise_sd is Student-t with `df` degrees of freedom. `noise_sd` is its scale."""

    noise_sd: Setting = None
    df: Setting = None

    name = "student-t"
    mean_link = "identity"
    title = "Student-t regression"
    supports: ClassVar = {"noise_sd": Support.POSITIVE, "df": Support.POSITIVE}
    precision_powers: ClassVar = {"noise_sd": -0.5}

    def resolve(self, data: Data) -> Self:
        return replace(self, df=self.df or Gamma(2, 0.1))

    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        return self.recorded(rows), np.ones(len(rows))

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        return location_and_scale(self.working_statistics(data))

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        """Least squares, the fit that discounts its outliers, and rivals. Each may be a mode."""
        plain, rows = super().starts(data, prior, rng), data.rows
        y, coef = self.recorded(rows) - rows.offset, plain[0].coef
        x, y = (rows.x.T / rows.noise_scales).T, y / rows.noise_scales
        for _ in range(_REWEIGHTINGS):
            squares = (y - x @ coef) ** 2
            scale = math.sqrt(2 * np.median(squares)) or self.working_sd(data)
            roots = np.sqrt(rows.weighted((_START_DF + 1) / (_START_DF * scale**2 + squares)))
            coef, root = gaussian_update(x * roots[:, None], y * roots, prior.as_gaussian())

        def start(change: Array | float, noise_sd: float, df: float) -> Start:
            guesses, width = {"noise_sd": noise_sd, "df": df}, 2 / data.statistics.count**0.5
            own = {name: (value, width * value) for name, value in guesses.items()}
            return Start(coef + change, root * (noise_sd / scale), own)

        rivals = rival_fits(x @ root, y - x @ coef)
        others = [start(root @ change, noise_sd, RIVAL_DF) for change, noise_sd in rivals]
        return [start(0.0, scale, _START_DF), *plain, *others]

    def residual_variance(self, data: Data, parameters: Parameters) -> Array:
        """The squared scale, since a variance may not exist."""
        return parameters["noise_sd"] ** 2

    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        return pm.StudentT, {"nu": parameters["df"], "mu": eta, "sigma": parameters["noise_sd"]}

    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        return from_scipy(Student(), df=parameters["df"], loc=eta, scale=parameters["noise_sd"])

    @staticmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        use_widest_vectors()
        scale, df = parameters[0], parameters[1]
        inverse, count, logs, shares = 1 / (df * scale * scale), 0.0, 0.0, 0.0
        for n in range(len(y)):
            residual = y[n] - eta[n]
            square = residual * residual * inverse
            pull = weights[n] * inverse * residual / (1 + square)
            count += weights[n]
            logs += weights[n] * log1p_positive(square)
            shares += pull * residual
            eta[n] = (df + 1) * pull
        constant, by_df = log_student_constant(df)
        gradient[0] += ((df + 1) * shares - count) / scale
        gradient[1] += count * by_df + ((1 + 1 / df) * shares - logs) / 2
        return float(count * (constant - math.log(scale)) - (df + 1) / 2 * logs)

    @staticmethod
    def log_tail(eta: float, y: float, side: float, parameters: Array, gradient: Array) -> float:
        scale, df = parameters[0], parameters[1]
        t = side * (eta - y) / scale
        value = log_student_cdf(t, df)
        slope = math.exp(
            log_student_constant(df)[0] - (df + 1) / 2 * math.log1p(t * t / df) - value
        )
        gradient[0], gradient[-1] = -slope * t / scale, slope * side / scale
        # The slope in df has no closed form.
        gradient[1] = (log_student_cdf(t, 1.0003 * df) - log_student_cdf(t, 0.9997 * df)) / (
            6e-4 * df
        )
        return value
