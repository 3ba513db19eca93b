"""Priors. Each is used as given, on the parameter that the summary reports.

>>> from posterity import priors
>>> print(priors.Normal(0, 2.5))
Normal(0, 2.5)
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.core.arrays import Array
from posterity.core.errors import InputError
from posterity.core.prior import Prior, ScalarPrior, Support, Terms

__all__ = [
    "Beta",
    "CentredNormal",
    "Dirichlet",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "InverseGamma",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "NormalInverseGamma",
    "StudentT",
]

type _Distribution = tuple[Any, dict[str, float]]

_LARGEST = 1e150  # its square is still a float


def _check_positive(prior: Prior, *names: str) -> None:
    prior._numbers(*names, positive=True)
    for name in names:
        if not 1 / _LARGEST <= (value := getattr(prior, name)) <= _LARGEST:
            raise InputError(
                f"{type(prior).__name__}'s {name} must be between {1 / _LARGEST:g} and "
                f"{_LARGEST:g}, not {value:g}. Change the data's units, or use a milder value."
            )


def _normal(mean: float, sd: float, doubled: bool = False) -> Terms:
    constant = math.log((1 + doubled) / (sd * math.sqrt(2 * math.pi)))
    return Terms(constant, mean, square=0.5 / sd**2)


def _student(df: float, location: float, scale: float, doubled: bool = False) -> Terms:
    # A difference of two log-gammas would lose every digit at a large df.
    constant = math.log((1 + doubled) / (scale * math.sqrt(df))) - special.betaln(df / 2, 0.5)
    return Terms(constant, location, student=(df + 1) / 2, spread=df * scale**2)


@dataclass(frozen=True)
class Flat(ScalarPrior):
    """Constant over the parameter's own range. It is improper, so there is no evidence."""

    proper = False

    @property
    def terms(self) -> Terms:
        return Terms()

    @property
    def typical(self) -> tuple[float, float]:
        return 0.0, math.inf

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Flat, {}


@dataclass(frozen=True)
class Normal(ScalarPrior):
    """p(x) ∝ exp(−(x − mean)²/(2·sd²))."""

    mean: float
    sd: float

    def __post_init__(self) -> None:
        self._numbers("mean")
        _check_positive(self, "sd")

    @property
    def terms(self) -> Terms:
        return _normal(self.mean, self.sd)

    @property
    def typical(self) -> tuple[float, float]:
        return self.mean, self.sd

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Normal, {"mu": self.mean, "sigma": self.sd}


@dataclass(frozen=True)
class StudentT(ScalarPrior):
    """p(x) ∝ (1 + ((x − location)/scale)²/df)^(−(df + 1)/2)."""

    df: float
    location: float
    scale: float

    def __post_init__(self) -> None:
        self._numbers("location")
        _check_positive(self, "df", "scale")

    @property
    def terms(self) -> Terms:
        return _student(self.df, self.location, self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.location, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.StudentT, {"nu": self.df, "mu": self.location, "sigma": self.scale}


@dataclass(frozen=True)
class Laplace(ScalarPrior):
    """p(x) ∝ exp(−|x − location|/scale)."""

    location: float
    scale: float

    def __post_init__(self) -> None:
        self._numbers("location")
        _check_positive(self, "scale")

    @property
    def terms(self) -> Terms:
        return Terms(-math.log(2 * self.scale), self.location, absolute=1 / self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.location, math.sqrt(2) * self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Laplace, {"mu": self.location, "b": self.scale}


@dataclass(frozen=True)
class HalfNormal(ScalarPrior):
    """p(x) ∝ exp(−x²/(2·scale²)) for x > 0."""

    scale: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "scale")

    @property
    def terms(self) -> Terms:
        return _normal(0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return 0.7 * self.scale, 0.6 * self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfNormal, {"sigma": self.scale}


@dataclass(frozen=True)
class HalfCauchy(ScalarPrior):
    """p(x) ∝ 1/(1 + (x/scale)²) for x > 0."""

    scale: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "scale")

    @property
    def terms(self) -> Terms:
        return _student(1.0, 0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return self.scale, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfCauchy, {"beta": self.scale}


@dataclass(frozen=True)
class HalfStudentT(ScalarPrior):
    """p(x) ∝ (1 + (x/scale)²/df)^(−(df + 1)/2) for x > 0."""

    df: float
    scale: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "df", "scale")

    @property
    def terms(self) -> Terms:
        return _student(self.df, 0.0, self.scale, doubled=True)

    @property
    def typical(self) -> tuple[float, float]:
        return 0.8 * self.scale, self.scale

    def distribution(self, pm: Any) -> _Distribution:
        return pm.HalfStudentT, {"nu": self.df, "sigma": self.scale}


@dataclass(frozen=True)
class Exponential(ScalarPrior):
    """p(x) ∝ exp(−rate·x) for x > 0."""

    rate: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "rate")

    @property
    def terms(self) -> Terms:
        return Terms(math.log(self.rate), absolute=self.rate)

    @property
    def typical(self) -> tuple[float, float]:
        return 1 / self.rate, 1 / self.rate

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Exponential, {"lam": self.rate}


