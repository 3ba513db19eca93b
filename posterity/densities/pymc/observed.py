"""A PyMC model's observed variables, and its log densities, under each posterior draw."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import graph_inputs

from posterity.core.errors import InputError
from posterity.densities.pymc.context import outside_any_model
from posterity.densities.pymc.copying import frozen
from posterity.densities.pymc.density import INTERPRETED
from posterity.densities.pymc.graphs import as_tensor, lowered
from posterity.densities.pymc.internals import transformed_conditional_logp
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks, sole_use_of_pytensor

_VALUES_PER_BLOCK = 2**18


class Observed:
    """Graphs whose inputs are the parameters, in the model's own units."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.inputs = [as_tensor(v).type(name=v.name) for v in model.free_RVs]
        pairs = zip(model.free_RVs, self.inputs, strict=True)
        self._values = {v: v.type.filter_variable(given) for v, given in pairs}
        # Built now, since a custom logp may read arrays that the user edits later.
        self._log_likelihood = self.pointwise(model.observed_RVs) if model.observed_RVs else []

    def pointwise(self, variables: Sequence[Any]) -> list[Any]:
        model = self._model
        values = {v: v.type(name=v.name) for v in model.free_RVs}
        terms = transformed_conditional_logp(
            variables, rvs_to_values=model.rvs_to_values | values, rvs_to_transforms={}
        )
        terms = clone_replace(terms, {values[v]: given for v, given in self._values.items()})
        return frozen(lowered(terms), model, self.inputs)

    def log_likelihood(self, draws: Parameters) -> Parameters:
        return self._by_name(self.evaluate(self._log_likelihood, draws, 0))

    def log_densities(self, variables: Sequence[Any], draws: Parameters) -> Parameters:
        """Of free variables, each given those that it depends on."""
        terms = self.evaluate(self.pointwise(variables), draws, 0)
        return dict(zip((v.name for v in variables), terms, strict=True))

    def means(self, draws: Parameters) -> Parameters:
        """A variable that depends on another observed one is given that one's data."""
        model = self._model
        try:
            means = [mean(variable) for variable in model.observed_RVs]
        except (NotImplementedError, UndefinedMomentException) as error:
            raise InputError(
                "PyMC knows no mean for this likelihood. Name the mean with pm.Deterministic and "
                "fit again: it is then in fit.idata."
            ) from error
        return self._by_name(self.evaluate(self.at_data(means), draws, 0))

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        return self._by_name(self.evaluate(self.given(self._model.observed_RVs), draws, seed))

    def _by_name(self, arrays: list[Array]) -> Parameters:
        return dict(zip((v.name for v in self._model.observed_RVs), arrays, strict=True))

    def given(self, variables: Sequence[Any]) -> list[Any]:
        """The variables as functions of `inputs`. No parameter is left to be drawn again."""
        return lowered(clone_replace(list(variables), self._values))

    def at_data(self, variables: Sequence[Any]) -> list[Any]:
        """As `given`, and with each observed variable at its data."""
        model = self._model
        seen = {v: v.type.filter_variable(model.rvs_to_values[v]) for v in model.observed_RVs}
        return lowered(clone_replace(list(variables), seen | self._values))

    def batched(
        self, outputs: Sequence[Any], cells: int
    ) -> Callable[[Parameters, int], Iterator[list[Array]]]:
        """Evaluates so many draws a block at a time. An array of one has up to `cells` values."""
        used = set(graph_inputs(outputs))
        many = {
            each: pt.tensor(each.name, dtype=each.dtype, shape=(None, *each.type.shape))
            for each in self.inputs
            if each in used
        }
        with outside_any_model(), sole_use_of_pytensor():
            graph = vectorize_graph(list(outputs), many) if many else list(outputs)
            function = pm.compile(
                [*many.values()], graph, mode=INTERPRETED, on_unused_input="ignore"
            )

        def evaluate(draws: Parameters, count: int) -> Iterator[list[Array]]:
            for rows in blocks(count, _VALUES_PER_BLOCK // max(cells, 1)):
                with np.errstate(all="ignore"):
                    found = function(*(draws[v.name][rows].astype(v.dtype) for v in many))
                yield [
                    np.broadcast_to(
                        part, (rows.stop - rows.start, *part.shape[part.ndim - v.ndim :])
                    )
                    for v, part in zip(outputs, found, strict=True)
                ]

        return evaluate

    def evaluate(self, outputs: Sequence[Any], draws: Parameters, seed: int) -> list[Array]:
        """(S, ...) for each output."""
        with outside_any_model(), sole_use_of_pytensor():
            function = pm.compile(
                self.inputs, list(outputs), seed, mode=INTERPRETED, on_unused_input="ignore"
            )
        columns = [draws[each.name].astype(each.dtype, copy=False) for each in self.inputs]
        found: list[Array] = []
        for row, point in enumerate(zip(*columns, strict=True)):
            with np.errstate(all="ignore"):  # both sides of a switch are computed
                values = function(*point)
            found = found or [np.empty((len(columns[0]), *v.shape), v.dtype) for v in values]
            for array, value in zip(found, values, strict=True):
                array[row] = value
        return found
