"""One PyMC variable for a coefficient vector whose elements have different priors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from posterity.densities.pymc.internals import Transform
from posterity.densities.space import GaussianRows
from posterity.numerics.arrays import Array
from posterity.priors import Flat
from posterity.priors.base import ScalarPrior

_NONE = np.empty(0, dtype=int)


def coefficient_variable(
    name: str,
    dim: str,
    each: Sequence[ScalarPrior],
    joined: Array = _NONE,
    joint: GaussianRows | None = None,
) -> Any:
    if not each:
        return pm.Normal(name, dims=dim)
    alone = np.setdiff1d(np.arange(len(each)), joined)
    families = _by_family(each, alone)
    if joint is None and len(families) == 1:
        ((family, _, arguments),) = families
        return family(name, **arguments, dims=dim)

    def log_density(value: Any, *_: Any) -> Any:
        parts = [pm.logp(f.dist(**a, shape=len(at)), value[..., at]) for f, at, a in families]
        if joint is not None:
            residual = joint.target - (value[..., None, :] * joint.rows).sum(axis=-1)
            constant = joint.log_scale / len(joined) - 0.5 * math.log(2 * math.pi)
            parts.append(constant - 0.5 * residual**2)
        return sum(part.sum(axis=-1) for part in parts)

    def complete(value: Any, standard: Any) -> Any:
        """Fill in the joined positions, so that rows·value − target is `standard`."""
        if joint is None:
            return value
        missing = joint.target + standard - joint.rows @ value
        return value[joined].set(np.linalg.inv(joint.rows[:, joined]) @ missing)

    def distribution(*_: Any) -> Any:
        value = pt.zeros(len(each))
        for family, at, arguments in families:
            value = value[at].set(family.dist(**arguments, shape=len(at)))
        return complete(value, pm.Normal.dist(shape=len(joined)))

    typical = pt.as_tensor(np.array([prior.typical[0] for prior in each]))
    lower, upper = np.transpose([prior.support.bounds for prior in each])
    variable = pm.CustomDist(
        name,
        dist=distribution,
        logp=log_density,
        support_point=lambda *_: complete(typical, 0.0),
        signature="->(n)",
        dims=dim,
        default_transform=_MixedBounds(lower, upper) if np.isfinite(lower).any() else None,
    )
    variable.tag.improper = any(isinstance(each[i], Flat) for i in alone.tolist())
    return variable


def _by_family(
    each: Sequence[ScalarPrior], positions: Array
) -> list[tuple[Any, Array, dict[str, Array]]]:
    """Each PyMC class in use, the positions it covers, and its arguments as vectors."""
    described = {i: each[i].distribution(pm) for i in positions}
    families = []
    for family in dict.fromkeys(family for family, _ in described.values()):
        at = [i for i in positions if described[i][0] is family]
        arguments = {
            key: np.array([described[i][1][key] for i in at]) for key in described[at[0]][1]
        }
        families.append((family, np.array(at), arguments))
    return families


class _MixedBounds(Transform):
    """Log for the positive elements, logit for those in (0, 1), and nothing for the rest.

    PyMC's `Interval` computes every branch for every element, and overflows in the gradient.
    """

    name = "bounded"
    ndim_supp = 1

    def __init__(self, lower: Array, upper: Array) -> None:
        self.unit = np.flatnonzero(np.isfinite(upper))
        self.positive = np.setdiff1d(np.flatnonzero(np.isfinite(lower)), self.unit)

    def _apply(self, value: Any, on_positive: Any, on_unit: Any) -> Any:
        value = pt.as_tensor(value)
        value = value[..., self.positive].set(on_positive(value[..., self.positive]))
        return value[..., self.unit].set(on_unit(value[..., self.unit]))

    def forward(self, value: Any, *_: Any) -> Any:
        return self._apply(value, pt.log, pt.special.logit)

    def backward(self, value: Any, *_: Any) -> Any:
        return self._apply(value, pt.exp, pt.sigmoid)

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        unit = value[..., self.unit]
        return value[..., self.positive].sum(-1) - (pt.softplus(unit) + pt.softplus(-unit)).sum(-1)


def rising_variable(name: str, dim: str, each: Sequence[ScalarPrior]) -> Any:
    """Elements that share one prior, restricted to rising order."""
    prior, count = each[0], len(each)

    def log_density(value: Any, *_: Any) -> Any:
        return pm.logp(prior.pymc(), value).sum(axis=-1) + prior.proper * math.lgamma(count + 1)

    variable = pm.CustomDist(
        name,
        dist=lambda *_: pt.sort(prior.pymc(shape=count)),
        logp=log_density,
        support_point=lambda *_: pt.as_tensor(prior.typical[0] + np.linspace(-1, 1, count)),
        signature="->(n)",
        dims=dim,
        default_transform=pm.distributions.transforms.ordered,
    )
    variable.tag.improper = not prior.proper
    return variable
