"""`ar1(t | g)`: a stationary process, whose correlation is ρ to the power of the gap in steps."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from posterity.models.regression.autoregression import Autoregression, across, between, precision
from posterity.models.regression.gaussian_term import Entries, Hyperparameter, Theta
from posterity.models.regression.gaussian_terms.parts.definition import by_density
from posterity.models.regression.gaussian_terms.parts.series import Markov
from posterity.numerics.arrays import Array
from posterity.priors import LKJ, Beta
from posterity.priors.base import Support


class AR1(Markov):
    supports: ClassVar = {"process_sd": Support.POSITIVE, "process_corr": Support.UNIT}
    precision = staticmethod(precision)

    def default_priors(self, unit: float) -> Mapping[str, Any]:
        usual = LKJ(1) if self.clock.is_whole else Beta(1, 1)
        return {**super().default_priors(unit), "process_corr": usual}

    @cached_property
    def _process(self) -> Autoregression:
        return self._with(self.setting("process_corr"))

    def _with(self, corr: Any) -> Autoregression:
        gaps = self.gaps[0][self.gaps[1]]
        return Autoregression(self.count, self.followers, gaps, self.clock, corr)

    @cached_property
    def hyperparameters(self) -> Sequence[Hyperparameter]:
        name, process = self.spec.name, self._process
        process.refuse_negative(name, "process_corr")
        return [
            Hyperparameter("process_sd", name, self.setting("process_sd")),
            Hyperparameter(
                "process_corr_share",
                name,
                process.share,
                Support.UNIT,
                reported_as="process_corr",
                shown=(f"process_corr[{name}]", process.corr),
                has_plateau=True,  # near 1 it is a random walk, whatever the marginal sd
            ),
        ]

    def reported(self, theta: Theta) -> Theta:
        return theta[0], self._process.rho(theta[1])

    @property
    def entries(self) -> Entries:
        return self._with(None).entries  # knots are chosen before the priors are

    @property
    def constants(self) -> Array:
        return self._process.constants

    def bridge(self, theta: Theta, before: Any, after: Any) -> tuple[Any, Any, Any]:
        sd, rho = self.reported(theta)
        return between(sd, across(rho, before), across(rho, after))

    def pymc(self, pm: Any, theta: Theta, name: str, dims: tuple[str, ...]) -> Any:
        def draw(rng: np.random.Generator, sd: float, rho: float) -> Array:
            b = sd * rng.standard_normal(self.count)
            for i, phi in zip(self.followers, across(rho, self._process.gaps), strict=True):
                b[i] = phi * b[i - 1] + math.sqrt(1 - phi**2) * b[i]
            return b

        log_density = partial(self._process.log_density, pm)
        return by_density(pm, self, name, dims, self.reported(theta), log_density, draw)
