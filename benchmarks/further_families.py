"""A regression without group terms, stated for posterity and its peers in any response family."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders, regressions
from benchmarks.contenders import Draws
from benchmarks.regressions import COEFFICIENTS, Draw
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS = 5000


class Family(ABC):
    """A workload supplies the response."""

    bambi_name: str
    intercept = True
    start: np.ndarray
    """For the reference's search: the family's parameters, unconstrained."""

    @abstractmethod
    def simulate(self, rng: np.random.Generator, eta: np.ndarray) -> Any: ...

    @abstractmethod
    def posterity(self) -> Any: ...

    @abstractmethod
    def pymc(self, eta: Any, y: np.ndarray) -> None: ...

    @abstractmethod
    def numpyro(self, eta: Any, y: np.ndarray) -> None: ...

    @abstractmethod
    def bambi_priors(self) -> dict[str, Any]: ...

    @abstractmethod
    def from_bambi(self, draws: Draws) -> Draws:
        """The family's parameters, under the names that the other peers give them."""

    @abstractmethod
    def constrain(self, u: np.ndarray) -> Draws:
        """The family's parameters, from unconstrained values along the last axis."""

    @abstractmethod
    def log_density(self, u: np.ndarray, eta: np.ndarray, y: np.ndarray) -> float:
        """The log-likelihood, plus the log prior of the unconstrained values."""

    def rows(self, own: Draws) -> Draws:
        return own


def workload(title: str, family: Family, target: float) -> Workload:
    intercept = family.intercept

    def generate() -> pd.DataFrame:
        rng = np.random.default_rng(0)
        data, eta = regressions.generate(rng, ROWS, regressions.names(intercept))
        return data.assign(y=family.simulate(rng, eta))

    def observed(draw: Draw, data: pd.DataFrame) -> tuple[Any, np.ndarray]:
        eta = regressions.design(data, intercept) @ regressions.coefficients(draw)
        return eta, np.asarray(data["y"])

    def posterity_model(_: pd.DataFrame) -> Any:
        return regressions.posterity_model(intercept=intercept, family=family.posterity())

    def pymc_model(data: pd.DataFrame) -> Any:
        import pymc as pm

        with pm.Model() as model:
            family.pymc(*observed(regressions.pymc_draw, data))
        return model

    def numpyro_model(data: pd.DataFrame) -> None:
        family.numpyro(*observed(regressions.numpyro_draw, data))

    def bambi_model(data: pd.DataFrame) -> Any:
        priors = family.bambi_priors()
        return regressions.bambi_model(data, family.bambi_name, priors, intercept=intercept)

    def label(draws: Draws, _: pd.DataFrame) -> Draws:
        own = {name: draws[name] for name in family.constrain(family.start)}
        return {**regressions.label(draws["w"], intercept), **family.rows(own)}

    def bambi_label(draws: Draws, _: pd.DataFrame) -> Draws:
        own = family.from_bambi(draws)
        return {**regressions.bambi_label(draws, intercept), **family.rows(own)}

    def reference(data: pd.DataFrame) -> pd.DataFrame:
        x, y = regressions.design(data, intercept), np.asarray(data["y"])

        def log_density(u: np.ndarray) -> float:
            w, own = np.split(u, [COEFFICIENTS])
            return regressions.log_prior(w, np.zeros(0)) + family.log_density(own, x @ w, y)

        return sampled_reference(
            log_density,
            np.r_[np.zeros(COEFFICIENTS), family.start],
            lambda u: label({"w": u, **family.constrain(u[:, COEFFICIENTS:])}, data),
        )

    return Workload(
        title=f"{title}, {ROWS:,} × {COEFFICIENTS}",
        data=generate,
        reference=reference,
        contenders=[
            *contenders.everyone(posterity_model, pymc_model, numpyro_model, label),
            contenders.bambi_nutpie(bambi_model, bambi_label, low_rank=True),
        ],
        best_peers=["NumPyro diagonal", "NumPyro dense"],
        targets=[Target("posterity auto", target)],
    )
