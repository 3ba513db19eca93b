"""A Gaussian response with correlated intercepts and slopes for each level.

Bambi cannot correlate them. It fits the model with independent ones, is judged against that
model's own posterior, and still counts as a peer.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from benchmarks import regressions
from benchmarks.contenders import Draws
from benchmarks.multilevel import LKJ_ETA, Multilevel
from benchmarks.regressions import COEFFICIENTS
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload

ROWS, LEVELS = 2000, 200
MODEL = Multilevel("gaussian", ROWS, {"g": LEVELS}, slopes=True)


def reference(data: pd.DataFrame, correlated: bool = True) -> pd.DataFrame:
    """The effects are integrated out, level by level."""
    ordered = data.sort_values("g")  # all levels have the same number of rows
    x, y = regressions.design(ordered), ordered["y"].to_numpy()
    z = x[:, :2].reshape(LEVELS, -1, 2)
    gram = z.mT @ z

    def log_density(u: np.ndarray) -> float:
        w, log_sds, logit = np.split(u, [COEFFICIENTS, COEFFICIENTS + 3])
        sds, noise_sd, corr = np.exp(log_sds[:2]), np.exp(log_sds[2]), np.tanh(logit.sum() / 2)
        root = sds[:, None] / noise_sd * [[1, 0], [corr, np.sqrt(1 - corr**2)]]
        residual = (y - x @ w) / noise_sd
        pull = root.T @ z.mT @ residual.reshape(LEVELS, -1, 1)
        precision = root.T @ gram @ root + np.eye(2)
        deviance = residual @ residual - (pull * np.linalg.solve(precision, pull)).sum()
        deviance += np.linalg.slogdet(precision).logabsdet.sum() + 2 * len(y) * log_sds[2]
        return regressions.log_prior(w, log_sds) + LKJ_ETA * np.log1p(-(corr**2)) - deviance / 2

    def label(u: np.ndarray) -> Draws:
        sds = np.exp(u[:, COEFFICIENTS:])
        draws = {"w": u, "sd_g": sds[:, :2], "noise_sd": sds[:, 2]}
        return MODEL.label(
            draws | ({"beta_g": special.expit(u[:, -1])} if correlated else {}), data
        )

    return sampled_reference(log_density, np.zeros(COEFFICIENTS + 3 + correlated), label)


WORKLOAD = Workload(
    title=f"Random slopes, Gaussian, {ROWS:,} × {COEFFICIENTS}, {LEVELS} levels",
    data=MODEL.generate,
    reference=reference,
    contenders=[
        MODEL.ours(),
        *(MODEL.nutpie(centred=centred) for centred in (True, False)),
        *(MODEL.numpyro(centred=centred) for centred in (True, False)),
        replace(
            MODEL.bambi(centred=True),
            reference=partial(reference, correlated=False),
        ),
    ],
    best_peers=["NumPyro diagonal, centred"],
    targets=[Target("posterity auto", 25)],
)
