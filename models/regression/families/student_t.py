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
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.rival_fits import robust_starts
from posterity.models.regression.family import Setting, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.special import log_student_cdf, log_student_constant
from posterity.numerics.vectorised import log1p_positive
from posterity.priors import Gamma
from posterity.priors.base import Support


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

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        return robust_starts(self, data, prior, super().starts(data, prior, rng))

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
