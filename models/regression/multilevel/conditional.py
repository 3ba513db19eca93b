"""The whole posterior of a model with Gaussian terms, in conditionally standard coordinates z."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from posterity.core.errors import InputError
from posterity.densities.blocked import Blocked, Mode
from posterity.densities.density import Compiled, Density
from posterity.densities.geometry import Geometry
from posterity.densities.mode import newton
from posterity.densities.preconditioners import (
    DensePreconditioner,
    DiagonalPreconditioner,
    Preconditioner,
)
from posterity.densities.space import Block, Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.multilevel import standardise
from posterity.models.regression.multilevel.by_rows import Saturated
from posterity.models.regression.multilevel.coordinates import Expansion, Neighbour, header
from posterity.models.regression.multilevel.penalised import Joint
from posterity.models.regression.multilevel.scan import peaks, scanned
from posterity.models.regression.multilevel.system import System
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import Flat
from posterity.system.progress import Progress

_MOST_SEARCHED = 100  # past this, importance sampling seldom works, and z needs no more whitening
_ROUNDS, _OUTER_STEPS = 10, 10
_SETTLED, _SOLVED = 0.5, 0.1  # in posterior sds
_WIDEST, _LONGEST_STEP = 1.5, 0.3  # in any log sd
_FIRST_BLUR, _BLUR_DRAWS = 0.1, 30
_LOG_SHARPENINGS = np.arange(8.0)
_FEW_CELLS = 1_000_000
_TAIL, _STRETCHES = 3.0, 1.25 ** np.arange(10)  # in sds, and times that


@struct
class ConditionalDensity(Density):
    joint: Joint
    _blocked: Blocked

    @property
    def blocked(self) -> Blocked:
        return self._blocked

    @cached_property
    def size(self) -> int:
        system = self.joint.system
        return int(self.joint.parts.space.size + system.latent.count + system.constraints.shape[0])

    @cached_property
    def proper(self) -> bool:
        return self.joint.parts.proper

    @cached_property
    def geometry(self) -> Geometry:
        rays = self.outer_slice(np.eye(self.blocked.outer))
        standard = self.size > _MOST_SEARCHED and self.falls_off(np.zeros(self.size), rays)
        light = self.joint.parts.space.light_tailed
        return Geometry(near_standard=standard, light_tailed=light, worth_threads=True)

    @property
    def seconds_each(self) -> float:
        return self.blocked.seconds_each

    @property
    def suits_search(self) -> bool:
        return self.size <= _MOST_SEARCHED and self.joint.parts.space.kinks is None

    def preconditioner(self) -> Preconditioner:
        return DiagonalPreconditioner(np.zeros(self.size), np.ones(self.size))

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        return [self.preconditioner().dense()]

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        return self.blocked.at(points, Mode.WHOLE)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        values, gradients = self.values_and_gradients(point[None])
        return float(values[0]), gradients[0]

    def values(self, points: Array) -> Array:
        values = self.blocked.at(points, Mode.INNER)[0]
        return np.where(values < np.inf, values, -np.inf)

    def placed(self, points: Array) -> tuple[Array, Array, Array]:
        """Points of the `Space`, the effects, and the effects' log prior plus the log Jacobian."""
        volumes, placed = self.blocked.at(points, Mode.PLACE)
        heads, effects = np.hsplit(placed, [self.joint.parts.space.size])
        return heads, effects[:, : self.joint.system.latent.count], volumes

    def constrain(self, points: Array) -> Parameters:
        return self.blocked.named(self.blocked.at(points, Mode.PLACE)[1])

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        system, (heads, effects, volumes) = self.joint.system, self.placed(points)
        thetas = system.latent.thetas(self.joint.free(heads), len(points))
        volumes -= [system.log_prior(*each) for each in zip(thetas, effects, strict=True)]
        reported = (each.reshape(len(points), -1) for each in system.latent.named(effects).values())
        return np.hstack([heads, *reported]), volumes

    def log_prior(self, points: Array) -> Array:
        space, (heads, _, volumes) = self.joint.parts.space, self.placed(points)
        return np.asarray(space.log_prior(heads, space.constrain(heads), jacobian=True) + volumes)

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        raise InputError(
            "The prior is no usable proposal for so many effects. Use the 'student-t' proposal."
        )

    def without_jacobian(self) -> Density:
        raise NotImplementedError("a point estimate integrates the effects out")

    @cached_property
    def _for_nuts(self) -> TunedDensity:
        addresses = np.array([self.blocked.function, self.blocked.table.address]).view(float)
        function = CompiledLikelihood(
            standardise.as_likelihood, np.empty((0, 0)), settings=addresses, keep_alive=self.blocked
        )
        return _flat(self.size, function.alone())

    def compiled(self, frame: Preconditioner) -> Compiled | None:
        return self._for_nuts.compiled(frame)

    def outer_slice(self, outer: Array) -> Array:
        """Points whose inner coordinates are 0."""
        return np.pad(outer, ((0, 0), (0, self.size - self.blocked.outer)))

    @cached_property
    def _inner(self) -> Array:
        """An opposite pair of inner coordinates. Many effects average over those by themselves."""
        pair = np.outer([1, -1], np.random.default_rng(0).standard_normal(self.size))
        pair[:, : self.blocked.outer] = 0
        return pair if self.size > _MOST_SEARCHED else 0 * pair[:1]

    def _about(self, outer: Array) -> Array:
        return np.asarray(self.outer_slice(outer)[:, None] + self._inner).reshape(-1, self.size)

    def marginal(self, outer: Array) -> Array:
        """Roughly the outer coordinates' log marginal."""
        return self.values(self._about(outer)).reshape(len(outer), len(self._inner)).mean(axis=1)

    def marginal_and_slopes(self, outer: Array) -> tuple[float, Array]:
        """The same at one point. Its slopes cost several factorisations."""
        values, gradients = self.values_and_gradients(self._about(outer[None]))
        value = values.mean()
        return value if value < np.inf else -np.inf, gradients[:, : len(outer)].mean(axis=0)

    def predictors(self, outer: Array) -> tuple[Array, Array]:
        """Their means at these outer coordinates, and the sds of η."""
        joint, inner = self.joint, self.size - len(outer)
        if inner <= _MOST_SEARCHED and inner * joint.parts.data.count <= _FEW_CELLS:
            moves = np.eye(inner) * inner**0.5  # which give the sds exactly
        else:
            moves = np.random.default_rng(0).standard_normal((_BLUR_DRAWS, inner))
        points = np.pad(moves, ((1, 0), (len(outer), 0)))
        heads, effects, _ = self.placed(self.outer_slice(outer[None]) + points)
        etas = joint.without_effects(joint.free(heads)) + joint.system.shift(effects.T)
        own = etas[: joint.system.latent.predictors]
        return etas[..., 0].copy(), np.sqrt(np.square(own[..., 1:] - own[..., :1]).mean((0, 2)))


