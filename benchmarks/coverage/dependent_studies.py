"""Designs with a series, a map or relatives. Each process is drawn from its dense covariance."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.coverage import responses as r
from benchmarks.coverage.study import Study

_TIMES, _SIDE, _FAMILIES = 120, 10, 25
_LAGS = np.abs(np.subtract.outer(np.arange(_TIMES), np.arange(_TIMES)))
_CELLS = np.indices((_SIDE, _SIDE)).reshape(2, -1).T
_TOUCHING = np.abs(_CELLS[:, None] - _CELLS).sum(axis=2) == 1
_KINSHIP = np.kron(np.eye(_FAMILIES), (1 + np.eye(4)) / 2)  # of four full siblings each


def intrinsic(touching: np.ndarray) -> np.ndarray:
    """The covariance of effects that sum to 0, and whose neighbours differ by N(0, 1)."""
    return np.linalg.pinv(np.diag(touching.sum(axis=1)) - touching, hermitian=True)


def spatial(share: float) -> np.ndarray:
    icar = intrinsic(_TOUCHING)
    return share * icar / stats.gmean(np.diag(icar)) + (1 - share) * np.eye(len(icar))


def study(name, term, response, level, covariance, repeats=1, **settings) -> Study:
    """Each of the process's values has `repeats` rows. The arms come in random order."""
    values, vectors = np.linalg.eigh(covariance)
    root, unit = vectors * values.clip(0) ** 0.5, np.arange(len(values)).repeat(repeats)
    months = pd.date_range("2010-01-01", periods=len(values), freq="MS")[unit]
    return Study(
        name,
        f"g + {term}",
        response,
        lambda rng: {"unit": unit, "month": months, "g": rng.choice(["a", "b"], len(unit))},
        lambda t: level + 0.4 * (t["g"] == "b"),
        process=lambda rng, _: (root @ rng.standard_normal(len(root)))[unit],
        settings=settings,
    )


DEPENDENT = [
    study("monthly_counts", "ar1(month)", r.counts(), 2, 0.5**2 * 0.7**_LAGS),
    study("drifting_level", "rw(month)", r.gaussian(1), 50, 0.4**2 * intrinsic(_LAGS == 1)),
    study("drifting_odds", "rw(month)", r.bernoulli(), 0, 0.2**2 * intrinsic(_LAGS == 1), 5),
    study("smooth_counts", "gp(month)", r.counts(), 2, 0.6**2 * np.exp(-((_LAGS / 12) ** 2) / 2)),
    study(
        "disease_map",
        "bym2(unit)",
        r.counts(),
        2,
        0.6**2 * spatial(0.6),
        neighbours={"unit": np.argwhere(_TOUCHING)},
    ),
    study(
        "siblings",
        "(1 | unit)",
        r.gaussian(1),
        20,
        _KINSHIP,
        2,
        group_cov={"unit": pd.DataFrame(_KINSHIP)},
    ),
]
