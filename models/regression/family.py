"""What a response family is: the distribution of y, given the linear predictor η."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, ClassVar, Literal, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.spec import Spec
from posterity.core.variables import Variable
from posterity.core.weights import least_squares_weights
from posterity.densities.space import Block
from posterity.distributions.censored import Censoring
from posterity.models.common.coefficients import Coefficients
from posterity.models.common.labels import is_separable
from posterity.models.common.least_squares import gaussian_update
from posterity.models.common.linear_posterior import location_and_scale
from posterity.models.common.noise import positive_variable
from posterity.models.regression.family_names import unknown_family
from posterity.models.regression.observed import Observed
from posterity.models.regression.predictor import Predictor
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.normal_averages import Link, marginal_eta, normal_average
from posterity.numerics.statistics import Statistics
from posterity.priors import Beta, Exponential, Flat
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.from_preliz import convert_settings
from posterity.priors.settings import positive_setting, probability_setting, stated_size

type LogLikelihood = Callable[[Array, Array, Array, Array, Array], float]
type LogTail = Callable[[float, float, float, Array, Array], float]
type Setting = ScalarPrior | float | Predictor | str | None
"""A parameter is inferred, known, or given by a formula. None is the default."""

FAMILIES: dict[str, type["Family"]] = {}
"""The families that are loaded, by name. A class joins by having one."""
_FOLDER = "posterity.models.regression.families"


def every_family(wanted: str = "") -> dict[str, type["Family"]]:
    """Load the families' files, or only the one that has the `wanted` name."""
    files = [each.name for each in iter_modules(import_module(_FOLDER).__path__) if not each.ispkg]
    for file in [own] if (own := wanted.replace("-", "_")) in files else files:
        import_module(f"{_FOLDER}.{file}")
    return dict(sorted(FAMILIES.items()))


def named(name: object) -> tuple[type["Family"], Mapping[str, Any]]:
    """The class, and any settings that the name implies."""
    if (text := str(name)) in FAMILIES or text in every_family(text):
        return FAMILIES[text], FAMILIES[text].names()[text]
    kinds = every_family().values()
    found = {key: (kind, own) for kind in kinds for key, own in kind.names().items()}
    if text not in found:
        raise unknown_family(name, found)
    return found[text]


