"""What a response family is: the distribution of y, given the linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Protocol, Self, runtime_checkable

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.variables import Variable
from posterity.core.weights import weights_of
from posterity.densities.space import Block
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.noise import positive_variable
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.statistics import Statistics
from posterity.priors import Beta, Flat
from posterity.priors.base import ScalarPrior, Support, positive_setting, probability_setting

type LogLikelihood = Callable[[Array, Array, Array, Array, Array], float]

FAMILIES: dict[str, type["Family"]] = {}
"""By name. A class joins by having one."""


@dataclass(frozen=True, eq=False)
class Start:
    """A guess at the coefficients, and a root of their covariance."""

    coef: Array
    root: Array
    parameters: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """A value and a width for the family's parameters, where their priors would guess badly."""


class Family(Spec, ABC):
    """A frozen dataclass. The four abstract methods define it, and the rest have defaults."""

    name: ClassVar[str]
    title: ClassVar[str]
    response: ClassVar[Literal["number", "label"]] = "number"
    supports: ClassVar[Mapping[str, Support]] = {}
    """The fields that are parameters. Each takes a prior, a number, or None for the default."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        super().__init_subclass__(tag=tag)
        if "name" in vars(cls):
            if FAMILIES.setdefault(cls.name, cls).__qualname__ != cls.__qualname__:
                raise TypeError(f"The family name {cls.name!r} is taken. Choose another.")
            FAMILIES[cls.name] = cls

    def __post_init__(self) -> None:
        for name, support in self.supports.items():
            checked = positive_setting if support is Support.POSITIVE else probability_setting
            self._store(**{name: checked(name, getattr(self, name))})

    @abstractmethod
    def working_response(self, y: Array) -> tuple[Array, Array]:
        """What each y alone suggests for η, and its rough precision in units of η's scale."""

    @abstractmethod
    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The PyMC distribution's class, and its arguments."""

    @abstractmethod
    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        """`eta` is (draws, rows), and each parameter (draws, 1), or (1, 1) if it is known."""

    @staticmethod
    @abstractmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        """Σ weight·log p(y | η) over a few rows, in the plain loops that numba compiles.

        It overwrites `eta` with the derivatives by each η, and adds those by the parameters to
        `gradient`. `parameters` are in the order of `supports`.
        """

    def resolve(self, data: Data) -> Self:
        """Refuse an impossible response, and give each parameter that is None a prior."""
        return self

    def compiled(self, rows: Rows) -> LogLikelihood:
        """`log_likelihood`, or a quicker function for these settings and rows."""
        return type(self).log_likelihood

    def constant(self, rows: Rows) -> float:
        """The terms that the log-likelihood leaves out, since they depend on y alone."""
        return 0.0

    def description(self, layout: Layout) -> tuple[str, ...]:
        """What the coefficients mean, for the printed fit."""
        return ()

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        return "rows"

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        """Where η is expected, less any offset, and its scale. The default priors follow.

        The scale is 1, unless the working response is y itself, and so has y's unit.
        """
        guesses = self.working_response(data.y)[0]
        found = Statistics.of(guesses - data.rows.offset, weights=data.weights)
        location, scale = location_and_scale(found)
        return location, scale if np.array_equal(guesses, data.y) else 1.0

    def _working_rows(self, data: Data) -> tuple[Array, Array]:
        """The working response less its offset, and its precision in η's own unit."""
        guesses, precisions = self.working_response(data.y)
        return guesses - data.rows.offset, precisions / self.location_and_scale(data)[1] ** 2

    def working_sd(self, data: Data) -> float:
        """Roughly how far one row leaves its η uncertain."""
        return float(self._working_rows(data)[1].mean() ** -0.5)

    def residual_variance(self, data: Data, draws: Parameters) -> Array | float | None:
        """On the scale of η, beside which each group's share is given. It may not need the rows."""
        return None

    def refuse_improper(self, data: Data, coefficients: Coefficients) -> None:
        """Refuse data whose likelihood never falls along some direction that has a flat prior."""

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        """Least squares on the working response. A heavy-tailed prior may have a mode too."""
        guesses, precisions = self._working_rows(data)
        roots, gaussian = np.sqrt(precisions * weights_of(data)), prior.as_gaussian()
        coef, root = gaussian_update(data.x * roots[:, None], guesses * roots, gaussian)
        others = [] if prior.is_gaussian else [np.where(prior.flat, coef, gaussian.centre)]
        return [Start(point, root) for point in (coef, *others)]

    # What follows is derived from `supports`.

    @property
    def settings(self) -> dict[str, ScalarPrior | float]:
        """The resolved family's prior or known value for each parameter."""
        if unset := [name for name in self.supports if getattr(self, name) is None]:
            raise InputError(f"The {self.name} family needs a prior or a number for {unset[0]}.")
        return {name: getattr(self, name) for name in self.supports}

    @property
    def priors(self) -> dict[str, ScalarPrior]:
        """Of the parameters that are inferred."""
        return {n: each for n, each in self.settings.items() if isinstance(each, ScalarPrior)}

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(Block(n, [each], support=self.supports[n]) for n, each in self.priors.items())

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(map(Variable, self.priors))

    def derive(self, free: Parameters) -> Parameters:
        """Any of `variables` that are functions of the parameters."""
        return {}

    def pymc_parameters(self) -> dict[str, Any]:
        """Variables of the enclosing model, and the known values."""
        known = {n: np.float64(v) for n, v in self.settings.items() if isinstance(v, float)}
        return known | {name: positive_variable(name, each) for name, each in self.priors.items()}

    def values(self, draws: Parameters) -> Parameters:
        """Each parameter as a column, for `predictive`."""
        return {
            name: np.reshape(setting if isinstance(setting, float) else draws[name], (-1, 1))
            for name, setting in self.settings.items()
        }

    def without_priors(self) -> Self:
        flat = {Support.POSITIVE: Flat(), Support.UNIT: Beta(1, 1)}
        return replace(self, **{name: flat[self.supports[name]] for name in self.priors})

    def with_defaults(self) -> Self:
        """The same family, with a default prior for each parameter."""
        return replace(self, **dict.fromkeys(self.supports))


@runtime_checkable
class InNumPy(Protocol):
    """A family that can search and weigh without the compiler, when it infers no parameter."""

    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        """For each row: the log-likelihood, its slope in η, and minus its second derivative."""

    def totals(self, eta: Array, rows: Rows) -> Array:
        """The weighted log-likelihood for each column of `eta`, which it may overwrite.

        A total that overflows is computed again by `derivatives`.
        """

    @property
    def in_numpy(self) -> bool:
        """Whether the two methods hold under these settings."""


@runtime_checkable
class HasShortcut(Protocol):
    def shortcut(self, data: Data) -> Callable[[Array], Array]:
        """For `Likelihood.shortcut`, where the family is `InNumPy`."""
