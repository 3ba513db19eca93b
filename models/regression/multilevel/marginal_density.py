"""The posterior of a Gaussian multilevel model's noise and hyperparameters alone."""

import itertools
import math
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import linalg

from posterity.core.layout import INTERCEPT
from posterity.densities.density import Density
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.space import Space
from posterity.models.regression.multilevel.integrated import Integrated
from posterity.models.regression.multilevel.scan import peaks, scanned
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import sole_use_of_pytensor

_GRADIENT_STEP, _HESSIAN_STEP = 1e-4, 0.02  # in unconstrained units, and in posterior sds
_SLOW_COST = 2_000_000
START_SHARE = 0.7  # of the residual sd, for the noise and for each term


@struct
class MarginalDensity(Density):
    """It has few parameters and takes many points at once, so its derivatives are differences."""

    model: Integrated
    jacobian: bool = True

    @cached_property
    def size(self) -> int:
        return self.space.size

    @cached_property
    def proper(self) -> bool:
        return self.model.noise.proper and not self.model.linear.prior.flat.any()

    @cached_property
    def geometry(self) -> Geometry:
        slow = self.model.cost > _SLOW_COST
        return Geometry(light_tailed=self.space.light_tailed, cheap_hessian=True, slow_values=slow)

    @cached_property
    def space(self) -> Space:
        return Space(*self.model.noise.blocks, *self.model.latent.blocks)

    @cached_property
    def _rival(self) -> int | None:
        """The place of a group's sd that the data can hardly tell from the noise."""
        linear, latent = self.model.linear, self.model.latent
        for at, i in enumerate(latent.inferred if linear.noise.prior else (), 1):
            is_level = latent.hyperparameters[i].label.startswith(f"{INTERCEPT} | ")
            if is_level and 2 * latent.owners[i].shape[0] > linear.statistics.count:
                return at
        return None

    @property
    def is_curved(self) -> bool:
        """Whether only these coordinates suit a sampler."""
        return self._rival is not None

    def _in_space(self, points: Array) -> Array:
        """With such a rival, the posterior is a thin arc. The log of the total sd and of the ratio
        straighten it, and their Jacobian is 1.
        """
        if (at := self._rival) is None:
            return points
        found = points.copy()
        found[:, 0] -= np.logaddexp(0, 2 * points[:, at]) / 2
        found[:, at] += found[:, 0] - math.log(self.model.noise_unit)
        return found

    def _from_space(self, points: Array) -> Array:
        if (at := self._rival) is None:
            return points
        found = points.copy()
        found[:, at] -= points[:, 0] - math.log(self.model.noise_unit)
        found[:, 0] += np.logaddexp(0, 2 * found[:, at]) / 2
        return found

    def values(self, points: Array) -> Array:
        points = self._in_space(points)
        thetas = self.space.constrain(points)
        values = self.model.log_likelihood(self.model.thetas(self.space.split(thetas), len(points)))
        values += self.space.log_prior(points, thetas, self.jacobian)
        return np.where(values < np.inf, values, -np.inf)

    def log_prior(self, points: Array) -> Array:
        points = self._in_space(points)
        return self.space.log_prior(points, self.space.constrain(points), self.jacobian)

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        steps = _GRADIENT_STEP * np.vstack(
            [np.zeros(self.size), np.eye(self.size), -np.eye(self.size)]
        )
        found = self.values((points[:, None] + steps).reshape(-1, self.size)).reshape(
            len(points), -1
        )
        up, down = np.split(found[:, 1:], 2, axis=1)
        return found[:, 0], (up - down) / (2 * _GRADIENT_STEP)

    def value_and_gradient(self, point: Array) -> tuple[float, Array]:
        values, gradients = self.values_and_gradients(point[None])
        return float(values[0]), gradients[0]

    def hessian(self, around: DensePreconditioner) -> Array:
        i, j = np.triu_indices(self.size, 1)
        axes = np.eye(self.size)
        steps = _HESSIAN_STEP * np.vstack([axes, axes[i] + axes[j]])
        found = self.values(around.place(np.vstack([np.zeros(self.size), steps, -steps])))
        bends = (np.add(*np.split(found[1:], 2)) - 2 * found[0]) / _HESSIAN_STEP**2
        hessian = np.diag(bends[: self.size])
        hessian[i, j] = hessian[j, i] = (bends[self.size :] - bends[i] - bends[j]) / 2
        return hessian

    def constrain(self, points: Array) -> Parameters:
        free = self.space.split(self.space.constrain(self._in_space(points)))
        return {**free, **self.model.latent.derive(free)}

    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        return [
            DensePreconditioner(self._from_space(f.shift[None])[0], f.axes) for f in self.guesses()
        ]

    def guesses(self) -> list[DensePreconditioner]:
        """In the `space`, best first."""
        model, (values, widths) = self.model, self._noise_start()
        theta, axes = model.latent.start(model.linear.data, START_SHARE * model.rough_sd)
        start = self.space.start(np.append(values, theta), linalg.block_diag(np.diag(widths), axes))
        logs = scanned(model.latent, groups=not self.geometry.slow_values)
        return [replace(start, shift=each) for each in peaks(self._profiled, start.shift, logs)]

    def _noise_start(self) -> tuple[Array, Array]:
        """A value and a width for each of its free parameters."""
        model = self.model
        sd = np.full(len(model.noise.blocks), START_SHARE * model.rough_sd * model.noise_unit)
        return sd, sd / (2 * model.linear.statistics.count) ** 0.5

    def _profiled(self, points: Array) -> Array:
        """Log densities in the `space`, after scaling the sds in place to suit the residuals."""
        model, space, noise = self.model, self.space, self.model.noise

        def thetas() -> Array:
            return model.thetas(space.split(space.constrain(points)), len(points))

        if noise.prior:
            log_ratio = np.log(model.best_variance(own := thetas()) / own[:, -1])[:, None] / 2
            points[:, : len(noise.blocks[0].priors)] += log_ratio
            points[:, scanned(model.latent, groups=True)] += log_ratio
        values = model.log_likelihood(thetas())
        values += space.log_prior(points, space.constrain(points), jacobian=True)
        return np.where(values < np.inf, values, -np.inf)

    def without_jacobian(self) -> Density:
        return replace(self, jacobian=False)

    def in_definition(self, points: Array) -> tuple[Array, Array]:
        """p(θ, y) = p(θ, w, b, y)/p(w, b | θ, y), at any draw of w and b."""
        model, points = self.model, self._in_space(points)
        first = self.size - len(model.latent.inferred)
        thetas = model.thetas(self.space.split(self.space.constrain(points)), len(points))
        normals = np.random.default_rng(0).standard_normal((len(points), model.pattern.size - 1))
        normals *= not model.system.constraints.shape[0]
        found, logs = [], []
        for point, theta, own in zip(points, thetas, normals, strict=True):
            drawn = model.named(*model.at_normals(theta, own))
            coef, *effects = (values.ravel() for values in drawn.values())
            found.append(np.concatenate([point[:first], coef, point[first:], *effects]))
            logs.append(-model.log_density_of_normals(theta, own))
        return np.array(found), np.array(logs)

    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        import pymc as pm

        from posterity.densities.pymc.density import INTERPRETED

        priors = itertools.chain(*(block.priors for block in self.space.blocks))
        with sole_use_of_pytensor():
            each = [prior.pymc(shape=count) for prior in priors]
            thetas = np.column_stack(pm.draw(each, random_seed=rng, mode=INTERPRETED))
        return self._from_space(self.space.unconstrain(thetas))
