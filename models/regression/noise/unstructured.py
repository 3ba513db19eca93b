"""`unstructured(visit | id)`: an sd for each visit, and a correlation for each pair of visits.

The shares are (1 + r)/2 for each pair's partial correlation r given the earlier visits. Under
LKJ(η) they are independent Beta variables (Lewandowski, Kurowicka and Joe). The default makes each
uniform.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError, counted
from posterity.core.layout import INTERCEPT, CallRows
from posterity.models.regression.clock import Clock
from posterity.models.regression.gaussian_term import Entries
from posterity.models.regression.noise.correlation import Conditional, Correlation, Dims
from posterity.numerics.arrays import Array
from posterity.numerics.inlining import jitable
from posterity.numerics.patterns import by_pattern
from posterity.priors import LKJ, Beta
from posterity.priors.base import ScalarPrior
from posterity.priors.joint import PairwiseLKJ

MOST_VISITS = 20


@jitable
def _pair(size: int, earlier: int, later: int) -> int:
    """The place of its share in θ."""
    return size + earlier * size - earlier * (earlier + 1) // 2 + later - earlier - 1


@jitable
def _root(theta: Array, size: int) -> Array:
    """The Cholesky factor of the visits' covariance."""
    root = np.zeros((size, size))
    for i in range(size):
        length = theta[i]
        for j in range(i):
            share = theta[_pair(size, j, i)]
            root[i, j] = length * (2 * share - 1)
            length *= 2 * math.sqrt(share * (1 - share))
        root[i, i] = length
    return root


@jitable
def _sweep(square: Array, size: int) -> float:
    """Make the lower triangle minus the inverse's, and return the log determinant."""
    total = 0.0
    for k in range(size):
        pivot = square[k, k]
        total += math.log(pivot)
        for i in range(size):
            square[size, i] = square[max(i, k), min(i, k)]
        for i in range(size):
            for j in range(i + 1):
                square[i, j] -= square[size, i] / pivot * square[size, j]
        for i in range(size):
            square[max(i, k), min(i, k)] = square[size, i] / pivot
        square[k, k] = -1 / pivot
    return total


