"""What a model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.posterior import ClosedForm, ExactDraws, Posterior
from posterity.core.predictive import Forecast, Predictive
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks
from posterity.problems.conditional import Conditional
from posterity.problems.em import EMSteps

_CELLS_PER_BLOCK = 2**18


@dataclass(frozen=True, eq=False)
class Solution:
    """A point estimate, as one draw of each variable."""

    parameters: Parameters
    checks: tuple[Check, ...] = ()
    records: Mapping[str, Array] = field(default_factory=dict)


class Model(Spec, ABC):
    """What is believed. A frozen dataclass that holds no data and no results.

    The abstract methods are the whole definition. The others offer faster or further answers.
    All but `inputs` and `resolve` are called on the resolved model.
    """

    command: ClassVar[str]
    """Its name after `--model`."""
    title: ClassVar[str]
    default_method: ClassVar[str] = "auto"
    has_evidence: ClassVar[bool] = True
    """False where the posterior has copies that an engine's estimate would not count."""
    observes_inputs: ClassVar[bool] = False
    """Whether its likelihood covers the inputs too, rather than the response given them."""

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        """The least that a fit can do with. A model that needs less than rows can stream."""
        return "rows"

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """What it needs from a table."""

    @abstractmethod
    def resolve(self, data: Data) -> Self:
        """The same model with every default filled in. Refuses data that give no posterior."""

    @abstractmethod
    def priors(self, layout: Layout) -> Mapping[str, object]:
        """Each parameter's prior, or its value if that is known."""

    @abstractmethod
    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        """The free and deterministic variables of the PyMC model."""

    @abstractmethod
    def pymc(self, data: Data) -> Any:
        """The textbook `pm.Model`. Its observed variable is `y`, along the dim `row`."""

    @abstractmethod
    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> Predictive:
        """The distribution of the response at `rows`, under each draw."""

    def density(self, data: Data) -> Density:
        from posterity.densities.pymc.density import PyMCDensity

        return PyMCDensity(self.pymc(data))

    def closed_form(self, data: Data) -> ClosedForm | None:
        return None

    def exact_draws(self, data: Data) -> ExactDraws | None:
        """Independent draws and the evidence, where those are exact but the moments are not."""
        return None

    def em_steps(self, data: Data, priors: bool) -> EMSteps | None:
        """Towards the mode, or without `priors` towards the maximum likelihood."""
        return None

    def conditional(self, data: Data, rng: np.random.Generator) -> Conditional | None:
        """The part that `laplace` should approximate, where the whole has no usable mode."""
        return None

    def aligned(self, data: Data, parameters: Parameters) -> Parameters:
        """Separate point fits, put in one order so that they can be averaged."""
        return parameters

    def arranged(self, layout: Layout, posterior: Posterior) -> Posterior:
        """A finished fit in the order that its reader expects."""
        return posterior

    def forecaster(self, data: Data, posterior: Posterior) -> Callable[[Rows], Forecast]:
        """From new rows to the prediction averaged over the posterior."""
        if posterior.closed_form is not None:
            return posterior.closed_form.forecast
        return lambda rows: self.predictive(data, posterior.draws, rows)

    def shortcuts(self, data: Data, posterior: Posterior) -> dict[str, Callable[[Rows], Forecast]]:
        """Further ways to predict, by their names for `using=`."""
        return {}

    def log_likelihood(self, data: Data, parameters: Parameters) -> Array:
        """(S, N): each training row's share of the likelihood, with all of its weight."""
        parts = [
            self.predictive(data, parameters, data.rows.take(at)).log_likelihood(data.y[at])
            for at in self._row_blocks(data, parameters)
        ]
        each = np.concatenate(parts, axis=1)
        return each if data.weights is None else each * data.weights

    def replicate(self, data: Data, parameters: Parameters, rng: np.random.Generator) -> Array:
        """(S, N, ...): a new training set of observations under each draw."""
        tasks = self._row_blocks(data, parameters)
        return np.concatenate(
            [self.predictive(data, parameters, data.rows.take(at)).draw(rng) for at in tasks], 1
        )

    def simulated(self, data: Data, observed: Parameters) -> Data:
        """The data that one draw of the PyMC model's observed variables stands for."""
        drawn = np.asarray(observed["y"], dtype=float)
        if data.layout.response is None:
            return Data.of(
                data.layout, replace(data.rows, x=drawn.reshape(data.x.shape), weights=None)
            )
        return Data.of(data.layout, replace(data.rows, y=drawn, weights=None))

    def log_likelihood_cost(self, data: Data) -> float:
        """Of one draw, in rows of a simple model."""
        return data.count

    def rows_per_block(self, draws: int) -> int:
        """How many rows to predict at once, so that memory never holds all rows × draws."""
        return max(_CELLS_PER_BLOCK // draws, 16)

    def _row_blocks(self, data: Data, parameters: Parameters) -> list[slice]:
        return blocks(
            len(data.x), self.rows_per_block(max(map(len, parameters.values()), default=1))
        )

    def without_priors(self, layout: Layout) -> "Model | None":
        """The same model under flat priors, whose mode is the maximum likelihood."""
        return None

    def baseline(self, formula: str) -> "Model | None":
        """A model of the same family with default priors, which this one should beat."""
        return None

    def solve(self, data: Data, rng: np.random.Generator) -> Solution | None:
        """Its own point estimate, for the `solve` method."""
        return None

    def maximum_likelihood(self, data: Data) -> Parameters | None:
        """The estimate that ignores the priors, as one draw."""
        return None

    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...]:
        """What the model knows about a result that its engine cannot."""
        return ()

    def description(self, data: Data) -> tuple[str, ...]:
        """Sentences that a reader of the printed fit needs."""
        return ()

    def findings(self, posterior: Posterior) -> tuple[str, ...]:
        """Like `description`, for what only the result can tell."""
        return ()


class PointModel(Model):
    """A model with no useful density. It solves and predicts, and has no posterior."""

    default_method = "solve"

    @abstractmethod
    def solve(self, data: Data, rng: np.random.Generator) -> Solution: ...

    def resolve(self, data: Data) -> Self:
        return self

    def priors(self, layout: Layout) -> Mapping[str, object]:
        return {}

    def pymc(self, data: Data) -> None:
        return None

    def density(self, data: Data) -> Density:
        raise InputError(
            f"{type(self).__name__} is a point model: it has no posterior, so the Bayesian "
            "methods and verify do not apply. Fit it with method 'auto'."
        )
