"""A regression with one Gaussian term, whose values at the rows are root(θ)·z for z ~ N(0, I)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.accuracy.references import gaussian_effects
from benchmarks.accuracy.references.chains import CHAINS, by_chains
from benchmarks.accuracy.references.hermite_effects import Canonical
from benchmarks.accuracy.references.importance import bounded
from benchmarks.accuracy.references.moments import Moments
from benchmarks.accuracy.references.target import Draws, Integrated, Target

COEF_SD = 3.0
_NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Term:
    prior: Mapping[str, Any]
    """The SciPy distribution of each hyperparameter."""
    root: Callable[..., np.ndarray]
    """From hyperparameters (points, 1, 1) to (points, effects, rank)."""
    design: np.ndarray
    """(rows, effects)"""
    fixed: np.ndarray
    """(rows, coefficients). The first is the intercept, and each is N(0, COEF_SD²)."""

    def gaussian(self, y: np.ndarray, noise_prior: Any, predicted: np.ndarray) -> Target:
        """The expected response is compared at the rows `predicted`."""
        design, width = np.hstack([self.fixed, self.design]), self.fixed.shape[1]

        def log_likelihood(noise_sd: np.ndarray, **theta: np.ndarray) -> Integrated:
            root = self.root(*(each[:, None, None] for each in theta.values()))
            roots = np.pad(root, [(0, 0), (width, 0), (width, 0)])
            roots[:, :width, :width] = COEF_SD * np.eye(width)
            parts = {"coef": slice(width), "prediction": design[predicted]}
            return gaussian_effects.linear(design, y, roots, noise_sd, **parts)

        prior = {**self.prior, "noise_sd": noise_prior}
        return Target({name: (each, ()) for name, each in prior.items()}, log_likelihood)

    def by_chains(
        self, family: Canonical, y: np.ndarray, predicted: np.ndarray, rng: np.random.Generator
    ) -> Moments:
        """A point has the unconstrained hyperparameters, the coefficients, and then z.

        Its intercept includes the term's average, which parts the two. η is compared at the rows
        `predicted`.
        """
        count, width = len(self.prior), self.fixed.shape[1]
        supports = [each.support() for each in self.prior.values()]
        average, first = self.design.mean(axis=0), np.eye(1, width)
        # Differences give the slopes by θ. An error in those would only lower the acceptance.
        nudges = _NUDGE * np.eye(count + 1, count, -1)[:, None]
        axis = np.linspace(-30, 30, 60_001)
        values, volumes = zip(*(bounded(axis[:, None], [each]) for each in supports), strict=True)
        each = zip(self.prior.values(), values, volumes, strict=True)
        tables = [prior.logpdf(x[:, 0]) + volume for prior, x, volume in each]  # SciPy is slow

        def parts(free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            theta = bounded(free, supports)[0]
            return theta, self.root(*theta.T[..., None, None])

        def log_density(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            free, coef, z = np.split(points, [count, count + width], axis=1)
            nudged = free + nudges
            roots = parts(np.vstack(nudged))[1].reshape(count + 1, len(points), -1, z.shape[1])
            effects = np.matvec(roots, z)
            coef = coef - first * (effects[0] @ average)[:, None]
            eta = coef @ self.fixed.T + effects[0] @ self.design.T
            misfit = y - family.mean(eta)
            by_coef = misfit @ self.fixed - coef / COEF_SD**2
            pull = misfit @ self.design - by_coef[:, :1] * average
            log_prior = sum(map(np.interp, np.moveaxis(nudged, 2, 0), [axis] * count, tables))
            changes = np.vecdot(effects, pull) + log_prior
            squares = (coef**2).sum(axis=1) / COEF_SD**2 + (z**2).sum(axis=1)
            value = eta @ y - family.cumulant(eta).sum(axis=1) + log_prior[0] - squares / 2
            by_theta = (changes[1:] - changes[0]).T / _NUDGE
            return value, np.hstack([by_theta, by_coef, np.vecmat(pull, roots[0]) - z])

        def compared(points: np.ndarray) -> Draws:
            free, coef, z = np.split(points, [count, count + width], axis=1)
            theta, root = parts(free)
            effects = np.matvec(root, z)
            coef = coef - first * (effects @ average)[:, None]
            eta = coef @ self.fixed[predicted].T + effects @ self.design[predicted].T
            named = dict(zip(self.prior, theta.T, strict=True))
            return named | {"coef": coef, "prediction": eta}

        rank = parts(np.zeros((1, count)))[1].shape[2]
        return by_chains(
            log_density, rng.normal(0, 0.3, (CHAINS, count + width + rank)), compared, rng
        )
