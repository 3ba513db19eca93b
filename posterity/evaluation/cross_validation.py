"""`po.evaluate`."""

import contextlib
import itertools
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, FitWarning, InputError
from posterity.core.model import Model
from posterity.core.predictive import Forecast
from posterity.core.spec import one_of, probability, whole_number
from posterity.core.weights import MOST_REPEATED_CELLS, repeated_positions
from posterity.evaluation.baselines import baselines as baseline_models
from posterity.evaluation.levels import Levels
from posterity.evaluation.outcome import Evaluation
from posterity.evaluation.samples import Cut, Part, WeightedTable
from posterity.evaluation.scales import refuse_unlike, refuse_unlike_censoring
from posterity.evaluation.scores import OF_SEEN_VALUES, RANKED, RECORD, row_scores, shared_score
from posterity.evaluation.splits import Scheme
from posterity.fitting import Fit, fit
from posterity.fitting.front import result_of
from posterity.fitting.setup import checked_seed
from posterity.problems.offers import offers
from posterity.problems.problem import Engine
from posterity.system.progress import tracked
from posterity.tables import Design, TableSource, joined, learn_design, read_table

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
    The copies of a weighted row are shared among the folds, as repeated rows would be.
    A level of a group term that the fitted rows lack is predicted as a new one.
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
    trial = _Trial(scheme, inner_folds, prepare, probability("prob", prob), seed)

    everything = list(itertools.chain(*candidates.values()))
    column = _shared_weights(everything)
    designs, sample = trial.usable(everything, WeightedTable.of(read_table(data), column))
    if (outcome := designs[0].outcome) and outcome.levels and outcome.is_column:
        trial = replace(trial, scheme=scheme.for_classes(outcome.text))
    if baselines:
        for name, (model, way) in baseline_models(everything, designs, sample.frame).items():
            if name not in candidates:
                candidates[name], methods[name] = [model], way
    train, others = sample.frame, []
    if test is None:
        cuts = sample.cuts(trial.scheme, folds, seed)
    else:
        held = trial.usable(everything, sample, WeightedTable.of(read_table(test), column))[1]
        others.append(held.frame)
        fitted, scored = np.arange(len(sample.frame)), np.arange(len(held.frame))
        cuts = [(Part(fitted, sample.weights), Part(len(fitted) + scored, held.weights))]
        sample = WeightedTable(
            joined([sample.frame, held.frame]), np.r_[sample.weights, held.weights]
        )
    for model, design in zip(everything, designs, strict=True):
        if model.inputs.order == () and trial.levels is None:
            trial = replace(trial, levels=Levels.of(design, train, others))

    numbered = replace(sample, frame=sample.frame.reset_index(drop=True))
    with warnings.catch_warnings():
        for category in (FitWarning, DataWarning):
            warnings.simplefilter("ignore", category)
        runs = trial.run(candidates, methods, numbered, cuts)
    return _gathered(runs, sample.frame, cuts, trial)


@dataclass(eq=False)
class _Run:
    """By fold. The scores' index numbers the held-out rows of all folds, end to end."""

    scores: list[pd.DataFrame] = field(default_factory=list)
    chosen: list[Model] = field(default_factory=list)
    failed: int = 0


