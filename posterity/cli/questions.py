"""The commands that put a question to a saved fit."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import posterity as po
from posterity.cli import options, output
from posterity.cli.groups import with_groups
from posterity.cli.process import tell

if TYPE_CHECKING:
    import pandas as pd

Column = Annotated[str, typer.Argument(metavar="COLUMN", help="An input of the model.")]
Data = Annotated[Path | None, typer.Option(help="The fitted rows, if the fit has none.")]
Units = Annotated[
    Literal["formula", "response"], typer.Option(help="After log(y), response gives y's units.")
]


@dataclass(frozen=True, kw_only=True)
class Question:
    by: Annotated[
        list[str] | None, typer.Option(help="Answer at each value of this column. Repeatable.")
    ] = None
    within: Annotated[
        list[str] | None, typer.Option(help="Split the rows by this column. Repeatable.")
    ] = None
    at: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN=VALUES", help="Such as age=30,60 or sex=f. Repeatable."),
    ] = None
    groups: Annotated[
        Literal["population", "fitted", "new", "none"] | None,
        typer.Option(
            help="Average over all levels, the fitted ones, one new one, or use none. The default "
            "is all, but for the groups that --over lists."
        ),
    ] = None
    over: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Average over this, such as a census.")
    ] = None
    weights: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What each row of --over counts for.")
    ] = None
    balanced: Annotated[
        bool, typer.Option("--balanced", help="Count every combination of levels alike.")
    ] = False
    prob: options.Prob = 0.95
    data: Data = None
    plot: Annotated[Path | None, typer.Option(help="Draw it too: a .png, .svg or .pdf.")] = None
    as_json: options.Json = False

    def answer(self, call: str, saved: Path, *column: Any, **settings: Any) -> None:
        _check_picture(self.plot, saved, self.data, self.over)
        fitted = po.load(saved, self.data)
        settings |= {"by": self.by, "at": self._fixed(), "within": self.within}
        settings |= {"groups": self.groups, "prob": self.prob, "balanced": self.balanced}
        settings |= {"data": self.over, "weights": self.weights}
        found = getattr(po, call)(fitted, *column, **settings)
        if self.plot:
            settings.pop("difference", None)  # the plot shows the curves themselves
            output.save_figure(getattr(po.plots, call)(fitted, *column, **settings), self.plot)
        _finish(fitted, found, self.as_json)

    def _fixed(self) -> dict[str, list[str]]:
        import csv

        found: dict[str, list[str]] = {}
        for setting in self.at or ():
            name, equals, text = setting.partition("=")
            if not equals:
                raise po.InputError(
                    f"--at takes COLUMN=VALUES, such as age=30,60, not {setting!r}."
                )
            values = next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))
            found.setdefault(name.strip(), []).extend(values)
        return found


def _check_picture(path: Path | None, *inputs: Path | None) -> None:
    output.check_out(path, *inputs)
    if path and path.suffix not in (".png", ".svg", ".pdf"):
        raise po.InputError("A plot needs a name that ends in .png, .svg or .pdf.")


def _finish(fitted: "po.Fit", found: "pd.DataFrame", as_json: bool) -> None:
    names = [name or "quantity" for name in found.index.names]
    output.show_table(found.reset_index(names=names, allow_duplicates=True), as_json)
    output.exit_as(fitted)


@with_groups
def means(
    saved: options.FitPath,
    column: Annotated[str | None, typer.Argument(metavar="[COLUMN]", help="An input.")] = None,
    *,
    scale: Units = "formula",
    question: Question,
) -> None:
    """Print the expected response at each value of a column, averaged over the fitted rows.

    \b
    posterity means mass.nc site
    posterity means mass.nc dose --at dose=1,2,3 --by site --plot means.png
    """
    question.answer("means", saved, column, scale=scale)


@with_groups
def contrasts(
    saved: options.FitPath,
    columns: Annotated[
        list[str], typer.Argument(metavar="COLUMN...", help="Several give contrasts of contrasts.")
    ],
    *,
    scale: Annotated[
        Literal["difference", "response", "ratio", "odds"],
        typer.Option(help="How to compare two means. After log(y), response is in y's units."),
    ] = "difference",
    question: Question,
) -> None:
    """Print how the expected response differs between each pair of a column's values.

    \b
    posterity contrasts mass.nc site
    posterity contrasts mass.nc dose --at dose=1,2 --json
    posterity contrasts mass.nc site dose --balanced
    """
    question.answer("contrasts", saved, columns, scale=scale)


@with_groups
def slopes(
    saved: options.FitPath, column: Column, *, scale: Units = "formula", question: Question
) -> None:
    """Print how much the expected response changes for one unit of a column.

    \b
    posterity slopes mass.nc dose --by site
    """
    question.answer("slopes", saved, column, scale=scale)


def forest(
    saved: options.FitPath,
    plot: Annotated[Path, typer.Argument(metavar="FILE", help="A .png, .svg or .pdf.")],
    exp: Annotated[bool, typer.Option("--exp", help="Show log ratios as ratios.")] = False,
    prob: options.Prob = 0.95,
    data: Data = None,
) -> None:
    """Draw the forest plot of a meta-analysis, fitted with --set known_sd=COLUMN.

    \b
    posterity forest trials.nc forest.png --exp
    """
    _check_picture(plot, saved, data)
    fitted = po.load(saved, data)
    output.save_figure(po.plots.forest(fitted, exp=exp, prob=prob), plot)
    output.exit_as(fitted)


@with_groups
def survival(
    saved: options.FitPath,
    times: Annotated[
        list[float] | None,
        typer.Argument(metavar="[TIME...]", help="By default, round times within the follow-up."),
    ] = None,
    *,
    difference: Annotated[
        bool, typer.Option("--difference", help="Subtract the first curve from the others.")
    ] = False,
    question: Question,
) -> None:
    """Print the share that survives each time, the median, and the mean up to the last time.

    \b
    posterity survival deaths.nc 30 365 --by arm --plot curves.png
    """
    question.answer("survival", saved, times=times or None, difference=difference)


def hypothesis(
    saved: options.FitPath,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="About the estimates.")],
    prob: options.Prob = 0.95,
    as_json: options.Json = False,
) -> None:
    """Print the probability of each statement. Put -- before one that starts with a minus.

    \b
    posterity hypothesis mass.nc "coef[dose] > 0"
    """
    fitted = po.load(saved)
    _finish(fitted, po.hypothesis(fitted, texts, prob=prob), as_json)


def r_squared(
    saved: options.FitPath,
    groups: options.Groups = "fitted",
    prob: options.Prob = 0.95,
    data: Data = None,
    as_json: options.Json = False,
) -> None:
    """Print the share of the response's variance that the model explains.

    \b
    posterity r-squared mass.nc
    """
    fitted = po.load(saved, data)
    _finish(fitted, po.r_squared(fitted, groups=groups, prob=prob), as_json)


def summary(
    saved: options.FitPath,
    exp: Annotated[
        bool, typer.Option("--exp", help="Coefficients as odds or rate ratios.")
    ] = False,
    prob: options.Prob = 0.95,
    as_json: options.Json = False,
) -> None:
    """Print a saved fit's estimates as CSV.

    \b
    posterity summary mass.nc --prob 0.9
    """
    fitted = po.load(saved)
    if (table := fitted.summary(prob, exp=exp)).columns.name:
        tell(f"Shows {table.columns.name}.")
    _finish(fitted, table, as_json)
