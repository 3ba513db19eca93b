"""The expected response over the population of a group's levels, under each draw.

The effects are Gaussian, so together they add N(0, variance) to each row's predictor.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.models.regression.families.parts.inflation import is_truncated
from posterity.models.regression.family import Family
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import marginal_eta, normal_average
from posterity.priors.base import Support

if TYPE_CHECKING:
    from posterity.models.regression.terms.effects import Effects

type Arguments = Callable[[Rows], tuple[Array, Parameters]]
"""From rows to η and the family's parameters, under each draw."""


def without_levels(
    draws: Parameters, rows: Rows, averaged: Sequence["Effects"]
) -> tuple[Rows, dict[str | None, Array]]:
    """The rows with those effects at 0, and the variance that they add, by parameter or to η."""
    typical, variances = list(rows.random), dict[str | None, Array]()
    for each in averaged:
        own = each.variance(draws, len(draws["coef"]), rows.random[each.term.place])
        variances[each.parameter] = variances.get(each.parameter, 0) + own
        typical[each.term.place] = typical[each.term.place].without_effect()
    return replace(rows, random=tuple(typical)), variances


def population_mean(
    family: Family,
    layout: Layout,
    draws: Parameters,
    arguments: Arguments,
    rows: Rows,
    averaged: Sequence["Effects"],
) -> Array:
    """(S, R) or (S, R, classes)."""
    typical, variances = without_levels(draws, rows, averaged)
    eta, parameters = arguments(typical)
    for name in filter(None, variances):
        if family.supports[name] is Support.UNIT:  # it mixes two distributions, so it is linear
            logits = marginal_eta("logit", special.logit(parameters[name]), variances[name])
            parameters = {**parameters, name: special.expit(logits)}
        elif not is_truncated(family):
            _refuse_if_it_moves_the_mean(family, layout, eta, parameters, name)

    def mean(parameters: Parameters) -> Array:
        if None not in variances:
            return family.predictive(eta, parameters, layout).expected
        return family.marginal_mean(eta, variances[None], parameters, layout)

    if is_truncated(family) and "shape" in variances:
        return _over_shapes(mean, parameters, variances["shape"])
    return mean(parameters)


def _over_shapes(
    mean: Callable[[Parameters], Array], parameters: Parameters, variance: Array
) -> Array:
    """A truncated count's mean grows as 1/shape, so it is 1 + 1/shape times a bounded function.

    The factor 1/shape only moves the normal distribution of the log shape.
    """

    def bounded(log_shape: Array) -> Array:
        shape = np.exp(log_shape)
        return np.asarray(mean({**parameters, "shape": shape}) * shape / (1 + shape))

    centre = np.log(parameters["shape"])
    usual, moved = (normal_average(bounded, at, variance) for at in (centre, centre - variance))
    return np.asarray(usual + np.exp(variance / 2 - centre) * moved)


def _refuse_if_it_moves_the_mean(
    family: Family, layout: Layout, eta: Array, parameters: Parameters, name: str
) -> None:
    """The mean grows faster than any power of a log-normal's sd, or of 1 / a Weibull's shape."""
    first = {key: values[:1] for key, values in parameters.items()}
    usual, other = (
        family.predictive(eta[:1], first | {name: factor * first[name]}, layout).expected
        for factor in (1, 2)
    )
    if not np.allclose(usual, other, rtol=1e-9, atol=0):
        raise InputError(
            f"The mean depends on {name}, which differs between levels, so the population's mean "
            'is infinite. Use groups="fitted" for these levels, or "none" for a typical one.'
        )
