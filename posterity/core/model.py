"""What a model is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from posterity.core.arrays import Array, Parameters
from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.density import Density
from posterity.core.layout import Inputs, Layout
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Forecast, Predictive
from posterity.core.spec import Spec
from posterity.core.variables import Variable


class Model(Spec, ABC):
    """What is believed. A frozen dataclass that holds no data and no results.

    The abstract methods are the whole definition. The others offer faster or further answers.
    All but `inputs` and `resolve` are called on the resolved model.
    """

    command: ClassVar[str]
    """Its name after `--model`."""
    title: ClassVar[str]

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
    def predictive(self, data: Data, parameters: Parameters, x: Array) -> Predictive:
        """The distribution of the response at the rows of `x`, under each draw."""

    def density(self, data: Data) -> Density:
        from posterity.core.pymc_density import PyMCDensity

        return PyMCDensity(self.pymc(data))

    def closed_form(self, data: Data) -> ClosedForm | None:
        return None

    def forecaster(self, data: Data, posterior: Posterior) -> Callable[[Array], Forecast]:
        """From rows of a design matrix to the prediction averaged over the posterior."""
        if posterior.closed_form is not None:
            return posterior.closed_form.forecast
        return lambda x: self.predictive(data, posterior.draws, x)

    def maximum_likelihood(self, data: Data) -> Parameters | None:
        """The estimate that ignores the priors, as one draw."""
        return None

    def checks(self, data: Data, posterior: Posterior) -> tuple[Check, ...]:
        """What the model knows about a result that its engine cannot."""
        return ()

    def notes(self, data: Data) -> tuple[str, ...]:
        """Sentences that a reader of the printed fit needs."""
        return ()
