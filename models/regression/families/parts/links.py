"""The links of a probability: P = F(η), for a logistic, normal or Gompertz F."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.spec import one_of
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import jitable
from posterity.numerics.normal_averages import Link
from posterity.numerics.softmax import logistic_pair
from posterity.numerics.special import log_normal_cdf

_LINKS = "logit", "probit", "cloglog"
_VARIANCES = math.pi**2 / 3, 1.0, math.pi**2 / 6
_MEANINGS = "the log odds", "the probit", "the complementary log-log"


@dataclass(frozen=True)
class Linked(Family):
    """Its compiled function gets the link's number as its last parameter."""

    _: KW_ONLY
    link: Literal["logit", "probit", "cloglog"] = "logit"

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("link", self.link, *_LINKS)

    @property
    def known(self) -> dict[str, float | str]:
        return {"link": _LINKS.index(self.link)}

    @property
    def mean_link(self) -> Link:  # type: ignore[override]
        return self.link

    @property
    def scale_name(self) -> str:
        return _MEANINGS[_LINKS.index(self.link)]

    def residual_variance(self, data: Data, parameters: Parameters) -> float:
        """That of the noise which turns η into a label."""
        return _VARIANCES[_LINKS.index(self.link)]

    def linked(self, probability: Array) -> Array:
        if self.link == "cloglog":
            return np.asarray(np.log(-np.log1p(-probability)))
        return np.asarray((special.logit if self.link == "logit" else special.ndtri)(probability))

    def logs(self, eta: Array) -> tuple[Array, Array]:
        """log F(η) and log(1 − F(η))."""
        if self.link == "cloglog":
            with np.errstate(over="ignore", divide="ignore"):
                rate = np.exp(eta)
                return np.where(eta < -40, eta, np.log(-np.expm1(-rate))), -rate
        if self.link == "logit":
            shared = np.log1p(np.exp(-np.abs(eta)))
            return np.minimum(eta, 0) - shared, np.minimum(-eta, 0) - shared
        return special.log_ndtr(eta), special.log_ndtr(-eta)

    def chance(self, eta: Array, happens: bool = True) -> Array:
        """F(η), or else 1 − F(η)."""
        if self.link == "cloglog":
            with np.errstate(over="ignore"):
                return np.asarray(-np.expm1(-np.exp(eta)) if happens else np.exp(-np.exp(eta)))
        if self.link == "logit":  # NumPy's exp is vectorised, and SciPy's expit is not
            with np.errstate(over="ignore"):
                return np.asarray(1 / (1 + np.exp(-eta if happens else eta)))
        return np.asarray(special.ndtr(eta if happens else -eta))

    def chances(self, eta: Array) -> tuple[Array, Array]:
        """Both."""
        if self.link == "logit":
            return logistic_pair(eta)
        return self.chance(eta), self.chance(eta, False)

    def logits(self, eta: Array) -> Array:
        return eta if self.link == "logit" else np.subtract(*self.logs(eta))

    def pymc_probability(self, pm: Any, eta: Any) -> Any:
        if self.link == "cloglog":
            return -pm.math.expm1(-pm.math.exp(eta))
        return pm.math.sigmoid(eta) if self.link == "logit" else pm.math.erfc(-eta / 2**0.5) / 2

    def pymc_complement(self, pm: Any, eta: Any) -> Any:
        if self.link == "cloglog":
            return pm.math.exp(-pm.math.exp(eta))
        return self.pymc_probability(pm, -eta)

    def pymc_logits(self, pm: Any, eta: Any) -> Any:
        if self.link == "cloglog":
            return pm.math.log(pm.math.expm1(pm.math.exp(eta)))
        if self.link == "probit":
            return pm.logcdf(pm.Normal.dist(), eta) - pm.logcdf(pm.Normal.dist(), -eta)
        return eta


@jitable
def log_chance(link: float, eta: float, happens: bool) -> tuple[float, float]:
    """log F(η) if it `happens` and log(1 − F(η)) if not, with the slope in η."""
    if link == 2:
        rate = math.exp(eta)
        if not happens:
            return -rate, -rate
        if eta < -40:
            return eta, 1.0
        value = math.log(-math.expm1(-rate)) if rate < 1 else math.log1p(-math.exp(-rate))
        return value, math.exp(eta - rate - value)
    sign = 1.0 if happens else -1.0
    if link == 1:
        value, slope = log_normal_cdf(sign * eta)
        return value, sign * slope
    small = math.exp(-abs(eta))
    slope = (small if sign * eta > 0 else 1.0) / (1 + small)
    return min(sign * eta, 0.0) - math.log1p(small), sign * slope
