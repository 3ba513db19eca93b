"""`po.report`: one HTML file that needs nothing else."""

import os
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from posterity.core.errors import InputError
from posterity.fitting import Fit, description, markup
from posterity.fitting.markup import tag
from posterity.fitting.result import Result
from posterity.problems.description import Definition
from posterity.reporting.html import findings, gallery
from posterity.reporting.html.assessment import Assessment
from posterity.reporting.plots import convergence
from posterity.reporting.plots.canvas import short
from posterity.system.files import FileKind, at_home, replacing
from posterity.verification import Verification

_FOOTER = "<footer>Written by posterity"
REPORT = FileKind("report", (".html", ".htm"), _FOOTER.encode())
_MOST_ESTIMATES = 500
_MOST_PRIORS = 60
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
:root { color-scheme: light dark; --page: #fff; --ink: #1c1e21; --rule: #d9dce1; }
@media (prefers-color-scheme: dark) { :root { --page: #17191c; --ink: #e4e6e9; --rule: #3a3e45; } }
body { margin: 0 auto; padding: 1rem 1rem 3rem; max-width: 48rem; background: var(--page);
  color: var(--ink); font: 1rem/1.5 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 1.35rem; line-height: 1.3; }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid var(--rule); }
ul { padding-left: 1.2rem; margin: .5rem 0; }
header .verdict strong { font-size: 1.15rem; }
#priors li, code { font-family: ui-monospace, monospace; font-size: .875rem; }
.table { max-height: 80vh; margin: .8rem 0; }
table { border-collapse: collapse; font-size: .875rem; font-variant-numeric: tabular-nums; }
th, td { padding: .25rem .55rem; text-align: right; white-space: nowrap;
  border-bottom: 1px solid var(--rule); }
thead th { position: sticky; top: 0; z-index: 1; background: var(--page); }
tr > :first-child { position: sticky; left: 0; padding-left: 0; background: var(--page);
  text-align: left; white-space: normal; width: max-content; min-width: 8.5rem; }
thead tr > :first-child { z-index: 2; }
tbody th { font-weight: normal; }
.table + p, footer { font-size: .875rem; opacity: .8; }
figure { margin: 1.5rem 0; break-inside: avoid; }
figcaption { font-weight: 600; margin-bottom: .3rem; }
img { display: block; width: 100%; max-width: 42rem; background: #fff; }
footer { margin-top: 2.5rem; }
@media (max-width: 30rem) {
  table { font-size: .78rem; }
  th, td { padding: .25rem .3rem; }
  tr > :first-child { min-width: 7.5rem; }
  img { width: calc(100% + 1.5rem); margin: 0 -.75rem; }
}
@media print { .table { max-height: none; } }
"""


def report(
    fit: Fit, path: str | os.PathLike[str], *, verify: bool | Verification | None = None
) -> Path:
    """Write the verdict, model, priors, estimates, plots and verification as one HTML file.

    By default one engine is verified, if that is quick. `verify` can be True for all, False, or
    a result of `po.verify` for the same model and rows.
    """
    write(fit, path, verify)
    return at_home(path)


def write(fit: Fit, path: str | os.PathLike[str], verify: bool | Verification | None) -> Assessment:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name such as 'fit.html', not {path!r:.80}.")
    if REPORT.check_destination(path).suffix == ".nc":
        raise InputError(f"{os.fspath(path)!r} is a name for a saved fit. End it with .html.")
    assessment = Assessment.of(fit, verify)
    content = _page(fit, assessment)
    with replacing(path) as temporary:
        temporary.write_text(content, encoding="utf-8", errors="replace")
    return assessment


def _page(fit: Fit, assessment: Assessment) -> str:
    result = assessment.result
    title, definition = short(result.problem.heading, 140), result.problem.definition()
    sections = {
        "Model": _model(result, definition),
        "Priors": _priors(result, definition),
        "Estimates": markup.estimates(result, _MOST_ESTIMATES) or tag("p", "Nothing is estimated."),
        "Effects": findings.section(fit),
        "Plots": "\n".join(gallery.plots(fit, assessment)) + _missing_plots(result),
        "Checks": _checks(result),
        "Verification": _verification(assessment.verification),
    }
    body = "\n".join(
        f'<section id="{name.lower()}"><h2>{name}</h2>\n{content}</section>'
        for name, content in sections.items()
        if content or name != "Effects"
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
{tag("title", title)}
<style>{_STYLE}</style>
</head>
<body>
<header>{tag("h1", title)}
{markup.verdict(assessment.ok, assessment.headline, assessment.advice)}
{markup.items(description.notes(result))}</header>
<main>
{body}
</main>
{_FOOTER} {version("posterity")}. The checks are of the computation. They do
not show that the model suits the question.</footer>
</body>
</html>
"""


def _model(result: Result, definition: Definition) -> str:
    formula = definition.formula and f"<p>{tag('code', definition.formula)}</p>"
    return formula + _statements(definition.likelihood) + markup.items(description.facts(result))


def _priors(result: Result, definition: Definition) -> str:
    resolved = markup.items(description.prior_lines(result), _MOST_PRIORS)
    return resolved + _statements(definition.priors) or tag("p", definition.if_no_priors)


def _statements(lines: tuple[str, ...]) -> str:
    return markup.items((short(line, 300) for line in lines), _MOST_PRIORS)


def _missing_plots(result: Result) -> str:
    if result.table is None or result.table.rows is not None:
        return ""
    return tag("p", "The fit does not hold its rows, so plots of the data are left out.")


def _checks(result: Result) -> str:
    if not (checks := result.posterior.checks):
        return tag("p", "This method has no checks.")
    rows = [
        ("passed" if check.passed else "FAILED", f"{check.value:.4g}", f"{check.threshold:.4g}")
        for check in checks
    ]
    names = pd.Index([check.name for check in checks], name="check")
    return markup.table(pd.DataFrame(rows, names, ["result", "value", "threshold"]))


def _verification(verification: Verification | str) -> str:
    if isinstance(verification, str):
        return tag("p", f"Not verified. {verification}")
    title = "Each engine's posterior over the reference"
    return verification._repr_html_() + gallery.picture(
        title, lambda: convergence.engines(verification)
    )
