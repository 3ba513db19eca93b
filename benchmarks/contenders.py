"""The samplers that workloads share. A workload supplies only its model in each library."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.workload import CHAINS, DRAWS, Answer, FitCall

# Arrays by name, each of shape (chain, draw, ...).
type Draws = Mapping[str, np.ndarray]
# Turns a peer's variables into the rows of posterity's summary. Relabelling belongs here.
type Labeller = Callable[[Draws, pd.DataFrame], Draws]

NUMPYRO_WARMUP = 500
JAX_ENVIRONMENT = {
    "JAX_ENABLE_X64": "1",
    "JAX_NUM_CPU_DEVICES": str(CHAINS),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


def posterity(build_model: Callable[[pd.DataFrame], Any], method: str) -> FitCall:
    def fit(data: pd.DataFrame, seed: int) -> Any:
        import posterity as po

        return po.fit(build_model(data), data, method=method, seed=seed, draws=DRAWS)

    return FitCall(f"posterity {method}", fit, _read_fit, is_peer=False)


def _read_fit(fit: Any, _: pd.DataFrame) -> Answer:
    return Answer(fit.summary(), fit.ok)


def pymc_nutpie(
    build_model: Callable[[pd.DataFrame], Any], label: Labeller, *, low_rank: bool = False
) -> FitCall:
    def fit(data: pd.DataFrame, seed: int) -> Draws:
        import nutpie

        trace = nutpie.sample(
            nutpie.compile_pymc_model(build_model(data)),
            draws=DRAWS // CHAINS,
            chains=CHAINS,
            seed=seed,
            adaptation="low_rank" if low_rank else "diag",
            progress_bar=False,
        )
        return {name: values.to_numpy() for name, values in trace.posterior.items()}

    return FitCall("PyMC nutpie low-rank" if low_rank else "PyMC nutpie", fit, _reader(label))


def own_pymc_model(build_model: Callable[[pd.DataFrame], Any]) -> list[FitCall]:
    """One PyMC model, built on the clock by each, through `po.fit` and through `pm.sample`."""

    def auto(data: pd.DataFrame, seed: int) -> Any:
        import posterity as po

        return po.fit(build_model(data), seed=seed, draws=DRAWS)

    def sample(data: pd.DataFrame, seed: int) -> Draws:
        import pymc as pm

        trace = pm.sample(
            DRAWS // CHAINS,
            chains=CHAINS,
            cores=os.cpu_count(),
            model=build_model(data),
            random_seed=seed,
            quiet=True,
        )
        return {name: values.to_numpy() for name, values in trace.posterior.items()}

    return [
        FitCall("posterity auto", auto, _read_fit, is_peer=False),
        FitCall("pm.sample", sample, _reader(lambda draws, _: draws)),
    ]


def bambi(family: str, priors: Callable[[pd.DataFrame], dict[str, Any]]) -> FitCall:
    """Regresses `y` on the other columns, with nutpie's low-rank adaptation."""

    def build(data: pd.DataFrame) -> Any:
        import bambi as bmb

        given = {
            name: bmb.Prior(kind, **settings) for name, (kind, settings) in priors(data).items()
        }
        return bmb.Model("y ~ " + " + ".join(data.drop(columns="y")), data, family, given)

    def label(draws: Draws, _: pd.DataFrame) -> Draws:
        return {"noise_sd" if name == "sigma" else f"coef[{name}]": draws[name] for name in draws}

    return bambi_nutpie(build, label, low_rank=True)


def bambi_nutpie(
    build_model: Callable[[pd.DataFrame], Any], label: Labeller, *, low_rank: bool
) -> FitCall:
    def fit(data: pd.DataFrame, seed: int) -> Draws:
        trace = build_model(data).fit(
            DRAWS // CHAINS,
            tune=400,
            cores=os.cpu_count(),
            chains=CHAINS,
            inference_method="nutpie",
            nuts={"adaptation": "low_rank" if low_rank else "diag"},
            random_seed=seed,
            progressbar=False,
        )
        return {name: values.to_numpy() for name, values in trace.posterior.items()}

    return FitCall("Bambi", fit, _reader(label))


def numpyro_nuts(
    model: Callable[[pd.DataFrame], None], label: Labeller, xla_flags: str, *, dense: bool
) -> FitCall:
    def fit(data: pd.DataFrame, seed: int) -> Draws:
        import jax
        from numpyro.infer import MCMC, NUTS

        mcmc = MCMC(
            NUTS(lambda: model(data), dense_mass=dense),
            num_warmup=NUMPYRO_WARMUP,
            num_samples=DRAWS // CHAINS,
            num_chains=CHAINS,
            chain_method="parallel",  # on two cores, at least twice as fast as the other two
            progress_bar=False,
        )
        mcmc.run(jax.random.key(seed))
        # JAX returns before it has finished; fetching the draws waits for it.
        return jax.device_get(mcmc.get_samples(group_by_chain=True))

    name = "NumPyro dense" if dense else "NumPyro diagonal"
    return FitCall(
        name, fit, _reader(label), environment=JAX_ENVIRONMENT | {"XLA_FLAGS": xla_flags}
    )


def everyone(
    own: Callable[[pd.DataFrame], Any],
    in_pymc: Callable[[pd.DataFrame], Any],
    in_numpyro: Callable[[pd.DataFrame], None],
    label: Labeller,
    xla_flags: str = "",
) -> list[FitCall]:
    return [
        *(posterity(own, method) for method in ("auto", "nuts")),
        *(pymc_nutpie(in_pymc, label, low_rank=choice) for choice in (False, True)),
        *(numpyro_nuts(in_numpyro, label, xla_flags, dense=choice) for choice in (False, True)),
    ]


def _reader(label: Labeller) -> Callable[[Draws, pd.DataFrame], Answer]:
    def read(draws: Draws, data: pd.DataFrame) -> Answer:
        import arviz as az

        tree = az.from_dict({"posterior": label(draws, data)})
        return Answer(az.summary(tree, round_to="none"))

    return read
