"""A Gaussian noise level that is known or inferred."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.scalar import Flat, SquareRoot
from posterity.priors.settings import positive_setting

type Setting = ScalarPrior | float


def positive_variable(name: str, prior: ScalarPrior, **options: Any) -> Any:
    """A PyMC variable of the enclosing model. `Flat` means flat over (0, ∞)."""
    import pymc as pm

    return pm.HalfFlat(name, **options) if prior == Flat() else prior.pymc(name, **options)


def checked_noise(sd: object, variance: object) -> dict[str, Setting | None]:
    as_sd(sd, variance)
    given = {"noise_sd": sd, "noise_variance": variance}
    return {name: positive_setting(name, value) for name, value in given.items()}


def as_sd(sd: Any, variance: object) -> Any:
    """`noise_sd`, for a user who may have given `noise_variance` instead."""
    if (variance := positive_setting("noise_variance", variance)) is None:
        return sd
    if sd is not None:
        raise InputError("Give noise_sd or noise_variance, not both.")
    return SquareRoot(variance) if isinstance(variance, ScalarPrior) else math.sqrt(variance)


def as_given(priors: Mapping[str, object]) -> dict[str, object]:
    """For `fit.priors`, which shows a prior on the variance as it was written."""
    each = priors.items()
    return dict(("noise_variance", p.of) if isinstance(p, SquareRoot) else (n, p) for n, p in each)


@dataclass(frozen=True)
class Noise:
    """`setting` is σ or its prior."""

    setting: Setting

    @property
    def prior(self) -> ScalarPrior | None:
        return self.setting if isinstance(self.setting, ScalarPrior) else None

    @property
    def known_sd(self) -> float:
        """NaN if it is inferred."""
        return math.nan if isinstance(self.setting, ScalarPrior) else self.setting

    @property
    def proper(self) -> bool:
        return self.prior is None or self.prior.proper

    @property
    def power_at_zero(self) -> float:
        """a, where p(σ) ∝ σᵃ near 0."""
        return self.prior.power_at_zero if self.prior else math.inf

    @property
    def decay_at_infinity(self) -> float:
        """b, where p(σ) ∝ σ⁻ᵇ for large σ."""
        return self.prior.decay_at_infinity if self.prior else math.inf

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (Variable("noise_sd"),) if self.prior else ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block("noise_sd", [self.prior], support=Support.POSITIVE),) if self.prior else ()

    def pymc(self) -> Any:
        """σ in the enclosing model."""
        prior = self.prior
        return positive_variable("noise_sd", prior) if prior else np.float64(self.known_sd)

    def parameters(self, sd: Array) -> Parameters:
        return {"noise_sd": sd} if self.prior else {}

    def variance(self, parameters: Parameters) -> Array:
        """(S, 1), or (1, 1) if it is known."""
        sd = parameters["noise_sd"] if self.prior else np.array(self.known_sd)
        return np.square(sd).reshape(-1, 1)
