"""What an engine is given, and what an engine is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from posterity.core.checks import Check
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.variables import Variable, coordinates, reported_draws, reported_rows
from posterity.densities.pymc.context import outside_any_model
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import single_threaded_blas
from posterity.problems.description import Description

if TYPE_CHECKING:
    from posterity.core.solution import Solution
    from posterity.densities.density import Density
    from posterity.densities.pymc.rewrites.centring import RecentredDensity
    from posterity.problems.assignments import Assignments
    from posterity.problems.em import EMSteps
    from posterity.problems.marginal import Marginal
    from posterity.problems.observations import Observations
    from posterity.problems.sweeps import Sweeps


class Problem(Description):
    """A posterior to be computed. The defaults suit one that is known only by its density."""

    row_count: int | None = None
    is_bayesian: bool = True
    """False for a point model, which has no density and no likelihood."""
    default_method: str = "auto"
    """The method that `auto` hands it to, if there is no choice to make."""
    has_evidence: bool = True
    """Whether an engine's integral of a proper density is the evidence."""
    needs_sweeps: bool = False
    """Whether its density has discrete coordinates, which only its `sweeps` can move."""

    @property
    @abstractmethod
    def pymc_model(self) -> Any:
        """None for a point model, and for a user's own model that was loaded from a file."""

    @property
    @abstractmethod
    def density(self) -> "Density": ...

    @property
    @abstractmethod
    def variables(self) -> tuple[Variable, ...]: ...

    @property
    def labels(self) -> dict[str, Any]:
        """The labels along each dim of the variables."""
        return dict(coordinates(self.variables))

    @property
    @abstractmethod
    def observations(self) -> "Observations": ...

    # What engines ask. None means that the problem offers no such shortcut.

    @property
    def closed_form(self) -> ClosedForm | None:
        """The posterior, where it is known without sampling."""
        return None

    @property
    def exact_draws(self) -> ExactDraws | None:
        """Independent draws and the evidence, where those are exact but the moments are not."""
        return None

    @property
    def marginal(self) -> "Marginal | None":
        """The posterior of a few variables, given which the others can be drawn exactly."""
        return None

    @property
    def marginalised(self) -> "Problem":
        """The problem of the `marginal` variables alone, or else this one."""
        return self

    def recentred(self) -> "tuple[Problem, RecentredDensity] | None":
        """The same problem in coordinates whose centring can be learnt, with its new density."""
        return None

    @property
    def reduced(self) -> "Reduced | None":
        """The same posterior in fewer or better coordinates."""
        return None

    @property
    def jump_axes(self) -> Array | None:
        """Each hyperparameter's slopes by the outer coordinates of a blocked density.

        They are given where it pays to jump along one at a time: the density's derivatives by them
        are slow, or it has plateaus along them.
        """
        return None

    @property
    def assignments(self) -> "Assignments | None":
        """Gibbs steps on which component each row came from."""
        return None

    @property
    def sweeps(self) -> "Callable[[list[np.random.Generator]], Sweeps] | None":
        """Starts a chain of the model's own Gibbs steps for each generator."""
        return None

    def marginal_mode(self, priors: bool) -> "Solution | None":
        """The mode, or without `priors` the maximum likelihood, with effects integrated out."""
        return None

    def em_steps(self, priors: bool) -> "EMSteps | None":
        """Steps towards the mode, or without `priors` towards the maximum likelihood."""
        return None

    def ensemble(self, draws: int, rng: np.random.Generator) -> Posterior | None:
        """The model's own approximate draws, where the posterior has no usable mode."""
        return None

    def solve(self, rng: np.random.Generator) -> "Solution | None":
        """The model's own point estimate, for the `solve` method."""
        return None

    def maximum_likelihood(self) -> Parameters | None:
        """The estimate that ignores the priors, as one draw."""
        return None

    def without_priors(self) -> "Problem | None":
        """The same problem under flat priors, whose mode is the maximum likelihood."""
        return None

    @property
    def rewrites(self) -> tuple[str, ...]:
        """What was done to a user's own model, in sentences for the printout."""
        return ()

    def signed(self, posterior: Posterior) -> Posterior:
        """With the `rewrites` in its records."""
        if not (every := [*posterior.records.get("rewrites", ()), *self.rewrites]):
            return posterior
        once = np.array(list(dict.fromkeys(every)))
        return replace(posterior, records={**posterior.records, "rewrites": once})

    def refuse_method(self, name: str) -> None:
        """Raise `InputError` for one that cannot work on its density."""

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        """What the model knows about a result that its engine cannot."""
        return ()

    def refined(self, posterior: Posterior) -> "Problem | None":
        """The same with a finer approximation, if this result shows that its own is too coarse."""
        return None

    def finished(self, posterior: Posterior) -> Posterior:
        """The final answer, from an engine's posterior. Sampling weights change its spread."""
        return posterior

    def of_density(self, posterior: Posterior) -> Posterior:
        """Undo `finished`."""
        return posterior

    def reported(self, draws: Parameters) -> Array:
        """(S, P): the summary's quantities, which are also those that checks watch."""
        return reported_draws(self.variables, draws)

    # What simulation and verification ask

    def unweighted(self, values_per_row: int, purpose: str, cure: str) -> "Problem":
        """With rows that each count once, so that each can be simulated."""
        return self

    @abstractmethod
    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], "Problem"]:
        """From one draw of the observed variables to the problem with those as its data."""

    @property
    def is_possible(self) -> bool:
        """Whether the model allows its data. Simulated ones may round to a forbidden value."""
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
        return other.row_count is None and own == others


@struct
class Reduced:
    """Such as a wide regression on the axes that its rows span. It has the same evidence."""

    problem: Problem
    draw: Callable[[Parameters, np.random.Generator], Parameters]
    """From its draws to those of the whole problem's variables."""


class Engine(ABC):
    """How a posterior is computed. A frozen dataclass of settings that names no model."""

    name: ClassVar[str]
    approximate: ClassVar[bool] = False
    """Whether it claims only to be close, rather than right up to Monte Carlo error."""

    @abstractmethod
    def run(self, problem: Problem, draws: int, rng: np.random.Generator) -> Posterior: ...


def run_engine(problem: Problem, engine: Engine, draws: int, rng: np.random.Generator) -> Posterior:
    """Run an engine, and add the model's own checks to its result."""
    problem.refuse_method(engine.name)
    # Searches and proposals visit points where the density overflows, and treat those as −∞.
    with single_threaded_blas(), np.errstate(all="ignore"), outside_any_model():
        posterior = engine.run(problem, draws, rng)
        posterior = posterior.with_fewer_effects(problem.variables)
        if not problem.has_evidence:
            posterior = replace(posterior, evidence=None)
        checks = posterior.checks + problem.checks(posterior)
        return problem.finished(problem.signed(replace(posterior, checks=checks)))