@dataclass(frozen=True)
class _Trial:
    """Nothing here sees a row to be scored before its fit is finished."""

    scheme: Scheme
    inner_folds: int
    prepare: Model | None
    prob: float
    seed: int
    levels: Levels | None = None
    """For ordinal models that declare none."""

    def usable(
        self, models: Sequence[Model], train: WeightedTable, other: WeightedTable | None = None
    ) -> tuple[list[Design], WeightedTable]:
        """Each model's design, and the rows of `other`, or else `train`, that all can use."""
        sample = train if other is None else other
        fitted, frame = self._prepared(train, sample.frame.reset_index(drop=True))
        requests = {repr(model.inputs): model.inputs for model in models}
        learned_from = frame if other is None else fitted.frame
        learned = {key: learn_design(inputs, learned_from)[0] for key, inputs in requests.items()}
        designs = list(learned.values())
        _refuse_mixed_responses(designs, learned_from)
        lacking = np.any([design.lacking(frame) for design in designs], axis=0)
        causes = {
            "lack a needed value": lacking,
            "have a weight of 0": ~lacking & (sample.weights == 0),
        }
        kept = Part.holding(sample.weights * ~lacking)
        if not len(kept.rows):
            raise InputError("No row has every value that the models need. Fill some in.")
        for cause, dropped in causes.items():
            if dropped.any():
                message = f"Dropped {dropped.sum():,} of {len(frame):,} rows, which {cause}."
                warnings.warn(message, DataWarning, stacklevel=3)
        return [learned[repr(model.inputs)] for model in models], sample.take(kept)

    def run[K](
        self,
        candidates: Mapping[K, Sequence[Model]],
        methods: Mapping[K, Method],
        sample: WeightedTable,
        cuts: list[Cut],
        forecasts: dict[str, Forecast] | None = None,
    ) -> dict[K, _Run]:
        """Fold by fold, so that models which do not compare are refused after one fit each."""
        runs, start = {name: _Run() for name in candidates}, 0
        forecasts = {} if forecasts is None else forecasts
        for rows, held in tracked("Fitting each fold", cuts, len(cuts)):
            train, test = self._prepared(sample.take(rows), sample.take(held).frame)
            test, start = test.set_axis(start + np.arange(len(test))), start + len(test)
            records = {}
            for name, run in runs.items():
                model = self._choose(candidates[name], methods[name], sample.take(rows), forecasts)
                result = result_of(self._fit(model, train, methods[name]))
                if (label := str(model)) not in forecasts:
                    observations = result.ready_made("Comparing")[0].observations
                    forecasts[label] = observations.example_forecast(result.posterior)
                    refuse_unlike(forecasts)
                seen = ~result.ready_made("Scoring")[1].design.unseen(test)
                run.scores.append(row_scores(result, test[seen], self.prob))
                if not result.problem.observations.classes:
                    records[label] = run.scores[-1][RECORD].reindex(test.index)
                    common = np.all([each["side"].notna() for each in records.values()], axis=0)
                    refuse_unlike_censoring({n: r[common].to_numpy().T for n, r in records.items()})
                run.chosen.append(model)
                run.failed += not result.posterior.ok
            shared_score([run.scores[-1] for run in runs.values()])
        return runs

    def _fit(self, model: Model, sample: WeightedTable, method: Method) -> Fit:
        if self.levels and model.inputs.order == ():
            declared = replace(sample, frame=self.levels.declared_in(sample.frame))
            with contextlib.suppress(InputError):  # a level with no rows needs a proper prior
                return fit(*declared.posed(model), method, self.seed)
        try:
            return fit(*sample.posed(model), method, self.seed)
        except InputError as error:
            size = _rows(sample.weights.sum())
            raise InputError(f"Fitting {model} to a fold of {size} rows: {error}") from error

    def _choose(
        self,
        candidates: Sequence[Model],
        method: Method,
        sample: WeightedTable,
        forecasts: dict[str, Forecast],
    ) -> Model:
        if len(candidates) == 1:
            return candidates[0]
        cuts = sample.cuts(self.scheme, self.inner_folds, self.seed)
        each = {position: [model] for position, model in enumerate(candidates)}
        runs = self.run(each, dict.fromkeys(each, method), sample, cuts, forecasts)
        tables = [pd.concat(run.scores) for run in runs.values()]
        score = shared_score(tables)
        common = pd.concat([table[score] for table in tables], axis="columns", join="inner")
        totals = common.mul(_held(cuts).weights[common.index], axis="index").sum()
        return candidates[int(np.argmax(RANKED[score] * totals.to_numpy()))]

    def _prepared(
        self, train: WeightedTable, test: pd.DataFrame
    ) -> tuple[WeightedTable, pd.DataFrame]:
        if self.prepare is None:
            return train, test
        most = MOST_REPEATED_CELLS // train.frame.shape[1]
        rows = repeated_positions(train.weights, most, "prepare=, which takes no weights,")
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            repeated = WeightedTable.of(train.frame.iloc[rows], None)
            transform = self._fit(self.prepare, repeated, "auto").transform
        fitted, scored = (
            part.assign(**{name: column.to_numpy() for name, column in transform(part).items()})
            for part in (train.frame, test)
        )
        return replace(train, frame=fitted), scored


