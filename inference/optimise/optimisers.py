"""Optimisers that a user can pick for `map`. Each climbs a log density from one start."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from posterity.core.errors import InputError
from posterity.core.spec import Spec, number, whole_number
from posterity.densities.density import Density
from posterity.densities.mode import newton, quasi_newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.densities.trail import Trail
from posterity.inference.optimise.minibatches import batches
from posterity.numerics.arrays import Array
from posterity.numerics.threads import checkpoint

type Trajectory = tuple[Trail, Array]
"""The steps taken, and the answer."""

_FLAT = 1e-5  # the length of a gradient in the start's coordinates
_AVERAGED_SHARE = 0.25


class Optimiser(Spec, ABC):
    name: ClassVar[str]

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if name in ("steps", "batch", "epochs"):
                whole_number(name, given, most=10_000_000)
            elif name == "rate" and given is not None:
                number(name, given, positive=True)

    @abstractmethod
    def climb(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> Trajectory: ...


@dataclass(frozen=True)
class GradientDescent(Optimiser):
    """w ← w − η·g. With no `rate` η, each step is halved until it descends.

    Steps are taken in coordinates scaled to the data, unless `scaled` is False.
    """

    rate: float | None = None
    steps: int = 5000
    scaled: bool = True

    name = "gradient-descent"

    def climb(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> Trajectory:
        axes = start.axes if self.scaled else np.eye(density.size)
        point, rate = start.shift, self.rate or 1.0
        value, gradient = density.value_and_gradient(point)
        trail = _trail_from(density, point)
        while len(trail.values) <= self.steps:
            checkpoint()
            if not _FLAT < np.linalg.norm(gradient @ start.axes) < math.inf:
                break
            slope = gradient @ axes
            tried = point + rate * axes @ slope
            found = density.value_and_gradient(tried)
            if self.rate is None and not found[0] >= value + rate * (slope @ slope) / 2:
                if np.array_equal(tried, point):
                    break
                rate /= 2
                continue
            point, (value, gradient), rate = tried, found, self.rate or 1.5 * rate
            trail.visit(value, point)
        return trail, point


@dataclass(frozen=True)
class SGD(Optimiser):
    """Gradient descent on `batch` rows at a time. The trail has one value for each epoch.

    The rate falls from `rate` to zero, and the last quarter of the points are averaged. With no
    `rate`, it follows from the curvature at the start.
    """

    batch: int = 32
    rate: float | None = None
    epochs: int = 200
    scaled: bool = True

    name = "sgd"

    def climb(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> Trajectory:
        axes = start.axes if self.scaled else np.eye(density.size)
        stream, per_epoch = batches(density, self.batch, rng)
        rate = self.rate or min(0.5, 4 / per_epoch) / _steepest(density, start, axes)
        point = start.shift
        trail, late = _trail_from(density, point), []
        for epoch in range(self.epochs):
            step, visited = rate * (1 - epoch / self.epochs) ** 2, np.zeros(density.size)
            for rows in itertools.islice(stream, per_epoch):
                point = point + step * axes @ (density.on_batch(point[None], rows)[0] @ axes)
                visited += point / per_epoch
            trail.visit(density.value_and_gradient(point)[0], point)
            if not math.isfinite(trail.values[-1]):
                return trail, point
            if epoch + 1 >= (1 - _AVERAGED_SHARE) * self.epochs:
                late.append(visited)
        return trail, np.mean(late, axis=0)


@dataclass(frozen=True)
class Newton(Optimiser):
    """w ← w − H⁻¹g, damped where H is not definite or the step does not descend."""

    steps: int = 60

    name = "newton"

    def climb(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> Trajectory:
        trail = Trail()
        mode = newton(density, start, point_only=True, trail=trail, steps=self.steps)
        if len(trail.values) == self.steps:
            trail.visit(mode.value, mode.laplace.shift)
        return trail, mode.laplace.shift


@dataclass(frozen=True)
class LBFGS(Optimiser):
    """Limited-memory BFGS."""

    steps: int = 1000

    name = "lbfgs"

    def climb(
        self, density: Density, start: DensePreconditioner, rng: np.random.Generator
    ) -> Trajectory:
        trail = _trail_from(density, start.shift)
        return trail, quasi_newton(density, start, self.steps, trail)[1]


OPTIMISERS: dict[str, type[Optimiser]] = {
    kind.name: kind for kind in (GradientDescent, SGD, Newton, LBFGS)
}


def _trail_from(density: Density, point: Array) -> Trail:
    trail = Trail()
    trail.visit(density.value_and_gradient(point)[0], point)
    return trail


def _steepest(density: Density, start: DensePreconditioner, axes: Array) -> float:
    change = DensePreconditioner(np.zeros(density.size), start.axes).locate(axes.T)
    hessian = change @ density.hessian(start) @ change.T
    if not np.isfinite(hessian).all():
        raise InputError("The curvature at the start is not finite. Give SGD a rate.")
    return float(np.linalg.norm(hessian, 2))
