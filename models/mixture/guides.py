"""Rough solutions that show Gibbs steps where to split, and where to jump.

A guide is (N, K): each row's chance of each component.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.models.common.wishart import normal_log_density
from posterity.models.mixture.em import MixtureSteps
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array
from posterity.problems.em import EMRun

_STARTS, _FEWER = 6, 5
_FIRST = 2  # guides for each number of components
_STRAYS = 0.2  # rows that a guide labels at random, so that it rules out no assignment


class Guides(NamedTuple):
    """G guides, laid out for the compiled moves."""

    logs: Array
    """(N, G, K)"""
    edges: Array
    """(G, N, K): running sums of the chances."""

    @classmethod
    def of(cls, guides: Array) -> Self:
        """From (G, N, K), whose rows need not add up to 1."""
        chances = guides / guides.sum(axis=2, keepdims=True) + _STRAYS / guides[0].size
        chances /= chances.sum(axis=2, keepdims=True)
        return cls(np.ascontiguousarray(np.log(chances).swapaxes(0, 1)), chances.cumsum(axis=2))


def first_guides(prior: MixturePrior, data: Data) -> Array:
    """Guides from the best EM fits with each number of components, up to the prior's."""
    most, found = prior.coordinates.components, []
    for count in range(max(min(2, most), most - _FEWER), most + 1):
        steps = MixtureSteps(data, prior.with_components(count), uses_prior=True)
        found += _distinct(steps.rough_fits(_STARTS), data, most)[:_FIRST]
    return np.array(found)


def _distinct(ends: Iterable[EMRun], data: Data, components: int) -> list[Array]:
    """The guides that give the rows other densities than any earlier guide does."""
    found: list[Array] = []
    seen: list[Array] = []
    for state in (end.state for end in ends):
        joint = normal_log_density(data.x, state["means"], state["covariances"]).T
        joint += np.log(state["weights"])
        each = np.logaddexp.reduce(joint, axis=1)
        if all(((each - other) ** 2).sum() > 4 for other in seen):
            seen.append(each)
            spare = [(0, 0), (0, components - joint.shape[1])]
            found.append(np.pad(special.softmax(joint, axis=1), spare))
    return found
