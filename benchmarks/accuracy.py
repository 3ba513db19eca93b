"""Count the fits that are off while `ok`, and those that are right while not `ok`.

The reference weighs draws from the prior by the likelihood. That is slow, but it misses no mode
and shares nothing with posterity. Exits with 1 if any fit is off while `ok`.
"""

import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.hard_problems import KINDS, Problem
from benchmarks.markdown import table

SEEDS = range(100)
METHODS = "auto", "nuts", "importance", "laplace", "advi"
CLOSE_MEAN, CLOSE_SD = 0.3, 0.2
BATCH, LEAST_ESS = 50_000, 5000


def reference(problem: Problem, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    totals, peak, ess = np.zeros(()), -np.inf, 0.0
    while ess < LEAST_ESS:
        draws = {
            name: distribution.rvs(size=(BATCH, *shape), random_state=rng)
            for name, (distribution, shape) in problem.prior.items()
        }
        with np.errstate(all="ignore"):
            log_weights = np.nan_to_num(problem.log_likelihood(**draws), nan=-np.inf)
        values, higher = problem.watched(draws), max(peak, log_weights.max())
        weights, ones = np.exp(log_weights - higher), np.ones_like(values)
        fresh = [weights @ ones, weights @ values, weights @ values**2, weights**2 @ ones]
        totals = totals * np.exp(np.array([[1], [1], [1], [2]]) * (peak - higher)) + fresh
        peak, ess = higher, totals[0, 0] ** 2 / totals[3, 0]
    mean, square = totals[1:3] / totals[0]
    return mean, np.sqrt(square - mean**2)


def judge(kind: int, seed: int) -> list[dict[str, object]]:
    rng = np.random.default_rng([kind, seed])
    problem, rows = KINDS[kind](rng), []
    mean, sd = reference(problem, rng)
    for method in METHODS:
        with warnings.catch_warnings(action="ignore", category=po.FitWarning):
            fit = po.fit(problem.model, problem.table, method, seed)
        posterior = fit.to_idata(log_likelihood=False).posterior
        draws = {name: np.concatenate(posterior[name].to_numpy()) for name in problem.prior}
        found = problem.watched(draws)
        errors = np.abs([(found.mean(axis=0) - mean) / sd, found.std(axis=0) / sd - 1]).max(axis=1)
        place = {"kind": KINDS[kind].__name__, "seed": seed, "method": method, "ok": fit.ok}
        rows.append(place | {"mean_error": errors[0], "sd_error": errors[1]})
    return rows


def main() -> None:
    tasks = [(kind, seed) for seed in SEEDS for kind in range(len(KINDS))]
    with ProcessPoolExecutor() as pool:
        fits = pd.DataFrame(
            [row for rows in pool.map(judge, *zip(*tasks, strict=True)) for row in rows]
        )
    right = (fits["mean_error"] <= CLOSE_MEAN) & (fits["sd_error"] <= CLOSE_SD)
    cases = {
        "right, ok": right & fits["ok"],
        "off, not ok": ~right & ~fits["ok"],
        "right, not ok": right & ~fits["ok"],
        "off, ok": ~right & fits["ok"],
    }
    counts = pd.DataFrame(cases).groupby(fits["method"], sort=False).sum()
    print(f"{len(tasks)} problems\n\n{table(counts.reset_index().astype(str).to_dict('records'))}")
    notable = cases["off, ok"] | (~fits["ok"] & (fits["method"] == "auto"))
    print(fits[notable].to_string(), file=sys.stderr)
    sys.exit(int(cases["off, ok"].any()))


if __name__ == "__main__":
    main()
