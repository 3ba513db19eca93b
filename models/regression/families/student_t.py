"""Numbers with outliers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.distributions.from_scipy import from_scipy
from posterity.distributions.student import Student
from posterity.models.common.coefficients import Coefficients
from posterity.models.regression.families.parts.batches import Etas, InBatches, log_totals
from posterity.models.regression.families.parts.censoring import Censorable
from posterity.models.regression.families.parts.rival_fits import robust_starts
from posterity.models.regression.family import Setting, Start
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.special import log_student_cdf, log_student_constant
from posterity.numerics.vectorised import log1p_positive
from posterity.priors import Gamma
from posterity.priors.base import Support

_LARGE_DF = 1e4  # past it, 1 + t²/df has lost too many digits


@dataclass(frozen=True)
class StudentT(Censorable, InBatches, tag="StudentTFamily"):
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

    def suits_batches(self, rows: Rows) -> bool:
        return not self.is_censored

    def slopes(self, eta: Array, rows: Rows, parameters: Array) -> tuple[float, Array, Array]:
        (scale, df), residuals = parameters, rows.response - eta
        count, inverse = rows.total(np.ones(len(rows))), 1 / (df * scale**2)
        squares = residuals**2 * inverse
        pulls = rows.weighted(inverse * residuals / (1 + squares))
        logs, shares = rows.total(np.log1p(squares)), pulls @ residuals
        constant, by_df = log_student_constant(df if df > 1e-300 else math.nan)  # Γ(0) would raise
        by_df = count * by_df + ((1 + 1 / df) * shares - logs) / 2
        value = count * (constant - np.log(scale)) - (df + 1) / 2 * logs
        return value, (df + 1) * pulls, np.array([((df + 1) * shares - count) / scale, by_df])

    def totals(self, etas: Etas, parameters: Array) -> Array:
        (scale, df), logs = parameters, np.zeros(parameters.shape[1])
        unit = scale * np.sqrt(df)
        for some, z in etas.in_blocks(-1 / unit, 1 / unit):
            np.square(z, out=z)
            if df.max() < _LARGE_DF:
                logs += log_totals(np.add(z, 1, out=z), some)
            else:
                logs += some.total(np.log1p(z, out=z))
        constant = np.log(special.poch(df / 2, 0.5) / (unit * math.sqrt(math.pi)))
        return np.asarray(etas.rows.total(np.ones(len(etas.rows))) * constant - (df + 1) / 2 * logs)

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
