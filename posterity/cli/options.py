"""Arguments and options that several commands share."""

import sys
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

if TYPE_CHECKING:
    import pandas as pd

    from posterity.problems.model import Model
    from posterity.tables import Blocks


def _option(panel: str, name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


TablePath = Annotated[
    Path,
    typer.Argument(
        metavar="TABLE",
        help="A CSV, Parquet or .xlsx file, a Parquet folder, or - for standard input.",
    ),
]
FitPath = Annotated[Path, typer.Argument(metavar="FIT", help="A file written by fit --out.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ x + group".')]

Prob = Annotated[float, typer.Option(help="The probability inside each interval.")]
Seed = Annotated[int | None, typer.Option(help="One seed gives one answer.", show_default=False)]
Draws = Annotated[int, typer.Option(help="In total, over all chains.")]
Method = Annotated[
    str, typer.Option(help="auto, exact, nuts, laplace, map, …; or an engine with settings.")
]
Groups = Annotated[
    Literal["fitted", "new", "none"],
    typer.Option(help="Use each level's effect, treat every level as unseen, or use none."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]

_model = partial(_option, "Model")
_reading = partial(_option, "Reading")


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which model, and its priors, as the user typed them."""

    model: Annotated[
        str | None,
        _model(
            "--model",
            "NAME",
            "linear (the default), logistic, softmax, gp, …; a wrong name lists them all.",
        ),
    ] = None
    family: Annotated[
        str | None,
        _model(
            "--family",
            "FAMILY",
            "The response's: gaussian, student-t, bernoulli, binomial, beta-binomial, poisson, "
            "negative-binomial, zero-inflated-poisson, zero-inflated-negative-binomial, "
            "hurdle-poisson, hurdle-negative-binomial, truncated-poisson, "
            "truncated-negative-binomial, hurdle-gamma, hurdle-lognormal, hurdle-beta, "
            "gamma, lognormal, weibull, cox, "
            "beta, ordinal or categorical. Its settings go in --set.",
        ),
    ] = None
    coef: Annotated[
        list[str] | None,
        _model(
            "--coef",
            "PRIOR",
            'For every slope, "Normal(0, 1)", or for one term, "x=Normal(0, 1)". Repeatable.',
        ),
    ] = None
    intercept: Annotated[str | None, _model("--intercept", "PRIOR", "The intercept's prior.")] = (
        None
    )
    noise_sd: Annotated[
        str | None,
        _model("--noise-sd", "PRIOR", 'A prior, a number if it is known, or a formula: "~ x".'),
    ] = None
    prior: Annotated[
        str | None,
        _model("--prior", "PRIOR", 'One joint prior, such as "NormalInverseGamma(0, 100, 2, 1)".'),
    ] = None
    kernel: Annotated[
        str | None,
        _model(
            "--kernel", "KERNEL", 'For gp(), gp or svr, such as "rbf + periodic(period=1) * rbf".'
        ),
    ] = None
    neighbours: Annotated[
        list[str] | None,
        _model("--neighbours", "COLUMN=FILE", "For bym2(COLUMN): the pairs of areas that touch."),
    ] = None
    group_cov: Annotated[
        list[str] | None,
        _model("--group-cov", "COLUMN=FILE", "For (1 | COLUMN): covariances, labelled by level."),
    ] = None
    weights: Annotated[str | None, _model("--weights", "COLUMN", "Each row's weight.")] = None
    weights_are: Annotated[
        str | None,
        _model(
            "--weights-are",
            "KIND",
            "counts (the default if whole), precision (as in R's lm) or sampling (a survey's).",
        ),
    ] = None
    others: Annotated[
        list[str] | None,
        _model(
            "--set",
            "NAME=VALUE",
            "Any other setting of the model or its family, such as trials=size, link=probit, "
            'event=died, lower=0, levels=low,mid,high or "shape=~ x". Repeatable.',
        ),
    ] = None

    def build(self, formula: str, reading: "ReadingOptions") -> "Model":
        from posterity.cli.relations import read_relations
        from posterity.cli.settings import build_model

        named = {
            name: getattr(self, name)
            for name in ("intercept", "noise_sd", "prior", "kernel", "family")
        }
        named["weights"] = self.weights and repr(self.weights)
        named["weights_are"] = self.weights_are and repr(self.weights_are)
        files = {"neighbours": self.neighbours, "group_cov": self.group_cov}
        # They were saved as the table was, but are laid out in their own way.
        read = replace(reading, separator=None, skip=None, sheet=None, missing=None).read
        tables = {name: read_relations(name, own, read) for name, own in files.items() if own}
        return build_model(self.model, formula, self.coef or [], named, self.others or [], **tables)


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How a file is written. The fields are the keywords of `po.read_table`."""

    separator: Annotated[
        str | None, _reading("--separator", "MARK", "Between cells. Default: detected.")
    ] = None
    decimal: Annotated[
        str | None, _reading("--decimal", "MARK", "Give , for numbers such as 1,5.")
    ] = None
    thousands: Annotated[
        str | None, _reading("--thousands", "MARK", "Give , for numbers such as 1,210.5.")
    ] = None
    encoding: Annotated[
        str | None, _reading("--encoding", "NAME", "Such as windows-1252. Default: UTF-8.")
    ] = None
    skip: Annotated[int | None, _reading("--skip", "N", "Lines above the header.")] = None
    sheet: Annotated[str | None, _reading("--sheet", "NAME", "Of an .xlsx workbook.")] = None
    date_format: Annotated[
        str | None, _reading("--date-format", "FORM", "Such as %d/%m/%Y for 31/01/2024.")
    ] = None
    missing: Annotated[
        list[str] | None,
        _reading("--missing", "CELL", "Such as -999, in place of NA, null and so on. Repeatable."),
    ] = None

    def read(self, table: Path) -> "pd.DataFrame":
        return self.open(table, stream=False)

    def open(self, table: Path, stream: bool | None) -> "pd.DataFrame | Blocks":
        from posterity.tables import ReadOptions, open_table

        source = sys.stdin.buffer if str(table) == "-" else table
        return open_table(source, ReadOptions(**asdict(self)), stream)
