"""Race `po.fit` and `pm.sample` on a model's first form against nutpie on its rewrite.

Each run has a new process. Compiling is on the clock, with PyTensor's disk cache as it stands. A
contender that is not run shows its last result, from benchmarks/results/gallery.
"""

import argparse
import sys

import numpy as np

from benchmarks.gallery import runs
from benchmarks.gallery.cases import CASES
from benchmarks.gallery.contenders import CONTENDERS
from benchmarks.gallery.runs import Run

TITLES = {"posterity": "`po.fit`", "pymc": "`pm.sample`", "rewrite": "nutpie, rewritten"}
# The table compares about 1,500 moments for each contender, and the errors are estimates too.
MOST_ERRORS = 5


def is_wrong(run: Run, reference: Run) -> bool:
    return run.errors_from(reference).max() > MOST_ERRORS


def verdict(run: Run, reference: Run | None) -> str:
    if not run.moments:
        return run.faults[0]
    checks = "failed" if run.faults else "ok"
    if run is reference or not (reference and reference.moments):
        return checks
    return f"{checks}, {'**wrong**' if is_wrong(run, reference) else 'right'}"


def speed_ratio(results: dict[str, Run]) -> float:
    """Our ESS a second over the rewrite's. A failed or wrong answer scores nothing."""
    own, reference = results.get("posterity"), results.get("rewrite")
    if not (own and reference and reference.moments):
        return np.nan
    if own.faults or is_wrong(own, reference):
        return 0.0
    return (own.ess / own.seconds) / (reference.ess / reference.seconds)


def row(name: str, results: dict[str, Run]) -> list[str]:
    cells = [name]
    for run in map(results.get, TITLES):
        if run is None:
            cells += ["–"] * 3
        else:
            seconds = f"{run.seconds:.1f} ({run.cpu_seconds:.1f})".removesuffix(" (nan)")
            cells += [
                verdict(run, results.get("rewrite")),
                seconds,
                f"{run.ess / run.seconds:,.0f}",
            ]
    return [*cells, f"{speed_ratio(results):.1f}".replace("nan", "–")]


def totals(table: list[dict[str, Run]]) -> str:
    lines = []
    for contender, title in TITLES.items():
        said = [
            verdict(each[contender], each.get("rewrite")) for each in table if contender in each
        ]
        ok = [words for words in said if words.startswith("ok")]
        wrong = sum("wrong" in words for words in ok)
        lines.append(f"- {title}: {len(ok)} of {len(said)} ok, and {wrong} of those wrong.")
    if ratios := [ratio for ratio in map(speed_ratio, table) if not np.isnan(ratio)]:
        lines.append(f"- Ratio: {np.median(ratios):.1f} at the median, {min(ratios):.1f} at least.")
    return "\n".join(lines)


def explain(results: dict[str, Run]) -> None:
    for contender, run in results.items():
        words = list(run.faults)
        if contender != "rewrite" and run.moments and "rewrite" in results:
            errors = run.errors_from(results["rewrite"])
            words.append(f"{errors.idxmax()} is {errors.max():.1f} errors off")
        print(f"    {contender}: ESS {run.ess:.0f}", *words, sep="; ", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gallery", description=__doc__)
    parser.add_argument("models", nargs="*", choices=CASES, metavar="MODEL")
    parser.add_argument(
        "--run", nargs="*", choices=CONTENDERS, default=CONTENDERS, help="all three by default"
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--patience", type=float, default=60, help="the seconds that a run may take"
    )
    parser.add_argument(
        "--explain", action="store_true", help="name failed checks and worst errors"
    )
    options = parser.parse_args()

    columns = [cell for title in TITLES.values() for cell in (title, "s (CPU)", "ESS/s")]
    print(f"| model | {' | '.join(columns)} | ratio |\n{'|---' * (len(columns) + 2)}|", flush=True)
    table = []
    for name in options.models or CASES:
        for contender in options.run:
            runs.run(name, contender, options.seed, options.patience)
        table.append({each: run for each in TITLES if (run := runs.saved(name, each))})
        print(f"| {' | '.join(row(name, table[-1]))} |", flush=True)
        if options.explain:
            explain(table[-1])
    print(f"\n{totals(table)}")


if __name__ == "__main__":
    main()
