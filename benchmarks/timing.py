"""Start contenders, each run in a new process, after one untimed run that warms the disk caches."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.workload import (
    OWN_BIN,
    PEERS_BIN,
    ROOT,
    WARM_UP_SEED,
    Answer,
    Contender,
    FitCall,
    Program,
)


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_mb: float
    answer: Answer


def warm_up(
    workload_name: str, contender: Contender, csv: Path, folder: Path
) -> Callable[[int], Timing]:
    """Run the contender once, and return the function that times it for a seed."""
    if isinstance(contender, Program):
        return _warm_up_program(contender, csv)
    return _warm_up_call(contender, workload_name, folder / f"{contender.name}.modules")


def _warm_up_program(program: Program, csv: Path) -> Callable[[int], Timing]:
    def timed(seed: int) -> Timing:
        command = program.command(csv, seed)
        process = _launch(program, command)
        answer = program.read(command, process["output"])
        return Timing(process["seconds"], process["peak_mb"], answer)

    _launch(program, program.command(csv, WARM_UP_SEED))
    return timed


def _warm_up_call(call: FitCall, workload_name: str, modules_file: Path) -> Callable[[int], Timing]:
    python = (PEERS_BIN if call.is_peer and not call.own_environment else OWN_BIN) / "python"
    worker = [str(python), "-m", "benchmarks.worker", workload_name, call.name]

    def work(*arguments: object) -> dict[str, Any]:
        process = _launch(call, [*worker, *map(str, arguments)])
        return {**json.loads(process["output"].splitlines()[-1]), "peak_mb": process["peak_mb"]}

    def timed(seed: int) -> Timing:
        report = work(seed, modules_file)
        answer = Answer(pd.DataFrame(report["summary"]), report["passed_own_checks"])
        return Timing(report["seconds"], report["peak_mb"], answer)

    modules_file.write_text("\n".join(work(WARM_UP_SEED)["modules"]))
    return timed


def _launch(contender: Contender, command: list[str]) -> dict[str, Any]:
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.stopwatch", *command],
        cwd=ROOT,
        env={**os.environ, **contender.environment},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode:
        sys.exit(f"{contender.name} exited with {finished.returncode}:\n{finished.stderr}")
    return json.loads(finished.stdout)
