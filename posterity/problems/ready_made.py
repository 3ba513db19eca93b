"""One of posterity's models with its data, as a problem."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.model import Model, Solution
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.predictive import Forecaster, Predictive
from posterity.core.rows import Rows
from posterity.core.spec import encode
from posterity.core.variables import Variable, reported_draws, reported_rows
from posterity.core.weights import is_survey, repeated
from posterity.densities.density import Density
from posterity.densities.pymc.context import outside_any_model
from posterity.notes.dependence import Dependence
from posterity.numerics.arrays import Array, Parameters
from posterity.problems import sampling_weights
from posterity.problems.assignments import Assignments
from posterity.problems.conditional import Conditional
from posterity.problems.em import EMSteps
from posterity.problems.marginal import Marginal
from posterity.problems.problem import Definition, Problem
from posterity.problems.protocols import (
    Bayesian,
    HasAlignment,
    HasArrangement,
    HasAssignments,
    HasChecks,
    HasClosedForm,
    HasConditional,
    HasDensity,
    HasDependences,
    HasDescription,
    HasEMSteps,
    HasExactDraws,
    HasFindings,
    HasFlatVersion,
    HasForecaster,
    HasForecastSize,
    HasImpossibleRows,
    HasMarginal,
    HasMarginalMode,
    HasMaximumLikelihood,
    HasNotes,
    HasShortcuts,
    HasSimulatedData,
    HasSolver,
)
from posterity.problems.row_observations import RowObservations

_PROBED_ROWS = 3


class ModelProblem(Problem):
    """It asks the resolved model for each of its protocols, and supplies what the model lacks."""

    model: Model

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data, self.row_count = model, data, data.count
        self.is_bayesian = isinstance(model, Bayesian)
        self.has_evidence = model.has_evidence and not is_survey(data)

    def __reduce__(self) -> tuple[type[Self], tuple[Model, Data]]:
        """scikit-learn copies fits. What is cached holds closures and addresses, and is rebuilt."""
        return type(self), (self.model, self.data)

    @classmethod
    def of(cls, problem: Problem, refusal: str) -> Self:
        """For work that needs a design's rows. A user's own model is refused with these words."""
        if not isinstance(problem, cls):
            raise InputError(refusal)
        return problem

    @cached_property
    def pymc_model(self) -> Any:
        if not isinstance(self.model, Bayesian):
            return None
        with outside_any_model():
            model = self.model.pymc(self.data)
        for variable in model.free_RVs:  # their constants are trusted if the user fits it
            variable.tag.ready_made = True
        return model

    @cached_property
    def density(self) -> Density:
        if not isinstance(model := self.model, Bayesian):
            raise InputError(
                f"{type(model).__name__} is a point model: it has no posterior, so the Bayesian "
                "methods and verify do not apply. Fit it with method 'auto'."
            )
        with outside_any_model():
            if isinstance(model, HasDensity) and (own := model.density(self.data)) is not None:
                return own
            from posterity.densities.pymc.density import PyMCDensity

            return PyMCDensity(model.pymc(self.data))

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return self.model.variables(self.data.layout)

    @property
    def observations(self) -> RowObservations:
        return RowObservations(self.model, self.data)

    # What engines ask

    @cached_property
    def closed_form(self) -> ClosedForm | None:
        return self.model.closed_form(self.data) if isinstance(self.model, HasClosedForm) else None

    @cached_property
    def exact_draws(self) -> ExactDraws | None:
        return self.model.exact_draws(self.data) if isinstance(self.model, HasExactDraws) else None

    @cached_property
    def marginal(self) -> Marginal | None:
        return self.model.marginal(self.data) if isinstance(self.model, HasMarginal) else None

    @cached_property
    def marginalised(self) -> Problem:
        if self.marginal is None:
            return self
        part = ModelProblem(self.model, self.data)
        part.density, part.variables = self.marginal.density, self.marginal.variables
        part.marginal = None
        return part

    @cached_property
    def assignments(self) -> Assignments | None:
        return self.model.assignments(self.data) if isinstance(self.model, HasAssignments) else None

    def marginal_mode(self, priors: bool) -> Solution | None:
        model = self.model
        return (
            model.marginal_mode(self.data, priors) if isinstance(model, HasMarginalMode) else None
        )

    def em_steps(self, priors: bool) -> EMSteps | None:
        model = self.model
        return model.em_steps(self.data, priors) if isinstance(model, HasEMSteps) else None

    def conditional(self, rng: np.random.Generator) -> Conditional | None:
        model = self.model
        return model.conditional(self.data, rng) if isinstance(model, HasConditional) else None

    def solve(self, rng: np.random.Generator) -> Solution | None:
        return self.model.solve(self.data, rng) if isinstance(self.model, HasSolver) else None

    def maximum_likelihood(self) -> Parameters | None:
        if isinstance(self.model, HasMaximumLikelihood):
            return self.model.maximum_likelihood(self.data)
        return None

    def without_priors(self) -> Problem | None:
        model, data = self.model, self.data
        flat = model.without_priors(data.layout) if isinstance(model, HasFlatVersion) else None
        return None if flat is None else ModelProblem(flat.resolve(data), data)

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        model = self.model
        return (isinstance(model, HasChecks) and model.checks(self.data, posterior)) or ()

    def finished(self, posterior: Posterior) -> Posterior:
        if posterior.kind == "point" or not is_survey(self.data):
            return posterior
        return sampling_weights.rescaled(self.model, self.data, self.density, posterior)

    def of_density(self, posterior: Posterior) -> Posterior:
        if posterior.kind == "point" or not is_survey(self.data):
            return posterior
        form = self.closed_form if posterior.method == "exact" else None
        return replace(sampling_weights.unscaled(self.density, posterior), closed_form=form)

    def aligned(self, points: Parameters) -> Parameters:
        model = self.model
        return (isinstance(model, HasAlignment) and model.aligned(self.data, points)) or points

    # Prediction

    def predictive(self, draws: Parameters, rows: Rows) -> Predictive:
        return self.model.predictive(self.data, draws, rows)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        model = self.model
        if isinstance(model, HasForecaster) and (own := model.forecaster(self.data, posterior)):
            return own
        if posterior.closed_form is not None:
            return posterior.closed_form.forecast
        return partial(self.predictive, posterior.draws)

    def rows_per_forecast(self, draws: int) -> int:
        model = self.model
        own = model.rows_per_forecast(draws) if isinstance(model, HasForecastSize) else None
        return own or self.observations.rows_per_block(draws)

    def shortcuts(self, posterior: Posterior) -> Mapping[str, Forecaster]:
        model = self.model
        return (isinstance(model, HasShortcuts) and model.shortcuts(self.data, posterior)) or {}

    # What is shown to a reader

    @property
    def heading(self) -> str:
        return f"{self.model.title}: {self.definition().formula}"

    @property
    def priors(self) -> Mapping[str, object]:
        return self.model.priors(self.data.layout) if isinstance(self.model, Bayesian) else {}

    def definition(self) -> Definition:
        inputs = self.model.inputs
        return Definition(inputs.formula or ", ".join(inputs.columns))

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        of_model = model.description(self.data) if isinstance(model, HasDescription) else None
        of_result = model.findings(self.data, posterior) if isinstance(model, HasFindings) else None
        return *(of_model or ()), *(of_result or ())

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        return (isinstance(model, HasNotes) and model.notes(self.data, posterior)) or ()

    @cached_property
    def dependences(self) -> tuple[Dependence, ...]:
        return self.model.dependences(self.data) if isinstance(self.model, HasDependences) else ()

    def arranged(self, posterior: Posterior) -> Posterior:
        if isinstance(self.model, HasArrangement):
            return self.model.arranged(self.data.layout, posterior) or posterior
        return posterior

    def slope_units(self) -> dict[str, float]:
        units, layout = {}, self.data.layout
        for variable in self.variables:
            if variable.reported and tuple(variable.dims.get("term", [None])) == layout.columns:
                sds, axis = self.data.statistics.sd, list(variable.dims).index("term")
                for row, cell in zip(variable.rows, np.ndindex(variable.shape), strict=True):
                    if cell[axis] != layout.intercept:
                        units[row] = float(sds[cell[axis]])
        return units

    # What simulation and verification ask

    def unweighted(self, values_per_row: int, purpose: str, cure: str) -> Problem:
        if self.data.weights is None:
            return self
        return ModelProblem(self.model, repeated(self.data, values_per_row, purpose, cure))

    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], Problem]:
        return lambda observed: ModelProblem(self.model, self._simulated(observed))

    @property
    def is_possible(self) -> bool:
        model, data = self.model, self.data
        if not isinstance(model, HasImpossibleRows):
            return True
        marks = (marked for marked, _ in model.impossible(data.layout, data.rows))
        return bool(np.isfinite(data.y).all()) and not any(marked.any() for marked in marks)

    def _simulated(self, observed: Parameters) -> Data:
        model, data = self.model, self.data
        if isinstance(model, HasSimulatedData) and (own := model.simulated(data, observed)):
            return own
        drawn, rows = np.asarray(observed["y"], dtype=float), replace(data.rows, weights=None)
        if data.layout.response is None:
            return Data.of(data.layout, replace(rows, x=drawn.reshape(data.x.shape)))
        return Data.of(data.layout, replace(rows, y=drawn))

    def identified(self, draws: Parameters) -> dict[str, Array]:
        """Components have no fixed order or rotation, so densities of rows stand in for them.

        The log-likelihood exposes an engine that ignores the data, which parameters cannot.
        """
        fixed = [variable for variable in self.variables if "component" not in variable.dims]
        columns = dict(zip(reported_rows(fixed), reported_draws(fixed, draws).T, strict=True))
        each = self.observations.log_likelihood(draws)
        columns["log-likelihood"] = each.sum(axis=1)
        if len(fixed) < len(self.variables):
            probed = enumerate(each.T[:_PROBED_ROWS], 1)
            columns |= {f"log density of row {row}": values for row, values in probed}
        return columns

    @property
    def why_unverifiable(self) -> str | None:
        if self.data.has_rows:
            return None
        return (
            "Verifying needs the training rows, and the fit was streamed or saved without them. "
            "Give them again: po.load(path, data=table)."
        )

    def is_same_as(self, other: Problem) -> bool:
        if not isinstance(other, ModelProblem):
            return False
        first, second = self.data.statistics, other.data.statistics
        return (
            encode(self.model) == encode(other.model)
            and self.data.layout == other.data.layout
            and first.count == second.count
            and np.allclose([first.mean, first.sd], [second.mean, second.sd])
        )
