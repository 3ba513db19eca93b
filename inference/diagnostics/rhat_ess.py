"""Rank-normalised R-hat and ESS (Vehtari, Gelman, Simpson, Carpenter and Bürkner).

The numbers are ArviZ's, for many quantities at once. ArviZ takes them one by one, and is not safe
in threads: it swaps the process's warning filters, and can leave every warning switched off.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import special

from posterity.core.checks import Check, CheckKind
from posterity.core.variables import Variable
from posterity.inference.proposals.importance_weights import LEAST_ESS
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, parallel_map

LARGEST_R_HAT = 1.01
_DRAWS_PER_TASK, _MOST_JOINED = 2**17, 2**22
_TAILS = 0.05, 0.95
_FIRST_LAGS, _MOST_NAMED = 20, 5
_MANY_ELEMENTS, _SOUND_ESS = 100, 1000


def rhat_ess_checks(
    variables: Sequence[Variable], draws: Parameters, chains: int
) -> tuple[dict[str, Array], tuple[Check, ...]]:
    """The reported variables' diagnostics, and checks that cover any effects too."""
    watched = [v for v in variables if v.reported or v.is_effect]
    sizes = [math.prod(variable.shape) for variable in watched]
    length = max(map(len, draws.values())) // chains
    found = diagnose(*(draws[v.name].reshape(chains, length, math.prod(v.shape)) for v in watched))
    # Each variable has its own limit, so that many group effects do not loosen a scalar's.
    limits = np.repeat([r_hat_limit(size, chains) for size in sizes], sizes)
    r_hat = found["r_hat"]
    worst = np.where(np.isnan(r_hat), -np.inf, r_hat - limits).argmax()
    disagree = f"The chains disagree{_at_fault(' on', watched, r_hat - limits)}. "
    disagree += "Ask for more draws; if that fails, look for several modes."
    checks = [Check.at_most(CheckKind.R_HAT, r_hat[worst], limits[worst], disagree)]
    for kind, column in (CheckKind.BULK_ESS, "ess_bulk"), (CheckKind.TAIL_ESS, "ess_tail"):
        whose = _at_fault(" of", watched, LEAST_ESS - (ess := found[column]))
        too_few = f"The draws{whose} are too few or too alike. Ask for more draws."
        checks.append(Check.at_least(kind, np.fmin.reduce(ess), LEAST_ESS, too_few))
    reported = np.repeat([variable.reported for variable in watched], sizes)
    return {name: values[reported] for name, values in found.items()}, tuple(checks)


def _at_fault(preposition: str, variables: Sequence[Variable], excess: Array) -> str:
    """The variables with an element past its limit, worst first, or nothing if there is none."""
    ends, faults = np.cumsum([math.prod(variable.shape) for variable in variables]), []
    for variable, own in zip(variables, np.split(excess, ends[:-1]), strict=True):
        if count := int((own > 0).sum()):
            name = variable.rows[np.nanargmax(own)] if count == 1 else variable.name
            faults.append((np.nanmax(own), name))
    names = [name for _, name in sorted(faults, key=lambda fault: -fault[0])]
    rest = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    return f"{preposition} {', '.join(names[:_MOST_NAMED])}{rest}" if names else ""


def r_hat_limit(elements: int, chains: int) -> float:
    """The limit for each element of a variable. The largest of many R-hats passes 1.01 by chance.

    For m half-chains that have mixed, R̂² − 1 is about (m/ESS)·χ²/(m − 1), with m − 1 degrees of
    freedom. That gives the chance p that one quantity with an ESS of 1,000 exceeds 1.01. The limit
    is the value that it exceeds with chance p/elements, so the variable fails no more often than p.
    """
    if elements <= _MANY_ELEMENTS:
        return LARGEST_R_HAT
    df = 2 * chains - 1
    unit = 2 * chains / (df * _SOUND_ESS)
    chance = special.chdtrc(df, (LARGEST_R_HAT**2 - 1) / unit)
    return math.sqrt(1 + unit * special.chdtri(df, chance / elements))


