"""Priors. Each is used as given, on the parameter that the summary reports.

>>> from posterity import priors
>>> print(priors.Normal(0, 2.5))
Normal(0, 2.5)
"""

from posterity.priors.joint import (
    LKJ,
    CentredNormal,
    Dirichlet,
    Horseshoe,
    InverseWishart,
    MultivariateNormal,
    NormalInverseGamma,
    NormalInverseWishart,
)
from posterity.priors.scalar import (
    Beta,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    StudentT,
)

__all__ = [
    "LKJ",
    "Beta",
    "CentredNormal",
    "Dirichlet",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "InverseGamma",
    "InverseWishart",
    "Laplace",
    "LogNormal",
    "MultivariateNormal",
    "Normal",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "StudentT",
]
