"""What a model may have beyond `Model`. It has one by defining the method, with no base class.

Each method outside `Bayesian` may return None where it does not apply to the model's settings.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.layout import Layout
from posterity.core.model import Model, Solution
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.predictive import Forecaster, Predictive
from posterity.core.rows import Rows
from posterity.densities.density import Density
from posterity.distributions.censored import Censoring
from posterity.notes.dependence import Dependence
from posterity.notes.ends import End
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import Link
from posterity.problems.assignments import Assignments
from posterity.problems.conditional import Conditional
from posterity.problems.em import EMSteps
from posterity.problems.marginal import Marginal
from posterity.problems.penalties import PenalisedError


@runtime_checkable
class Bayesian(Protocol):
    """Every model but a point model."""

    def priors(self, layout: Layout) -> Mapping[str, object]:
        """Each parameter's prior, or its value if that is known."""

    def pymc(self, data: Data) -> Any:
        """The textbook `pm.Model`. Its observed variable is `y`, along the dim `row`."""


@runtime_checkable
class HasImpossibleRows(Protocol):
    def impossible(self, layout: Layout, rows: Rows) -> Iterable[tuple[Array, str]]:
        """Marks on the rows that no parameters could give, each with the cause and the cure."""


@runtime_checkable
class HasRecording(Protocol):
    def censoring(self, rows: Rows) -> Censoring | None:
        """Where the rows' responses were cut off."""

    def trials(self, rows: Rows) -> Array | None:
        """For each row, if the response counts successes."""


@runtime_checkable
class HasDensity(Protocol):
    def density(self, data: Data) -> Density | None:
        """A faster way to the PyMC model's log density."""


@runtime_checkable
class HasClosedForm(Protocol):
    def closed_form(self, data: Data) -> ClosedForm | None:
        """The posterior, where it is known without sampling."""


@runtime_checkable
class HasExactDraws(Protocol):
    def exact_draws(self, data: Data) -> ExactDraws | None:
        """Independent draws and the evidence, where those are exact but the moments are not."""


@runtime_checkable
class HasMarginal(Protocol):
    def marginal(self, data: Data) -> Marginal | None:
        """The posterior with the variables integrated out that can then be drawn exactly."""


@runtime_checkable
class HasMarginalMode(Protocol):
    def marginal_mode(self, data: Data, priors: bool) -> Solution | None:
        """The mode, or the maximum likelihood, with the effects integrated out."""


@runtime_checkable
class HasEMSteps(Protocol):
    def em_steps(self, data: Data, priors: bool) -> EMSteps | None:
        """Steps towards the mode, or without `priors` towards the maximum likelihood."""


@runtime_checkable
class HasAssignments(Protocol):
    def assignments(self, data: Data) -> Assignments | None:
        """Gibbs steps on which component each row came from."""


@runtime_checkable
class HasParameterCount(Protocol):
    def parameter_count(self, layout: Layout) -> int | None:
        """The size of its density, for a point fit that may be too large to have one."""


@runtime_checkable
class HasConditional(Protocol):
    def conditional(self, data: Data, rng: np.random.Generator) -> Conditional | None:
        """The part that `laplace` should approximate, where the whole has no usable mode."""


@runtime_checkable
class HasSolver(Protocol):
    def solve(self, data: Data, rng: np.random.Generator) -> Solution | None:
        """Its own point estimate, for the `solve` method."""


@runtime_checkable
class HasPenalty(Protocol):
    def penalised_error(self, data: Data, posterior: Posterior) -> PenalisedError | None:
        """What its solver minimised, if that is a squared error with a convex penalty."""


@runtime_checkable
class HasMaximumLikelihood(Protocol):
    def maximum_likelihood(self, data: Data) -> Parameters | None:
        """The estimate that ignores the priors, as one draw."""


@runtime_checkable
class HasFlatVersion(Protocol):
    def without_priors(self, layout: Layout) -> Model | None:
        """The same model under flat priors, whose mode is the maximum likelihood."""


@runtime_checkable
class HasChecks(Protocol):
    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...] | None:
        """What the model knows about a result that its engine cannot."""


@runtime_checkable
class HasAlignment(Protocol):
    def aligned(self, data: Data, parameters: Parameters) -> Parameters | None:
        """Separate point fits, put in one order so that they can be averaged."""


@runtime_checkable
class HasArrangement(Protocol):
    def arranged(self, layout: Layout, posterior: Posterior) -> Posterior | None:
        """A finished fit, with its components in the order that a reader expects."""


