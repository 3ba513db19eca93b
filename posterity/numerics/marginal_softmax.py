"""The average of a softmax over independent Gaussian noise in its logits.

The chosen class is the one with the largest logit + Gumbel + σ·normal. So with F for the cdf of
that noise, class k has the chance ∫ f(t − logitₖ)·Πⱼ F(t − logitⱼ) dt over the other classes j:
one integral, however many they are. F and f come from a table over σ/(1 + σ) and t/(1 + σ).
"""

from functools import cache

import numpy as np

from posterity.numerics.arrays import Array
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.jit import jit
from posterity.numerics.normal_averages import marginal_chance

_SHARES, _WIDEST = 100, 49.0  # under noise this wide, only logit/σ matters
_LOWEST, _STEP, _NODES = -6.0, 0.5, 40  # about the largest logit
_PHASES, _FARTHEST = 16, 60  # the table's cells in a step, and its steps below the largest logit


def marginal_softmax(logits: Array, variance: Array) -> Array:
    """`logits` is (S, R, K), and `variance` (S, R) or (S, 1). It is right to about 1e-4."""
    sd = np.broadcast_to(np.sqrt(variance), logits.shape[:-1]).flatten()
    found = np.array(logits, float, order="C")
    _integrate(_table(), sd, found.reshape(len(sd), logits.shape[-1]))
    return found


@cache
def _table() -> Array:
    """Flat (shares, phases + 3, 2, steps): F and f, so that one integral's nodes lie together."""
    sd = (np.arange(_SHARES) / np.arange(_SHARES, 0, -1))[:, None]
    cells = np.arange(_PHASES + 3)[:, None] + _PHASES * np.arange(_FARTHEST + _NODES)
    t = (1 + sd) * (_LOWEST + _STEP / _PHASES * np.arange(-1, cells.max()))
    with np.errstate(over="ignore"):
        above = marginal_chance("cloglog", -t, sd**2)
    both = np.maximum(1 - above, 1e-30), np.maximum(-np.gradient(above, axis=1), 0)
    return np.stack([each[:, cells] for each in both], axis=2).flatten()


@jit
def _integrate(table: Array, sds: Array, logits: Array) -> None:
    """The chances replace the logits. Quadratics in t keep their slopes smooth too."""
    use_widest_vectors()
    classes, width = logits.shape[1], _FARTHEST + _NODES
    phase_apart, share_apart = np.uint64(2 * width), np.uint64(2 * width * (_PHASES + 3))
    own, product = np.empty((classes, 2, _NODES)), np.empty(_NODES)
    for n in range(len(logits)):
        kept = min(_WIDEST, sds[n])
        per_step, top = 1 / ((1 + kept) * max(sds[n] / _WIDEST, 1.0) * _STEP), -np.inf
        share = _SHARES * kept / (1 + kept)
        i = int(share)
        for k in range(classes):
            top = logits[n, k] if logits[n, k] > top or np.isnan(logits[n, k]) else top
        for t in range(_NODES):
            product[t] = np.nan if np.isnan(top + sds[n]) else 1.0
        for k in range(classes):
            steps = (top - logits[n, k]) * per_step
            steps = min(_FARTHEST, steps)
            first, phase = int(steps), (steps - int(steps)) * _PHASES
            j = int(phase + 0.5)
            b, a = phase - j, share - i
            before, middle, after = b * (b - 1) / 2, 1 - b * b, b * (b + 1) / 2
            for c in range(2):
                start = np.uint64(((i * (_PHASES + 3) + j) * 2 + c) * width + first)
                for t in range(_NODES):
                    at = start + np.uint64(t)
                    low = before * table[at] + middle * table[at + phase_apart]
                    low += after * table[at + phase_apart + phase_apart]
                    at += share_apart
                    high = before * table[at] + middle * table[at + phase_apart]
                    high += after * table[at + phase_apart + phase_apart]
                    own[k, c, t] = max(low + a * (high - low), 1e-30)
            for t in range(_NODES):
                product[t] *= own[k, 0, t]
        total = 0.0
        for k in range(classes):
            chance = 0.0
            for t in range(_NODES):
                chance += own[k, 1, t] * product[t] / own[k, 0, t]
            logits[n, k], total = chance, total + chance
        for k in range(classes):
            logits[n, k] /= total
