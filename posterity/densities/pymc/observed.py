"""A PyMC model's observed variables under each posterior draw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph.replace import clone_replace

from posterity.densities.pymc.context import outside_any_model
from posterity.densities.pymc.copying import frozen
from posterity.densities.pymc.density import INTERPRETED
from posterity.densities.pymc.graphs import as_tensor, lowered
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import sole_use_of_pytensor


class Observed:
    """Graphs whose inputs are the parameters, in the model's own units."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.inputs = [as_tensor(v).type(name=v.name) for v in model.free_RVs]
        pairs = zip(model.free_RVs, self.inputs, strict=True)
        self._values = {v: v.type.filter_variable(given) for v, given in pairs}
        # Built now, since a custom logp may read arrays that the user edits later.
        self._log_likelihood = self._pointwise() if model.observed_RVs else []

    def _pointwise(self) -> list[Any]:
        model = self._model
        values = {v: v.type(name=v.name) for v in model.free_RVs}
        terms = transformed_conditional_logp(
            model.observed_RVs, rvs_to_values=model.rvs_to_values | values, rvs_to_transforms={}
        )
        terms = clone_replace(terms, {values[v]: given for v, given in self._values.items()})
        return frozen(lowered(terms), model, self.inputs)

    def log_likelihood(self, draws: Parameters) -> Parameters:
        return self._by_name(self.evaluate(self._log_likelihood, draws, 0))

    def replicate(self, draws: Parameters, seed: int) -> Parameters:
        return self._by_name(self.evaluate(self.given(self._model.observed_RVs), draws, seed))

    def _by_name(self, arrays: list[Array]) -> Parameters:
        return dict(zip((v.name for v in self._model.observed_RVs), arrays, strict=True))

    def given(self, variables: Sequence[Any]) -> list[Any]:
        """The variables as functions of `inputs`. No parameter is left to be drawn again."""
        return lowered(clone_replace(list(variables), self._values))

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
