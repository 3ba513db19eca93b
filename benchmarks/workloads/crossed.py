"""A Bernoulli response with two crossed groups, whose effects have no closed-form integral."""

from itertools import product

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, special

from benchmarks import regressions
from benchmarks.multilevel import Multilevel
from benchmarks.regressions import COEF_SD, COEFFICIENTS
from benchmarks.sampled_reference import weighted_moments
from benchmarks.workload import Target, Workload

ROWS, LEVELS = 8000, {"g": 300, "h": 30}
MODEL = Multilevel("bernoulli", ROWS, LEVELS)
REFERENCE_DRAWS = 20_000


class Laplace:
    """The Gaussian approximation to the coefficients and effects, given the groups' sds."""

    def __init__(self, signed: sparse.csr_array, log_sds: np.ndarray, start: np.ndarray):
        self._signed, self.log_sds, self.mode = signed, log_sds, start
        self._sds = np.repeat([COEF_SD, *np.exp(log_sds)], [COEFFICIENTS, *LEVELS.values()])
        step = np.inf
        while np.abs(step).max() > 1e-4:
            miss = special.expit(-signed @ self.mode)
            information = (signed.T * (miss * (1 - miss)) @ signed).toarray()
            self._root = linalg.cholesky(information + np.diag(self._sds**-2))
            step = linalg.cho_solve((self._root, False), miss @ signed - self.mode / self._sds**2)
            self.mode = self.mode + step
        self._third = miss * (1 - miss) * (1 - 2 * miss)  # each row's third derivative
        self.log_evidence = self.weigh(self.mode, np.zeros((len(start), 1)))[1].item()

    def mean(self) -> np.ndarray:
        """To first order in the skewness. Draws around the mode get too uneven weights."""
        cov = linalg.cho_solve((self._root, False), np.eye(len(self.mode)))
        variances = (self._signed * (self._signed @ cov)).sum(1)
        return self.mode + cov @ ((self._third * variances) @ self._signed) / 2

    def weigh(self, centre: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points that standard normal columns map to, and their log importance weights."""
        points = centre[:, None] + linalg.solve_triangular(self._root, z)
        log_weights = special.log_expit(self._signed @ points).sum(0)
        log_weights += (z**2 - (points / self._sds[:, None]) ** 2).sum(0) / 2
        log_weights -= np.log(self._sds * np.diag(self._root)).sum()
        return points, log_weights + regressions.log_prior(np.zeros(0), self.log_sds)


def reference(data: pd.DataFrame) -> pd.DataFrame:
    """A grid over the log sds. At each node, importance sampling corrects Laplace's error."""
    indicators = [sparse.eye_array(n, format="csr")[data[g].to_numpy()] for g, n in LEVELS.items()]
    columns = sparse.hstack([sparse.csr_array(regressions.design(data)), *indicators])
    signed = (columns * (2 * data[["y"]].to_numpy() - 1)).tocsr()
    start = Laplace(signed, np.zeros(2), np.zeros(signed.shape[1])).mode
    peak = optimize.minimize(
        lambda u: -Laplace(signed, u, start).log_evidence,
        np.zeros(2),
        method="Nelder-Mead",
        tol=0.02,
    ).x
    # The posterior sd of a log sd is a little under 1/√levels.
    offsets = np.array(list(product(range(-5, 6), repeat=2))) / np.sqrt(list(LEVELS.values()))
    nodes = [Laplace(signed, peak + offset, start) for offset in offsets]
    shares = special.softmax([node.log_evidence for node in nodes])

    rng, draws, log_weights = np.random.default_rng(0), [], []
    for node, count in zip(nodes, np.ceil(REFERENCE_DRAWS * shares).astype(int), strict=True):
        points, log_weight = node.weigh(node.mean(), rng.normal(size=(len(start), count)))
        draws.append(np.c_[points[:COEFFICIENTS].T, np.tile(np.exp(node.log_sds), (count, 1))])
        log_weights.append(log_weight - np.log(count))
    u = np.vstack(draws)
    named = MODEL.label({"w": u, "sd_g": u[:, [-2]], "sd_h": u[:, [-1]]}, data)
    return weighted_moments(named, np.concatenate(log_weights))


WORKLOAD = Workload(
    title=f"Crossed groups, Bernoulli, {ROWS:,} × {COEFFICIENTS}, "
    f"{LEVELS['g']} × {LEVELS['h']} levels",
    data=MODEL.generate,
    reference=reference,
    contenders=[
        MODEL.ours(),
        *(MODEL.nutpie(centred=centred) for centred in (True, False)),
        *(MODEL.numpyro(centred=centred) for centred in (True, False)),
        MODEL.bambi(centred=False),
    ],
    best_peers=["NumPyro diagonal, centred"],
    targets=[Target("posterity auto", 15)],
)
