"""Priors over one number."""

import math
from dataclasses import dataclass, fields
from typing import Any

from scipy import special

from posterity.core.errors import InputError
from posterity.priors.arguments import LARGEST, check_positive
from posterity.priors.base import PriorForm, ScalarPrior, Support

type _Distribution = tuple[Any, dict[str, float]]


def _normal(mean: float, sd: float, doubled: bool = False) -> PriorForm:
    constant = math.log((1 + doubled) / (sd * math.sqrt(2 * math.pi)))
    return PriorForm(constant, mean, square=0.5 / sd**2)


def _student(df: float, location: float, scale: float, doubled: bool = False) -> PriorForm:
    # A difference of two log-gammas would lose every digit at a large df.
    constant = math.log((1 + doubled) / (scale * math.sqrt(df))) - special.betaln(df / 2, 0.5)
    return PriorForm(constant, location, student=(df + 1) / 2, spread=df * scale**2)


class _Checked(ScalarPrior):
    def __post_init__(self) -> None:
        """Every setting is positive, except a mean or a location."""
        for field in fields(self):
            if field.name in ("mean", "location"):
                self._numbers(field.name)
            else:
                check_positive(self, field.name)


@dataclass(frozen=True)
class Flat(_Checked, tag="Flat"):
    """Constant over the parameter's own range. It is improper, so there is no evidence."""

    proper = False

    @property
    def terms(self) -> PriorForm:
        return PriorForm()

    @property
    def typical(self) -> tuple[float, float]:
        return 0.0, math.inf

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Flat, {}


@dataclass(frozen=True)
class Normal(_Checked, tag="Normal"):
    """p(x) ∝ exp(−(x − mean)²/(2·sd²))."""

    mean: float
    sd: float

    @property
    def terms(self) -> PriorForm:
        return _normal(self.mean, self.sd)

    @property
    def typical(self) -> tuple[float, float]:
        return self.mean, self.sd

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Normal, {"mu": self.mean, "sigma": self.sd}


