"""Group terms and smooths: Σ zᵀb[level], where each level's b ~ N(0, ΛΛᵀ)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Label, RandomTerm
from posterity.core.rows import NEW_LEVEL, Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.regression.scales import DIMS, PARTIAL, Scales
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.vectorised import TILE, accumulate, add_columns, tiled


def effects_variable(term: RandomTerm) -> Variable:
    stem = term.name.replace("/", "_").lstrip(":")  # netCDF and PyMC refuse these
    dims: dict[str, tuple[Label, ...]] = {f"{stem}_level": term.levels} if term.levels else {}
    dims[f"{stem}_term"] = term.columns
    return Variable(f"{stem}_effect", dims, reported=False, is_effect=True)


@dataclass(frozen=True, eq=False)
class Random(Term):
    """θ is the scales' blocks, then each term's effects. `multilevel` adds the effects' prior."""

    scales: Scales

    @property
    def effects(self) -> tuple[Variable, ...]:
        return tuple(map(effects_variable, self.scales.terms))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return *self.scales.variables, *self.effects

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return self.scales.blocks

    def size(self, data: Data) -> int:
        return super().size(data) + sum(term.size for term in self.scales.terms)

    def derive(self, data: Data, free: Parameters) -> Parameters:
        return self.scales.derive(free)

    def named(self, effects: list[Array]) -> Parameters:
        """From each term's draws, in any shape with the levels outermost."""
        pairs = zip(self.effects, effects, strict=True)
        return {each.name: values.reshape(len(values), *each.shape) for each, values in pairs}

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        from posterity.models.common.coefficients_pymc import coefficient_variable

        free = {
            block.name: coefficient_variable(block.name, DIMS[block.name], block.priors)
            for block in self.scales.blocks
        }
        if PARTIAL in free:
            correlations = pt.stack(self.scales.correlations(free))
            pm.Deterministic("group_corr", correlations, dims=DIMS[PARTIAL])
        eta = 0.0
        roots = self.scales.cells(free)
        for term, rows, cells in zip(self.scales.terms, data.rows.random, roots, strict=True):
            root = pt.stack([pt.stack([pt.as_tensor(c, dtype=float) for c in r]) for r in cells])
            name, dims = (variable := effects_variable(term)).name, tuple(variable.dims)
            if len(set(term.sets)) < len(term.sets):
                effects = pm.MvNormal(name, np.zeros(len(cells)), chol=root, dims=dims)
            else:
                sds = root[0, 0] if term.is_smooth else pt.diagonal(root)
                effects = pm.Normal(name, 0.0, sds, dims=dims)
            eta += (effects.reshape(term.shape)[rows.codes] * rows.z).sum(axis=1)
        return eta

    def value(self, draws: Parameters, rows: Rows) -> Array:
        count = len(draws[self.effects[0].name])
        eta = np.zeros((count, len(rows)))
        for t, (term, own) in enumerate(zip(self.scales.terms, rows.random, strict=True)):
            effects = draws[self.effects[t].name].reshape(count, *term.shape)
            if not term.levels:
                eta += effects[:, 0] @ own.z.T
                continue
            new = own.codes < 0
            for k, column in enumerate(np.where(new[:, None], 0, own.z).T):
                eta += effects[:, own.codes.clip(0), k] * column
            if new.any():
                root = self.scales.roots(draws, count)[t]
                codes, which = np.unique(own.codes[new], return_inverse=True)
                standard = np.stack([_standard(t, code, root.shape[:2]) for code in codes], -1)
                for k, fresh in enumerate((root @ standard).transpose(1, 0, 2)):
                    eta[:, new] += fresh[:, which] * own.z[new, k]
        return eta

    def steps(self, data: Data, rows: Rows) -> Steps:
        start, columns, settings = len(self.scales.inferred), [], []
        for term, own in zip(self.scales.terms, rows.random, strict=True):
            width = len(term.columns)
            kind = _ONES if (own.z == 1).all() and width == 1 else _VALUES
            places = (start + own.codes * width).astype(np.uint64).view(float)
            columns += [places] * bool(term.levels) + [own.z] * (kind != _ONES)
            settings += [start, width, kind if term.levels else _ONE_LEVEL]
            start += term.size
        x = np.column_stack(columns)
        return Steps(_forward, _backward, tiled(x), np.array([x.shape[1], *settings]))


def _standard(term: int, code: int, shape: tuple[int, ...]) -> Array:
    """(S, K): the standard normals behind a new level's effects. They depend on its code alone."""
    rng = np.random.default_rng([term, -code])
    if code != NEW_LEVEL:
        return rng.standard_normal(shape)
    # A summary is steadier on even quantiles, and a point fit gets an effect of 0.
    quantiles = special.ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    return np.column_stack([rng.permutation(quantiles) for _ in range(shape[1])])


# `settings` has the columns of a tile, then for each term its place in θ, its width and its kind.
# A term's columns are the bits of each row's place in θ, unless it has one level, then any values.
_ONES, _VALUES, _ONE_LEVEL = range(3)


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, places = tile * int(settings[0]), x.view(np.uint64)
    for term in range(1, len(settings), 3):
        start, width, kind = int(settings[term]), int(settings[term + 1]), settings[term + 2]
        if kind == _ONE_LEVEL:
            add_columns(x, at, theta[start : start + width], eta)
        elif kind == _ONES:
            for n in range(TILE):
                eta[n] += theta[places[at, n]]
        else:
            for k in range(width):
                for n in range(TILE):
                    eta[n] += theta[places[at, n] + np.uint64(k)] * x[at + 1 + k, n]
        at += width + (kind == _VALUES)
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, places = tile * int(settings[0]), x.view(np.uint64)
    for term in range(1, len(settings), 3):
        start, width, kind = int(settings[term]), int(settings[term + 1]), settings[term + 2]
        if kind == _ONE_LEVEL:
            accumulate(x, at, eta, gradient[start : start + width])
        elif kind == _ONES:
            for n in range(TILE):
                gradient[places[at, n]] += eta[n]
        else:
            for k in range(width):
                for n in range(TILE):
                    gradient[places[at, n] + np.uint64(k)] += eta[n] * x[at + 1 + k, n]
        at += width + (kind == _VALUES)
    return 0.0
