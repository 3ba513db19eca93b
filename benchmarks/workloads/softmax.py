"""Softmax regression. Every contender gets the prior on contrasts, with no redundant direction."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from benchmarks import contenders
from benchmarks.contenders import Draws
from benchmarks.sampled_reference import sampled_reference
from benchmarks.workload import Target, Workload
from benchmarks.workloads.logistic import centred

ROWS, WIDTH, CLASSES = 5000, 10, 5
# With this fusion, NumPyro is slower here and its parallel chains exhaust 23 GB.
NO_YNN_FUSION = "--xla_cpu_experimental_ynn_fusion_type="


def generate(rows: int = ROWS, width: int = WIDTH, classes: int = CLASSES) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, width))
    logits = x @ rng.normal(0, 1.5 / width**0.5, (width, classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def basis(data: pd.DataFrame) -> tuple[np.ndarray, tuple[int, int]]:
    """The contrasts of the classes, and the shape of their coefficients."""
    contrasts = linalg.helmert(data["y"].nunique())
    return contrasts, (data.shape[1], len(contrasts))


def posterity_model(data: pd.DataFrame) -> Any:
    from posterity import models

    return models.SoftmaxRegression("y ~ .")


def pymc_model(data: pd.DataFrame) -> Any:
    import pymc as pm

    (x, sds), (contrasts, shape) = centred(data), basis(data)
    with pm.Model() as model:
        w = pm.Normal("w", 0.0, sds[:, None], shape=shape)
        pm.Categorical("y", logit_p=pm.math.dot(x, w @ contrasts), observed=data["y"])
    return model


def numpyro_model(data: pd.DataFrame) -> None:
    from numpyro import sample
    from numpyro.distributions import Categorical, Normal

    (x, sds), (contrasts, shape) = centred(data), basis(data)
    w = sample("w", Normal(0.0, sds[:, None]).expand(shape))
    sample("y", Categorical(logits=x @ (w @ contrasts)), obs=data["y"].to_numpy())


def label(draws: Draws, data: pd.DataFrame) -> Draws:
    w, inputs = draws["w"] @ basis(data)[0], data.drop(columns="y")
    w[..., 0, :] -= inputs.mean().to_numpy() @ w[..., 1:, :]
    terms = enumerate(["Intercept", *inputs])
    return {f"coef[{name}, {k}]": w[..., j, k] for j, name in terms for k in range(w.shape[-1])}


def reference(data: pd.DataFrame) -> pd.DataFrame:
    (x, sds), (contrasts, shape) = centred(data), basis(data)
    totals = np.eye(CLASSES)[data["y"]].T @ x

    def log_density(flat: np.ndarray) -> float:
        w = flat.reshape(shape)
        coef = (w @ contrasts).T
        normalisers = special.logsumexp(coef @ x.T, axis=0).sum()
        return (totals * coef).sum() - normalisers - ((w / sds[:, None]) ** 2).sum() / 2

    start = np.zeros(np.prod(shape))
    return sampled_reference(
        log_density, start, lambda u: label({"w": u.reshape(-1, *shape)}, data)
    )


WORKLOAD = Workload(
    title=f"Softmax regression, {ROWS:,} × {WIDTH}, {CLASSES} classes",
    data=generate,
    reference=reference,
    contenders=contenders.everyone(
        posterity_model, pymc_model, numpyro_model, label, NO_YNN_FUSION
    ),
    best_peers=["NumPyro dense"],
    targets=[Target("posterity auto", 10)],
)
