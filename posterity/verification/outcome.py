"""What `po.verify` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from posterity.core.checks import Check
from posterity.core.posterior import Posterior
from posterity.fitting import markup
from posterity.problems.problem import Problem

_LEGEND = """\
Each figure is the largest difference from the reference: in posterior sds for means, tail
quantiles and predictions, relative for sds. "MC errors" is the largest in Monte Carlo errors,
with the limit for engines that claim to be right. Approximations are graded close or off.
A dash marks what cannot be compared, such as probabilities that are all but 0 or 1."""


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    """`table` has one row for each engine that ran. `checks` are those of the reference.

    `not_run` has the reason for each engine, and each check of one, that was left out.
    """

    reference: str
    table: pd.DataFrame
    checks: tuple[Check, ...]
    seed: int
    _problem: Problem
    _posteriors: Mapping[str, Posterior]
    not_run: Mapping[str, str] = field(default_factory=dict)

    @property
    def _agreeing(self) -> pd.Series:
        return self.table["verdict"].isin(["right", "close"])

    @property
    def _silently_wrong(self) -> list[str]:
        return list(self.table.index[~self._agreeing & self.table["own_checks_ok"]])

    @property
    def ok(self) -> bool:
        """No silent wrong answer: each engine is right, or close, or failed its own check."""
        sound = all(check.passed for check in self.checks)
        return sound and bool(self._agreeing.any()) and not self._silently_wrong

    @property
    def conclusion(self) -> str:
        if failed := [str(check) for check in self.checks if not check.passed]:
            return "Result: unverified. The reference failed its checks. " + " ".join(failed)
        if not self._agreeing.any():
            return "Result: unverified. No engine agrees with the reference."
        if wrong := self._silently_wrong:
            return f"Result: FAILED. Wrong, yet passed its own checks: {', '.join(wrong)}."
        flagged = ", ".join(self.table.index[~self._agreeing])
        caveat = f" Unsuited to this model, and said so: {flagged}." if flagged else ""
        return f"Result: verified. No engine is silently wrong.{caveat}"

    def _overview(self) -> pd.DataFrame:
        table = self.table
        worst = table.filter(like="_mc_errors").max(axis="columns")
        claims = table["verdict"].isin(["right", "wrong"])
        limits = worst.map("{:.1f}".format) + table["mc_limit"].map(" of {:.1f}".format)
        columns = {
            "verdict": table["verdict"],
            "own checks": table["own_checks_ok"].map({True: "passed", False: "failed"}),
            "mean": _text(table["mean_error"], "{:.3f}"),
            "sd": _text(table["sd_error"], "{:.1%}"),
            "tails": _text(table["quantile_error"], "{:.3f}"),
            "corr.": _text(table["correlation_error"], "{:.3f}"),
            "predict": _text(table["prediction_error"], "{:.3f}"),
            "MC errors": limits.where(claims, "-"),
            "log evidence": _text(table["log_evidence"], "{:.3f}"),
        }
        return pd.DataFrame(columns).rename_axis(None)

    @property
    def _heading(self) -> str:
        evidence = self._posteriors[self.reference].evidence
        known = f", log evidence {evidence.log_value:.3f}" if evidence else ""
        return f"Reference: {self.reference}{known}. Seed {self.seed}."

    @property
    def _omissions(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.not_run.items():
            by_reason.setdefault(reason, []).append(name)
        return [f"Not run: {', '.join(names)}. {reason}" for reason, names in by_reason.items()]

    def __repr__(self) -> str:
        table = self._overview().to_string()
        return "\n\n".join([self._heading, table, _LEGEND, *self._omissions, self.conclusion])

    def _repr_html_(self) -> str:
        return markup.for_notebook(
            markup.verdict(self.ok, self.conclusion),
            markup.tag("p", self._heading),
            markup.table(self._overview().rename_axis("engine")),
            markup.tag("p", _LEGEND),
            *(markup.tag("p", line) for line in self._omissions),
        )


def _text(column: pd.Series, form: str) -> pd.Series:
    return column.map(form.format).where(column.notna(), "-")
