"""Whether hazards are proportional: Grambsch and Therneau's score test, as in R's cox.zph.

It asks whether a coefficient moves with g(t), the share that has had the event by then.
"""

import numpy as np
from scipy import sparse, special

from posterity.distributions.survival import KaplanMeier
from posterity.numerics.arrays import Array

_LEVEL, _NAMED_LEVEL = 0.005, 0.01
_LEAST_SD = 0.04  # of the part of the log hazard that moves. Large tables would show any trifle
_EVENTS_PER_COLUMN, _TIE_STEPS, _ROUNDING = 5, 15, 1e-8

type Test = tuple[float, int]
"""χ², and its degrees of freedom."""


def proportionality_notes(
    terms: tuple[str, ...], x: Array, eta: Array, stratum: Array, records: Array
) -> tuple[str, ...]:
    events = records[-1].sum()
    if events < _EVENTS_PER_COLUMN * len(terms) or not np.isfinite(eta).all():
        return ()
    whole, by_term = score_tests(terms, x, eta, stratum, records)

    def p(chi2: float, df: int) -> float:
        return float(special.chdtrc(df, chi2)) if chi2 - df > _LEAST_SD**2 * events else 1.0

    each = {term: p(*test) for term, test in by_term.items()}
    if not each or min(p(*whole), len(each) * min(each.values())) > _LEVEL:
        return ()
    worst = max(by_term, key=lambda term: (-each[term], by_term[term][0]))
    named = ", ".join(
        f"{term} (p < {own + 5.1e-5:.4f})"
        for term, own in each.items()
        if own < _NAMED_LEVEL or term == worst
    )
    note = (
        f"The hazards are not proportional: the Schoenfeld residuals drift with time for {named}. "
        "Such a hazard ratio is an average over the follow-up, and its curves are off. Move a "
        "category to strata=, or split the rows in time with entry= and give each period its own "
        "coefficient."
    )
    return (note,)


def score_tests(
    terms: tuple[str, ...], x: Array, eta: Array, stratum: Array, records: Array
) -> tuple[Test, dict[str, Test]]:
    """For all the terms, and for each. `records` are as in `Baseline.of`."""
    entry, y, weights, events = records
    curve = KaplanMeier.of(y, events == 0, entry, weights)
    g = np.r_[1, curve.shares][curve.times.searchsorted(y)]
    g -= np.average(g, weights=events)
    x = (x - x.mean(axis=0)) / np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), np.inf)
    risks = np.exp(eta - eta.max())
    each = (stratum == k for k in np.unique(stratum[events > 0]))
    parts = [_scores(x[at], risks[at], g[at], records[:, at]) for at in each]
    scores, (level, cross, drift) = (sum(own) / events.sum() for own in zip(*parts, strict=True))
    # What the constant coefficients can explain is taken out, so η need not be their optimum.
    root = _inverse_root(level)
    slopes = cross @ root @ root.T
    score, variance = scores[1] - slopes @ scores[0], drift - slopes @ cross

    def test(at: Array) -> Test:
        z = score[at] @ _inverse_root(variance[np.ix_(at, at)])
        return float(events.sum() * z @ z), len(z)

    found = {term: test(np.array(terms) == term) for term in dict.fromkeys(terms)}
    return test(np.arange(len(terms))), {term: own for term, own in found.items() if own[1]}


def _inverse_root(matrix: Array) -> Array:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray(vectors[:, values > _ROUNDING] / np.sqrt(values[values > _ROUNDING]))


def _scores(x: Array, risks: Array, g: Array, records: Array) -> tuple[Array, Array]:
    """In one stratum: Σ gᵏ·residual for k < 2, and Σ gᵏ·Cov(x | at risk) for k < 3, over events."""
    entry, y, weights, events = records
    seen = np.flatnonzero(events)
    times, firsts, at = np.unique(y[seen], return_index=True, return_inverse=True)
    start, stop = times.searchsorted([entry, y], "right")
    stop[seen], rows, count = at, np.arange(len(y)), len(times)
    ends = np.r_[stop, start], np.r_[rows, rows]
    spans = sparse.csr_array((np.r_[weights, -weights], ends), (count + 1, len(y)))

    def outliving(values: Array) -> Array:
        """At each time, the total over the rows that are at risk and have no event."""
        return np.asarray((spans @ values)[:0:-1].cumsum(axis=0)[::-1])

    # A tied row is at risk for a share of its interval. For a low hazard, this is Efron's rule.
    deaths, rest = np.bincount(at, events[seen]), outliving(risks)
    shares, alone = np.ones(len(seen)), 1 / deaths[at].clip(1)
    for _ in range(_TIE_STEPS if count < events.sum() else 0):
        hazards = deaths / (rest + np.bincount(at, events[seen] * risks[seen] * shares))
        m = (risks[seen] * hazards[at]).clip(1e-6, 500)
        shares = alone + (1 - alone) * (1 / m - 1 / np.expm1(m))
    dying = sparse.csr_array((events[seen] * shares, (at, seen)), (count, len(y)))
    totals = (rest + dying @ risks).clip(1e-300)
    means = (outliving(risks[:, None] * x) + dying @ (risks[:, None] * x)) / totals[:, None]
    # A time that no row outlives says nothing.
    powers = g[seen][firsts] ** np.arange(3)[:, None] * (rest > _ROUNDING * totals)
    information = []
    for own in powers * deaths:
        exposures = risks * (np.r_[0, (own / totals).cumsum()] @ spans + (own / totals) @ dying)
        information.append(x.T * exposures @ x - means.T * own @ means)
    return powers[:2, at] * events[seen] @ (x[seen] - means[at]), np.array(information)
