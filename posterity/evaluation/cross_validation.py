"""`po.evaluate`."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, FitWarning, InputError, counted
from posterity.core.spec import one_of, probability, whole_number
from posterity.evaluation.baselines import baselines as baseline_models
from posterity.evaluation.counted_rows import Cut, Part, WeightedTable
from posterity.evaluation.fold_fits import FoldScorer, Method, Run, as_rows, held_out
from posterity.evaluation.ordinal_levels import OrdinalLevels
from posterity.evaluation.score_table import Evaluation
from posterity.evaluation.scores import OF_SEEN_VALUES, RECORD
from posterity.evaluation.splits import Scheme
from posterity.fitting.arguments import checked_seed
from posterity.problems.model import Model
from posterity.problems.offers import offers
from posterity.tables import TableSource, joined, read_table
from posterity.tables.formulas.weights import Weights

_MOST_CANDIDATES = 1000


def evaluate(
    models: Model | Mapping[str, Model | Sequence[Model]],
    data: TableSource,
    *,
    folds: int = 5,
    test: TableSource | None = None,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
    horizon: int | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    inner_folds: int = 5,
    prepare: Model | None = None,
    baselines: bool = True,
    method: Method | Mapping[str, Method] = "auto",
    prob: float = 0.95,
    seed: int | None = None,
) -> Evaluation:
    """Score models on rows that they were not fitted to: by K folds, or on a `test` table.

    With `time`, each fold is forecast from its past, and holds the next `horizon` times.
    A list of models, or a `grid` of settings, is one procedure: inner folds choose from it.
    `prepare`, such as a PCA, is fitted inside each fold, and its scores become further columns.
    The copies of a counted row are shared among the folds, as repeated rows would be.
    A level of a group term that the fitted rows lack is predicted as a new one.
    """
    candidates = _named_candidates(models, grid or {})
    if prepare is not None and not (
        isinstance(prepare, Model) and "transform" in offers(prepare.bound_class)
    ):
        raise InputError("prepare must be a model with a transform, such as models.PCA.")
    methods = _methods(method, list(candidates))
    folds = whole_number("folds", folds, least=2)
    inner_folds = whole_number("inner_folds", inner_folds, least=2)
    seed, scheme = checked_seed(seed), Scheme(stratify, group, time, horizon)
    scorer = FoldScorer(scheme, inner_folds, prepare, probability("prob", prob), seed)

    everything = list(itertools.chain(*candidates.values()))
    weights = _shared_weights(everything)
    designs, sample = scorer.usable(everything, WeightedTable.of(read_table(data), weights))
    if (outcome := designs[0].outcome) and outcome.levels and outcome.is_column:
        scorer = replace(scorer, scheme=scheme.for_classes(outcome.text))
    if baselines:
        for name, (model, way) in baseline_models(everything, designs, sample.frame).items():
            if name not in candidates:
                candidates[name], methods[name] = [model], way
    train, others = sample.frame, []
    if test is None:
        cuts = sample.cuts(scorer.scheme, folds, seed)
    else:
        held = scorer.usable(everything, sample, WeightedTable.of(read_table(test), weights))[1]
        others.append(held.frame)
        sample, cuts = _with_test_rows(sample, held)
    for model, design in zip(everything, designs, strict=True):
        if model.inputs.order == () and scorer.levels is None:
            scorer = replace(scorer, levels=OrdinalLevels.of(design, train, others))

    numbered = replace(sample, frame=sample.frame.reset_index(drop=True))
    with warnings.catch_warnings():
        for category in (FitWarning, DataWarning):
            warnings.simplefilter("ignore", category)
        runs = scorer.run(candidates, methods, numbered, cuts)
    return _gathered(runs, sample, cuts, scorer, folds)


def _named_candidates(models: object, grid: Mapping[str, Iterable[Any]]) -> dict[str, list[Model]]:
    named = models if isinstance(models, Mapping) else {"model": models}
    if not named:
        raise InputError('Give a model, or models by name: {"small": model, "large": other}.')
    return {name: _candidates(each, grid) for name, each in named.items()}


def _methods(method: Method | Mapping[str, Method], names: list[str]) -> dict[str, Method]:
    if not isinstance(method, Mapping):
        return dict.fromkeys(names, method)
    for name in method:
        one_of("A key of method", name, *names)
    return {name: method.get(name, "auto") for name in names}


def _with_test_rows(train: WeightedTable, test: WeightedTable) -> tuple[WeightedTable, list[Cut]]:
    """Both tables joined, and the one fold that trains on the first and tests on the second."""
    fitted, scored = np.arange(len(train.frame)), np.arange(len(test.frame))
    frame, weights = joined([train.frame, test.frame]), np.r_[train.weights, test.weights]
    both = replace(train, frame=frame, weights=weights)
    return both, [(Part(fitted, train.weights), Part(len(fitted) + scored, test.weights))]


def _shared_weights(models: Sequence[Model]) -> Weights | None:
    """The counts or sampling weights that all models share. Precision weights may differ."""
    shared: dict[str, Weights | None] = {}
    for weights in (Weights.of(model.inputs) for model in models):
        if weights is None or weights.are == "precision":
            shared["None"] = None
        else:
            shared[f"{weights.column!r} as {weights.are or 'counts'}"] = weights
    if len(shared) > 1:
        raise InputError(
            f"The models have different weights ({', '.join(sorted(shared))}), so "
            "they would be scored on different rows. Give them all the same weights=. For a model "
            "that takes none, repeat the rows: table.loc[table.index.repeat(table[weights])]."
        )
    return shared.popitem()[1]


def _candidates(given: object, grid: Mapping[str, Iterable[Any]]) -> list[Model]:
    found: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not found or not all(isinstance(model, Model) for model in found):
        raise InputError(f"evaluate fits models from posterity.models itself, not {given!r:.80}.")
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise InputError(f"grid must list the values of each setting, as {{{name!r}: [1, 2]}}.")
        for model in found:
            one_of(f"A setting of {type(model).__name__}", name, *(f.name for f in fields(model)))
        options = list(itertools.islice(values, _MOST_CANDIDATES + 1))
        if not 0 < len(found) * len(options) <= _MOST_CANDIDATES:
            raise InputError(f"A grid must have from 1 to {_MOST_CANDIDATES:,} combinations.")
        found = [replace(model, **{name: value}) for model in found for value in options]
    return found


def _gathered(
    runs: Mapping[str, Run], sample: WeightedTable, cuts: list[Cut], scorer: FoldScorer, folds: int
) -> Evaluation:
    held, tables = held_out(cuts), {name: pd.concat(run.scores) for name, run in runs.items()}
    frame, counts = sample.frame, sample.observations(held.weights)
    order = np.argsort(held.rows, kind="stable")
    by_all = np.all([np.isin(order, table.index) for table in tables.values()], axis=0)
    scored = order[by_all]
    if not len(scored):
        raise InputError(
            "Every held-out row has a level that the fitted rows lack. Leave the group or "
            "identifier out of the formula, or use it only in group terms such as (1 | g)."
        )
    heading = f"Scores on {as_rows(counts[scored].sum())} held-out rows"
    forecast = ", each forecast from its past" * bool(scorer.scheme.time)
    heading += f", in {len(cuts)} folds{forecast}." if len(cuts) > 1 else "."
    if unseen := counts[order[~by_all]].sum():
        note = f"No score for {counted(unseen, 'row')} whose level or class the fitted rows lacked."
        heading += f" {note}"
        warnings.warn(note, DataWarning, stacklevel=3)
    unfit = RECORD
    if censored := counts[scored] @ (next(iter(tables.values())).loc[scored, "side"].abs() == 1):
        # The seen rows are picked by their outcome, so means over them alone would mislead too.
        unfit = RECORD + OF_SEEN_VALUES
        heading += f" {as_rows(censored)} are censored, so there is no squared error or coverage."
    tables = {name: table.drop(columns=unfit, errors="ignore") for name, table in tables.items()}
    if failed := [name for name, run in runs.items() if run.failed]:
        message = f"In some folds {failed} failed a check. Fit the whole table once to see why."
        warnings.warn(message, FitWarning, stacklevel=3)
    rows = held.rows[scored]
    if (units := scorer.scheme.clusters(frame.iloc[rows], folds)) is None and sample.is_survey:
        units = rows
    return Evaluation(
        {name: table.loc[scored].set_axis(frame.index[rows]) for name, table in tables.items()},
        {name: tuple(run.chosen) for name, run in runs.items()},
        scorer.seed,
        {name: run.failed for name, run in runs.items()},
        units,
        heading,
        pd.Series(held.weights[scored], frame.index[rows], name="weight"),
    )
