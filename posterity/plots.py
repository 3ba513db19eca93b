"""Pictures of fits and checks. Each function returns a matplotlib Figure that pyplot does not hold.

>>> import posterity as po
>>> table = {"dose": [1, 2, 3, 4, 5], "mass": [1.1, 1.8, 3.2, 3.9, 5.1]}
>>> fit = po.fit(po.models.LinearRegression("mass ~ dose"), table, seed=1)
>>> po.plots.curve(fit).axes[0].get_xlabel()
'dose'
"""

from posterity.reporting.classifiers import probabilities, reliability
from posterity.reporting.components import ellipses, scores
from posterity.reporting.curves import curve, function_draws
from posterity.reporting.descents import optimisers
from posterity.reporting.effects import group_effects
from posterity.reporting.estimates import coefficients, path
from posterity.reporting.marginal import contrasts, means, slopes
from posterity.reporting.penalties import constraint, curvature
from posterity.reporting.residuals import qq, residuals
from posterity.reporting.runs import chains, engines, training
from posterity.reporting.simulations import predictive, ranks
from posterity.reporting.smooths import smooths

__all__ = [
    "chains",
    "coefficients",
    "constraint",
    "contrasts",
    "curvature",
    "curve",
    "ellipses",
    "engines",
    "function_draws",
    "group_effects",
    "means",
    "optimisers",
    "path",
    "predictive",
    "probabilities",
    "qq",
    "ranks",
    "reliability",
    "residuals",
    "scores",
    "slopes",
    "smooths",
    "training",
]