@dataclass(frozen=True)
class Gamma(ScalarPrior):
    """p(x) ∝ x^(shape − 1)·exp(−rate·x) for x > 0."""

    shape: float
    rate: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "shape", "rate")

    @property
    def terms(self) -> Terms:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape)
        return Terms(constant, absolute=self.rate, log=self.shape - 1)

    @property
    def typical(self) -> tuple[float, float]:
        return self.shape / self.rate, math.sqrt(self.shape) / self.rate

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Gamma, {"alpha": self.shape, "beta": self.rate}


@dataclass(frozen=True)
class InverseGamma(ScalarPrior):
    """p(x) ∝ x^(−shape − 1)·exp(−scale/x) for x > 0."""

    shape: float
    scale: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        _check_positive(self, "shape", "scale")

    @property
    def terms(self) -> Terms:
        constant = self.shape * math.log(self.scale) - math.lgamma(self.shape)
        return Terms(constant, log=-self.shape - 1, inverse=self.scale)

    @property
    def typical(self) -> tuple[float, float]:
        return self.scale / self.shape, self.scale / self.shape**1.5

    def distribution(self, pm: Any) -> _Distribution:
        return pm.InverseGamma, {"alpha": self.shape, "beta": self.scale}


@dataclass(frozen=True)
class LogNormal(ScalarPrior):
    """log x ~ Normal(mean, sd)."""

    mean: float
    sd: float
    support = Support.POSITIVE

    def __post_init__(self) -> None:
        self._numbers("mean")
        _check_positive(self, "sd")
        if abs(self.mean) > math.log(_LARGEST):
            raise InputError(
                f"LogNormal's mean is the mean of the logarithm, so {self.mean:g} is out of "
                "range. Give the log of a typical value."
            )

    @property
    def terms(self) -> Terms:
        normal = _normal(self.mean, self.sd)
        return Terms(normal.constant, self.mean, log=-1.0, log_square=normal.square)

    @property
    def typical(self) -> tuple[float, float]:
        return math.exp(self.mean), self.sd * math.exp(self.mean)

    def distribution(self, pm: Any) -> _Distribution:
        return pm.LogNormal, {"mu": self.mean, "sigma": self.sd}


@dataclass(frozen=True)
class Beta(ScalarPrior):
    """p(x) ∝ x^(a − 1)·(1 − x)^(b − 1) for 0 < x < 1."""

    a: float
    b: float
    support = Support.UNIT

    def __post_init__(self) -> None:
        _check_positive(self, "a", "b")

    @property
    def terms(self) -> Terms:
        constant = math.lgamma(self.a + self.b) - math.lgamma(self.a) - math.lgamma(self.b)
        return Terms(constant, log=self.a - 1, log_complement=self.b - 1)

    @property
    def typical(self) -> tuple[float, float]:
        mean = self.a / (self.a + self.b)
        return mean, math.sqrt(mean * (1 - mean) / (self.a + self.b + 1))

    def distribution(self, pm: Any) -> _Distribution:
        return pm.Beta, {"alpha": self.a, "beta": self.b}


