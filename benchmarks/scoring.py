"""Judge a timed answer against the reference. A wrong or unconverged answer scores nothing."""

import math
from dataclasses import dataclass

import pandas as pd

from benchmarks.timing import Timing
from benchmarks.workload import DRAWS, Contender, Workload

# Looser than posterity's own limit, so that no peer loses its score to a borderline run.
MAX_R_HAT = 1.05
MIN_ESS = 100
# The tolerances hold from this ESS up, where they are 4 to 5 Monte Carlo errors, and widen below.
TOLERANCE_ESS = 1000
MEAN_TOLERANCE = 0.15  # reference sds
SD_TOLERANCE = 0.10  # a fraction of the reference sd


@dataclass(frozen=True)
class Run:
    """One timed run. `ess`, `r_hat` and the errors are the worst over the parameters."""

    contender: str
    is_peer: bool
    cold: bool
    seconds: float
    import_seconds: float
    peak_mb: float
    ess: float
    r_hat: float
    mean_error: float
    sd_error: float
    verdict: str
    score: float


def killed(contender: Contender, cold: bool) -> Run:
    return Run(contender.name, contender.is_peer, cold, *[math.nan] * 7, "killed", 0.0)


def judge(workload: Workload, contender: Contender, timing: Timing, reference: pd.DataFrame) -> Run:
    summary = timing.answer.summary.loc[reference.index]
    summary = summary.reindex(columns=["mean", "sd", "ess_bulk", "r_hat"]).astype(float)
    ess = summary["ess_bulk"].clip(upper=DRAWS).min(skipna=False)
    r_hat = summary["r_hat"].max()  # NaN for a method without chains
    mean_error = ((summary["mean"] - reference["mean"]) / reference["sd"]).abs().max(skipna=False)
    sd_error = (summary["sd"] / reference["sd"] - 1).abs().max(skipna=False)

    if not (timing.answer.passed_own_checks and ess >= MIN_ESS) or r_hat > MAX_R_HAT:
        verdict = "unconverged"
    else:
        slack = workload.leeway * math.sqrt(max(1, TOLERANCE_ESS / ess))
        is_right = mean_error <= slack * MEAN_TOLERANCE and sd_error <= slack * SD_TOLERANCE
        verdict = "right" if is_right else "wrong"

    work = ess if workload.counts_ess else 1
    return Run(
        contender=contender.name,
        is_peer=contender.is_peer,
        cold=timing.cold,
        seconds=timing.seconds,
        import_seconds=timing.import_seconds,
        peak_mb=timing.peak_mb,
        ess=ess,
        r_hat=r_hat,
        mean_error=mean_error,
        sd_error=sd_error,
        verdict=verdict,
        score=work / timing.seconds if verdict == "right" else 0.0,
    )