@dataclass(frozen=True)
class StudentT(_Checked, tag="StudentT"):
    """p(x) ∝ (1 + ((x − location)/scale)²/df)^(−(df + 1)/2)."""

    df: float
    location: float
    scale: float

    @property
    def terms(self) -> PriorForm:
        return _student(self.df, self.location, self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.location, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.StudentT, {"nu": self.df, "mu": self.location, "sigma": self.scale}


@dataclass(frozen=True)
class Laplace(_Checked, tag="Laplace"):
    """p(x) ∝ exp(−|x − location|/scale)."""

    location: float
    scale: float

    @property
    def terms(self) -> PriorForm:
        return PriorForm(-math.log(2 * self.scale), self.location, absolute=1 / self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.location, math.sqrt(2) * self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Laplace, {"mu": self.location, "b": self.scale}


@dataclass(frozen=True)
class HalfNormal(_Checked, tag="HalfNormal"):
    """p(x) ∝ exp(−x²/(2·scale²)) for x > 0."""

    scale: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        return _normal(0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return 0.7 * self.scale, 0.6 * self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfNormal, {"sigma": self.scale}


@dataclass(frozen=True)
class HalfCauchy(_Checked, tag="HalfCauchy"):
    """p(x) ∝ 1/(1 + (x/scale)²) for x > 0."""

    scale: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        return _student(1.0, 0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return self.scale, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfCauchy, {"beta": self.scale}


@dataclass(frozen=True)
class HalfStudentT(_Checked, tag="HalfStudentT"):
    """p(x) ∝ (1 + (x/scale)²/df)^(−(df + 1)/2) for x > 0."""

    df: float
    scale: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        return _student(self.df, 0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return 0.8 * self.scale, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfStudentT, {"nu": self.df, "sigma": self.scale}


@dataclass(frozen=True)
class Exponential(_Checked, tag="Exponential"):
    """p(x) ∝ exp(−rate·x) for x > 0."""

    rate: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        return PriorForm(math.log(self.rate), absolute=self.rate)

    @property
    def typical(self) -> tuple[float, float]:
        return 1 / self.rate, 1 / self.rate

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Exponential, {"lam": self.rate}


@dataclass(frozen=True)
class Gamma(_Checked, tag="Gamma"):
    """p(x) ∝ x^(shape − 1)·exp(−rate·x) for x > 0."""

    shape: float
    rate: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return PriorForm(constant, absolute=self.rate, log=self.shape - 1)

    @property
    def typical(self) -> tuple[float, float]:
        return self.shape / self.rate, math.sqrt(self.shape) / self.rate

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Gamma, {"alpha": self.shape, "beta": self.rate}


@dataclass(frozen=True)
class InverseGamma(_Checked, tag="InverseGamma"):
    """p(x) ∝ x^(−shape − 1)·exp(−scale/x) for x > 0."""

    shape: float
    scale: float
    support = Support.POSITIVE

    @property
    def terms(self) -> PriorForm:
        constant = self.shape * math.log(self.scale) - math.lgamma(self.shape)
        return PriorForm(constant, log=-self.shape - 1, inverse=self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.scale / self.shape, self.scale / self.shape**1.5

    def distribution(self, pm: Any) -> _Distribution:
        return pm.InverseGamma, {"alpha": self.shape, "beta": self.scale}


@dataclass(frozen=True)
class LogNormal(_Checked, tag="LogNormal"):
    """log x ~ Normal(mean, sd)."""

    mean: float
    sd: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        super().__post_init__()
        if abs(self.mean) > math.log(LARGEST):
            raise InputError(
                f"LogNormal's mean is the mean of the logarithm, so {self.mean:g} is out of "
                "range. Give the log of a typical value."
            )

    @property
    def terms(self) -> PriorForm:
        normal = _normal(self.mean, self.sd)
        return PriorForm(normal.constant, self.mean, log=-1.0, log_square=normal.square)

    @property
    def typical(self) -> tuple[float, float]:
        return math.exp(self.mean), self.sd * math.exp(self.mean)

    def distribution(self, pm: Any) -> _Distribution:
        return pm.LogNormal, {"mu": self.mean, "sigma": self.sd}


@dataclass(frozen=True)
class Beta(_Checked, tag="Beta"):
    """p(x) ∝ x^(a − 1)·(1 − x)^(b − 1) for 0 < x < 1."""

    a: float
    b: float
    support = Support.UNIT

    @property
    def terms(self) -> PriorForm:
        constant = math.lgamma(self.a + self.b) - math.lgamma(self.a) - math.lgamma(self.b)
        return PriorForm(constant, log=self.a - 1, log_complement=self.b - 1)

    @property
    def typical(self) -> tuple[float, float]:
        mean = self.a / (self.a + self.b)
        return mean, math.sqrt(mean * (1 - mean) / (self.a + self.b + 1))

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Beta, {"alpha": self.a, "beta": self.b}


@dataclass(frozen=True)
class SquareRoot(ScalarPrior, tag="SquareRoot"):
    """That of an sd whose variance has the prior `of`: p(x) = 2x·of(x²)."""

    of: ScalarPrior

    def __post_init__(self) -> None:
        self._store(support=max(self.of.support, Support.POSITIVE), proper=self.of.proper)

    @property
    def terms(self) -> PriorForm:
        own = self.of.terms
        return own._replace(constant=own.constant + math.log(2), log=own.log + 0.5, squared=1.0)

    @property
    def typical(self) -> tuple[float, float]:
        value, width = self.of.typical
        return math.sqrt(value), width / (2 * math.sqrt(value) or 1)

    def distribution(self, pm: Any) -> _Distribution:
        raise NotImplementedError("PyMC has no class for it")

    def pymc(self, name: str | None = None, **options: Any) -> Any:
        import pymc as pm

        def dist(size: Any) -> Any:
            return (self.of.pymc(size=size) if self.proper else pm.HalfFlat.dist(size=size)) ** 0.5

        if name is None:
            return dist(options["shape"])
        maps = pm.distributions.transforms
        variable = pm.CustomDist(
            name,
            dist=dist,
            logp=lambda x: pm.logp(self.of.pymc(), x * x) + pm.math.log(2 * x),
            support_point=lambda own, *_: pm.math.full_like(own, self.typical[0] or 1.0),
            default_transform=maps.logodds if self.support is Support.UNIT else maps.log,
        )
        variable.tag.improper = not self.proper
        return variable
