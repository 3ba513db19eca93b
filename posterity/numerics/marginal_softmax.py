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
    """(shares, phases + 3, 2·steps): F and f, so that one integral's nodes lie together."""
    sd = (np.arange(_SHARES) / np.arange(_SHARES, 0, -1))[:, None]
    cells = np.arange(_PHASES + 3)[:, None] + _PHASES * np.arange(_FARTHEST + _NODES)
    t = (1 + sd) * (_LOWEST + _STEP / _PHASES * np.arange(-1, cells.max()))
    with np.errstate(over="ignore"):
        above = marginal_chance("cloglog", -t, sd**2)
    both = np.maximum(1 - above, 1e-30), np.maximum(-np.gradient(above, axis=1), 0)
    return np.ascontiguousarray(np.concatenate([each[:, cells] for each in both], axis=2))


@jit
def _integrate(table: Array, sds: Array, logits: Array) -> None:
    """The chances replace the logits. Quadratics in t keep their slopes smooth too."""
    use_widest_vectors()
    classes, width = logits.shape[1], table.shape[2] // 2
    nodes = width - _FARTHEST  # LLVM would unroll a constant count, and not vectorise it
    own, product = np.empty((classes, 2, _NODES)), np.empty(_NODES)
    # The table at one sd, which most rows share with the last. Each phase is filled in when needed.
    at_sd, filled_for = np.empty((_PHASES + 3, 2 * width)), np.full(_PHASES + 3, -1.0)
    for n in range(len(logits)):
        kept = min(_WIDEST, sds[n])
        per_step, top = 1 / ((1 + kept) * max(sds[n] / _WIDEST, 1.0) * _STEP), -np.inf
        share = _SHARES * kept / (1 + kept)
        i, a = int(share), share - int(share)
        for k in range(classes):
            top = logits[n, k] if logits[n, k] > top or np.isnan(logits[n, k]) else top
        for t in range(nodes):
            product[t] = np.nan if np.isnan(top + sds[n]) else 1.0
        for k in range(classes):
            steps = (top - logits[n, k]) * per_step
            steps = min(_FARTHEST, steps)
            first, phase = int(steps), (steps - int(steps)) * _PHASES
            j = int(phase + 0.5)
            for m in range(j, j + 3):
                for t in range(0 if filled_for[m] == kept else 2 * width):
                    at_sd[m, t] = (1 - a) * table[i, m, t] + a * table[i + 1, m, t]
                filled_for[m] = kept
            b = phase - j
            before, middle, after = b * (b - 1) / 2, 1 - b * b, b * (b + 1) / 2
            for c in range(2):
                for t in range(nodes):
                    at = np.uint64(c * width + first + t)
                    value = before * at_sd[j, at] + middle * at_sd[j + 1, at]
                    own[k, c, t] = max(value + after * at_sd[j + 2, at], 1e-30)
            for t in range(nodes):
                product[t] *= own[k, 0, t]
        total = 0.0
        for k in range(classes):
            chance = 0.0
            for t in range(nodes):
                chance += own[k, 1, t] * product[t] / own[k, 0, t]
            logits[n, k], total = chance, total + chance
        for k in range(classes):
            logits[n, k] /= total
