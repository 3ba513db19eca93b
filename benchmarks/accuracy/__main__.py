"""Count the fits that are off while `ok`, and those that are right while not `ok`.

Exits with 1 if any fit is off while `ok`, or could not be judged.
"""

import argparse
import csv
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import asdict, fields
from pathlib import Path

import pandas as pd

from benchmarks.accuracy import tally
from benchmarks.accuracy.judging import Row, judge
from benchmarks.accuracy.kinds import KINDS

METHODS = "auto", "nuts", "importance", "laplace", "advi"
RESULTS = Path(__file__).parents[1] / "results" / "accuracy.csv"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("--seeds", nargs=2, type=int, default=(0, 39), metavar=("FIRST", "LAST"))
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND")
    add("--methods", nargs="+", choices=(*METHODS, "smc"), default=METHODS, metavar="METHOD")
    add(
        "--others-every",
        type=int,
        default=2,
        metavar="N",
        help="the first method runs on every seed, and the others on one seed in N",
    )
    add("--workers", type=int, help="processes; one for each core by default")
    add("--csv", type=Path, default=RESULTS, help="gets each fit's row as it ends")
    options = parser.parse_args()
    if options.seeds[0] > options.seeds[1] or options.others_every < 1:
        parser.error("FIRST must not be above LAST, and N must be at least 1.")
    return options


def finished_rows(options: argparse.Namespace) -> Iterator[Row]:
    first, last = options.seeds
    with ProcessPoolExecutor(options.workers) as pool:
        tasks = []
        for seed in range(first, last + 1):
            methods = options.methods[: 1 if (seed - first) % options.others_every else None]
            tasks += [pool.submit(judge, kind, seed, methods) for kind in options.kinds]
        try:
            for task in as_completed(tasks):
                yield from task.result()
        finally:
            pool.shutdown(cancel_futures=True)


def main() -> None:
    options, rows = parse(), []
    options.csv.parent.mkdir(parents=True, exist_ok=True)
    with options.csv.open("w", newline="", buffering=1, encoding="utf-8") as file:
        writer = csv.DictWriter(file, [field.name for field in fields(Row)])
        writer.writeheader()
        for row in finished_rows(options):
            writer.writerow(asdict(row))
            rows.append(row)
    fits = pd.DataFrame(rows)
    print(tally.report(fits))
    sys.exit(0 if tally.is_trustworthy(fits) else 1)


if __name__ == "__main__":
    main()
