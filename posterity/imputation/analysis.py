"""The model that will be fitted to the copies, so that they can agree with it.

This is the substantive-model-compatible imputation of Bartlett, Seaman, White and Carpenter (2015).
"""

import numpy as np
import pandas as pd

from posterity import inference
from posterity.core.errors import InputError
from posterity.fitting.arguments import pose
from posterity.fitting.intake import data_of
from posterity.imputation.columns import Column
from posterity.numerics.arrays import Array
from posterity.problems.model import BoundModel, Model
from posterity.problems.problem import run_engine
from posterity.tables import learn_design
from posterity.tables.formulas.factor import Factor, lacking_rows
from posterity.tables.reading.source import Source

_DRAWS = 40


class Analysis:
    """`rows` are those with all that is not imputed: a response, a group, a time and a weight."""

    def __init__(self, model: Model, frame: pd.DataFrame) -> None:
        if not isinstance(model, Model) or not model.bound_class.can_be_pooled:
            raise InputError(f"model must be a regression from po.models, not {model!r:.80}.")
        design = learn_design(model.inputs, frame.ffill().bfill())[0]
        if design.weights and design.layout.weights_are == "counts":
            raise InputError(
                "A row that counts several times would get one value for them all. Repeat the "
                "rows and leave out the weights, or say what else they are with weights_are=."
            )
        source, self._model = Source(frame, design.dates), model

        def names(*factors: Factor | None) -> set[str]:
            return set(source.headed(name for f in factors if f for name, _ in f.reads))

        series = [design.series] if design.series else []
        groupings = [g.grouping for g in design.groups] + [s.grouping for s in series if s.grouping]
        calls = [*filter(None, design.each_call), *(each.call for each in series)]
        times = [design.factors[at] for c in calls if c.kind != "gp" for at in c.inputs]
        labels = [factor for grouping in groupings for factor in grouping.factors]
        given = [*design.marks.values(), *design.named.values(), *labels, *times]
        given += [f for f in design.factors if names(f) & set(source.headed(design.dates))]
        self.reads = set(source.headed(design.reads))
        self.outcomes = names(design.outcome, *design.marks.values())
        self.as_category = {
            source.headed([name])[0]: is_category
            for factor in (design.outcome, *design.factors)
            for name, is_category in (factor.reads if factor else ())
        }
        lacking = lacking_rows([*filter(None, [design.outcome]), *given], source)
        if design.weights:
            lacking |= ~(design.weights.read(source) > 0)
        self.rows = np.flatnonzero(~lacking)
        self.groups = (
            names(*max(groupings, key=lambda g: len(g.levels)).factors) if groupings else ()
        )
        self.has_independent_rows = not series
        self._problem: BoundModel | None = None

    def draw(self, frame: pd.DataFrame, rng: np.random.Generator) -> None:
        """The model's parameters, given a completed table."""
        if self._problem is None:
            problem, table = pose(self._model, frame)
            assert table is not None
            self._problem, self._design = BoundModel.of(problem, ""), table.design
        problem = self._problem.model.bind(data_of(self._design, frame))
        is_smooth = not (problem.closed_form or problem.sweeps)
        engine = inference.Laplace() if is_smooth else inference.Auto()
        draws = run_engine(problem, engine, _DRAWS, rng).draws
        self._parameters = {name: values[-1:] for name, values in draws.items()}

    def log_likelihood(
        self, frame: pd.DataFrame, column: Column, rows: Array, values: Array
    ) -> Array:
        """(candidates, rows): of these rows' responses, with the column at each of the values."""
        assert self._problem is not None
        tried = frame.iloc[np.tile(rows, len(values))]
        at = self._design.observed(tried.assign(**{column.name: column.as_cells(values.ravel())}))
        found = self._problem.predictive(self._parameters, at).log_likelihood(at.response)
        return np.nan_to_num(found, nan=-1e300, neginf=-1e300).reshape(values.shape)
