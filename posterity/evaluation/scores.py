"""How well a fit predicts each of some rows."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from posterity.core.errors import InputError
from posterity.core.predictive import Forecast
from posterity.fitting.intake import refuse_impossible
from posterity.fitting.prediction import by_block, table_with_medians
from posterity.fitting.result import Result
from posterity.numerics.arrays import Array

RANKED = {"log_density": 1, "squared_error": -1, "brier": -1, "reconstruction_error": -1}
"""The scores that choose between models, most telling first. 1 means that higher is better."""
RECORD = ["value", "side"]
"""Columns that say what was scored, as `Forecast.record` does."""
OF_SEEN_VALUES = ["squared_error", "coverage"]


def row_scores(result: Result, frame: pd.DataFrame, prob: float) -> pd.DataFrame:
    """One column for each score that this kind of fit has, and the `RECORD`."""
    problem, table = result.ready_made("Scoring")
    rows = table.design.observed(frame)
    refuse_impossible(problem.model, table.design, rows, frame)
    response, classes = rows.y, problem.data.layout.classes

    def score(forecast: Forecast, at: Array) -> dict[str, Array]:
        y = np.empty((len(at), 0)) if response is None else response[at]
        columns, found = table_with_medians(result, forecast, prob), dict[str, Array]()
        record = None if response is None else forecast.record(y)
        found |= dict(
            zip(RECORD, np.zeros((2, len(at))) if record is None else record, strict=True)
        )
        if problem.is_bayesian:
            found["log_density"] = forecast.log_density(y)
        if classes:
            chances = np.column_stack([columns[f"p[{label}]"] for label in classes])
            found["accuracy"] = 1.0 * (chances.argmax(axis=1) == y)
            found["brier"] = ((chances - np.eye(len(classes))[y.astype(int)]) ** 2).sum(axis=1)
        elif response is not None:
            found["value"] = y if record is None else record[0]
            guess = np.where(
                np.isnan(columns["mean"]), columns.get("median", np.nan), columns["mean"]
            )
            found["squared_error"] = (y - guess) ** 2
            if result.posterior.kind != "point" or not forecast.intervals:
                found["coverage"] = 1.0 * ((columns["lower"] <= y) & (y <= columns["upper"]))
        elif "reconstruction_error" in columns:
            found["reconstruction_error"] = columns["reconstruction_error"]
        return found

    return by_block(result, rows, score).set_axis(frame.index)


def shared_score(tables: Collection[pd.DataFrame]) -> str:
    """The most telling score that every model has."""
    for name in RANKED:
        if all(name in table for table in tables):
            return name
    raise InputError(
        "These models share no score: some have only a density, and others only a reconstruction "
        "error. Evaluate the two kinds apart."
    )
