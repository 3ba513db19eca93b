"""PreliZ's distributions as the equal priors of ours, which can be saved. It is never imported."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from posterity.core.errors import InputError
from posterity.core.spec import Spec
from posterity.priors import scalar
from posterity.priors.base import ScalarPrior

# PreliZ fills in these attributes, whichever parametrisation the distribution was given in.
_EQUALS: dict[str, Callable[[Any], ScalarPrior]] = {
    "Normal": lambda d: scalar.Normal(d.mu, d.sigma),
    "StudentT": lambda d: scalar.StudentT(d.nu, d.mu, d.sigma),
    "Cauchy": lambda d: scalar.StudentT(1, d.alpha, d.beta),
    "Laplace": lambda d: scalar.Laplace(d.mu, d.b),
    "HalfNormal": lambda d: scalar.HalfNormal(d.sigma),
    "HalfCauchy": lambda d: scalar.HalfCauchy(d.beta),
    "HalfStudentT": lambda d: scalar.HalfStudentT(d.nu, d.sigma),
    "Exponential": lambda d: scalar.Exponential(d.lam),
    "Gamma": lambda d: scalar.Gamma(d.alpha, d.beta),
    "ChiSquared": lambda d: scalar.Gamma(d.nu / 2, 0.5),
    "InverseGamma": lambda d: scalar.InverseGamma(d.alpha, d.beta),
    "LogNormal": lambda d: scalar.LogNormal(d.mu, d.sigma),
    "Beta": lambda d: scalar.Beta(d.alpha, d.beta),
}


def converted(value: Any) -> Any:
    """Our prior for a distribution of PreliZ, in a dict too. Anything else is returned as it is."""
    if isinstance(value, Mapping):
        return {key: converted(item) for key, item in value.items()}
    if type(value).__module__.partition(".")[0] != "preliz":
        return value
    name = type(value).__name__
    if name not in _EQUALS:
        raise InputError(
            f"PreliZ's {name} has no equal among posterity's priors. Use one of its "
            f"{', '.join(_EQUALS)}, which preliz.maxent can fit to an interval, or a prior from "
            "posterity.priors. Any other needs a PyMC model of your own."
        )
    if not value.is_frozen:
        raise InputError(
            f"PreliZ's {name} has parameters that are not set. Give them all, or let "
            "preliz.maxent choose them."
        )
    if any(getattr(parameter, "ndim", 0) for parameter in value.params):
        raise InputError(
            f"PreliZ's {name} holds arrays, and this prior is over one number. Give one number "
            "for each parameter. Priors that differ by term go in a dict."
        )
    return _EQUALS[name](value)


def convert_settings(spec: Spec) -> None:
    """Convert every field, from `__post_init__`."""
    spec._store(**{f.name: converted(getattr(spec, f.name)) for f in dataclasses.fields(spec)})
