"""The sds and correlations of the random terms, and the covariance roots Λ that they make.

A correlation matrix is built from its partial correlations. Under LKJ(η) those are independent,
and each is a Beta variable stretched to (−1, 1) (Lewandowski, Kurowicka and Joe).
"""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import INTERCEPT, RandomTerm
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.regression.random_priors import RandomPriors, Sd, by_level, sd_label
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Beta
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.joint import CentredLKJ

type _Cells = list[list[Any]]

PARTIAL = "group_corr_partial"
"""(1 + partial correlation)/2, for each row of `group_corr`."""
CENTRED = "centred_group_sd"
"""In place of `group_sd` among the free variables, if a group's prior is at average predictors."""
DIMS = {
    "group_sd": "group_term",
    CENTRED: "group_term",
    "group_corr": "group_pair",
    PARTIAL: "group_pair",
    "smooth_sd": "smooth",
}
_DERIVED = {CENTRED: "group_sd", PARTIAL: "group_corr"}
_PARAMETER_SIZE = 0.5  # of a term in a parameter's formula, on the log scale


class Entry(NamedTuple):
    """One sd, on the diagonal of its piece's Λ, or one partial correlation below it."""

    variable: str
    label: str
    setting: Sd
    term: int
    row: int
    column: int

    @property
    def is_group_sd(self) -> bool:
        return self.variable in ("group_sd", CENTRED)


class _AtAverage(NamedTuple):
    prior: Sd

    def __str__(self) -> str:
        return f"{self.prior} at average predictors"


