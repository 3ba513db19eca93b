"""`po.evaluate`."""

import itertools
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, FitWarning, InputError
from posterity.core.model import Model, PointModel
from posterity.core.offers import offers
from posterity.core.problem import Engine
from posterity.core.progress import tracked
from posterity.core.spec import one_of, whole_number
from posterity.evaluation.baselines import baselines as baseline_models
from posterity.evaluation.outcome import Evaluation
from posterity.evaluation.scores import RANKED, row_scores
from posterity.evaluation.simulation import refuse_weights
from posterity.evaluation.splits import Fold, Scheme
from posterity.fitting import Fit, fit
from posterity.fitting.front import checked_probability, result_of
from posterity.fitting.setup import checked_seed
from posterity.tables import Design, TableSource, learn_design, read_table

type Method = str | Engine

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
    grid: Mapping[str, Iterable[Any]] | None = None,
    inner_folds: int = 5,
    prepare: Model | None = None,
    baselines: bool = True,
    method: Method | Mapping[str, Method] = "auto",
    prob: float = 0.95,
    seed: int | None = None,
) -> Evaluation:
    """Score models on rows that they were not fitted to: by K folds, or on a `test` table.

    A list of models, or a `grid` of settings, is one procedure: inner folds choose from it.
    `prepare`, such as a PCA, is fitted inside each fold, and its scores become further columns.
    """
    named = models if isinstance(models, Mapping) else {"model": models}
    candidates = {name: _candidates(each, grid or {}) for name, each in named.items()}
    if not candidates:
        raise InputError('Give a model, or models by name: {"small": model, "large": other}.')
    if prepare is not None and "transform" not in offers(prepare):
        raise InputError("prepare must be a model with a transform, such as models.PCA.")
    for name in method if isinstance(method, Mapping) else ():
        one_of("A key of method", name, *candidates)
    methods = {n: method.get(n, "auto") if isinstance(method, Mapping) else method for n in named}
    inner_folds = whole_number("inner_folds", inner_folds, least=2)
    seed, scheme = checked_seed(seed), Scheme(stratify, group, time)
    trial = _Trial(scheme, inner_folds, prepare, checked_probability(prob), seed)

    parts = [read_table(source) for source in ([data] if test is None else [data, test])]
    everything = list(itertools.chain(*candidates.values()))
    designs, first = trial.usable(everything, parts[0])
    parts = [first] if test is None else [first, trial.usable(everything, first, parts[1])[1]]
    frame = pd.concat(parts)
    if (outcome := designs[0].outcome) and outcome.levels and outcome.is_column:
        trial = replace(trial, scheme=scheme.for_classes(outcome.text))
    if baselines:
        dense = not any(isinstance(model, PointModel) for model in everything)
        for name, (model, way) in baseline_models(designs, dense).items():
            if name not in candidates:
                candidates[name], methods[name] = [model], way
    if test is None:
        cuts = trial.scheme.folds(frame, folds, seed)
    else:
        cuts = [(np.arange(len(first)), np.arange(len(first), len(frame)))]

    numbered = frame.reset_index(drop=True)
    with warnings.catch_warnings():
        for category in (FitWarning, DataWarning):
            warnings.simplefilter("ignore", category)
        runs = {
            name: trial.run(each, methods[name], numbered, cuts)
            for name, each in candidates.items()
        }
    return _gathered(runs, frame, cuts, trial)


@dataclass(frozen=True, eq=False)
class _Run:
    scores: pd.DataFrame
    chosen: tuple[Model, ...]
    failed: int


