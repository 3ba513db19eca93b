"""What a ready-made model is, and what it offers once it is bound to its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.rows import Rows
from posterity.core.spec import Spec, encode
from posterity.core.variables import reported_draws, reported_rows
from posterity.core.weights import is_survey, repeated
from posterity.densities.pymc.context import outside_any_model
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.description import Definition
from posterity.problems.offers import offers
from posterity.problems.prediction import Prediction
from posterity.problems.problem import Problem

if TYPE_CHECKING:
    from posterity.densities.density import Density
    from posterity.problems.row_observations import RowObservations

_PROBED_ROWS = 3


class Model(Spec, ABC):
    """What is believed. A frozen dataclass that holds no data and no results."""

    command: ClassVar[str]
    """Its name after `--model`."""
    title: ClassVar[str]
    default_method: ClassVar[str] = "auto"
    is_bayesian: ClassVar[bool] = True
    bound_class: ClassVar[type["BoundModel"]]
    """The subclass that names this model in its `of=`."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__(tag)
        for name in vars(cls).keys() & set(dir(BoundModel)) - set(dir(Model)):
            raise TypeError(f"{cls.__name__}.{name} belongs in the model's subclass of BoundModel.")

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        """The least that a fit can do with. A model that needs less than rows can stream."""
        return "rows"

    @property
    def memorises_rows(self) -> bool:
        """Whether its estimates are training rows, so that no file can leave those out."""
        return False

    @property
    @abstractmethod
    def inputs(self) -> Inputs:
        """What it needs from a table."""

    def impossible(self, rows: Rows) -> Iterable[tuple[Array, str]]:
        """Marks on the rows that no parameters could give, each with the cause and the cure."""
        return ()

    def baseline_model(self, formula: str) -> "Model | None":
        """A model of the same family with default priors, which this one should beat."""
        return None

    @abstractmethod
    def resolve(self, data: Data) -> Self:
        """The same model with every default filled in. Refuses data that give no posterior."""

    def bind(self, data: Data) -> "BoundModel":
        """The resolved model with its data. It computes nothing until it is asked."""
        return self.bound_class(self, data)


