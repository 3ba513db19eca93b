"""Fit candidates to each fold and score the rows held out, choosing among them by inner folds."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from posterity.core.errors import DataWarning, InputError
from posterity.core.predictive import Forecast
from posterity.core.weights import MOST_REPEATED_CELLS, repeated_positions
from posterity.evaluation.counted_rows import Cut, Part, WeightedTable
from posterity.evaluation.ordinal_levels import OrdinalLevels
from posterity.evaluation.score_scales import refuse_unlike, refuse_unlike_censoring
from posterity.evaluation.scores import RANKED, RECORD, row_scores, shared_score
from posterity.evaluation.splits import Scheme
from posterity.fitting import Fit, fit
from posterity.fitting.fit_object import result_of
from posterity.problems.model import Model
from posterity.problems.problem import Engine
from posterity.system.progress import tracked
from posterity.tables import Design, learn_design

type Method = str | Engine


@dataclass(eq=False)
class Run:
    """Results by fold. The scores' index numbers the held-out rows of all folds, end to end."""

    scores: list[pd.DataFrame] = field(default_factory=list)
    chosen: list[Model] = field(default_factory=list)
    failed: int = 0


@dataclass(frozen=True)
class FoldScorer:
    """Fits and scores the folds. No test row is seen before its fold's fit is finished."""

    scheme: Scheme
    inner_folds: int
    prepare: Model | None
    prob: float
    seed: int
    levels: OrdinalLevels | None = None
    """For ordinal models that declare none."""

    def usable(
        self, models: Sequence[Model], train: WeightedTable, other: WeightedTable | None = None
    ) -> tuple[list[Design], WeightedTable]:
        """Each model's design, and the rows of `other`, or else `train`, that all can use."""
        sample = train if other is None else other
        fitted, frame = self._prepared(train, sample.frame.reset_index(drop=True))
        requests = dict.fromkeys(model.inputs for model in models)
        learned_from = frame if other is None else fitted.frame
        learned = {inputs: learn_design(inputs, learned_from)[0] for inputs in requests}
        designs = list(learned.values())
        _refuse_mixed_responses(designs, learned_from)
        lacking = np.any([design.lacking(frame) for design in designs], axis=0)
        each = [WeightedTable.of(frame, design.weights).weights for design in designs]
        weightless = np.min(each, axis=0) == 0
        causes = {"lack a needed value": lacking, "have a weight of 0": ~lacking & weightless}
        kept = Part.holding(sample.weights * ~(lacking | weightless))
        if not len(kept.rows):
            raise InputError("No row has every value that the models need. Fill some in.")
        for cause, dropped in causes.items():
            if dropped.any():
                message = f"Dropped {dropped.sum():,} of {len(frame):,} rows, which {cause}."
                warnings.warn(message, DataWarning, stacklevel=3)
        return [learned[model.inputs] for model in models], sample.take(kept)

    def run[K](
        self,
        candidates: Mapping[K, Sequence[Model]],
        methods: Mapping[K, Method],
        sample: WeightedTable,
        cuts: list[Cut],
        forecasts: dict[str, Forecast] | None = None,
    ) -> dict[K, Run]:
        """Fold by fold, so that models which do not compare are refused after one fit each."""
        runs, start = {name: Run() for name in candidates}, 0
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
            size = as_rows(sample.observations(sample.weights).sum())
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
        totals = common.mul(held_out(cuts).weights[common.index], axis="index").sum()
        return candidates[int(np.argmax(RANKED[score] * totals.to_numpy()))]

    def _prepared(
        self, train: WeightedTable, test: pd.DataFrame
    ) -> tuple[WeightedTable, pd.DataFrame]:
        if self.prepare is None:
            return train, test
        most = MOST_REPEATED_CELLS // train.frame.shape[1]
        counts = train.observations(train.weights)
        rows = repeated_positions(counts, most, "prepare=, which takes no weights,")
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            repeated = WeightedTable.of(train.frame.iloc[rows], None)
            transform = self._fit(self.prepare, repeated, "auto").transform
        fitted, scored = (
            part.assign(**{name: column.to_numpy() for name, column in transform(part).items()})
            for part in (train.frame, test)
        )
        return replace(train, frame=fitted), scored


def held_out(cuts: list[Cut]) -> Part:
    """The held-out rows of all folds, end to end."""
    rows, weights = zip(*((held.rows, held.weights) for _, held in cuts), strict=True)
    return Part(np.concatenate(rows), np.concatenate(weights))


def as_rows(weight: float) -> str:
    """A total weight, written as a count of rows."""
    return f"{weight:,.2f}".removesuffix(".00")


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
