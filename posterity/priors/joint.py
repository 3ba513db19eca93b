"""Priors over several numbers at once."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.numerics.arrays import Array
from posterity.priors.arguments import check_positive, definite, finite_array, frozen, sized
from posterity.priors.base import Prior, Support
from posterity.priors.scalar import Normal


@dataclass(frozen=True)
class CentredNormal(Prior, tag="CentredNormal"):
    """For an intercept, at average predictors: intercept + centreᵀ·slopes ~ Normal(mean, sd).

    `centre` has a value for each design column other than the intercept's. Left out, it becomes
    their means over the fitted rows. A term within an interaction has such a default too.
    """

    mean: float
    sd: float
    centre: tuple[float, ...] | None = None

    support = Support.REAL

    def __post_init__(self) -> None:
        self._numbers("mean")
        check_positive(self, "sd")
        if self.centre is not None:
            centre = finite_array("CentredNormal's centre", self.centre, 1)
            self._store(centre=frozen(centre.reshape(-1)))

    def __str__(self) -> str:
        return str(Normal(self.mean, self.sd)) + " at average predictors" * (self.centre != ())


@dataclass(frozen=True)
class Correlated(Prior, tag="Correlated"):
    """The correlations among the default priors of the coefficients at these positions.

    `root` is the lower triangle of the Cholesky factor of their correlation matrix, row by row.
    """

    columns: tuple[int, ...]
    root: tuple[float, ...]

    def __str__(self) -> str:
        return "Correlated(…)"

    @property
    def cholesky(self) -> Array:
        lower = np.zeros((len(self.columns), len(self.columns)))
        lower[np.tril_indices(len(lower))] = self.root
        return lower


@dataclass(frozen=True)
class _Gaussian(Prior):
    mean: Any
    cov: Any

    def __post_init__(self) -> None:
        name = type(self).__name__
        mean = finite_array(f"{name}'s mean", self.mean, 1)
        self._store(mean=frozen(mean), cov=frozen(definite(f"{name}'s cov", self.cov)))

    def moments(self, names: tuple[str, ...]) -> tuple[Array, Array]:
        """The mean (D,) and covariance (D, D) for the parameters with these names."""
        return sized(self, "mean", names), sized(self, "cov", names, square=True)


@dataclass(frozen=True)
class MultivariateNormal(_Gaussian, tag="MultivariateNormal"):
    """N(mean, cov) over all coefficients, the intercept included.

    One number for `mean` is repeated. One number or a vector for `cov` is its diagonal.
    """


@dataclass(frozen=True)
class NormalInverseGamma(_Gaussian, tag="NormalInverseGamma"):
    """The conjugate prior: σ² ~ InverseGamma(shape, scale), and w | σ² ~ N(mean, σ²·cov)."""

    shape: float
    scale: float

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive(self, "shape", "scale")


@dataclass(frozen=True)
class Horseshoe(Prior, tag="Horseshoe"):
    """For a regression's `coef`: a few slopes matter, and the rest are near 0.

    `expected` is a guess at how many matter. Those are Student-t, with `slab_df` and `slab_scale`,
    for one sd of their column. The global scale is half Student-t, with `global_df`. A slope is
    shrunk while its prior is narrower than `standard_error`, which is in units of any `noise_sd`
    that is inferred. What is left out is scaled to the data.

    >>> print(Horseshoe(expected=5))
    Horseshoe(5)
    """

    expected: float | None = None
    _: KW_ONLY
    slab_scale: float | None = None
    slab_df: float = 4.0
    global_df: float = 4.0
    standard_error: float | None = None

    def __post_init__(self) -> None:
        optional = "expected", "slab_scale", "standard_error"
        given = (name for name in optional if getattr(self, name) is not None)
        check_positive(self, "slab_df", "global_df", *given)


@dataclass(frozen=True)
class Dirichlet(Prior, tag="Dirichlet"):
    """p(π) ∝ Π πₖ^(concentrationₖ − 1) over shares that sum to 1. One number is repeated."""

    concentration: Any

    def __post_init__(self) -> None:
        values = finite_array("Dirichlet's concentration", self.concentration, 1)
        if not (values.size and (values > 0).all()):
            raise InputError(f"Dirichlet's concentration must be above 0, not {values}.")
        self._store(concentration=frozen(values))

    def concentrations(self, names: tuple[str, ...]) -> Array:
        return sized(self, "concentration", names)


@dataclass(frozen=True)
class InverseWishart(Prior, tag="InverseWishart"):
    """Over a covariance matrix. One number or a vector for `scale` is its diagonal.

    Over D columns, df must be above D − 1, and the mean is scale/(df − D − 1).
    """

    df: float
    scale: Any

    def __post_init__(self) -> None:
        check_positive(self, "df")
        self._store(scale=frozen(definite("InverseWishart's scale", self.scale)))

    def matrix(self, names: tuple[str, ...]) -> Array:
        return sized(self, "scale", names, square=True)


@dataclass(frozen=True)
class NormalInverseWishart(Prior, tag="NormalInverseWishart"):
    """The conjugate prior: Σ ~ inverse-Wishart(df, scale), and μ | Σ ~ N(mean, Σ/strength).

    One number for `mean` is repeated. One number or a vector for `scale` is its diagonal.
    Over D columns, df must be above D − 1, and the mean of Σ is scale/(df − D − 1).
    """

    mean: Any
    strength: float
    df: float
    scale: Any

    def __post_init__(self) -> None:
        check_positive(self, "strength", "df")
        mean = finite_array("NormalInverseWishart's mean", self.mean, 1)
        scale = definite("NormalInverseWishart's scale", self.scale)
        self._store(mean=frozen(mean), scale=frozen(scale))

    def arrays(self, names: tuple[str, ...]) -> tuple[Array, Array]:
        """The mean (D,) and scale (D, D) for the columns with these names."""
        return sized(self, "mean", names), sized(self, "scale", names, square=True)


@dataclass(frozen=True)
class LKJ(Prior, tag="LKJ"):
    """Over correlation matrices: p(R) ∝ |R|^(eta − 1). 1 is uniform, and more pulls towards 0."""

    eta: float

    def __post_init__(self) -> None:
        check_positive(self, "eta")


@dataclass(frozen=True)
class CentredLKJ(LKJ, tag="CentredLKJ"):
    """A group's default prior. It and the sds' priors apply to `combinations`·effects.

    Those are the effects at average predictors, wherever their origin lies.
    """

    combinations: tuple[tuple[float, ...], ...]

    def __str__(self) -> str:
        return f"{LKJ(self.eta)} at average predictors"


@dataclass(frozen=True)
class PairwiseLKJ(LKJ, tag="PairwiseLKJ"):
    """The default for visits: each pair's correlation, given the earlier visits, is LKJ by itself.

    Over a whole matrix, LKJ pulls each correlation towards 0 the harder, the more visits there are.
    """

    def __str__(self) -> str:
        return f"{LKJ(self.eta)} for each pair, given the earlier visits"
