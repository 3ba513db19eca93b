"""Markov chains for a regression under the horseshoe: their memory, and their tuning."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph

from posterity.core.errors import InputError
from posterity.core.rows import Rows
from posterity.densities.native import compiled
from posterity.densities.space import Block, Space
from posterity.densities.tuned import CompiledLikelihood, native_header
from posterity.models.regression.families.parts.working import usual_predictor
from posterity.models.regression.horseshoe import moves
from posterity.models.regression.horseshoe.state import RECORD
from posterity.models.regression.horseshoe.term import Shrunk
from posterity.models.regression.latent import Latent, spans
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.likelihood.driver import CompiledFamily
from posterity.models.regression.multilevel.by_rows import ByRows
from posterity.models.regression.multilevel.system import System
from posterity.models.regression.terms.parameter import ParameterFixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map
from posterity.numerics.vectorised import TILE
from posterity.priors import Flat, Normal
from posterity.priors.base import ScalarPrior, Support
from posterity.problems.sweeps import Sweeps

_VISITS_PER_SHARE, _BLIND_VISITS = 5.0, 80
_LEAST_SIGNAL = 6.0  # of an active slope: its prior variance over its squared standard error
_ACTIVE_PER_CELL, _FEW_ACTIVE = 1.0, 30
_STATES = 16  # of each chain, over which the stand-in is averaged
_PAIRED, _FEW_PARTNERS, _MANY_PARTNERS, _ALIKE = 300, 8, 64, 0.4
_GREEDY_SWEEPS, _SETTLED_DRAWS = 30, 30
_SECONDS_PER_CALL, _WATCHED = 0.05, 40
_MOST_CELLS = 200_000_000


def _no_likelihood(theta: Array, gradient: Array, x: Array, y: Array, settings: Array) -> float:
    return 0.0


class Memory:
    """A chain's record, and the arrays that it points to."""

    def __init__(self) -> None:
        self.record, self.arrays = np.zeros(1, RECORD)[0], dict[str, Array]()

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                value = self.arrays[name] = np.ascontiguousarray(value)  # noqa: PLW2901
            self.record[name] = value.ctypes.data if isinstance(value, np.ndarray) else value


