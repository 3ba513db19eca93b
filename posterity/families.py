"""Response families for `models.Regression`. Each is also known by its `name`.

>>> from posterity import families, models, priors
>>> print(models.Regression("y ~ x", family=families.Gaussian(noise_sd=priors.HalfNormal(2))))
Regression('y ~ x', family=Gaussian(noise_sd=HalfNormal(2)))
"""

import re as _re
from typing import Any as _Any

from posterity.models.regression.family import every_family as _every_family
from posterity.models.regression.predictor import Predictor as _Predictor


def _classes(wanted: str = "") -> dict[str, _Any]:
    """It loads only the `wanted` class, if that has a file of the same name."""
    kinds = _every_family(_re.sub("(?<=.)(?=[A-Z])", "_", wanted).lower()).values()
    return {kind.__name__: kind for kind in kinds} | {"Predictor": _Predictor}


def __getattr__(name: str) -> _Any:
    if name == "__all__":
        return __dir__()
    if name.startswith("_"):
        raise AttributeError(name)
    if kind := _classes(name).get(name):
        return kind
    raise AttributeError(f"posterity.families has no {name!r}. It has: {', '.join(__dir__())}.")


def __dir__() -> list[str]:
    return sorted(_classes())