@dataclass(frozen=True)
class CentredNormal(Prior):
    """The default for an intercept: intercept + centreᵀ·slopes ~ Normal(mean, sd).

    `centre` holds the mean of each design column other than the intercept's.
    """

    mean: float
    sd: float
    centre: tuple[float, ...]

    def __post_init__(self) -> None:
        self._numbers("mean")
        _check_positive(self, "sd")
        self._store(centre=_frozen(_array("CentredNormal's centre", self.centre, 1)))

    def __str__(self) -> str:
        return str(Normal(self.mean, self.sd)) + (" at average predictors" if self.centre else "")


@dataclass(frozen=True)
class _Gaussian(Prior):
    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        name = type(self).__name__
        mean = _array(f"{name}'s mean", self.mean, 1)
        self._store(mean=_frozen(mean), cov=_frozen(_definite(f"{name}'s cov", self.cov)))

    def moments(self, names: tuple[str, ...]) -> tuple[Array, Array]:
        """The mean (D,) and covariance (D, D) for the parameters with these names."""
        return _sized(self, "mean", names), _sized(self, "cov", names, square=True)


@dataclass(frozen=True)
class MultivariateNormal(_Gaussian):
    """N(mean, cov) over all coefficients, the intercept included.

    One number for `mean` is repeated. One number or a vector for `cov` is its diagonal.
    """


@dataclass(frozen=True)
class NormalInverseGamma(_Gaussian):
    """The conjugate prior: σ² ~ InverseGamma(shape, scale), and w | σ² ~ N(mean, σ²·cov)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_positive(self, "shape", "scale")


@dataclass(frozen=True)
class Dirichlet(Prior):
    """p(π) ∝ Π πₖ^(concentrationₖ − 1) over shares that sum to 1. One number is repeated."""

    concentration: Any

    def __post_init__(self) -> None:
        values = _array("Dirichlet's concentration", self.concentration, 1)
        if not (values.size and (values > 0).all()):
            raise InputError(f"Dirichlet's concentration must be above 0, not {values}.")
        self._store(concentration=_frozen(values))

    def concentrations(self, names: tuple[str, ...]) -> Array:
        return _sized(self, "concentration", names)


def _array(label: str, value: object, most_axes: int) -> Array:
    problem = InputError(
        f"{label} must be finite numbers in at most {most_axes} dimension(s), not {value!r}."
    )
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        raise problem from None
    if array.ndim > most_axes or not np.isfinite(array).all():
        raise problem
    return array


def _definite(label: str, value: object) -> Array:
    array = _array(label, value, 2)
    matrix = array if array.ndim == 2 else np.diag(np.atleast_1d(array))
    if 0 < matrix.shape[0] == matrix.shape[1] and (np.diag(matrix) > 0).all():
        scale = np.sqrt(np.diag(matrix))
        correlation = matrix / np.outer(scale, scale)
        if np.allclose(correlation, correlation.T) and (np.linalg.eigvalsh(correlation) > 0).all():
            return array
    raise InputError(f"{label} must be square, symmetric and positive definite.")


def _frozen(array: Array) -> Any:
    """Nested tuples, so that priors compare equal and cannot change."""
    return float(array) if array.ndim == 0 else tuple(map(_frozen, array))


def _sized(prior: Prior, field: str, names: tuple[str, ...], square: bool = False) -> Array:
    array = np.asarray(getattr(prior, field))
    if array.ndim and len(array) != len(names):
        raise InputError(
            f"{type(prior).__name__}'s {field} has size {len(array)}, but it must cover "
            f"these {len(names)}, in this order: {', '.join(names)}."
        )
    if array.ndim == 2:
        return array
    vector = np.broadcast_to(array, len(names)).copy()
    return np.diag(vector) if square else vector
