"""The commands. Each imports what it needs, so that --help is instant."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import posterity as po
from posterity.cli import choosing, options, output, questions, reporting
from posterity.cli.groups import with_groups
from posterity.cli.process import tell
from posterity.cli.streaming import StreamingOptions
from posterity.core.spec import probability

if TYPE_CHECKING:
    from posterity.problems.model import Model

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(po.__version__)
        raise typer.Exit


@app.callback()
def _posterity(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print it and stop."),
    ] = False,
) -> None:
    """Ready-made Bayesian models whose every answer is checked.

    \b
    posterity fit trial.csv "mass ~ dose + site" --out mass.nc
    posterity predict mass.nc new.csv
    posterity verify trial.csv "mass ~ dose + site"

    Exit status: 0, or 1 if a check failed, 2 for bad input, 3 for a crash, 130 after Ctrl-C.
    """


@app.command()
@with_groups
def fit(
    table: options.TablePath,
    formula: options.Formula,
    *,
    out: Annotated[Path | None, typer.Option(help="Save the fit here, as netCDF.")] = None,
    method: options.Method = "auto",
    draws: options.Draws = 4000,
    seed: options.Seed = None,
    as_json: options.Json = False,
    keep_data: Annotated[bool, typer.Option(help="Save the training rows with the fit.")] = True,
    impute: Annotated[
        bool, typer.Option("--impute", help="Fill the inputs' gaps, fit each copy, and pool.")
    ] = False,
    copies: Annotated[int, typer.Option(help="How many tables --impute completes.")] = 20,
    model_options: options.ModelOptions,
    reading: options.ReadingOptions,
    streaming: StreamingOptions,
) -> None:
    """Fit a model to a table, and print the checked estimates.

    \b
    posterity fit trial.csv "mass ~ dose + site" --out mass.nc
    posterity fit trial.csv "mass ~ dose" --coef "Normal(0, 100)" --noise-sd 25
    posterity fit trial.csv "mass ~ dose" --method "ADVI(rank='diagonal')" --json
    posterity fit trial.csv "mass ~ dose" --family student-t --set df=4
    """
    from posterity.cli import settings
    from posterity.fitting.arguments import checked_seed
    from posterity.system.progress import tracked

    model = model_options.build(formula, reading)
    _check_saving(out, model, keep_data, table)
    engine = settings.build_engine(method)
    warnings.filterwarnings("ignore", "Dropped ", po.DataWarning)  # the output counts them
    if not impute:
        with streaming.table(table, reading, model.needs != "rows") as data:
            fitted = po.fit(model, data, engine, seed, draws)
    elif streaming.stream or streaming.scheduler:
        raise po.InputError("--impute needs the table in memory, so it cannot stream.")
    else:
        seed = checked_seed(seed)
        tables = po.impute(reading.read(table), copies, model=model, seed=seed)
        fits = (po.fit(model, each, engine, seed, draws) for each in tables)
        fitted = po.pool(tracked("Fitting the copies", fits, copies))
    _finish(fitted, out, keep_data, as_json)


@app.command()
@with_groups
def update(
    saved: options.FitPath,
    table: options.TablePath,
    *,
    out: Annotated[Path, typer.Option(help="Save the new fit here.")],
    data: Annotated[Path | None, typer.Option(help="The old rows, if the fit needs them.")] = None,
    method: Annotated[str | None, typer.Option(help="Default: that of the fit.")] = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    keep_data: Annotated[bool, typer.Option(help="Save the training rows with the fit.")] = True,
    reading: options.ReadingOptions,
    streaming: StreamingOptions,
) -> None:
    """Add rows to a saved fit, under its priors and formula state.

    \b
    posterity update mass.nc june.csv --out mass-june.nc
    """
    from posterity.cli import settings

    warnings.filterwarnings("ignore", "Dropped ", po.DataWarning)
    old = po.load(saved, data and reading.read(data))
    _check_saving(out, old.model, keep_data, saved, table, data)
    with streaming.table(table, reading) as new:
        fitted = old.update(new, method and settings.build_engine(method), seed)
    _finish(fitted, out, keep_data, as_json)


def _check_saving(
    out: Path | None, model: "Model | None", keep_data: bool, *inputs: Path | None
) -> None:
    """Before the work, which a refusal would waste."""
    if out is not None:
        from posterity.fitting import records, storage

        output.check_out(out, *inputs)
        storage.SAVED_FIT.check_destination(out)
        records.check_keep_data(model, keep_data)


def _finish(fitted: "po.Fit", out: Path | None, keep_data: bool, as_json: bool) -> None:
    if as_json:
        output.print_json(output.fit_record(fitted, 0.95))
    else:
        output.show(f"{fitted}\n")
    if out is not None:
        fitted.save(out, keep_data)
        tell(f"Saved to {out}")
    raise typer.Exit(0 if fitted.ok else 1)


@app.command()
@with_groups
def predict(
    saved: options.FitPath,
    table: options.TablePath,
    *,
    out: Annotated[
        Path | None, typer.Option(help="Write CSV or Parquet here, not to the screen.")
    ] = None,
    prob: options.Prob = 0.95,
    using: Annotated[
        str, typer.Option(help="posterior; or plug in the mean, mode or maximum_likelihood.")
    ] = "posterior",
    groups: options.Groups = "fitted",
    mean_interval: Annotated[
        bool, typer.Option("--mean-interval", help="Add the interval for the expected response.")
    ] = False,
    scale: Annotated[
        Literal["formula", "response"],
        typer.Option(help="response gives y's own units, where the formula has log(y)."),
    ] = "formula",
    stream: Annotated[bool | None, typer.Option(help="Default: if the table is large.")] = None,
    as_json: options.Json = False,
    reading: options.ReadingOptions,
) -> None:
    """Predict each row of a table from a saved fit, as CSV in the same order.

    \b
    posterity predict mass.nc new.csv
    posterity predict mass.nc new.csv --prob 0.8 --out predictions.csv
    posterity predict mass.nc new.csv --groups new
    """
    from posterity.fitting import prediction
    from posterity.fitting.fit_object import result_of
    from posterity.tables import writing

    output.check_out(out, saved, table)
    fitted = po.load(saved)
    new = reading.open(table, False if as_json else stream)
    asked = prediction.PredictOptions(
        probability("prob", prob), using, groups, mean_interval, scale
    )
    parts = prediction.in_blocks(result_of(fitted), new, asked)
    whole = list(parts) if as_json else []
    if out is not None:
        prediction.write(result_of(fitted), whole or parts, out)
    if as_json:
        output.print_json(whole[0].to_dict(orient="records"))
    for text in writing.csv_pieces(parts):
        output.show(text)
    output.exit_as(fitted)


@app.command()
def effects(
    saved: options.FitPath,
    group: Annotated[
        str | None, typer.Argument(metavar="[GROUP]", help="Needed if the formula has several.")
    ] = None,
    prob: options.Prob = 0.95,
    exp: Annotated[bool, typer.Option("--exp", help="Ratios, such as relative risks.")] = False,
    as_json: options.Json = False,
) -> None:
    """Print one group's effects from a saved fit, as CSV with a row for each level and term.

    \b
    posterity fit trial.csv "mass ~ dose + (1 + dose | clinic)" --out mass.nc
    posterity effects mass.nc clinic
    """
    fitted = po.load(saved)
    if not hasattr(fitted, "group_effects"):
        raise po.InputError(
            f"{str(saved)!r} has no group effects. Fit a regression with a term such as (1 | g)."
        )
    output.show_table(fitted.group_effects(group, prob, exp=exp).reset_index(), as_json)
    output.exit_as(fitted)


@app.command()
@with_groups
def verify(
    table: options.TablePath,
    formula: options.Formula,
    *,
    draws: options.Draws = 4000,
    seed: options.Seed = None,
    as_json: options.Json = False,
    model_options: options.ModelOptions,
    reading: options.ReadingOptions,
) -> None:
    """Compare NUTS, importance sampling, SMC, Laplace and ADVI with the best reference.

    \b
    posterity verify trial.csv "mass ~ dose + site"
    posterity verify trial.csv "mass ~ dose" --coef "Laplace(0, 50)" --json
    """
    model = model_options.build(formula, reading)
    frame = reading.read(table)
    result = po.verify(model, frame, seed, draws=draws)
    if as_json:
        engines = result.table.to_dict(orient="index")
        record = {"ok": result.ok, "reference": result.reference, "seed": result.seed}
        record |= {"checks": result.checks, "engines": engines, "not_run": result.not_run}
        output.print_json(record)
    else:
        output.show(f"{result}\n")
    raise typer.Exit(0 if result.ok else 1)


for _command in (
    questions.summary,
    questions.means,
    questions.contrasts,
    questions.slopes,
    questions.survival,
    questions.forest,
    questions.hypothesis,
    questions.r_squared,
    choosing.compare,
    choosing.evaluate,
    reporting.report,
):
    app.command()(_command)
