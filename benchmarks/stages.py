"""Where the time of a process's first fit goes, for the workloads of missed targets."""

import json
import sys
import time
from collections.abc import Callable
from pkgutil import resolve_name
from types import CodeType
from typing import Any

import pandas as pd

from benchmarks import timing, worker, workloads
from benchmarks.markdown import table

RUNS = 5
FITS = [
    ("linear", "auto"),
    ("linear", "nuts"),
    ("logistic", "auto"),
    ("logistic", "nuts"),
    ("mixture", "auto"),
    ("random_slopes", "auto"),
    ("crossed", "auto"),
    ("negative_binomial", "auto"),
    ("student_t", "auto"),
    ("ordinal", "auto"),
]
STAGES = {
    "loading compiled code": ["posterity.numerics.jit:_QuickCache.load_overload"],
    "table": ["posterity.fitting.arguments:pose"],
    "mode": ["posterity.inference.optimise.modes:find_modes"],
    "draws": ["posterity.problems.problem:run_engine"],
    "checks, notes and `idata`": [
        "posterity.inference.diagnostics.rhat_ess:rhat_ess_checks",
        "posterity.inference.mcmc.bridge_sampling:bridge_evidence",
        "posterity.inference.diagnostics.tails:with_tail_checks",
    ],
}
REST = list(STAGES)[-1]


def seconds_by_stage(work: Callable[[], object]) -> dict[str, float]:
    """Time goes to the innermost stage. Only their functions are watched, so none is slowed."""
    stage_of = {
        resolve_name(name).__code__: stage for stage, names in STAGES.items() for name in names
    }
    seconds, entered, last = dict.fromkeys(STAGES, 0.0), [REST], time.perf_counter()

    def charge() -> None:
        nonlocal last
        before, last = last, time.perf_counter()
        seconds[entered[-1]] += last - before

    def enter(code: CodeType, *_: object) -> None:
        charge()
        entered.append(stage_of[code])

    def leave(*_: object) -> None:
        charge()
        entered.pop()

    monitoring, events = sys.monitoring, sys.monitoring.events
    monitoring.use_tool_id(tool := monitoring.PROFILER_ID, "stages")
    monitoring.register_callback(tool, events.PY_START, enter)
    monitoring.register_callback(tool, events.PY_RETURN, leave)
    for code in stage_of:
        monitoring.set_local_events(tool, code, events.PY_START | events.PY_RETURN)
    work()
    charge()
    return seconds


def measure(name: str, method: str, *modules: str) -> None:
    """Without `modules`, list those that the fit imports. With them, time the fit."""
    workload = workloads.load(name)
    (contender,) = (each for each in workload.contenders if each.name == f"posterity {method}")
    data = workload.data()
    worker.seconds_to_import(worker.FIRST_LINES)
    if modules:
        seconds = {"imports": worker.seconds_to_import(list(modules))}
        print(json.dumps(seconds | seconds_by_stage(lambda: contender.fit(data, 1).idata)))
    else:
        _ = contender.fit(data, 1).idata
        print(json.dumps(worker.imported_modules()))


def main() -> None:
    def run(*arguments: str) -> Any:
        command = [sys.executable, "-m", "benchmarks.stages", *arguments]
        return json.loads(timing.launch(command)["output"])

    timing.write_bytecode()
    lines = []
    for name, method in FITS:
        modules = run(name, method)  # this run fills the compile caches, too
        runs = pd.DataFrame(run(name, method, *modules) for _ in range(RUNS))
        cells = {stage: f"{seconds:.2f}" for stage, seconds in runs.median().items()}
        lines.append({"fit": f"{name.replace('_', ' ')} `{method}`"} | cells)
    print(table(lines))


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
