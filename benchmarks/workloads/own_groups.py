"""A user's own PyMC model: 2,000 group effects, non-centred."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import contenders
from benchmarks.workload import CHAINS, DRAWS, Answer, FitCall, Target, Workload

ROWS_PER_GROUP = 4
MEAN_SD, SCALE_SD = 5.0, 2.0  # of the priors
JUDGED = 100  # effects. ArviZ would take minutes to summarise them all


def generate(groups: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(groups), ROWS_PER_GROUP)
    y = 1 + rng.normal(size=groups)[group] + rng.normal(size=len(group))
    return pd.DataFrame({"group": group, "y": y})


def pymc_model(data: pd.DataFrame, centred: bool) -> Any:
    import pymc as pm

    group, count = data["group"].to_numpy(), data["group"].nunique()
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, MEAN_SD)
        tau, sigma = pm.HalfNormal("tau", SCALE_SD), pm.HalfNormal("sigma", SCALE_SD)
        if centred:
            effect = pm.Normal("effect", mu, tau, shape=count)
        else:
            effect = pm.Deterministic("effect", mu + tau * pm.Normal("z", shape=count))
        pm.Normal("y", effect[group], sigma, observed=data["y"].to_numpy())
    return model


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """A grid over τ and σ. Given those, μ and each effect are Gaussian."""
    y = data["y"].to_numpy().reshape(-1, ROWS_PER_GROUP)
    count, means = len(y), y.mean(axis=1)
    within, between = ((y - means[:, None]) ** 2).sum(), count * means.var()
    axis = 1 + np.linspace(-12, 12, 241) / np.sqrt(count)  # over 10 sds each way
    tau, sigma = (grid.reshape(-1, 1) for grid in np.meshgrid(axis, axis))
    spread = tau**2 + sigma**2 / ROWS_PER_GROUP  # the variance of a group's mean around μ
    overall = MEAN_SD**2 + spread / count  # the variance of the mean of all rows
    deviance = (y.size - count) * np.log(sigma**2) + within / sigma**2
    deviance += (count - 1) * np.log(spread) + between / spread
    deviance += np.log(overall) + means.mean() ** 2 / overall + (tau**2 + sigma**2) / SCALE_SD**2
    weights = np.exp((deviance.min() - deviance[:, 0]) / 2)
    weights /= weights.sum()

    mu, mu_variance = means.mean() * MEAN_SD**2 / overall, MEAN_SD**2 * spread / count / overall
    kept = tau**2 / spread  # the share of a group's own mean in its effect
    variance = kept * sigma**2 / ROWS_PER_GROUP + (1 - kept) ** 2 * mu_variance
    centres = np.hstack([mu, tau, sigma, mu + kept * (means[:JUDGED] - mu)])
    variances = np.hstack([mu_variance, 0 * tau, 0 * sigma, np.tile(variance, JUDGED)])
    mean = weights @ centres
    sd = np.sqrt(weights @ (variances + (centres - mean) ** 2))
    names = ["mu", "tau", "sigma", *(f"effect[{group}]" for group in range(JUDGED))]
    return pd.DataFrame({"mean": mean, "sd": sd}, names)


def pm_sample(build_model: Callable[[pd.DataFrame], Any]) -> FitCall:
    """At its fastest: it computes no R-hat or ESS, while posterity's time includes them."""

    def sample(data: pd.DataFrame, seed: int) -> Any:
        import pymc as pm

        return pm.sample(
            DRAWS // CHAINS,
            chains=CHAINS,
            cores=os.cpu_count(),
            model=build_model(data),
            nuts_sampler="nutpie",
            var_names=["mu", "tau", "sigma", "effect"],
            compute_convergence_checks=False,
            random_seed=seed,
            quiet=True,
        )

    def read(trace: Any, _: pd.DataFrame) -> Answer:
        import arviz as az

        draws = {name: trace.posterior[name].to_numpy() for name in ("mu", "tau", "sigma")}
        draws["effect"] = trace.posterior["effect"].to_numpy()[..., :JUDGED]
        return Answer(az.summary(az.from_dict({"posterior": draws}), round_to="none"))

    return FitCall("pm.sample nutpie", sample, read, own_environment=True)


def workload(groups: int, centred: bool) -> Workload:
    def build(data: pd.DataFrame) -> Any:
        return pymc_model(data, centred)

    form = "centred" if centred else "non-centred"
    return Workload(
        title=f"Your own PyMC model: {groups:,} group effects, {form}",
        data=lambda: generate(groups),
        reference=reference,
        contenders=[contenders.own_pymc_model(build)[0], pm_sample(build)],
        targets=[Target("posterity auto", 1)],
    )


WORKLOAD = workload(2000, centred=False)
