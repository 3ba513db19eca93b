"""The share of some rows that survive past a time, under each draw.

Rows that differ in η alone are replaced by a few nodes, so a curve costs one pass over the rows,
however many times it is asked for.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.models.regression.family import Family
from posterity.models.regression.prediction.population import Arguments, without_levels
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.jit import jit
from posterity.numerics.threads import blocks, checkpoint

if TYPE_CHECKING:
    from posterity.models.regression.terms.effects import Effects

_CELLS, _MOST_BINS = 2**20, 64
_BIN = 0.65  # in sds of the noise on η's scale. The curve is then right to about 1e-4
_REACH = 4.5  # in sds of the effects


def survival_curve(
    family: Family,
    data: Data,
    draws: Parameters,
    arguments: Arguments,
    rows: Rows,
    shares: Array,
    averaged: Sequence["Effects"],
) -> Callable[[Array], Array]:
    """From a time for each draw, or one for all, to the (S,) shares."""
    if names := [each.parameter for each in averaged if each.parameter]:
        raise InputError(
            f"A curve is not averaged over the population of a group in {names[0]}'s formula. Use "
            'groups="fitted" for these levels, or "none" for a typical one.'
        )
    first, parts = {name: values[:1] for name, values in draws.items()}, []
    typical, variances = without_levels(first, rows, averaged)
    # Noise that all the rows share is added once, to their nodes.
    shared, own_noise = (averaged, []) if np.size(variances.get(None, 0)) == 1 else ([], averaged)

    def variance(effects: Sequence["Effects"], at: Array) -> Array | None:
        return without_levels(draws, rows.take(at), effects)[1].get(None)

    for alike in _alike(data.layout, typical):
        eta, own = arguments(typical.take(alike[:1]))
        if (noise := own.get("noise_sd")) is None:  # a skewed noise has one steep edge
            noise = np.sqrt(np.minimum(np.asarray(family.residual_variance(data, own)), 2))
        nodes, width = np.empty((2, len(eta), 0)), _BIN * noise
        for at in (alike[some] for some in blocks(len(alike), max(_CELLS // len(eta), 1))):
            checkpoint()
            eta, weights = np.broadcast_arrays(arguments(typical.take(at))[0], shares[at])
            new = _blurred(eta, weights, variance(own_noise, at), width)
            eta, weights = np.concatenate([nodes, new], axis=2)
            nodes = _binned(eta, weights, width)
        eta, weights = _blurred(nodes[0], nodes[1], variance(shared, alike[:1]), width)
        parts.append((family.predictive(eta, own, data.layout), weights))

    def curve(time: Array) -> Array:
        y, every = np.reshape(time, (-1, 1)), slice(None)
        return np.asarray(sum(np.vecdot(np.exp(d.log_tail(y, every, 1)), w) for d, w in parts))

    return curve


def _alike(layout: Layout, rows: Rows) -> list[Array]:
    """The positions of each set of rows that share the family's parameters."""
    columns = [
        np.zeros(len(rows)),
        *rows.predictors.values(),
        *rows.named.values(),
        rows.precisions,
    ]
    for term, own in zip(layout.random, rows.random, strict=True):
        columns += [own.codes, own.z, own.inputs] if term.parameter else []
    table = pd.DataFrame(np.column_stack([each for each in columns if each is not None]))
    return list(table.groupby(list(table)).indices.values())


def _blurred(eta: Array, weights: Array, variance: Array | None, width: Array) -> Array:
    """Binned, with N(0, variance) added to each, by the trapezoid rule."""
    if variance is None:
        return _binned(eta, weights, width)
    sd = np.sqrt(variance)
    normals = np.linspace(-_REACH, _REACH, int(np.clip(_REACH * (sd / width).mean(), 11, 200)))
    each = zip(normals, special.softmax(-(normals**2) / 2), strict=True)
    nodes = np.empty((2, len(eta), 0))
    for z, mass in each:
        nodes = np.concatenate([nodes, [eta + z * sd, weights * mass]], axis=2)
        nodes = _binned(nodes[0], nodes[1], width) if nodes[0].size > _CELLS else nodes
    return _binned(nodes[0], nodes[1], width)


def _binned(eta: Array, weights: Array, width: Array) -> Array:
    """Nodes and their weights: for each draw and bin of η, two with its mean and variance."""
    low = eta.min(axis=1, keepdims=True)
    span = eta.max(axis=1, keepdims=True) - low + 1e-300
    count = int(np.fmin(np.quantile(span / width, 0.9), _MOST_BINS - 1)) + 1
    if eta.shape[1] <= 2 * count:
        return np.array([eta, weights])
    mass, first, second = sums = np.zeros((3, len(eta), count))
    eta, weights = np.array(eta, order="C"), np.array(weights, order="C")
    _add_moments(eta, weights, low[:, 0].copy(), (1 - 1e-9) * count / span[:, 0], sums)
    mean = first / (mass + 1e-300)
    sd = np.sqrt(np.maximum(second / (mass + 1e-300) - mean**2, 0))
    return np.array([low + np.hstack([mean - sd, mean + sd]), np.hstack([mass, mass]) / 2])


@jit
def _add_moments(eta: Array, weights: Array, low: Array, per_bin: Array, sums: Array) -> None:
    for s in range(len(eta)):
        for n in range(eta.shape[1]):
            past, weight = eta[s, n] - low[s], weights[s, n]
            at = min(max(int(past * per_bin[s]), 0), sums.shape[2] - 1)
            sums[0, s, at] += weight
            sums[1, s, at] += weight * past
            sums[2, s, at] += weight * past * past
