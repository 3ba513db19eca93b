"""The three ways to fit a model. Each stops the clock when its call returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import arviz_stats
import numpy as np
import pymc as pm

import posterity as po
from benchmarks.gallery.case import Case, draw_summed_out

CHAINS = 4
MAX_R_HAT, MIN_ESS = 1.01, 100 * CHAINS  # past which PyMC warns


@dataclass(frozen=True)
class Answer:
    draws: dict[str, np.ndarray]
    """Their first axes are the chain and the draw."""
    faults: list[str]
    """The checks that it failed."""
    most_ess: float = np.inf
    """An autocorrelation cannot see that resampled draws repeat."""


def posterity(case: Case, model: pm.Model, seed: int, stop_clock: Callable[[], None]) -> Answer:
    fit = po.fit(model, seed=seed)
    posterior = fit.idata.posterior
    stop_clock()
    faults = [f"{check.name} {check.value:.4g}" for check in fit.checks if not check.passed]
    return Answer(_arrays(posterior), faults, fit.summary()["ess_bulk"].max())


def pymc(
    case: Case, model: pm.Model, seed: int, stop_clock: Callable[[], None], **settings: Any
) -> Answer:
    idata = pm.sample(model=model, chains=CHAINS, random_seed=seed, progressbar=False, **settings)
    stop_clock()
    free = idata.posterior.dataset[[variable.name for variable in model.free_RVs]]
    divergences = int(idata.sample_stats["diverging"].sum())
    r_hat = np.nanmax([each.max() for each in arviz_stats.rhat(free).data_vars.values()])
    ess = np.nanmin([each.min() for each in arviz_stats.ess(free).data_vars.values()])
    failed = {
        f"divergences {divergences}": divergences > 0,
        f"R-hat {r_hat:.3f}": r_hat > MAX_R_HAT,
        f"ESS {ess:.0f}": ess < MIN_ESS,
    }
    return Answer(_arrays(idata.posterior), [fault for fault in failed if failed[fault]])


def rewrite(case: Case, model: pm.Model, seed: int, stop_clock: Callable[[], None]) -> Answer:
    # Another seed, or a model that needs no rewrite would be compared with the very same draws.
    settings = {"nuts_sampler": "nutpie", "target_accept": case.target_accept, "draws": case.draws}
    answer = pymc(case, model, seed + 1, stop_clock, **settings)
    draw_summed_out(model, answer.draws, np.random.default_rng(seed))
    return answer


def _arrays(posterior: Any) -> dict[str, np.ndarray]:
    return {name: values.to_numpy() for name, values in posterior.data_vars.items()}


CONTENDERS = {"rewrite": rewrite, "posterity": posterity, "pymc": pymc}
