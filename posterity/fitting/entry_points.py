"""`po.fit`, `po.pool`, `po.load`, `po.read_table` and `po.scan_table`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from posterity import tables
from posterity.core.errors import InputError
from posterity.fitting.arguments import checked_seed, engine_for, pose
from posterity.fitting.fit_object import Fit, result_of
from posterity.fitting.running import run
from posterity.problems.problem import Engine


def fit(
    model: Any = None,
    data: tables.TableSource | None = None,
    method: str | Engine = "auto",
    seed: int | None = None,
    draws: int = 4000,
) -> Fit:
    """Compute a posterior, and check it. A failed check warns with `FitWarning`.

    `model` is one from `posterity.models`, or a continuous `pm.Model` with no `data`.
    Inside `with model:` it can be left out.
    `method` is an engine from `posterity.inference` or its name. `draws` is the total over chains.
    """
    engine, seed = engine_for(method, model), checked_seed(seed)
    return Fit(run(*pose(model, data), engine, draws, seed))


def pool(fits: Iterable[Fit]) -> Fit:
    """One fit from those of one regression to each table from `po.impute`.

    Fits that learned other knots, centres or levels than the rest are fitted again with theirs.
    """
    from posterity.fitting import pooling

    if not isinstance(fits, Iterable):
        raise InputError("po.pool needs a list of fits, one to each table from po.impute.")
    return Fit(pooling.pooled([result_of(each) for each in fits]))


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
    sheet: str | None = None,
    date_format: str | None = None,
    missing: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a file that needs options. Other files can go straight to `fit` or `predict`."""
    options = tables.ReadOptions(
        separator, decimal, thousands, encoding, skip, sheet, date_format, missing
    )
    return tables.read_table(source, options)


def scan_table(
    source: tables.TableSource,
    *,
    separator: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str | None = None,
    skip: int | None = None,
    date_format: str | None = None,
    missing: Sequence[str] | None = None,
) -> tables.Blocks:
    """Like `read_table`, for a file or a folder of Parquet files that is to be streamed."""
    options = tables.ReadOptions(
        separator, decimal, thousands, encoding, skip, None, date_format, missing
    )
    table = tables.open_table(source, options, stream=True)
    assert isinstance(table, tables.Blocks)
    return table
