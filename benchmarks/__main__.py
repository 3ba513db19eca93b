"""Time posterity and its peers one at a time, print the tables and save every run as JSON."""

import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks import markdown, scoring, timing, workloads
from benchmarks.workload import DRAWS, RESULTS, FitCall, Workload

START_UP_SECONDS = 30  # about what PyMC spends on importing and compiling, on slow cores


def measure(name: str, runs: int, only: list[str], patience: float) -> pd.DataFrame:
    workload = workloads.load(name)
    data = workload.data()
    reference = workload.reference(data)
    chosen = [each for each in workload.contenders if any(part in each.name for part in only)]
    own_references = {
        each.name: each.reference(data)
        for each in chosen
        if isinstance(each, FitCall) and each.reference
    }
    judged: list[scoring.Run] = []
    with tempfile.TemporaryDirectory() as folder:
        timers = [timing.Timer(name, each, data, Path(folder)) for each in chosen]
        # Contenders take turns, so that a slow spell of the machine falls on all of them.
        for seed, cold in enumerate([True] * workload.cold_runs + [False] * runs):
            dropped = set() if cold else out_of_reach(workload, judged, patience)
            for contender, timer in zip(chosen, timers, strict=True):
                if contender.name in dropped:
                    continue
                truth = own_references.get(contender.name, reference)
                try:
                    timed = timer.run(seed, cold)
                    run = scoring.judge(workload, contender, timed, truth)
                except timing.KilledError:
                    run = scoring.killed(contender, cold)
                print(f"{name}: {run}", file=sys.stderr)
                judged.append(run)
    return pd.DataFrame(judged)


def out_of_reach(workload: Workload, runs: list[scoring.Run], patience: float) -> set[str]:
    """Contenders that no target names, and whose slow cold run shows they are not the best peer."""
    cold = [run for run in runs if run.cold]
    best = max((run.score for run in cold if run.is_peer), default=0)
    named = {name for goal in workload.targets for name in (goal.contender, goal.against)}
    most = DRAWS if workload.counts_ess else 1  # a run that scored nothing may have been unlucky
    return {
        run.contender
        for run in cold
        if run.seconds > patience
        and (run.score * run.seconds or most) < best * (run.seconds - START_UP_SECONDS)
    } - named


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Workloads: {', '.join(workloads.names())}.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Warm runs of each contender.")] = 3,
    only: Annotated[
        list[str] | None, typer.Option(help="Keep contenders whose name holds this text.")
    ] = None,
    patience: Annotated[
        float,
        typer.Option(help="Seconds of a cold run past which a beaten contender is not repeated."),
    ] = math.inf,
) -> None:
    """Time posterity beside its peers, on the named workloads or on all."""
    if unknown := set(names or []) - set(workloads.names()):
        raise typer.BadParameter(f"No workload {unknown.pop()!r}; choose from {workloads.names()}.")
    RESULTS.mkdir(exist_ok=True)
    timing.write_bytecode()
    for name in names or workloads.names():
        if absent := [each for each in workloads.load(name).programs if not shutil.which(each)]:
            print(f"{name}: skipped, since {absent[0]} was not found", file=sys.stderr)
            continue
        measured = measure(name, runs, only or [""], patience)
        if measured.empty:
            print(f"{name}: no contender matches --only", file=sys.stderr)
            continue
        saved = RESULTS / f"{name}.json"
        measured.to_json(saved, orient="records", indent=2)
        print(markdown.report(workloads.load(name), measured), flush=True)
        print(f"{name}: saved {saved}", file=sys.stderr)


if __name__ == "__main__":
    typer.run(main)