def diagnose(*parts: Array) -> dict[str, Array]:
    """From arrays (chains, draws, quantities), in order. A constant quantity gets NaN."""
    chains, length = parts[0].shape[:2]
    if sum(part.size for part in parts) <= _MOST_JOINED:  # fewer tasks repay the copy
        parts = (np.concatenate(parts, axis=-1),)
    width = _DRAWS_PER_TASK // (chains * length)
    tasks = [part[..., some] for part in parts for some in blocks(part.shape[-1], width)]
    with np.errstate(all="ignore"):
        found = np.hstack(list(parallel_map(_diagnose_moving, tasks)))
    return dict(zip(("ess_bulk", "ess_tail", "r_hat"), found, strict=True))


def _diagnose_moving(draws: Array) -> Array:
    series = np.ascontiguousarray(np.moveaxis(draws, -1, 0), dtype=float)
    # Stricter than `varying`: a NaN, or a move of any size, must face the checks.
    moving, found = np.ptp(series, axis=(1, 2)) != 0, np.full((3, len(series)), np.nan)
    if moving.any():
        found[:, moving] = _diagnose(series if moving.all() else series[moving])
    return found


def _diagnose(series: Array) -> tuple[Array, Array, Array]:
    halves = _split(series)
    scores, ordered = _normal_scores(halves)
    middle = ordered.shape[1] // 2  # there is an even number of them
    medians = ordered[:, middle - 1 : middle + 1].mean(axis=1)
    distances = _normal_scores(np.abs(halves - medians[:, None, None]))[0]
    if halves.size < series.size:  # the split left out each chain's middle draw
        ordered = np.sort(series.reshape(len(series), -1))
    edges = [_quantile(ordered, tail)[:, None, None] for tail in _TAILS]
    bulk, tails = _ess(scores), [_ess((halves <= edge).astype(float)) for edge in edges]
    r_hat = np.fmax(_r_hat(scores), _r_hat(distances))
    # Where a moving quantity has no diagnostic, the run has failed.
    return np.nan_to_num(bulk), np.min(tails, axis=0), np.where(np.isnan(r_hat), np.inf, r_hat)


def ess_of_mean(chains: Array) -> float:
    return float(_ess(_split(chains)[None])[0])


def _split(series: Array) -> Array:
    """Each half of a chain as a chain, so that a drift shows as disagreement."""
    half, odd = divmod(series.shape[-1], 2)
    if not odd:
        return series.reshape(*series.shape[:-2], -1, half)
    return np.concatenate([series[..., :half], series[..., -half:]], axis=-2)


def _quantile(ordered: Array, probability: float) -> Array:
    below, share = divmod(probability * (ordered.shape[1] - 1), 1)
    low, high = ordered[:, int(below)], ordered[:, int(below) + 1]
    return np.asarray(low + share * (high - low))


def _normal_scores(series: Array) -> tuple[Array, Array]:
    """The normal quantiles of each quantity's ranks, and its draws in rising order."""
    count = series[0].size
    order, ordered = _sorted(series.reshape(-1, count))
    table, scores = _scores_of_half_ranks(count), np.empty(order.shape)
    untied = table[::2].copy()
    for row, positions in enumerate(order):
        scores[row][positions] = untied
    # Equal draws share their mean rank. A run of ties joins neighbours in `ordered`.
    rows, left = np.divmod(np.flatnonzero(ordered[:, 1:] == ordered[:, :-1]), count - 1)
    if len(left):
        begins = np.diff(rows * count + left, prepend=-2) > 1
        first, last = left[begins], left[np.roll(begins, -1)] + 1
        shared = table[first + last][np.cumsum(begins) - 1]
        scores[rows, order[rows, left]] = scores[rows, order[rows, left + 1]] = shared
    scores = scores.reshape(series.shape)
    scores[np.isnan(ordered[:, -1])] = np.nan
    return scores, ordered


