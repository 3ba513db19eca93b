"""`(1 + x | g)`: each level's effects are N(0, ΛΛᵀ), with Λ made from sds and correlations.

θ follows Λ row by row: a column's sd, then (1 + r)/2 for its partial correlation r with each
earlier column of its set. Under LKJ(η) those are independent Beta variables (Lewandowski,
Kurowicka and Joe).
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT, RandomTerm
from posterity.core.rows import RandomRows
from posterity.models.common.orthogonal import Orthogonal, robust_spreads
from posterity.models.regression.gaussian_term import (
    SD_WIDTH,
    Default,
    Design,
    Entries,
    GaussianTerm,
    Hyperparameter,
    OnColumns,
    Theta,
)
from posterity.models.regression.term_kinds import term_class
from posterity.models.regression.term_settings import given
from posterity.numerics.arrays import Array, Sparse
from posterity.numerics.inlining import jitable
from posterity.numerics.roots import cholesky_from_root
from posterity.priors import LKJ, Beta, Exponential
from posterity.priors.arguments import frozen
from posterity.priors.base import Support
from posterity.priors.joint import CentredLKJ

_FARTHEST_ORIGIN = 10_000
_LKJ_ETA = 1


class _AtAverage(NamedTuple):
    prior: object

    def __str__(self) -> str:
        return f"{self.prior} at average predictors"


@jitable
def _fill_root(theta: Any, at: int, width: int, cells: Any, first: int) -> None:
    """The Λ of one set, by rows. θ may hold numbers, draws or PyMC's expressions."""
    for i in range(width):
        length = theta[at]
        for j in range(i):
            share = theta[at + 1 + j]
            cells[first + i * width + j] = length * (2 * share - 1)
            length = length * 2 * (share * (1 - share)) ** 0.5
        cells[first + i * width + i] = length
        at += i + 1


