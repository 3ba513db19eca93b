"""Bagging (Breiman)."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.core.arrays import Array
from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.problem import Engine, ModelProblem, Problem
from posterity.core.progress import tracked
from posterity.core.spec import whole_number
from posterity.core.threads import parallel_map
from posterity.inference.em import EM
from posterity.inference.map import MAP

_FAILED_SHARE = 0.05


@dataclass(frozen=True)
class Bootstrap(Engine):
    """Point fits to `resamples` of the rows, whose predictions are averaged.

    `engine` makes each fit: by default the model's own solver, else EM, else the mode. Default
    priors and formula state are those of the whole table. The records are `out_of_bag_error`
    and, for each row, `out_of_bag_loss`.
    """

    resamples: int = 100
    engine: Engine | None = None

    name = "bootstrap"
    approximate = True

    def __post_init__(self) -> None:
        whole_number("resamples", self.resamples, least=2, most=10_000)
        if not isinstance(self.engine, Engine | None) or isinstance(self.engine, Bootstrap):
            raise InputError(f"engine must be one such as inference.MAP(), not {self.engine!r}.")

    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior:
        if not isinstance(problem, ModelProblem):
            raise InputError("The bootstrap resamples rows, so it needs one of posterity's models.")
        model, data = problem.model, problem.data
        groups = _groups(data)

        def member(rng: np.random.Generator) -> tuple[Posterior, Array] | InputError:
            rows = _resample(data.count, groups, rng)
            try:
                fitted = self._fit(ModelProblem(model, data.of_rows(rows)), rng)
            except InputError as refusal:
                return refusal
            return fitted, np.packbits(np.bincount(rows, minlength=data.count) == 0)

        tried = list(
            tracked("Bagging", parallel_map(member, rng.spawn(self.resamples)), self.resamples)
        )
        members = [each for each in tried if not isinstance(each, InputError)]
        if not members:
            raise InputError(str(tried[0]))
        names = members[0][0].draws
        values = {name: np.concatenate([fit.draws[name] for fit, _ in members]) for name in names}
        values = dict(model.aligned(data, values))
        losses = _out_of_bag(problem, values, [left_out for _, left_out in members])
        error = np.mean(known) if len(known := losses[~np.isnan(losses)]) else math.nan
        failed = 1 - sum(fit.ok for fit, _ in members) / self.resamples
        advice = "Many resamples have no sound fit. Fit the whole table once to see why."
        return Posterior(
            self.name,
            values,
            "point",
            (Check.at_most("share of failed resamples", failed, _FAILED_SHARE, advice),),
            records={"out_of_bag_error": np.array(error), "out_of_bag_loss": losses},
        )

    def _fit(self, problem: ModelProblem, rng: np.random.Generator) -> Posterior:
        if self.engine is None and (solution := problem.model.solve(problem.data, rng)):
            return Posterior("solve", solution.parameters, "point", solution.checks)
        engine = self.engine or (EM(starts=3) if problem.em_steps(priors=True) else MAP())
        fitted = engine.run(problem, 1, rng) if engine.approximate else None
        if fitted is None or fitted.kind != "point":
            raise InputError(f"The bootstrap averages point fits, and {engine.name!r} is not one.")
        return fitted


def _groups(data: Data) -> list[Array]:
    """For the response and each categorical term, the level of each row."""
    layout = data.layout
    terms = {term for term, kind in zip(layout.terms, layout.categorical, strict=True) if kind}
    codes = [data.x[:, np.flatnonzero(np.array(layout.terms) == term)] for term in sorted(terms)]
    codes += [data.y[:, None]] if layout.classes else []
    return [np.unique(each, axis=0, return_inverse=True)[1] for each in codes]


def _resample(count: int, groups: list[Array], rng: np.random.Generator) -> Array:
    """A level that was missed gets one of its rows, in place of a row that was drawn twice."""
    rows = rng.integers(count, size=count)
    for levels in groups:
        for level in np.setdiff1d(levels, levels[rows]):
            spare = np.flatnonzero(np.bincount(rows)[rows] > 1)
            rows[rng.choice(spare)] = rng.choice(np.flatnonzero(levels == level))
    return rows


def _out_of_bag(problem: ModelProblem, values: dict[str, Array], left_out: list[Array]) -> Array:
    """Each row's loss under the average of the fits that did not see it. NaN if all did."""
    data, model = problem.data, problem.model
    counts, totals = np.zeros(data.count), None
    for member, packed in enumerate(left_out):
        rows = np.flatnonzero(np.unpackbits(packed, count=data.count))
        if not len(rows):
            continue
        one = {name: stacked[member : member + 1] for name, stacked in values.items()}
        predictive = model.predictive(data, one, data.x[rows])
        if data.layout.response is None:
            table = predictive.table(0.5)
            found = table.get("reconstruction_error", -table.get("log_density", np.array(np.nan)))
        else:
            found = predictive.expected[0]
        totals = np.zeros((data.count, *found.shape[1:])) if totals is None else totals
        totals[rows] += found
        counts[rows] += 1
    if totals is None:
        return np.full(data.count, np.nan)
    if data.layout.classes:
        return np.where(counts > 0, totals.argmax(axis=1) != data.y, np.nan)
    return np.asarray(
        totals / counts if data.layout.response is None else (totals / counts - data.y) ** 2
    )
