"""Priors on one layer's weights, whose sd is given or learned."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from posterity.numerics.arrays import Array
from posterity.priors import LogNormal, Normal
from posterity.priors.base import ScalarPrior

_DF = LogNormal(1.5, 1)
_WINDOW, _SPACINGS = 32, (0.3, 0.05, 0.008)  # points of a grid, and their gaps in the logarithm


@dataclass(frozen=True)
class GivenSd:
    """Weights are N(0, sd²)."""

    name: str
    sd: float

    @property
    def hyperpriors(self) -> dict[str, ScalarPrior]:
        return {}

    @property
    def shown(self) -> object:
        return Normal(0, self.sd)

    def pymc(self, pm: Any, hyper: dict[str, Any], dims: Mapping[str, Any]) -> Any:
        return pm.Normal(self.name, 0, self.sd, dims=tuple(dims))

    def precisions(self, weights: Array, hyper: dict[str, Array], rng: np.random.Generator) -> Any:
        """A Gibbs step, which renews `hyper`. `weights` is (chains, inputs, units)."""
        return self.sd**-2


class LearnedSd(GivenSd):
    """Weights are N(0, s²), where s is probably within a factor of 7 of `sd`."""

    @property
    def _sd_name(self) -> str:
        return f"{self.name}_sd"

    @property
    def hyperpriors(self) -> dict[str, ScalarPrior]:
        return {self._sd_name: LogNormal(math.log(self.sd), 1)}

    @property
    def shown(self) -> object:
        return f"Normal(0, {self._sd_name})"

    def pymc(self, pm: Any, hyper: dict[str, Any], dims: Mapping[str, Any]) -> Any:
        return pm.Normal(self.name, 0, hyper[self._sd_name], dims=tuple(dims))

    def precisions(self, weights: Array, hyper: dict[str, Array], rng: np.random.Generator) -> Any:
        name, squares = self._sd_name, (weights**2).sum(axis=(1, 2))
        hyper[name] = next_sd(hyper[name], self.hyperpriors[name], squares, weights[0].size, rng)
        return hyper[name][:, None, None] ** -2


class SdByInput(LearnedSd):
    """Each input's weights have their own variance s²·df/χ²(df), so they are jointly Student-t.

    This is automatic relevance determination (Neal). A small df lets a few inputs stand out, and a
    large one treats all alike.
    """

    @property
    def _df_name(self) -> str:
        return f"{self.name}_df"

    @property
    def hyperpriors(self) -> dict[str, ScalarPrior]:
        return super().hyperpriors | {self._df_name: _DF}

    @property
    def shown(self) -> object:
        return f"MvStudentT({self._df_name}, 0, {self._sd_name}), for each input"

    def pymc(self, pm: Any, hyper: dict[str, Any], dims: Mapping[str, Any]) -> Any:
        same = np.eye(len([*dims.values()][-1]))
        df, root = hyper[self._df_name], hyper[self._sd_name] * same
        return pm.MvStudentT(self.name, nu=df, mu=0 * same[0], chol=root, dims=tuple(dims))

    def precisions(self, weights: Array, hyper: dict[str, Array], rng: np.random.Generator) -> Any:
        _, inputs, units = weights.shape
        squares = (weights**2).sum(axis=2)

        def log_likelihood(sd: Array, df: Array) -> Any:
            width = df * sd**2
            each = special.gammaln((df + units) / 2) - special.gammaln(df / 2)
            tails = np.log1p(squares[:, None] / width[..., None]).sum(axis=2)
            return inputs * (each - units / 2 * np.log(width)) - (df + units) / 2 * tails

        sd, df, prior = hyper[self._sd_name], hyper[self._df_name], self.hyperpriors[self._sd_name]
        sd = _next_value(sd, prior, lambda grid: log_likelihood(grid, df[:, None]), rng)
        df = _next_value(df, _DF, lambda grid: log_likelihood(sd[:, None], grid), rng)
        hyper[self._sd_name], hyper[self._df_name] = sd, df
        draws = rng.chisquare(df[:, None] + units, squares.shape)
        return (draws / ((df * sd**2)[:, None] + squares))[..., None]


def next_sd(
    sd: Array, prior: ScalarPrior, squares: Array, count: int, rng: np.random.Generator
) -> Array:
    """A step of each chain's sd, given the sum of `count` squared normal values."""
    return _next_value(
        sd, prior, lambda grid: -count * np.log(grid) - squares[:, None] / (2 * grid**2), rng
    )


def _next_value(
    values: Array,
    prior: ScalarPrior,
    log_likelihood: Callable[[Array], Array],
    rng: np.random.Generator,
) -> Array:
    """Gibbs steps on grids that hold each positive value at a random place, and so are exact."""
    for spacing in _SPACINGS:
        places = np.arange(_WINDOW) - rng.integers(_WINDOW, size=(len(values), 1))
        grid = values[:, None] * np.exp(spacing * rng.uniform(0.5, 1.5) * places)
        heights = log_likelihood(grid) + prior.log_density(grid) + np.log(grid)
        chosen = np.fmax(heights + rng.gumbel(size=grid.shape), -np.inf).argmax(axis=1)
        values = grid[np.arange(len(values)), chosen]
    return values
