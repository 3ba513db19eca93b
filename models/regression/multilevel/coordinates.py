"""What `standardise` reads: a Gaussian fitted to the effects and coefficients at their mode."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from posterity.densities.blocked import SIGNATURE, Blocked
from posterity.densities.native import compiled
from posterity.densities.tuned import native_header
from posterity.models.regression.multilevel import crossed, standardise
from posterity.models.regression.multilevel.assembly import Assembly
from posterity.models.regression.multilevel.penalised import Joint, State
from posterity.numerics.arrays import Array, Parameters, Sparse
from posterity.numerics.pointers import Table
from posterity.numerics.structs import struct

_NEGLIGIBLE = 1e-6  # a Gaussian response's falls are rounding, and need no entries
_GIVEN_PIVOT = 1e100  # the given unknowns are factored with the rest, and must not stop it
_CHANGES, _NO_LIMIT = (-8, -0.3, 0, 0.3, 8), 1e6  # in the log of a parameter
_LEAST_BUDGET, _CELLS_PER_ROW = 30_000, 10


class Neighbour(NamedTuple):
    """Where one outer parameter is a `step` higher: the sds of η, and how far its means move."""

    step: float
    blur: Array
    moves: Array | float = 0.0


@struct
class Expansion:
    """To second order in the unknowns, and to first order in the outer parameters."""

    joint: Joint
    state: State
    effects: Array
    neighbours: list[Neighbour]

    @cached_property
    def _information(self) -> tuple[Sparse, Array, Array]:
        """B, its columns for the given unknowns, and the slopes of its log scale."""
        joint, state, given, powers = self.joint, self.state, [], []
        weights = joint.by_rows.weights(joint.by_rows.curvature(state.etas, state.free))
        columns = joint.columns(state.head)
        gradient = joint.gradient(state, columns)
        for at, (step, blur, moves) in zip(joint.outer, self.neighbours, strict=True):
            by_rows = replace(joint.by_rows, blur=blur)
            free = joint.free(state.head + step * np.eye(1, len(state.head), at))
            there = by_rows.weights(by_rows.curvature(state.etas + moves, free))
            ratio = there[0, 0].sum() / weights[0, 0].sum()
            ratio = ratio if 0 < ratio < math.inf else 1.0
            moved = state._replace(slopes=by_rows.at(state.etas, free)[1])
            fall = gradient - joint.gradient(moved, columns) / ratio
            given.append(np.where(np.abs(fall) > _NEGLIGIBLE * np.abs(gradient), fall / step, 0))
            powers.append(math.log(ratio) / step)
        information = joint.information(state.head, weights, columns)
        return information, np.array([*given, gradient]), np.array(powers)

    @property
    def powers(self) -> Array:
        return self._information[2]

    @cached_property
    def _limits(self) -> Array:
        """For each outer parameter and side: the change at which its effect on the rows levels off.

        An sd near 0 does nothing, and a negative binomial's shape ends in the Poisson.
        """
        joint, (head, _, etas, _) = self.joint, self.state
        parts, by_rows = joint.parts, replace(joint.by_rows, blur=None)
        guesses = parts.family.working_response(parts.data.rows)[0]

        def log_information(at: np.integer, change: float) -> float:
            free = joint.free(head + change * np.eye(1, len(head), at))
            curvature = by_rows.curvature(np.vstack([guesses, etas[1:]]), free)
            return float(np.log(by_rows.weights(curvature)[0, 0].sum()))

        found = np.ones((len(joint.outer), 2))
        found[: by_rows.family.inferred] = _NO_LIMIT
        for at in np.flatnonzero(parts.space.coordinates[: by_rows.family.inferred, 0] == 1):
            low, below, centre, above, high = (log_information(at, each) for each in _CHANGES)
            slope = (above - below) / (_CHANGES[3] - _CHANGES[1])
            ends = np.array([centre - low, high - centre]) / (slope + 1e-300)
            found[at] = np.where((ends > 0) & (ends < _CHANGES[-1] / 2), ends.clip(0.5), _NO_LIMIT)
        return found

    @cached_property
    def assembly(self) -> Assembly:
        joint, system, (information, given, _) = self.joint, self.joint.system, self._information
        precision, is_huge = joint.precision(self.state.free)[0], crossed.are_too_large(system)
        if is_huge:
            information = crossed.stand_in(system, information + precision) - precision
        given = given.copy()
        given[-1] += information @ np.pad(self.effects, (0, joint.axes.shape[1]))
        corner = sparse.eye_array(len(given)) * _GIVEN_PIVOT
        matrix = sparse.block_array([[information, given.T], [given, corner]], format="csr")
        pattern, base = system.patterned(
            matrix, crossed.large(system) if is_huge else system.interior
        )
        precision.resize((pattern.size, pattern.size))
        every, members = np.full(pattern.size, pattern.size), system.constraints.tocoo()
        whole = Assembly(system, pattern, every, base, system.entries)
        first, second = map(
            np.append, system.entries[:2], (matrix.shape[0] + members.row, members.col)
        )
        reach = pattern.stages(first, second, max(self.cost / 4, _LEAST_BUDGET), frozen=is_huge)
        if np.array_equal(reach, every):
            return whole
        factored = whole.factored(system.latent.thetas(self.state.free, 1)[0])
        base = pattern.frozen(factored, reach) - pattern.entries(precision)
        return replace(whole, reach=reach, base=base)

    @property
    def cost(self) -> int:
        """Of a pass over the rows, in array cells."""
        rows, fixed = self.joint.system.rows, self.joint.axes.shape[1]
        return int(
            len(rows) * (_CELLS_PER_ROW + fixed + sum(2 * own.z.shape[1] for own in rows.random))
        )

    def blocked(self, inner: tuple[Array, object], root: Array, bends: Array) -> Blocked:
        """`inner` is the native header of the rest of the model.

        The outer parameters lie about the mode with covariance `root`·`root`ᵀ, and then each side
        of each is stretched by its `bends`.
        """
        joint, assembly, latent = self.joint, self.assembly, self.joint.system.latent
        pattern, space, family = assembly.pattern, joint.parts.space, joint.by_rows.family.inferred
        fixed = joint.axes[family : family + joint.axes.shape[1]]
        effects = latent.count + (multipliers := joint.system.constraints.shape[0])
        unknowns, size = effects + len(fixed), space.size + effects
        order = np.where(
            pattern.order < latent.count, pattern.order, pattern.order - pattern.size + effects
        )
        sds, hyperparameters = np.linalg.norm(root, axis=1), joint.outer[family:]
        constant = np.linalg.slogdet(root).logabsdet + np.linalg.slogdet(fixed).logabsdet
        constant -= effects / 2 * math.log(2 * math.pi)
        known = latent.thetas(self.state.free, 1)[0]
        owners = [latent.owners[i].place for i in latent.inferred]
        inferred = np.transpose([latent.inferred, space.coordinates[hyperparameters, 0], owners])
        coefficients, cells = joint.system.coefficient_spans[-1].stop, len(pattern.rows)
        lengths = [assembly.work_size, 2 + 2 * len(root), len(known), space.size, pattern.size]
        lengths += [pattern.size, pattern.size, size, size, coefficients, coefficients, cells]
        table = Table(
            *(assembly.table, inner[0].ctypes.data, np.array([constant]), space.size, family),
            *(len(root), effects, multipliers, unknowns, order),
            *(self.state.head, root / sds[:, None], np.column_stack([sds, bends]), fixed),
            *(self.powers, self._limits, len(known), known, inferred.astype(int), size),
            *(8 * np.cumsum(lengths)),
            keep_alive=inner,
        )
        function = compiled(standardise.log_density, SIGNATURE).address
        total = self.cost + 2 * cells + (work := pattern.work(assembly.reach).sum())
        own = len(root), function, table, sum(lengths), 1e-9 * total, work / total
        return Blocked(*own, partial(_named, joint))


def _named(joint: Joint, placed: Array) -> Parameters:
    parts, latent = joint.parts, joint.system.latent
    heads, effects = np.hsplit(placed, [parts.space.size])
    free = parts.space.split(parts.space.constrain(heads))
    return {**free, **parts.derive(free), **latent.named(effects[:, : latent.count])}


def header(joint: Joint) -> tuple[Array, object]:
    """Of all of the log density but the effects' prior."""
    parts = joint.parts
    return native_header(parts.space, parts.compiled(parts.data.rows), jacobian=True)
