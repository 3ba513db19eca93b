"""Time one fit call in this process, and print the result as one line of JSON.

Arguments: WORKLOAD CONTENDER DATA SEED [MODULES]. Libraries import lazily, and the file MODULES
names what an earlier run imported. A peer gets all of that before the clock starts. posterity gets
only a script's first lines, and the rest is timed apart and added.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks import workloads
from benchmarks.workload import ROOT

FIRST_LINES = ["pymc", "arviz", "posterity"]


def imported_modules() -> list[str]:
    """List what came from installed files. Compiled graphs lie elsewhere, and stay on the clock."""
    installed = (sys.prefix, sys.base_prefix, str(ROOT), str(Path.cwd()))
    specs = [vars(module).get("__spec__") for module in list(sys.modules.values()) if module]
    return [spec.name for spec in specs if spec and str(spec.origin).startswith(installed)]


def seconds_to_import(names: list[str]) -> float:
    start = time.perf_counter()
    for name in names:
        importlib.import_module(name)
    return time.perf_counter() - start


def main(
    workload_name: str, contender_name: str, table: str, seed: str, modules_file: str = ""
) -> None:
    workload = workloads.load(workload_name)
    (contender,) = (each for each in workload.contenders if each.name == contender_name)
    data = pd.read_pickle(table)
    import_seconds = 0.0
    if modules_file:
        later = Path(modules_file).read_text().split()
        if contender.is_peer:
            seconds_to_import(later)
        else:
            seconds_to_import(FIRST_LINES)
            import_seconds = seconds_to_import(later)

    start = time.perf_counter()
    result = contender.fit(data, int(seed))
    if not contender.is_peer:
        _ = result.idata
    seconds = time.perf_counter() - start + import_seconds

    modules = imported_modules()
    answer = contender.read(result, data)
    report = {
        "seconds": seconds,
        "import_seconds": import_seconds,
        "modules": modules,
        "summary": answer.summary.to_dict(),
        "passed_own_checks": bool(answer.passed_own_checks),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
