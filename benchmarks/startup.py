"""What a process's first fit costs over its second, with PyMC and ArviZ already imported."""

import statistics
import subprocess
import sys
import time

import numpy as np
import pandas as pd

from benchmarks import timing
from benchmarks.markdown import table

RUNS = 7
FITS = {
    "linear `auto`": ("LinearRegression", "y ~ a + b + g", "auto"),
    "logistic `auto`": ("LogisticRegression", "up ~ a + b", "auto"),
    "Gaussian process `auto`": ("GaussianProcess", "y ~ a", "auto"),
    "linear `nuts`": ("LinearRegression", "y ~ a + b + g", "nuts"),
    "logistic `nuts`": ("LogisticRegression", "up ~ a + b", "nuts"),
    "softmax `auto`": ("SoftmaxRegression", "g ~ a", "auto"),
}


def first_and_second(name: str, formula: str, method: str) -> None:
    import arviz  # noqa: F401
    import pymc  # noqa: F401

    import posterity as po

    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "y"]).eval("y = y + a")
    rows = rows.assign(up=rows["y"] > 0, g=rng.choice(list("uvw"), len(rows)))
    for _ in range(2):
        start = time.perf_counter()
        po.fit(getattr(po.models, name)(formula), rows, method, seed=1)
        print(time.perf_counter() - start)


def main() -> None:
    timing.write_bytecode()
    lines = []
    for label, fit in FITS.items():
        command = [sys.executable, "-m", "benchmarks.startup", *fit]
        # The first process fills the compile caches.
        runs = [subprocess.check_output(command).split() for _ in range(RUNS + 1)][1:]
        first, second = (statistics.median(map(float, each)) for each in zip(*runs, strict=True))
        found = {"first, s": first, "second, s": second, "start-up, s": first - second}
        lines.append({"fit": label} | {name: f"{value:.2f}" for name, value in found.items()})
    print(table(lines))


if __name__ == "__main__":
    first_and_second(*sys.argv[1:]) if sys.argv[1:] else main()
