"""A fit in words."""

import math
from itertools import groupby

import pandas as pd

from posterity.core.checks import why_not_run
from posterity.core.errors import listed
from posterity.core.posterior import ROUGH_SD
from posterity.core.spec import Tuned
from posterity.core.variables import reported_draws, reported_rows
from posterity.fitting.result import Result
from posterity.fitting.summary import summarise

_MOST_LINES = 40
_METHODS = {
    "exact": "the closed form",
    "nuts": "Markov chain Monte Carlo",
    "hmc": "Markov chain Monte Carlo",
    "one-block": "Markov chain Monte Carlo",
    "importance": "importance sampling",
    "emulation": "sampling of an interpolated likelihood",
    "laplace": "a Gaussian at the mode",
    "advi": "a fitted Gaussian",
    "quadrature": "integration on a grid",
    "smc": "sequential Monte Carlo",
    "gibbs": "Gibbs sampling",
    "solve": "the model's own solver",
    "ml": "maximum likelihood, which ignores the priors",
    "bootstrap": "the average of point fits to resampled rows",
    "ensemble": "several networks that explore the posterior",
    "em": "expectation maximisation",
    "map": "the most probable point",
    "pooled": "the fits to several completed tables",
}


def describe(result: Result) -> str:
    estimates = summarise(result, 0.95)
    if result.posterior.kind == "point":
        caption = "Estimates (a single point: there is no posterior, so there are no intervals)"
        estimates = estimates[["mean"]].rename(columns={"mean": "estimate"})
    else:
        caption = "Estimates (95% of the posterior lies between lower and upper)"
    opening = result.problem.heading, *facts(result), *verdict(result), *notes(result)
    sections = ["\n".join(opening)]
    if len(estimates):
        sections.append(f"{caption}\n{as_text(estimates)}")
    if lines := prior_lines(result):
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = ["… and more in fit.priors"]
        sections.append("\n  ".join(["Priors", *lines]))
    return "\n\n".join(sections)


def facts(result: Result) -> list[str]:
    posterior, lines = result.posterior, []
    if result.table:
        left_out = f" ({result.table.tally.causes})" if result.table.dropped else ""
        lines.append(f"Rows: {result.problem.row_count:,}{left_out}")
    lines += result.problem.description(posterior)
    lines += map(str, posterior.records.get("rewrites", ()))
    meaning = f" ({_METHODS[posterior.method]})" if posterior.method in _METHODS else ""
    draws = "" if posterior.kind == "point" else f", {posterior.summarised.size:,} draws"
    lines.append(f"Method: {posterior.method}{meaning}{draws}, seed {result.seed}")
    if (methods := posterior.records.get("copies")) is not None:
        most = posterior.diagnostics["missing_info"].max(initial=0)
        lines.append(
            f"Copies: {len(methods)}, fitted by {listed(sorted(set(methods)), 'or')}. "
            f"Up to {most:.0%} of a parameter's information is missing."
        )
    if (error := posterior.records.get("out_of_bag_error")) is not None:
        lines.append(f"Out-of-bag error: {error:.4g}, over {posterior.size:,} resamples")
    if rough := _rough_sds(result):
        lines.append(f"Heavy tails make these sds rough, so read their intervals: {rough}")
    if posterior.evidence is not None:
        lines.append(f"Log evidence: {posterior.evidence}")
    return lines


def _rough_sds(result: Result) -> str:
    posterior = result.posterior.summarised
    sampled = posterior.kind in ("chains", "resampled", "runs") or posterior.method == "quadrature"
    if not (sampled and posterior.ok) or posterior.method == "ensemble":  # its draws are few
        return ""
    # A discrete variable's rare value is no heavy tail.
    real = [v for v in result.variables if v.reported and posterior.draws[v.name].dtype.kind == "f"]
    errors = posterior.sd_errors(reported_draws(real, posterior.draws))
    pairs = zip(reported_rows(real), errors, strict=True)
    return ", ".join([name for name, error in pairs if error > ROUGH_SD][:_MOST_LINES])


def verdict(result: Result) -> list[str]:
    if failed := [check for check in result.posterior.checks if not check.passed]:
        return ["DO NOT TRUST this fit. It failed these checks:", *(f"  {c}" for c in failed)]
    return ["All checks passed: the computation can be trusted."]


def notes(result: Result) -> list[str]:
    lines = [f"Note: {note}" for note in result.notes]
    for reason, names in groupby(result.posterior.records.get("not_run", ()), why_not_run):
        lines.append(f"Not run, as {reason}: {', '.join(names)}.")
    return lines


def prior_lines(result: Result) -> list[str]:
    return [_prior_line(name, prior) for name, prior in result.problem.priors.items()]


def _prior_line(name: str, prior: object) -> str:
    if isinstance(prior, Tuned):
        return f"{name} = {prior}"
    return f"{name} = {prior:.6g} (known)" if isinstance(prior, float) else f"{name} ~ {prior}"


def as_text(estimates: pd.DataFrame) -> str:
    return str(rounded(estimates).rename_axis(None).to_string(max_rows=2 * _MOST_LINES))


def rounded(estimates: pd.DataFrame) -> pd.DataFrame:
    """As text. Each row gets the digits that its sd can support."""
    spreads = estimates["sd"] if "sd" in estimates else estimates.iloc[:, 0].abs() / 100
    text = {}
    for name, column in estimates.items():
        if name.startswith("ess") or name == "r_hat":
            text[name] = column.map("{:.3f}".format if name == "r_hat" else "{:.0f}".format)
        elif name == "missing_info":
            text[name] = column.map("{:.2f}".format)
        else:
            text[name] = list(map(_to_precision, column, spreads))
    return pd.DataFrame(text, estimates.index)


def _to_precision(value: float, spread: float) -> str:
    if not (1e-6 < spread < 1e9 and abs(value) < 1e12):
        return f"{value:.5g}"
    return f"{value:.{max(2 - math.floor(math.log10(spread)), 0)}f}"
