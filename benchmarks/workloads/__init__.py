"""One module for each workload. It joins the benchmark by defining `WORKLOAD`.

The peers' environment imports these modules too, and posterity's has no peers, so each library
is imported inside the function that uses it.
"""

import importlib
import pkgutil

from benchmarks.workload import Workload


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Workload:
    return importlib.import_module(f"{__name__}.{name}").WORKLOAD
