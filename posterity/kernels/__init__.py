"""Covariance functions for Gaussian processes. Join them with + and *.

Each setting is a prior (infer it), a number (it is known), or left out (a default prior).
`amplitude` is a standard deviation.

>>> print(RBF() + Periodic(period=1) * RBF(lengthscale=50))
RBF() + Periodic(period=1) * RBF(lengthscale=50)
>>> RBF(1, 2)([0, 1]).round(3).tolist()
[[4.0, 2.426], [2.426, 4.0]]
"""

from posterity.kernels.linear import Linear
from posterity.kernels.periodic import Periodic
from posterity.kernels.stationary import RBF, Matern32, Matern52, RationalQuadratic

__all__ = ["RBF", "Linear", "Matern32", "Matern52", "Periodic", "RationalQuadratic"]
