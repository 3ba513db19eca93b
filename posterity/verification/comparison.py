"""Measure one posterior against a reference, in posterior sds and in Monte Carlo errors."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from posterity.core.posterior import Posterior
from posterity.numerics.arrays import Array
from posterity.problems.problem import Problem

FALSE_ALARM_RATE = 0.001  # for one engine, over all its comparisons
_TAILS = 0.025, 0.975
_MOST_PAIRS = 50
_PREDICTED_ROWS = 8
_PREDICTED_DRAWS = 4000
_ROUNDING = 1e-6
_WILD_KURTOSIS = 500  # 20,000 independent draws then leave an sd uncertain by 8%


@dataclass(frozen=True, eq=False)
class Gap:
    """Differences from the reference in one kind of quantity."""

    sizes: Array
    """In posterior sds. For sds they are relative, for correlations and log evidence plain."""
    monte_carlo: Array
    """In Monte Carlo errors."""

    @property
    def largest(self) -> tuple[float, float]:
        if not len(self.sizes):
            return math.nan, math.nan
        return float(np.abs(self.sizes).max()), float(np.abs(self.monte_carlo).max())


class ReferenceSummary:
    """A reference posterior, with what is needed to measure others against it."""

    def __init__(self, problem: Problem, reference: Posterior) -> None:
        self._thinned = reference.thinned(_PREDICTED_DRAWS)
        reference = reference.summarised
        self._problem, self._reference = problem, reference
        draws = problem.reported(reference.draws)
        exact = reference.closed_form
        wild = _has_no_sd(draws) if exact is None else ~np.isfinite(exact.moments()[1])
        positive = (draws > 0).all(axis=0)
        self._logged, self._squashed = wild & positive, wild & ~positive
        self._quartiles = np.quantile(draws[:, self._squashed], [0.25, 0.5, 0.75], axis=0)
        self._exact = exact is not None and not wild.any()
        draws = self._compared(reference)
        if exact is not None and self._exact:
            (mean, sd), tails = exact.moments(), np.array([exact.quantile(p) for p in _TAILS])
        else:
            mean, sd, tails = draws.mean(0), draws.std(0, ddof=1), np.quantile(draws, _TAILS, 0)
        # A discrete quantity that seldom leaves one value has no Gaussian error.
        varies = np.ptp(np.quantile(draws, _TAILS, axis=0), axis=0) > 0
        self._usable = varies & np.isfinite(sd)
        self._mean, self._sd = mean[self._usable], sd[self._usable]
        self._tails = (tails[:, self._usable] - self._mean) / self._sd
        self._z = self._standardised(reference)
        size = len(self._mean)
        pairs = np.triu_indices(size, 1)
        strength = np.abs(self._z.T @ self._z)[pairs]
        self._pairs = tuple(side[np.argsort(-strength)[:_MOST_PAIRS]] for side in pairs)
        self._predicted = self._predictions(self._thinned)

    def _compared(self, posterior: Posterior) -> Array:
        """A quantity with no sd is compared by its log, or by asinh if it has both signs."""
        draws = np.array(self._problem.reported(posterior.draws), dtype=float)
        lower, median, upper = self._quartiles
        draws[:, self._squashed] = np.arcsinh((draws[:, self._squashed] - median) / (upper - lower))
        draws[:, self._logged] = np.log(draws[:, self._logged])
        return draws

    def _standardised(self, posterior: Posterior) -> Array:
        draws = self._compared(posterior)[:, self._usable]
        return np.asarray((draws - self._mean) / self._sd)

    def _predictions(self, posterior: Posterior) -> Array:
        return self._problem.observations.expected(posterior, _PREDICTED_ROWS)

    def gaps(self, posterior: Posterior) -> dict[str, Gap]:
        prediction = self._prediction_gap(posterior)  # it alone needs the effects
        posterior = posterior.summarised
        z, own = self._standardised(posterior), self._z

        def gap(sizes: Array, found: Array, expected: Array, exact: bool) -> Gap:
            """`found` and `expected` are each draw's influence on the estimate."""
            error = _error(posterior, found, self._reference, expected, exact)
            return Gap(sizes, sizes / error)

        spread = z.std(axis=0, ddof=1)
        below = np.hstack([z <= tail for tail in self._tails]) * 1.0
        own_below = np.hstack([own <= tail for tail in self._tails]) * 1.0
        # A discrete quantity has more than the tail's share at or below its quantile.
        expected = np.repeat(_TAILS, z.shape[1]) if self._exact else own_below.mean(axis=0)
        shares = below.mean(axis=0) - expected
        correlation, influence = _correlations(z, self._pairs)
        own_correlation, own_influence = _correlations(own, self._pairs)
        return {
            "mean": gap(z.mean(axis=0), z, own, self._exact),
            "sd": gap(spread - 1, (z - z.mean(axis=0)) ** 2 / 2, own**2 / 2, self._exact),
            "quantile": Gap(
                (np.quantile(z, _TAILS, axis=0) - self._tails).ravel(),
                gap(shares, below, own_below, self._exact).monte_carlo,
            ),
            "correlation": gap(correlation - own_correlation, influence, own_influence, False),
            "prediction": prediction,
            "evidence": self._evidence_gap(posterior),
        }

    def _prediction_gap(self, posterior: Posterior) -> Gap:
        posterior = posterior.thinned(_PREDICTED_DRAWS)
        centre, scale = self._predicted.mean(axis=0), self._predicted.std(axis=0)
        # A probability that is all but 0 or 1 is set by draws too rare for an error estimate.
        kurtosis = ((self._predicted - centre) ** 4).mean(axis=0) / scale**4
        usable = (scale > _ROUNDING * np.abs(centre)) & (kurtosis < 30)
        found = ((self._predictions(posterior) - centre) / scale)[:, usable]
        expected = ((self._predicted - centre) / scale)[:, usable]
        error = _error(posterior, found, self._thinned, expected, False)
        return Gap(found.mean(axis=0), found.mean(axis=0) / error)

    def _evidence_gap(self, posterior: Posterior) -> Gap:
        found, expected = posterior.evidence, self._reference.evidence
        if found is None or expected is None:
            return Gap(np.empty(0), np.empty(0))
        size = np.array([found.log_value - expected.log_value])
        error = math.hypot(found.standard_error, expected.standard_error, _ROUNDING)
        # Laplace's evidence has no Monte Carlo error to be measured in.
        return Gap(size, size / (math.nan if found.kind == "approximation" else error))

    def limit(self, posterior: Posterior, gaps: dict[str, Gap]) -> float:
        """The Monte Carlo errors that a right answer stays within, over this many comparisons."""
        comparisons = max(sum(len(gap.sizes) for gap in gaps.values()), 1)
        freedom = max(min(posterior.groups.max(), self._reference.groups.max()), 1)
        return float(-special.stdtrit(freedom, FALSE_ALARM_RATE / comparisons / 2))


