"""Start contenders, each run in a new process, with compile caches that are empty or warm."""

import compileall
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.released import AT_RELEASE
from benchmarks.workload import OWN_BIN, PEERS_BIN, ROOT, Answer, Contender, FitCall, Program


class KilledError(Exception):
    """The system ended the process, as it does when memory runs out."""


@dataclass(frozen=True)
class Timing:
    cold: bool
    seconds: float
    peak_mb: float
    answer: Answer
    import_seconds: float = 0.0
    """The part of `seconds` that went on importing."""


class Timer:
    """A cold run is the first after installing. It fills the caches for the warm ones."""

    def __init__(
        self, workload: str, contender: Contender, data: pd.DataFrame, folder: Path, source: Path
    ):
        self._workload, self._contender, self._source = workload, contender, source
        self._caches, self._modules = (
            folder / contender.name.replace(" ", "-"),
            folder / f"{contender.name}.modules",
        )
        self._modules.touch()  # a cold run that is killed writes none
        self._table = folder / ("table.csv" if isinstance(contender, Program) else "table.pickle")
        if isinstance(contender, Program):
            data.to_csv(self._table, index=False)
        elif not self._table.exists():
            data.to_pickle(self._table)

    def run(self, seed: int, cold: bool) -> Timing:
        contender = self._contender
        if cold:
            shutil.rmtree(self._caches, ignore_errors=True)
        if isinstance(contender, FitCall):
            timed = self._call(contender, seed, cold)
            if cold and not contender.is_peer:
                # Its imports are timed, and a cold run's include a compiler that warm ones lack.
                self._modules.write_text("")
                self._call(contender, seed, cold=False)
            return timed
        command = contender.command(self._table, seed)
        process = launch(command, self._environment)
        answer = contender.read(command, process["output"])
        seconds = contender.seconds(process["output"]) if contender.seconds else process["seconds"]
        return Timing(cold, seconds, process["peak_mb"], answer)

    def _call(self, call: FitCall, seed: int, cold: bool) -> Timing:
        python = (PEERS_BIN if call.is_peer and not call.own_environment else OWN_BIN) / "python"
        name = call.name.removesuffix(AT_RELEASE)
        worker = [python, "-m", "benchmarks.worker", self._workload, name, self._table, seed]
        process = launch(
            worker if cold else [*worker, self._modules], self._environment, self._source
        )
        report = json.loads(process["output"].splitlines()[-1])
        self._modules.write_text("\n".join(report["modules"]))
        answer = Answer(pd.DataFrame(report["summary"]), report["passed_own_checks"])
        return Timing(cold, report["seconds"], process["peak_mb"], answer, report["import_seconds"])

    @property
    def _environment(self) -> dict[str, str]:
        return {
            "NUMBA_CACHE_DIR": str(self._caches / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={self._caches / 'pytensor'}",
            "JAX_COMPILATION_CACHE_DIR": str(self._caches / "jax"),
            **self._contender.environment,
        }


def write_bytecode() -> None:
    """An installed package has its bytecode, as the peers do. A checkout may have none."""
    for source in "posterity", "models", "inference":
        compileall.compile_dir(ROOT / source, quiet=1)


def launch(
    command: list[Any], environment: Mapping[str, str] | None = None, source: Path = ROOT
) -> dict[str, Any]:
    """A command's `output`, `seconds` and `peak_mb`."""
    finished = subprocess.run(
        [sys.executable, "-m", "benchmarks.stopwatch", *map(str, command)],
        cwd=source,
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
        check=False,
    )
    if finished.returncode == -signal.SIGKILL % 256:
        raise KilledError(command)
    if finished.returncode:
        sys.exit(f"{command} exited with {finished.returncode}:\n{finished.stderr}")
    return json.loads(finished.stdout)
