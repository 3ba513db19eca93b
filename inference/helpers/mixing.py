"""Rank-normalised R-hat and ESS (Vehtari, Gelman, Simpson, Carpenter and Bürkner).

The numbers are ArviZ's, for many quantities at once. ArviZ takes them one by one, and is not safe
in threads: it swaps the process's warning filters, and can leave every warning switched off.
"""

import math

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.numerics.threads import blocks, parallel_map

_DRAWS_PER_TASK = 2**15
_TAILS = 0.05, 0.95


def diagnose(draws: Array) -> dict[str, Array]:
    """From (chains, draws, P). A quantity that is constant by construction gets NaN."""
    # Stricter than `varying`: a NaN, or a move of any size, must face the checks.
    moving = np.flatnonzero(np.ptp(draws, axis=(0, 1)) != 0)
    series, found = np.moveaxis(draws, -1, 0), np.full((3, draws.shape[-1]), np.nan)
    tasks = [moving[some] for some in blocks(len(moving), _DRAWS_PER_TASK // series[0].size)]
    with np.errstate(all="ignore"):
        results = parallel_map(lambda task: _diagnose(series[task]), tasks)
        for task, result in zip(tasks, results, strict=True):
            found[:, task] = result
    return dict(zip(("ess_bulk", "ess_tail", "r_hat"), found, strict=True))


def _diagnose(series: Array) -> tuple[Array, Array, Array]:
    halves = _split(series)
    scores = _normal_scores(halves)
    distances = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    edges = np.quantile(series, _TAILS, axis=(1, 2), keepdims=True)
    bulk, *tails = _ess(np.array([scores, *(halves <= edges)]))
    r_hat = np.fmax(_r_hat(scores), _r_hat(distances))
    # Where a moving quantity has no diagnostic, the run has failed.
    return np.nan_to_num(bulk), np.min(tails, axis=0), np.where(np.isnan(r_hat), np.inf, r_hat)


def ess_of_mean(chains: Array) -> float:
    return float(_ess(_split(chains)))


def _split(series: Array) -> Array:
    """Each half of a chain as a chain, so that a drift shows as disagreement."""
    half = series.shape[-1] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=-2)


def _normal_scores(series: Array) -> Array:
    from scipy.stats import rankdata

    ranks = rankdata(series.reshape(len(series), -1), axis=1).reshape(series.shape)
    return np.asarray(special.ndtri((ranks - 3 / 8) / (series[0].size + 1 / 4)))


def _variances(series: Array) -> tuple[Array, Array]:
    """Within chains, and as all chains together estimate it."""
    length, within = series.shape[-1], series.var(axis=-1).mean(axis=-1)
    return within * length / (length - 1), within + series.mean(axis=-1).var(axis=-1, ddof=1)


def _r_hat(series: Array) -> Array:
    within, overall = _variances(series)
    return np.sqrt(overall / within)


def _ess(series: Array) -> Array:
    """From (..., chains, draws), by Geyer's initial monotone sequence."""
    chains, length = series.shape[-2:]
    count = chains * length
    spectra = np.fft.rfft(series - series.mean(axis=-1, keepdims=True), 2 * length)
    covariances = np.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=-2)) / count
    within, overall = (each[..., None] for each in _variances(series))
    lags = 2 * max((length - 1) // 2, 1)
    correlations = 1 - (within - covariances[..., :lags]) / np.where(overall == 0, 1, overall)
    correlations[..., 0] = 1
    even, pairs = correlations[..., ::2], correlations[..., ::2] + correlations[..., 1::2]

    counted = np.logical_and.accumulate(pairs[..., :-1] > 0, axis=-1)
    total = np.sum(np.minimum.accumulate(pairs[..., :-1], axis=-1), axis=-1, where=counted)
    # The first lag left out steadies the estimate for chains that alternate.
    stop = counted.sum(axis=-1, keepdims=True)
    extra = np.take_along_axis(np.where(pairs >= 0, even, np.maximum(even, 0)), stop, axis=-1)
    time = np.maximum(2 * total - 1 + extra[..., 0], 1 / math.log10(count))
    spread = overall[..., 0]
    return np.asarray(np.select([spread > 0, spread == 0], [count / time, count], np.nan))
