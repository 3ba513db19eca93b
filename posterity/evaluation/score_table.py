"""What `po.evaluate` returns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import counted
from posterity.core.spec import one_of
from posterity.core.weights import error_of_mean
from posterity.evaluation.scores import RANKED, shared_score
from posterity.numerics.arrays import Array
from posterity.problems.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """`rows` holds each model's scores by row, and `chosen` the candidate that won each fold.

    A weighted row appears once for each fold that held some of it out, and `weights` says how much.
    """

    rows: Mapping[str, pd.DataFrame]
    chosen: Mapping[str, tuple[Model, ...]]
    seed: int
    _failed: Mapping[str, int]
    _groups: Array | None
    _heading: str
    weights: pd.Series

    @property
    def ok(self) -> bool:
        """Whether every fit in every fold passed its checks."""
        return not any(self._failed.values())

    @property
    def score(self) -> str:
        """The score that orders the table: the most telling one that every model has."""
        return shared_score(self.rows.values())

    def _mean_and_error(self, values: Array) -> tuple[float, float]:
        weights = self.weights.to_numpy()
        with np.errstate(invalid="ignore"):
            mean = np.average(values, weights=weights)
        return mean, error_of_mean(values, weights, self._groups)

    @property
    def table(self) -> pd.DataFrame:
        """By model, best first: each mean score and its `_se`, then the test against the best."""
        found = {
            name: {
                key: value
                for score, column in scores.items()
                for key, value in zip(
                    (score, f"{score}_se"), self._mean_and_error(column.to_numpy()), strict=True
                )
            }
            for name, scores in self.rows.items()
        }
        table = pd.DataFrame.from_dict(found, orient="index").rename_axis("name")
        table = table.sort_values(self.score, ascending=RANKED[self.score] < 0, kind="stable")
        tests = pd.DataFrame([self.paired(name, table.index[0]) for name in table.index])
        return table.assign(
            difference=tests["difference"].to_numpy(),
            difference_se=tests["standard_error"].to_numpy(),
            p_value=tests["p_value"].to_numpy(),
            ok=[not self._failed[name] for name in table.index],
        )

    def paired(self, first: str, second: str, score: str | None = None) -> pd.Series:
        """The t-test of first − second: `difference`, `standard_error`, `t`, `df`, `p_value`."""
        for name in (first, second):
            one_of("The model", name, *self.rows)
        a, b, score = self.rows[first], self.rows[second], score or self.score
        one_of("score", score, *a.columns.intersection(b.columns))
        with np.errstate(all="ignore"):
            gap, error = self._mean_and_error(a[score].to_numpy() - b[score].to_numpy())
            t = np.divide(gap, error)
        df = (self.weights.sum() if self._groups is None else len(np.unique(self._groups))) - 1
        found = {"difference": gap, "standard_error": error, "t": t, "df": df}
        return pd.Series(found | {"p_value": 2 * special.stdtr(df, -abs(t))}, name=score)

    def __repr__(self) -> str:
        table = self.table
        scores = [name for name in table if f"{name}_se" in table]
        text = pd.DataFrame(
            {name: list(map(_with_error, table[name], table[f"{name}_se"])) for name in scores},
            table.index.rename(None),
        )
        text["p"] = table["p_value"].map("{:.2g}".format).where(table["p_value"].notna(), "-")
        legend = (
            f"Means ± standard errors, best first. The difference is in {self.score}, from the "
            "best; p is its paired t-test."
        )
        failures = [
            f"DO NOT TRUST {name}: its fit failed a check in {counted(count, 'fold')}."
            for name, count in self._failed.items()
            if count
        ]
        return "\n".join(
            [f"{self._heading} Seed {self.seed}.\n", text.to_string(), "", legend, *failures]
        )


def _with_error(value: float, error: float) -> str:
    if math.isnan(value):
        return "-"
    if not 1e-6 < error < 1e9:
        return f"{value:.4g}" + (f" ± {error:.2g}" if error > 0 else "")
    digits = max(1 - math.floor(math.log10(error)), 0)
    return f"{value:.{digits}f} ± {error:.{digits}f}"