class UnstructuredNoise(Correlation):
    """R⁻¹ has a piece for each pair of visits in each pattern of seen visits."""

    @staticmethod
    def checked(corr: object) -> object:
        if not isinstance(corr, LKJ):
            raise InputError(
                f"For unstructured(), noise_corr must be priors.LKJ(eta), not {corr!r:.80}."
            )
        return corr

    @staticmethod
    def learn(rows: CallRows) -> dict[str, Any]:
        visits, (name, is_date, levels, _) = np.unique(rows.x), rows.arguments[0]
        if not rows.codes.any():
            raise InputError(f"unstructured() needs whose visits they are: ({name} | id).")
        if not 2 <= len(visits) <= MOST_VISITS:
            raise InputError(
                f"{name} has {counted(len(visits), 'distinct value')}, and unstructured() takes 2 "
                f"to {MOST_VISITS} visits. Give each row's planned visit before the bar, and the "
                "subject after it. For many times, use ar1(t | id)."
            )
        labels = [str(levels[int(each)]) for each in visits] if levels else None
        labels = labels or Clock(0, 1, is_whole=False, is_date=is_date).labels(visits)
        return {"column": name, "visits": visits.tolist(), "labels": list(map(str, labels))}

    @cached_property
    def _size(self) -> int:
        return len(self.spec.state["visits"])

    def times(self, values: Array) -> Array:
        """A visit's position. Any other value lies between two, or half a place past an end."""
        visits = np.array(self.spec.state["visits"])
        found = np.interp(values, visits, np.arange(self._size), -0.5, self._size - 0.5)
        nearest = found.round().clip(0, self._size - 1)
        is_same = np.abs(visits[nearest.astype(int)] - values) <= 1e-6 * np.diff(visits).min()
        return np.where(is_same, nearest, found)

    def label(self, value: float) -> str:
        return str(self.spec.state["labels"][self.spec.state["visits"].index(value)])

    def description(self) -> tuple[str, ...]:
        return (f"{super().description()[0]} of up to {self._size} visits",)

    def notes(self) -> tuple[str, ...]:
        subject = self.spec.name.removesuffix(")").rpartition("| ")[2].replace("`", "")
        terms = (term for term in self.data.layout.random if term.name == subject)
        note = (
            f"{self.spec.name} already gives the visits of one {subject} any covariance, so the "
            f"data cannot tell it from the group term of {subject}. Leave that term out."
        )
        return (note,) * any(INTERCEPT in term.columns for term in terms)

    def resolved(self) -> object:
        self.refuse_repeats()
        return self.corr or PairwiseLKJ(1)

    @property
    def dims(self) -> tuple[Dims, Dims]:
        labels = tuple(self.spec.state["labels"])
        pairs = (f"{labels[j]}, {labels[i]}" for j, i in np.transpose(self._pairs))
        return {"noise_visit": labels}, {"noise_pair": tuple(pairs)}

    @property
    def rows_by_sd(self) -> dict[str, Array]:
        (keys, order), state = self.fitted, self.spec.state
        labels = enumerate(state["labels"] if self.prior else ())
        return {f"{state['column']} = {label}": order[keys.imag == at] for at, label in labels}

    @property
    def _pairs(self) -> tuple[Array, ...]:
        return np.triu_indices(self._size, 1)

    @cached_property
    def shares(self) -> Sequence[ScalarPrior]:
        others = (self._size - 2 - self._pairs[0]) * (not isinstance(self.corr, PairwiseLKJ))
        shapes = self.corr.eta + others / 2
        return [Beta(shape, shape) for shape in shapes]

    def _correlation_matrix(self, shares: Any, xp: Any) -> Any:
        places, below = np.zeros((self._size,) * 2, dtype=int), np.tri(self._size, k=-1)
        places.T[self._pairs] = np.arange(len(self.shares))
        partial = (2 * shares[..., places] - 1) * below
        logs = xp.log(4 * shares * (1 - shares))[..., places] * below / 2
        root = (partial + np.eye(self._size)) * xp.exp(xp.cumsum(logs, axis=-1) - logs)
        return root @ root.mT

    def correlations(self, shares: Any, xp: Any) -> Any:
        return self._correlation_matrix(shares, xp)[..., *self._pairs]

    def _covariance(self, theta: Any, xp: Any) -> Any:
        sds, shares = theta[..., : self._size], theta[..., self._size :]
        return self._correlation_matrix(shares, xp) * sds[..., None] * sds[..., None, :]

    def _table(self, known: Array, series: Array) -> Array:
        """(series, visits): places among the `known` keys, or −1."""
        wanted = series[:, None] + 1j * np.arange(self._size)
        places = known.searchsorted(wanted)
        return np.where(np.append(known, np.nan)[places] == wanted, places, -1)

    @cached_property
    def _fitted_table(self) -> Array:
        return self._table(self.fitted[0], np.unique(self.fitted[0].real))

    def log_density(self, pm: Any, noise: Any, theta: Any) -> Any:
        """A missed visit stands in as an independent N(0, 1) at 0, whose density is taken out."""
        import pytensor.tensor as pt

        seen = (table := self._fitted_table) >= 0
        covariance = self._covariance(theta, pt) * (seen[:, None] & seen[..., None])
        each = pm.MvNormal.dist(0, covariance + np.eye(self._size) * ~seen[:, None])
        return pm.logp(each, noise[table] * seen).sum() + (~seen).sum() * math.log(2 * math.pi) / 2

    @cached_property
    def _patterns(self) -> list[tuple[Array, Array]]:
        """Each one's visits, and its series' rows at those."""
        table = self._fitted_table
        return [(np.flatnonzero(seen), table[at][:, seen]) for seen, at in by_pattern(table >= 0)]

    @cached_property
    def pieces(self) -> Entries:
        found, count = [], 0
        for seen, rows in self._patterns:
            first, second = np.tril_indices(len(seen))
            which = np.arange(count, count := count + len(first))
            found.append(
                [rows[:, first].ravel(), rows[:, second].ravel(), np.tile(which, len(rows))]
            )
        return Entries(*map(np.concatenate, zip(*found, strict=True)))

    @cached_property
    def constants(self) -> Array:
        """The number of visits. Then each pattern's counts of series and visits, and its visits."""
        each = ([*rows.shape, *seen] for seen, rows in self._patterns)
        return np.hstack([self._size, *each]).astype(float)

    @staticmethod
    def precision(theta: Array, constants: Array, coefficients: Array) -> float:
        size, at, cell, total = int(constants[0]), 1, 0, 0.0
        root, covariance, square = (
            _root(theta, size),
            np.zeros((size, size)),
            np.empty((size + 1, size)),
        )
        for i in range(size):
            for j in range(i + 1):
                for m in range(j + 1):
                    covariance[i, j] += root[i, m] * root[j, m]
        while at < len(constants):
            width, at = int(constants[at + 1]), at + 2
            for i in range(width):
                for j in range(i + 1):
                    square[i, j] = covariance[int(constants[at + i]), int(constants[at + j])]
            total -= constants[at - 2] * _sweep(square, width)
            for i in range(width):
                for j in range(i + 1):
                    coefficients[cell], cell = -square[i, j], cell + 1
            at += width
        return float(total)

    @staticmethod
    def slopes(theta: Array, constants: Array, coefficients: Array, by: Array, out: Array) -> float:
        """n series with the precision K have the slope KGK − nK by their covariance. G is `by`."""
        size, at, cell = int(constants[0]), 1, 0
        whole, k, g = np.zeros((size, size)), np.empty((size, size)), np.empty((size, size))
        while at < len(constants):
            width, at = int(constants[at + 1]), at + 2
            for i in range(width):
                for j in range(i + 1):
                    k[i, j] = k[j, i] = coefficients[cell]
                    g[i, j] = g[j, i] = by[cell] if i == j else by[cell] / 2
                    cell += 1
            for i in range(width):
                for m in range(width):
                    left = -constants[at - 2] if i == m else 0.0
                    for j in range(width):
                        left += k[i, j] * g[m, j]
                    for j in range(width):
                        whole[int(constants[at + i]), int(constants[at + j])] += left * k[m, j]
            at += width
        root = _root(theta, size)
        for i in range(size):
            later, squares = 0.0, 0.0  # of the row's later cells, times their slopes and themselves
            for j in range(i, -1, -1):
                slope = 0.0
                for m in range(j, size):
                    slope += 2 * whole[i, m] * root[m, j]
                squares += root[i, j] ** 2
                if j < i:
                    share = theta[_pair(size, j, i)]
                    shrinking = (1 - 2 * share) / (2 * share * (1 - share))
                    out[_pair(size, j, i)] = 2 * slope * math.sqrt(squares) + shrinking * later
                later += slope * root[i, j]
            out[i] = later / theta[i]
        return 0.0

    def start(self, residuals: Array) -> tuple[Array, Array]:
        seen = (table := self._fitted_table) >= 0
        squares, counts = (own := residuals[table] * seen).T @ own, seen.T @ (1.0 * seen)
        squares += np.eye(self._size) * np.mean(residuals**2)  # as if from one more series
        sds = np.sqrt(np.diag(squares) / (np.diag(counts) + 1))
        root = np.linalg.cholesky(squares)
        lengths = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1))[:, ::-1]
        shares = (1 + root.T[self._pairs] / lengths.T[self._pairs]) / 2
        widths = sds / (2 * np.diag(counts) + 1) ** 0.5
        by_share = 2 * shares * (1 - shares) / (counts[self._pairs] + 1) ** 0.5
        return np.append(sds, shares), np.append(widths, by_share)

    def conditionals(
        self, thetas: Array, known: Array, asked: Array, *, later: bool
    ) -> Iterator[Conditional]:
        """A visit that was not fitted has no correlations. Its sd lies between its neighbours'."""
        covariance, every = self._covariance(thetas, np), np.arange(self._size)
        is_odd, table = asked.imag % 1 != 0, self._table(known, asked.real)
        with_odd = known.real[known.imag % 1 != 0]
        if np.isin(asked.real[is_odd], known.real).any() or np.isin(asked.real, with_odd).any():
            raise InputError(
                f"{self.spec.name} has correlations only between the fitted visits, which are "
                f"{', '.join(self.spec.state['labels'])}. Ask for those, or use ar1() for any time."
            )
        if len(at := np.flatnonzero(is_odd)):
            shares = np.maximum(1 - np.abs(asked.imag[at].clip(0, every[-1]) - every[:, None]), 0)
            variance = (thetas[:, : self._size] @ shares) ** 2
            yield Conditional(at, table[at, :0].T, np.empty((0, 1, 1)), variance)
        visits, rest = asked.imag[~is_odd].astype(int), np.flatnonzero(~is_odd)
        used = (table[rest] >= 0) & (later | (every < visits[:, None])) | (every == visits[:, None])
        for marks, own in by_pattern(used):
            seen = np.flatnonzero(marks)
            inverse = np.linalg.inv(covariance[:, seen[:, None], seen])
            for visit in np.unique(visits[own]):
                at, row = rest[own[visits[own] == visit]], inverse[:, seen.searchsorted(visit)].T
                others, variance = seen != visit, 1 / row[seen == visit].T
                weights = -row[others, :, None] * variance
                yield Conditional(at, table[at][:, seen[others]].T, weights, variance)

    def rounds(self, keys: Array) -> Array:
        return np.asarray(np.arange(len(keys)) - keys.real.searchsorted(keys.real))
