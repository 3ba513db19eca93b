"""How a posterior is computed. Pass an engine, or its name, as `method=`.

Each engine is a file, which loads when it is first used.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from posterity.inference.advi import ADVI
    from posterity.inference.auto import Auto
    from posterity.inference.bootstrap import Bootstrap
    from posterity.inference.em import EM
    from posterity.inference.ensemble import Ensemble
    from posterity.inference.exact import Exact
    from posterity.inference.gibbs import Gibbs
    from posterity.inference.hmc import HMC
    from posterity.inference.importance import Importance
    from posterity.inference.laplace import Laplace
    from posterity.inference.map import MAP
    from posterity.inference.maximum_likelihood import MaximumLikelihood
    from posterity.inference.nuts import NUTS
    from posterity.inference.one_block import OneBlock
    from posterity.inference.optimise.optimisers import LBFGS, SGD, GradientDescent, Newton
    from posterity.inference.quadrature import Quadrature
    from posterity.inference.smc import SMC
    from posterity.inference.solve import Solve

__all__ = [
    "ADVI",
    "EM",
    "HMC",
    "LBFGS",
    "MAP",
    "NUTS",
    "SGD",
    "SMC",
    "Auto",
    "Bootstrap",
    "Ensemble",
    "Exact",
    "Gibbs",
    "GradientDescent",
    "Importance",
    "Laplace",
    "MaximumLikelihood",
    "Newton",
    "OneBlock",
    "Quadrature",
    "Solve",
]

METHODS = {
    "advi": "ADVI",
    "auto": "Auto",
    "bootstrap": "Bootstrap",
    "em": "EM",
    "ensemble": "Ensemble",
    "exact": "Exact",
    "gibbs": "Gibbs",
    "hmc": "HMC",
    "importance": "Importance",
    "laplace": "Laplace",
    "map": "MAP",
    "ml": "MaximumLikelihood",
    "nuts": "NUTS",
    "one-block": "OneBlock",
    "quadrature": "Quadrature",
    "smc": "SMC",
    "solve": "Solve",
}
_HOMES = (
    dict.fromkeys(__all__, "optimise.optimisers")
    | {kind: name for name, kind in METHODS.items()}
    | {"MaximumLikelihood": "maximum_likelihood", "OneBlock": "one_block"}
)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"posterity.inference has no {name!r}. It has: {', '.join(__all__)}.")
    return getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
