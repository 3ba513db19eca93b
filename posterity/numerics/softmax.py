"""Class probabilities averaged over thousands of draws, where nearly all the work is `exp`."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks

_FEW_DRAWS = 150
_VALUES_PER_BLOCK, _LEAST_ROWS = 2**19, 16
_LEAST_TOTAL = 1e-15  # beside it, what underflows in single precision counts for nothing


def logistic_pair(logits: Array) -> tuple[Array, Array]:
    """s(logits) and its complement, each with its own digits. SciPy's expit is not vectorised."""
    with np.errstate(over="ignore", divide="ignore"):
        odds = np.exp(logits)
        return 1 / (1 + 1 / odds), 1 / (1 + odds)


def average_softmax(
    logits_at: Callable[[slice], Array], shape: tuple[int, ...]
) -> tuple[Array, Array]:
    """Over the S draws of logits (R, K, S): the mean of softmax, and the log mean of Σ exp.

    If `logits_at` gives one class too few, the last one's logits are 0.
    Single precision is four times as fast, and good to about six digits. A class's logits are
    measured from their own largest, so that a tiny probability keeps its digits too.
    """
    rows, classes, draws = shape
    chances, log_totals = np.empty((rows, classes)), np.empty(rows)
    for at in blocks(rows, max(_VALUES_PER_BLOCK // (classes * draws), _LEAST_ROWS)):
        logits = logits_at(at)
        if draws <= _FEW_DRAWS:
            chances[at], log_totals[at] = _in_double(logits, classes)
            continue
        with np.errstate(all="ignore"):
            chances[at], log_totals[at], sound = _in_single(logits, classes)
        if not sound.all():
            chances[at][~sound], log_totals[at][~sound] = _in_double(logits[~sound], classes)
    return chances, log_totals


def _in_double(logits: Array, classes: int) -> tuple[Array, Array]:
    logits = np.pad(logits, [(0, 0), (0, classes - logits.shape[1]), (0, 0)])
    tops = logits.max(axis=1, keepdims=True)
    each = np.exp(logits - tops)
    totals = each.sum(axis=1, keepdims=True)
    log_total = special.logsumexp(tops + np.log(totals), axis=(1, 2)) - math.log(logits.shape[2])
    return (each / totals).mean(axis=2), log_total


def _in_single(logits: Array, classes: int) -> tuple[Array, Array, Array]:
    """Also marks the rows whose draws all stay within its range."""
    rows, given, draws = logits.shape
    tops, each = np.zeros((rows, classes)), np.empty((rows, classes, draws), dtype=np.float32)
    tops[:, :given], each[:, given:] = logits.max(axis=2), 1
    own = np.subtract(logits, tops[:, :given, None], out=each[:, :given])
    np.exp(own, out=own)
    top = tops.max(axis=1)
    heights = np.exp(tops - top[:, None])
    totals = np.vecmat(heights.astype(np.float32), each)
    chances = heights * np.matvec(each, 1 / totals)
    chances /= chances.sum(axis=1, keepdims=True)
    return (
        chances,
        top + np.log(totals.mean(axis=1).astype(float)),
        totals.min(axis=1) >= _LEAST_TOTAL,
    )
