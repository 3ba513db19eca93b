"""Text and JSON as the commands write them. Importing it loads no library, so --help is instant."""

import dataclasses
import json
import math
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from posterity.cli.process import discard, is_closed_pipe, tell
from posterity.core.errors import InputError
from posterity.system.files import replacing

if TYPE_CHECKING:
    import pandas as pd

    from posterity.fitting import Fit


def check_out(out: Path | None, *inputs: Path | None) -> None:
    if out is not None:
        from posterity.tables.writing import refuse_inputs

        refuse_inputs(out, *inputs)


def show(text: str) -> None:
    """If the reader has left, as `head` does, the command still saves and keeps its status."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        discard(sys.stdout)
        if not is_closed_pipe(error):
            raise InputError(f"Cannot write the output: {error.strerror}.") from error


def print_json(content: Any) -> None:
    show(json.dumps(_plain(content), indent=2, allow_nan=False) + "\n")


def show_table(table: "pd.DataFrame", as_json: bool) -> None:
    from posterity.tables.writing import csv_text

    if as_json:
        print_json(table.to_dict(orient="records"))
    else:
        show(csv_text(table))


def save_figure(figure: Any, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:], dpi=170)
    tell(f"Saved to {path}")


def exit_as(fitted: "Fit") -> None:
    """For output that does not show the fit's verdict."""
    for check in fitted.checks:
        if not check.passed:
            tell(f"Warning: this fit failed a check: {check}")
    raise typer.Exit(0 if fitted.ok else 1)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null and "inf"."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _plain(dataclasses.asdict(value))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value.isoformat() if isinstance(value, datetime) else value


def fit_record(fit: "Fit", prob: float) -> dict[str, Any]:
    return {
        "ok": fit.ok,
        "method": fit.method,
        "seed": fit.seed,
        "rows_used": fit.rows_used,
        "rows_dropped": fit.rows_dropped,
        "summary": fit.summary(prob).to_dict(orient="index"),
        "evidence": fit.evidence,
        "checks": fit.checks,
        "not_run": list(map(str, fit.records.get("not_run", ()))),
        "notes": fit.notes,
        "priors": {name: str(prior) for name, prior in fit.priors.items()},
    }
