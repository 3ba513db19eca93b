"""`po.compare`."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.errors import DataWarning, FitWarning, InputError
from posterity.core.spec import one_of
from posterity.core.weights import error_of_mean
from posterity.evaluation.comparable import comparable, log_jacobians, row_weights
from posterity.evaluation.loo import leave_one_out
from posterity.fitting import Fit
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array

_MOST_NAMED = 10
_STRONG, _NOTICEABLE = 3.0, 1.0  # nats of evidence, and of elpd


def compare(fits: Mapping[str, Fit], by: str = "loo") -> pd.DataFrame:
    """Rank fits to the same rows by leave-one-out ("loo") or by "evidence", best first.

    Differences are from the best fit by each measure. `ok` is False where a fit failed a check,
    or where leave-one-out is unreliable for some rows, which `attrs["unreliable"]` names. Fits of
    `y` and of `log(y)` are both scored in y's units.
    """
    one_of("by", by, "loo", "evidence")
    results = comparable(fits, with_jacobians=True)
    jacobians = log_jacobians(results)
    left_out = [leave_one_out(result) for result in results.values()]
    if len(sizes := {len(part.log_densities) for part in left_out}) > 1:
        raise InputError(
            f"The fits cut the same values into {min(sizes):,} and {max(sizes):,} observations, so "
            "they would leave out different things. Give each one likelihood term for each row."
        )
    each = np.array([p.log_densities + j for p, j in zip(left_out, jacobians, strict=True)])
    each[np.isnan(each)] = -math.inf
    first = next(iter(results.values()))
    weights, is_survey = row_weights(first, each.shape[1]), first.problem.observations.are_a_survey
    units = np.arange(len(weights)) if is_survey else None
    counts = np.ones(len(weights)) if is_survey else weights
    with np.errstate(invalid="ignore"):
        elpd = (each * weights).sum(axis=1)
        gaps = each - each[elpd.argmax()]
        columns = {
            "elpd": elpd,
            "elpd_se": [weights.sum() * error_of_mean(row, weights, units) for row in each],
            "elpd_diff": (gaps * weights).sum(axis=1),
            "elpd_diff_se": [weights.sum() * error_of_mean(row, weights, units) for row in gaps],
            "weight": stacking_weights(each, weights),
            "pareto_k": [np.fmax.reduce(part.pareto_k) for part in left_out],
            "unreliable_rows": [math.ceil(counts[part.unreliable].sum()) for part in left_out],
        }
    table = pd.DataFrame(columns, pd.Index(list(results), name="name", tupleize_cols=False))
    shifts = np.array([(weights * jacobian).sum() for jacobian in jacobians])
    table = table.assign(**evidence_columns(results, required=by == "evidence", shifts=shifts))
    sound = np.array([result.posterior.ok for result in results.values()])
    table["ok"] = sound & (table["unreliable_rows"] == 0)
    unreliable = {
        name: _labels(result, part.unreliable)
        for (name, result), part in zip(results.items(), left_out, strict=True)
    }
    table.attrs |= {"unreliable": unreliable, "notes": _disagreement(table)}
    for note in table.attrs["notes"]:
        warnings.warn(note, DataWarning, stacklevel=2)
    if doubtful := list(table.index[~table["ok"]]):
        named = "".join(
            f" The rows of {name!r}: {', '.join(map(str, rows[:_MOST_NAMED]))}"
            f"{', …' * (len(rows) > _MOST_NAMED)}."
            for name, rows in unreliable.items()
            if rows
        )
        warnings.warn(
            f"Do not trust the figures of {doubtful}: a fit failed its checks, or single rows "
            f"sway it too much to be left out.{named} Mend the fit, or use po.evaluate, which "
            "refits.",
            FitWarning,
            stacklevel=2,
        )
    order = "elpd" if by == "loo" else "log_evidence"
    return table.sort_values(order, ascending=False, kind="stable")


def _labels(result: Result, marked: Array) -> list[Any]:
    """The rows' labels in the fitted table's index, or else their positions."""
    rows = result.table.rows if result.table else None
    index = rows.index if rows is not None and len(rows) == len(marked) else range(len(marked))
    return list(pd.Index(index)[marked])


def _disagreement(table: pd.DataFrame) -> list[str]:
    """A note if the two measures disagree. Only the evidence penalises a wide prior."""
    if table["log_evidence"].isna().any():
        return []
    predicts, explains = table["elpd"].idxmax(), table["log_evidence"].idxmax()
    lead, error = -table.at[predicts, "evidence_diff"], table.at[predicts, "evidence_diff_se"]
    if lead < _STRONG + 2 * error or -table.at[explains, "elpd_diff"] < _NOTICEABLE:
        return []
    note = (
        f"Leave-one-out prefers {predicts!r}, but the evidence prefers {explains!r} by {lead:.1f} "
        "nats. Vague priors cost a model evidence, however well it predicts. Unless the priors are "
        "your real beliefs, go by leave-one-out."
    )
    return [note]


def evidence_columns(
    results: Mapping[str, Result], *, required: bool, shifts: Array | float = 0.0
) -> dict[str, Array]:
    """A fit with no evidence has NaN, and so have all if their evidences cover different data.

    While one is missing there is no best, so there are no differences and no probabilities.
    """
    found = [result.posterior.evidence for result in results.values()]
    alike = len({each.problem.observations.modelled_inputs() for each in results.values()}) == 1
    if required and not alike:
        raise InputError(
            "A generative classifier's evidence covers its inputs too, so these evidences are "
            "about different data. Use leave-one-out or stacking."
        )
    if required and None in found:
        raise InputError(
            f"{list(results)[found.index(None)]!r} has no evidence: a prior is flat or "
            "unnormalised, the fit failed a check, or it has sampling weights. Give proper priors, "
            "or use leave-one-out or stacking."
        )
    unknown = math.nan, math.nan
    pairs = [(each.log_value, each.standard_error) if each and alike else unknown for each in found]
    value, error = np.transpose(pairs)
    value += shifts
    best = value.argmax()  # the first NaN, if there is one
    return {
        "log_evidence": value,
        "evidence_se": error,
        "evidence_diff": value - value[best],
        "evidence_diff_se": np.hypot(error, error[best]) * (np.arange(len(value)) != best),
        "probability": probabilities(value),
    }


def probabilities(log_evidences: Array) -> Array:
    """Model probabilities under equal prior odds. One NaN makes all NaN: it may be the best."""
    if np.isnan(log_evidences).any():
        return np.full(len(log_evidences), math.nan)
    return np.asarray(special.softmax(log_evidences))


def stacking_weights(log_densities: Array, counts: Array | None = None) -> Array:
    """The mixture of (fits, rows) leave-one-out densities that predicts best (Yao et al.)."""
    from scipy.optimize import minimize

    top = log_densities.max(axis=0)
    densities = np.exp(log_densities[:, np.isfinite(top)] - top[np.isfinite(top)])
    fits, rows = densities.shape
    # Counts with a mean of 1 keep the optimiser's tolerances meaningful at any total.
    counts = np.ones(rows) if counts is None else counts[np.isfinite(top)]
    counts = counts * rows / (counts.sum() or 1)

    def cost(weights: Array) -> tuple[float, Array]:
        """Its minimum over weights ≥ 0 has them sum to 1."""
        mixed = weights @ densities + 1e-12
        return rows * weights.sum() - counts @ np.log(mixed), rows - densities @ (counts / mixed)

    start, bounds = np.full(fits, 1 / fits), [(0, 1)] * fits
    best = minimize(cost, start, jac=True, bounds=bounds, options={"ftol": 1e-14, "gtol": 1e-8})
    return np.asarray(best.x / best.x.sum())
