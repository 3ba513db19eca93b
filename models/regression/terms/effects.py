"""A Gaussian term's part of η: Zb."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import KW_ONLY, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy import sparse, special

from posterity.core.data import Data
from posterity.core.rows import NEW_LEVEL, RandomRows, Rows
from posterity.core.variables import Variable
from posterity.models.regression.gaussian_term import Design, GaussianTerm, Theta
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import TILE, accumulate, add_columns, tiled


@struct
class Effects(Term):
    """They have no blocks: `multilevel` adds their prior."""

    term: GaussianTerm
    theta: Callable[[Mapping[str, Any]], Theta]
    """Its hyperparameters, among the model's variables."""
    contrast: int = 0
    """Which of a family's several predictors they belong to, counted from 1."""

    @property
    def parameter(self) -> str | None:
        return self.term.spec.parameter

    @property
    def variables(self) -> tuple[Variable, ...]:
        own = self.term.variable
        return (replace(own, name=f"{own.name}_{self.contrast}") if self.contrast else own,)

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        term, own = self.term, self.theta(pm.modelcontext(None).named_vars)
        theta = [np.float64(each) if isinstance(each, float) else each for each in own]
        effects = term.pymc(pm, theta, self.variables[0].name, tuple(term.variable.dims)).ravel()
        places, values = term.located(data.rows.random[term.place], reported=True)
        return ((effects if places is None else effects[places]) * values).sum(axis=1)

    def of(self, draws: Parameters) -> Array:
        """(S, levels, K)"""
        return draws[self.variables[0].name].reshape(-1, *self.term.shape)

    def root(self, draws: Parameters, count: int) -> Array:
        return self.term.root(self.theta(draws), count)

    def each(self, draws: Parameters, count: int) -> Theta:
        return [np.broadcast_to(each, count) for each in self.theta(draws)]

    def value(self, draws: Parameters, rows: Rows) -> Array:
        if (own := rows.random[self.term.place]).inputs is None:
            return self._at(draws, own)
        # An average repeats each row, and a row of a kernel's design is dear.
        keys = np.column_stack([own.codes, own.inputs, own.z])
        _, firsts, copies = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        return self._at(draws, own.take(firsts))[:, copies]

    def _at(self, draws: Parameters, own: RandomRows) -> Array:
        term, effects = self.term, self.of(draws)
        if not own.z.any():
            return np.zeros((len(effects), len(own.codes)))
        eta = _gathered(effects.reshape(len(effects), -1), term.located(own, reported=True))
        new, seed = (own.codes < 0) & (not term.is_ragged), term.place + 2**16 * self.contrast
        if new.any():
            root = self.root(draws, len(eta))
            codes, which = np.unique(own.codes[new], return_inverse=True)
            standard = np.stack([_standard(seed, c, root.shape[:2]) for c in codes], -1)
            fresh = (root @ standard).mT
            design = term.located(replace(own.take(new), codes=which), reported=True)
            eta[:, new] = _gathered(fresh.reshape(len(eta), -1), design)
        for code, at, x, copies in self._unseen(own):
            place = 0 if term.is_ragged else code
            level = fresh[:, codes.searchsorted(code)] if new[at[0]] else effects[:, place]
            normal = cache(partial(_normals, seed, code, len(eta)))
            found = term.unseen(level, self.each(draws, len(eta)), x, normal)
            eta[:, at] = found[:, copies] * own.z[at].T
        return eta

    def given_the_rest(self, draws: Parameters, count: int, places: Array) -> tuple[Array, Array]:
        return self.term.given_the_rest(self.of(draws), self.each(draws, count), places)

    def _unseen(self, rows: RandomRows) -> Iterator[tuple[int, Array, Array, Array]]:
        """For each level with unseen rows: its code, the rows, their distinct x, and each one's."""
        unseen = np.flatnonzero(self.term.is_unseen(rows))
        for code in np.unique(rows.codes[unseen]).tolist():
            at = unseen[rows.codes[unseen] == code]
            x = self.term.arguments(rows.take(at))
            yield code, at, *np.unique(x, axis=0, return_inverse=True)

    def variance(self, draws: Parameters, count: int, rows: RandomRows) -> Array:
        """Of what a new level adds to η: (S, R), or (S, 1) if all rows are alike."""
        term, theta = self.term, self.each(draws, count)
        rows = replace(rows, codes=0 * rows.codes - 1)
        rows = rows.take(slice(1)) if rows.inputs is None and (rows.z == rows.z[:1]).all() else rows
        columns = [] if term.is_ragged else list(np.moveaxis(self.root(draws, count), 2, 0))
        design, found = term.in_level(rows), np.zeros((count, len(rows.codes)))
        for column in columns:
            found += _gathered(column, design) ** 2
        for _, at, x, copies in self._unseen(rows):
            own = sum(
                term.unseen(each, theta, x, lambda _: np.zeros(count)) ** 2 for each in columns
            )
            found[:, at] = (own + term.unseen_variance(theta, x))[:, copies] * rows.z[at].T ** 2
        return found

    def given_effects(self, rows: RandomRows) -> tuple[Sparse, Array]:
        """Where θ is known: the map from the engines' effects to η, and the variance left."""
        term, variance, new = self.term, np.zeros(len(rows.codes)), rows.codes < 0
        cells = [sparse.coo_array(term.matrix(rows))]
        if new.any():
            variance[new] = self.variance({}, 1, rows.take(new))[0]
        for code, at, x, copies in (each for each in self._unseen(rows) if each[0] >= 0):
            left = term.unseen_variance(self.each({}, 1), x)
            variance[at] = left[0, copies] * rows.z[at, 0] ** 2
            places, values = term.unseen_mean(self.theta({}), x)
            places = np.arange(term.shape[1]) if places is None else places[copies]
            first, values = (
                0 if term.is_ragged else code * term.shape[1],
                values[copies] * rows.z[at],
            )
            *own, values = map(np.ravel, np.broadcast_arrays(at[:, None], first + places, values))
            cells.append(sparse.coo_array((values, own), cells[0].shape))
        return sum(cells[1:], cells[0].tocsr()), variance

    def steps(self, data: Data, rows: Rows) -> Steps:
        places, values = self.term.located(rows.random[self.term.place])
        if places is None:
            return Steps(_forward, _backward, tiled(values), np.array([values.shape[1], _DENSE]))
        x = tiled(np.hstack([places.astype(np.uint64).view(float), values]))
        return Steps(_forward, _backward, x, np.array([2 * values.shape[1], _SPARSE]))


