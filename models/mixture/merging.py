"""Whether a mixture might as well leave a component empty.

That part of the posterior has no peak, so a search for modes cannot find it.
"""

import itertools
import math

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.models.mixture.density import mixture_density
from posterity.models.mixture.em import MixtureSteps
from posterity.models.mixture.prior import MixturePrior
from posterity.problems.em import State, run_em


def lead_over_fewer(prior: MixturePrior, data: Data, best: State) -> float:
    """The log of the mass around `best` over that with its two closest components merged."""
    at, alpha, count = prior.coordinates, float(prior.concentration.mean()), data.count
    components = at.components
    fewer = prior.with_components(components - 1)
    pairs = itertools.combinations(range(components), 2)
    merged = min((_merged(best, list(pair)) for pair in pairs), key=_entropy)
    steps = MixtureSteps(data, fewer, uses_prior=False)
    settled = run_em(steps, steps.from_user(merged), 10, 0.5)
    # The chance of an empty component (Nobile). Either mass has K! copies.
    empty = special.betaln(alpha, (components - 1) * alpha + count)
    empty -= special.betaln(alpha, (components - 1) * alpha)
    rival = log_mass(fewer, data, settled.state if settled else merged) + empty
    return float(log_mass(prior, data, best) - rival)


def _merged(state: State, pair: list[int]) -> State:
    """The state with a pair replaced by one component of the same weight and moments."""
    weights, means, covariances = (state[name] for name in ("weights", "means", "covariances"))
    shares = weights[pair] / weights[pair].sum()
    gaps = means[pair] - shares @ means[pair]
    spread = np.tensordot(shares, covariances[pair], 1) + (gaps.T * shares) @ gaps
    joined = {"weights": weights[pair].sum(), "means": shares @ means[pair], "covariances": spread}
    return {
        name: np.concatenate([np.delete(state[name], pair, 0), [joined[name]]]) for name in joined
    }


def _entropy(state: State) -> float:
    weights = state["weights"]
    return float(
        weights @ (np.linalg.slogdet(state["covariances"]).logabsdet / 2 - np.log(weights))
    )


def log_mass(prior: MixturePrior, data: Data, state: State) -> float:
    """A Laplace approximation, as if the assignments were known and the coordinates independent."""
    at = prior.coordinates
    height = mixture_density(prior, data.x).value_and_gradient(at.point(state))[0]
    return float(height + np.log(math.sqrt(2 * math.pi) * at.widths(state, data.count)).sum())
