"""Fit a study's simulations with nothing but the formula and the family, and score them."""

import warnings
import zlib
from collections.abc import Iterator

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.coverage.studies import STUDIES
from benchmarks.coverage.study import Study

COVERAGE, LEAST_COVERAGE, MOST_ERROR = (0.90, 0.99), 0.85, 1.1
_PREDICTED_ROWS = 7


def scores(name: str, seed: int) -> pd.DataFrame:
    """A row for each quantity: whether it is covered, its error, and maximum likelihood's."""
    study = STUDIES[name]
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    table, eta = study.simulated(rng)
    table = study.gaps(rng, table) if study.gaps else table
    model = po.models.Regression(f"y ~ {study.terms}", study.response.family, **study.settings)
    with warnings.catch_warnings(action="ignore"):
        fit = _pooled(study, model, table, seed) if study.gaps else po.fit(model, table, seed=seed)
        found = _estimates(study, fit, table, eta)
        try:
            plain = _estimates(study, po.fit(model, table, "ml"), table, eta)["mean"]
        except po.InputError:  # under separation there is no maximum
            plain = np.nan
    truth = found["truth"]
    columns = {
        "covered": (found["lower"] <= truth) & (truth <= found["upper"]),
        "error": (found["mean"] - truth).abs(),
        "ml_error": (plain - truth).abs(),
    }
    return pd.DataFrame(columns).reset_index().assign(study=name, seed=seed, ok=fit.ok)


def _pooled(study: Study, model: po.models.Regression, table: pd.DataFrame, seed: int) -> po.Fit:
    settings = study.impute | {"model": model if study.impute.get("model") else None}
    return po.pool(po.fit(model, t, seed=seed) for t in po.impute(table, seed=seed, **settings))


def _estimates(study: Study, fit: po.Fit, table: pd.DataFrame, eta: np.ndarray) -> pd.DataFrame:
    parts = {
        "coefficients": fit.summary().join(study.coefficients.rename("truth"), how="inner"),
        "predictions": pd.concat(_predictions(study, fit, eta)),
        "contrasts": _contrasts(fit, study.means(table)),
    }
    for part in parts.values():  # the median stands in for a mean that a few draws would set
        part["mean"] = part["mean"].fillna(part.get("median", np.nan))
        part.index = part.index.map(str)
    found = pd.concat(parts, names=["kind", "quantity"])
    return found.reindex(columns=["mean", "lower", "upper", "truth"]).astype(float)


def _predictions(study: Study, fit: po.Fit, eta: np.ndarray) -> Iterator[pd.DataFrame]:
    """The expected response in rows from all over the range of the truth's fixed part."""
    order = np.argsort(study.eta(study.table).to_numpy(), kind="stable")
    rows = order[np.linspace(0, len(order) - 1, _PREDICTED_ROWS + 2)[1:-1].astype(int)]
    new, truth = study.table.iloc[rows], study.response.mean(eta[rows])
    # A fitted series' mean would hold its residuals, which are no part of η.
    groups = "new" if fit.model.inputs.series else "fitted"
    found = fit.predict(new, groups=groups, mean_interval=True)
    if not (labels := [column[2:-1] for column in found if column.startswith("p[")]):
        found = found.drop(columns=["lower", "upper"], errors="ignore")
        found = found.rename(columns={"mean_lower": "lower", "mean_upper": "upper"})
        yield found.assign(truth=truth * new.get(study.response.units, 1))
        return
    each = truth.T if truth.ndim == 2 else [truth]
    for label, chances in zip(labels[-len(each) :], each, strict=True):
        names = {f"p[{label}]": "mean", f"p_lower[{label}]": "lower", f"p_upper[{label}]": "upper"}
        own = found.rename(columns=names, index=lambda row, label=label: f"{row}, {label}")
        yield own.assign(truth=chances)


def _contrasts(fit: po.Fit, means: dict[str, np.ndarray]) -> pd.DataFrame:
    found = po.contrasts(fit, "g")
    pairs = (each.split(" - ") for each in found.index.unique("contrast"))
    truth = [means[first] - means[second] for first, second in pairs]
    return found.assign(truth=np.hstack(truth))


def tallied(rows: pd.DataFrame) -> pd.DataFrame:
    """By study and kind. Errors are compared on the simulations that have a maximum."""
    rows = rows.assign(error=rows["error"].where(rows["ml_error"].notna()))
    each = rows.groupby(["study", "kind", "quantity"], sort=False).mean()
    # Each coefficient has a unit of its own.
    is_coefficient = each.index.get_level_values("kind") == "coefficients"
    each.loc[is_coefficient, ["error", "ml_error"]] /= each.loc[
        is_coefficient, ["ml_error"]
    ].to_numpy()
    kinds = each.groupby(["study", "kind"], sort=False)
    found = kinds.agg(coverage=("covered", "mean"), least=("covered", "min"))
    found["error"] = kinds["error"].sum() / kinds["ml_error"].sum()
    is_met = found["coverage"].between(*COVERAGE) & (found["least"] >= LEAST_COVERAGE)
    return found.assign(met=is_met & (found["error"] <= MOST_ERROR))
