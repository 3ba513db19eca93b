"""A log posterior over one unconstrained vector: all that an engine needs to know."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.core.checks import Check
from posterity.densities.geometry import Geometry
from posterity.densities.preconditioners import DensePreconditioner, Preconditioner, differences
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import checkpoint

if TYPE_CHECKING:
    from posterity.densities.blocked import Blocked
    from posterity.densities.concave import Concave

MOST_SEARCHED = 5000
"""The most parameters that a mode search takes. Each of its P × P matrices is then 200 MB."""
STOPPED = -1e100
"""The log density for a sampler that must stop, with a gradient of ones. It ends the trajectory as
a divergence. An error or −∞ at a point that nutpie has already accepted would make it panic."""
_FAR = 4.0  # sds


@struct
class Kinks:
    """Terms −rate·|u − location| of the log density, for the coordinates in `index`."""

    index: Array
    location: Array
    rate: Array


@struct
class Compiled:
    """C functions for a sampler to call without Python, and the memory that they read."""

    log_density: Any
    copy_point: Any
    header: Array
    keep_alive: object

    def stop(self) -> None:
        """Make every further call give `STOPPED`. The functions watch the header's last entry."""
        self.header[-1, -1] = 1


class Symmetry(ABC):
    """The density has several equal copies, such as a mixture's orders of its components."""

    @property
    @abstractmethod
    def log_copies(self) -> float: ...

    @abstractmethod
    def fold(self, points: Array) -> Array:
        """Each point's image in one chosen copy."""

    @abstractmethod
    def is_folded(self, points: Array) -> Array: ...

    @abstractmethod
    def identified(self, points: Array) -> Array:
        """(S, Q): quantities that are the same in every copy, and describe what is predicted."""

    # Where the density's modes are unknown, so is the copy to choose.

    def learn(self, points: Array) -> None:  # noqa: B027
        """Choose a copy that keeps together these rough draws, which may lie in any copies."""

    def splits(self, point: Array, rng: np.random.Generator) -> Array:
        """Points where one component has left its place, to share that of another."""
        return np.empty((0, len(point)))


class Density(ABC):
    """log p(u, data), Jacobian included, where u is the flat vector of unconstrained values."""

    symmetry: Symmetry | None = None

    @property
    @abstractmethod
    def size(self) -> int: ...

    @property
    @abstractmethod
    def proper(self) -> bool:
        """Whether the prior is normalised, so that the integral of the density is the evidence."""

    @property
    def geometry(self) -> Geometry:
        return Geometry()

    @property
    def kinks(self) -> Kinks | None:
        return None

    @property
    def seconds_each(self) -> float:
        """A rough time for one value. It is estimated from sizes, so one seed gives one answer."""
        return 1e-3 if self.geometry.slow_values else 1e-5

    @property
    def suits_search(self) -> bool:
        """Whether samplers should search for its modes, and whiten there with a P × P matrix."""
        return self.size <= MOST_SEARCHED

    def preconditioner(self) -> Preconditioner:
        """The coordinates to sample in without a mode. Chains start around their origin."""
        return self.starts(np.random.default_rng(0))[0]

    @abstractmethod
    def value_and_gradient(self, point: Array) -> tuple[float, Array]: ...

    @abstractmethod
    def constrain(self, points: Array) -> Parameters:
        """The free and derived variables at each row of `points`."""

    @abstractmethod
    def starts(self, rng: np.random.Generator) -> list[DensePreconditioner]:
        """Where to search from, best guess first, each with a guess at the posterior's shape."""

    @abstractmethod
    def without_jacobian(self) -> "Density":
        """The same function, but as a density of the model's own parameters."""

    @abstractmethod
    def sample_prior(self, count: int, rng: np.random.Generator) -> Array:
        """Points drawn from the prior. It raises `InputError` if that has no sampler."""

    @abstractmethod
    def log_prior(self, points: Array) -> Array:
        """The part of `values` that is not the likelihood. It holds the Jacobian."""

    def swapped(self, point: Array) -> Array:
        """Points at which a near copy of this one may lie, which no `symmetry` accounts for."""
        return np.empty((0, self.size))

    def in_definition(self, points: Array) -> tuple[Array, Array] | None:
        """If its coordinates are not the PyMC model's: the points there, and the log Jacobian."""
        return None

    def judged(self, points: Array) -> Array:
        """The unconstrained quantities whose sds must be sound."""
        return points

    def values_and_gradients(self, points: Array) -> tuple[Array, Array]:
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        for row, point in enumerate(points):
            checkpoint()
            values[row], gradients[row] = self.value_and_gradient(point)
        return values, gradients

    def values(self, points: Array) -> Array:
        """−∞ where the density cannot be evaluated."""
        values = self.values_and_gradients(points)[0]
        return np.where(values < np.inf, values, -np.inf)

    def falls_off(self, centre: Array, steps: Array) -> bool:
        """Whether its tails are near Gaussian along each of `steps`, which are one sd long.

        An sd that may be 0 has a long tail.
        """
        values = self.values(centre + _FAR * np.vstack([np.zeros(self.size), steps, -steps]))
        return bool((values[0] - values[1:] > _FAR**2 / 4).all())

    @property
    def log_copies(self) -> float:
        return self.symmetry.log_copies if self.symmetry else 0.0

    @property
    def is_known_mixture(self) -> bool:
        """Whether it is a ready-made one, whose rival solutions have checks of their own."""
        return self.symmetry is not None and not self.geometry.unknown_modes

    def fold(self, points: Array) -> Array:
        return self.symmetry.fold(points) if self.symmetry else points

    def folded_values(self, points: Array) -> Array:
        """The density with all its mass moved into one copy, which keeps its integral."""
        values = self.values(points)
        if self.symmetry is None:
            return values
        return np.where(self.symmetry.is_folded(points), values + self.log_copies, -np.inf)

    def proposal_checks(self, draws: Parameters) -> tuple[Check, ...]:
        """Signs of mass far from every mode, which importance weights cannot show."""
        return ()

    @property
    def independent_rows(self) -> int | None:
        """The number of rows, if the likelihood is a product over them."""
        return None

    def on_batch(self, points: Array, rows: Array) -> Array:
        """Gradients, with the likelihood of these rows scaled up to the whole table."""
        raise NotImplementedError

    def without_kinks(self, points: Array, gradients: Array) -> Array:
        """The gradients of the smooth part, given the whole gradients at these points."""
        if (kinks := self.kinks) is None:
            return gradients
        smooth = gradients.copy()
        smooth[..., kinks.index] += kinks.rate * np.sign(points[..., kinks.index] - kinks.location)
        return smooth

    def hessian(self, around: DensePreconditioner) -> Array:
        """The Hessian of the smooth part at z = 0, by the preconditioned coordinates z."""
        wider = self.geometry.coarseness
        points = DensePreconditioner(around.shift, wider * around.axes).stencil
        gradients = self.without_kinks(points, self.values_and_gradients(points)[1])
        hessian = differences(around.pull_back(gradients)) / wider
        return np.asarray((hessian + hessian.T) / 2)

    @property
    def blocked(self) -> "Blocked | None":
        """Its compiled form, if it has outer coordinates and many inner ones that follow them."""
        return None

    @property
    def concave(self) -> "Concave | None":
        """Its form in matrix products, if it is concave in the coefficients of a regression."""
        return None

    def near(self, preconditioners: Sequence[Preconditioner]) -> "Density":
        """The same function, made ready for very many gradients where these place N(0, I)."""
        return self

    def compiled(self, preconditioner: Preconditioner) -> Compiled | None:
        """The preconditioned density as C functions, if it has them."""
        return None
