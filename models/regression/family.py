"""What a response family is: the distribution of y, given the linear predictor η."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.weights import least_squares_weights
from posterity.distributions.survival import Times
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.regression.family_names import unknown_family
from posterity.models.regression.family_parameters import FamilyParameters
from posterity.models.regression.predictor import Predictor
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import Link, marginal_eta, normal_average
from posterity.numerics.statistics import Statistics
from posterity.numerics.structs import struct
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.from_preliz import convert_settings
from posterity.priors.settings import positive_setting, probability_setting

if TYPE_CHECKING:
    from posterity.models.regression.by_class import ByClass

type LogLikelihood = Callable[[Array, Array, Array, Array, Array], float]
type Setting = ScalarPrior | float | Predictor | str | None
"""A parameter is inferred, known, or given by a formula. None is the default."""

FAMILIES: dict[str, type["Family"]] = {}
"""The families that are loaded, by name. A class joins by having one."""
_FOLDER = "posterity.models.regression.families"
_PREFIXES = {"zero-inflated-": "zero_inflation", "hurdle-": "hurdle", "truncated-": "truncated"}
"""Before a family's name, each switches on a setting."""


def every_family(wanted: str = "") -> dict[str, type["Family"]]:
    """Load the families' files, or only the one that has the `wanted` name."""
    files = [each.name for each in iter_modules(import_module(_FOLDER).__path__) if not each.ispkg]
    for file in [own] if (own := wanted.replace("-", "_")) in files else files:
        import_module(f"{_FOLDER}.{file}")
    return dict(sorted(FAMILIES.items()))


def every_name() -> list[str]:
    kinds = every_family().items()
    each = ((prefix + name, kind, key) for prefix, key in _PREFIXES.items() for name, kind in kinds)
    return [*dict(kinds), *(name for name, kind, key in each if hasattr(kind, key))]


def named(name: object) -> tuple[type["Family"], Mapping[str, Any]]:
    """The class, and any settings that the name implies."""
    prefix = next(filter(str(name).startswith, _PREFIXES), "")
    plain = str(name).removeprefix(prefix)
    kind = FAMILIES.get(plain) or every_family(plain).get(plain)
    if kind is None or (prefix and not hasattr(kind, _PREFIXES[prefix])):
        raise unknown_family(name, every_name())
    return kind, {_PREFIXES[prefix]: True} if prefix else {}


@struct
class Start:
    """A guess at the coefficients, and a root of their covariance."""

    coef: Array
    root: Array
    parameters: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    """A value and a width for the family's parameters, where their priors would guess badly."""


