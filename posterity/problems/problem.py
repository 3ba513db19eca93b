"""What an engine is given, and what an engine is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.model import Model
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.variables import Variable, reported_draws
from posterity.densities.density import Density
from posterity.densities.pymc.context import outside_any_model
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import single_threaded_blas, sole_use_of_pytensor
from posterity.problems.conditional import Conditional
from posterity.problems.em import EMSteps


class Problem(ABC):
    """A posterior to be computed, with whatever is on offer to compute it."""

    @property
    @abstractmethod
    def pymc_model(self) -> Any: ...

    @property
    @abstractmethod
    def density(self) -> Density: ...

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    def has_evidence(self) -> bool:
        """Whether an engine's integral of a proper density is the evidence."""
        return True

    @property
    def closed_form(self) -> ClosedForm | None:
        return None

    @property
    def exact_draws(self) -> ExactDraws | None:
        return None

    def em_steps(self, priors: bool) -> EMSteps | None:
        return None

    def conditional(self, rng: np.random.Generator) -> Conditional | None:
        return None

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        return ()

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        """Sentences on what the checks cannot see. A sound model has none."""
        return ()

    def reported(self, draws: Parameters) -> Array:
        """(S, P): the summary's quantities, which are also those that checks watch."""
        return reported_draws(self.variables, draws)


@dataclass(frozen=True, eq=False)
class ModelProblem(Problem):
    """One of the ready-made models, resolved, with its data."""

    model: Model
    data: Data

    def __getstate__(self) -> dict[str, Any]:
        """scikit-learn copies fits. What is cached holds closures and addresses, and is rebuilt."""
        return {"model": self.model, "data": self.data}

    @cached_property
    def pymc_model(self) -> Any:
        with outside_any_model():
            return self.model.pymc(self.data)

    @cached_property
    def density(self) -> Density:
        with outside_any_model():
            return self.model.density(self.data)

    @property
    def has_evidence(self) -> bool:
        return self.model.has_evidence

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return self.model.variables(self.data.layout)

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        return self.model.closed_form(self.data)

    @cached_property
    def exact_draws(self) -> ExactDraws | None:
        return self.model.exact_draws(self.data)

    def em_steps(self, priors: bool) -> EMSteps | None:
        return self.model.em_steps(self.data, priors)

    def conditional(self, rng: np.random.Generator) -> Conditional | None:
        return self.model.conditional(self.data, rng)

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        return self.model.checks(self.data, posterior)


class PyMCProblem(Problem):
    """The user's own `pm.Model`. It follows the model's data, so `pose` gives it a copy."""

    def __init__(self, model: Any) -> None:
        from posterity.densities.pymc.density import PyMCDensity
        from posterity.densities.pymc.normalisation import unnormalised
        from posterity.densities.pymc.observed import Observed

        with outside_any_model(), sole_use_of_pytensor():
            self._density = PyMCDensity(model)
            self._density.refuse_randomness()
            self.observed = Observed(model)
            self._unnormalised = tuple(unnormalised(model))
        self._density.proper &= all(part.drawable for part in self._unnormalised)

    @property
    def pymc_model(self) -> Any:
        return self._density.model

    @property
    def density(self) -> Density:
        return self._density

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self._density.variables

    @property
    def has_evidence(self) -> bool:
        return not self._unnormalised

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        return tuple(part.note for part in self._unnormalised)


class Engine(ABC):
    """How a posterior is computed. A frozen dataclass of settings that names no model."""

    name: ClassVar[str]
    approximate: ClassVar[bool] = False
    """Whether it claims only to be close, rather than right up to Monte Carlo error."""

    @abstractmethod
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior: ...


def run_engine(problem: Problem, engine: Engine, draws: int, rng: np.random.Generator) -> Posterior:
    """Run an engine, and add the model's own checks to its result."""
    # Searches and proposals visit absurd points on purpose. Their values are handled as −∞.
    with single_threaded_blas(), np.errstate(all="ignore"), outside_any_model():
        posterior = engine.run(problem, draws, rng)
        if not problem.has_evidence:
            posterior = replace(posterior, evidence=None)
        return replace(posterior, checks=posterior.checks + problem.checks(posterior))
