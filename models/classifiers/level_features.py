"""Categorical columns, each with its own level probabilities within each class."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.models.classifiers.features import Features
from posterity.models.classifiers.marginals import BetaMarginal, Marginal
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import Dirichlet


def categories(layout: Layout) -> list[list[int]]:
    """The indicator columns of each categorical term. Terms with one level are left out."""
    by_term: dict[str, list[int]] = {}
    for column in np.flatnonzero(layout.categorical):
        by_term.setdefault(layout.terms[column], []).append(int(column))
    return [columns for columns in by_term.values() if len(columns) > 1]


def level_names(layout: Layout) -> tuple[str, ...]:
    return tuple(layout.columns[i] for columns in categories(layout) for i in columns)


def level_variables(layout: Layout) -> tuple[Variable, ...]:
    classes = {"class": layout.classes}
    free = [
        Variable(f"levels_{n}", {**classes, f"level_{n}": names}, reported=False)
        for n, names in enumerate(tuple(layout.columns[i] for i in c) for c in categories(layout))
    ]
    return Variable("levels", {**classes, "level": level_names(layout)}), *free


def dirichlet_log_evidence(prior: Array, posterior: Array) -> float:
    """The log probability of the outcomes that took `prior` to `posterior`."""

    def log_beta(values: Array) -> Array:
        return np.asarray(special.gammaln(values).sum(-1) - special.gammaln(values.sum(-1)))

    return float((log_beta(posterior) - log_beta(prior)).sum())


@struct
class ClassLevels(Features):
    prior: Dirichlet
    data: Data

    @cached_property
    def _categories(self) -> list[list[int]]:
        return categories(self.data.layout)

    @cached_property
    def _priors(self) -> list[Array]:
        ends = np.cumsum([len(columns) for columns in self._categories])
        return np.split(self.prior.concentrations(level_names(self.data.layout)), ends[:-1])

    @cached_property
    def _counts(self) -> list[Array]:
        """(K, levels) for each category."""
        totals = np.round([part.count * part.mean for part in self.data.class_statistics])
        return [np.abs(totals[:, columns]) for columns in self._categories]

    @cached_property
    def _posteriors(self) -> list[Array]:
        return [prior + counts for prior, counts in zip(self._priors, self._counts, strict=True)]

    def pymc(self, x: Array, labels: Any) -> None:
        import pymc as pm

        each = []
        for n, (columns, prior) in enumerate(zip(self._categories, self._priors, strict=True)):
            each.append(pm.Dirichlet(f"levels_{n}", prior, dims=("class", f"level_{n}")))
            pm.Categorical(f"x_{n}", each[-1][labels], observed=x[:, columns].argmax(1), dims="row")
        pm.Deterministic("levels", pm.math.concatenate(each, axis=1), dims=("class", "level"))

    def log_density(self, parameters: Parameters, x: Array) -> Array:
        with np.errstate(divide="ignore"):  # the empirical share of a level may be zero
            logs = np.log(parameters["levels"]).swapaxes(0, 1)
        logs = np.pad(logs, [(0, 0), (0, 0), (0, 1)])  # a missing cell adds the last, which is 0
        total, start = np.zeros((*logs.shape[:2], len(x))), 0
        for columns in self._categories:
            places = np.where(np.isnan(x[:, columns[0]]), -1, start + x[:, columns].argmax(axis=1))
            total += logs.take(places, axis=2)
            start += len(columns)
        return total

    def log_predictive(self, x: Array) -> Array:
        return np.asarray(self.log_density(_shares(self._posteriors), x)[:, 0].T)

    @property
    def log_evidence(self) -> float:
        return sum(map(dirichlet_log_evidence, self._priors, self._posteriors))

    @property
    def marginals(self) -> list[Marginal]:
        totals = [np.broadcast_to(p.sum(axis=1, keepdims=True), p.shape) for p in self._posteriors]
        return [BetaMarginal(np.hstack(self._posteriors), np.hstack(totals))]

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        return _named(
            [np.stack([rng.dirichlet(row, count) for row in p], 1) for p in self._posteriors]
        )

    def empirical(self) -> Parameters:
        return _shares(self._counts)


def _shares(counts: list[Array]) -> Parameters:
    return _named([(each / each.sum(axis=1, keepdims=True))[None] for each in counts])


def _named(shares: list[Array]) -> Parameters:
    free = {f"levels_{n}": values for n, values in enumerate(shares)}
    return {"levels": np.concatenate(shares, axis=-1), **free}
