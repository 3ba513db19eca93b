"""Distributions over a classifier's labels."""

import math
from functools import cached_property

import numpy as np
from scipy import special

from posterity.core.layout import Label
from posterity.core.predictive import Forecast, Predictive
from posterity.numerics.arrays import Array
from posterity.numerics.softmax import average_softmax, logistic_pair
from posterity.numerics.structs import struct


@struct
class ClassForecast(Forecast):
    """One row of `probabilities` (R, K) for each row of data."""

    probabilities: Array
    classes: tuple[Label, ...]
    intervals = ()
    measure = "probability"

    def table(self, prob: float) -> dict[str, Array]:
        columns = {f"p[{label}]": self.probabilities[:, k] for k, label in enumerate(self.classes)}
        return {"label": np.array(self.classes)[self.probabilities.argmax(axis=1)], **columns}

    def log_density(self, y: Array) -> Array:
        with np.errstate(divide="ignore"):
            chosen = self.probabilities[np.arange(len(y)), y.astype(int)]
            return np.asarray(np.log(np.clip(chosen, 0, 1)))


class OverClasses(Predictive):
    """P(y = k) ∝ exp(logits[..., k]), with `logits` of shape (S, R, K)."""

    logits: Array
    classes: tuple[Label, ...]
    intervals = ()
    measure = "probability"

    @property
    def averages(self) -> Array:
        """(R, K). A subclass may find them without the logits."""
        return np.asarray(self.expected.mean(axis=0))

    @property
    def _by_class(self) -> Array:
        """Sums over a last axis are slower."""
        return np.ascontiguousarray(np.moveaxis(self.logits, -1, 0))

    @property
    def expected(self) -> Array:
        return np.asarray(np.moveaxis(special.softmax(self._by_class, axis=0), 0, -1))

    @property
    def residual_variance(self) -> Array:
        return np.asarray(self.expected.prod(axis=-1))

    def masses(self, y: Array) -> Array:
        return _masses(self.expected, y)

    def table(self, prob: float) -> dict[str, Array]:
        return ClassForecast(self.averages, self.classes).table(prob)

    def log_likelihood(self, y: Array) -> Array:
        logs = special.log_softmax(self._by_class, axis=0)
        return np.asarray(logs[y.astype(int), :, np.arange(len(y))].T)

    def draw(self, rng: np.random.Generator) -> Array:
        return draw_classes(self.expected, rng)


@struct
class ClassPredictive(OverClasses):
    logits: Array
    classes: tuple[Label, ...]


@struct
class LinearClassPredictive(OverClasses):
    """The last class's logit is 0. The others' are x·coef, of shapes (R, D) and (D, K − 1, S)."""

    x: Array
    coef: Array
    classes: tuple[Label, ...]

    @cached_property
    def logits(self) -> Array:  # type: ignore[override]
        others = np.tensordot(self.x, self.coef, 1)
        return np.moveaxis(np.pad(others, [(0, 0), (0, 1), (0, 0)]), 2, 0)

    @property
    def averages(self) -> Array:
        shape = len(self.x), len(self.classes), self.coef.shape[2]
        return average_softmax(lambda at: np.tensordot(self.x[at], self.coef, 1), shape)[0]


@struct
class BinaryPredictive(Predictive):
    """P(second class) = (1 − noise)·s(logits) + noise/2. `logits` is (S, R), `noise` (S, 1)."""

    logits: Array
    classes: tuple[Label, ...]
    noise: Array | float = 0.0
    intervals = ()
    measure = "probability"

    @property
    def expected(self) -> Array:
        second, first = logistic_pair(self.logits.T)
        found = np.stack([first, second]).T
        noise = np.asarray(self.noise)[..., None]
        return np.asarray((1 - noise) * found + noise / 2) if noise.any() else found

    @property
    def residual_variance(self) -> Array:
        return np.asarray(self.expected.prod(axis=-1))

    def masses(self, y: Array) -> Array:
        return _masses(self.expected, y)

    def table(self, prob: float) -> dict[str, Array]:
        # Each class is averaged by itself, so that a tiny probability keeps its digits.
        return ClassForecast(self.expected.mean(axis=0), self.classes).table(prob)

    def log_likelihood(self, y: Array) -> Array:
        clean = special.log_expit((2 * y - 1) * self.logits)
        if not np.any(self.noise):
            return np.asarray(clean)
        with np.errstate(divide="ignore"):
            return np.asarray(
                np.logaddexp(np.log1p(-self.noise) + clean, np.log(self.noise) - math.log(2))
            )

    def draw(self, rng: np.random.Generator) -> Array:
        return draw_classes(self.expected, rng)


def _masses(probabilities: Array, y: Array) -> Array:
    """The classes count as numbers, in their own order."""
    sides = np.sign(np.arange(probabilities.shape[-1]) - y[:, None])
    return np.array([(probabilities * (sides == side)).sum(axis=-1) for side in (-1, 0, 1)])


def draw_classes(probabilities: Array, rng: np.random.Generator) -> Array:
    """Positions along the last axis. A row of NaN gives NaN."""
    edges = np.cumsum(probabilities, axis=-1)
    positions = (rng.uniform(size=(*edges.shape[:-1], 1)) > edges[..., :-1]).sum(axis=-1)
    missing = np.isnan(edges[..., -1])
    return np.asarray(np.where(missing, np.nan, positions) if missing.any() else positions)
