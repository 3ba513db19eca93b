"""Time posterity and its peers one at a time, print the tables and save every run as JSON."""

import math
import shutil
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks import markdown, released, scoring, timing, workloads
from benchmarks.workload import RESULTS, ROOT, Contender, FitCall, Target, Workload


def beside_release(workload: Workload) -> Workload:
    """Its fit calls race their own released selves, and may lose a tenth."""
    own = [each for each in workload.contenders if isinstance(each, FitCall) and not each.is_peer]
    earlier = [
        replace(each, name=each.name + released.AT_RELEASE, is_released=True) for each in own
    ]
    targets = [Target(each.name, 0.9, each.name + released.AT_RELEASE) for each in own]
    return replace(workload, contenders=[*own, *earlier], targets=targets)


def measure(
    name: str, workload: Workload, runs: int, only: list[str], patience: float, quick: bool
) -> pd.DataFrame:
    data = workload.data()
    reference = workload.reference(data)
    chosen = [each for each in workload.contenders if any(part in each.name for part in only)]
    if quick and workload.best_peers:
        named = {*workload.best_peers}
        named.update(*((goal.contender, goal.against) for goal in workload.targets))
        chosen = [each for each in chosen if each.name in named]
    own_references = {
        each.name: each.reference(data)
        for each in chosen
        if isinstance(each, FitCall) and each.reference
    }
    judged: list[scoring.Run] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        released.unpacked() if any(map(is_released, chosen)) else nullcontext(ROOT) as old,
    ):
        timers = [
            timing.Timer(name, each, data, Path(folder), old if is_released(each) else ROOT)
            for each in chosen
        ]
        # Contenders take turns, so that a slow spell of the machine falls on all of them.
        for seed, cold in enumerate([True] * workload.cold_runs + [False] * runs):
            dropped = {run.contender for run in judged if not run.cold and run.seconds > patience}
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


def is_released(contender: Contender) -> bool:
    return isinstance(contender, FitCall) and contender.is_released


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
        typer.Option(help="Seconds past which a warm run is not repeated."),
    ] = math.inf,
    quick: Annotated[
        bool, typer.Option(help="Run only the targets' contenders and the best peers.")
    ] = False,
    release: Annotated[
        bool, typer.Option(help="Race the released commit in place of the peers.")
    ] = False,
) -> None:
    """Time posterity beside its peers, on the named workloads or on all."""
    if unknown := set(names or []) - set(workloads.names()):
        raise typer.BadParameter(f"No workload {unknown.pop()!r}; choose from {workloads.names()}.")
    RESULTS.mkdir(exist_ok=True)
    timing.write_bytecode()
    headlines = []
    for name in names or workloads.names():
        workload = beside_release(workloads.load(name)) if release else workloads.load(name)
        if absent := [each for each in workload.programs if not shutil.which(each)]:
            print(f"{name}: skipped, since {absent[0]} was not found", file=sys.stderr)
            continue
        measured = measure(name, workload, runs, only or [""], patience, quick)
        if measured.empty:
            print(f"{name}: no contender matches --only", file=sys.stderr)
            continue
        saved = RESULTS / f"{name}.json"
        measured.to_json(saved, orient="records", indent=2)
        print(markdown.report(workload, measured), flush=True)
        print(f"{name}: saved {saved}", file=sys.stderr)
        headlines += markdown.headlines(workload, measured)
    if headlines:
        print(markdown.table(headlines))


if __name__ == "__main__":
    typer.run(main)
