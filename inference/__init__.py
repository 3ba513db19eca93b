"""How a posterior is computed. Pass an engine, or its name, as `method=`."""

from posterity.inference.advi import ADVI
from posterity.inference.auto import Auto
from posterity.inference.bootstrap import Bootstrap
from posterity.inference.em import EM
from posterity.inference.exact import Exact
from posterity.inference.helpers.optimisers import LBFGS, SGD, GradientDescent, Newton
from posterity.inference.importance import Importance
from posterity.inference.laplace import Laplace
from posterity.inference.map import MAP
from posterity.inference.maximum_likelihood import MaximumLikelihood
from posterity.inference.nuts import NUTS
from posterity.inference.quadrature import Quadrature
from posterity.inference.solve import Solve

__all__ = [
    "ADVI",
    "EM",
    "LBFGS",
    "MAP",
    "NUTS",
    "SGD",
    "Auto",
    "Bootstrap",
    "Exact",
    "GradientDescent",
    "Importance",
    "Laplace",
    "MaximumLikelihood",
    "Newton",
    "Quadrature",
    "Solve",
]