@dataclass(frozen=True, eq=False)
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
        `gradient`. `parameters` are the `settings`, the `columns`, then the `options`.
        """

    @classmethod
    def names(cls) -> dict[str, Mapping[str, Any]]:
        """Each with the settings that it implies."""
        return {cls.name: {}}

    def inputs(self, usual: Inputs) -> Inputs:
        """What the model needs from a table under this family."""
        formulas = {name: each.formula for name, each in self.predictors.items()}
        return replace(usual, predictors=formulas, named=self.columns)

    @property
    def columns(self) -> dict[str, str]:
        """The parameters that are known for each row, with the columns that hold them."""
        return {}

    @property
    def options(self) -> tuple[float, ...]:
        """Any other numbers that the compiled functions need."""
        return ()

    def impossible(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        """Marks on rows that no parameters could give, each with the cause and the cure."""
        return iter(())

    def unusable(self, rows: Rows) -> Iterator[tuple[Array, str]]:
        """The same for its `columns`, which rows to predict have too."""
        return iter(())

    def resolve(self, data: Data) -> Self:
        """Give each parameter that is None a prior."""
        return self

    def spanning(self, data: Data, size: float) -> Self:
        """With the defaults that must span the response, whose sd on η's scale is `size`."""
        if self.has_noise and "noise_sd" not in (*self.settings, *self.columns):
            return replace(self, noise_sd=Exponential(self.typical_factor(data, "noise_sd") / size))
        return self

    def at_precision(self, parameters: Mapping[str, Any], precision: Any) -> dict[str, Any]:
        """The parameters of rows with such weights, or with none."""
        powers = {} if precision is None else self.precision_powers
        return {n: v * precision ** powers[n] if n in powers else v for n, v in parameters.items()}

    def typical_factor(self, data: Data, name: str) -> float:
        """What a typical row's precision weight multiplies a parameter by."""
        return float(data.typical_precision ** self.precision_powers.get(name, 0))

    @property
    def has_noise(self) -> bool:
        """Whether it adds noise to η, which then has the unit of the working response."""
        return "noise_sd" in self.supports

    def stated_noise(self, data: Data) -> float:
        """The sd that the settings give the noise, or 0 if the data may make it as small as any."""
        if "noise_sd" in self.columns:
            return float(np.average(data.rows.named["noise_sd"], weights=data.weights))
        return stated_size(self.settings.get("noise_sd")) * self.typical_factor(data, "noise_sd")

    @property
    def origin(self) -> tuple[float, ...]:
        """Any values of the columns from which its free parameters measure η."""
        return ()

    def compiled(self, rows: Rows) -> LogLikelihood:
        """`log_likelihood`, or a quicker function for these settings and rows."""
        return type(self).log_likelihood

    def constant(self, rows: Rows) -> float:
        """The terms that the log-likelihood leaves out, since they depend on y alone."""
        return 0.0

    def description(self, layout: Layout) -> tuple[str, ...]:
        """What the coefficients mean, for the printed fit."""
        return (f"Coefficients raise {self.meaning}.",) * bool(self.meaning)

    @property
    def needs(self) -> Literal["statistics", "passes", "rows"]:
        return "rows"

    def location_and_scale(self, data: Data) -> tuple[float, float]:
        """Where η is expected, less any offset, and its scale. The default priors follow.

        The scale is 1, unless the working response is y itself, and so has y's unit.
        """
        guesses = self.working_response(data.rows)[0]
        found = Statistics.of(guesses - data.rows.offset, weights=data.weights)
        location, scale = location_and_scale(found)
        return location, scale if np.array_equal(guesses, data.y) else 1.0

    def working_statistics(self, data: Data) -> Statistics:
        """Of the design columns, then the working response less its offset."""
        return data.fold(self._working_statistics, Statistics.merge)

    def _working_statistics(self, rows: Rows) -> Statistics:
        guesses = self.working_response(rows)[0] - rows.offset
        return Statistics.of(rows.x, guesses, weights=rows.weights)

    def _working_rows(self, data: Data) -> tuple[Array, Array]:
        """The working response less its offset, and its precision in η's own unit."""
        guesses, precisions = self.working_response(data.rows)
        return guesses - data.rows.offset, precisions / self.location_and_scale(data)[1] ** 2

    def working_sd(self, data: Data) -> float:
        """Roughly how far one row leaves its η uncertain."""
        return float(np.average(self._working_rows(data)[1], weights=data.weights) ** -0.5)

    def residual_variance(self, data: Data, parameters: Parameters) -> Array | float | None:
        """On the scale of η, beside which each group's share is given. It may not need the rows."""
        return None

    def open_sides(self, rows: Rows) -> Array:
        """1 where a row's likelihood does not vanish as η rises, −1 as it falls, NaN for both."""
        return np.zeros(len(rows))

    @property
    def has_ends(self) -> bool:
        """Whether any row can have an open side. Asking needs no rows."""
        return type(self).open_sides is not Family.open_sides

    def at_end(self, layout: Layout, side: int) -> str:
        """What is true of the response in rows that are all open on this side."""
        if layout.classes:
            return f"is always {layout.classes[0 if side < 0 else -1]!r}"
        return "is always 0" if side < 0 else "is always as high as it can be"

    def marginal_mean(
        self, eta: Array, variance: Array | None, parameters: Parameters, layout: Layout
    ) -> Array:
        """The expected response, averaged over any Gaussian noise of this variance in η."""

        def mean(eta: Array) -> Array:
            return self.predictive(eta, parameters, layout).expected

        if variance is None:
            return mean(eta)
        if self.mean_link is None:
            return normal_average(mean, eta, variance)
        return mean(marginal_eta(self.mean_link, eta, variance))

    def exposures(self, rows: Rows) -> Array | None:
        """Where offsets turn the response into a rate: what it is divided by."""
        return None

    def refuse_improper(self, data: Data, coefficients: Coefficients) -> None:
        """Refuse data whose likelihood never falls along some direction that has a flat prior."""
        if not data.has_rows or not (sides := self.open_sides(data.rows)).any():
            return
        free = data.x @ coefficients.flat_directions
        margins = np.vstack([free[sides >= 0], -free[sides <= 0]])
        if not len(margins) or is_separable(margins):
            raise InputError(
                f"{data.layout.response} is at the end of its range throughout some group of "
                "rows, as counts of 0 are. Under a flat prior a coefficient then runs off to "
                "infinity, and there is no posterior. Leave the priors out, or give proper ones."
            )

    def starts(self, data: Data, prior: Coefficients, rng: np.random.Generator) -> list[Start]:
        """Least squares on the working response. A heavy-tailed prior may have a mode too."""
        guesses, precisions = self._working_rows(data)
        roots, gaussian = np.sqrt(precisions * least_squares_weights(data)), prior.as_gaussian()
        coef, root = gaussian_update(data.x * roots[:, None], guesses * roots, gaussian)
        others = [] if prior.is_gaussian else [np.where(prior.flat, coef, gaussian.centre)]
        return [Start(point, root) for point in (coef, *others)]

    # What `censoring.Censorable` and `inflation.Inflatable` wrap.

    def observed(self, pm: Any, eta: Any, parameters: Mapping[str, Any], rows: Rows) -> Observed:
        return Observed.of(pm, *self.pymc(pm, eta, parameters))

    def distribution(
        self, eta: Array, parameters: Parameters, layout: Layout, rows: Rows
    ) -> Predictive:
        return self.predictive(eta, parameters, layout)

    def censoring(self, rows: Rows) -> Censoring | None:
        return None

    @property
    def compiled_tail(self) -> LogTail | None:
        return None

    def with_response(self, rows: Rows, drawn: Array) -> Rows:
        """As if y had been drawn from the PyMC model."""
        return replace(rows, y=drawn)

    # What follows is derived from `supports`.

    @property
    def settings(self) -> dict[str, ScalarPrior | float | Predictor]:
        """The resolved family's parameters. One that is None is absent."""
        return {n: own for n in self.supports if (own := getattr(self, n)) is not None}

    @property
    def shown(self) -> Mapping[str, object]:
        """The settings, as the printed fit lists them."""
        return self.settings

    @property
    def priors(self) -> dict[str, ScalarPrior]:
        """Of the parameters that are inferred as they are."""
        return {n: each for n, each in self.settings.items() if isinstance(each, ScalarPrior)}

    @property
    def predictors(self) -> dict[str, Predictor]:
        return {n: own for n in self.supports if isinstance(own := getattr(self, n), Predictor)}

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(Block(n, [each], support=self.supports[n]) for n, each in self.priors.items())

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(map(Variable, self.priors))

    def usual_predictor(self, data: Data, name: str) -> float:
        """Where a parameter's formula is expected: about the parameter's own default."""
        plain = replace(self, **dict.fromkeys(self.predictors)).resolve(data)
        if name == "noise_sd":
            scale = location_and_scale(plain.working_statistics(data))[1]
            return math.log(scale / self.typical_factor(data, name))
        usual = plain.priors.get(name)
        return float(self.supports[name].unconstrain(np.array(usual.typical[0] if usual else 0.25)))

    def derive(self, free: Parameters) -> Parameters:
        """Any of `variables` that are functions of the parameters and the coefficients."""
        return {}

    def pymc_parameters(self) -> dict[str, Any]:
        """Variables of the enclosing model, and the known values."""
        known = {n: np.float64(v) for n, v in self.settings.items() if isinstance(v, float)}
        return known | {name: positive_variable(name, each) for name, each in self.priors.items()}

    def values(self, draws: Parameters) -> Parameters:
        """Each parameter that all rows share, as a column, for `predictive`."""
        known = {n: np.full((1, 1), v) for n, v in self.settings.items() if isinstance(v, float)}
        return known | {n: draws[n].reshape(len(draws[n]), -1) for n in self.priors}

    def with_flat_priors(self, layout: Layout) -> Self:
        flat = {
            name: Beta(1, 1) if self.supports[name] is Support.UNIT else Flat()
            for name in self.priors
        }
        own = {
            n: each.with_flat_priors(layout.predictors[n]) for n, each in self.predictors.items()
        }
        return replace(self, **flat, **own)

    def with_defaults(self) -> Self:
        """The same family, with a default prior for each parameter."""
        return replace(self, **dict.fromkeys(self.supports))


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
        raise InputError(f"{setting} must be the name of a column, not {given!r:.80}.")
