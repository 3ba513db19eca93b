"""Chained equations: each column's gaps are drawn in turn, given all the other columns."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from posterity.imputation import regressions
from posterity.imputation.columns import Column
from posterity.imputation.regressions import Predictors
from posterity.numerics.arrays import Array
from posterity.numerics.threads import checkpoint

type Likelihood = Callable[[Column, Array, Array], Array]
"""From a column, some rows, and (candidates, rows) values of it, to the responses' log density."""

_SWEEPS, _CANDIDATES, _SETTLING = 5, 30, 8
_SLIGHT_MISFIT, _LEAST_SHARE, _BY_CHANCE = 6, 0.1, 12
_LEAST_KEPT, _MOST_KEPT = 30, 150
_KINDS: dict[str, Any] = {
    "number": regressions.Numbers,
    "ordered": regressions.Ordered,
    "unordered": regressions.Unordered,
}


class Chain:
    """A column has a value for each unit: a row, or a group if it is constant within them.

    It may have several regressions, told apart by their `role`, and each keeps its own state.
    """

    def __init__(
        self, columns: list[Column], groups: Array | None, rng: np.random.Generator
    ) -> None:
        self._groups, self._rng, self._equations = groups, rng, dict[object, _Equation]()
        self._seen, self._of_groups = {c: c.values for c in columns}, set[Column]()
        rows = len(columns[0].values)
        if groups is not None:
            sizes = np.bincount(groups)
            self._average = regressions.membership(groups, len(sizes)) / sizes[:, None]
            for column in columns:
                one = np.full(len(sizes), np.nan)
                one[groups[~column.gaps]] = column.values[~column.gaps]
                if (column.gaps | (one[groups] == column.values)).all():
                    self._seen[column] = one
                    self._of_groups.add(column)
        self._values = {c: np.nan_to_num(seen, nan=c.levels[0]) for c, seen in self._seen.items()}
        widths = [c.features(c.levels[:1]).shape[1] for c in columns]
        places = np.split(np.arange(sum(widths)), np.cumsum(widths))
        self._places = dict(zip(columns, places, strict=False))
        self._x = np.zeros((rows, sum(widths)), order="F")
        for column in columns:
            seen = column.features(column.values[~column.gaps])
            self._x[np.ix_(~column.gaps, self._places[column])] = seen - seen.mean(axis=0)
        # Where the other columns foretell the gaps, the seen range need not be the whole range.
        errors = np.linalg.norm(self._x, axis=0)
        self._selected = {
            c for c in columns if (abs(c.gaps @ self._x) > 3.5 * c.gaps.std() * errors).any()
        }
        for column in columns:
            self._x[:, self._places[column]] = column.features(self.values(column))
        gappy = [c for c in columns if np.isnan(self._seen[c]).any() and len(c.levels) > 1]
        self.outcomes: dict[Column, Column] = {}
        self.gappy = sorted(gappy, key=lambda column: column.gaps.sum())

    def values(self, column: Column) -> Array:
        """In each row."""
        return np.asarray(self._values[column][self._units(column)])

    def _units(self, column: Column) -> Array:
        if self._groups is not None and column in self._of_groups:
            return self._groups
        return np.arange(len(column.values))

    def restart(self) -> None:
        """A new copy. First each column is drawn given the fuller ones, which forgets the last."""
        for position, column in enumerate(self.gappy):
            self._redraw(column, self._x, self.gappy[position:], "restart")
        for column in self.gappy * _SWEEPS:
            self._redraw(column, self._x, [column], "all")

    def redraw(self, column: Column) -> None:
        if outcome := self.outcomes.get(column):
            self._redraw(column, self._x, [column, outcome], "cause", self._likelihood(outcome))
        else:
            self._redraw(column, self._x, [column], "all")

    def redraw_input(
        self, column: Column, inputs: list[Column], outcomes: list[Column], likelihood: Likelihood
    ) -> None:
        """Draw from p(column | all but the outcomes) times the outcomes' likelihood.

        What they explain of any further column is taken out of it, or they would count twice.
        """
        x, (given, own) = self._x.copy(), map(self._positions, (inputs, outcomes))
        further = np.setdiff1d(np.arange(x.shape[1]), [*given, *own])
        design = x[:, [*own, *given]] - x[:, [*own, *given]].mean(axis=0)
        slopes = np.linalg.lstsq(design, x[:, further], rcond=1e-6)[0]
        x[:, further] -= x[:, own] @ slopes[: len(own)]
        self._redraw(column, x, [column, *outcomes], "input", likelihood)

    def _positions(self, columns: Collection[Column]) -> list[int]:
        return [at for column in columns for at in self._places[column]]

    def seek_outcome(self, column: Column) -> None:
        """Draw x from p(x | all but y) p(y | all) from now on, if that fits better for some y.

        Where y is linear in a skewed x, or in x² or x·g, x is not linear in y with even noise.
        """
        seen, every = np.flatnonzero(~column.gaps), np.arange(len(self._x))
        is_plain = self._groups is None and column.kind == "number"
        if not (is_plain and (other := self._best_explained(column, seen))):
            return
        direct = np.mean([self._misfit(column, seen, "all") for _ in range(_SETTLING)])
        if direct < _SLIGHT_MISFIT and column.power == 1:
            return
        self.outcomes[column], reverse = other, []
        for _ in range(2 * _SETTLING):
            self.redraw(column)
            reverse.append(self._misfit(other, every, "outcome"))
        allowed = np.clip(direct, _SLIGHT_MISFIT, 2 * _SLIGHT_MISFIT + len(every) / 100)
        if np.mean(reverse[_SETTLING:]) > allowed:
            del self.outcomes[column]

    def _best_explained(self, column: Column, rows: Array) -> Column | None:
        """The number that has the highest R² on this one and its square, unless that is low."""
        others = [each for each in self._seen if each.kind == "number" and each is not column]
        x = self._x[rows]
        own, y = x[:, self._places[column]], x[:, [self._places[c][0] for c in others]]
        basis = np.linalg.qr(np.column_stack([np.ones(len(x)), own, own[:, 0] ** 2])).Q[:, 1:]
        shares = ((basis.T @ y) ** 2).sum(axis=0) / (len(x) * y.var(axis=0) + 1e-9)
        is_clear = shares.max(initial=0) > _LEAST_SHARE + _BY_CHANCE / len(x)
        return others[shares.argmax()] if is_clear else None

    def _misfit(self, column: Column, fitted: Array, role: str) -> float:
        equation, at = self._fit(column, self._x, [column], role, fitted)
        return float(equation.regression.misfit(at.take(fitted), self._values[column][fitted]))

    def _likelihood(self, outcome: Column) -> Likelihood:
        every = np.arange(len(self._x))
        equation = self._fit(outcome, self._x, [outcome], "outcome", every)[0]
        kept = np.delete(np.arange(self._x.shape[1]), self._places[outcome])[equation.kept]

        def likelihood(column: Column, rows: Array, values: Array) -> Array:
            tried = self._x[np.tile(rows, len(values))]
            tried[:, self._places[column]] = column.features(values.ravel())
            at = Predictors.of(tried[:, kept], None, self._x[:, kept])
            y = np.tile(self._values[outcome][rows], len(values))
            return np.reshape(equation.regression.log_density(at, y), values.shape)

        return likelihood

    def _fit(
        self, column: Column, x: Array, unused: list[Column], role: str, fitted: Array
    ) -> tuple["_Equation", Predictors]:
        checkpoint()
        (x, groups), y = self._predictors(column, x, unused), self._values[column][fitted]
        if (column, role) not in self._equations:
            self._equations[column, role] = _Equation(column, x, groups, fitted, y)
        equation = self._equations[column, role]
        at = Predictors.of(x := x[:, equation.kept], groups, x[fitted])
        equation.regression.draw(at.take(fitted), y, self._rng)
        return equation, at

    def _redraw(
        self,
        column: Column,
        x: Array,
        unused: list[Column],
        role: str,
        weigh: Likelihood | None = None,
    ) -> None:
        values, units, rng = self._values[column], self._units(column), self._rng
        gaps = np.flatnonzero(lacks := np.isnan(self._seen[column]))
        # Without the outcomes, the seen rows alone would be a biased sample.
        fitted = np.arange(len(values)) if weigh else np.flatnonzero(~lacks)
        equation, at = self._fit(column, x, unused, role, fitted)
        is_open = column in self._selected
        if weigh is None:
            values[gaps] = equation.regression.sample(at.take(gaps), rng, is_open)
        else:
            fresh = equation.regression.sample(at.take(np.tile(gaps, _CANDIDATES)), rng, is_open)
            # With the present value among them, any number of candidates leaves the target exact.
            candidates = np.vstack([values[gaps], fresh.reshape(_CANDIDATES, -1)])
            rows = np.flatnonzero(lacks[units])
            owners = np.searchsorted(gaps, units[rows])
            each = weigh(column, rows, candidates[:, owners])
            totals = (regressions.membership(owners, len(gaps)) @ each.T).T
            values[gaps] = candidates[regressions.chosen(totals, rng), np.arange(len(gaps))]
        self._x[:, self._places[column]] = column.features(values)[units]

    def _predictors(
        self, column: Column, x: Array, unused: list[Column]
    ) -> tuple[Array, Array | None]:
        """For each of the column's units. A row also gets its group's means, and its group."""
        used = np.delete(x, self._positions(unused), axis=1)
        if self._groups is None:
            return used, None
        if column in self._of_groups:
            return self._average @ used, None
        varying = np.delete(x, self._positions({*unused, *self._of_groups}), axis=1)
        return np.hstack([used, (self._average @ varying)[self._groups]]), self._groups


class _Equation:
    """A regression, and the predictors that it `kept`: as many as its rows can support."""

    def __init__(
        self, column: Column, x: Array, groups: Array | None, fitted: Array, y: Array
    ) -> None:
        centred = x[fitted] - x[fitted].mean(axis=0)
        spread, target = np.linalg.norm(centred, axis=0), column.features(y)
        varies = np.flatnonzero(spread > 1e-8)
        strength = np.linalg.norm(target.T @ centred[:, varies], axis=0) / spread[varies]
        most = min(max(len(y) // 3, _LEAST_KEPT), _MOST_KEPT)
        self.kept = varies[np.argsort(-strength, kind="stable")[:most]]
        like = Predictors.of(x[:, self.kept], groups, x[fitted][:, self.kept])
        self.regression = _KINDS[column.kind](column, like, y, len(varies))
