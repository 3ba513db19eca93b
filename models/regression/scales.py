"""The sds and correlations of the random terms, and the covariance roots Λ that they make.

A correlation matrix is built from its partial correlations. Under LKJ(η) those are independent,
and each is a Beta variable stretched to (−1, 1) (Lewandowski, Kurowicka and Joe).
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import INTERCEPT, RandomTerm
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.regression.random_priors import RandomPriors, Sd, sd_label
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Beta
from posterity.priors.base import ScalarPrior, Support

PARTIAL = "group_corr_partial"
"""(1 + partial correlation)/2, for each row of `group_corr`."""
DIMS = {"group_sd": "group_term", PARTIAL: "group_pair", "smooth_sd": "smooth"}
_PARAMETER_SIZE = 0.5  # of a term in a parameter's formula, on the log scale


class Entry(NamedTuple):
    """One sd, on the diagonal of its term's Λ, or one partial correlation below it."""

    variable: str
    label: str
    setting: Sd
    term: int
    row: int
    column: int


@dataclass(frozen=True, eq=False)
class Scales:
    terms: tuple[RandomTerm, ...]
    priors: RandomPriors

    @cached_property
    def entries(self) -> list[Entry]:
        """In the formula's order, for one variable after another."""
        found = []
        for t, term in enumerate(self.terms):
            if term.is_smooth:
                sd = _looked_up(self.priors.smooth_sd, term.name)
                found.append(((2, t), Entry("smooth_sd", term.name, sd, t, 0, 0)))
                continue
            for i, key in enumerate(term.sets):
                sd = _looked_up(self.priors.group_sd, label := sd_label(term, i))
                found.append(((0, key[0]), Entry("group_sd", label, sd, t, i, i)))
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
            found.append(Variable(name, dims, reported=name != PARTIAL))
            found += [Variable("group_corr", dims)] * (name == PARTIAL)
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
                found[f"{entry.variable}[{entry.label}]"] = entry.setting
        return found

    def start(self, data: Data, size: float) -> tuple[Array, Array]:
        """A guess at the inferred entries, where each column moves η by `size`, and their axes."""
        values, widths = [], []
        for entry in self.inferred:
            term, statistics = self.terms[entry.term], data.random_statistics[entry.term]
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
        return [1 if term.is_smooth else len(term.columns) for term in self.terms]

    def _values(self, free: Mapping[str, Any]) -> dict[tuple[int, int, int], Any]:
        found = {entry[3:]: entry.setting for entry in self.entries}
        for name, entries in self._by_variable.items():
            found |= {entry[3:]: free[name][..., at] for at, entry in enumerate(entries)}
        return found

    def cells(self, free: Mapping[str, Any], sds: bool = True) -> list[list[list[Any]]]:
        """Each term's Λ as nested lists, from NumPy's draws or from PyMC's variables.

        Without `sds`, the root of its correlation matrix.
        """
        values, roots = self._values(free), []
        for t, width in enumerate(self.widths()):
            root: list[list[Any]] = [[0.0] * width for _ in range(width)]
            for i in range(width):
                length = values[t, i, i] if sds else 1.0
                for j in range(i):
                    if (share := values.get((t, i, j))) is not None:
                        root[i][j] = length * (2 * share - 1)
                        length = length * 2 * (share * (1 - share)) ** 0.5
                root[i][i] = length
            roots.append(root)
        return roots

    def roots(self, free: Parameters, count: int) -> list[Array]:
        """For each term, (count, K, K)."""
        found = [np.empty((count, width, width)) for width in self.widths()]
        for root, cells in zip(found, self.cells(free), strict=True):
            for i, j in np.ndindex(root.shape[1:]):
                root[:, i, j] = cells[i][j]
        return found

    def correlations(self, free: Mapping[str, Any]) -> list[Any]:
        """One for each row of `group_corr`."""
        roots = self.cells(free, sds=False)
        return [
            _dot(roots[entry.term][entry.row], roots[entry.term][entry.column])
            for entry in self._by_variable.get(PARTIAL, ())
        ]

    def derive(self, free: Parameters) -> Parameters:
        return {"group_corr": np.stack(self.correlations(free), -1)} if PARTIAL in free else {}


def _looked_up(resolved: object, key: str) -> Any:
    assert isinstance(resolved, Mapping), "the model is not resolved"
    return resolved[key]


def _dot(first: Sequence[Any], second: Sequence[Any]) -> Any:
    return sum(a * b for a, b in zip(first, second, strict=True))
