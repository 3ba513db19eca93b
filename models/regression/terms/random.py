"""Group terms and smooths: zᵀb[level], where each level's b ~ N(0, ΛΛᵀ)."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.layout import Label, RandomTerm
from posterity.core.rows import NEW_LEVEL, Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.regression.scales import DIMS, Scales
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.vectorised import TILE, accumulate, add_columns, tiled


@dataclass(frozen=True, eq=False)
class Random(Term):
    """The sds and correlations of all the random terms. It adds nothing to η by itself."""

    scales: Scales

    @property
    def effects(self) -> tuple["Effects", ...]:
        """The terms that follow it in θ."""
        return tuple(Effects(self.scales, t) for t in range(len(self.scales.terms)))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.scales.variables

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return self.scales.blocks

    def derive(self, data: Data, free: Parameters) -> Parameters:
        return self.scales.derive(free)

    def named(self, effects: list[Array]) -> Parameters:
        """From the engines' draws of each piece, in any shape with the levels outermost."""
        owners = np.array(self.scales.owners)
        each = [list(compress(effects, owners == t)) for t in range(len(self.scales.terms))]
        effects = [own[0] if len(own) == 1 else np.hstack(own) for own in each]
        for t, inverse in self.scales.inverses.items():
            effects[t] = effects[t].reshape(len(effects[t]), -1, len(inverse)) @ inverse.T
        pairs = zip((each.variable for each in self.effects), effects, strict=True)
        return {each.name: values.reshape(len(values), *each.shape) for each, values in pairs}

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        from posterity.models.common.coefficients_pymc import coefficient_variable

        free = {
            block.name: coefficient_variable(block.name, DIMS[block.name], block.priors)
            for block in self.scales.blocks
        }
        for name, values in self.scales.derive(free, pm.math.stack).items():
            pm.Deterministic(name, values, dims=DIMS[name])
        return 0.0

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return np.zeros(1)

    def steps(self, data: Data, rows: Rows) -> Steps:
        return Steps(None, None, np.empty((0, 0)))


