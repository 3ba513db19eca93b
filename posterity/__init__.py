"""Ready-made PyMC models whose every answer is checked.

>>> import posterity as po
>>> table = {"x": [1, 2, 3, 4, 5], "y": [1.1, 1.8, 3.2, 3.9, 5.1]}
>>> po.fit(po.models.LinearRegression("y ~ x"), table, seed=1).method
'exact'
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from posterity.core.errors import DataWarning, FitWarning, InputError
from posterity.system import caches as _caches

if TYPE_CHECKING:
    from posterity import estimators, families, inference, kernels, models, plots, priors
    from posterity.distributions.gaussian import Gaussian
    from posterity.effects import contrasts, hypothesis, means, r_squared, slopes, survival
    from posterity.evaluation import (
        average,
        calibrate,
        check_posterior,
        check_prior,
        compare,
        compare_components,
        decide,
        evaluate,
        split,
    )
    from posterity.fitting import Fit, fit, load, pool, read_table, scan_table
    from posterity.imputation import impute
    from posterity.reporting import report
    from posterity.verification import Verification, verify

_caches.replace_unwritable_folders()

__version__ = "0.1.0"
__all__ = [
    "DataWarning",
    "Fit",
    "FitWarning",
    "Gaussian",
    "InputError",
    "Verification",
    "average",
    "calibrate",
    "check_posterior",
    "check_prior",
    "compare",
    "compare_components",
    "contrasts",
    "decide",
    "estimators",
    "evaluate",
    "families",
    "fit",
    "hypothesis",
    "impute",
    "inference",
    "kernels",
    "load",
    "means",
    "models",
    "plots",
    "pool",
    "priors",
    "r_squared",
    "read_table",
    "report",
    "scan_table",
    "slopes",
    "split",
    "survival",
    "verify",
]

# Nothing heavy loads before it is needed.
_MODULES = ("estimators", "families", "inference", "kernels", "models", "plots", "priors")
_HOMES = {
    "Gaussian": "distributions.gaussian",
    "impute": "imputation",
    "report": "reporting",
    **dict.fromkeys(("Fit", "fit", "load", "pool", "read_table", "scan_table"), "fitting"),
    **dict.fromkeys(("Verification", "verify"), "verification"),
    **dict.fromkeys(
        ("contrasts", "hypothesis", "means", "r_squared", "slopes", "survival"), "effects"
    ),
    **dict.fromkeys(
        (
            "average",
            "calibrate",
            "check_posterior",
            "check_prior",
            "compare",
            "compare_components",
            "decide",
            "evaluate",
            "split",
        ),
        "evaluation",
    ),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _import_module(f"posterity.{name}")
    if name in _HOMES:
        return getattr(_import_module(f"posterity.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'posterity' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
