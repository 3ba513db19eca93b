"""The commands that choose between models."""

from pathlib import Path
from typing import Annotated

import typer

import posterity as po
from posterity.cli import options, output
from posterity.cli.groups import with_groups

_Column = Annotated[str | None, typer.Option(metavar="COLUMN", show_default=False)]
_LEGEND = """\
elpd is the leave-one-out log predictive density: higher is better. A difference within about two
standard errors settles nothing. weight is for stacking; probability is from the evidence."""


def compare(
    saved: Annotated[list[Path], typer.Argument(metavar="FIT...", help="Files from fit --out.")],
    by: Annotated[str, typer.Option(help="Rank by loo or by evidence.")] = "loo",
    as_json: options.Json = False,
) -> None:
    """Rank saved fits to the same rows, best first.

    \b
    posterity compare small.nc large.nc
    """
    table = po.compare({str(path): po.load(path) for path in saved}, by)
    if as_json:
        output.print_json(table.to_dict(orient="index"))
    else:
        shown = table.drop(columns=["evidence_diff", "evidence_diff_se"]).rename_axis(None)
        output.show(f"{shown.to_string(float_format='{:.2f}'.format, na_rep='-')}\n\n{_LEGEND}\n")
        for name in table.index[~table["ok"]]:
            output.show(f"DO NOT TRUST {name}: it failed a check, or has unreliable rows.\n")
    raise typer.Exit(0 if table["ok"].all() else 1)


@with_groups
def evaluate(
    table: options.TablePath,
    formulas: Annotated[list[str], typer.Argument(metavar="FORMULA...", help="One or more.")],
    *,
    folds: Annotated[int, typer.Option(help="Each is held out in turn.")] = 5,
    test: Annotated[Path | None, typer.Option(help="Score on this table, not by folds.")] = None,
    stratify: _Column = None,
    group: _Column = None,
    time: _Column = None,
    horizon: Annotated[
        int | None, typer.Option(help="With --time: the times in each fold.", show_default=False)
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=[…]", help="Settings for inner folds to choose. Repeatable."),
    ] = None,
    method: options.Method = "auto",
    prob: options.Prob = 0.95,
    seed: options.Seed = None,
    as_json: options.Json = False,
    model_options: options.ModelOptions,
    reading: options.ReadingOptions,
) -> None:
    """Score formulas on held-out rows, beside a constant and a linear baseline.

    Folds spread the levels of --stratify, keep each --group whole, or are forecast along --time.

    \b
    posterity evaluate trial.csv "mass ~ dose" "mass ~ dose * site" --group clinic
    posterity evaluate sales.csv "sold ~ ar1(week)" "sold ~ rw(week)" --time week --horizon 4
    posterity evaluate trial.csv "mass ~ ." --model ridge --grid "penalty=[0.1, 1, 10]"
    """
    from posterity.cli import settings

    found = po.evaluate(
        {formula: model_options.build(formula, reading) for formula in formulas},
        reading.read(table),
        folds=folds,
        test=test and reading.read(test),
        stratify=stratify,
        group=group,
        time=time,
        horizon=horizon,
        grid=settings.build_grid(grid or []),
        method=settings.build_engine(method),
        prob=prob,
        seed=seed,
    )
    if as_json:
        record = {"ok": found.ok, "seed": found.seed, "score": found.score}
        output.print_json(record | {"models": found.table.to_dict(orient="index")})
    else:
        output.show(f"{found}\n")
    raise typer.Exit(0 if found.ok else 1)
