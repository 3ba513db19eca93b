"""A user's own PyMC model that has discrete variables."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from posterity.core.errors import InputError
from posterity.core.posterior import ExactDraws, Posterior
from posterity.core.variables import Variable
from posterity.densities.pymc.rewrites.dependence import UnprovenError
from posterity.densities.pymc.rewrites.summing import DiscreteSum, SummedDensity
from posterity.numerics.arrays import Parameters
from posterity.problems.own import PyMCProblem
from posterity.problems.own_observations import PyMCObservations
from posterity.problems.own_sweeps import AlternatingSweeps, JointDensity
from posterity.problems.problem import Reduced


def pose_pymc(model: Any) -> PyMCProblem:
    if not model.discrete_value_vars:
        return PyMCProblem(model)
    try:
        return SummedProblem(model)
    except UnprovenError:
        return AlternatedProblem(model)


class SummedProblem(PyMCProblem):
    """Engines run on its `reduced` form, whose variables are the continuous ones."""

    _is_reduced = False

    def _for_engines(self) -> SummedDensity:
        self._summed = summed = SummedDensity(DiscreteSum(self._whole))
        self._observations = PyMCObservations(summed.model, summed.discrete.log_likelihood)
        return summed

    def _posed(self, model: Any) -> PyMCProblem:
        return pose_pymc(model)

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
    def _continuous(self) -> "SummedProblem":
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

    def refuse_method(self, name: str) -> None:
        if not self._summed.size and name not in ("auto", "exact"):
            raise InputError("Every variable is discrete, so the sum is exact. Use method 'auto'.")

    def finished(self, posterior: Posterior) -> Posterior:
        if posterior.kind != "point":
            return posterior
        return replace(posterior, draws=self._completed(posterior.draws, None))


class AlternatedProblem(PyMCProblem):
    """Its discrete variables cannot be summed out, so their moves take turns with NUTS."""

    needs_sweeps = True

    def _for_engines(self) -> JointDensity:
        self._joint = JointDensity(self._whole.model)
        self._joint.refuse_bad_indices()
        return self._joint

    @property
    def sweeps(self) -> Callable[[list[np.random.Generator]], AlternatingSweeps]:
        return partial(AlternatingSweeps, self._joint, self._recentred)

    def refuse_method(self, name: str) -> None:
        if name not in ("auto", "gibbs"):
            raise InputError(
                f"The model's discrete variables cannot be summed out, as {name!r} needs. "
                "Use method 'auto' or 'gibbs'."
            )

    def recentred(self) -> None:
        """The sweeps learn the centring themselves."""

    @property
    def rewrites(self) -> tuple[str, ...]:
        names = ", ".join(self._joint.discrete)
        own = (
            f"Not summed over: {names}. Discrete steps take turns with NUTS, and give no evidence."
        )
        return (own, self._recentred.sentence) if self._recentred else (own,)
