"""Count the divergent draws, and say where they gather."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from posterity.core.checks import Check, CheckKind
from posterity.core.variables import Variable
from posterity.numerics.arrays import Array, Parameters

_MOST_COMPARED, _MOST_DIVERGENT, _MOST_NAMED = 500, 50, 3
_CLEAR = 2.0  # standard errors, beyond what the largest of a variable's elements reaches by chance
_MEAN_SIZE, _SD_OF_SIZE = math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi)  # of a normal score


def divergence_check(variables: Sequence[Variable], draws: Parameters, diverging: Array) -> Check:
    advice = "The sampler could not follow the posterior's shape"
    if diverging.any():
        watched = (v for v in variables if (v.reported or v.is_effect) and all(v.shape))
        places = sorted((_place(v, draws[v.name], diverging) for v in watched), reverse=True)
        clear = [words for score, words in places[:_MOST_NAMED] if score > _CLEAR]
        advice += f", most of all where {' and '.join(clear or [places[0][1]])}"
    advice += ". Give firmer priors there, and look for a cliff or a kink in the density."
    return Check.at_most(CheckKind.DIVERGENCES, diverging.sum(), 0, advice)


def _place(variable: Variable, values: Array, diverging: Array) -> tuple[float, str]:
    """How far the ranks of its divergent draws stand out, at its worst element, and which way."""
    values = values.reshape(len(values), -1)
    usual = values[:: math.ceil(len(values) / _MOST_COMPARED)]
    rows = np.flatnonzero(diverging)
    rows = rows[:: math.ceil(len(rows) / _MOST_DIVERGENT)]
    balance = np.array([(usual < x).sum(axis=0) - (usual > x).sum(axis=0) for x in values[rows]])
    z = special.ndtri((1 + balance / (len(usual) + 1)) / 2)
    mean, size = z.mean(axis=0), (np.abs(z).mean(axis=0) - _MEAN_SIZE) / _SD_OF_SIZE
    scores = math.sqrt(len(z)) * np.maximum(np.abs(mean), size)
    at = scores.argmax()
    way = "extreme" if abs(mean[at]) < size[at] / 2 else "low" if mean[at] < 0 else "high"
    return scores[at] - math.sqrt(2 * math.log(len(scores))), f"{variable.rows[at]} is {way}"
