"""Bagging (Breiman)."""

import math
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.posterior import Posterior
from posterity.core.spec import whole_number
from posterity.core.weights import copies_of, is_survey, weights_of
from posterity.inference.em import EM
from posterity.inference.map import MAP
from posterity.numerics.arrays import Array
from posterity.numerics.threads import parallel_map
from posterity.problems.model import BoundModel
from posterity.problems.problem import Engine, Problem
from posterity.system.progress import tracked

_FAILED_SHARE = 0.05


@dataclass(frozen=True)
class Bootstrap(Engine):
    """Point fits to `resamples` of the rows, whose predictions are averaged.

    `engine` makes each fit: by default the model's own solver, else EM, else the mode. Default
    priors and formula state are those of the whole table. The records are `out_of_bag_error`
    and, for each row, `out_of_bag_loss`. The copies of a counted row are drawn one by one.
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
        problem = BoundModel.of(
            problem, "The bootstrap resamples rows, so it needs one of posterity's models."
        )
        model, data = problem.model, problem.data
        if data.layout.random:
            raise InputError(
                "The bootstrap repeats rows, which group terms and smooths would take for "
                "replicates without noise. Use method 'auto', or 'ml' for a point."
            )
        if data.layout.series:
            raise InputError(
                "The bootstrap takes rows to be independent, and their noise is correlated. Use "
                "method 'auto', or 'ml' for a point."
            )
        groups = _groups(data)

        def member(rng: np.random.Generator) -> tuple[Posterior, np.random.Generator] | InputError:
            start = deepcopy(rng)  # to draw the same rows again, which saves keeping them
            try:
                return self._fit(model.bind(_resample(data, groups, rng)[0]), rng), start
            except InputError as refusal:
                return refusal

        tried = list(
            tracked("Bagging", parallel_map(member, rng.spawn(self.resamples)), self.resamples)
        )
        members = [each for each in tried if not isinstance(each, InputError)]
        if not members:
            raise InputError(str(tried[0]))
        names = members[0][0].draws
        values = {name: np.concatenate([fit.draws[name] for fit, _ in members]) for name in names}
        values = dict(problem.aligned(values))
        losses = _out_of_bag(problem, values, (_resample(data, groups, s)[1] for _, s in members))
        known, weights = ~np.isnan(losses), weights_of(data)
        error = np.average(losses[known], weights=weights[known]) if known.any() else math.nan
        failed = 1 - sum(fit.ok for fit, _ in members) / self.resamples
        advice = "Many resamples have no sound fit. Fit the whole table once to see why."
        return Posterior(
            self.name,
            values,
            "point",
            (Check.at_most("share of failed resamples", failed, _FAILED_SHARE, advice),),
            records={"out_of_bag_error": np.array(error), "out_of_bag_loss": losses},
        )

    def _fit(self, problem: Problem, rng: np.random.Generator) -> Posterior:
        if self.engine is None and (solution := problem.solve(rng)):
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


def _resample(data: Data, groups: list[Array], rng: np.random.Generator) -> tuple[Data, Array]:
    """A resample, and the share of each row's copies that it is expected to lack."""
    if data.weights is None or is_survey(data):
        rows = _drawn_rows(data.count, groups, rng)
        return data.take(rows), 1.0 * (np.bincount(rows, minlength=data.count) == 0)
    copies = copies_of(data.weights)
    drawn = _drawn_counts(copies, groups, rng)
    rows, weights = np.flatnonzero(drawn), drawn * (data.weights / copies)
    return data.take(rows, weights[rows]), (1 - 1 / copies) ** drawn


def _drawn_counts(copies: Array, groups: list[Array], rng: np.random.Generator) -> Array:
    """How often `_drawn_rows` would draw each row of the repeated table, without that table."""
    drawn = rng.multinomial(copies.sum(), copies / copies.sum())
    for levels in groups:
        for level in np.setdiff1d(levels, levels[drawn > 0]):
            spare, own = drawn * (drawn > 1), copies * (levels == level)
            drawn += rng.multinomial(1, own / own.sum()) - rng.multinomial(1, spare / spare.sum())
    return drawn


def _drawn_rows(count: int, groups: list[Array], rng: np.random.Generator) -> Array:
    """A level that was missed gets one of its rows, in place of a row that was drawn twice."""
    rows = rng.integers(count, size=count)
    for levels in groups:
        for level in np.setdiff1d(levels, levels[rows]):
            spare = np.flatnonzero(np.bincount(rows)[rows] > 1)
            rows[rng.choice(spare)] = rng.choice(np.flatnonzero(levels == level))
    return rows


def _out_of_bag(problem: BoundModel, values: dict[str, Array], left_out: Iterable[Array]) -> Array:
    """Each row's loss under the average of the fits that did not see it. NaN if all did."""
    data = problem.data
    counts, totals = np.zeros(data.count), None
    for member, shares in enumerate(left_out):
        rows = np.flatnonzero(shares)
        if not len(rows):
            continue
        one = {name: stacked[member : member + 1] for name, stacked in values.items()}
        predictive = problem.predictive(one, data.rows.take(rows))
        if data.layout.response is None:
            table = predictive.table(0.5)
            found = table.get("reconstruction_error", -table.get("log_density", np.array(np.nan)))
        else:
            found = predictive.expected[0]
        totals = np.zeros((data.count, *found.shape[1:])) if totals is None else totals
        totals[rows] += (shares[rows] * found.T).T
        counts += shares
    if totals is None:
        return np.full(data.count, np.nan)
    if data.layout.classes:
        return np.where(counts > 0, totals.argmax(axis=1) != data.y, np.nan)
    return np.asarray(
        totals / counts if data.layout.response is None else (totals / counts - data.y) ** 2
    )
