"""The expected response over the population of a group's levels, under each draw.

The effects are Gaussian, so together they add N(0, variance) to each row's predictor.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import RandomRows, Rows
from posterity.models.regression.family import Family
from posterity.models.regression.terms.random import Random
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import marginal_eta
from posterity.priors.base import Support

type Arguments = Callable[[Rows], tuple[Array, Parameters]]
"""From rows to η and the family's parameters, under each draw."""


def population_mean(
    family: Family,
    random: Random | None,
    layout: Layout,
    draws: Parameters,
    arguments: Arguments,
    rows: Rows,
    integrated: Sequence[int],
) -> Array:
    """(S, R) or (S, R, classes). `integrated` are positions among the random terms."""
    typical = list(rows.random)
    for t in integrated:
        typical[t] = RandomRows(np.zeros(len(rows), int), np.zeros_like(typical[t].z))
    eta, parameters = arguments(replace(rows, random=tuple(typical)))
    roots = random.scales.roots(draws, len(eta)) if random and integrated else []
    variances: dict[str | None, Array] = {}
    for t in integrated:
        name = layout.random[t].parameter
        variances[name] = variances.get(name, 0) + _variance(roots[t], rows.random[t].z)
    for name in filter(None, variances):
        if family.supports[name] is Support.UNIT:  # it mixes two distributions, so it is linear
            logits = marginal_eta("logit", special.logit(parameters[name]), variances[name])
            parameters = {**parameters, name: special.expit(logits)}
        else:
            _refuse_if_it_moves_the_mean(family, layout, eta, parameters, name)
    return family.marginal_mean(eta, variances.get(None), parameters, layout)


def _variance(roots: Array, z: Array) -> Array:
    """zᵀΛΛᵀz, of shape (S, R), or (S, 1) if all rows have one z."""
    z = z[:1] if (z == z[:1]).all() else z
    return np.asarray(sum((z @ column.T).T ** 2 for column in np.moveaxis(roots, 2, 0)))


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
