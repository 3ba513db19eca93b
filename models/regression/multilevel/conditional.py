"""The whole posterior of a multilevel model, as a density over conditionally standard z."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg

from posterity.core.errors import InputError
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.space import Block, Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity, native_header
from posterity.models.regression.density import Parts
from posterity.models.regression.multilevel.by_rows import ByRows
from posterity.models.regression.multilevel.coordinates import Coordinates
from posterity.models.regression.multilevel.expansion import Joint, at_mode
from posterity.models.regression.multilevel.scan import working_peak
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.random import Random
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map
from posterity.priors import Flat
from posterity.system.progress import Progress

_MOST_SEARCHED = 100  # past this, weighing seldom works, and z needs no further whitening
_ROUNDS, _OUTER_STEPS, _HALVINGS = 10, 10, 20
_SETTLED, _CONVERGED = 0.5, 0.05  # in posterior sds
_LONGEST_STEP = 1.0  # in any log sd
_DIFFERENCE = 0.1
_FIRST_BLUR, _BLUR_DRAWS = 0.1, 30
_VALUES_PER_TASK = 2**18


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalDensity(TunedDensity):
    """Its own `space` is flat, and its `likelihood` holds the map, the priors and the Jacobian."""

    joint: Joint
    standardised: CompiledLikelihood

    @property
    def suits_search(self) -> bool:
        return self.size <= _MOST_SEARCHED and self.joint.space.kinks is None

    def preconditioner(self) -> Preconditioner:
        return DiagonalPreconditioner(np.zeros(self.size), np.ones(self.size))

    def placed(self, points: Array) -> tuple[Array, Array]:
        """x, and the log Jacobian plus the effects' log prior."""
        from posterity.models.regression.multilevel.standardise import place_many

        placed, volumes = np.empty(points.shape), np.empty(len(points))

        def work(at: slice) -> None:
            given = np.ascontiguousarray(points[at], dtype=float)
            place_many(self.standardised.settings, given, placed[at], volumes[at])

        list(parallel_map(work, blocks(len(points), _VALUES_PER_TASK // self.size)))
        return placed, volumes + self.standardised.y[0]

    def constrain(self, points: Array) -> Parameters:
        joint, placed = self.joint, self.placed(points)[0]
        free = joint.space.split(joint.space.constrain(placed[:, : joint.space.size]))
        effects = joint.random.named([placed[:, at[0] : at[-1] + 1] for at in joint.places])
        return {**free, **self.derive(free), **effects}

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        joint, (placed, volumes) = self.joint, self.placed(points)
        roots = joint.random.scales.triangles(
            joint.free(placed[:, : joint.space.size]), len(points)
        )
        for at, root in zip(joint.places, roots, strict=True):
            standard = np.linalg.solve(root, placed[:, at].reshape(len(root), -1, root.shape[1]).mT)
            volumes += (standard**2).sum(axis=(1, 2)) / 2 + len(at) / 2 * np.log(2 * np.pi)
            volumes += standard.shape[2] * np.linalg.slogdet(root).logabsdet
        effects = joint.random.named([placed[:, at] for at in joint.places]).values()
        reported = (values.reshape(len(points), -1) for values in effects)
        return np.hstack([placed[:, : joint.space.size], *reported]), volumes

    def log_prior(self, points: Array) -> Array:
        space, (placed, volumes) = self.joint.space, self.placed(points)
        head = placed[:, : space.size]
        return np.asarray(space.log_prior(head, space.constrain(head), jacobian=True) + volumes)

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        raise InputError(
            "The prior is no usable proposal for so many effects. Use the 'student-t' proposal."
        )

    @property
    def independent_rows(self) -> None:
        """The coordinates are fitted to all the rows."""
        return None


def joint_of(parts: Parts, random: Random) -> tuple[Joint, DensePreconditioner]:
    """With a guess at the `Space`, whose axes are those of δ times the outer widths."""
    data, family = parts.data, parts.family
    pooled = replace(parts, others=parts.others[: -1 - len(random.effects)])
    start, scale = pooled.starts(np.random.default_rng(0))[0], family.location_and_scale(data)[1]
    theta, widths = random.scales.start(data, scale / 2)
    if any(term.is_smooth for term in data.layout.random):
        widths, theta = widths * ((peak := working_peak(parts, random, theta)) / theta), peak
    scales = Space(*random.scales.blocks).start(theta, widths)
    own, fixed = sum(len(block.priors) for block in family.blocks), len(start.shift)
    order = np.r_[:own, fixed : fixed + len(scales.shift), own:fixed]
    whole = linalg.block_diag(start.axes, scales.axes)[:, order]
    axes = linalg.block_diag(np.eye(own), start.axes[own:, own:], np.eye(len(scales.shift)))
    terms = tuple(term for term in parts.terms if isinstance(term, Fixed))
    by_rows = ByRows(family, data.rows, scale)
    joint = Joint(data, by_rows, terms, random, parts.space, axes[:, order])
    return joint, DensePreconditioner(np.append(start.shift, scales.shift), whole)


def conditional_density(
    parts: Parts, random: Random, definition: Callable[[], Any]
) -> ConditionalDensity:
    """Expand at the mode given the outer parameters, move those to their own mode, and repeat.

    The outer mode is that of z = 0, which is near Laplace's marginal. The joint mode of sds and
    effects would lie far from the mass.
    """
    from posterity.models.regression.multilevel import standardise

    joint, start = joint_of(parts, random)
    size, outer = joint.places[-1][-1] + 1, joint.outer_size
    inner = native_header(parts.space, parts.compiled(parts.data.rows), jacobian=True)
    flat = Space(Block("z", [Flat()] * size, (size,)))
    cost = parts.data.x.size + joint.z.nnz

    def in_coordinates(coordinates: Coordinates) -> ConditionalDensity:
        compiled = standardise.assembled(coordinates, inner)
        return ConditionalDensity(
            flat,
            Likelihood(cost, lambda: compiled),
            lambda _: [DensePreconditioner(np.zeros(size), np.eye(size))],
            parts.derive,
            definition,
            parts.proper,
            joint=joint,
            standardised=compiled,
            known=Geometry(light_tailed=parts.space.light_tailed),
        )

    x = np.pad(start.shift, (0, size - len(start.shift)))
    root = np.diag(np.linalg.norm(start.axes[:, :outer], axis=0))
    with Progress("Fitting the coordinates"), np.errstate(all="ignore"):
        blur = np.full(parts.data.count, _FIRST_BLUR * parts.family.working_sd(parts.data))
        for _ in range(_ROUNDS):
            by_rows = replace(joint.by_rows, blur=blur)
            expansion = at_mode(
                replace(joint, by_rows=by_rows) if parts.family.predictors else joint, x
            )
            density = in_coordinates(Coordinates.of(expansion, root))
            z, turn = _outer_mode(density, root)
            root = root @ turn
            if np.linalg.norm(np.linalg.solve(turn, z)) < _SETTLED:
                break
            x = density.placed(np.pad(z, (0, size - outer))[None])[0][0]
            if parts.family.predictors:
                blur = _sds_of_eta(density, z)
        density = in_coordinates(Coordinates.of(expansion, root))
        rays = np.pad(
            root / np.linalg.norm(root, axis=1, keepdims=True), ((0, 0), (0, size - outer))
        )
        standard = size > _MOST_SEARCHED and density.falls_off(np.zeros(size), rays)
    return replace(density, known=replace(density.known, near_standard=standard))


def _sds_of_eta(density: ConditionalDensity, outer: Array) -> Array:
    joint, z = density.joint, np.random.default_rng(0).standard_normal((_BLUR_DRAWS, density.size))
    z[:, : len(outer)] = outer
    head, effects = np.hsplit(density.placed(z)[0], [joint.space.size])
    etas = joint.without_effects(joint.free(head)) + effects @ joint.z.T
    return np.asarray(etas[:, : joint.data.count].std(axis=0))


def _outer_mode(density: TunedDensity, root: Array) -> tuple[Array, Array]:
    """Newton's method on the first entries of z. Return them, and a root of their covariance."""
    count = len(root)
    z, axes = np.zeros(count), np.eye(count)

    def at(points: Array) -> tuple[Array, Array]:
        padded = np.pad(points, ((0, 0), (0, density.size - count)))
        values, gradients = density.values_and_gradients(padded)
        return values, gradients[:, :count] @ axes

    for _ in range(_OUTER_STEPS * bool(count)):
        values, slopes = at(z + _DIFFERENCE * np.vstack([np.zeros(count), axes.T, -axes.T]))
        if not np.isfinite(slopes).all():
            break
        precision = (slopes[1 + count :] - slopes[1 : 1 + count]) / (2 * _DIFFERENCE)
        curvatures, vectors = np.linalg.eigh((precision + precision.T) / 2)
        turn = vectors / np.sqrt(np.abs(curvatures) + 1e-12)
        turn /= np.maximum(np.linalg.norm(root @ axes @ turn, axis=0) / _LONGEST_STEP, 1)
        axes, whitened = axes @ turn, slopes[0] @ turn
        if np.linalg.norm(whitened) < _CONVERGED:
            break
        step = axes @ whitened
        step /= max(np.abs(root @ step).max() / _LONGEST_STEP, 1)
        trials = (z + step / 2**i for i in range(_HALVINGS))
        z = next((trial for trial in trials if at(trial[None])[0][0] > values[0]), z)
    return z, axes
