"""Run one contender on one model in a process of its own, and keep the result in a file."""

import importlib
import json
import multiprocessing
import os
import signal
import time
import traceback
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks.gallery.case import Case
from benchmarks.gallery.cases import CASES
from benchmarks.gallery.contenders import CONTENDERS, Answer

FOLDER = Path(__file__).parents[1] / "results" / "gallery"
# Each run is forked after these are imported, so they are on no contender's clock.
LIBRARIES = "arviz", "nutpie", "pytensor.link.numba.dispatch"
# Chains that did not mix earn no wider a tolerance than this many effective draws would.
FEWEST_DRAWS = 100


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    faults: list[str]
    ess: float = 0.0
    """The smallest bulk ESS of the compared quantities."""
    moments: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The mean and the variance of each, with their Monte Carlo errors. Empty with no answer."""

    def errors_from(self, reference: "Run") -> pd.Series:
        """The distance of each moment, in Monte Carlo errors of the difference."""
        own, other = (pd.DataFrame(run.moments, ["value", "error"]).T for run in (self, reference))
        distance = (own["value"] - other["value"]).abs()
        errors = distance / np.hypot(own["error"], other["error"])
        return errors.mask(distance == 0, 0.0).fillna(np.inf)


def saved(name: str, contender: str) -> Run | None:
    path = _path(name, contender)
    return Run(**json.loads(path.read_text())) if path.exists() else None


def run(name: str, contender: str, seed: int, patience: float) -> None:
    for library in LIBRARIES:
        importlib.import_module(library)
    _save(name, contender, Run(patience, np.nan, ["timed out"]))
    process = multiprocessing.get_context("fork").Process(
        target=_time, args=(name, contender, seed)
    )
    process.start()
    try:
        process.join(patience)
    finally:
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
            process.join()
        elif process.exitcode:
            _save(name, contender, Run(np.nan, np.nan, [f"exit status {process.exitcode}"]))


def _time(name: str, contender: str, seed: int) -> None:
    os.setsid()  # so that a timeout ends PyMC's workers too
    with _path(name, contender).with_suffix(".log").open("w") as log:
        for stream in 1, 2:
            os.dup2(log.fileno(), stream)
    case = CASES[name]
    model, times = case.model(rewritten=contender == "rewrite"), []

    def read_clocks() -> None:
        times.append(np.array([time.perf_counter(), sum(os.times()[:4])]))

    read_clocks()
    try:
        answer = CONTENDERS[contender](case, model, seed, read_clocks)
    except Exception as error:  # noqa: BLE001  (a refusal or a crash is a result)
        read_clocks()
        traceback.print_exc()
        result = Run(*times[1] - times[0], [type(error).__name__])
    else:
        result = Run(*times[1] - times[0], answer.faults, *measure(case, answer))
    _save(name, contender, result)


def measure(case: Case, answer: Answer) -> tuple[float, dict[str, tuple[float, float]]]:
    """The smallest ESS, and the moments."""
    smallest, moments = answer.most_ess, {}
    for label, draws in _elements(case, answer.draws).items():
        if np.ptp(draws):
            smallest = min(smallest, draws.size, array_stats.ess(draws, method="bulk"))
        for moment, terms in ("mean", draws), ("variance", (draws - draws.mean()) ** 2):
            ess = min(array_stats.ess(terms, method="mean"), answer.most_ess, terms.size)
            error = terms.std() / np.sqrt(np.fmax(ess, FEWEST_DRAWS))
            moments[f"{moment} of {label}"] = terms.mean(), error
    return float(smallest), moments


def _elements(case: Case, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    elements = {}
    for quantity in case.quantities:
        values = draws[quantity.removeprefix("log ")].astype(float)
        values = np.log(values) if quantity.startswith("log ") else values
        if case.ordered_by:  # one order for all the draws, as a reader of the summary would take
            values = values[..., np.argsort(draws[case.ordered_by].mean(axis=(0, 1)))]
        for index in np.ndindex(values.shape[2:]):
            elements[f"{quantity}{list(index) or ''}"] = values[:, :, *index]
    return elements


def _save(name: str, contender: str, result: Run) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    _path(name, contender).write_text(json.dumps(asdict(result)))


def _path(name: str, contender: str) -> Path:
    return FOLDER / f"{name}.{contender}.json"
