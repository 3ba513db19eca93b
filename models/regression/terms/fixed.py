"""The formula's design columns, each with a coefficient: Φw."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.row_space import RowSpace
from posterity.models.regression.term import Steps, Term
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import accumulate, add_columns, tiled
from posterity.priors import MultivariateNormal, NormalInverseGamma


@struct
class Fixed(Term):
    layout: Layout
    prior: Coefficients

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (Variable("coef", {"term": self.layout.columns}),)

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return (self.prior.block,)

    def starts(self, data: Data, coef: Array, root: Array) -> list[tuple[Array, Array]]:
        """From a guess at w and a root of its covariance, the same for the term's own θ."""
        return [(coef, root)]

    def completed(
        self, data: Data, space: RowSpace, draws: Parameters, rng: np.random.Generator
    ) -> Parameters:
        """Its variables, from the draws of a model on the reduced columns."""
        return {"coef": space.coef(draws["coef"], space.from_prior(len(draws["coef"]), rng))}

    def pymc(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        return pm.Data("x", data.x, dims=("row", "term")) @ self._pymc_coef(data, family)

    def _pymc_coef(self, data: Data, family: Mapping[str, Any]) -> Any:
        return self.prior.pymc()

    def value(self, draws: Parameters, rows: Rows) -> Array:
        # Each row's draws lie together in memory, where its summaries are fastest.
        return np.asarray(rows.x @ draws["coef"].T).T

    def steps(self, data: Data, rows: Rows) -> Steps:
        return Steps(_forward, _backward, tiled(rows.x))


@struct
class ConjugateFixed(Fixed):
    """`prior` is that of w/σ. In a tuned density it enters the likelihood, as further rows."""

    joint: MultivariateNormal | NormalInverseGamma

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return (replace(self.prior.block, joint=None),)

    def _pymc_coef(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        mean, cov = self.joint.moments(self.layout.columns)
        root = family["noise_sd"] * np.linalg.cholesky(cov)
        return pm.MvNormal("coef", mean, chol=root, dims="term")


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    use_widest_vectors()
    add_columns(x, tile * len(theta), theta, eta)
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    use_widest_vectors()
    accumulate(x, tile * len(theta), eta, gradient)
    return 0.0