@dataclass(frozen=True, eq=False)
class Effects(Term):
    """Those of one group or smooth. They have no blocks: `multilevel` adds their prior."""

    scales: Scales
    place: int

    @property
    def _term(self) -> RandomTerm:
        return self.scales.terms[self.place]

    @property
    def parameter(self) -> str | None:
        return self._term.parameter

    @property
    def variable(self) -> Variable:
        term = self._term
        stem = term.name.replace("/", "_").replace(": ", "_").lstrip(":")  # for netCDF and PyMC
        dims: dict[str, tuple[Label, ...]] = {f"{stem}_level": term.levels} if term.levels else {}
        dims[f"{stem}_term"] = term.columns
        return Variable(f"{stem}_effect", dims, reported=False, is_effect=True)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.variable,)

    def size(self, data: Data) -> int:
        return self._term.size

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        term, rows = self._term, data.rows.random[self.place]
        every = self.scales.cells(pm.modelcontext(None).named_vars)
        roots = [
            pt.stack([pt.stack([pt.as_tensor(c, dtype=float) for c in row]) for row in cells])
            for cells in compress(every, np.equal(self.scales.owners, self.place))
        ]
        name, dims = self.variable.name, tuple(self.variable.dims)
        if self.place in self.scales.combinations:
            effects = self._centred_in_pymc(roots[0])
        elif len(set(term.sets)) < len(term.sets):
            effects = pm.MvNormal(name, np.zeros(len(term.sets)), chol=roots[0], dims=dims)
        else:
            sds = pt.diagonal(roots[0]) if len(roots) == 1 else pt.concatenate(roots)
            effects = pm.Normal(
                name, 0.0, sds[0] if term.is_smooth and len(roots) == 1 else sds, dims=dims
            )
        return (effects.reshape(term.shape)[rows.codes] * rows.z).sum(axis=1)

    def _centred_in_pymc(self, root: Any) -> Any:
        """At the origin, their covariance may be too nearly singular to factor."""
        import pymc as pm

        there, back = self.scales.combinations[self.place], self.scales.inverses[self.place]
        zeros = np.zeros(len(there))
        return pm.CustomDist(
            self.variable.name,
            root,
            dist=lambda root, size: pm.MvNormal.dist(zeros, chol=root, size=size) @ back.T,
            logp=lambda value, root: pm.logp(pm.MvNormal.dist(zeros, chol=root), value @ there.T),
            support_point=lambda own, *_: pm.math.zeros_like(own),
            signature="(k,k)->(k)",
            dims=tuple(self.variable.dims),
        )

    def value(self, draws: Parameters, rows: Rows) -> Array:
        effects, own = (
            draws[self.variable.name].reshape(-1, *self._term.shape),
            rows.random[self.place],
        )
        if not self._term.levels:
            return np.asarray(effects[:, 0] @ own.z.T)
        eta, new = np.zeros((len(effects), len(rows))), own.codes < 0
        for k, column in enumerate(np.where(new[:, None], 0, own.z).T):
            eta += effects[:, own.codes.clip(0), k] * column
        if new.any():
            root = self.scales.roots(draws, len(effects))[self.place]
            codes, which = np.unique(own.codes[new], return_inverse=True)
            standard = np.stack([_standard(self.place, c, root.shape[:2]) for c in codes], -1)
            for k, fresh in enumerate((root @ standard).transpose(1, 0, 2)):
                eta[:, new] += fresh[:, which] * own.z[new, k]
        return eta

    def steps(self, data: Data, rows: Rows) -> Steps:
        own = rows.random[self.place]
        width = own.z.shape[1]
        if not self._term.levels:
            return Steps(_forward, _backward, tiled(own.z), np.array([width, _ONE_LEVEL]))
        places = (own.codes * width).astype(np.uint64).view(float)[:, None]
        if width == 1 and (own.z == 1).all():
            return Steps(_forward, _backward, tiled(places), np.array([1, _ONES]))
        x = tiled(np.hstack([places, own.z]))
        return Steps(_forward, _backward, x, np.array([1 + width, _VALUES]))


def _standard(term: int, code: int, shape: tuple[int, ...]) -> Array:
    """(S, K): the standard normals behind a new level's effects. They depend on its code alone."""
    rng = np.random.default_rng([term, -code])
    if code != NEW_LEVEL:
        return rng.standard_normal(shape)
    # A summary is steadier on even quantiles.
    quantiles = special.ndtri((np.arange(shape[0]) + 0.5) / shape[0])
    return np.column_stack([rng.permutation(quantiles) for _ in range(shape[1])])


# `settings` has the number of columns in a tile, and their kind. They are the bits of each row's
# place in θ, unless there is one level, and then the values, unless those are ones.
_ONES, _VALUES, _ONE_LEVEL = range(3)


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, places = tile * int(settings[0]), x.view(np.uint64)
    if settings[1] == _ONE_LEVEL:
        add_columns(x, at, theta, eta)
    elif settings[1] == _ONES:
        for n in range(TILE):
            eta[n] += theta[places[at, n]]
    else:
        for k in range(int(settings[0]) - 1):
            for n in range(TILE):
                eta[n] += theta[places[at, n] + np.uint64(k)] * x[at + 1 + k, n]
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    at, places = tile * int(settings[0]), x.view(np.uint64)
    if settings[1] == _ONE_LEVEL:
        accumulate(x, at, eta, gradient)
    elif settings[1] == _ONES:
        for n in range(TILE):
            gradient[places[at, n]] += eta[n]
    else:
        for k in range(int(settings[0]) - 1):
            for n in range(TILE):
                gradient[places[at, n] + np.uint64(k)] += eta[n] * x[at + 1 + k, n]
    return 0.0
