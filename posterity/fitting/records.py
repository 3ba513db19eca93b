"""A fit as a JSON record that points to numbered arrays: what `storage` writes to a file."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from posterity import kernels, models, priors
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import decode, encode
from posterity.core.variables import Variable
from posterity.fitting.intake import Table, data_of
from posterity.fitting.result import Result
from posterity.models.regression.family import every_family
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.statistics import Statistics
from posterity.problems.model import Model
from posterity.problems.own import SavedProblem
from posterity.tables.formulas.saved import design_from_json, design_to_json
from posterity.tables.formulas.tally import Tally

type Record = dict[str, Any]

_LONGEST_LIST = 1000
_STORED_LIST = "list in array"
_RECORDS_BY_ROW = ("out_of_bag_loss",)


class ArrayStore:
    """Arrays by position. A record holds the position."""

    def __init__(self, arrays: list[Array] | None = None) -> None:
        self.arrays = arrays or []

    def put(self, array: Array) -> int:
        self.arrays.append(np.asarray(array))
        return len(self.arrays) - 1

    def put_all(self, arrays: Parameters) -> dict[str, int]:
        return {name: self.put(array) for name, array in arrays.items()}

    def get_all(self, positions: dict[str, int]) -> dict[str, Array]:
        return {name: self.arrays[position] for name, position in positions.items()}

    def packed(self, value: Any) -> Any:
        """A record with its long lists of labels or numbers moved into arrays."""
        if isinstance(value, dict):
            return {key: self.packed(item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        if len(value) > _LONGEST_LIST and set(map(type, value)) in ({int}, {float}, {str}):
            array = np.array(value, dtype=object if isinstance(value[0], str) else None)
            if array.dtype.kind == {int: "i", float: "f", str: "O"}[type(value[0])]:
                return {_STORED_LIST: self.put(array)}
        return list(map(self.packed, value))

    def unpacked(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.unpacked, value))
        if not isinstance(value, dict):
            return value
        if list(value) == [_STORED_LIST]:
            return self.arrays[value[_STORED_LIST]].tolist()
        return {key: self.unpacked(item) for key, item in value.items()}


def check_keep_data(model: Model | None, keep_data: bool) -> None:
    if not keep_data and model is not None and model.memorises_rows:
        raise InputError(
            f"This {type(model).__name__} is made of training rows, so it cannot be saved without "
            "them. Leave out keep_data=False (--no-keep-data), or fit a linear model of a basis."
        )


def to_record(result: Result, store: ArrayStore, keep_data: bool) -> Record:
    """Everything but the draws and their statistics, which stay where ArviZ expects them."""
    posterior = result.posterior
    kept = {k: v for k, v in posterior.records.items() if keep_data or k not in _RECORDS_BY_ROW}
    record = {
        "seed": result.seed,
        "variables": encode(result.variables),
        "method": posterior.method,
        "kind": posterior.kind,
        "chains": posterior.chains,
        "checks": encode(posterior.checks),
        "notes": list(result.notes),
        "evidence": encode(posterior.evidence),
        "closed_form": posterior.closed_form is not None,
        "diagnostics": store.put_all(posterior.diagnostics),
        "records": store.put_all(kept),
    }
    if whole := posterior.unthinned:
        record["unthinned"] = [store.put_all(whole.draws), store.put_all(whole.stats)]
    if result.table is None:
        return record
    problem, table = result.ready_made("Saving")
    data = problem.data
    statistics = {"all": data.every_statistics[0]} | data.known_statistics
    rows = table.unlabelled_rows if keep_data else None
    if keep_data and table.other_copies:
        record["other_copies"] = [_frame_record(each, store) for each in table.other_copies]
    return record | {
        "model": encode(problem.model),
        "given": encode(table.given),
        "design": design_to_json(table.design),
        "count": data.count,
        "missing_cells": data.missing_cells,
        **asdict(table.tally),
        "statistics": {
            name: {"count": part.count, "mean": store.put(part.mean), "root": store.put(part.root)}
            for name, part in statistics.items()
        },
        "rows": None if rows is None else _frame_record(rows, store),
    }


def _import_tagged_classes() -> None:
    """Decoding finds a class by its tag, which is registered when the class is imported."""
    every_family()
    import_module("posterity.models.regression.relations")
    import_module("posterity.models.regression.inducing")
    for module in (models, priors, kernels):
        for name in module.__all__:
            getattr(module, name)


def variables_of(record: Record) -> tuple[Variable, ...]:
    return tuple(decode(record["variables"]))


def from_record(
    record: Record,
    store: ArrayStore,
    draws: Parameters,
    stats: Parameters,
    groups: Mapping[str, Any],
) -> Result:
    """`groups` are ArviZ's, which are all that is kept of a user's own PyMC model."""
    posterior = Posterior(
        record["method"],
        draws,
        record["kind"],
        decode(record["checks"]),
        decode(record["evidence"]),
        record["chains"],
        store.get_all(record["diagnostics"]),
        stats,
        store.get_all(record["records"]),
    )
    if "unthinned" in record:
        draws, stats = map(store.get_all, record["unthinned"])
        posterior = replace(posterior, unthinned=replace(posterior, draws=draws, stats=stats))
    notes = tuple(map(str, record.get("notes", ())))
    if "model" not in record:
        saved = SavedProblem(variables_of(record), groups)
        return Result(posterior, saved.variables, record["seed"], saved, None, notes)
    _import_tagged_classes()
    model = decode(record["model"])
    design = design_from_json(record["design"])
    design = replace(design, gaps=model.inputs.gaps, learners=model.inputs.learners)
    rows = record["rows"] and _frame(record["rows"], store)
    statistics = {
        name: Statistics(part["count"], store.arrays[part["mean"]], store.arrays[part["root"]])
        for name, part in record["statistics"].items()
    }
    missing_cells = record.get("missing_cells", 0)
    if rows is None:
        data = Data(design.layout, record["count"], statistics, missing_cells=missing_cells)
    else:
        data = data_of(design, rows, statistics, missing_cells)
    problem = model.bind(data)
    if record["closed_form"]:
        posterior = replace(posterior, closed_form=problem.closed_form)
    tally = Tally(record["dropped"], record.get("weightless", 0))
    copies = tuple(_frame(each, store) for each in record.get("other_copies", ()))
    table = Table(design, rows, tally, decode(record.get("given")), other_copies=copies)
    return Result(posterior, variables_of(record), record["seed"], problem, table, notes)


def _frame_record(frame: pd.DataFrame, store: ArrayStore) -> Record:
    return {
        "columns": [_column_record(column, store) for _, column in frame.items()],
        "index": [_column_record(frame.index, store)],
    }


def _frame(record: Record, store: ArrayStore) -> pd.DataFrame:
    frame = pd.concat([_column(column, store) for column in record["columns"]], axis="columns")
    return frame.set_index([pd.Index(_column(level, store)) for level in record["index"]])


def _column_record(column: pd.Series | pd.Index, store: ArrayStore) -> Record:
    name = None if column.name is None else str(column.name)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return {"name": name, "values": store.put(column.to_numpy())}
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "mM":
        return {
            "name": name,
            "values": store.put(column.to_numpy().view("int64")),
            "dtype": str(column.dtype),
        }
    codes, labels = pd.factorize(column)
    return {"name": name, "values": store.put(codes), "labels": labels.tolist()}


def _column(record: Record, store: ArrayStore) -> pd.Series:
    values = store.arrays[record["values"]]
    if "labels" in record:
        values = pd.Series(record["labels"]).array.take(values, allow_fill=True)
    elif "dtype" in record:
        values = values.view(record["dtype"])
    return pd.Series(values, name=record["name"])
