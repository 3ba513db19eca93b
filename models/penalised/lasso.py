"""The lasso."""

from dataclasses import dataclass

from posterity.models.penalised.convex import Convex
from posterity.models.penalised.lasso_solver import LassoPath


@dataclass(frozen=True)
class Lasso(Convex, tag="Lasso"):
    """Minimise ‖y − Φw‖² + penalty·‖w‖₁, or ‖y − Φw‖² subject to ‖w‖₁ ≤ bound.

    The intercept is free. With neither setting, the corrected AIC chooses the penalty.
    It is the mode under Laplace(0, b) slopes and noise sd σ, with penalty = 2σ²/b.

    >>> import posterity as po
    >>> table = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}
    >>> po.fit(Lasso("y ~ x", penalty=20), table).summary()["mean"].round(3).tolist()
    [3.0, 0.0]
    """

    command = "lasso"
    title = "Lasso"
    measure = "the sum of absolute slopes"
    solver = LassoPath
    power = 1
