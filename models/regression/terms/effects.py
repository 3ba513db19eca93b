"""A Gaussian term's part of η: Zb."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from posterity.core.data import Data
from posterity.core.rows import NEW_LEVEL, RandomRows, Rows
from posterity.models.regression.gaussian_term import Design, GaussianTerm, Normals, Theta
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.vectorised import TILE, accumulate, add_columns, tiled


@dataclass(frozen=True, eq=False)
class Effects(Term):
    """They have no blocks: `multilevel` adds their prior."""

    term: GaussianTerm
    theta: Callable[[Mapping[str, Any]], Theta]
    """Its hyperparameters, among the model's variables."""

    @property
    def parameter(self) -> str | None:
        return self.term.spec.parameter

    def size(self, data: Data) -> int:
        return self.term.count

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        term, own = self.term, self.theta(pm.modelcontext(None).named_vars)
        theta = [np.float64(each) if isinstance(each, float) else each for each in own]
        effects = term.pymc(pm, theta, term.variable.name, tuple(term.variable.dims)).ravel()
        places, values = term.located(data.rows.random[term.place], reported=True)
        return ((effects if places is None else effects[places]) * values).sum(axis=1)

    def of(self, draws: Parameters) -> Array:
        """(S, levels, K)"""
        return draws[self.term.variable.name].reshape(-1, *self.term.shape)

    def root(self, draws: Parameters, count: int) -> Array:
        return self.term.root(self.theta(draws), count)

    def value(self, draws: Parameters, rows: Rows) -> Array:
        term, own, effects = self.term, rows.random[self.term.place], self.of(draws)
        if not own.z.any():
            return np.zeros((len(effects), len(rows)))
        eta = self._at(effects, draws, own, np.arange(term.shape[0]))
        if (new := own.codes < 0).any():
            root = self.root(draws, len(effects))
            codes, which = np.unique(own.codes[new], return_inverse=True)
            standard = np.stack([_standard(term.place, c, root.shape[:2]) for c in codes], -1)
            fresh = replace(own.take(new), codes=which)
            eta[:, new] = self._at((root @ standard).mT, draws, fresh, codes)
        return eta

    def _at(self, effects: Array, draws: Parameters, rows: RandomRows, codes: Array) -> Array:
        """`effects` are those of the levels with these `codes`, which the rows give by position."""
        term, unseen = self.term, self.term.is_unseen(rows) & (rows.codes >= 0)
        eta = _gathered(effects.reshape(len(effects), -1), term.located(rows, reported=True))
        for level in np.unique(rows.codes[unseen]).tolist():
            at, normal = (
                unseen & (rows.codes == level),
                partial(_normals, term.place, int(codes[level]), len(eta)),
            )
            eta[:, at] = self._unseen(effects[:, level], draws, rows.take(at), normal)
        return eta

    def _unseen(
        self, effects: Array, draws: Parameters, rows: RandomRows, normal: Normals | None = None
    ) -> Array:
        """From one level's effects. Without `normal`, it is the mean given them."""
        assert rows.inputs is not None
        theta = [np.broadcast_to(each, len(effects)) for each in self.theta(draws)]
        x, which = np.unique(rows.inputs, axis=0, return_inverse=True)
        found = self.term.unseen(effects, theta, x, normal or (lambda _: np.zeros(len(effects))))
        return np.asarray(found[:, which] * rows.z.T)

    def _unseen_variance(self, draws: Parameters, count: int, rows: RandomRows) -> Array | float:
        """Given the effects. A draw is linear in its normals, so each in turn shows its share."""
        none, keys = np.zeros((count, self.term.shape[1])), dict[float, Array]()
        self._unseen(none, draws, rows, lambda key: keys.setdefault(key, none[:, 0]))
        each = (partial(lambda own, key: np.full(count, 1.0 * (key == own)), own) for own in keys)
        return sum(self._unseen(none, draws, rows, normal) ** 2 for normal in each)

    def variance(self, draws: Parameters, count: int, rows: RandomRows) -> Array:
        """Of what a new level adds to η: (S, R), or (S, 1) if all rows are alike."""
        is_alike = rows.inputs is None and (rows.z == rows.z[:1]).all()
        design = self.term.in_level(rows.take(slice(1)) if is_alike else rows)
        columns = np.moveaxis(self.root(draws, count), 2, 0)
        found = np.asarray(sum(_gathered(column, design) ** 2 for column in columns))
        if (unseen := self.term.is_unseen(rows)).any():
            own = rows.take(unseen)
            found[:, unseen] = sum(self._unseen(column, draws, own) ** 2 for column in columns)
            found[:, unseen] += self._unseen_variance(draws, count, own)
        return found

    def given_effects(self, rows: RandomRows) -> tuple[Sparse, Array]:
        """Where θ is known: the map from the engines' effects to η, and the variance left."""
        term, variance, new = self.term, np.zeros(len(rows.codes)), rows.codes < 0
        matrix = sparse.csr_array(term.matrix(rows))
        if new.any():
            variance[new] = self.variance({}, 1, rows.take(new))[0]
        if len(at := np.flatnonzero(term.is_unseen(rows) & ~new)):
            own, width = rows.take(at), term.shape[1]
            variance[at] = np.ravel(self._unseen_variance({}, 1, own))
            cells = sparse.coo_array(self._unseen(np.eye(width), {}, own).T)
            places = at[cells.row], own.codes[cells.row] * width + cells.col
            matrix = matrix + sparse.csr_array((cells.data, places), matrix.shape)
        return matrix, variance

    def steps(self, data: Data, rows: Rows) -> Steps:
        places, values = self.term.located(rows.random[self.term.place])
        if places is None:
            return Steps(_forward, _backward, tiled(values), np.array([values.shape[1], _DENSE]))
        bits = places.astype(np.uint64).view(float)
        if values.shape[1] == 1 and (values == 1).all():
            return Steps(_forward, _backward, tiled(bits), np.array([1, _ONES]))
        x = tiled(np.hstack([bits, values]))
        return Steps(_forward, _backward, x, np.array([2 * values.shape[1], _VALUES]))