class BoundModel(Problem, Prediction):
    """A model with its data: a `Problem` to infer, with a `Prediction` and a `Description`.

    A subclass gives `variables` and `predictive`, then `pymc` and `priors`, or for a point model
    `solve`. It overrides any other default that it can improve on.
    """

    def __init_subclass__(cls, of: type[Model] | None = None) -> None:
        # A misspelt method would override nothing, and so switch a feature off in silence.
        known = [*dir(BoundModel), *offers(cls)]
        for name in vars(cls):
            if name not in known and not name.startswith("_"):
                raise TypeError(
                    f"{cls.__name__}.{name} overrides nothing.{suggestion(name, known)} Start a "
                    "helper's name with _, or mark a method of the fit as @offered."
                )
        if of is not None:
            of.bound_class = cls

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data, self.layout, self.row_count = model, data, data.layout, data.count
        self.is_bayesian, self.default_method = model.is_bayesian, model.default_method
        self.has_evidence &= not is_survey(data)

    def __reduce__(self) -> tuple[Callable[[Data], "BoundModel"], tuple[Data]]:
        """scikit-learn copies fits. What is cached holds closures and addresses, and is rebuilt."""
        return self.model.bind, (self.data,)

    @classmethod
    def of(cls, problem: Problem, refusal: str) -> Self:
        """For work that needs a design's rows. A user's own model is refused with these words."""
        if not isinstance(problem, cls):
            raise InputError(refusal)
        return problem

    # Inference

    def pymc(self) -> Any:
        """A new copy of the textbook `pm.Model`. It observes `y`, along the dim `row`."""
        raise InputError(
            f"{type(self.model).__name__} is a point model: it has no posterior, so the Bayesian "
            "methods and verify do not apply. Fit it with method 'auto'."
        )

    @property
    def _definition(self) -> Callable[[], Any]:
        """`pymc` for a density to hold, without a reference cycle that would keep the rows."""
        return self.model.bind(self.data).pymc

    def new_density(self) -> "Density":
        """PyMC's log density. Override it with a faster way to the same numbers."""
        model = self.pymc()
        from posterity.densities.pymc.density import PyMCDensity

        return PyMCDensity(model)

    @cached_property
    def density(self) -> "Density":
        with outside_any_model():
            return self.new_density()

    @cached_property
    def pymc_model(self) -> Any:
        if not self.is_bayesian:
            return None
        with outside_any_model():
            model = self.pymc()
        for variable in model.free_RVs:  # their constants are trusted if the user fits it
            variable.tag.ready_made = True
        return model

    @property
    def parameter_count(self) -> int:
        """For the BIC. Override it where a point fit may be too large to have a density."""
        return self.density.size

    @property
    def observations(self) -> "RowObservations":
        from posterity.problems.row_observations import RowObservations

        return RowObservations(self)

    @property
    def marginalised(self) -> Problem:
        return self._marginal_part if self.marginal else self

    @cached_property
    def _marginal_part(self) -> Problem:
        assert self.marginal is not None
        part = self.model.bind(self.data)
        own = {"density": self.marginal.density, "variables": self.marginal.variables}
        vars(part).update(vars(self), **own, marginal=None)
        return part

    def finished(self, posterior: Posterior) -> Posterior:
        if posterior.kind == "point" or not is_survey(self.data):
            return posterior
        from posterity.problems import sampling_weights

        rowless = self.model.bind(Data(self.layout, 0))
        return sampling_weights.rescaled(rowless, self.data, self.density, posterior)

    def of_density(self, posterior: Posterior) -> Posterior:
        if posterior.kind == "point" or not is_survey(self.data):
            return posterior
        from posterity.problems import sampling_weights

        form = self.closed_form if posterior.method == "exact" else None
        return replace(sampling_weights.unscaled(self.density, posterior), closed_form=form)

    def aligned(self, points: Parameters) -> Parameters:
        """Separate point fits, with their components in one order so that they can be averaged."""
        return points

    # Description

    @property
    def heading(self) -> str:
        return f"{self.model.title}: {self.definition().formula}"

    def definition(self) -> Definition:
        inputs = self.model.inputs
        return Definition(inputs.formula or ", ".join(inputs.columns))

    def slope_units(self) -> dict[str, float]:
        units, layout = {}, self.data.layout
        for variable in self.variables:
            if variable.reported and tuple(variable.dims.get("term", [None])) == layout.columns:
                sds, axis = self.data.statistics.sd, list(variable.dims).index("term")
                for row, cell in zip(variable.rows, np.ndindex(variable.shape), strict=True):
                    if cell[axis] != layout.intercept:
                        units[row] = float(sds[cell[axis]])
        return units

    # Simulation and verification

    def unweighted(self, values_per_row: int, purpose: str, cure: str) -> Problem:
        if self.data.weights is None:
            return self
        return self.model.bind(repeated(self.data, values_per_row, purpose, cure))

    def simulated(self, observed: Parameters) -> Data:
        """One draw of the PyMC model's observed variables, as data."""
        drawn, rows = np.asarray(observed["y"], dtype=float), replace(self.data.rows, weights=None)
        if self.layout.response is None:
            return Data.of(self.layout, replace(rows, x=drawn.reshape(rows.x.shape)))
        return Data.of(self.layout, replace(rows, y=drawn))

    def simulated_copies(self, examples: Parameters) -> Callable[[Parameters], Problem]:
        return lambda observed: self.model.bind(self.simulated(observed))

    @property
    def is_possible(self) -> bool:
        marks = (marked for marked, _ in self.model.impossible(self.data.rows))
        return bool(np.isfinite(self.data.y).all()) and not any(marked.any() for marked in marks)

    def identified(self, draws: Parameters) -> dict[str, Array]:
        """Components have no fixed order or rotation, so rows' log densities replace them.

        The log-likelihood exposes an engine that ignores the data, which parameters cannot.
        """
        fixed = [variable for variable in self.variables if "component" not in variable.dims]
        columns = dict(zip(reported_rows(fixed), reported_draws(fixed, draws).T, strict=True))
        each = self.log_likelihood(draws)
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
        if not isinstance(other, BoundModel):
            return False
        first, second = self.data.statistics, other.data.statistics
        return (
            encode(self.model) == encode(other.model)
            and self.data.layout == other.data.layout
            and first.count == second.count
            and np.allclose([first.mean, first.sd], [second.mean, second.sd])
        )


class PointModel(Model):
    """A model with no useful density. It solves and predicts, and has no posterior."""

    default_method = "solve"
    is_bayesian = False
