"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def _option(panel: str, name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


TablePath = Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV, TSV or Parquet file.")]
FitPath = Annotated[Path, typer.Argument(metavar="FIT", help="A file written by fit --out.")]
Formula = Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "y ~ x + group".')]

ModelName = Annotated[str, _option("Model", "--model", "NAME", "Which model. Default: linear.")]
Coef = Annotated[
    list[str] | None,
    _option(
        "Model",
        "--coef",
        "PRIOR",
        'For every slope, "Normal(0, 1)", or for one term, "x=Normal(0, 1)". Repeatable.',
    ),
]
Intercept = Annotated[
    str | None, _option("Model", "--intercept", "PRIOR", "The intercept's prior.")
]
NoiseSd = Annotated[
    str | None, _option("Model", "--noise-sd", "PRIOR", "A prior, or a number if it is known.")
]
JointPrior = Annotated[
    str | None,
    _option(
        "Model", "--prior", "PRIOR", 'One joint prior, such as "NormalInverseGamma(0, 100, 2, 1)".'
    ),
]
Settings = Annotated[
    list[str] | None,
    _option("Model", "--set", "NAME=VALUE", "Any other argument of the model. Repeatable."),
]

Separator = Annotated[
    str | None, _option("Reading", "--separator", "MARK", "Between cells. Default: detected.")
]
Decimal = Annotated[
    str | None, _option("Reading", "--decimal", "MARK", "Give , for numbers such as 1,5.")
]
Thousands = Annotated[
    str | None, _option("Reading", "--thousands", "MARK", "Give , for numbers such as 1,210.5.")
]
Encoding = Annotated[
    str | None, _option("Reading", "--encoding", "NAME", "Such as windows-1252. Default: UTF-8.")
]
Skip = Annotated[int | None, _option("Reading", "--skip", "N", "Lines above the header.")]

Seed = Annotated[int | None, typer.Option(help="One seed gives one answer.", show_default=False)]
Draws = Annotated[int, typer.Option(help="In total, over all chains.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