def conditional_density(parts: Parts, system: System) -> ConditionalDensity:
    """Fit a Gaussian given the outer parameters, move those to their own mode, and repeat.

    Each row's log-likelihood is averaged over the last Gaussian, so it tends to the variational
    one. Where a level has a row or two, that at the mode would follow the sds poorly.
    """
    joint, start = Joint.of(parts, system)
    if system.latent.is_saturated:
        fitted = parts.family.working_response(parts.data.rows)[0]
        joint = replace(joint, by_rows=Saturated(**vars(joint.by_rows), fitted=fitted))
    inner, outer, count = header(joint), joint.outer, system.latent.count

    def expanded(
        head: Array, effects: Array, blur: Array, neighbours: list[Neighbour]
    ) -> Expansion:
        blurred = replace(joint, by_rows=replace(joint.by_rows, blur=blur))
        mode = blurred.mode(head, effects, _SOLVED)[0]
        return Expansion(blurred, mode.state, mode.point[:count], neighbours)

    def density_of(
        expansion: Expansion, root: Array, bends: Array | float = 0.0
    ) -> ConditionalDensity:
        return ConditionalDensity(
            joint, expansion.blocked(inner, root, np.broadcast_to(bends, (len(outer), 2)))
        )

    with Progress("Fitting the coordinates"), np.errstate(all="ignore"):
        blur = np.full(parts.data.count, _FIRST_BLUR * parts.family.working_sd(parts.data))
        neighbours = [Neighbour(_LONGEST_STEP / 3, blur)] * len(outer)
        expansion = expanded(start.shift, np.zeros(count), blur, neighbours)
        density = density_of(expansion, root := np.diag(np.linalg.norm(start.axes[outer], axis=1)))
        z = _scanned(density, root, expansion.powers)
        for turn in range(_ROUNDS):
            z, axes = _outer_mode(density, z)
            back, root = np.linalg.inv(root), root @ axes
            root /= np.maximum(np.linalg.norm(root, axis=1, keepdims=True) / _WIDEST, 1)
            if turn and np.linalg.norm(np.linalg.solve(axes, z)) < _SETTLED:
                break
            head, effects, _ = density.placed(density.outer_slice(z[None]))
            following = expanded(head[0], effects[0], *_around(density, z, root, back))
            density, z = density_of(following, root), 0 * z
            if not np.isfinite(density.values(density.outer_slice(z[None]))).all():
                break
            expansion = following
        return density_of(expansion, root, _bends(density_of(expansion, root), root))


