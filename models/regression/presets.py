"""Presets of `Regression`: linear, logistic, softmax, Poisson, and a Gaussian process."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecast
from posterity.core.rows import Rows
from posterity.models.common.noise import checked_noise
from posterity.models.regression.families.gaussian import Gaussian
from posterity.models.regression.family import Setting, named
from posterity.models.regression.model import BoundRegression, Regression
from posterity.numerics.threads import blocks
from posterity.priors.base import ScalarPrior
from posterity.problems.offers import Fitted, offered


@dataclass(frozen=True)
class _Preset(Regression):
    """Its `family` follows from its own settings. A plain `Regression` fills in the defaults."""

    family: ClassVar[Any]  # type: ignore[misc]
    _family_name: ClassVar[str]

    def __post_init__(self) -> None:
        kind = named(self._family_name)[0]
        self._store(family=kind(**_settings(kind, self)))
        self._store(**self._checked())
        super().__post_init__()

    def _checked(self) -> dict[str, Any]:
        return _settings(type(self), self.family)

    def _through(self, change: Callable[[Regression], Regression]) -> Self:
        plain = change(Regression(**_settings(Regression, self) | {"family": self.family}))
        own = {} if plain.family == self.family else _settings(type(self), plain.family)
        return replace(self, **_settings(type(self), plain), **own)

    def resolve(self, data: Data) -> Self:
        return self._through(lambda plain: plain.resolve(data))

    def with_flat_priors(self, layout: Layout) -> Self:
        return self._through(lambda plain: plain.with_flat_priors(layout))

    def baseline_model(self, formula: str) -> Self:
        return self._through(lambda plain: plain.baseline_model(formula))


def _settings(kind: Any, source: Any) -> dict[str, Any]:
    """Those of the `source` that this class takes too."""
    names = {each.name for each in fields(kind)} & {each.name for each in fields(source)}
    return {name: getattr(source, name) for name in names}


@dataclass(frozen=True)
class LinearRegression(_Preset, tag="LinearRegression"):
    """y ~ N(Φw, σ²), where the formula builds the design matrix Φ.

    `coef` is one prior for every slope, or a dict from term to prior. `noise_sd` or
    `noise_variance` is a prior, or a number if the noise is known. `prior` replaces the separate
    priors by a `MultivariateNormal` or a `NormalInverseGamma`. What is left out is scaled to
    the data.

    >>> import posterity as po
    >>> table, flat = {"x": [88, 89, 90, 91, 92], "y": [1, 3, 2, 5, 4]}, po.priors.Flat()
    >>> model = LinearRegression("y ~ x", coef=flat, intercept=flat, noise_sd=1)
    >>> po.fit(model, table).summary()["mean"].round(3).tolist()
    [-69.0, 0.8]
    """

    _: KW_ONLY
    noise_sd: Setting = None
    noise_variance: ScalarPrior | float | None = None

    command = "linear"
    _family_name = "gaussian"

    def _checked(self) -> dict[str, Any]:
        if self.noise_variance is None:
            return super()._checked()
        return checked_noise(None, self.noise_variance)


@dataclass(frozen=True)
class LogisticRegression(_Preset, tag="LogisticRegression"):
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
    _family_name = "bernoulli"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._family.parameters.formulas:
            raise InputError(
                "For a formula in label_noise, use Regression with families.Bernoulli."
            )


class BoundLogisticRegression(BoundRegression, of=LogisticRegression):
    model: LogisticRegression

    def shortcuts(self, posterior: Posterior) -> dict[str, Callable[[Rows], Forecast]]:
        from posterity.distributions.classes import BinaryPredictive

        def probit(rows: Rows) -> Forecast:
            """s(κ·φᵀm), with κ = (1 + π·φᵀVφ/8)^(−½)."""
            variance = ((rows.x @ root.T) ** 2).sum(axis=1)
            logits = (rows.x @ mean + rows.offset) / np.sqrt(1 + math.pi * variance / 8)
            return BinaryPredictive(logits[None], self.layout.classes, noise)

        if self.layout.random:
            return {}
        coef = posterior.draws["coef"]
        mean = coef.mean(axis=0)
        noise = self._parameters.values(posterior.draws)["label_noise"].mean()
        root = np.linalg.qr((coef - mean) / math.sqrt(max(len(coef) - 1, 1)), mode="r")
        return {"probit": probit}

    @offered
    def mislabelled(self, fitted: Fitted) -> pd.Series:
        """For each training row, the probability that its label differs from its true class."""
        if not self.model.label_noise:
            raise InputError("Without label_noise the model trusts every label. Fit with it.")
        data, draws = self.data, fitted.posterior.draws
        noise, parts = self._parameters.values(draws)["label_noise"], []
        for rows in map(data.rows.take, blocks(data.count, 2**18 // fitted.posterior.size)):
            logits = self.eta(draws, rows)
            agrees = special.expit((2 * rows.response - 1) * logits)
            flipped = (1 - agrees) * noise / 2
            parts.append((flipped / ((1 - noise) * agrees + noise / 2)).mean(axis=0))
        return pd.Series(np.concatenate(parts), fitted.row_index(), name="mislabelled")


@dataclass(frozen=True)
class SoftmaxRegression(_Preset, tag="SoftmaxRegression"):
    """P(y = k) ∝ exp(wₖᵀφ), with the same prior on every class's coefficients.

    `coef` sums to zero over the classes, or holds log odds against the class named as `baseline`.

    >>> import posterity as po
    >>> table = {"x": [0, 1, 4, 5, 8, 9], "y": list("aabbcc")}
    >>> po.fit(SoftmaxRegression("y ~ x"), table, seed=1).predict({"x": [9]})["label"].item()
    'c'
    """

    _: KW_ONLY
    baseline: Label | None = None

    command = "softmax"
    _family_name = "categorical"


@dataclass(frozen=True)
class PoissonRegression(_Preset, tag="PoissonRegression"):
    """y ~ Poisson(t·exp(wᵀφ)), where t is the column named by `exposure`, or 1.

    The priors on w are those of `LinearRegression`, on the scale of the log rate.

    >>> import posterity as po
    >>> table = {"faults": [2, 6, 4], "hours": [1, 3, 2]}
    >>> fit = po.fit(PoissonRegression("faults ~ 1", exposure="hours"), table, "ml")
    >>> round(fit.predict({"hours": [10]})["mean"].item(), 3)
    20.0
    """

    _: KW_ONLY
    exposure: str | None = None

    command = "poisson"
    _family_name = "poisson"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.exposure, str | None):
            raise InputError(f"exposure must be the name of a column, not {self.exposure!r:.80}.")

    @property
    def inputs(self) -> Inputs:
        offset = () if self.exposure is None else (f"log(`{self.exposure}`)",)
        return replace(super().inputs, extras=offset)


class BoundPoissonRegression(BoundRegression, of=PoissonRegression):
    model: PoissonRegression

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        meaning, *others = super().description(posterior)
        per = f" per unit of {self.model.exposure}." if self.model.exposure else "."
        return meaning.removesuffix(".") + per, *others


@dataclass(frozen=True)
class LatentProcess(Regression, tag="LatentProcess"):
    """What `GaussianProcess(formula, family=)` fits. The plain terms are the inputs of a `gp()`."""

    @classmethod
    def unless_gaussian(
        cls, formula: str, family: Any, kernel: Any, noise_sd: Setting
    ) -> Self | None:
        """None if the family is the plain Gaussian."""
        if (family := cls(formula, family)._family) == Gaussian():
            return None
        if noise_sd is not None:
            if getattr(family, "noise_sd", True) is not None:
                raise InputError(f"{family} takes no further noise_sd. Leave it out.")
            family = replace(family, noise_sd=noise_sd)
        return cls(formula, family, kernel=kernel)

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{super().title} on a Gaussian process"

    @property
    def needs(self) -> Literal["rows"]:
        return "rows"

    @property
    def inputs(self) -> Inputs:
        return replace(super().inputs, within="gp")

    def baseline_model(self, formula: str) -> Any:
        return Regression(formula, self.family).baseline_model(formula)
