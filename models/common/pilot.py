"""Widen default priors to cover the estimates of a quick pilot fit."""

from collections.abc import Callable, Mapping
from typing import Self

import numpy as np

from posterity.densities.density import Density
from posterity.densities.mode import newton
from posterity.densities.preconditioners import DensePreconditioner
from posterity.models.common.default_prior import DefaultPrior
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct

type Priors = Mapping[str, DefaultPrior]
"""Default priors, by the name of their variable."""

LINK_SHARE = 0.7
"""The prior sd as a share of an estimate on a link's scale. It offsets the estimate's bias."""
_LOOSE = 1000.0  # priors this many times as wide only keep the peak finite
_WELL_INSIDE = 0.7  # prior sds
_STEP = 1e-3


@struct
class Pilot:
    peak: Parameters
    """The mode, as one draw."""
    moved: Parameters
    """A draw for a short step along each axis of the Laplace approximation."""
    laplace: DensePreconditioner

    @classmethod
    def of(cls, density: Density, start: DensePreconditioner | None = None) -> Self | None:
        """None if the search finds no peak."""
        with np.errstate(all="ignore"):
            start = start or density.starts(np.random.default_rng(0))[0]
            mode = newton(density, start, point_only=True)
            if not mode.definite:
                return None
            peak, steps = mode.laplace.shift[None], mode.laplace.place(_STEP * np.eye(density.size))
            return cls(density.constrain(peak), density.constrain(steps), mode.laplace)

    @classmethod
    def loose(
        cls,
        priors: Priors,
        density: Callable[[Priors, float], Density],
        start: DensePreconditioner | None = None,
    ) -> Self | None:
        """Under very wide priors, so nearly the maximum likelihood."""
        wide = {name: each.times(_LOOSE) for name, each in priors.items()}
        return cls.of(density(wide, _LOOSE), start)

    def coef(self, name: str) -> Array:
        """(D, K), for K predictors."""
        return np.asarray(np.atleast_3d(self.peak[name])[0])

    def measured(self, name: str, prior: DefaultPrior) -> Array:
        moves = np.moveaxis(np.atleast_3d(self.moved[name]) - self.coef(name), 0, -1)
        return prior.measured(self.coef(name), moves / _STEP)


def widened(
    priors: Priors, density: Callable[[Priors, float], Density], share: float
) -> tuple[Priors, Parameters]:
    """The widened priors, and the estimates of u that they cover.

    `density` is the posterior under some priors, with any other default so many times wider. Under
    separation the likelihood has no peak, and a prior reaches only as far as its own mode.
    """
    if (first := Pilot.of(density(priors, 1.0))) is None:
        return priors, {}
    modes = {name: prior.combinations @ first.coef(name) for name, prior in priors.items()}
    if all(prior.farthest(modes[name]) < _WELL_INSIDE for name, prior in priors.items()):
        return priors, modes
    found = {name: prior.reaching(modes[name], 1.0) for name, prior in priors.items()}
    if (second := Pilot.loose(priors, density, first.laplace)) is None:
        return found, modes
    peaks = {name: second.measured(name, prior) for name, prior in priors.items()}
    return {name: prior.reaching(peaks[name], share) for name, prior in found.items()}, peaks
