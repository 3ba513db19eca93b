"""Bayesian logistic regression."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.core.spec import number
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.densities.frames import DenseFrame
from posterity.densities.space import Block, Space
from posterity.distributions.classes import BinaryPredictive
from posterity.models.common.labels import check_classes, refuse_separation
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_predictor import Regression, observe
from posterity.numerics.arrays import Parameters
from posterity.numerics.threads import blocks
from posterity.priors import Beta, Flat
from posterity.priors.base import ScalarPrior, Support
from posterity.problems.offers import Fitted, offered

_NOISY_STARTS = 12
_WORKING_SD = 2.0  # near even odds, a label says as much as a logit seen with this noise


@dataclass(frozen=True)
class LogisticRegression(Regression, tag="LogisticRegression"):
    """P(y = second class) = (1 − ε)·s(wᵀφ) + ε/2, with s(a) = 1/(1 + e⁻ᵃ).

    With probability ε, the `label_noise`, a label is the toss of a fair coin. It is a number,
    or a `Beta` prior. The priors on w are those of `LinearRegression`.

    >>> import posterity as po
    >>> table = {"x": [-2, -1, 1, 2], "y": ["no", "no", "yes", "yes"]}
    >>> po.fit(LogisticRegression("y ~ x"), table, seed=1).predict({"x": [2]})["label"].item()
    'yes'
    """

    _: KW_ONLY
    label_noise: ScalarPrior | float = 0.0

    command = "logistic"
    title = "Logistic regression"

    def __post_init__(self) -> None:
        super().__post_init__()
        noise = Beta(1, 1) if isinstance(self.label_noise, Flat) else self.label_noise or 0.0
        if not isinstance(noise, ScalarPrior):
            noise = number("label_noise, unless it is a prior,", noise)
        if not (
            noise.support is Support.UNIT if isinstance(noise, ScalarPrior) else 0 <= noise < 1
        ):
            raise InputError(
                f"label_noise is a probability below 1, which {noise} is not. Give a number such "
                "as 0.05, or a prior such as priors.Beta(1, 9)."
            )
        self._store(label_noise=noise)

    @property
    def needs(self) -> Literal["passes", "rows"]:
        return "rows" if self.infers_scale or self.label_noise else "passes"

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, response="label", weights=self.weights)

    @property
    def _noise_prior(self) -> ScalarPrior | None:
        return self.label_noise if isinstance(self.label_noise, ScalarPrior) else None

    def resolve(self, data: Data) -> Self:
        layout = data.layout
        check_classes(layout)
        if len(layout.classes) > 2:
            raise InputError(
                f"{layout.response} has {len(layout.classes)} classes "
                f"({', '.join(map(str, layout.classes[:6]))}), and logistic regression takes two. "
                "Use SoftmaxRegression (--model softmax)."
            )
        model = self.with_default_priors(data, 0.0, 1.0)
        model.refuse_unidentified(data)
        if model.coefficients(layout).flat.any():
            if self.label_noise:
                raise InputError(
                    "With label noise the likelihood never falls to zero, so a flat prior gives "
                    "no posterior. Leave the priors out, or give proper ones."
                )
            if not data.has_rows:
                raise InputError(
                    "Under a flat prior, separable classes give no posterior, and ruling that "
                    "out needs the rows in memory. To stream, leave the priors out."
                )
            flat = model.coefficients(layout).flat_directions
            refuse_separation((2 * data.y - 1)[:, None] * (data.x @ flat), layout)
        return model

    def priors(self, layout: Layout) -> dict[str, object]:
        noise = {"label_noise": self.label_noise} if self.label_noise else {}
        return super().priors(layout) | noise

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        noise = (Variable("label_noise"),) if self._noise_prior else ()
        return *self.coefficient_variables(layout), *noise

    def description(self, data: Data) -> tuple[str, ...]:
        other, positive = data.layout.classes
        name = data.layout.response
        direction = f"Coefficients raise the log odds of {name} = {positive!r} against {other!r}."
        return direction, *super().description(data)

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        with pm.Model(coords={"term": data.layout.columns, "row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "term"))
            logits = x @ self.pymc_coefficients(data, _WORKING_SD)
            noise = self._noise_prior.pymc("label_noise") if self._noise_prior else self.label_noise
            if self.label_noise:
                chance = {"p": (1 - noise) * pm.math.sigmoid(logits) + noise / 2}  # type: ignore[operator]
            else:
                chance = {"logit_p": logits}
            observe(pm.Bernoulli, data.y.astype(int), data.weights, **chance)
        return model

    def _noise(self, parameters: Parameters) -> Any:
        return parameters["label_noise"][:, None] if self._noise_prior else self.label_noise

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> BinaryPredictive:
        logits = parameters["coef"] @ rows.x.T
        return BinaryPredictive(logits, data.layout.classes, self._noise(parameters))

    def shortcuts(self, data: Data, posterior: Posterior) -> dict[str, Callable[[Rows], Forecast]]:
        def probit(rows: Rows) -> Forecast:
            """s(κ·φᵀm), with κ = (1 + π·φᵀVφ/8)^(−½)."""
            variance = ((rows.x @ root.T) ** 2).sum(axis=1)
            logits = rows.x @ mean / np.sqrt(1 + math.pi * variance / 8)
            return BinaryPredictive(logits[None], data.layout.classes, noise)

        coef = posterior.draws["coef"]
        mean, noise = coef.mean(axis=0), float(np.mean(self._noise(posterior.draws)))
        root = np.linalg.qr((coef - mean) / math.sqrt(max(len(coef) - 1, 1)), mode="r")
        return {"probit": probit}

    @offered
    def mislabelled(self, fitted: Fitted) -> pd.Series:
        """For each training row, the probability that its label differs from its true class."""
        if not self.label_noise:
            raise InputError("Without label_noise the model trusts every label. Fit with it.")
        data, draws = fitted.data, fitted.posterior.draws
        noise, parts = self._noise(draws), []
        for rows in blocks(data.count, 2**18 // fitted.posterior.size):
            agrees = special.expit((2 * data.y[rows] - 1) * (draws["coef"] @ data.x[rows].T))
            flipped = (1 - agrees) * noise / 2
            parts.append((flipped / ((1 - noise) * agrees + noise / 2)).mean(axis=0))
        return pd.Series(np.concatenate(parts), fitted.row_index(), name="mislabelled")

    def density(self, data: Data) -> Density:
        if self.infers_scale:
            return super().density(data)
        from posterity.densities.tuned import TunedDensity
        from posterity.models.regression import logistic_density, logistic_series, logistic_streamed

        coefficients = self.coefficients(data.layout)
        noise = [Block("label_noise", [self._noise_prior])] if self._noise_prior else []
        space = Space(coefficients.block, *noise)
        if self.label_noise:
            known = math.nan if isinstance(self.label_noise, ScalarPrior) else self.label_noise
            likelihood = logistic_density.noisy_likelihood(data.rows, known)
        elif data.passes is not None:
            likelihood = logistic_streamed.likelihood(data.passes, data.statistics)
        else:
            likelihood = logistic_density.likelihood(data.rows)
        if not self.label_noise:
            series = logistic_series.shortcut(data.fold, data.statistics)
            likelihood = replace(likelihood, shortcut=series)
        return TunedDensity(
            space,
            likelihood,
            lambda rng: self._starts(data, space, rng),
            lambda _: {},
            lambda: self.pymc(data),
            not coefficients.flat.any(),
        )

    def _starts(self, data: Data, space: Space, rng: np.random.Generator) -> list[DenseFrame]:
        """One Newton step from even odds, which needs only the sufficient statistics."""
        coefficients, rows = self.coefficients(data.layout), data.statistics.stand_in_rows
        working = 2 * rows[:, -1]
        working[0] -= math.sqrt(data.statistics.count)  # the first row holds the means
        prior = coefficients.as_gaussian()
        mean, root = gaussian_update(rows[:, :-1] / _WORKING_SD, working, prior)
        points = [mean]
        if not coefficients.is_gaussian:  # a heavy-tailed prior may keep a mode of its own
            points.append(np.where(coefficients.flat, mean, prior.centre))
        if self.label_noise:  # each mode explains away a different set of labels
            sharp = rng.standard_normal((_NOISY_STARTS, len(mean))) @ root.T
            points += [5 * mean, *(sharp * 2 * math.sqrt(data.statistics.count / len(mean)))]
        if (noise := self._noise_prior) is None:
            return [space.frame(point, root) for point in points]
        typical, width = noise.typical
        axes = linalg.block_diag(root, min(width, data.statistics.count**-0.5))
        return [space.frame(np.append(point, typical), axes) for point in points]
