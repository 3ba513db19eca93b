"""Time one fit call in this process, and print the result as one line of JSON.

Arguments: WORKLOAD CONTENDER DATA SEED [MODULES]. Libraries import lazily, so the modules named in
the file MODULES, which an earlier run reported, are imported before the clock starts.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import pandas as pd

from benchmarks import workloads
from benchmarks.workload import ROOT


def imported_modules() -> list[str]:
    """List what came from installed files. Compiled graphs lie elsewhere, and stay on the clock."""
    installed = (sys.prefix, sys.base_prefix, str(ROOT))
    specs = [vars(module).get("__spec__") for module in list(sys.modules.values()) if module]
    return [spec.name for spec in specs if spec and str(spec.origin).startswith(installed)]


def refuse_loaded_kernels() -> None:
    """Stop if importing posterity loaded a numba kernel: that time would escape the clock."""
    if "numba" not in sys.modules:
        return
    from numba.core.ccallback import CFunc
    from numba.core.dispatcher import Dispatcher

    for module in [name for name in sys.modules if name.startswith("posterity")]:
        for name, value in vars(sys.modules[module]).items():
            if isinstance(value, CFunc) or (isinstance(value, Dispatcher) and value.signatures):
                sys.exit(f"{module}.{name} is compiled on import. Compile it on first call.")


def main(
    workload_name: str, contender_name: str, table: str, seed: str, modules_file: str = ""
) -> None:
    workload = workloads.load(workload_name)
    (contender,) = (each for each in workload.contenders if each.name == contender_name)
    data = pd.read_pickle(table)
    if modules_file:
        for name in Path(modules_file).read_text().split():
            importlib.import_module(name)
    refuse_loaded_kernels()

    start = time.perf_counter()
    result = contender.fit(data, int(seed))
    seconds = time.perf_counter() - start

    modules = imported_modules()
    answer = contender.read(result, data)
    report = {
        "seconds": seconds,
        "modules": modules,
        "summary": answer.summary.to_dict(),
        "passed_own_checks": bool(answer.passed_own_checks),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
