"""A Gaussian mixture in PyMC, with the assignments summed out."""

import math
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import CholeskyCovTransform

from posterity.densities.pymc.density import INTERPRETED
from posterity.distributions.classes import draw_classes
from posterity.models.common.wishart_pymc import inverse_wishart, normal_log_densities
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array
from posterity.priors.base import ScalarPrior


def mixture(prior: MixturePrior, x: Array, coords: dict[str, Any]) -> pm.Model:
    at, dims = prior.coordinates, ("component", "column")
    with pm.Model(coords=coords | {"row": range(len(x))}) as model:
        if at.components > 1:
            weights = pm.Dirichlet("weights", prior.concentration, dims="component")
        else:
            weights = pm.Deterministic("weights", pt.ones(1), dims="component")
        covariances = pt.broadcast_to(_covariances(prior), (at.components, at.width, at.width))
        sds = pm.Deterministic("sds", pt.sqrt(pt.diagonal(covariances, 0, 1, 2)), dims=dims)
        if at.correlated:
            first, second = np.triu_indices(at.width, 1)
            correlations = covariances[:, first, second] / sds[:, first] / sds[:, second]
            pm.Deterministic("correlations", correlations, dims=("component", "pair"))
        if prior.strength:
            means = pm.MvNormal("means", prior.centre, covariances / prior.strength, dims=dims)
        else:
            each = [column.distribution(pm) for column in prior.means]
            family, arguments = each[0]
            columns = {name: np.array([given[name] for _, given in each]) for name in arguments}
            means = family("means", **columns, dims=dims)
        pm.CustomDist(
            "y",
            weights,
            means,
            covariances,
            logp=_log_density,
            random=_draw,
            signature="(k),(k,d),(k,d,d)->(d)",
            observed=x,
            dims=("row", "column"),
        )
    return model


def _covariances(prior: MixturePrior) -> Any:
    at = prior.coordinates
    name, dims = at.spread_name, at.spread_dims
    if at.correlated and prior.sds:
        return _from_sds(prior.sds, prior, dims)
    if at.correlated:
        return inverse_wishart(name, prior.df, prior.scale, dims)
    if prior.sds:
        variances = prior.sds.pymc(name, dims=dims) ** 2
    else:
        variances = pm.InverseGamma(name, prior.df / 2, prior.variance_scales / 2, dims=dims)
    variances = variances.reshape(at.spread_shape) * at.units**2
    return variances[..., None] * np.eye(at.width)


def _from_sds(sds: ScalarPrior, prior: MixturePrior, dims: tuple[str, ...]) -> Any:
    """Covariances whose sds have this prior, and whose correlation matrix is uniform."""
    width = prior.coordinates.width
    shape = tuple(len(pm.modelcontext(None).coords[dim]) for dim in dims)

    def logp(value: Any, _: Any) -> Any:
        own = pt.sqrt(pt.diagonal(value, 0, -2, -1))
        each = pm.logp(sds.pymc(), own) - math.log(2) - width * pt.log(own)
        return each.sum(axis=-1) - prior.log_correlation_volume

    def random(_: Array, rng: np.random.Generator, size: tuple[int, ...] | None) -> Array:
        arms = rng.standard_normal((*(size or ()), width, width + 1))
        lengths = pm.draw(sds.pymc(shape=arms.shape[:-1]), random_seed=rng, mode=INTERPRETED)
        arms *= (lengths / np.linalg.norm(arms, axis=-1))[..., None]
        return np.asarray(arms @ arms.mT)

    return pm.CustomDist(
        "covariances",
        np.eye(width),
        logp=logp,
        random=random,
        support_point=lambda *_: pt.as_tensor(np.broadcast_to(prior.scale, shape).copy()),
        signature="(d,d)->(d,d)",
        default_transform=CholeskyCovTransform(width),
        shape=shape,
        dims=dims,
    )


def _log_density(value: Any, weights: Any, means: Any, covariances: Any) -> Any:
    # PyMC gives each parameter a leading axis for the rows.
    joint = pt.log(weights[0])[:, None] + normal_log_densities(value, means[0], covariances[0])
    return pt.logsumexp(joint, axis=0)


def _draw(
    weights: Array, means: Array, covariances: Array, rng: np.random.Generator, size: tuple[int]
) -> Array:
    labels = draw_classes(np.broadcast_to(weights[0], (*size, weights.shape[-1])), rng)
    centres, roots = means[0][labels], np.linalg.cholesky(covariances[0])[labels]
    return np.asarray(centres + np.matvec(roots, rng.standard_normal(centres.shape)))
