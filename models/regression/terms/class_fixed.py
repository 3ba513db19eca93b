"""The fixed term of a family with several predictors. Its value has a last axis of those."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Forecaster
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.space import Block
from posterity.distributions.classes import LinearClassPredictive
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import refuse_separation
from posterity.models.common.row_space import RowSpace
from posterity.models.common.softmax import free_columns
from posterity.models.regression.by_class import ByClass
from posterity.models.regression.term import Steps
from posterity.models.regression.terms.fixed import Fixed
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.inlining import use_widest_vectors
from posterity.numerics.structs import struct
from posterity.numerics.vectorised import TILE, accumulate, add_columns, tiled


@struct
class ClassFixed(Fixed):
    """`prior` is that of the free coefficients, which `basis` takes to every class's."""

    by_class: ByClass
    basis: Array

    @classmethod
    def of(cls, layout: Layout, prior: Coefficients, by_class: ByClass) -> Self:
        free, basis = free_columns(prior, len(by_class.labels), by_class.baseline)
        return cls(layout, free, by_class, basis)

    @property
    def variables(self) -> tuple[Variable, ...]:
        dims = {"term": self.layout.columns, "class": self.by_class.reported_labels}
        free = {"free": tuple(range(len(self.prior.each)))}
        return Variable("free_coef", free, reported=False), Variable("coef", dims)

    def blocks(self, data: Data) -> tuple[Block, ...]:
        return (replace(self.prior.block, name="free_coef"),)

    def derive(self, data: Data, free: Parameters) -> Parameters:
        own, shape = free["free_coef"], (len(self.layout.columns), len(self.basis))
        columns = own.reshape((*own.shape[: own.ndim - 1], *shape))
        return {"coef": columns @ self.basis[:, self.by_class.reported]}

    def completed(
        self, data: Data, space: RowSpace, draws: Parameters, rng: np.random.Generator
    ) -> Parameters:
        count = len(own := draws["free_coef"])
        each = np.moveaxis(own.reshape(count, -1, len(self.basis)), -1, 0)
        columns = [space.coef(column, space.from_prior(count, rng)) for column in each]
        free = {"free_coef": np.stack(columns, axis=-1).reshape(count, -1)}
        return free | dict(self.derive(data, free))

    def _pymc_coef(self, data: Data, family: Mapping[str, Any]) -> Any:
        import pymc as pm

        coef = self.derive(data, {"free_coef": self.prior.pymc("free_coef", "free")})["coef"]
        return self.by_class.from_reported(pm.Deterministic("coef", coef, dims=("term", "class")))

    def value(self, draws: Parameters, rows: Rows) -> Array:
        return np.asarray(rows.x @ self.by_class.from_reported(draws["coef"]))

    def steps(self, data: Data, rows: Rows) -> Steps:
        to_eta = self.by_class.contrasts @ self.basis.T
        return Steps(_forward, _backward, tiled(rows.x), np.append(to_eta.shape, to_eta))

    def forecaster(self, draws: Parameters) -> Forecaster:
        """Of a softmax of this term alone."""
        coef, baseline = draws["coef"].transpose(1, 2, 0), self.by_class.baseline
        coef = coef if baseline is None else np.insert(coef, baseline, 0.0, axis=1)
        by_term = np.subtract(coef[:, :-1], coef[:, -1:], order="C")
        return lambda rows: LinearClassPredictive(rows.x, by_term, self.layout.classes)

    def refuse_improper(self, data: Data, prior: Coefficients) -> None:
        """`prior` is each class's, and is flat along some direction."""
        if not prior.is_gaussian and self.by_class.baseline is None:
            raise InputError(
                "Softmax regression can mix flat priors only with Normal ones, unless it has a "
                "baseline=."
            )
        x, basis = data.x @ prior.flat_directions, self.basis.T
        against = basis[data.y.astype(int), None, None, :] - basis[:, None, :]
        margins = x[:, None, :, None] * against
        refuse_separation(margins.reshape(len(x) * len(basis), -1), self.layout)


# `settings` has the numbers of predictors and of free columns, then the map between them.


def _forward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    use_widest_vectors()
    free = int(settings[1])
    coef = np.empty(len(theta) // free)
    for p in range(int(settings[0])):
        for j in range(len(coef)):
            total = 0.0
            for f in range(free):
                total += theta[j * free + f] * settings[2 + p * free + f]
            coef[j] = total
        add_columns(x, tile * len(coef), coef, eta[p * TILE :])
    return 0.0


def _backward(
    theta: Array, gradient: Array, x: Array, settings: Array, tile: int, eta: Array
) -> float:
    use_widest_vectors()
    free = int(settings[1])
    by_coef = np.zeros(len(theta) // free)
    for p in range(int(settings[0])):
        accumulate(x, tile * len(by_coef), eta[p * TILE :], by_coef)
        for j in range(len(by_coef)):
            for f in range(free):
                gradient[j * free + f] += by_coef[j] * settings[2 + p * free + f]
            by_coef[j] = 0.0
    return 0.0