class HorseshoeSweeps(Sweeps):
    """A point holds the outer parameters, the unknowns of `state`, then the local scales."""

    def __init__(self, parts: Parts, rngs: Sequence[np.random.Generator]) -> None:
        assert isinstance(parts.fixed, Shrunk)
        self._parts, self._term, self._rngs, self._swept = parts, parts.fixed, rngs, 0
        data, family, by_class = parts.data, parts.family, parts.fixed.by_class
        self._latent = latent = parts.latent or Latent((), {}, by_class)
        rows = parts.linear.equivalent_rows()[0] if parts.linear and not latent.terms else data.rows
        if family.takes_runs:
            rows = rows.take(np.argsort(rows.response, kind="stable"))
        self._predictors = [*[None] * latent.predictors, *family.parameters.formulas]
        self._shape = len(self._predictors), len(rows)
        self._location, self._scale = family.location_and_scale(data)
        self._by_rows = ByRows(CompiledFamily(family, rows, latent.predictors), rows, self._scale)
        self._formulas = [each for each in parts.others if isinstance(each, ParameterFixed)]
        self._space = Space(
            *family.parameters.blocks,
            *latent.blocks,
            Block("slab_scale", [self._term.slab]),
            Block("global_scale", [Flat()], support=Support.POSITIVE),
        )
        self._set_columns(rows)
        shared = self._set_effects(System(latent, rows, self._predictors)) | self._shared()
        self._chains = [self._start(shared, rng) for rng in rngs]
        self.adapt(np.stack([each.arrays["outer"] for each in self._chains])[:, None])

    def _set_columns(self, rows: Rows) -> None:
        """The levels, each formula's coefficients, then the slopes. Priors are further cells."""
        term, layout, (count, size) = self._term, self._term.layout, self._shape
        loadings = np.eye(1, count)
        if term.by_class:
            loadings = term.by_class.from_reported(term.basis)
        (level, centre), classes = term.level, len(loadings)
        ones = np.ones((size, 1)) if layout.intercept is None else rows.x[:, [layout.intercept]]
        self._origin = np.array(self._parts.family.parameters.origin or 0 * centre)
        if level is not None:
            self._origin = term.data.statistics.mean[term.slopes]
        if len(layout.columns) * classes * count * size > _MOST_CELLS:
            raise InputError(
                f"The horseshoe takes up to {_MOST_CELLS:,} cells of rows × columns × classes². "
                "Use fewer of those, or leave out coef=."
            )
        slopes = (rows.x[:, term.slopes] - ones * self._origin) @ term.to_slopes
        parts = [np.kron(loadings, ones.T)[: classes * (level is not None)]]
        for each in self._formulas:
            place = np.eye(1, count, self._predictors.index(each.parameter))
            parts.append(np.kron(place, rows.predictors[each.parameter].T))
        parts.append((loadings[:, :, None] * slopes.T[:, None, None]).reshape(-1, count * size))
        self._spans = levels, *others, shrunk = spans(list(map(len, parts)))

        cells, priors = [np.zeros((levels.stop, shrunk.stop))], [level] * levels.stop
        if level is not None:
            cells[0][:, levels] = np.eye(classes)
            cells[0][:, shrunk] = np.kron((centre - self._origin) @ term.to_slopes, np.eye(classes))
        for each, at in zip(self._formulas, others, strict=True):
            own, joint = np.eye(at.stop - at.start), each.prior.joint
            priors += [*each.prior.each, *(Normal(t, 1) for t in (joint.target if joint else ()))]
            own = np.vstack([own, joint.rows]) if joint else own
            cells.append(np.pad(own, ((0, 0), (at.start, shrunk.stop - at.stop))))
        self._priors: list[ScalarPrior] = [each for each in priors if each and each.proper]
        if any(each.support for each in self._priors):
            raise InputError(
                "Beside a horseshoe, the priors of other coefficients must allow every number, as "
                "priors.Normal and priors.StudentT do."
            )
        proper = np.vstack(cells)[[each in self._priors for each in priors]]
        self._design = np.hstack([np.vstack(parts), proper.T])
        self._offset = np.pad(rows.offset, (0, self._design.shape[1] - size))

    def _set_effects(self, system: System) -> dict[str, Any]:
        """They are put in an order that keeps the rows of L short."""
        latent, (count, size), length = self._latent, self._shape, len(self._offset)
        if latent.terms and system.constraints.shape[0]:
            raise InputError(
                "The horseshoe does not go with terms whose effects sum to zero, such as rw() and "
                "bym2(). Use ar1(), s() or a group term, or leave out coef=."
            )
        each = [
            sparse.kron(np.eye(1, count, p + k), sparse.csr_array(z).T)
            for p, z in system.designs
            for k in range(latent.predictors)
        ]
        z = sparse.csr_array(sparse.vstack([sparse.csr_array((0, count * size)), *each]))
        row, column, which, factor = system.entries
        in_rows = abs(z) @ sparse.kron(np.ones((count, 1)), sparse.eye_array(size))
        links = sparse.coo_array((np.ones(len(row)), (row, column)), (latent.count,) * 2)
        links = sparse.csr_array(in_rows @ in_rows.T + links + links.T)
        order = csgraph.reverse_cuthill_mckee(links, True) if latent.count else np.arange(0)
        self._ranks, links = np.argsort(order), links[order][:, order].tocoo()
        self._effects = z = sparse.csr_array(z[order], shape=(latent.count, count * size))
        z.resize(latent.count, length)
        firsts = np.pad(np.arange(latent.count), (0, len(self._design) + 1))
        np.minimum.at(firsts, links.row, links.col)
        widths = np.arange(len(firsts)) + 1 - firsts
        self._starts, self._cells = np.cumsum(widths) - widths - firsts, int(widths.sum())
        if self._cells > _MOST_CELLS:
            raise InputError(
                f"{latent.count:,} effects are too many to go with a horseshoe on these columns. "
                "Merge levels, or leave out coef=."
            )
        self._constants = [np.array(term.constants, dtype=float) for term in latent.terms]
        own = zip(
            latent.terms, latent.theta_spans, self._constants, system.coefficient_spans, strict=True
        )
        terms = [
            (
                *(compiled(type(term).precision, moves.PRECISION).address, latent.copies(term)),
                *(theta.start, theta.stop - theta.start, constants.ctypes.data, len(constants)),
                *(at.start, at.stop - at.start),
            )
            for term, theta, constants, at in own
        ]
        ends = np.sort([self._ranks[row], self._ranks[column]], axis=0)[::-1]
        integers = {"ends": z.indptr, "places": z.indices, "firsts": firsts, "starts": self._starts}
        integers["entries"] = np.column_stack([*ends, which])
        self._coefficient_count = system.coefficient_count
        return {name: each.astype(np.int32) for name, each in integers.items()} | {
            "loadings": z.data.astype(float),
            "factors": np.array(factor, dtype=float),
            "entry_count": len(row),
            "terms": np.array(terms, dtype=np.int64),
            "term_count": len(terms),
        }

    def _shared(self) -> dict[str, Any]:
        family, latent, space = self._by_rows.family, self._latent, self._space
        nothing = CompiledLikelihood(_no_likelihood, np.empty((0, 0)))
        header, self._kept_alive = native_header(space, nothing, jacobian=True)
        names = [block.name for block in space.blocks for _ in block.priors]
        self._noise = names.index("noise_sd") if "noise_sd" in names else -1
        self._always = latent.count + self._spans[-1].start
        self._unknowns = latent.count + len(self._design)
        self._error = float(self._term.horseshoe.standard_error or 0)
        return {
            "rows": self._shape[1],
            "predictors": self._shape[0],
            "length": len(self._offset),
            "effects": latent.count,
            "always": self._always,
            "unknowns": self._unknowns,
            "outers": space.size,
            "design": self._design,
            "offset": self._offset,
            "family": np.array(family.table, dtype=np.int64),
            "observed": family.x,
            "observed_count": len(family.x),
            "parameter_count": len(family.parameters),
            "slots": np.r_[np.flatnonzero(np.isnan(family.parameters)), latent.inferred].astype(
                np.int32
            ),
            "inferred": family.inferred,
            "forms": np.array([(0, *prior.terms) for prior in self._priors], dtype=float),
            "header": header,
            "noise": self._noise,
            "global_prior": self._term.global_width * self._error,
            "global_df": self._term.horseshoe.global_df,
        }

    def _start(self, shared: dict[str, Any], rng: np.random.Generator) -> Memory:
        """With no slopes yet, and with the outer parameters spread about their typical values."""
        data, family, latent, space = (
            self._parts.data,
            self._parts.family,
            self._latent,
            self._space,
        )
        guesses = [
            block.priors[0].typical[0] + block.rising * np.linspace(-1, 1, len(block.priors))
            for block in family.parameters.blocks
        ]
        own = latent.start(data, self._scale / 2)[0], self._term.slab.typical[0], 1.0
        outer = space.start(np.hstack([*guesses, *own]), self._scale * np.eye(space.size)).shift
        outer[-1] = math.log(shared["global_prior"]) + (self._noise >= 0) * outer[self._noise]
        outer += rng.uniform(-0.7, 0.7, space.size)
        values = np.zeros(len(self._design))
        values[self._spans[0]] = self._location
        for term, at in zip(self._formulas, self._spans[1:-1], strict=True):
            values[at] = term.start(data, usual_predictor(family, data, term.parameter))[0]
        local = np.abs(rng.standard_cauchy(self._unknowns - self._always))
        point = np.concatenate([outer, np.zeros(latent.count), values, local])
        known = [h.setting if isinstance(h.setting, float) else 0.0 for h in latent.hyperparameters]
        room = self._unknowns + space.size + 2 * moves.CANDIDATES
        by_cell = "eta", "slopes", "tried_eta", "tried_slopes", "line", "weighted", "small"
        chain, first = Memory(), point.ctypes.data + 8 * space.size
        chain.set(
            **shared,
            **{name: np.zeros(len(self._offset)) for name in by_cell},
            **{
                n: np.zeros(room) for n in ("theta", "path", "pulled", "standard", "saved", "spare")
            },
            tile=np.zeros(self._shape[0] * TILE),
            by_parameter=np.zeros(len(self._by_rows.family.parameters)),
            factor=np.zeros(self._cells),
            gram=np.zeros(self._cells),
            order=np.arange(self._unknowns, dtype=np.int32),
            parameters=self._by_rows.family.parameters.copy(),
            hyperparameters=np.array(known, dtype=float),
            coefficients=np.zeros(self._coefficient_count),
            steps=np.r_[np.full(space.size, 0.3), 0.5],
            outer=point,
            values=first,
            local=first + 8 * (self._unknowns - self._always),
        )
        return chain

    def _split(self, points: Array) -> list[Array]:
        """The outer parameters, effects, coefficients and local scales."""
        ends = np.cumsum([self._space.size, self._latent.count, len(self._design)])
        return np.split(points, ends, axis=-1)

    def _etas(self, points: Array) -> Array:
        _, effects, values, _ = self._split(points)
        return np.asarray(self._offset + values @ self._design + effects @ self._effects)

    def _free(self, outer: Array) -> Parameters:
        return self._space.split(self._space.constrain(outer))

    def _noise_sds(self, outer: Array) -> Array:
        return np.asarray(np.exp(outer[:, self._noise] * (self._noise >= 0)))

    def _stand_in(self, points: Array) -> dict[str, Array]:
        """The average η, curvature and slopes, with the last two for a noise sd of 1."""
        outer, cells, by_rows = self._split(points)[0], math.prod(self._shape), self._by_rows
        outer, etas = np.vstack([outer, outer.mean(axis=0)]), self._etas(points)
        etas = np.vstack([etas, reference := etas.mean(axis=0)])[:, :cells]
        curvatures, slopes, variances = [], [], self._noise_sds(outer) ** 2
        for own, eta, variance in zip(outer, etas, variances, strict=True):
            free = self._free(own[None])
            curvatures.append(variance * by_rows.curvature(eta.reshape(self._shape), free))
            slopes.append(variance * by_rows.at(eta.reshape(self._shape), free)[1].ravel())
        weights = by_rows.weights(np.mean(curvatures[:-1], axis=0))
        last = np.array([variances[-1] / prior.typical[1] ** 2 for prior in self._priors])
        correction = np.pad(np.mean(slopes[:-1], axis=0) - slopes[-1], (0, len(last)))
        return {
            "weights": np.append(weights, last),
            "reference": reference,
            "correction": correction,
        }

    def adapt(self, by_chain: Array) -> None:
        recent, (count, size) = by_chain.reshape(-1, by_chain.shape[2]), self._shape
        found = self._stand_in(recent[:: max(by_chain.shape[1] // _STATES, 1)])
        own, last = np.split(found["weights"], [count * count * size])
        cells = [list(map(sparse.diags_array, each)) for each in own.reshape(count, count, size)]
        weights = sparse.block_diag([sparse.block_array(cells), np.diag(last)], format="csr")
        outer, _, values, local = self._split(recent)
        slopes = self._design[self._spans[-1]]
        weighted = slopes @ weights
        information = np.vecdot(weighted, slopes)

        error = max(information.mean(), 1e-100) ** -0.5
        cut = error * _LEAST_SIGNAL**0.5
        most = _ACTIVE_PER_CELL * count * size + _FEW_ACTIVE
        least = math.tan(math.pi / 2 * max(1 - most / len(slopes), 0))
        thresholds = np.maximum(cut * self._noise_sds(outer) / np.exp(outer[:, -1]), least)
        shares = (local > thresholds[:, None]).mean(axis=0)
        rates = _VISITS_PER_SHARE * shares + _BLIND_VISITS / len(slopes)
        sizes = np.sqrt((values[:, self._spans[-1]] ** 2).mean(axis=0))
        partners = int(np.clip(_PAIRED / (shares.sum() + 1), _FEW_PARTNERS, _MANY_PARTNERS))
        pairs = _pairs(slopes, weighted, sizes, partners) + np.array([1, 1, 0]) * self._always

        axes = np.eye(self._space.size)
        if by_chain.shape[1] >= _SETTLED_DRAWS:  # each parameter draws the later ones along
            each = by_chain[..., : len(axes)]
            cov = np.cov((each - each.mean(axis=1, keepdims=True)).reshape(-1, len(axes)).T)
            root = linalg.cholesky(cov + np.diag(0.02 * np.diag(cov) + 1e-12))
            axes = root / np.diag(root)[:, None]
        gram = sparse.tril(self._effects @ weights @ self._effects.T).tocoo()
        for chain in self._chains:
            chain.set(
                **found,
                error=error,
                cut=cut,
                least_threshold=least,
                axes=axes,
                pair_count=len(pairs),
            )
            chain.set(rates=np.pad(rates, (self._always, 0)), pairs=pairs.astype(np.int32))
            chain.arrays["gram"][: self._starts[self._latent.count]] = 0
            chain.arrays["gram"][self._starts[gram.row] + gram.col] = gram.data

        active = self._always - self._latent.count + shares.sum()
        solve = self._starts[self._latent.count] + active * (self._latent.count + active / 2)
        line = 2 * solve + (active + 50) * len(self._offset) + 5 * self._effects.nnz + 150 * active
        lines = (
            2 * shares.sum() + rates.clip(max=1).sum() + 3 * (len(axes) + 3) * (2 + active / 6) + 20
        )
        lines += shares[pairs[:, :2] - self._always].sum() / 2
        self.seconds_each = 1e-10 * (lines * line + 3 * slopes.size + 300 * len(slopes))

    def _advance(self, draws: int, thin: int, tuning: float, at: int) -> Array:
        chain = self._chains[at]
        points = np.zeros((draws, len(chain.arrays["outer"])))
        chain.set(tuning=tuning, is_greedy=self._swept < _GREEDY_SWEEPS)
        for some in blocks(draws, int(_SECONDS_PER_CALL / (thin * self.seconds_each))):
            chain.set(eta=self._etas(chain.arrays["outer"]), tried_eta=0 * self._offset)
            moves.sweep(chain.record, self._rngs[at], thin, points[some])
        return points

    def advance(self, draws: int, thin: int, tune: bool) -> Array:
        tuning = tune * min(0.5, 3 / math.sqrt(self._swept + 1))
        work = partial(self._advance, draws, thin, tuning)
        points = np.stack(list(parallel_map(work, range(len(self._chains)))))
        self._swept += draws * thin
        if tune:
            self.adapt(points[:, draws // 3 :])
        return points

    def slowest(self, points: Array) -> Array:
        outer, effects, values, _ = self._split(points)
        basis, shape = self._term.basis, (*points.shape[:2], -1)
        slopes = (values[..., self._spans[-1]].reshape(-1, len(basis)) @ basis).reshape(shape)
        largest = np.argsort(-slopes.var(axis=(0, 1)))[:_WATCHED]
        return np.concatenate([outer, effects[..., :_WATCHED], slopes[..., largest]], axis=-1)

    def constrain(self, points: Array) -> Parameters:
        (outer, effects, values, local), term = self._split(points), self._term
        found, shape = dict(self._free(outer)), (len(points), -1, len(term.basis))
        found["local_scale"] = local.reshape(-1, *term.variables[3].shape).copy()
        u, levels = values[:, self._spans[-1]].reshape(shape), values[:, None, self._spans[0]]
        shift = (self._origin @ term.to_slopes) @ u
        found |= term.named(found, u, levels - shift[:, None] if levels.size else levels)
        for each, at in zip(self._formulas, self._spans[1:-1], strict=True):
            found[each.name] = values[:, at].copy()
        found |= replace(self._parts, others=()).derive(found)
        return {**found, **self._latent.named(effects[:, self._ranks])}


def _pairs(slopes: Array, weighted: Array, sizes: Array, partners: int) -> Array:
    """Each large slope, one that is likely to take its place, and their correlation's sign."""
    firsts = np.argsort(-sizes)[:_PAIRED]
    lengths = np.sqrt(np.maximum(np.vecdot(weighted, slopes), 1e-300))
    correlations = weighted[firsts] @ slopes.T / lengths / lengths[firsts, None]
    correlations[np.arange(len(firsts)), firsts] = 0
    squares = np.minimum(correlations**2, 1)
    scores = (squares > _ALIKE**2) * sizes * squares / (1.0001 - squares)
    seconds = np.argpartition(-scores, min(partners, len(sizes) - 1), axis=1)[:, :partners]
    at, slot = np.take_along_axis(scores, seconds, axis=1).nonzero()
    pairs = np.sort([firsts[at], seconds[at, slot]], axis=0)
    found = np.column_stack([*pairs, np.sign(correlations[at, seconds[at, slot]])])
    return np.unique(found.astype(int), axis=0)
