"""A user's own PyMC model that has discrete variables."""

from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import ExactDraws, Posterior
from posterity.core.variables import Variable
from posterity.densities.pymc.rewrites.summing import SummedDensity
from posterity.numerics.arrays import Parameters
from posterity.problems.own import PyMCProblem
from posterity.problems.own_observations import PyMCObservations
from posterity.problems.problem import Reduced


def pose_pymc(model: Any) -> PyMCProblem:
    return DiscreteProblem(model) if model.discrete_value_vars else PyMCProblem(model)


class DiscreteProblem(PyMCProblem):
    """Engines run on its `reduced` form, whose variables are the continuous ones."""

    _is_reduced = False

    def _for_engines(self) -> SummedDensity:
        if (summed := SummedDensity.of(self._whole)) is None:
            names = ", ".join(repr(each.name) for each in self._whole.model.discrete_value_vars)
            raise InputError(f"The discrete parameters ({names}) cannot be summed out.")
        self._summed = summed
        self._observations = PyMCObservations(summed.model, summed.discrete.log_likelihood)
        return summed

    @property
    def variables(self) -> tuple[Variable, ...]:
        return super().variables if self._is_reduced else self._whole.variables

    @property
    def rewrites(self) -> tuple[str, ...]:
        return (self._summed.sentence, *super().rewrites)

    @property
    def reduced(self) -> Reduced | None:
        return None if self._is_reduced else Reduced(self._continuous, self._completed)

    @cached_property
    def _continuous(self) -> "DiscreteProblem":
        problem = copy(self)
        problem._is_reduced = True
        return problem

    def _completed(self, draws: Parameters, rng: np.random.Generator | None) -> Parameters:
        return self._summed.discrete.completed(draws, max(map(len, draws.values())), rng)

    @property
    def exact_draws(self) -> ExactDraws | None:
        if self._summed.size:
            return None
        discrete = self._summed.discrete
        (total,) = next(discrete.graphs.batched([discrete.log_density()], 1)({}, 1))
        if not np.isfinite(total[0]):
            raise InputError("No values of the model's variables make its data possible.")
        return ExactDraws(
            lambda count, rng: discrete.completed({}, count, rng), float(total[0]), "enumeration"
        )

    def finished(self, posterior: Posterior) -> Posterior:
        if posterior.kind != "point":
            return posterior
        return replace(posterior, draws=self._completed(posterior.draws, None))