def _has_no_sd(draws: Array) -> Array:
    """Marks quantities whose sd a few draws set. In that unit every gap is noise."""
    z = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    lower, upper = np.quantile(draws, [0.25, 0.75], axis=0)
    return np.asarray(((z**4).mean(axis=0) > _WILD_KURTOSIS) & (upper > lower))


def _error(
    posterior: Posterior, found: Array, reference: Posterior, expected: Array, exact: bool
) -> Array:
    own = posterior.monte_carlo_error(found)
    # A run that misses a tail underrates its own error. So the error is at least the reference's
    # sd over the root of the run's effective sample size, which allows for repeated draws.
    copies = np.bincount(posterior.groups) if posterior.kind == "resampled" else 1
    repeats = np.mean(copies**2) / np.mean(copies)
    per_sd = np.maximum(
        own / np.maximum(found.std(axis=0), _ROUNDING), math.sqrt(repeats / posterior.size)
    )
    error = np.maximum(own, np.maximum(expected.std(axis=0) * per_sd, _ROUNDING))
    return np.asarray(error if exact else np.hypot(error, reference.monte_carlo_error(expected)))


def _correlations(draws: Array, pairs: tuple[Array, ...]) -> tuple[Array, Array]:
    z = (draws - draws.mean(axis=0)) / draws.std(axis=0)
    a, b = z[:, pairs[0]], z[:, pairs[1]]
    correlation = (a * b).mean(axis=0)
    return correlation, a * b - correlation * (a**2 + b**2) / 2
