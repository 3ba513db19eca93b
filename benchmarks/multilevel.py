"""One regression with group terms, stated for posterity and for each of its peers.

The peers adapt a diagonal mass matrix. With hundreds of effects, warm-up is too short for a dense
one, and nutpie's low-rank adaptation gave Bambi no more effective draws in over twice the time.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders, regressions
from benchmarks.contenders import Draws
from benchmarks.regressions import SD_RATE, Draw
from benchmarks.workload import FitCall

SLOPE = "x1"  # the second coefficient
LKJ_ETA = 2.0
TRUE_SDS, TRUE_CORRELATION = (1.0, 0.5), 0.4  # of intercepts and slopes


@dataclass(frozen=True)
class Multilevel:
    """`levels` has each group's count, the largest first. `slopes` gives each a slope on SLOPE."""

    family: str
    rows: int
    levels: Mapping[str, int]
    slopes: bool = False

    @property
    def terms(self) -> list[str]:
        return [f"(1{f' + {SLOPE}' * self.slopes} | {group})" for group in self.levels]

    @property
    def has_noise(self) -> bool:
        return self.family == "gaussian"

    def generate(self, coefficients: int = regressions.COEFFICIENTS) -> pd.DataFrame:
        rng = np.random.default_rng(0)
        data, eta = regressions.generate(rng, self.rows, regressions.names()[:coefficients])
        cov = np.outer(TRUE_SDS, TRUE_SDS) * [[1, TRUE_CORRELATION], [TRUE_CORRELATION, 1]]
        for group, count in self.levels.items():
            data[group] = codes = rng.permutation(self.rows) % count
            intercept, slope = rng.multivariate_normal([0, 0], cov, count, method="cholesky").T
            eta += intercept[codes] + self.slopes * slope[codes] * data[SLOPE].to_numpy()
        if self.has_noise:
            return data.assign(y=rng.normal(eta))
        return data.assign(y=1 * (rng.logistic(eta) > 0))

    def posterity_model(self, _: pd.DataFrame) -> Any:
        from posterity import families, priors

        sd = priors.Exponential(SD_RATE)
        return regressions.posterity_model(
            *self.terms,
            family=families.Gaussian(noise_sd=sd) if self.has_noise else self.family,
            group_sd=sd,
            group_corr=priors.LKJ(LKJ_ETA) if self.slopes else None,
        )

    def predictor(self, draw: Draw, data: pd.DataFrame, centred: bool) -> Any:
        w, x = regressions.coefficients(draw), regressions.design(data)
        # Centring pays most when the coarsest group's effects lie around the coefficients.
        moved = centred * (1 + self.slopes)
        eta = x[:, moved:] @ w[moved:]
        for group in self.levels:
            around = w if centred and group == list(self.levels)[-1] else np.zeros(2)
            effects = self._effects(draw, group, around, centred)
            codes = data[group].to_numpy()
            eta += effects[0][codes]
            if self.slopes:
                eta += effects[1][codes] * x[:, 1]
        return eta

    def _effects(self, draw: Draw, group: str, around: Any, centred: bool) -> list[Any]:
        def normal(name: str, mean: Any, sd: Any) -> Any:
            vector = partial(draw, f"{name}_{group}", "Normal", size=self.levels[group])
            return vector(mean, sd) if centred else mean + sd * vector(0.0, 1.0)

        sd = draw(f"sd_{group}", "Exponential", SD_RATE, size=1 + self.slopes)
        intercept = normal("intercept", around[0], sd[0])
        if not self.slopes:
            return [intercept]
        # For two columns LKJ is a stretched Beta, which spares the peers all matrix algebra.
        corr = 2 * draw(f"beta_{group}", "Beta", LKJ_ETA, LKJ_ETA) - 1
        expected = around[1] + corr * sd[1] / sd[0] * (intercept - around[0])
        return [intercept, normal("slope", expected, sd[1] * (1 - corr**2) ** 0.5)]

    def pymc_model(self, data: pd.DataFrame, centred: bool) -> Any:
        import pymc as pm

        with pm.Model() as model:
            eta, y = self.predictor(regressions.pymc_draw, data, centred), data["y"].to_numpy()
            if self.has_noise:
                pm.Normal("y", eta, pm.Exponential("noise_sd", SD_RATE), observed=y)
            else:
                pm.Bernoulli("y", logit_p=eta, observed=y)
        return model

    def numpyro_model(self, data: pd.DataFrame, centred: bool) -> None:
        from numpyro import sample
        from numpyro.distributions import Bernoulli, Exponential, Normal

        eta, y = self.predictor(regressions.numpyro_draw, data, centred), data["y"].to_numpy()
        if self.has_noise:
            sample("y", Normal(eta, sample("noise_sd", Exponential(SD_RATE))), obs=y)
        else:
            sample("y", Bernoulli(logits=eta), obs=y)

    def label(self, draws: Draws, _: pd.DataFrame) -> Draws:
        rows = dict(regressions.label(draws["w"]))
        for group in self.levels:
            for j, column in enumerate(["Intercept", SLOPE][: 1 + self.slopes]):
                rows[f"group_sd[{column} | {group}]"] = draws[f"sd_{group}"][..., j]
            if (beta := draws.get(f"beta_{group}")) is not None:
                rows[f"group_corr[Intercept, {SLOPE} | {group}]"] = 2 * beta - 1
        return rows | ({"noise_sd": draws["noise_sd"]} if self.has_noise else {})

    def bambi_model(self, data: pd.DataFrame, centred: bool) -> Any:
        from bambi import Prior

        sd = partial(Prior, "Exponential", lam=SD_RATE)
        priors = {"group_specific": Prior("Normal", mu=0, sigma=sd())}
        priors |= {"sigma": sd()} if self.has_noise else {}
        return regressions.bambi_model(
            data, self.family, priors, *self.terms, noncentered=not centred
        )

    def bambi_label(self, draws: Draws, data: pd.DataFrame) -> Draws:
        columns = ["1", SLOPE][: 1 + self.slopes]
        renamed = {
            f"sd_{group}": np.stack([draws[f"{each}|{group}_sigma"] for each in columns], axis=-1)
            for group in self.levels
        }
        w = np.stack(list(regressions.bambi_label(draws).values()), axis=-1)
        return self.label(renamed | {"w": w, "noise_sd": draws.get("sigma")}, data)

    def ours(self) -> FitCall:
        return contenders.posterity(self.posterity_model, "auto")

    def nutpie(self, *, centred: bool) -> FitCall:
        build = partial(self.pymc_model, centred=centred)
        return named(contenders.pymc_nutpie(build, self.label), centred)

    def numpyro(self, *, centred: bool) -> FitCall:
        model = partial(self.numpyro_model, centred=centred)
        return named(contenders.numpyro_nuts(model, self.label, "", dense=False), centred)

    def bambi(self, *, centred: bool) -> FitCall:
        build = partial(self.bambi_model, centred=centred)
        return named(contenders.bambi_nutpie(build, self.bambi_label, low_rank=False), centred)


def named(call: FitCall, centred: bool) -> FitCall:
    return replace(call, name=f"{call.name}, {'centred' if centred else 'non-centred'}")
