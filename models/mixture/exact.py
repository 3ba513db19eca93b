"""The posterior of a tiny mixture under conjugate priors, as a sum over every assignment."""

from collections.abc import Callable

import numpy as np
from scipy import special

from posterity.core.posterior import ExactDraws
from posterity.models.common.wishart import NormalWishart
from posterity.models.mixture.prior import MixturePrior
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks

MOST_ASSIGNMENTS = 70_000
_CELLS_PER_BLOCK = 2**21


def summed(prior: MixturePrior, x: Array, fold: Callable[[Array], Array]) -> ExactDraws:
    at, alpha = prior.coordinates, prior.concentration
    labels = np.indices((at.components,) * len(x)).reshape(len(x), -1).T

    def counts_of(labels: Array) -> Array:
        return np.asarray((labels[..., None] == np.arange(at.components)).sum(axis=1))

    def log_likelihoods(rows: slice) -> Array:
        before, after = _updated(prior, x, labels[rows])
        return np.asarray(after.log_evidence(before).reshape(len(labels[rows]), -1).sum(axis=1))

    tasks = blocks(len(labels), _CELLS_PER_BLOCK // (x.size * at.components * at.width))
    log_joint = np.concatenate([log_likelihoods(rows) for rows in tasks])
    log_joint += (special.gammaln(alpha + counts_of(labels)) - special.gammaln(alpha)).sum(axis=1)
    log_joint += special.gammaln(alpha.sum()) - special.gammaln(alpha.sum() + len(x))

    def draw(count: int, rng: np.random.Generator) -> Parameters:
        chosen = labels[rng.choice(len(labels), count, p=special.softmax(log_joint))]
        means, covariances = (part[0] for part in _updated(prior, x, chosen)[1].draw(1, rng))
        shape = count, at.components, at.width
        if at.covariance == "diagonal":
            covariances = covariances.reshape(*shape, 1) * np.eye(at.width)
        covariances = covariances.reshape(count, -1, at.width, at.width)
        weights = np.maximum(rng.gamma(alpha + counts_of(chosen)), 1e-300)
        return at.parameters(fold(at.pack(weights, means.reshape(shape), covariances)))

    return ExactDraws(draw, float(special.logsumexp(log_joint)), "sum over assignments")


def _updated(prior: MixturePrior, x: Array, labels: Array) -> tuple[NormalWishart, NormalWishart]:
    """The prior, and the posterior given each row of `labels`."""
    at = prior.coordinates
    members = (labels[:, None] == np.arange(at.components)[:, None]).astype(float)
    counts = members.sum(axis=-1)
    means = np.where(counts[..., None] > 0, members @ x / np.maximum(counts, 1)[..., None], 0)
    gaps = members[..., None] * (x - means[:, :, None])
    centre, scale = prior.centre, prior.scale
    if at.covariance == "shared":
        gaps = gaps.sum(axis=1)
    elif at.covariance == "full":
        counts, means = counts[..., None], means[:, :, None]
    else:  # each column is a model of its own
        counts = np.broadcast_to(counts[..., None, None], (*means.shape, 1))
        means, gaps = means[..., None, None], gaps.mT[..., None]
        centre, scale = centre[:, None, None], np.diag(scale)[:, None, None]
    before = NormalWishart.repeated(centre, prior.strength, prior.df, scale, counts.shape)
    return before, before.updated(counts, means, gaps)
