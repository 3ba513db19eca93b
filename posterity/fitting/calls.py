"""`po.fit`, `po.load` and `po.read_table`."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from posterity import tables
from posterity.core.errors import FitWarning
from posterity.core.model import PointModel
from posterity.core.problem import Engine, ModelProblem, run_engine
from posterity.fitting.front import Fit
from posterity.fitting.result import Result
from posterity.fitting.setup import checked_draws, checked_seed, engine_for, pose


def fit(
    model: Any,
    data: tables.TableSource | None = None,
    method: str | Engine = "auto",
    seed: int | None = None,
    draws: int = 4000,
) -> Fit:
    """Compute a posterior, and check it. A failed check warns with `FitWarning`.

    `model` is one from `posterity.models`, or a continuous `pm.Model` with no `data`.
    `method` is an engine from `posterity.inference` or its name. `draws` is the total over chains.
    """
    engine, seed = engine_for(method, model), checked_seed(seed)
    problem, table = pose(model, data)
    draws = checked_draws(draws, () if isinstance(model, PointModel) else problem.variables)
    posterior = run_engine(problem, engine, draws, np.random.default_rng(seed))
    if isinstance(problem, ModelProblem):
        posterior = problem.model.arranged(problem.data.layout, posterior)
    if failed := [str(check) for check in posterior.checks if not check.passed]:
        message = f"Do not trust this {posterior.method} fit. " + " ".join(failed)
        warnings.warn(message, FitWarning, stacklevel=2)
    return Fit(Result(posterior, problem.variables, seed, problem, table))


def load(path: str | os.PathLike[str], data: tables.TableSource | None = None) -> Fit:
    """Open a saved fit. `data` gives back the training rows to one saved without them."""
    from posterity.fitting import storage

    result = storage.read(path)
    return Fit(result if data is None else result.with_rows(data))


def read_table(
    source: tables.TableSource,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
) -> pd.DataFrame:
    """Read a file that needs options. Other files can go straight to `fit` or `predict`."""
    options = tables.ReadOptions(
        separator=separator, decimal=decimal, thousands=thousands, encoding=encoding, skip=skip
    )
    return tables.read_table(source, options)
