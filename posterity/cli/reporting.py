"""The command that writes a report."""

from pathlib import Path
from typing import Annotated

import typer

import posterity as po
from posterity.cli import options, output


def report(
    saved: options.FitPath,
    out: Annotated[
        Path | None, typer.Option(help="Default: the fit's name, with .html.", show_default=False)
    ] = None,
    verify: Annotated[
        bool | None,
        typer.Option(help="Compare every engine. Default: one, if quick.", show_default=False),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Write one HTML file: the verdict, model, priors, estimates, plots and verification.

    \b
    posterity report mass.nc
    posterity report mass.nc --out for_sam.html --no-verify
    """
    from posterity.fitting import description
    from posterity.reporting.html.page import REPORT, write
    from posterity.system.files import at_home

    fitted = po.load(saved)
    if out is None:
        out = saved.with_suffix(".html")
        if REPORT.would_lose(at_home(out)):
            raise po.InputError(
                f"{str(out)!r} exists, and posterity did not write it. Name the report with --out."
            )
    output.check_out(out, saved)
    found = write(fitted, out, verify)
    if as_json:
        verified = None if isinstance(found.verification, str) else found.verification.ok
        record = {"ok": found.ok, "verified": verified, "notes": fitted.notes}
        output.print_json(record | {"path": str(out)})
    else:
        lines = [found.headline, *found.advice, *description.notes(found.result)]
        output.show("\n  ".join(lines) + f"\nWrote {out}\n")
    raise typer.Exit(0 if found.ok else 1)
