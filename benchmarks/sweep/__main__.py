"""Run the calls, and print those that break a bound, and then the worst of each call.

A question may cost 3 predictions of the fitted rows or 1 s, and `compare` or the report 3 fits or
5 s. No call may hold more than twice its answer and 300 MB, or grow faster than the rows.
Seconds are CPU time over all threads. The peak of memory is Linux's.
"""

import argparse
import math
import re
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

import posterity as po
from benchmarks.markdown import table
from benchmarks.sweep import cases
from benchmarks.sweep.calls import CALLS, Call, Subject
from benchmarks.workload import RESULTS
from posterity.fitting.fit_object import result_of

SPARE_MB, GROWTH_SLACK, LEAST_GROWN_SECONDS = 300, 2, 1
WARMING_SECONDS = 2  # a first call may import and load compiled code for so long
WARM: set[str] = set()


class Cost(NamedTuple):
    seconds: float
    peak_mb: float
    answer: Any


class Stopped(BaseException):
    """Passes any handler of ordinary errors."""


def stop(*_: object) -> None:
    raise Stopped


def measured(call: Callable[[], Any], most_seconds: float = 0) -> Cost:
    def resident(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3

    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from the present size
    before, start = resident("VmRSS"), time.process_time()
    signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, most_seconds * 1.01)
    try:
        answer = call()
    except Stopped as stopped:
        answer = str(stopped)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return Cost(time.process_time() - start, resident("VmHWM") - before, answer)


def megabytes(answer: Any) -> float:
    if isinstance(answer, pd.DataFrame):
        return float(answer.memory_usage().sum()) / 1e6
    if isinstance(answer, po.Fit):
        answer = answer.to_idata(log_likelihood=False)
    if hasattr(answer, "nbytes"):
        return float(answer.nbytes) / 1e6
    return sum(map(megabytes, answer.values())) if isinstance(answer, Mapping) else 0


def fitted(name: str, times: int, folder: Path) -> tuple[Subject, float]:
    """With the seconds of its fit, which is made only if the folder lacks it."""
    (model, count), saved = cases.CASES[name], folder / f"{name}-{times}.nc"
    rows, seconds = cases.table(times * count), saved.with_suffix(".seconds")
    if not seconds.exists():
        if times == 1:  # compiling would loosen the bounds
            po.fit(model, rows, seed=1)
        cost = measured(partial(po.fit, model, rows, seed=1))
        cost.answer.save(saved)
        rows.to_csv(saved.with_suffix(".csv"), index=False)
        seconds.write_text(str(cost.seconds))
    return Subject(po.load(saved), rows, saved), float(seconds.read_text())


def afresh(call: Call, subject: Subject) -> Any:
    """On a copy of the fit, which has kept nothing from an earlier call."""
    return call(replace(subject, fit=po.Fit(replace(result_of(subject.fit)))))


def swept(subject: Subject, fit_seconds: float, asked: Any) -> Iterator[dict[str, Any]]:
    subject.fit.predict(subject.rows[:5])
    predicting = measured(partial(subject.fit.predict, subject.rows)).seconds
    bounds = {"question": max(3 * predicting, 1), "assessment": max(3 * fit_seconds, 5)}
    for kind, calls in CALLS.items():
        for name in matching(calls, asked.calls):
            call, bound = partial(afresh, calls[name], subject), bounds.get(kind, math.inf)
            bound = min(bound, asked.stop)
            try:
                cost = measured(call, asked.stop)
            except po.InputError:
                continue
            if bound < cost.seconds < bound + WARMING_SECONDS and name not in WARM:
                cost = measured(call, asked.stop)
            if cost.answer is not None:
                WARM.add(name)
                most = 2 * megabytes(cost.answer) + SPARE_MB
                yield {"call": name, "s": cost[0], "most s": bound, "MB": cost[1], "most MB": most}


def matching(names: Mapping[str, Any], patterns: list[str]) -> list[str]:
    """A pattern that starts with ^ leaves names out."""
    kept = [each for each in patterns if each[0] != "^"] or ["*"]
    found = [name for name in names if any(fnmatch(name, each) for each in kept)]
    omitted = [each[1:] for each in patterns if each[0] == "^"]
    return [name for name in found if not any(fnmatch(name, each) for each in omitted)]


def summary(runs: pd.DataFrame) -> str:
    lines = []
    for call, own in runs.groupby("call", sort=False):
        slowest, largest = (own.loc[own[name].idxmax()] for name in ("s", "MB"))
        line = {"call": str(call), "runs": str(len(own)), "median s": f"{own['s'].median():.2f}"}
        line["slowest"] = f"{slowest['s']:.1f} s, {slowest['case']} × {slowest['times']}"
        line["largest"] = f"{largest['MB']:.0f} MB, {largest['case']} × {largest['times']}"
        lines.append(line | {"over a bound": str(own["breaks"].sum())})
    return table(lines)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sweep", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"patterns, ^ to omit: {', '.join(cases.CASES)}")
    parser.add_argument("--calls", nargs="+", default=[], help="such as 'plots.*' or '^report'")
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="the usual rows")
    parser.add_argument("--keep", type=Path, help="a folder in which the fits stay for later runs")
    parser.add_argument("--stop", type=float, default=120, help="a call ends after these seconds")
    parser.add_argument("--csv", type=Path, default=RESULTS / "sweep.csv", help="gets every run")
    asked, runs, smaller = parser.parse_args(), [], {}
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := asked.keep or Path(temporary)).mkdir(exist_ok=True)
        for case in matching(cases.CASES, asked.cases):
            for times in sorted(asked.times):
                for run in swept(*fitted(case, times, folder), asked):
                    each = smaller.setdefault((case, run["call"]), run["s"] / times)
                    grown = max(GROWTH_SLACK * times * each, LEAST_GROWN_SECONDS)
                    run["most s"] = min(run["most s"], grown)
                    if breaks := run["s"] > run["most s"] or run["MB"] > run["most MB"]:
                        line = "{call}: {s:.1f} s of {most s:.1f}, {MB:.0f} MB of {most MB:.0f}"
                        print(f"{case} × {times},", line.format_map(run), flush=True)
                    runs.append(run | {"case": case, "times": times, "breaks": breaks})
    if not runs:
        parser.error("No call applies to these cases.")
    RESULTS.mkdir(exist_ok=True)
    pd.DataFrame(runs).to_csv(asked.csv, index=False)
    print(f"\n{summary(pd.DataFrame(runs))}")
    return any(run["breaks"] for run in runs)


if __name__ == "__main__":
    sys.exit(main())
