"""The average of a softmax over independent Gaussian noise in its logits.

The chosen class is the one with the largest logit + Gumbel + σ·normal. So with F for the cdf of
that noise, class k has the chance ∫ f(t − logitₖ)·Πⱼ F(t − logitⱼ) dt over the other classes j:
one integral, however many they are. F and f come from a table over σ/(1 + σ) and t/(1 + σ).
"""

from functools import cache

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.jit import jit
from posterity.numerics.normal_averages import marginal_chance

_SHARES, _WIDEST = 100, 49.0  # under noise this wide, only logit/σ matters
_LOWEST, _STEP, _NODES = -6.0, 0.5, 40  # about the largest logit
_PHASES, _FARTHEST = 16, 60  # the table's cells in a step, and its steps below the largest logit


def marginal_softmax(logits: Array, variance: Array) -> Array:
    """`logits` is (S, R, K), and `variance` (S, R) or (S, 1). It is right to about 1e-4."""
    sd = np.broadcast_to(np.sqrt(variance), logits.shape[:-1])
    kept = np.fmin(sd, _WIDEST)
    scale = (1 + kept) * np.maximum(sd / _WIDEST, 1) * _STEP
    gaps = (logits.max(axis=-1, keepdims=True) - logits) / scale[..., None]
    steps = np.fmin(gaps, _FARTHEST).reshape(-1, logits.shape[-1])
    found = np.zeros(steps.shape)
    _integrate(_table(), (_SHARES * kept / (1 + kept)).ravel(), np.ascontiguousarray(steps), found)
    found = np.where(np.isnan(gaps), np.nan, found.reshape(logits.shape))
    return np.asarray(found / found.sum(axis=-1, keepdims=True))


@cache
def _table() -> Array:
    """(shares, phases + 1, 2, steps): F and f, so that one integral's nodes lie together."""
    sd = (np.arange(_SHARES) / np.arange(_SHARES, 0, -1))[:, None]
    cells = np.arange(_PHASES + 1)[:, None] + _PHASES * np.arange(_FARTHEST + _NODES)
    t = (1 + sd) * (_LOWEST + _STEP / _PHASES * np.arange(cells.max() + 1))
    with np.errstate(over="ignore"):
        above = marginal_chance("cloglog", -t, sd**2)
    both = np.maximum(1 - above, 1e-30), np.maximum(-np.gradient(above, axis=1), 0)
    return np.ascontiguousarray(np.stack([each[:, cells] for each in both], axis=2))


@jit
def _integrate(table: Array, shares: Array, steps: Array, found: Array) -> None:
    own, product = np.empty((steps.shape[1], 2, _NODES)), np.empty(_NODES)
    for n in range(len(steps)):
        i, a = int(shares[n]), shares[n] % 1
        for t in range(_NODES):
            product[t] = 1.0
        for k in range(len(own)):
            first, phase = int(steps[n, k]), steps[n, k] % 1 * _PHASES
            j, b = int(phase), phase % 1
            for c in range(2):
                for t in range(_NODES):
                    at = np.uint64(first + t)
                    low = (1 - b) * table[i, j, c, at] + b * table[i, j + 1, c, at]
                    high = (1 - b) * table[i + 1, j, c, at] + b * table[i + 1, j + 1, c, at]
                    own[k, c, t] = (1 - a) * low + a * high
            for t in range(_NODES):
                product[t] *= own[k, 0, t]
        for k in range(len(own)):
            total = 0.0
            for t in range(_NODES):
                total += own[k, 1, t] * product[t] / own[k, 0, t]
            found[n, k] = total