def _around(
    density: ConditionalDensity, z: Array, root: Array, back: Array
) -> tuple[Array, list[Neighbour]]:
    """The sds of η at z, and the neighbours. `back` takes a move of the outer parameters to z."""
    (etas, blur), steps = (
        density.predictors(z),
        np.linalg.norm(root, axis=1).clip(max=_LONGEST_STEP),
    )
    # With few effects they hardly hold the sds back, and one scale cannot suit several predictors.
    if density.size <= _MOST_SEARCHED or len(etas) > 1:
        return blur, [Neighbour(step, blur) for step in steps]
    each = (
        (step, *density.predictors(z + step * way)) for step, way in zip(steps, back.T, strict=True)
    )
    return blur, [Neighbour(step, own, moved - etas) for step, moved, own in each]


def _flat(size: int, likelihood: Likelihood) -> TunedDensity:
    space = Space(Block("z", [Flat()] * size, (size,)))
    return TunedDensity(space, likelihood, lambda _: [], lambda _: {}, None, False)


def _scanned(density: ConditionalDensity, root: Array, powers: Array) -> Array:
    """Outer coordinates at the best of a scan. Each trial also has the noise at its best."""
    joint, back = density.joint, np.linalg.inv(root).T
    sharper = powers * (np.arange(len(root)) < joint.by_rows.family.inferred)
    steps = _LOG_SHARPENINGS if sharper.any() else np.zeros(1)
    sharper = np.outer(steps, sharper / max(sharper @ sharper, 1))

    def profiled(moves: Array) -> Array:
        trials = moves[:, None] + sharper
        values = density.marginal(trials.reshape(-1, len(root)) @ back).reshape(len(moves), -1)
        moves[:] = trials[np.arange(len(moves)), values.argmax(axis=1)]
        return np.asarray(values.max(axis=1))

    logs = scanned(joint.system.latent, groups=False)
    return np.asarray(peaks(profiled, np.zeros(len(root)), logs)[0] @ back)


def _outer_mode(density: ConditionalDensity, start: Array) -> tuple[Array, Array]:
    """With a root of the covariance there."""
    found = DensePreconditioner(start, np.eye(len(start)))
    if len(start):
        sliced = _flat(len(start), Likelihood(0, None, density.marginal_and_slopes))
        found = newton(sliced, found, point_only=True, steps=_OUTER_STEPS).laplace
    return found.shift, found.axes


def _bends(density: ConditionalDensity, root: Array) -> Array:
    """For each outer parameter and side, the stretch that brings its tail in to a Gaussian's."""
    rays = root / np.linalg.norm(root, axis=1, keepdims=True)
    steps = _TAIL * np.multiply.outer([-1, 1], np.append(0, _STRETCHES))
    points = (rays[:, None, None] * steps[..., None]).reshape(
        2 * len(root) * steps.shape[1], len(root)
    )
    values = density.marginal(points).reshape(len(root), *steps.shape)
    drops = np.maximum.accumulate(np.minimum(values[..., :1] - values[..., 1:], 1e3), axis=-1)
    far = [[np.interp(_TAIL**2 / 2, side, _STRETCHES) for side in each] for each in drops]
    return np.asarray((np.reshape(far, (-1, 2)) - 1) * (1 + _TAIL) ** 3 / _TAIL**4)
