"""A response with outliers, whose scale and degrees of freedom are both inferred."""

from typing import Any

import numpy as np
from scipy import stats

from benchmarks.contenders import Draws
from benchmarks.further_families import Family, workload
from benchmarks.regressions import SD_RATE

TRUE_DF = 4.0
DF_SHAPE, DF_RATE = 2.0, 0.1  # of its Gamma prior


class StudentT(Family):
    bambi_name = "t"
    start = np.log([1.0, TRUE_DF])

    def simulate(self, rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
        return eta + rng.standard_t(TRUE_DF, len(eta))

    def posterity(self) -> Any:
        from posterity import families, priors

        return families.StudentT(
            noise_sd=priors.Exponential(SD_RATE), df=priors.Gamma(DF_SHAPE, DF_RATE)
        )

    def pymc(self, eta: Any, y: np.ndarray) -> None:
        import pymc as pm

        df, noise_sd = pm.Gamma("df", DF_SHAPE, DF_RATE), pm.Exponential("noise_sd", SD_RATE)
        pm.StudentT("y", nu=df, mu=eta, sigma=noise_sd, observed=y)

    def numpyro(self, eta: Any, y: np.ndarray) -> None:
        from numpyro import distributions, sample

        df = sample("df", distributions.Gamma(DF_SHAPE, DF_RATE))
        noise_sd = sample("noise_sd", distributions.Exponential(SD_RATE))
        sample("y", distributions.StudentT(df, eta, noise_sd), obs=y)

    def bambi_priors(self) -> dict[str, Any]:
        from bambi import Prior

        return {
            "sigma": Prior("Exponential", lam=SD_RATE),
            "nu": Prior("Gamma", alpha=DF_SHAPE, beta=DF_RATE),
        }

    def from_bambi(self, draws: Draws) -> Draws:
        return {"noise_sd": draws["sigma"], "df": draws["nu"]}

    def constrain(self, u: np.ndarray) -> Draws:
        return {"noise_sd": np.exp(u[..., 0]), "df": np.exp(u[..., 1])}

    def log_density(self, u: np.ndarray, eta: np.ndarray, y: np.ndarray) -> float:
        noise_sd, df = np.exp(u)
        prior = u[0] - SD_RATE * noise_sd + DF_SHAPE * u[1] - DF_RATE * df
        return stats.t.logpdf(y, df, eta, noise_sd).sum() + prior


WORKLOAD = workload("Student-t regression", StudentT(), target=10)
