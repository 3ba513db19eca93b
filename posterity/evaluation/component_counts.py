"""`po.compare_components`."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import fields, replace

import pandas as pd

from posterity.core.errors import FitWarning, InputError
from posterity.core.spec import list_of
from posterity.evaluation.comparison import probabilities
from posterity.fitting import fit
from posterity.fitting.arguments import checked_seed
from posterity.fitting.fit_object import result_of
from posterity.fitting.result import Result
from posterity.problems.model import Model
from posterity.problems.problem import Engine
from posterity.system.progress import tracked
from posterity.tables import TableSource, read_table


def compare_components(
    model: Model,
    data: TableSource,
    components: Iterable[int] = range(1, 6),
    *,
    method: str | Engine = "auto",
    seed: int | None = None,
    draws: int = 4000,
) -> pd.DataFrame:
    """Fit each number of components, and weigh them by their evidence.

    The columns are `log_evidence`, `standard_error`, `probability` (under equal prior odds),
    `method` and `ok`. A fit that fails its checks may have no evidence, and then none has a
    probability. A point method such as "em" adds `bic`, and takes −BIC/2 as the log evidence.
    """
    if not isinstance(model, Model) or "components" not in [each.name for each in fields(model)]:
        raise InputError("The model must have components, as GaussianMixture does.")
    given = list_of("The components", components, 1000) if isinstance(components, Iterable) else []
    if not (counts := list(dict.fromkeys(given))):
        raise InputError(f"components must be numbers such as range(1, 6), not {components!r}.")
    candidates = [replace(model, components=count) for count in counts]
    frame, seed, rows = read_table(data), checked_seed(seed), []
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        for candidate in tracked("Fitting each number of components", candidates, len(counts)):
            fitted = fit(candidate, frame, method, seed, draws)
            found = fitted.evidence
            known = (found.log_value, found.standard_error) if found else (math.nan, math.nan)
            row: dict[str, object] = {"log_evidence": known[0], "standard_error": known[1]}
            row |= {"method": fitted.method, "ok": fitted.ok}
            if (bic := _bic(result_of(fitted))) is not None:
                row |= {"log_evidence": -bic / 2, "bic": bic}
            rows.append(row)
    table = pd.DataFrame(rows, pd.Index(counts, name="components"))
    lacking = table["log_evidence"].isna()
    if lacking.all():
        raise InputError("None of these fits has an evidence. Use method 'auto'.")
    table.insert(2, "probability", probabilities(table["log_evidence"].to_numpy()))
    doubts = []
    if failed := list(table.index[~table["ok"]]):
        doubts.append(f"The fits with {failed} components failed a check.")
    if lacking.any():
        doubts.append(
            f"There is no evidence for {list(table.index[lacking])} components, which may be the "
            "best, so there are no probabilities."
        )
    if doubts:
        warnings.warn(" ".join([*doubts, "Fit one alone to see why."]), FitWarning, stacklevel=2)
    return table


def _bic(result: Result) -> float | None:
    """Schwarz's criterion, for a single point of a model that has a likelihood."""
    problem = result.ready_made("BIC")[0]
    if result.posterior.size > 1 or not problem.is_bayesian:
        return None
    log_likelihood = problem.log_likelihood(result.posterior.draws).sum()
    return float(problem.parameter_count * math.log(problem.data.count) - 2 * log_likelihood)
