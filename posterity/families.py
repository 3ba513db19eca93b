"""Response families for `models.Regression`. Each is also known by its `name`.

>>> from posterity import families, models, priors
>>> print(models.Regression("y ~ x", family=families.Gaussian(noise_sd=priors.HalfNormal(2))))
Regression('y ~ x', family=Gaussian(noise_sd=HalfNormal(2)))
"""

from typing import Any as _Any

from posterity.models.regression.family import every_family as _every_family
from posterity.models.regression.predictor import Predictor as _Predictor


def _classes() -> dict[str, _Any]:
    return {kind.__name__: kind for kind in _every_family().values()} | {"Predictor": _Predictor}


__all__ = sorted(_classes())  # noqa: PLE0605


def __getattr__(name: str) -> _Any:
    if name in _classes():
        return _classes()[name]
    raise AttributeError(f"posterity.families has no {name!r}. It has: {', '.join(__all__)}.")


def __dir__() -> list[str]:
    return list(__all__)
