"""Overdispersed counts, where every row of every gradient costs a digamma function."""

from typing import Any

import numpy as np
from scipy import stats

from benchmarks.contenders import Draws
from benchmarks.further_families import Family, workload

TRUE_SHAPE = 3.0
SHAPE_RATE = 0.1  # of its Exponential prior


class NegativeBinomial(Family):
    bambi_name = "negativebinomial"
    start = np.zeros(1)

    def simulate(self, rng: np.random.Generator, eta: np.ndarray) -> np.ndarray:
        return rng.negative_binomial(TRUE_SHAPE, TRUE_SHAPE / (TRUE_SHAPE + np.exp(1 + eta)))

    def posterity(self) -> Any:
        from posterity import families, priors

        return families.NegativeBinomial(shape=priors.Exponential(SHAPE_RATE))

    def pymc(self, eta: Any, y: np.ndarray) -> None:
        import pymc as pm

        shape = pm.Exponential("shape", SHAPE_RATE)
        pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=shape, observed=y)

    def numpyro(self, eta: Any, y: np.ndarray) -> None:
        import jax.numpy as jnp
        from numpyro import sample
        from numpyro.distributions import Exponential, NegativeBinomialLogits

        shape = sample("shape", Exponential(SHAPE_RATE))
        sample("y", NegativeBinomialLogits(shape, eta - jnp.log(shape)), obs=y)

    def bambi_priors(self) -> dict[str, Any]:
        from bambi import Prior

        return {"alpha": Prior("Exponential", lam=SHAPE_RATE)}

    def from_bambi(self, draws: Draws) -> Draws:
        return {"shape": draws["alpha"]}

    def constrain(self, u: np.ndarray) -> Draws:
        return {"shape": np.exp(u[..., 0])}

    def log_density(self, u: np.ndarray, eta: np.ndarray, y: np.ndarray) -> float:
        shape = np.exp(u[0])
        likelihood = stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(eta))).sum()
        return likelihood + u[0] - SHAPE_RATE * shape


WORKLOAD = workload("Negative binomial regression", NegativeBinomial(), target=25)
