"""Training rows given the others, with their own effects integrated out.

Importance sampling cannot leave out a row that all but sets the effects b of its level, time or
area. It can once b is integrated out, given the other rows and effects (Vehtari and others, 2016).
One line through b is enough: that along which the row pulls it. Under each draw, the row's shift u
along that line is Gaussian, and moves the other rows by their covariance with u.
With several predictors, the line also has one direction among those.

The nodes form a lattice through the draw's own u. To sum over it is to condition on u modulo its
step, so a coarse lattice only makes the importance weights less even, and adds no bias.
"""

from typing import Any, NamedTuple, cast

import numpy as np
from scipy import sparse, special

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.distributions.nodes import OverNodes
from posterity.models.regression.families.parts.censoring import as_recorded
from posterity.models.regression.family import Family
from posterity.models.regression.latent import Latent
from posterity.models.regression.prediction.population import Arguments
from posterity.numerics.arrays import Array, Parameters, Sparse

_LARGEST_LEVEL = 50  # in a larger one, a row does not set the effects
_MOST_IN_A_CALL = 4  # effects of one row. More are a basis, which no row sets
_NODES, _MORE_NODES = 16, 48
_REACH = 6  # in sds of u
_TINY = 1e-100  # a row with no such effects then gets nodes that all lie at its own η


class _Own(NamedTuple):
    """One term's effects of the left-out rows: (R, K) `places`, and their values `z` there."""

    places: Array
    z: Array
    matrix: Sparse
    """Of all rows."""
    sizes: Array
    """(R,): how many rows have one of those effects."""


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
    if not (chosen := _small_levels(latent, data, positions, thorough)):
        return None
    owner, other, counts = _neighbours(data.rows, positions, chosen)
    rows, others = data.rows.take(positions), data.rows.take(other)
    (eta, parameters), (other_eta, other_parameters) = arguments(rows), arguments(others)
    totals = (owner == np.arange(len(rows))[:, None]) * counts

    ways = _ways(family, eta, parameters, data.layout, rows)

    def shifted(eta: Array, shifts: Array, at: Array | slice = slice(None)) -> Array:
        return eta + (shifts if ways is None else shifts[..., None] * ways[at])

    def along(values: Array, at: Any = slice(None)) -> Array:
        return values if ways is None else np.vecdot(values, ways[at])

    def other_scores(shifts: Array) -> Array:
        moved = shifted(other_eta, shifts, owner)
        each = as_recorded(family, moved, other_parameters, data.layout, others)
        return np.fmax(each.log_likelihood(others.response), -1 / _TINY)  # −∞ × 0 is NaN

    parts, covs = [], []
    for t, own in chosen.items():
        b, cov = latent.effects[t].given_the_rest(draws, len(eta), own.places)
        b = along(b, np.s_[:, None])
        theirs = _cells(own.matrix, other, own.places[owner])
        parts.append((b, own.z, theirs * own.z[owner].any(axis=1, keepdims=True)))
        covs.append(cov)
    b, z, other_z = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    cov = _block_diagonal(covs)

    # Given the other rows, whose precision is H, the row pulls b along Σg, with g = (I + HΣ)⁻¹z.
    steps = along(other_eta, owner).std(axis=0) + _TINY
    bends = 2 * other_scores(0 * steps) - other_scores(steps) - other_scores(-steps)
    curvatures = np.fmax(np.median(bends, axis=0) / steps**2, 0)
    precision = np.einsum("rp,p,pd,pe->rde", totals, curvatures, other_z, other_z)
    product = _dot(precision[:, :, None], cov[..., None, :, :])  # Σ is symmetric
    g = np.linalg.solve(np.eye(z.shape[1]) + product, z[None, ..., None])[..., 0]
    pull = _dot(cov, g[..., None, :])
    moved = _dot(pull, z) + _TINY
    slope = moved / (_dot(pull, g) + _TINY)
    u, other_slopes = slope * _dot(g, b), _dot(pull[:, owner], other_z) / moved[:, owner]

    count = _MORE_NODES if thorough else _NODES
    nodes, log_weights = _lattice(along(eta), u, slope * moved, count)
    log_weights += [other_scores(other_slopes * (n - u)[:, owner]) @ totals.T for n in nodes]
    each = (shifted(eta, n - u) for n in nodes)
    at_nodes = [as_recorded(family, own, parameters, data.layout, rows) for own in each]
    return OverNodes(at_nodes, special.log_softmax(log_weights, axis=0))


