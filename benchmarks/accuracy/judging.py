"""Fit one problem by each method, and measure each fit against the reference."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

import posterity as po
from benchmarks.accuracy.kinds import seeded
from benchmarks.accuracy.problem import Problem
from benchmarks.accuracy.references.moments import Moments, UnsureError
from benchmarks.accuracy.references.target import columns


@dataclass(frozen=True)
class Row:
    """One fit. Errors are the largest over its quantities, and seconds are CPU time."""

    kind: str
    seed: int
    method: str
    engine: str = ""
    ok: bool = False
    mean_error: float = np.nan
    sd_error: float = np.nan
    """Negative for an sd that is too small."""
    worst_sd: str = ""
    failed_checks: str = ""
    quantities: int = 0
    seconds: float = np.nan
    reference_mean_error: float = np.nan
    reference_sd_error: float = np.nan
    reference_seconds: float = np.nan
    unjudged: str = ""
    """Why there is no verdict: the reference was unsure, or the fit was refused."""


def judge(kind: str, seed: int, methods: Sequence[str]) -> list[Row]:
    (problem, rng), start = seeded(kind, seed), time.process_time()
    try:
        with np.errstate(all="ignore"), threadpool_limits(1):
            reference = problem.reference(rng)
    except UnsureError as doubt:
        return [Row(kind, seed, method, unjudged=str(doubt)) for method in methods]
    shared = {
        "quantities": len(reference.names),
        "reference_mean_error": reference.mean_error.max(),
        "reference_sd_error": reference.sd_error.max(),
        "reference_seconds": time.process_time() - start,
    }
    return [Row(kind, seed, m, **shared, **measure(problem, reference, m, seed)) for m in methods]


def measure(problem: Problem, reference: Moments, method: str, seed: int) -> dict[str, object]:
    start = time.process_time()
    try:
        with warnings.catch_warnings(action="ignore", category=po.FitWarning):
            fit = problem.fit(method, seed)
    except po.InputError as refusal:
        return {"unjudged": str(refusal)}
    mean, sd = _moments(problem, fit, reference.names)
    assert len(mean) == len(reference.names), "posterity fitted another model"
    sd_errors = sd / reference.sd - 1
    worst = np.abs(sd_errors).argmax()
    return {
        "engine": fit.method,
        "ok": fit.ok,
        "mean_error": np.abs((mean - reference.mean) / reference.sd).max(),
        "sd_error": sd_errors[worst],
        "worst_sd": reference.names[worst],
        "failed_checks": "; ".join(f"{c.name} {c.value:.3g}" for c in fit.checks if not c.passed),
        "seconds": time.process_time() - start,
    }


def _moments(problem: Problem, fit: po.Fit, names: np.ndarray) -> np.ndarray:
    """The means, and the sds."""
    posterior = fit.to_idata(log_likelihood=False).posterior
    draws = problem.compared({k: np.concatenate(v.to_numpy()) for k, v in posterior.items()})
    drawn = columns({name: draws[name] for name in names if name != "prediction"})
    found = np.array([drawn.mean(axis=0), drawn.std(axis=0)])
    return np.hstack([found, problem.predicted(fit)]) if problem.predicted else found
