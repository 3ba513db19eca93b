"""Time posterity and its peers one at a time, print the tables and save every run as JSON."""

import sys
import tempfile
from pathlib import Path
from typing import Annotated

import pandas as pd
import typer

from benchmarks import markdown, scoring, timing, workloads
from benchmarks.workload import RESULTS


def measure(name: str, runs: int, only: list[str]) -> pd.DataFrame:
    workload = workloads.load(name)
    data = workload.data()
    reference = workload.reference(data)
    chosen = [each for each in workload.contenders if any(part in each.name for part in only)]
    judged = []
    with tempfile.TemporaryDirectory() as folder:
        timers = [timing.Timer(name, each, data, Path(folder)) for each in chosen]
        # Contenders take turns, so that a slow spell of the machine falls on all of them.
        for seed, cold in enumerate([True] * workload.cold_runs + [False] * runs):
            for contender, timer in zip(chosen, timers, strict=True):
                timed = timer.run(seed, cold)
                run = scoring.judge(contender, timed, reference, counts_ess=workload.counts_ess)
                print(f"{name}: {run}", file=sys.stderr)
                judged.append(run)
    return pd.DataFrame(judged)


def main(
    names: Annotated[
        list[str] | None, typer.Argument(help=f"Workloads: {', '.join(workloads.names())}.")
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="Warm runs of each contender.")] = 3,
    only: Annotated[
        list[str] | None, typer.Option(help="Keep contenders whose name holds this text.")
    ] = None,
) -> None:
    """Time posterity beside its peers, on the named workloads or on all."""
    if unknown := set(names or []) - set(workloads.names()):
        raise typer.BadParameter(f"No workload {unknown.pop()!r}; choose from {workloads.names()}.")
    RESULTS.mkdir(exist_ok=True)
    for name in names or workloads.names():
        measured = measure(name, runs, only or [""])
        if measured.empty:
            print(f"{name}: no contender matches --only", file=sys.stderr)
            continue
        saved = RESULTS / f"{name}.json"
        measured.to_json(saved, orient="records", indent=2)
        print(markdown.report(workloads.load(name), measured), flush=True)
        print(f"{name}: saved {saved}", file=sys.stderr)


if __name__ == "__main__":
    typer.run(main)
