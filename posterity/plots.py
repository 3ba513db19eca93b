"""Pictures of fits and checks. Each function returns a matplotlib Figure that pyplot does not hold.

>>> import posterity as po
>>> table = {"dose": [1, 2, 3, 4, 5], "mass": [1.1, 1.8, 3.2, 3.9, 5.1]}
>>> fit = po.fit(po.models.LinearRegression("mass ~ dose"), table, seed=1)
>>> po.plots.curve(fit).axes[0].get_xlabel()
'dose'
"""

from posterity.reporting.plots.classifiers import probabilities, reliability
from posterity.reporting.plots.convergence import chains, engines, training
from posterity.reporting.plots.curves import curve, function_draws
from posterity.reporting.plots.estimates import coefficients, path
from posterity.reporting.plots.forest import forest
from posterity.reporting.plots.group_effects import group_effects
from posterity.reporting.plots.latent_components import ellipses, scores
from posterity.reporting.plots.marginal_effects import contrasts, means, slopes
from posterity.reporting.plots.optimiser_paths import optimisers
from posterity.reporting.plots.penalty_geometry import constraint, curvature
from posterity.reporting.plots.residuals import qq, residuals
from posterity.reporting.plots.shrinkage import shrinkage
from posterity.reporting.plots.simulations import predictive, ranks
from posterity.reporting.plots.smooths import smooths
from posterity.reporting.plots.surfaces import surface
from posterity.reporting.plots.survival import survival
from posterity.reporting.plots.time_series import autocorrelation, forecast

__all__ = [
    "autocorrelation",
    "chains",
    "coefficients",
    "constraint",
    "contrasts",
    "curvature",
    "curve",
    "ellipses",
    "engines",
    "forecast",
    "forest",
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
    "shrinkage",
    "slopes",
    "smooths",
    "surface",
    "survival",
    "training",
]
