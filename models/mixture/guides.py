"""Point fits that show Gibbs steps where to split, and which other solutions there are.

A guide is (N, K): log πₖN(x; μₖ, Σₖ), with −∞ for the components that its fit does not have.
"""

from collections.abc import Iterable

import numpy as np

from posterity.core.data import Data
from posterity.models.common.wishart import normal_log_density
from posterity.models.mixture.em import MixtureSteps
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array
from posterity.problems.em import EMRun, run_em

_STARTS, _FEWER = 6, 5
_FIRST = 2  # guides for each number of components


def first_guides(prior: MixturePrior, data: Data) -> list[Array]:
    """Guides from the best fits with each number of components, up to the prior's."""
    most, found = prior.coordinates.components, []
    for count in range(max(min(2, most), most - _FEWER), most + 1):
        steps = MixtureSteps(data, prior.with_components(count), uses_prior=True)
        found += _distinct(steps.rough_fits(_STARTS), data, most, [])[:_FIRST]
    return found


def further_guides(
    known: list[Array], prior: MixturePrior, data: Data, points: Iterable[Array]
) -> list[Array]:
    """The guides, with every new solution that EM reaches from these points of the density.

    A low, broad peak may hold more mass than the high ones of components on a few outliers.
    """
    at, steps = prior.coordinates, MixtureSteps(data, prior, uses_prior=True)
    ends = filter(None, (run_em(steps, at.state(point), 25, 0.5) for point in points))
    ranked = sorted(ends, key=lambda end: -end.objective[-1])
    return known + _distinct(ranked, data, at.components, known)


def _distinct(
    ends: Iterable[EMRun], data: Data, components: int, known: list[Array]
) -> list[Array]:
    """The guides that give the rows other densities than any earlier guide does."""
    found, seen = [], [np.logaddexp.reduce(guide, axis=1) for guide in known]
    for state in (end.state for end in ends):
        joint = normal_log_density(data.x, state["means"], state["covariances"]).T
        joint += np.log(state["weights"])
        each = np.logaddexp.reduce(joint, axis=1)
        if all(((each - other) ** 2).sum() > 4 for other in seen):
            seen.append(each)
            spare = [(0, 0), (0, components - joint.shape[1])]
            found.append(np.pad(joint, spare, constant_values=-np.inf))
    return found
