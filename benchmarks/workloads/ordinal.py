"""Ratings from 1 to 5 under a logit link. The cutpoints share a Normal prior, and must rise."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.contenders import Draws
from benchmarks.further_families import Family, workload

TRUE_CUTPOINTS = np.array([-2.0, -0.5, 0.5, 1.5])
COUNT = len(TRUE_CUTPOINTS)
CUTPOINT_SD = 5.0


class Ordinal(Family):
    bambi_name = "cumulative"
    intercept = False
    start = np.zeros(COUNT)

    def simulate(self, rng: np.random.Generator, eta: np.ndarray) -> pd.Categorical:
        return pd.Categorical(1 + np.searchsorted(TRUE_CUTPOINTS, rng.logistic(eta)), ordered=True)

    def posterity(self) -> Any:
        from posterity import families, priors

        return families.Ordinal(link="logit", cutpoints=priors.Normal(0, CUTPOINT_SD))

    def pymc(self, eta: Any, y: np.ndarray) -> None:
        import pymc as pm

        pm.OrderedLogistic(
            "y", eta, pymc_cutpoints("cutpoints", shape=COUNT), compute_p=False, observed=y - 1
        )

    def numpyro(self, eta: Any, y: np.ndarray) -> None:
        from numpyro import factor, sample
        from numpyro.distributions import ImproperUniform, Normal, OrderedLogistic, constraints

        cutpoints = sample("cutpoints", ImproperUniform(constraints.ordered_vector, (), (COUNT,)))
        factor("prior", Normal(0.0, CUTPOINT_SD).log_prob(cutpoints).sum())
        sample("y", OrderedLogistic(eta, cutpoints), obs=y - 1)

    def bambi_priors(self) -> dict[str, Any]:
        from bambi import Prior

        return {"threshold": Prior("Cutpoints", dist=pymc_cutpoints)}

    def from_bambi(self, draws: Draws) -> Draws:
        return {"cutpoints": draws["threshold"]}

    def constrain(self, u: np.ndarray) -> Draws:
        return {"cutpoints": np.concatenate([u[..., :1], np.exp(u[..., 1:])], axis=-1).cumsum(-1)}

    def log_density(self, u: np.ndarray, eta: np.ndarray, y: np.ndarray) -> float:
        cutpoints = self.constrain(u)["cutpoints"]
        edges = np.r_[-np.inf, cutpoints, np.inf]
        chance = special.expit(edges[y] - eta) - special.expit(edges[y - 1] - eta)
        return np.log(chance).sum() + u[1:].sum() - cutpoints @ cutpoints / (2 * CUTPOINT_SD**2)

    def rows(self, own: Draws) -> Draws:
        return {f"cutpoints[{k + 1}|{k + 2}]": own["cutpoints"][..., k] for k in range(COUNT)}


def pymc_cutpoints(name: str, **size: Any) -> Any:
    import pymc as pm

    ordered = pm.distributions.transforms.ordered
    rising = np.linspace(-1, 1, COUNT)  # the prior's own start has them all equal
    return pm.Normal(name, 0, CUTPOINT_SD, transform=ordered, initval=rising, **size)


WORKLOAD = workload("Ordinal regression with five levels", Ordinal(), target=15)