@runtime_checkable
class HasForecaster(Protocol):
    def forecaster(self, data: Data, posterior: Posterior) -> Forecaster | None:
        """A faster way to average `predictive` over the posterior, for many blocks of rows."""


@runtime_checkable
class HasFunction(Protocol):
    def function_sums(
        self, data: Data, posterior: Posterior, rows: Rows, factors: Any, rng: np.random.Generator
    ) -> Array:
        """For a mean that the parameters do not fix: (S, sums) joint draws of `factors` @ f(rows).

        `factors` is a sparse (sums, rows) matrix, or None for f itself.
        """


@runtime_checkable
class HasLink(Protocol):
    def mean_link(self) -> Link | None:
        """That from the expected response to a linear function of the design and the extras."""

    def population_mean(
        self, data: Data, parameters: Parameters, rows: Rows, integrated: Sequence[int]
    ) -> Array:
        """`Predictive.expected`, averaged over all possible levels of some of the random terms."""


@runtime_checkable
class HasShortcuts(Protocol):
    def shortcuts(self, data: Data, posterior: Posterior) -> Mapping[str, Forecaster] | None:
        """Further ways to predict, by their names for `using=`."""


@runtime_checkable
class HasForecastSize(Protocol):
    def rows_per_forecast(self, draws: int) -> int | None:
        """How many rows to predict at once, if that is more than `rows_per_block`."""


@runtime_checkable
class HasBlockSize(Protocol):
    def rows_per_block(self, draws: int) -> int | None:
        """How many rows to predict at once, where a row takes more than one value a draw."""


@runtime_checkable
class HasLogLikelihood(Protocol):
    def log_likelihood(self, data: Data, parameters: Parameters) -> Array | None:
        """(S, N): each row's weighted log-likelihood, where that is not `predictive`'s."""


@runtime_checkable
class HasLeftOut(Protocol):
    def left_out(self, data: Data, parameters: Parameters, positions: Array) -> Predictive:
        """These training rows given all the others, where `predictive` has seen their responses."""


@runtime_checkable
class HasOwnEffects(Protocol):
    def without_own_effects(
        self, data: Data, parameters: Parameters, positions: Array, thorough: bool
    ) -> Predictive | None:
        """These training rows given the others, with the effects that they sway integrated out.

        A `thorough` attempt costs more, and is for the rows that a first one did not settle.
        """


@runtime_checkable
class HasNoise(Protocol):
    def average_noise(self, data: Data, parameters: Parameters) -> Array:
        """(S,): a faster way to the training rows' average `Predictive.residual_variance`."""


@runtime_checkable
class HasLikelihoodCost(Protocol):
    def log_likelihood_cost(self, data: Data) -> float | None:
        """The work in one draw's log-likelihood, counted in rows of a linear regression."""


@runtime_checkable
class HasReplicates(Protocol):
    def replicate(
        self, data: Data, parameters: Parameters, rng: np.random.Generator
    ) -> Array | None:
        """(S, N, ...): new training observations, where `predictive` would draw them otherwise."""


@runtime_checkable
class HasSimulatedData(Protocol):
    def simulated(self, data: Data, observed: Parameters) -> Data | None:
        """One draw of the observed variables as data, where they are more than `y`."""


@runtime_checkable
class HasBaseline(Protocol):
    def baseline_model(self, formula: str) -> Model | None:
        """A model of the same family with default priors, which this one should beat."""


@runtime_checkable
class HasDescription(Protocol):
    def description(self, data: Data) -> tuple[str, ...] | None:
        """Sentences that a reader of the printed fit needs."""


@runtime_checkable
class HasFindings(Protocol):
    def findings(self, data: Data, posterior: Posterior) -> tuple[str, ...] | None:
        """More such sentences, on what only the result can tell."""


@runtime_checkable
class HasNotes(Protocol):
    def notes(self, data: Data, posterior: Posterior) -> tuple[str, ...] | None:
        """Sentences on what the checks cannot see. A sound model has none."""


@runtime_checkable
class HasDependences(Protocol):
    def dependences(self, data: Data) -> tuple[Dependence, ...]:
        """Where the columns of a linear predictor leave coefficients to their priors."""


@runtime_checkable
class HasEnds(Protocol):
    def ends(self, data: Data) -> tuple[End, ...]:
        """Those of the response's range at which a row fits ever better as η runs off."""


@runtime_checkable
class HasExposures(Protocol):
    def exposures(self, rows: Rows) -> Array | None:
        """For each row, what its count is divided by to give a rate."""


@runtime_checkable
class HasRoughResiduals(Protocol):
    def rough_residuals(self, data: Data) -> Array:
        """(N,): what a quick fit leaves. The model need not be resolved."""
