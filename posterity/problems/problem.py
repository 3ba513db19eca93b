"""What an engine is given, and what an engine is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from posterity.core.checks import Check
from posterity.core.model import Model, Solution
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.variables import Variable, coordinates, reported_draws, reported_rows
from posterity.densities.density import Density
from posterity.densities.pymc.context import outside_any_model
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.assignments import Assignments
from posterity.problems.conditional import Conditional
from posterity.problems.em import EMSteps
from posterity.problems.marginal import Marginal
from posterity.problems.observations import Observations


@dataclass(frozen=True)
class Definition:
    """A model as a report states it."""

    formula: str = ""
    likelihood: tuple[str, ...] = ()
    priors: tuple[str, ...] = ()
    """Those that `Problem.priors` does not hold."""
    if_no_priors: str = "This model has none."


class Problem(ABC):
    """A posterior to be computed. The defaults suit one that is known only by its density."""

    model: Model | None = None
    """The ready-made model, with every default filled in."""
    row_count: int | None = None
    is_bayesian: bool = True
    """False for a point model, which has no density and no likelihood."""
    has_evidence: bool = True
    """Whether an engine's integral of a proper density is the evidence."""

    @property
    @abstractmethod
    def pymc_model(self) -> Any:
        """None for a point model, and for a user's own model that was loaded from a file."""

    @property
    @abstractmethod
    def density(self) -> Density: ...

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    @abstractmethod
    def observations(self) -> Observations: ...

    # What engines ask

    @property
    def closed_form(self) -> ClosedForm | None:
        return None

    @property
    def exact_draws(self) -> ExactDraws | None:
        return None

    @property
    def marginal(self) -> Marginal | None:
        return None

    @property
    def marginalised(self) -> "Problem":
        """That of the `marginal` variables alone, or else this problem."""
        return self

    @property
    def assignments(self) -> Assignments | None:
        return None

    def marginal_mode(self, priors: bool) -> Solution | None:
        return None

    def em_steps(self, priors: bool) -> EMSteps | None:
        return None

    def conditional(self, rng: np.random.Generator) -> Conditional | None:
        return None

    def solve(self, rng: np.random.Generator) -> Solution | None:
        return None

    def maximum_likelihood(self) -> Parameters | None:
        return None

    def without_priors(self) -> "Problem | None":
        return None

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        return ()

    def finished(self, posterior: Posterior) -> Posterior:
        """The answer, where that is not the posterior of the `density` as an engine gives it."""
        return posterior

    def of_density(self, posterior: Posterior) -> Posterior:
        """Undo `finished`."""
        return posterior

    def reported(self, draws: Parameters) -> Array:
        """(S, P): the summary's quantities, which are also those that checks watch."""
        return reported_draws(self.variables, draws)

    # What is shown to a reader

    @property
    def heading(self) -> str:
        return "Your PyMC model"

    @property
    def priors(self) -> Mapping[str, object]:
        return {}

    @property
    def labels(self) -> dict[str, Any]:
        """The labels along each dim of the variables."""
        return dict(coordinates(self.variables))

    @abstractmethod
    def definition(self) -> Definition: ...

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return ()

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        """Sentences on what the checks cannot see. A sound model has none."""
        return ()

    def arranged(self, posterior: Posterior) -> Posterior:
        """With its components in the order that a reader expects."""
        return posterior

    def slope_units(self) -> dict[str, float]:
        """By row of the summary, the sd of each slope's column. Other rows are left out."""
        return {}

    # What simulation and verification ask

    def unweighted(self, values_per_row: int, purpose: str, cure: str) -> "Problem":
        """With rows that each count once, so that each can be simulated."""
        return self

    @abstractmethod
    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], "Problem"]:
        """From one draw of the observed variables to the problem with those as its data."""

    @property
    def is_possible(self) -> bool:
        """Whether its data are. Rounding may take simulated ones to the end of their range."""
        return True

    def identified(self, draws: Parameters) -> dict[str, Array]:
        """(S,) for each quantity that can be compared with its true value."""
        return dict(zip(reported_rows(self.variables), self.reported(draws).T, strict=True))

    @property
    def why_unverifiable(self) -> str | None:
        return None

    def is_same_as(self, other: "Problem") -> bool:
        """As far as can be told, which for a user's own models is by their parameters' names."""
        own, others = (reported_rows(problem.variables) for problem in (self, other))
        return other.model is None and own == others


class Engine(ABC):
    """How a posterior is computed. A frozen dataclass of settings that names no model."""

    name: ClassVar[str]
    approximate: ClassVar[bool] = False
    """Whether it claims only to be close, rather than right up to Monte Carlo error."""

    @abstractmethod
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior: ...


def run_engine(problem: Problem, engine: Engine, draws: int, rng: np.random.Generator) -> Posterior:
    """Run an engine, and add the model's own checks to its result."""
    # Searches and proposals visit points where the density overflows, and treat those as −∞.
    with single_threaded_blas(), np.errstate(all="ignore"), outside_any_model():
        posterior = engine.run(problem, draws, rng)
        posterior = posterior.with_fewer_effects(problem.variables)
        if not problem.has_evidence:
            posterior = replace(posterior, evidence=None)
        checks = posterior.checks + problem.checks(posterior)
        return problem.finished(replace(posterior, checks=checks))