def _sorted(rows: Array) -> tuple[Array, Array]:
    """Each row's argsort, and its values in that order.

    NumPy sorts values several times faster than it argsorts. So each position is written into the
    last bits of its value, and only rows that this puts out of order are argsorted.
    """
    count = rows.shape[1]
    mask = 2 ** count.bit_length() - 1
    order = rows.view(np.int64) & ~mask
    order |= np.arange(count)
    order.view(float).sort()
    order &= mask
    ordered = np.empty_like(rows)
    for row, positions, result in zip(rows, order, ordered, strict=True):
        row.take(positions, out=result, mode="clip")
    intact = np.isfinite(rows).all(axis=1)  # an infinity or a NaN cannot hold a position
    wrong = ~intact | (ordered[:, 1:] < ordered[:, :-1]).any(axis=1)
    order[wrong], ordered[wrong] = np.argsort(rows[wrong]), np.sort(rows[wrong])
    return order, ordered


@lru_cache(maxsize=1)
def _scores_of_half_ranks(count: int) -> Array:
    """For the ranks 1, 1½, 2, … `count`."""
    ranks = np.arange(2, 2 * count + 1) / 2
    return np.asarray(special.ndtri((ranks - 3 / 8) / (count + 1 / 4)))


def _centred(series: Array) -> tuple[Array, Array, Array]:
    """Each chain less its mean; the variance within chains; and that of all chains together."""
    length, means = series.shape[-1], series.mean(axis=-1)
    centred = series - means[..., None]
    within = np.vecdot(centred, centred).mean(axis=-1) / length
    return centred, within * length / (length - 1), within + means.var(axis=-1, ddof=1)


def _r_hat(series: Array) -> Array:
    _, within, overall = _centred(series)
    return np.sqrt(overall / within)


def _ess(series: Array) -> Array:
    """From (quantities, chains, draws). Most need only a few lags, and the rest take an FFT."""
    centred, within, overall = _centred(series)
    count, length = series[0].size, series.shape[-1]
    lags = 2 * max((length - 1) // 2, 1)
    products = [
        np.vecdot(centred[..., lag:], centred[..., : length - lag]).sum(axis=-1)
        for lag in range(min(lags, _FIRST_LAGS))
    ]
    ess, slow = _geyer(np.transpose(products) / count, within, overall, count)
    if lags > _FIRST_LAGS and slow.any():
        spectra = np.fft.rfft(centred[slow], 2 * length)
        covariances = np.fft.irfft((spectra.real**2 + spectra.imag**2).sum(axis=-2)) / count
        ess[slow] = _geyer(covariances[:, :lags], within[slow], overall[slow], count)[0]
    return ess


def _geyer(covariances: Array, within: Array, overall: Array, count: int) -> tuple[Array, Array]:
    """The ESS by Geyer's initial monotone sequence, and whether that ran out of lags."""
    correlations = 1 - (within[:, None] - covariances) / np.where(overall == 0, 1, overall)[:, None]
    correlations[..., 0] = 1
    even, pairs = correlations[..., ::2], correlations[..., ::2] + correlations[..., 1::2]

    counted = np.logical_and.accumulate(pairs[..., :-1] > 0, axis=-1)
    total = np.sum(np.minimum.accumulate(pairs[..., :-1], axis=-1), axis=-1, where=counted)
    # The first lag left out steadies the estimate for chains that alternate.
    stop = counted.sum(axis=-1, keepdims=True)
    extra = np.take_along_axis(np.where(pairs >= 0, even, np.maximum(even, 0)), stop, axis=-1)
    time = np.maximum(2 * total - 1 + extra[..., 0], 1 / math.log10(count))
    ess = np.select([overall > 0, overall == 0], [count / time, count], np.nan)
    return ess, counted.all(axis=-1)
