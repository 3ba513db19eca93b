"""How often the default 95% intervals cover the truth. Exits with 1 if any study misses a bound."""

import argparse
import itertools
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from benchmarks.coverage.scoring import scores, tallied
from benchmarks.coverage.studies import STUDIES

KINDS = "coefficients", "predictions", "contrasts"
RESULTS = Path(__file__).parents[1] / "results" / "coverage.csv"


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    add = parser.add_argument
    add("--seeds", nargs=2, type=int, default=(0, 199), metavar=("FIRST", "LAST"))
    add("--studies", nargs="+", choices=STUDIES, default=list(STUDIES), metavar="STUDY")
    add("--workers", type=int, help="processes; one for each core by default")
    add("--csv", type=Path, default=RESULTS, help="gets each quantity's score in each fit")
    return parser.parse_args()


def line(name: str, tally: pd.DataFrame) -> str:
    study, cells = STUDIES[name], dict.fromkeys(KINDS, "")
    for (_, kind), row in tally.iterrows():
        cell = f"{100 * row['coverage']:.0f} ({100 * row['least']:.0f}), {row['error']:.2f}"
        cells[kind] = cell if row["met"] else f"**{cell}**"
    family = getattr(study.response.family, "name", study.response.family)
    terms = study.terms.replace("|", r"\|")
    terms = terms if terms.count("+") < 5 else f"x0 + … +{'+'.join(terms.split('+')[-2:])}"
    known = f"`{name}`", family, f"`{terms}`", f"{len(study.table):,}"
    return f"| {' | '.join([*known, *cells.values()])} |"


def main() -> None:
    options, found = parse(), []
    seeds = range(options.seeds[0], options.seeds[1] + 1)
    print(f"| study | family | terms | rows | {' | '.join(KINDS)} |\n{'|---' * 7}|")
    with ProcessPoolExecutor(options.workers) as pool:
        for name in options.studies:
            found.append(pd.concat(pool.map(scores, itertools.repeat(name), seeds)))
            print(line(name, tallied(found[-1])), flush=True)
    rows = pd.concat(found)
    options.csv.parent.mkdir(parents=True, exist_ok=True)
    rows.to_csv(options.csv, index=False)
    fits = rows.drop_duplicates(["study", "seed"])
    print(f"\n{fits['ok'].sum():,} of {len(fits):,} fits passed their checks.")
    sys.exit(0 if tallied(rows)["met"].all() else 1)


if __name__ == "__main__":
    main()