def _gathered(effects: Array, design: Design) -> Array:
    if design.places is None:
        return np.asarray(effects @ design.values.T)
    eta = np.zeros((len(effects), len(design.values)))
    for places, values in zip(design.places.T, design.values.T, strict=True):
        eta += effects[:, places] * values
    return eta


def _normals(term: int, code: int, count: int, key: float) -> Array:
    seed = term, code % 2**64, int(np.float64(key).view(np.uint64))
    return np.random.default_rng(seed).standard_normal(count)


def _standard(term: int, code: int, shape: tuple[int, ...]) -> Array:
    """(S, K): the standard normals behind a new level's effects. They depend on its code alone."""
    rng = np.random.default_rng([term, -code])
    if code != NEW_LEVEL:
        return rng.standard_normal(shape)
    # A summary is steadier on even quantiles.
    quantiles = special.ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    return np.column_stack([rng.permutation(quantiles) for _ in range(shape[1])])


# `settings` has the number of columns in a tile, and their kind. They are the bits of each row's
# places in θ, unless the design is dense, and then the values, unless those are ones.
_ONES, _VALUES, _DENSE = range(3)


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, width, places = tile * int(settings[0]), int(settings[0]) // 2, x.view(np.uint64)
    if settings[1] == _DENSE:
        add_columns(x, at, theta, eta)
    elif settings[1] == _ONES:
        for n in range(TILE):
            eta[n] += theta[places[at, n]]
    else:
        for k in range(at, at + width):
            for n in range(TILE):
                eta[n] += theta[places[k, n]] * x[k + width, n]
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, width, places = tile * int(settings[0]), int(settings[0]) // 2, x.view(np.uint64)
    if settings[1] == _DENSE:
        accumulate(x, at, eta, gradient)
    elif settings[1] == _ONES:
        for n in range(TILE):
            gradient[places[at, n]] += eta[n]
    else:
        for k in range(at, at + width):
            for n in range(TILE):
                gradient[places[k, n]] += eta[n] * x[k + width, n]
    return 0.0