def _shared_weights(models: Sequence[Model]) -> str | None:
    columns = {model.inputs.weights for model in models}
    if len(columns) > 1:
        raise InputError(
            f"The models have different weights ({', '.join(sorted(map(repr, columns)))}), so "
            "they would be scored on different rows. Give them all the same weights=. For a model "
            "that takes none, repeat the rows: table.loc[table.index.repeat(table[weights])]."
        )
    return columns.pop()


def _held(cuts: list[Cut]) -> Part:
    """The held-out rows of all folds, end to end."""
    rows, weights = zip(*((held.rows, held.weights) for _, held in cuts), strict=True)
    return Part(np.concatenate(rows), np.concatenate(weights))


def _rows(weight: float) -> str:
    return f"{weight:,.2f}".removesuffix(".00")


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


def _refuse_mixed_responses(designs: Sequence[Design], frame: pd.DataFrame) -> None:
    layouts = [design.layout for design in designs]
    kinds = {
        (each.response or ", ".join(sorted(each.columns))) + " as labels" * bool(each.classes)
        for each in layouts
    }
    # Y and y are one column, unless the table has both.
    names = Counter(str(name).casefold() for name in frame.columns)
    twins = any(
        count > 1 and name in kind.casefold() for name, count in names.items() for kind in kinds
    )
    if len(kinds if twins else {kind.casefold() for kind in kinds}) > 1:
        raise InputError(
            f"The models predict different things ({'; '.join(sorted(kinds))}), so their scores "
            "are on different scales. Give them all the same response."
        )


def _gathered(
    runs: Mapping[str, _Run], frame: pd.DataFrame, cuts: list[Cut], trial: _Trial
) -> Evaluation:
    held, tables = _held(cuts), {name: pd.concat(run.scores) for name, run in runs.items()}
    order = np.argsort(held.rows, kind="stable")
    by_all = np.all([np.isin(order, table.index) for table in tables.values()], axis=0)
    scored = order[by_all]
    if not len(scored):
        raise InputError(
            "Every held-out row has a level that the fitted rows lack. Leave the group or "
            "identifier out of the formula, or use it only in group terms such as (1 | g)."
        )
    heading = f"Scores on {_rows(held.weights[scored].sum())} held-out rows"
    heading += f", in {len(cuts)} folds." if len(cuts) > 1 else "."
    if unseen := held.weights[order[~by_all]].sum():
        note = (
            f"{_rows(unseen)} row(s) are not scored: the fitted rows lacked their level or class."
        )
        heading += f" {note}"
        warnings.warn(note, DataWarning, stacklevel=3)
    unfit = RECORD
    if censored := held.weights[scored] @ (next(iter(tables.values())).loc[scored, "side"] != 0):
        # The seen rows are picked by their outcome, so means over them alone would mislead too.
        unfit = RECORD + OF_SEEN_VALUES
        heading += f" {_rows(censored)} are censored, so there is no squared error or coverage."
    tables = {name: table.drop(columns=unfit, errors="ignore") for name, table in tables.items()}
    if failed := [name for name, run in runs.items() if run.failed]:
        message = f"In some folds {failed} failed a check. Fit the whole table once to see why."
        warnings.warn(message, FitWarning, stacklevel=3)
    rows = held.rows[scored]
    return Evaluation(
        {name: table.loc[scored].set_axis(frame.index[rows]) for name, table in tables.items()},
        {name: tuple(run.chosen) for name, run in runs.items()},
        trial.seed,
        {name: run.failed for name, run in runs.items()},
        trial.scheme.units(frame)[rows] if trial.scheme.group else None,
        heading,
        pd.Series(held.weights[scored], frame.index[rows], name="weight"),
    )
