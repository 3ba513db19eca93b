"""Bayesian Poisson regression."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.core.weights import weights_of
from posterity.densities.density import Density
from posterity.densities.frames import DenseFrame
from posterity.densities.space import Space
from posterity.densities.tuned import CompiledLikelihood, Likelihood, TunedDensity
from posterity.models.common.labels import is_separable
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_predictor import Regression, observe
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks

_CELLS_PER_PRODUCT = 2**16
_STRATA = 200
_LARGEST_RATE = 1e15  # past this, floats cannot count


@dataclass(frozen=True)
class PoissonRegression(Regression, tag="PoissonRegression"):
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
    title = "Poisson regression"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.exposure, str | None):
            raise InputError(f"exposure must be the name of a column, not {self.exposure!r:.80}.")

    @property
    def inputs(self) -> Inputs:
        offset = () if self.exposure is None else (f"log(`{self.exposure}`)",)
        return Inputs(self.formula, weights=self.weights, extras=offset)

    def resolve(self, data: Data) -> Self:
        x, offset = _split(data.rows)
        y, name = data.y, data.layout.response
        if len(wrong := y[(y < 0) | (y % 1 != 0)]):
            raise InputError(
                f"{name} must hold counts, and holds {wrong[0]:g}. If it is a rate, give the "
                "count as the response and its denominator as exposure=."
            )
        weights = weights_of(data)
        level = math.log(max(float(weights @ y), 0.5)) - special.logsumexp(offset, b=weights)
        model = self.with_default_priors(data, float(level), 1.0)
        model.refuse_unidentified(data)
        free = x @ model.coefficients(data.layout).flat_directions
        if is_separable(np.vstack([-free, free[y > 0]])):
            raise InputError(
                f"{name} is 0 throughout some group of rows, so under a flat prior its rate runs "
                "off to zero and there is no posterior. Leave the priors out, or give proper ones."
            )
        return model

    def baseline(self, formula: str) -> Self:
        return replace(super().baseline(formula), exposure=self.exposure)

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        return self.coefficient_variables(layout)

    def description(self, data: Data) -> tuple[str, ...]:
        per = f" per unit of {self.exposure}" if self.exposure else ""
        return f"Coefficients raise the log rate{per}.", *super().description(data)

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        design, offset = _split(data.rows)
        with pm.Model(coords={"term": data.layout.columns, "row": range(data.count)}) as model:
            x = pm.Data("x", design, dims=("row", "term"))
            coef = self.pymc_coefficients(data, (data.y.mean() + 0.5) ** -0.5)
            observe(pm.Poisson, data.y.astype(int), data.weights, mu=pm.math.exp(x @ coef + offset))
        return model

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> "_Counts":
        design, offset = _split(rows)
        return _Counts(parameters["coef"] @ design.T + offset)

    def density(self, data: Data) -> Density:
        if self.infers_scale:
            return super().density(data)
        coefficients = self.coefficients(data.layout)
        space = Space(coefficients.block)
        return TunedDensity(
            space,
            _likelihood(data),
            lambda _: self._starts(data, space),
            lambda _: {},
            lambda: self.pymc(data),
            not coefficients.flat.any(),
        )

    def _starts(self, data: Data, space: Space) -> list[DenseFrame]:
        """Least squares on the log counts, whose variance is about 1/count. Then the prior's."""
        (x, offset), counts = _split(data.rows), data.y + 0.5
        coefficients, sharpness = self.coefficients(data.layout), np.sqrt(counts * weights_of(data))
        prior, target = coefficients.as_gaussian(), np.log(counts) - offset
        mean, root = gaussian_update(x * sharpness[:, None], target * sharpness, prior)
        others = [] if coefficients.is_gaussian else [prior.centre]
        return [space.frame(point, root) for point in (mean, *others)]


def _split(rows: Rows) -> tuple[Array, Array]:
    """The design matrix, and the log exposure."""
    return rows.x, sum(rows.extras.values(), np.zeros(len(rows)))


