"""The posterior of a linear regression under the default priors, computed without posterity."""

import numpy as np
import pandas as pd

PRIOR_WIDTH = 2.5


def linear_reference(inputs: pd.DataFrame, response: pd.Series) -> pd.DataFrame:
    """Return each parameter's mean and sd, by mixing Gaussian posteriors over a grid of σ."""
    rows = len(response)
    design = np.column_stack([np.ones(rows), inputs - inputs.mean()])
    y = (response - response.mean()).to_numpy()
    prior_sd = PRIOR_WIDTH * response.std() / np.r_[1.0, inputs.std()]

    # log σ has a posterior sd near 1/√(2N), so this grid reaches about 14 sds each way.
    residual_sd = np.sqrt(np.linalg.lstsq(design, y)[1].item() / rows)
    sigma = residual_sd * np.exp(np.linspace(-10, 10, 401) / np.sqrt(rows))

    precision = np.diag(prior_sd**-2) + design.T @ design / sigma[:, None, None] ** 2
    covariance = np.linalg.inv(precision)
    mode = covariance @ (design.T @ y) / sigma[:, None] ** 2
    misfit = ((y - mode @ design.T) ** 2).sum(1) / sigma**2 + ((mode / prior_sd) ** 2).sum(1)
    log_evidence = -rows * np.log(sigma) - (misfit + np.linalg.slogdet(precision).logabsdet) / 2
    log_weight = log_evidence - sigma / response.std() + np.log(sigma)
    weight = np.exp(log_weight - log_weight.max())
    weight /= weight.sum()

    # The reported intercept is the one at zero, not the one at the column means.
    uncentre = np.eye(design.shape[1])
    uncentre[0, 1:] = -inputs.mean()
    means = np.column_stack([mode @ uncentre.T, sigma])
    means[:, 0] += response.mean()
    variances = np.einsum("ij,gjk,ik->gi", uncentre, covariance, uncentre)
    variances = np.column_stack([variances, np.zeros_like(sigma)])

    mean = weight @ means
    sd = np.sqrt(weight @ (variances + (means - mean) ** 2))
    labels = [*(f"coef[{name}]" for name in ["Intercept", *inputs]), "noise_sd"]
    return pd.DataFrame({"mean": mean, "sd": sd}, index=labels)