@dataclass(frozen=True)
class _Trial:
    """Nothing here sees a row to be scored before its fit is finished."""

    scheme: Scheme
    inner_folds: int
    prepare: Model | None
    prob: float
    seed: int

    def usable(
        self, models: Sequence[Model], train: pd.DataFrame, other: pd.DataFrame | None = None
    ) -> tuple[list[Design], pd.DataFrame]:
        """The rows of `other`, or else `train`, that every model can use."""
        frame = train if other is None else other
        numbered = self._prepared(train, frame.reset_index(drop=True))[1]
        requests = dict.fromkeys(model.inputs for model in models)
        if other is None:
            designs = [learn_design(inputs, numbered)[0] for inputs in requests]
        else:
            fitted = self._prepared(train, train)[0]
            designs = [learn_design(inputs, fitted)[0] for inputs in requests]
        _refuse_mixed_responses(designs)
        lacking = np.any([design.lacking(numbered) for design in designs], axis=0)
        if lacking.all():
            raise InputError("No row has every value that the models need. Fill some in.")
        if lacking.any():
            message = (
                f"Dropped {lacking.sum():,} of {len(frame):,} rows, which lack a needed value."
            )
            warnings.warn(message, DataWarning, stacklevel=3)
        return designs, frame[~lacking]

    def run(
        self, candidates: Sequence[Model], method: Method, frame: pd.DataFrame, cuts: list[Fold]
    ) -> _Run:
        scores, chosen, failed = [], [], 0
        for rows, held in tracked("Fitting each fold", cuts, len(cuts)):
            chosen.append(self._choose(candidates, method, frame.iloc[rows]))
            train, test = self._prepared(frame.iloc[rows], frame.iloc[held])
            fitted = self._fit(chosen[-1], train, method)
            result, failed = result_of(fitted), failed + (not fitted.ok)
            seen = ~result.ready_made("Scoring")[1].design.unseen(test)
            scores.append(row_scores(result, test[seen], self.prob))
        return _Run(pd.concat(scores).sort_index(), tuple(chosen), failed)

    def _fit(self, model: Model, rows: pd.DataFrame, method: Method) -> Fit:
        try:
            return fit(model, rows, method, self.seed)
        except InputError as error:
            raise InputError(f"Fitting {model} to a fold of {len(rows):,} rows: {error}") from error

    def _choose(self, candidates: Sequence[Model], method: Method, frame: pd.DataFrame) -> Model:
        if len(candidates) == 1:
            return candidates[0]
        cuts = self.scheme.folds(frame, self.inner_folds, self.seed)
        tables = [self.run([model], method, frame, cuts).scores for model in candidates]
        score = next(name for name in RANKED if all(name in table for table in tables))
        common = pd.concat([table[score] for table in tables], axis="columns", join="inner")
        return candidates[int(np.argmax(RANKED[score] * common.mean().to_numpy()))]

    def _prepared(self, train: pd.DataFrame, test: pd.DataFrame) -> list[pd.DataFrame]:
        if self.prepare is None:
            return [train, test]
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            transform = self._fit(self.prepare, train, "auto").transform
        return [
            part.assign(**{name: column.to_numpy() for name, column in transform(part).items()})
            for part in (train, test)
        ]


def _candidates(given: object, grid: Mapping[str, Iterable[Any]]) -> list[Model]:
    found: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    if not found or not all(isinstance(model, Model) for model in found):
        raise InputError(f"evaluate fits models from posterity.models itself, not {given!r:.80}.")
    for model in found:
        refuse_weights(model)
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


def _refuse_mixed_responses(designs: Sequence[Design]) -> None:
    layouts = [design.layout for design in designs]
    kinds = {
        (each.response or ", ".join(sorted(each.columns))) + " as labels" * bool(each.classes)
        for each in layouts
    }
    if len({kind.casefold() for kind in kinds}) > 1:
        raise InputError(
            f"The models predict different things ({'; '.join(sorted(kinds))}), so their scores "
            "are on different scales. Give them all the same response."
        )


def _gathered(
    runs: Mapping[str, _Run], frame: pd.DataFrame, cuts: list[Fold], trial: _Trial
) -> Evaluation:
    held = np.sort(np.concatenate([test for _, test in cuts]))
    scored = held[np.all([np.isin(held, run.scores.index) for run in runs.values()], axis=0)]
    if not len(scored):
        raise InputError(
            "Every held-out row has a level that the fitted rows lack. Leave the group or "
            "identifier out of the formula."
        )
    heading = f"Scores on {len(scored):,} held-out rows"
    heading += f", in {len(cuts)} folds." if len(cuts) > 1 else "."
    if unseen := len(held) - len(scored):
        note = f"{unseen:,} row(s) are not scored: the fitted rows lacked their level or class."
        heading += f" {note}"
        warnings.warn(note, DataWarning, stacklevel=3)
    if failed := [name for name, run in runs.items() if run.failed]:
        message = f"In some folds {failed} failed a check. Fit the whole table once to see why."
        warnings.warn(message, FitWarning, stacklevel=3)
    groups = trial.scheme.units(frame) if trial.scheme.group else np.arange(len(frame))
    return Evaluation(
        {name: run.scores.loc[scored].set_axis(frame.index[scored]) for name, run in runs.items()},
        {name: run.chosen for name, run in runs.items()},
        trial.seed,
        {name: run.failed for name, run in runs.items()},
        groups[scored],
        heading,
    )