@dataclass(frozen=True, eq=False)
class Scales:
    terms: tuple[RandomTerm, ...]
    priors: RandomPriors

    @cached_property
    def _split(self) -> list[list[RandomTerm]]:
        shared = self.priors.smooth_sd if isinstance(self.priors.smooth_sd, Mapping) else {}
        return [by_level(t) if t.is_smooth and t.name not in shared else [t] for t in self.terms]

    @cached_property
    def pieces(self) -> tuple[RandomTerm, ...]:
        """The terms, cut where a smooth's levels have sds of their own. Each has one Λ."""
        return tuple(itertools.chain(*self._split))

    @cached_property
    def owners(self) -> list[int]:
        """For each piece, the position of its term."""
        return [t for t, own in enumerate(self._split) for _ in own]

    @cached_property
    def combinations(self) -> dict[int, Array]:
        """For the groups that are centred: the map from their effects to the engines'."""
        given = self.priors.group_corr if isinstance(self.priors.group_corr, Mapping) else {}
        each = enumerate(given.get(term.name) for term in self.terms)
        return {t: np.array(own.combinations) for t, own in each if isinstance(own, CentredLKJ)}

    @cached_property
    def inverses(self) -> dict[int, Array]:
        return {t: np.linalg.inv(own) for t, own in self.combinations.items()}

    def centred(self, data: Data) -> Data:
        """With the columns that the engines' effects multiply."""
        if not (self.inverses and data.has_rows):
            return data
        random = list(data.rows.random)
        for t, inverse in self.inverses.items():
            random[t] = replace(random[t], z=random[t].z @ inverse)
        rows = replace(data.rows, random=tuple(random))
        return Data(data.layout, data.count, {"all": data.statistics}, rows=rows)

    @cached_property
    def entries(self) -> list[Entry]:
        """In the formula's order, for one variable after another."""
        found, sds = [], CENTRED if self.combinations else "group_sd"
        for t, term in enumerate(self.pieces):
            if term.is_smooth:
                sd = _looked_up(self.priors.smooth_sd, term.name)
                found.append(((2, t), Entry("smooth_sd", term.name, sd, t, 0, 0)))
                continue
            for i, key in enumerate(term.sets):
                sd = _looked_up(self.priors.group_sd, label := sd_label(term, i))
                found.append(((0, key[0]), Entry(sds, label, sd, t, i, i)))
            for j, i in itertools.combinations(range(len(term.sets)), 2):
                if (key := term.sets[i]) == term.sets[j]:
                    later = term.sets[j + 1 :].count(key)
                    shape = _looked_up(self.priors.group_corr, term.name).eta + (later - 1) / 2
                    label = f"{term.columns[j]}, {sd_label(term, i)}"
                    found.append(((1, key[0]), Entry(PARTIAL, label, Beta(shape, shape), t, i, j)))
        return [entry for _, entry in sorted(found, key=lambda pair: pair[0])]

    @cached_property
    def inferred(self) -> list[Entry]:
        """In the order of `blocks`."""
        return [entry for entry in self.entries if isinstance(entry.setting, ScalarPrior)]

    @cached_property
    def _by_variable(self) -> dict[str, list[Entry]]:
        groups = itertools.groupby(self.inferred, lambda entry: entry.variable)
        return {name: list(entries) for name, entries in groups}

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(
            Block(name, [e.setting for e in own], (len(own),), Support.POSITIVE)  # type: ignore[misc]
            for name, own in self._by_variable.items()
        )

    @property
    def variables(self) -> tuple[Variable, ...]:
        found = []
        for name, entries in self._by_variable.items():
            dims = {DIMS[name]: tuple(entry.label for entry in entries)}
            found.append(Variable(name, dims, reported=name not in _DERIVED))
            found += [Variable(_DERIVED[name], dims)] if name in _DERIVED else []
        return tuple(found)

    @property
    def shown(self) -> dict[str, object]:
        """Each prior or known value, as the printed fit lists it."""
        found: dict[str, object] = {}
        for entry in self.entries:
            if entry.variable == PARTIAL:
                name = self.terms[entry.term].name
                found[f"group_corr[{name}]"] = _looked_up(self.priors.group_corr, name)
            else:
                row = self.combinations.get(entry.term, np.zeros((entry.row + 1, 0)))[entry.row]
                shown = _AtAverage(entry.setting) if np.count_nonzero(row) > 1 else entry.setting
                found[f"{_DERIVED.get(entry.variable, entry.variable)}[{entry.label}]"] = shown
        return found

    def start(self, data: Data, size: float) -> tuple[Array, Array]:
        """A guess at the inferred entries, where each column moves η by `size`, and their axes."""
        values, widths = [], []
        for entry in self.inferred:
            term = self.pieces[entry.term]
            statistics = data.random_statistics[self.owners[entry.term]]
            rows = statistics.stand_in_rows[:, : len(term.columns)]
            varied = rows[1:] if INTERCEPT in term.columns and rows[1:, entry.row].any() else rows
            length = np.linalg.norm(rows if term.is_smooth else varied[:, entry.row])
            sd = (_PARAMETER_SIZE if term.parameter else size) * (
                statistics.count**0.5 / length if length else 1
            )
            assert isinstance(entry.setting, ScalarPrior)
            typical, width = entry.setting.typical
            values.append(0.5 if entry.variable == PARTIAL else min(sd, typical + 2 * width))
            count = min(term.shape[0] * (term.shape[1] if term.is_smooth else 1), statistics.count)
            widths.append(values[-1] / (count + 1) ** 0.5)
        return np.array(values), np.diag(widths)

    def widths(self) -> list[int]:
        """Of each term's Λ. A smooth's coefficients count as so many levels of one column."""
        return [1 if term.is_smooth else len(term.columns) for term in self.pieces]

    def _values(self, free: Mapping[str, Any]) -> dict[tuple[int, int, int], Any]:
        found = {entry[3:]: entry.setting for entry in self.entries}
        for name, entries in self._by_variable.items():
            found |= {entry[3:]: free[name][..., at] for at, entry in enumerate(entries)}
        return found

    def cells(self, free: Mapping[str, Any]) -> list[_Cells]:
        """Each term's triangular Λ as nested lists, from NumPy's draws or from PyMC's variables."""
        values, roots = self._values(free), []
        for t, width in enumerate(self.widths()):
            root: _Cells = [[0.0] * width for _ in range(width)]
            for i in range(width):
                length = values[t, i, i]
                for j in range(i):
                    if (share := values.get((t, i, j))) is not None:
                        root[i][j] = length * (2 * share - 1)
                        length = length * 2 * (share * (1 - share)) ** 0.5
                root[i][i] = length
            roots.append(root)
        return roots

    def triangles(self, free: Parameters, count: int) -> list[Array]:
        """For each term, (count, K, K): the Cholesky factor for the engines' effects."""
        found = [np.empty((count, width, width)) for width in self.widths()]
        for root, cells in zip(found, self.cells(free), strict=True):
            for i, j in np.ndindex(root.shape[1:]):
                root[:, i, j] = cells[i][j]
        return found

    def roots(self, free: Parameters, count: int) -> list[Array]:
        """The same for the reported effects. A centred group's is not triangular."""
        each = enumerate(self.triangles(free, count))
        return [self.inverses[t] @ root if t in self.inverses else root for t, root in each]

    def derive(self, free: Mapping[str, Any], stack: Callable[..., Any] = np.stack) -> Parameters:
        """The reported sds and correlations, where they are not free variables."""
        roots = self.cells(free)
        for t, inverse in self.inverses.items():
            roots[t] = [
                [_dot(row, column) for column in zip(*roots[t], strict=True)] for row in inverse
            ]

        def reported(entry: Entry) -> Any:
            first, second = roots[entry.term][entry.row], roots[entry.term][entry.column]
            sds = _dot(first, first) ** 0.5, _dot(second, second) ** 0.5
            # An sd of 0, which only a point estimate has, gives a correlation of 0.
            return sds[0] if entry.is_group_sd else _dot(first, second) / (sds[0] * sds[1] + 1e-300)

        return {
            _DERIVED[name]: stack(list(map(reported, entries)), -1)
            for name, entries in self._by_variable.items()
            if name in _DERIVED
        }


def _looked_up(resolved: object, key: str) -> Any:
    assert isinstance(resolved, Mapping), "the model is not resolved"
    return resolved[key]


def _dot(first: Iterable[Any], second: Iterable[Any]) -> Any:
    return sum(a * b for a, b in zip(first, second, strict=True))
