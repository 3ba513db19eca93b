"""A regression as the same one on the few columns that its rows span."""

from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.models.common.row_space import RowSpace
from posterity.models.regression.likelihood.density import Parts
from posterity.models.regression.terms.class_fixed import ClassFixed
from posterity.models.regression.terms.fixed import Fixed
from posterity.models.regression.terms.scaled import ScaledFixed
from posterity.numerics.arrays import Parameters
from posterity.problems.problem import Reduced


def reduced(model: Any, parts: Parts) -> Reduced | None:
    """None if the priors leave nothing to gain. `model` is the resolved `Regression`."""
    data, fixed, own, layout = parts.data, parts.fixed, parts.family.parameters, parts.data.layout
    if type(fixed) not in (Fixed, ClassFixed, ScaledFixed):  # its priors are not `coefficients`
        return None
    prior, size = model.coefficients(layout), len(layout.columns)
    if isinstance(fixed, ClassFixed) and fixed.by_class.baseline is None and prior.is_gaussian:
        prior = prior.about_zero()
    space = RowSpace.of(prior, data.statistics.stand_in_rows[:, :size], layout.intercept)
    priors = space.priors
    if len(priors) == size and not model.infers_scale:
        return None

    names = tuple(f"axis {k}" for k in range(len(priors)))
    at = None if layout.intercept is None else space.kept.index(layout.intercept)
    coef = {name: priors[k] for k, name in enumerate(names) if k != at}
    settings = {"coef": coef, "intercept": None if at is None else priors[at]}
    settings |= {} if model.infers_scale else {"prior_scale": None}
    settings |= {"family": own.about_origin(len(names))} if own.origin else {}
    layout = replace(layout, columns=names, terms=names, intercept=at, margins=())
    layout = replace(layout, categorical=(False,) * len(names))
    smaller = Data.of(layout, replace(data.rows, x=space.design(data.x)))
    problem = replace(model, **settings).bind(smaller)
    vars(problem)["reduced"] = None  # it is so already

    def draw(draws: Parameters, rng: np.random.Generator) -> Parameters:
        found = fixed.completed(data, space, draws, rng)
        return {**found, **own.derive({**draws, **found})}

    return None if problem.closed_form else Reduced(problem, draw)
