"""Poisson counts with one Gaussian process, stated for posterity and for each of its peers.

The process has an sd and one share between 0 and 1, whose prior is uniform.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special

from benchmarks import contenders, regressions
from benchmarks.contenders import Draws
from benchmarks.multilevel import named
from benchmarks.regressions import COEF_SD, SD_RATE, Draw
from benchmarks.workload import Target, Workload

WIDE = 1000.0  # the sd of a vector whose density is added apart


class Peer(NamedTuple):
    """What PyMC and NumPyro spell differently."""

    draw: Draw
    add: Callable[[str, Any], Any]
    """Adds a term to the log density."""
    scan: Callable[..., Any]
    """`scan(step, first, xs, *constants)`: each value is `step(x, the one before, *constants)`."""
    log: Callable[[Any], Any]


class DependentCounts(ABC):
    term: str
    second: str
    """The name of the share in posterity's summary."""
    truth: tuple[float, float, float]
    """The intercept, the sd and the share."""

    @abstractmethod
    def correlations(self, share: float) -> np.ndarray: ...

    @abstractmethod
    def predictor(self, peer: Peer, level: Any, sd: Any, share: Any, centred: bool) -> Any: ...

    @abstractmethod
    def settings(self) -> dict[str, Any]: ...

    def generate(self) -> pd.DataFrame:
        rng, (level, sd, share) = np.random.default_rng(0), self.truth
        root = np.linalg.cholesky(self.correlations(share))
        y = rng.poisson(np.exp(level + sd * root @ rng.normal(size=len(root))))
        return pd.DataFrame({"place": np.arange(len(y)), "y": y})

    def posterity_model(self, _: pd.DataFrame) -> Any:
        from posterity import models, priors

        own = {"intercept": priors.Normal(0, COEF_SD), "process_sd": priors.Exponential(SD_RATE)}
        own |= {self.second: priors.Beta(1, 1), **self.settings()}
        return models.Regression(f"y ~ {self.term}", "poisson", **own)

    def _eta(self, peer: Peer, centred: bool) -> Any:
        level, sd = peer.draw("w", "Normal", 0.0, COEF_SD), peer.draw("sd", "Exponential", SD_RATE)
        return self.predictor(peer, level, sd, peer.draw("share", "Beta", 1.0, 1.0), centred)

    def pymc_model(self, data: pd.DataFrame, centred: bool) -> Any:
        import pymc as pm
        import pytensor

        def scan(step: Any, first: Any, xs: Any, *constants: Any) -> Any:
            return pytensor.scan(step, xs, first, list(constants), return_updates=False)

        with pm.Model() as model:
            eta = self._eta(Peer(regressions.pymc_draw, pm.Potential, scan, pm.math.log), centred)
            pm.Poisson("y", pm.math.exp(eta), observed=data["y"].to_numpy())
        return model

    def numpyro_model(self, data: pd.DataFrame, centred: bool) -> None:
        from jax import lax
        from jax import numpy as jnp
        from numpyro import distributions, factor, sample

        def scan(step: Any, first: Any, xs: Any, *constants: Any) -> Any:
            return lax.scan(lambda last, x: (step(x, last, *constants),) * 2, first, xs)[1]

        eta = self._eta(Peer(regressions.numpyro_draw, factor, scan, jnp.log), centred)
        sample("y", distributions.Poisson(jnp.exp(eta)), obs=data["y"].to_numpy())

    def label(self, draws: Draws, _: pd.DataFrame) -> Draws:
        own = {f"process_sd[{self.term}]": "sd", f"{self.second}[{self.term}]": "share"}
        return {row: draws[name] for row, name in (own | {"coef[Intercept]": "w"}).items()}

    def reference(self, data: pd.DataFrame) -> pd.DataFrame:
        """Laplace's approximation over η, on a grid of the sd's log and the share's logit."""
        y = data["y"].to_numpy()
        eta = np.full(len(y), np.log(y.mean()))

        def at(u: np.ndarray) -> tuple[float, float, float]:
            """The log posterior, and the intercept's mean and variance."""
            sd, share, step = np.exp(u[0]), special.expit(u[1]), np.inf
            prior = sd**2 * self.correlations(share) + COEF_SD**2
            while np.abs(step).max() > 0.001:
                rates = np.exp(eta)
                root = linalg.cho_factor(prior + np.diag(1 / rates))
                pull = linalg.cho_solve(root, eta + y / rates - 1)
                eta[:] += (step := prior @ pull - eta)
            value = y @ eta - np.exp(eta).sum() - pull @ eta / 2 + u[0] - SD_RATE * sd
            value += np.log(share * (1 - share)) - np.log(np.diag(root[0]) * rates**0.5).sum()
            inverse = np.triu(linalg.lapack.dpotri(root[0])[0])
            cov = np.diag(1 / rates) - (inverse + np.triu(inverse, 1).T) / np.outer(rates, rates)
            # The next terms of the expansion (Shun and McCullagh). Each derivative is the rate.
            skews = rates * np.diag(cov)
            value += (skews @ cov @ skews - skews @ np.diag(cov)) / 8
            value += rates @ (cov * cov * cov) @ rates / 12
            sums = linalg.cho_solve(root, np.full(len(y), COEF_SD**2))
            lower = np.diag(cov) / 2  # what the skewness takes off each working response
            return value, COEF_SD**2 * pull.sum() - sums @ lower, COEF_SD**2 * (1 - sums.sum())

        start = [np.log(self.truth[1]), special.logit(self.truth[2])]
        found = optimize.minimize(lambda u: -at(u)[0], start, method="Nelder-Mead", tol=0.05).x
        steps = 0.1 * np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, -1]])
        zero, *around = (at(found + step)[0] for step in steps)
        own, both = 2 * zero - np.add(around[:2], around[2:4]), 2 * zero - sum(around[4:])
        hessian = (np.diag(own) + (1 - np.eye(2)) * (both - own.sum()) / 2) / 0.1**2
        axes = np.linalg.cholesky(np.linalg.inv(hessian))
        grid = found + np.array(list(product(np.arange(-3, 4) * 1.3, repeat=2))) @ axes.T
        values, means, variances = np.transpose([at(u) for u in grid])
        weights = special.softmax(values)
        rows = self.label(
            {"sd": np.exp(grid[:, 0]), "share": special.expit(grid[:, 1]), "w": means}, data
        )
        each = pd.DataFrame(rows)
        spread = weights @ (each - weights @ each) ** 2 + [0, 0, weights @ variances]
        return pd.DataFrame({"mean": weights @ each, "sd": spread**0.5}, each.columns)

    def workload(self, title: str, best_peer: str) -> Workload:
        peers = []
        for centred in True, False:
            build, model = (
                partial(f, centred=centred) for f in (self.pymc_model, self.numpyro_model)
            )
            peers += [named(contenders.pymc_nutpie(build, self.label), centred)]
            peers += [named(contenders.numpyro_nuts(model, self.label, "", dense=False), centred)]
        return Workload(
            title=title,
            data=self.generate,
            reference=self.reference,
            contenders=[contenders.posterity(self.posterity_model, "auto"), *peers],
            best_peers=[best_peer],
            targets=[Target("posterity auto", 30)],
            leeway=3,
        )
