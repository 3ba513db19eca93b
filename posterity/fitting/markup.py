"""A fit as HTML, for a notebook and for the report. All text is escaped here."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from posterity.fitting import description
from posterity.fitting.result import Result
from posterity.fitting.summary import summarise

_MOST_IN_A_NOTEBOOK = 40


def tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def items(lines: Iterable[object], most: int | None = None) -> str:
    shown = list(lines)
    if most is not None and len(shown) > most:
        shown[most:] = [f"… and {len(shown) - most:,} more"]
    return f"<ul>{''.join(tag('li', line) for line in shown)}</ul>" if shown else ""


def table(cells: pd.DataFrame) -> str:
    """It scrolls sideways where it is too wide, and so must be reachable by keyboard."""
    names = [cells.index.name or "", *cells.columns]
    head = "".join(f'<th scope="col">{escape(str(name))}</th>' for name in names)
    body = "".join(
        f'<tr><th scope="row">{escape(str(name))}</th>{"".join(tag("td", c) for c in row)}</tr>\n'
        for name, *row in cells.itertuples()
    )
    return (
        '<div class="table" tabindex="0" style="overflow-x:auto">'
        f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table></div>"
    )


def verdict(ok: bool, headline: str, advice: Iterable[object] = ()) -> str:
    """The background is translucent, to suit light and dark themes."""
    shade = "0,140,90" if ok else "215,50,40"
    style = f"border-left:5px solid rgb({shade});background:rgba({shade},.12);padding:.6em .9em"
    return f'<div class="verdict" style="{style}">{tag("strong", headline)}{items(advice)}</div>'


def estimates(result: Result, most: int) -> str:
    found = summarise(result, 0.95)
    if found.empty:
        return ""
    caption = "95% of the posterior lies between lower and upper."
    if result.posterior.kind == "point":
        caption = "A single point: there is no posterior, so there are no intervals."
        found = found[["mean"]].rename(columns={"mean": "estimate"})
    if len(found) > most:
        caption += f" These are the first {most:,} of {len(found):,}; fit.summary() has all."
    return table(description.rounded(found.head(most))) + tag("p", caption)


def for_notebook(*parts: str) -> str:
    """The classes keep MathJax from reading a `$` in a name as mathematics."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def of_fit(result: Result) -> str:
    headline, *advice = description.verdict(result)
    priors = items(description.prior_lines(result), _MOST_IN_A_NOTEBOOK)
    return for_notebook(
        tag("h4", result.problem.heading),
        verdict(result.posterior.ok, headline, map(str.strip, advice)),
        items(description.notes(result)),
        items(description.facts(result)),
        estimates(result, _MOST_IN_A_NOTEBOOK),
        priors and f"<details><summary>Priors</summary>{priors}</details>",
    )