def _likelihood(data: Data) -> Likelihood:
    """constant + totalsᵀw − Σ exp(wᵀφ + shift), since the counts enter only linearly."""
    (design, offset), weights = _split(data.rows), weights_of(data)
    x, shift, totals = (
        np.ascontiguousarray(design),
        offset + np.log(weights),
        weights * data.y @ design,
    )
    constant = weights @ (data.y * offset - special.gammaln(data.y + 1))

    def value_and_gradient(theta: Array) -> tuple[float, Array]:
        rates = np.exp(x @ theta + shift)
        return float(constant + totals @ theta - rates.sum()), totals - rates @ x

    def values(thetas: Array) -> Array:
        tasks = blocks(len(x), _CELLS_PER_PRODUCT // len(thetas))
        rates = sum(np.exp(x[at] @ thetas.T + shift[at, None]).sum(axis=0) for at in tasks)
        return np.asarray(constant + thetas @ totals - rates)

    def hessian(theta: Array, directions: Array) -> Array:
        scaled = x @ directions * np.exp((x @ theta + shift) / 2)[:, None]
        return np.asarray(-scaled.T @ scaled)

    kernel = CompiledLikelihood(_kernel, x, shift, np.append(totals, constant))
    return Likelihood(x.size, lambda: kernel, value_and_gradient, values, hessian)


def _kernel(theta: Array, gradient: Array, x: Array, shift: Array, settings: Array) -> float:
    total: float = settings[-1]
    for j in range(len(theta)):
        total += settings[j] * theta[j]
        gradient[j] += settings[j]
    for n in range(len(x)):
        log_rate = shift[n]
        for j in range(len(theta)):
            log_rate += x[n, j] * theta[j]
        rate = math.exp(log_rate)
        total -= rate
        for j in range(len(theta)):
            gradient[j] -= rate * x[n, j]
    return total


@dataclass(frozen=True, eq=False)
class _Counts(Predictive):
    """y ~ Poisson(exp(log_rates)), with `log_rates` of shape (S, R)."""

    log_rates: Array
    measure = "probability"

    @property
    def expected(self) -> Array:
        return np.asarray(np.exp(self.log_rates))

    def table(self, prob: float) -> dict[str, Array]:
        rates = self.expected
        mean, variance = rates.mean(axis=0), rates.var(axis=0)
        # Neighbouring draws are pooled, which moves a quantile far less than Monte Carlo error.
        strata = np.array_split(np.sort(rates, axis=0), min(_STRATA, len(rates)))
        pooled = np.array([stratum.mean(axis=0) for stratum in strata])
        shares = np.array(list(map(len, strata))) / len(rates)
        lower, upper = (_quantile(pooled, shares, (1 + side * prob) / 2) for side in (-1, 1))
        sds = {"mean_sd": np.sqrt(variance), "sd": np.sqrt(variance + mean)}
        return {"mean": mean, **sds, "lower": lower, "upper": upper}

    def log_likelihood(self, y: Array) -> Array:
        return np.asarray(y * self.log_rates - self.expected - special.gammaln(y + 1))

    def cdf(self, y: Array) -> Array:
        return np.where(y < 0, 0, special.pdtr(np.floor(y), self.expected).mean(axis=0))

    def draw(self, rng: np.random.Generator) -> Array:
        rates = self.expected
        countable = rates < _LARGEST_RATE
        return np.where(countable, rng.poisson(np.where(countable, rates, 0)), rates)


def _quantile(rates: Array, shares: Array, probability: float) -> Array:
    """The least count at which each column's mixture reaches `probability`, by bisection."""
    least, most = rates[0], np.minimum(rates[-1], 1e300)
    low = np.maximum(np.floor(least - 9 * np.sqrt(np.minimum(least, most))), 0) - 1
    high = np.ceil(most + 9 * np.sqrt(most) + 20)
    while len(open_ := np.flatnonzero(high - low > np.maximum(1, high / _LARGEST_RATE))):
        middle = np.floor((low[open_] + high[open_]) / 2)
        reached = shares @ special.pdtr(middle, rates[:, open_]) >= probability
        low[open_[~reached]], high[open_[reached]] = middle[~reached], middle[reached]
    return np.asarray(high)
