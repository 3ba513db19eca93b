"""A Gaussian noise level that is known or inferred, as an sd or as a variance."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from posterity.core.errors import InputError
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.numerics.arrays import Array, Parameters
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.settings import positive_setting

type Setting = ScalarPrior | float


def positive_variable(name: str, prior: ScalarPrior, **options: Any) -> Any:
    """A PyMC variable of the enclosing model. `Flat` means flat over (0, ∞)."""
    import pymc as pm

    return prior.pymc(name, **options) if prior.proper else pm.HalfFlat(name, **options)


def checked_noise(sd: object, variance: object) -> dict[str, Setting | None]:
    if sd is not None and variance is not None:
        raise InputError("Give noise_sd or noise_variance, not both.")
    given = {"noise_sd": sd, "noise_variance": variance}
    return {name: positive_setting(name, value) for name, value in given.items()}


@dataclass(frozen=True)
class Noise:
    """`setting` describes σ raised to `power`."""

    setting: Setting
    power: int

    @classmethod
    def of(cls, sd: Setting | None, variance: Setting | None) -> Self:
        if sd is not None:
            return cls(sd, 1)
        assert variance is not None, "the model is not resolved"
        return cls(variance, 2)

    @property
    def name(self) -> str:
        return "noise_sd" if self.power == 1 else "noise_variance"

    @property
    def prior(self) -> ScalarPrior | None:
        return self.setting if isinstance(self.setting, ScalarPrior) else None

    @property
    def known_sd(self) -> float:
        """NaN if it is inferred."""
        return (
            math.nan if isinstance(self.setting, ScalarPrior) else self.setting ** (1 / self.power)
        )

    @property
    def proper(self) -> bool:
        return self.prior is None or self.prior.proper

    @property
    def power_at_zero(self) -> float:
        """a, where p(σ) ∝ σᵃ near 0."""
        return self.power * (self.prior.power_at_zero + 1) - 1 if self.prior else math.inf

    @property
    def decay_at_infinity(self) -> float:
        """b, where p(σ) ∝ σ⁻ᵇ for large σ."""
        return self.power * (self.prior.decay_at_infinity - 1) + 1 if self.prior else math.inf

    @property
    def variables(self) -> tuple[Variable, ...]:
        if self.prior is None:
            return ()
        free = (Variable("noise_variance", reported=False),) if self.power == 2 else ()
        return (*free, Variable("noise_sd"))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block(self.name, [self.prior], support=Support.POSITIVE),) if self.prior else ()

    def pymc(self) -> Any:
        """σ in the enclosing model."""
        import pymc as pm

        if self.prior is None:
            return np.float64(self.known_sd)
        free = positive_variable(self.name, self.prior)
        return free if self.power == 1 else pm.Deterministic("noise_sd", pm.math.sqrt(free))

    def parameters(self, sd: Array) -> Parameters:
        return {self.name: sd**self.power, "noise_sd": sd} if self.prior else {}

    def derive(self, free: Parameters) -> Parameters:
        return {"noise_sd": free[self.name] ** (1 / self.power)} if self.prior else {}

    def variance(self, parameters: Parameters) -> Array:
        """(S, 1), or (1, 1) if it is known."""
        sd = parameters["noise_sd"] if self.prior else np.array(self.known_sd)
        return np.square(sd).reshape(-1, 1)
