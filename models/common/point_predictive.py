"""Predictions of point models, which have a value and no distribution."""

from typing import NoReturn

import numpy as np

from posterity.core.errors import InputError
from posterity.core.layout import Label
from posterity.core.predictive import STANDARD_UNITS, Predictive
from posterity.distributions.classes import ClassForecast
from posterity.numerics.arrays import Array
from posterity.numerics.structs import struct


@struct
class PointPredictive(Predictive):
    """A regression's `mean` (S, R), with no interval. Several fits are averaged."""

    mean: Array
    measure = None

    @property
    def expected(self) -> Array:
        return self.mean

    def table(self, prob: float) -> dict[str, Array]:
        unknown = {name: np.full(self.mean.shape[1], np.nan) for name in self.intervals}
        return {"mean": self.mean.mean(axis=0), **unknown}

    def log_likelihood(self, y: Array) -> NoReturn:
        raise InputError("A point model has no likelihood. Score it by its errors instead.")

    def draw(self, rng: np.random.Generator) -> NoReturn:
        raise InputError("A point model has no predictive distribution to draw from.")


@struct
class ScorePredictive(PointPredictive):
    """A score for each class, as `mean` (S, R, K). The highest wins. They may leave [0, 1]."""

    classes: tuple[Label, ...]
    intervals = ()

    def table(self, prob: float) -> dict[str, Array]:
        return ClassForecast(self.mean.mean(axis=0), self.classes).table(prob)


@struct
class Reconstruction(PointPredictive):
    """Rows as a few `scores` each, and the squared `error` with which those rebuild them."""

    scores: dict[str, Array]
    error: Array
    standardized: bool
    intervals = ()

    @property
    def scale(self) -> str:
        return STANDARD_UNITS if self.standardized else super().scale

    def table(self, prob: float) -> dict[str, Array]:
        return {**self.scores, "reconstruction_error": self.error}