class Group(OnColumns):
    """A default prior is on the effects at average predictors, which `combinations` gives."""

    interpolates = True

    @classmethod
    def of(cls, spec: RandomTerm, place: int, settings: Mapping[str, Any]) -> GaussianTerm:
        is_related = cls(spec, place, settings).grouping in (settings["group_cov"] or ())
        return (term_class("related") if is_related else cls)(spec, place, settings)

    @property
    def grouping(self) -> str:
        return self.spec.name.removeprefix(f"{self.spec.parameter}: ")

    @property
    def level_sd(self) -> float:
        """Of a typical level's effects, in units of Λ."""
        return 1.0

    @cached_property
    def _sets(self) -> list[range]:
        """Of correlated columns."""
        keys = self.spec.sets
        return [range(at := keys.index(key), at + keys.count(key)) for key in dict.fromkeys(keys)]

    @cached_property
    def _cells(self) -> list[tuple[int, int]]:
        """For each element of θ, its row and column in Λ."""
        return [(i, j) for own in self._sets for i in own for j in (i, *range(own.start, i))]

    @property
    def constants(self) -> Sequence[float]:
        """A factor and an addend for log|Q|, then the sets' widths."""
        return 1, 0, *map(len, self._sets)

    @property
    def entries(self) -> Entries:
        """Each set's coefficients are a square, by rows."""
        square = np.array([(i, j) for own in self._sets for i in own for j in own]).T
        which = np.flatnonzero(square[0] >= square[1])
        return Entries(square[0, which], square[1, which], which)

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        """Each square goes from Λ to Λ⁻¹ to Λ⁻ᵀΛ⁻¹, in place."""
        at, first, total, c = 0, 0, 0.0, coefficients
        for k in range(2, len(constants)):
            w = int(constants[k])
            _fill_root(theta, at, w, c, first)
            for i in range(w):
                row = first + i * w
                total -= 2 * math.log(c[row + i])
                c[row + i] = 1 / c[row + i]
                for j in range(i):
                    cell = 0.0
                    for m in range(j, i):
                        cell -= c[row + m] * c[first + m * w + j]
                    c[row + j] = cell * c[row + i]
            for i in range(w):
                for j in range(i + 1):
                    cell = 0.0
                    for m in range(i, w):
                        cell += c[first + m * w + i] * c[first + m * w + j]
                    c[first + i * w + j] = cell
            at, first = at + w * (w + 1) // 2, first + w * w
        return float(constants[0] * total + constants[1])

    def _triangle(self, theta: Theta) -> list[list[Any]]:
        """Λ for the engines' effects, as nested lists."""
        found: list[list[Any]] = [[0.0] * self.shape[1] for _ in self.labels]
        for own in self._sets:
            cells = [0.0] * len(own) ** 2
            _fill_root(theta, self._cells.index((own.start, own.start)), len(own), cells, 0)
            for k, i in enumerate(own):
                found[i][own.start : own.stop] = cells[k * len(own) : (k + 1) * len(own)]
        return found

    def _root(self, theta: Theta) -> list[list[Any]]:
        """The same for the reported effects."""
        triangle = self._triangle(theta)
        if self.combinations is None:
            return triangle
        columns = list(zip(*triangle, strict=True))
        return [[_dot(row, each) for each in columns] for row in self.uncentring]

    def root(self, theta: Theta, draws: int) -> Array:
        cells = [[np.broadcast_to(cell, draws) for cell in row] for row in self._root(theta)]
        return np.asarray(self.level_sd * np.moveaxis(np.array(cells), 2, 0))

    def given_the_rest(self, effects: Array, theta: Theta, places: Array) -> tuple[Array, Array]:
        root = self.root(theta, len(effects))
        return effects.reshape(len(effects), -1)[:, places], (root @ root.mT)[:, None]

    def reported(self, theta: Theta) -> Theta:
        """The sds and correlations. An sd of 0, as a point estimate may have, gives one of 0."""
        root = self._root(theta)
        sds = [_dot(row, row) ** 0.5 for row in root]
        return [
            sds[i] if i == j else _dot(root[i], root[j]) / (sds[i] * sds[j] + 1e-300)
            for i, j in self._cells
        ]

    def triangle_in_pymc(self, pm: Any, theta: Theta) -> Any:
        return pm.math.stack([pm.math.stack(row) for row in self._triangle(theta)]).astype(float)

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        if len(self._sets) == self.shape[1]:
            return pm.Normal(name, 0.0, pm.math.stack(theta), dims=dims)
        root, zeros = self.triangle_in_pymc(pm, theta), np.zeros(self.shape[1])
        if (there := self.combinations) is None:
            return pm.MvNormal(name, zeros, chol=root, dims=dims)
        back = self.uncentring
        # At the origin, the covariance may be too nearly singular to factor.
        return pm.CustomDist(
            name,
            root,
            dist=lambda root, size: pm.MvNormal.dist(zeros, chol=root, size=size) @ back.T,
            logp=lambda value, root: pm.logp(pm.MvNormal.dist(zeros, chol=root), value @ there.T),
            support_point=lambda own, *_: pm.math.zeros_like(own),
            signature="(k,k)->(k)",
            dims=dims,
        )

    def keys(self, column: int) -> tuple[str, str]:
        """Those of `group_sd` that can set a column's sd."""
        return f"{self.labels[column]} | {self.spec.name}", self.spec.name

    def defaults(self, data: Data, unit: float) -> Iterator[Default]:
        """They are set at average predictors, unless the user's own are about the origin."""
        name, design = self.spec.name, Orthogonal.of_group(data, self.place)
        sizes = data.rows.total(np.abs(data.rows.random[self.place].z @ design.inverse))
        widths = 1 / robust_spreads((design.rows**2).sum(axis=0), sizes, design.spreads)
        moved = {i for margin in self.spec.margins for i in margin.lower}
        lkj = given(self.settings["group_corr"], (name,))
        stated = lkj or any(given(self.settings["group_sd"], self.keys(i)) for i in moved)
        correlation: LKJ = CentredLKJ(_LKJ_ETA, frozen(design.combinations))
        if not moved or (stated and not isinstance(lkj, CentredLKJ)):
            at_origin = np.linalg.norm(design.inverse * widths, axis=1)
            if (at_origin > _FARTHEST_ORIGIN * widths).any():
                raise InputError(
                    f"The slopes of {name} have their data over {_FARTHEST_ORIGIN:,} sds from 0, "
                    "where the given priors put the intercepts, so rounding would hide them. Write "
                    "center(x) for each slope x, or leave out group_sd= and group_corr=."
                )
            widths, correlation = at_origin, LKJ(_LKJ_ETA)
        for i, width in enumerate(unit * widths / self.level_sd):
            yield Default("group_sd", self.keys(i), Exponential(1 / (SD_WIDTH * width)))
        if len(self._sets) < self.shape[1]:
            yield Default("group_corr", (name,), correlation)

    @cached_property
    def combinations(self) -> Array | None:
        lkj = given(self.settings["group_corr"], (self.spec.name,))
        return np.array(lkj.combinations) if isinstance(lkj, CentredLKJ) else None

    @cached_property
    def uncentring(self) -> Array:
        return (
            np.eye(self.shape[1]) if self.combinations is None else np.linalg.inv(self.combinations)
        )

    @cached_property
    def to_reported(self) -> Sparse | None:
        if self.combinations is None:
            return None
        return sparse.kron(sparse.eye_array(self.shape[0]), self.uncentring, format="csr")

    def located(self, rows: RandomRows, *, reported: bool = False) -> Design:
        is_moved = self.combinations is not None and not reported
        return super().located(replace(rows, z=rows.z @ self.uncentring) if is_moved else rows)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        return [self._sd(i) if i == j else self._partial(i, j) for i, j in self._cells]

    def _sd(self, i: int) -> Hyperparameter:
        label, lkjs = self.keys(i)[0], self.settings["group_corr"] or {}
        setting = self.settings["group_sd"][label]
        is_moved = self.combinations is not None and np.count_nonzero(self.combinations[i]) > 1
        any_centred = any(isinstance(lkj, CentredLKJ) for lkj in lkjs.values())
        return Hyperparameter(
            "centred_group_sd" if any_centred else "group_sd",
            label,
            setting,
            dim="group_term",
            rank=self.spec.sets[i][:1],
            reported_as="group_sd" if any_centred else None,
            shown=(f"group_sd[{label}]", _AtAverage(setting) if is_moved else setting),
        )

    def _partial(self, i: int, j: int) -> Hyperparameter:
        name, keys = self.spec.name, self.spec.sets
        lkj = self.settings["group_corr"][name]
        shape = lkj.eta + (keys[j + 1 :].count(keys[j]) - 1) / 2
        return Hyperparameter(
            "group_corr_partial",
            f"{self.labels[j]}, {self.keys(i)[0]}",
            Beta(shape, shape),
            Support.UNIT,
            "group_pair",
            (keys[i][0], self.place, j, i),
            "group_corr",
            (f"group_corr[{name}]", lkj),
        )

    def sizes(self, data: Data) -> Sequence[float]:
        statistics = data.random_statistics[self.place]
        rows = statistics.stand_in_rows[:, : self.shape[1]]
        lengths = np.linalg.norm(rows, axis=0)
        if INTERCEPT in self.labels:  # a slope varies about its mean
            lengths = np.where(rows[1:].any(axis=0), np.linalg.norm(rows[1:], axis=0), lengths)
        return [self.level_sd * lengths[i] / statistics.count**0.5 or 1.0 for i, _ in self._cells]

    def from_search(self, theta: Array, data: Data, margin: float) -> Array:
        """An intercept is sought at its slopes' means, where it is hardly correlated with them."""
        root, statistics = np.array(self._triangle(theta)), data.random_statistics[self.place]
        pairs = zip(self._cells, self.hyperparameters, strict=True)
        known = {i for (i, _), each in pairs if isinstance(each.setting, float)}
        for own in self._sets:
            is_free = self.combinations is None and not known & set(own)
            if self.labels[own.start] == INTERCEPT and is_free:
                root[own.start] -= statistics.mean[own[1:]] @ root[own[1:]]
        root = cholesky_from_root(
            np.hstack([root, np.diag(np.linalg.norm(root, axis=1) * margin**0.5)])
        )
        lengths = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1))[:, ::-1]
        shares = (1 + root / np.where(lengths, lengths, 1)) / 2
        return np.array([lengths[i, 0] if i == j else shares[i, j] for i, j in self._cells])


def _dot(first: Any, second: Any) -> Any:
    return sum(a * b for a, b in zip(first, second, strict=True))
