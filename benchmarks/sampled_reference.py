"""A reference posterior by plain importance sampling in SciPy, computed without posterity."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

_DRAWS = 12_000
_LEAST_ESS = 3000


def sampled_reference(
    log_density: Callable[[np.ndarray], float],
    start: np.ndarray,
    label: Callable[[np.ndarray], Mapping[str, np.ndarray]],
) -> pd.DataFrame:
    """Each parameter's mean and sd. `label` names the parameters in a (draws, size) array."""
    from statsmodels.tools.numdiff import approx_hess

    mode = optimize.minimize(lambda u: -log_density(u), start).x
    covariance = np.linalg.inv(-approx_hess(mode, log_density))
    proposal = stats.multivariate_t(mode, 1.1 * covariance, df=max(5, len(mode)), seed=0)
    points = proposal.rvs(_DRAWS)
    log_weights = [log_density(point) for point in points] - proposal.logpdf(points)
    return weighted_moments(label(points), log_weights)


def weighted_moments(draws: Mapping[str, np.ndarray], log_weights: np.ndarray) -> pd.DataFrame:
    weights = special.softmax(log_weights)
    if 1 / (weights**2).sum() < _LEAST_ESS:
        raise RuntimeError("The reference's importance weights are too uneven to judge others by.")
    values = pd.DataFrame(draws)
    mean = weights @ values
    return pd.DataFrame({"mean": mean, "sd": np.sqrt(weights @ (values - mean) ** 2)})
