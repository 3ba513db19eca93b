"""Given its hidden layers, a network is a linear or softmax regression on their outputs.

Draws are `free_coef`: the last layer's biases and then its weights, flat.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.layout import INTERCEPT, Layout
from posterity.core.posterior import ClosedForm
from posterity.core.rows import Rows
from posterity.densities.density import Density
from posterity.densities.space import Space
from posterity.densities.tuned import TunedDensity
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.linear_posterior import linear_posterior
from posterity.models.common.noise import Noise
from posterity.models.common.softmax import even_odds, free_columns
from posterity.models.common.softmax_likelihood import likelihood
from posterity.models.networks.training import BIAS_SD
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks
from posterity.priors import Normal
from posterity.problems.prediction import Prediction

_COMPARED_ROWS = 200
_LARGEST_GAP = 0.05
_LARGEST_RATIO = 1.25  # a 95% interval then still holds 88%
_FALSE_ALARMS = 0.01


def on_features(data: Data, features: Array) -> Data:
    names = (INTERCEPT, *(f"unit {k}" for k in range(features.shape[1])))
    layout = Layout(names, names, (False,) * len(names), "y", data.layout.classes, intercept=0)
    return Data.of(layout, Rows(np.column_stack([np.ones(data.count), features]), data.y))


def softmax_density(rows: Data, weight_sd: float) -> Density:
    slopes = [Normal(0, weight_sd)] * (len(rows.layout.columns) - 1)
    prior = Coefficients.separate([Normal(0, BIAS_SD), *slopes])
    free, basis = free_columns(prior, len(rows.layout.classes))
    space = Space(replace(free.block, name="free_coef"))
    own = likelihood(rows.x, rows.y, basis), lambda _: [space.start(*even_odds(rows, free))]
    return TunedDensity(space, *own, lambda _: {}, None, True)


def same_probabilities(bound: Prediction, found: Parameters, true: Parameters) -> Check:
    """The total variation between two sets of class probabilities, averaged over rows."""
    data = bound.data
    count = min(data.count, _COMPARED_ROWS)
    rows, gap = data.rows.take(np.linspace(0, data.count - 1, count).astype(int)), 0.0
    for at in blocks(count, 16):
        one, other = (bound.predictive(each, rows.take(at)).expected for each in (found, true))
        gap += np.abs(one.mean(axis=0) - other.mean(axis=0)).sum() / 2 / count
    advice = (
        "The Gaussian misjudges the class probabilities, as it does when classes barely overlap. "
        "Raise l2, or use method 'solve' or 'bootstrap'."
    )
    return Check.at_most("error in probability", gap, _LARGEST_GAP, advice)


@dataclass(frozen=True, eq=False)
class LinearLayer:
    """Given σ the weights are exactly Gaussian. y = centre + spread·(features·weights) + noise.

    The hidden layers have learned some of their own rows' noise. So where rows were `held_out`
    from them, σ's posterior rests on those rows alone.
    """

    rows: Data
    weight_sd: float
    noise: Noise
    centre: float
    spread: float
    held_out: Array | None

    @property
    def _sds(self) -> Array:
        return np.array([BIAS_SD, *[self.weight_sd] * (len(self.rows.layout.columns) - 1)])

    @cached_property
    def _spectrum(self) -> tuple[Array, Array, Array]:
        """Axes that whiten the prior; along each, x's squared length and its product with y."""
        table = self.rows.statistics.stand_in_rows
        x, y = table[:, :-1] * self._sds, (table[:, -1] - self.centre * table[:, 0]) / self.spread
        _, singular, turn = np.linalg.svd(x)
        squares = np.pad(singular**2, (0, len(turn) - len(singular)))
        return self._sds[:, None] * turn.T, squares, turn @ (x.T @ y)

    def _regression(self, rows: Data, centre: float) -> ClosedForm:
        """In the response's own units, which are those of the noise's prior."""
        slopes = [Normal(0, self.weight_sd * self.spread)] * (len(rows.layout.columns) - 1)
        prior = Coefficients.separate([Normal(centre, BIAS_SD * self.spread), *slopes])
        return linear_posterior(rows.statistics, prior, self.noise)

    @cached_property
    def _of_all_rows(self) -> ClosedForm:
        return self._regression(self.rows, self.centre)

    def _errors(self, held_out: Array) -> Array:
        """Leave-one-out errors, scaled to the variance σ²."""
        sd = self._of_all_rows.quantile(0.5)[-1] if self.noise.prior else self.noise.known_sd
        axes, squares, products = self._spectrum
        x, precisions = self.rows.x[held_out] @ axes, squares + (sd / self.spread) ** 2
        residuals = self.rows.y[held_out] - self.centre - self.spread * x @ (products / precisions)
        return np.asarray(residuals / np.sqrt(np.maximum(1 - x**2 @ (1 / precisions), 1e-12)))

    @cached_property
    def _of_noise(self) -> ClosedForm:
        if self.held_out is None:
            return self._of_all_rows
        errors = self._errors(self.held_out)
        layout = Layout((INTERCEPT,), (INTERCEPT,), (False,), "y", intercept=0)
        return self._regression(Data.of(layout, Rows(np.zeros((len(errors), 1)), errors)), 0.0)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        if self.noise.prior:
            sd = self._of_noise.draw(count, rng)["noise_sd"]
        else:
            sd = np.full(count, self.noise.known_sd)
        axes, squares, products = self._spectrum
        variance = (sd[:, None] / self.spread) ** 2
        precisions = squares + variance
        noise = rng.standard_normal(precisions.shape) * np.sqrt(variance / precisions)
        return {"free_coef": (products / precisions + noise) @ axes.T, "noise_sd": sd}

    @property
    def checks(self) -> tuple[Check, ...]:
        """A noise level that was given, or held down by its prior, may be too low to be true."""
        integral = self._of_noise.checks if self.noise.prior else ()
        if self.held_out is None:
            return integral
        count = len(self.held_out)
        sd = self._of_noise.quantile(0.5)[-1] if self.noise.prior else self.noise.known_sd
        ratio = np.sqrt(np.mean(self._errors(self.held_out) ** 2)) / sd
        limit = _LARGEST_RATIO * math.sqrt(special.chdtri(count, _FALSE_ALARMS) / count)
        advice = (
            "The network errs more on held-out rows than noise_sd allows, so its intervals are "
            "too narrow. Leave noise_sd out, or change l2 or the layers."
        )
        return *integral, Check.at_most("held-out error over noise_sd", ratio, limit, advice)