def _dot(a: Array, b: Array) -> Array:
    """Along a last axis that is too short for NumPy's own to be quick."""
    return np.asarray(sum(a[..., k] * b[..., k] for k in range(a.shape[-1])))


def _ways(
    family: Family, eta: Array, parameters: Parameters, layout: Layout, rows: Rows
) -> Array | None:
    """(R, P): among any several predictors, the unit vector in which each row's class gains."""
    if (by_class := family.by_class(layout)) is None:
        return None
    rivals, own = family.predictive(eta, parameters, layout).expected.mean(axis=0), rows.response
    is_own = own[:, None] == np.arange(rivals.shape[1])
    rivals = np.where(is_own, 0, rivals + _TINY)
    ways = (is_own - rivals / rivals.sum(axis=1, keepdims=True)) @ by_class.contrasts.T
    return np.asarray(ways / np.linalg.norm(ways, axis=1, keepdims=True))


def _small_levels(latent: Latent, data: Data, positions: Array, every: bool) -> dict[int, _Own]:
    """By term. z is 0 for a row whose effects of it are not integrated out."""
    found = {}
    for term, rows in zip(latent.terms, data.rows.random, strict=True):
        if term.spec.parameter or term.located(rows.take(slice(1)), reported=True).places is None:
            continue  # a dense design is dear, and no row sets its effects
        places = cast(Array, term.located(rows, reported=True).places)
        if not term.spec.is_group and places.shape[1] > _MOST_IN_A_CALL:
            continue
        # A sum to 0 over many effects hardly holds any one of them. Over few, it does.
        sums, own, matrix = (
            term.constraints.tocoo(),
            places[positions],
            term.matrix(rows, reported=True),
        )
        held = sums.col[np.bincount(sums.row)[sums.row] <= _LARGEST_LEVEL]
        is_held = np.isin(own % term.shape[1], held)
        own = np.where(is_held, own[:, -1:], own)
        z = _cells(matrix, positions, own) * ~is_held[:, -1:]
        found[term.place] = _Own(own, z, matrix, np.bincount(places.ravel())[own].max(axis=1))
    most = np.full(len(positions), _LARGEST_LEVEL)
    most = most if every else np.min([most, *(own.sizes for own in found.values())], axis=0)
    found = {t: own._replace(z=own.z * (own.sizes <= most)[:, None]) for t, own in found.items()}
    return {t: own for t, own in found.items() if own.z.any()}


def _neighbours(rows: Rows, positions: Array, chosen: dict[int, _Own]) -> list[Array]:
    """For each pair of a left-out row and a row that has one of its chosen effects: the first's
    place among `positions`, the second's position, and the second's weight that stays in.
    """
    shared = sparse.csr_array((len(positions), len(rows)))
    for own in chosen.values():
        marked = np.flatnonzero(own.z.any(axis=1))
        cells = np.repeat(marked, own.places.shape[1]), own.places[marked].ravel()
        marks = sparse.csr_array(
            (np.ones(len(cells[0])), cells), (len(positions), own.matrix.shape[1])
        )
        shared += marks @ abs(own.matrix).T
    owner, other = shared.nonzero()
    counts = rows.weighted(np.ones(len(rows)))[other] - (other == positions[owner])
    return [each[counts > 0] for each in (owner, other, counts)]


def _cells(matrix: Sparse, rows: Array, places: Array) -> Array:
    found = matrix[np.repeat(rows, places.shape[1]), places.ravel()] if len(rows) else []
    return np.reshape(found, places.shape)


def _block_diagonal(blocks: list[Array]) -> Array:
    """Of (S, R, K, K) blocks, where R may be 1."""
    ends = np.cumsum([block.shape[-1] for block in blocks])
    whole = np.zeros((len(blocks[0]), max(b.shape[1] for b in blocks), ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        whole[..., end - block.shape[-1] : end, end - block.shape[-1] : end] = block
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
