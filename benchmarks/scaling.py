"""How time and memory grow with rows, columns and cores. Each fit runs in a new process.

Name cases to run only those; "groups" names both that have a group term. With arguments
CASE ROWS COLUMNS CORES FOLDER, this is that process. For a group term, COLUMNS counts its levels.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import fft, signal

import posterity as po
from benchmarks.markdown import table
from benchmarks.multilevel import SLOPE, Multilevel
from benchmarks.timing import KilledError, launch, write_bytecode
from benchmarks.workloads import gp, linear_large, softmax

RUNS = 3
ROWS_PER_FILE = 1_000_000
# Each case's rows and columns. It also runs on one core, and at ten times each size.
SIZES = {
    "linear auto": (200_000, 20),
    "linear streamed": (2_000_000, 20),
    "linear nuts": (5000, 10),
    "logistic auto": (100_000, 20),
    "logistic nuts": (2000, 5),
    "softmax auto": (2000, 4),
    "mixture auto": (2000, 1),
    "gp auto": (100, 1),
    "gp basis": (10_000, 1),
}
WIDER = {
    "linear auto",
    "linear nuts",
    "logistic auto",
    "logistic nuts",
    "softmax auto",
    "mixture auto",
}
# Each case's group term. Their time and memory include saving, since the effects make a fit large.
GROUPS = {"groups intercepts": "(1 | g)", "groups slopes": f"(1 + {SLOPE} | g)"}
GROUP_SIZES = [(1_000_000, 50_000), (100_000, 50_000), (1_000_000, 5000), (100_000, 5000)]
PROCESSES = {"process series": 100_000, "process lattice": 100 * 100}


def process(case: str, rows: int) -> tuple[Any, Any]:
    """A Gaussian AR(1) with noise, or Poisson counts on a square map."""
    rng, side = np.random.default_rng(0), int(rows**0.5)
    if case == "process series":
        y = signal.lfilter([0.44], [1, -0.9], rng.normal(size=rows)) + rng.normal(0, 0.5, rows)
        return po.models.Regression("y ~ ar1(t)"), pd.DataFrame({"t": range(rows), "y": y})
    at, waves = (
        np.arange(side**2).reshape(side, side),
        2 - 2 * np.cos(np.pi * np.arange(side) / side),
    )
    pairs = np.vstack([np.c_[each[1:].ravel(), each[:-1].ravel()] for each in (at, at.T)])
    precisions = np.add.outer(waves, waves)
    field = fft.idctn(rng.normal(size=at.shape) / np.where(at, precisions, np.inf) ** 0.5).ravel()
    y = rng.poisson(np.exp(rng.normal(1 + 0.5 * field / field.std(), 0.3)))
    model = po.models.Regression("y ~ bym2(area)", "poisson", neighbours={"area": pairs})
    return model, pd.DataFrame({"area": at.ravel(), "y": y})


def posed(case: str, rows: int, width: int) -> tuple[Any, Any]:
    if case in PROCESSES:
        return process(case, rows)
    if case in GROUPS:
        source = Multilevel("gaussian", rows, {"g": width}, slopes=SLOPE in GROUPS[case])
        data = source.generate(coefficients=2)
        return po.models.Regression(f"y ~ {SLOPE} + {GROUPS[case]}"), data
    data, models = linear_large.generate(rows, width), po.models
    match case.split(maxsplit=1)[0]:
        case "logistic":
            noise = np.random.default_rng(1).logistic(size=rows)
            return models.LogisticRegression("y ~ ."), data.assign(y=data["x0"] + noise > 0)
        case "softmax":
            return models.SoftmaxRegression("y ~ ."), softmax.generate(rows, width)
        case "mixture":
            inputs = data.drop(columns="y").add(6 * (np.arange(rows) % 3), axis="index")
            return models.GaussianMixture(list(inputs), 3), inputs
        case "gp":
            basis = 100 if case == "gp basis" else None
            return models.GaussianProcess("y ~ x", basis=basis), gp.generate(rows)
    return models.LinearRegression("y ~ ."), data


def fit_once(case: str, rows: int, width: int, cores: int, folder: Path) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    method = "nuts" if case.endswith("nuts") else "auto"

    def run(model: Any, data: Any) -> Any:
        fit = po.fit(model, data, method, seed=1)
        if case in GROUPS:
            fit.save(folder / "fit.nc")
        return fit

    # Imports and compiled code stay off the clock.
    run(*posed(case, 300, 30 if case in GROUPS else 2))
    model, data = posed(case, 300 if case.endswith("streamed") else rows, width)
    start = time.perf_counter()
    fit = run(model, po.scan_table(folder) if case.endswith("streamed") else data)
    print(time.perf_counter() - start, fit.method if fit.ok else "failed")


def measure(case: str, rows: int, width: int, cores: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        for part in range(rows // ROWS_PER_FILE if case.endswith("streamed") else 0):
            linear_large.generate(ROWS_PER_FILE, width, part).to_parquet(f"{folder}/{part}.parquet")
        command = [sys.executable, "-m", "benchmarks.scaling", case, rows, width, cores, folder]
        try:
            runs = [launch(command) for _ in range(RUNS)]
        except KilledError:
            return "killed"
    seconds = statistics.median(float(run["output"].split()[0]) for run in runs)
    method = runs[0]["output"].split()[1]
    note = "" if method in ("exact", "importance", "one-block", case.split()[1]) else f", {method}"
    return f"{seconds:.3g} s, {max(run['peak_mb'] for run in runs):,.0f} MB{note}"


def growth(case: str) -> dict[str, str]:
    rows, width = SIZES[case]
    return {
        "fit": f"{case}, {rows:,} × {width}",
        "one core": measure(case, rows, width, 1),
        "two cores": measure(case, rows, width, 2),
        "10 × rows": measure(case, 10 * rows, width, 2),
        "10 × columns": measure(case, rows, 10 * width, 2) if case in WIDER else "–",
    }


def group_growth(case: str) -> dict[str, str]:
    return {"fit and save": case} | {
        f"{rows:,} rows, {levels:,} levels": measure(case, rows, levels, 2)
        for rows, levels in GROUP_SIZES
    }


def process_size(case: str) -> dict[str, str]:
    return {
        "fit": f"{case}, {PROCESSES[case]:,} rows",
        "two cores": measure(case, PROCESSES[case], 1, 2),
    }


def main(names: list[str]) -> None:
    write_bytecode()
    for cases, measured in (SIZES, growth), (GROUPS, group_growth), (PROCESSES, process_size):
        found = []
        for case in cases:
            if not names or {case, case.split()[0]} & set(names):
                found.append(measured(case))
                print(found[-1], file=sys.stderr)
        if found:
            print(table(found), end="\n\n", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [case, rows, width, cores, folder] if rows.isdigit():
            fit_once(case, int(rows), int(width), int(cores), Path(folder))
        case names:
            main(names)