class Family(Spec, ABC):
    """A frozen dataclass. The four abstract methods define it, and the rest have defaults."""

    name: ClassVar[str]
    title: ClassVar[str]
    meaning: ClassVar[str] = ""
    """What a coefficient raises, for the printed fit."""
    mean_link: ClassVar[Link | None] = None
    """The link whose inverse at η gives the mean, up to a factor and a constant."""
    times: ClassVar[Times | None] = None
    """Set it if y may be a time to an event. `predictive` then needs `log_tail`."""
    supports: ClassVar[Mapping[str, Support]] = {}
    """The fields that are parameters. Each is a `Setting`."""
    dispersions: ClassVar[tuple[str, ...]] = ("noise_sd",)
    """The parameters that would run off if the terms fitted the working response exactly."""
    precision_powers: ClassVar[Mapping[str, float]] = {}
    """A row's precision weight, raised to these powers, multiplies these parameters."""
    takes_logs: ClassVar[bool] = False
    """Whether the compiled functions get log y, and give its density."""
    takes_runs: ClassVar[bool] = False
    """Whether `log_likelihood` is quicker when equal responses lie together."""

    def __init_subclass__(cls, tag: str | None = None) -> None:
        if "name" in vars(cls) and not cls.__module__.startswith(_FOLDER):
            every_family()  # so that a user's family cannot take the name or tag of an unloaded one
        super().__init_subclass__(tag=tag)
        if "name" in vars(cls):
            if FAMILIES.setdefault(cls.name, cls).__qualname__ != cls.__qualname__:
                raise TypeError(f"The family name {cls.name!r} is taken. Choose another.")
            FAMILIES[cls.name] = cls

    def __post_init__(self) -> None:
        convert_settings(self)
        for name, support in self.supports.items():
            given = getattr(self, name)
            if support is Support.REAL:
                if given is not None and getattr(given, "support", None) is not support:
                    raise InputError(
                        f"{name} must be a prior over all numbers, such as priors.Normal(0, 5), "
                        f"not {given!r:.80}."
                    )
            elif isinstance(given, str) and "~" in given:
                self._store(**{name: Predictor(given)})
            elif not isinstance(given, Predictor):
                checked = positive_setting if support is Support.POSITIVE else probability_setting
                self._store(**{name: checked(name, given)})

    # The definition

    @abstractmethod
    def working_response(self, rows: Rows) -> tuple[Array, Array]:
        """What each y alone suggests for η, and its rough precision in units of η's scale."""

    @abstractmethod
    def pymc(self, pm: Any, eta: Any, parameters: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The PyMC distribution's class, and its arguments."""

    @abstractmethod
    def predictive(self, eta: Array, parameters: Parameters, layout: Layout) -> Predictive:
        """`eta` is (draws, rows), and each parameter broadcasts to that."""

    @staticmethod
    @abstractmethod
    def log_likelihood(
        eta: Array, y: Array, weights: Array, parameters: Array, gradient: Array
    ) -> float:
        """Σ weight·log p(y | η) over a few rows, in the plain loops that numba compiles.

        It overwrites `eta` with the derivatives by each η, and adds those by the parameters to
        `gradient`. `parameters` are those of `supports` that are set, then those `known`.
        """

    def by_class(self, layout: Layout) -> "ByClass | None":
        """Override it for several predictors, in which the log-likelihood must be concave.

        η and the working response then have a last axis. In `log_likelihood`, each predictor
        starts `TILE` places after the one before. No parameter may then differ by row.
        """
        return None

    # What it reads from a table

    @property
    def known(self) -> dict[str, float | str]:
        """Further parameters, which are never inferred: a number, a column or an expression."""
        return {}

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        return "rows"

    def inputs(self, usual: Inputs) -> Inputs:
        """Override it for a response of labels, or for columns that qualify the response."""
        return usual

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        """Marks on rows that no parameters could give, each with the cause and the cure."""
        return iter(())

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        """The same for the `known` columns, which rows to predict have too."""
        return iter(())

    def open_sides(self, rows: Rows) -> Array:
        """1 where a row's likelihood does not vanish as η rises, −1 as it falls, NaN for both."""
        return np.zeros(len(rows))

    # Default priors and starts

    @property
    def parameters(self) -> FamilyParameters:
        return FamilyParameters(self)

    def resolve(self, data: Data) -> Self:
        """Give each parameter that is None a prior."""
        return self

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        """Where η is expected, less any offset, and its scale. The default priors follow.

        The scale is 1, unless the working response is y itself, and so has y's unit.
        """
        guesses = self.working_response(data.rows)[0]
        found = Statistics.of(guesses - data.rows.offset, weights=data.weights)
        location, scale = location_and_scale(found)
        has_unit = self.mean_link == "identity" or np.array_equal(guesses, data.y)
        return location, scale if has_unit else 1.0

    def working_sd(self, data: Data) -> float:
        """Roughly how far one row leaves its η uncertain."""
        return float(np.average(working_rows(self, data)[1], weights=data.weights) ** -0.5)

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        """Least squares on the working response. A heavy-tailed prior may have a mode too."""
        guesses, precisions = working_rows(self, data)
        roots, gaussian = np.sqrt(precisions * least_squares_weights(data)), prior.as_gaussian()
        coef, root = gaussian_update(data.x * roots[:, None], guesses * roots, gaussian)
        others = [] if prior.is_gaussian else [np.where(prior.flat, coef, gaussian.centre)]
        return [Start(point, root) for point in (coef, *others)]

    # What a fit says

    def description(self, layout: Layout) -> tuple[str, ...]:
        return (f"Coefficients raise {self.meaning}.",) * bool(self.meaning)

    def notes(self, data: Data, eta: Callable[[Rows], Array]) -> tuple[str, ...]:
        """Where it does not suit the data. `eta` gives some draws of η at some rows."""
        return ()

    def residual_variance(self, data: Data, parameters: Parameters) -> Array | float | None:
        """On the scale of η, beside which each group's share is given. It may not need the rows."""
        return parameters["noise_sd"] ** 2 if "noise_sd" in parameters else None

    def marginal_mean(
        self, eta: Array, variance: Array, parameters: Parameters, layout: Layout
    ) -> Array:
        """The expected response, averaged over Gaussian noise of this variance in η."""

        def mean(eta: Array) -> Array:
            return self.predictive(eta, parameters, layout).expected

        if self.mean_link is None:
            return normal_average(mean, eta, variance)
        return mean(marginal_eta(self.mean_link, eta, variance))

    # Speed

    def compiled(self, rows: Rows) -> LogLikelihood:
        """`log_likelihood`, or a quicker function for these settings and rows."""
        return type(self).log_likelihood

    def tile_inputs(self, rows: Rows) -> tuple[Array, list[Array]] | None:
        """A table and further columns, if `log_likelihood` is a wrapper as in `row_by_row`."""
        return None

    def constant(self, rows: Rows) -> float:
        """The terms that the log-likelihood leaves out, since they depend on y alone."""
        return 0.0


def working_rows(family: Family, data: Data) -> tuple[Array, Array]:
    """The working response less its offset, and its precision in η's own unit."""
    guesses, precisions = family.working_response(data.rows)
    scale = family.location_and_scale(data)[1]
    return (guesses.T - data.rows.offset).T, precisions / scale**2


class InNumPy(ABC):
    """A log-likelihood y·η − b(η), which can be searched and weighed without the compiler."""

    @abstractmethod
    def derivatives(self, eta: Array, y: Array) -> tuple[Array, Array, Array]:
        """For each row: the log-likelihood, its slope in η, and minus its second derivative."""

    @abstractmethod
    def cumulants(self, eta: Array, rows: Rows) -> Array:
        """Σ weight·b(η) for each column of `eta`, which it may overwrite. It may overflow."""

    @property
    @abstractmethod
    def in_numpy(self) -> bool:
        """Whether the two methods hold under these settings."""


def column_name(setting: str, given: object) -> None:
    if not isinstance(given, str | None):
        raise InputError(
            f"{setting} must be a column or an expression, in quotes, not {given!r:.80}."
        )
