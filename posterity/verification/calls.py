"""`po.verify`."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.checks import why_not_run
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.fitting.arguments import checked_draws, checked_seed, engine_for, pose
from posterity.inference import ADVI, NUTS, SMC, Gibbs, Importance, Laplace
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.problem import Engine, Problem, run_engine
from posterity.tables import TableSource, read_table
from posterity.verification.affordable import refuse_slow
from posterity.verification.comparison import Gap, ReferenceSummary
from posterity.verification.outcome import Verification
from posterity.verification.reference import best_reference

CLOSE_MEAN = 0.3
CLOSE_SD = 0.2
ENGINES: Mapping[str, Engine] = {
    "nuts": NUTS(),
    "importance": Importance(),
    "smc": SMC(),
    "gibbs": Gibbs(),
    "laplace": Laplace(),
    "advi": ADVI(),
    "advi-diagonal": ADVI(rank="diagonal"),
}


def verify(
    model: Any = None,
    data: TableSource | None = None,
    seed: int | None = None,
    *,
    draws: int = 4000,
    engines: Mapping[str, Engine | str] | None = None,
) -> Verification:
    """Run every engine, and compare each with the closed form, quadrature or a long NUTS run.

    The result's `ok` means that no engine was wrong while passing its own checks.
    Unless `engines` are named, those that the model is too large for are listed in `not_run`.
    """
    chosen = {name: engine_for(engine) for name, engine in engines.items()} if engines else None
    seed = checked_seed(seed)
    problem, _ = pose(model, None if data is None else read_table(data))
    return verify_problem(problem, chosen, checked_draws(draws, problem.variables), seed)


def verify_briefly(problem: Problem, method: str, draws: int, seed: int) -> Verification:
    """One method against a shorter reference. NUTS is tried in place of one that is no engine."""
    name = method if method in ENGINES else "nuts"
    found = verify_problem(problem, {name: ENGINES[name]}, draws, seed, is_brief=True)
    reason = "This verification is brief. verify=True, or --verify, runs them."
    left = {"the other engines": reason, "the comparison with PyMC's density": reason}
    return replace(found, not_run={**found.not_run, **left})


def verify_problem(
    problem: Problem,
    chosen: Mapping[str, Engine] | None,
    draws: int,
    seed: int,
    *,
    is_brief: bool = False,
) -> Verification:
    """Engines that are `chosen` run or raise. Any of the default ones may be left out."""
    engines = chosen or ENGINES
    of_reference, of_definition, *generators = np.random.default_rng(seed).spawn(len(engines) + 2)
    with single_threaded_blas(), np.errstate(all="ignore"):
        reference = best_reference(problem, of_reference, is_brief)
        checks = reference.posterior.checks
        if not is_brief:
            from posterity.verification.definition import definition_checks

            checks += definition_checks(problem, of_definition)
        expected = ReferenceSummary(problem, reference.posterior)
        rows, not_run = {}, {}
        posteriors = {reference.name: _without_effects(reference.posterior, problem)}
        for (name, engine), rng in zip(engines.items(), generators, strict=True):
            if not chosen and name == "gibbs" and not (problem.assignments or problem.sweeps):
                continue  # it is for mixtures and horseshoes alone
            start = time.perf_counter()
            try:
                if not chosen:
                    refuse_slow(engine, problem)
                posterior = run_engine(problem, engine, draws, rng)
            except InputError as refusal:
                if chosen:
                    raise
                not_run[name] = str(refusal)
                continue
            seconds = time.perf_counter() - start
            if posterior.kind == "point":
                raise InputError(f"verify compares posteriors, and {name!r} gives only a point.")
            rows[name] = _row(expected, posterior, engine.approximate) | {"seconds": seconds}
            posteriors[name] = _without_effects(posterior, problem)
    if not rows:
        raise InputError(f"No engine can run on this model. {next(iter(not_run.values()))}")
    for name, posterior in posteriors.items():
        for check in posterior.records.get("not_run", ()):
            not_run[f"{check} ({name})"] = f"{why_not_run(check).capitalize()}."
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("engine")
    return Verification(reference.name, table, checks, seed, problem, posteriors, not_run)


def _without_effects(posterior: Posterior, problem: Problem) -> Posterior:
    """They would be most of the result's memory, and nothing reads them."""
    whole, effects = posterior.summarised, {v.name for v in problem.variables if v.is_effect}
    kept = {name: values for name, values in whole.draws.items() if name not in effects}
    return replace(whole, draws=kept)


def _row(expected: ReferenceSummary, posterior: Posterior, approximate: bool) -> dict[str, object]:
    gaps = expected.gaps(posterior)
    limit = expected.limit(posterior, gaps)
    if approximate:
        verdict = "close" if _is_close(posterior, gaps, limit) else "off"
    else:
        within = all((np.abs(gap.monte_carlo) <= limit).all() for gap in gaps.values())
        verdict = "right" if within and len(gaps["mean"].sizes) else "wrong"
    row: dict[str, object] = {"verdict": verdict, "own_checks_ok": posterior.ok}
    for name, gap in gaps.items():
        row[f"{name}_error"], row[f"{name}_mc_errors"] = gap.largest
    log_evidence = posterior.evidence.log_value if posterior.evidence else math.nan
    return row | {"mc_limit": limit, "log_evidence": log_evidence}


def _is_close(posterior: Posterior, gaps: dict[str, Gap], limit: float) -> bool:
    bound = posterior.evidence is not None and posterior.evidence.kind == "lower bound"
    if bound and (gaps["evidence"].monte_carlo > limit).any():
        return False
    return gaps["mean"].largest[0] <= CLOSE_MEAN and gaps["sd"].largest[0] <= CLOSE_SD