@struct
class ClassEffects(Effects):
    """Independent effects for each of `count` predictors, along a last axis."""

    _: KW_ONLY
    count: int

    @property
    def _copies(self) -> list[Effects]:
        return [Effects(self.term, self.theta, k + 1) for k in range(self.count)]

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(each.variables[0] for each in self._copies)

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        return pm.math.stack([each.pymc(data, family) for each in self._copies], axis=-1)

    def of(self, draws: Parameters) -> Array:
        return np.stack([each.of(draws) for each in self._copies], axis=-1)

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return np.stack([each.value(draws, rows) for each in self._copies], axis=-1)

    def given_the_rest(self, draws: Parameters, count: int, places: Array) -> tuple[Array, Array]:
        found = [each.given_the_rest(draws, count, places) for each in self._copies]
        return np.stack([gaps for gaps, _ in found], axis=-1), found[0][1]


def _gathered(effects: Array, design: Design) -> Array:
    if design.places is None:
        return np.asarray(effects @ design.values.T)
    if (width := design.places.shape[1]) >= effects.shape[1]:  # one product beats so many gathers
        cells = design.values.ravel(), design.places.ravel(), width * np.arange(len(design[1]) + 1)
        shape = len(design.values), effects.shape[1]
        return np.asarray(effects @ sparse.csr_array(cells, shape).toarray().T)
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
# places in θ, unless the design is dense, and then the values.
_SPARSE, _DENSE = range(2)


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, width, places = tile * int(settings[0]), int(settings[0]) // 2, x.view(np.uint64)
    if settings[1] == _DENSE:
        add_columns(x, at, theta, eta)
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
    else:
        for k in range(at, at + width):
            for n in range(TILE):
                gradient[places[k, n]] += eta[n] * x[k + width, n]
    return 0.0
