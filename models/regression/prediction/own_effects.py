"""Training rows given the others, with their own group effects integrated out.

Importance sampling cannot leave out a row that all but sets its level's effects b. It can once b
is integrated out, given the level's other rows (Vehtari, Mononen, Tolvanen, Sivula and Winther).
One line through b is enough: that along which the row pulls it. Under each draw, the row's shift u
along that line is Gaussian, and moves the other rows by their covariance with u.

The nodes form a lattice through the draw's own u. To sum over it is to condition on u modulo its
step, so a coarse lattice only makes the importance weights less even, and adds no bias.
"""

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.distributions.nodes import OverNodes
from posterity.models.regression.family import Family
from posterity.models.regression.latent import Latent
from posterity.models.regression.prediction.population import Arguments
from posterity.numerics.arrays import Array, Parameters

_LARGEST_LEVEL = 50  # in a larger one, a row does not set the effects
_NODES, _MORE_NODES = 16, 48
_REACH = 6  # in sds of u
_TINY = 1e-100  # a row with no such effects then gets nodes that all lie at its own η


def without_own_effects(
    family: Family,
    latent: Latent,
    data: Data,
    draws: Parameters,
    arguments: Arguments,
    positions: Array,
    thorough: bool,
) -> OverNodes | None:
    """One copy of each row is left out. None if no row is in a small level.

    The effects are those of the row's smallest level. If `thorough`, they are those of all its
    small levels, on a finer lattice.
    """
    if not (chosen := _small_levels(data, positions, thorough)):
        return None
    owner, other, counts = _neighbours(data.rows, positions, chosen)
    rows, others = data.rows.take(positions), data.rows.take(other)
    (eta, parameters), (other_eta, other_parameters) = arguments(rows), arguments(others)
    totals = (owner == np.arange(len(rows))[:, None]) * counts

    def other_scores(shifts: Array) -> Array:
        each = family.distribution(other_eta + shifts, other_parameters, data.layout, others)
        return np.fmax(each.log_likelihood(others.response), -1 / _TINY)  # −∞ × 0 is NaN

    roots, parts = [latent.effects[t].root(draws, len(eta)) for t in chosen], []
    for t, marks in chosen.items():
        own, theirs = rows.random[t], others.random[t]
        effects = latent.effects[t].of(draws)
        shared = (theirs.codes == own.codes[owner]) & marks[owner]
        parts.append((effects[:, own.codes], own.z * marks[:, None], theirs.z * shared[:, None]))
    b, z, other_z = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    cov = _block_diagonal([root @ root.mT for root in roots])[:, None]

    # Given the other rows, whose precision is H, the row pulls b along Σg, with g = (I + HΣ)⁻¹z.
    steps = other_eta.std(axis=0) + _TINY
    bends = 2 * other_scores(0 * steps) - other_scores(steps) - other_scores(-steps)
    curvatures = np.fmax(np.median(bends, axis=0) / steps**2, 0)
    precision = np.einsum("rp,p,pd,pe->rde", totals, curvatures, other_z, other_z)
    g = np.linalg.solve(np.eye(z.shape[1]) + precision @ cov, z[None, ..., None])
    pull, g = (cov @ g)[..., 0], g[..., 0]
    moved = np.vecdot(pull, z) + _TINY
    slope = moved / (np.vecdot(pull, g) + _TINY)
    u, other_slopes = slope * np.vecdot(g, b), np.vecdot(pull[:, owner], other_z) / moved[:, owner]

    nodes, log_weights = _lattice(eta, u, slope * moved, _MORE_NODES if thorough else _NODES)
    log_weights += [other_scores(other_slopes * (n - u)[:, owner]) @ totals.T for n in nodes]
    at_nodes = [family.distribution(eta + n - u, parameters, data.layout, rows) for n in nodes]
    return OverNodes(at_nodes, special.log_softmax(log_weights, axis=0))


def _small_levels(data: Data, positions: Array, every: bool) -> dict[int, Array]:
    """By group term: marks on the rows whose level of it is integrated out."""
    terms = zip(data.layout.random, data.rows.random, strict=True)
    sizes = {
        t: np.bincount(each.codes)[each.codes[positions]]
        for t, (term, each) in enumerate(terms)
        if term.is_group and term.parameter is None
    }
    most = np.full(len(positions), _LARGEST_LEVEL)
    most = most if every else np.min([most, *sizes.values()], axis=0)
    return {t: size <= most for t, size in sizes.items() if (size <= most).any()}


def _neighbours(rows: Rows, positions: Array, chosen: dict[int, Array]) -> list[Array]:
    """For each pair of a left-out row and a row in one of its chosen levels: the first's place
    among `positions`, the second's position, and the second's weight that stays in.
    """
    shared = np.zeros((len(positions), len(rows)), dtype=bool)
    for t, marks in chosen.items():
        codes = rows.random[t].codes
        shared |= (codes[positions, None] == codes) & marks[:, None]
    owner, other = np.nonzero(shared)
    counts = rows.weighted(np.ones(len(rows)))[other] - (other == positions[owner])
    return [each[counts > 0] for each in (owner, other, counts)]


def _block_diagonal(blocks: list[Array]) -> Array:
    """Of (S, K, K) blocks."""
    ends = np.cumsum([block.shape[1] for block in blocks])
    whole = np.zeros((len(blocks[0]), ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        whole[:, end - block.shape[1] : end, end - block.shape[1] : end] = block
    return whole


def _lattice(eta: Array, u: Array, variance: Array, count: int) -> tuple[Array, Array]:
    """(count, S, R) values of u, with the logs of its prior masses there.

    They are even in arcsinh, so they are dense where the row puts η, and still span the prior.
    """
    spread = eta.var(axis=0) + _TINY
    share = variance / (variance + spread)
    centre, scale = share * (eta.mean(axis=0) - eta + u), 2 * np.sqrt(share * spread)
    step = 2 * np.arcsinh((np.abs(centre) + _REACH * np.sqrt(variance)) / scale) / count
    whole_steps = np.arange(-count // 2, count // 2)[:, None, None]
    places = np.arcsinh((u - centre) / scale) % step + step * whole_steps
    nodes = centre + scale * np.sinh(places)
    return nodes, np.log(np.cosh(places)) - nodes**2 / (2 * variance)
