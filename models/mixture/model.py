"""Gaussian mixtures."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from posterity.core.checks import Check
from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Inputs, Layout
from posterity.core.posterior import ExactDraws, Posterior
from posterity.core.predictive import Forecaster, rows_per_block
from posterity.core.rows import Rows
from posterity.core.spec import one_of, whole_number
from posterity.core.variables import Variable, coordinates, reported_draws
from posterity.densities.density import Density
from posterity.densities.preconditioners import DensePreconditioner
from posterity.distributions.components import unsettled
from posterity.models.common.columns import DEFAULT_WIDTH, refuse_unresolvable, spread
from posterity.models.mixture import exact
from posterity.models.mixture.coordinates import MixtureCoordinates
from posterity.models.mixture.predictive import Components, MixturePredictive
from posterity.models.mixture.prior import MixturePrior
from posterity.models.mixture.relabelling import Relabelling
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Dirichlet, InverseWishart, Normal, NormalInverseWishart
from posterity.priors.base import ScalarPrior, Support
from posterity.priors.from_preliz import convert_settings
from posterity.problems.assignments import Assignments
from posterity.problems.em import EMRun
from posterity.problems.model import BoundModel, Model
from posterity.problems.offers import Fitted, offered

if TYPE_CHECKING:
    from posterity.models.mixture.em import MixtureSteps

_MOST_COMPONENTS = 100
_MOST_NAMED_COMPONENTS = 4
_MOST_CELLS = 4_000_000  # K·D²
_MOST_SAMPLED_PARAMETERS = 1500
_MOST_NEW_VALUES = 100_000_000
_COLLAPSED = 1e-6
_PROBED_ROWS = 12
_SAME_HEIGHT = 3.0  # nats, for fits that have not quite converged


@dataclass(frozen=True)
class GaussianMixture(Model, tag="GaussianMixture"):
    """p(x) = Σₖ πₖ·N(x; μₖ, Σₖ).

    `covariance` is "full", "diagonal", "spherical" or "shared". The priors are `weights` on π,
    `means` on each element of μₖ, and either `covariances` on Σₖ or `sds` on its sds. The
    conjugate `prior` replaces the last three.

    >>> import posterity as po
    >>> table = {"x": [1.0, 1.2, 0.9, 7.1, 6.8, 7.3]}
    >>> po.fit(GaussianMixture(["x"]), table, "em", seed=1).predict({"x": [7]})["label"].item()
    1
    """

    columns: tuple[str, ...]
    components: int = 2
    covariance: str = "full"
    _: KW_ONLY
    means: ScalarPrior | Mapping[str, ScalarPrior] | None = None
    sds: ScalarPrior | None = None
    covariances: InverseWishart | None = None
    weights: Dirichlet | None = None
    prior: NormalInverseWishart | None = None
    standardize: bool = False
    """Makes a spherical component's sds proportional to those of the columns."""

    command = "mixture"
    title = "Gaussian mixture"

    def __post_init__(self) -> None:
        convert_settings(self)
        components = whole_number("components", self.components, most=_MOST_COMPONENTS)
        self._store(columns=Inputs.names(self.columns), components=components)
        one_of("covariance", self.covariance, "full", "diagonal", "spherical", "shared")
        for name, kind, example in (
            ("covariances", InverseWishart, "priors.InverseWishart(4, 1)"),
            ("weights", Dirichlet, "priors.Dirichlet(1)"),
            ("prior", NormalInverseWishart, "priors.NormalInverseWishart(0, 0.1, 4, 1)"),
            ("standardize", bool, "True"),
        ):
            if not isinstance(given := getattr(self, name), kind | None):
                raise InputError(f"{name} must be like {example}, not {given}.")
        if isinstance(self.means, Mapping):
            self._store(means=dict(self.means))
        for each in self.means.values() if isinstance(self.means, Mapping) else [self.means]:
            _check_prior("means", each, Support.REAL, "priors.Normal(0, 10)")
        _check_prior("sds", self.sds, Support.POSITIVE, "priors.LogNormal(0, 1)")
        if self.sds and self.covariances:
            raise InputError("sds= and covariances= are priors on the same thing. Give one.")
        if self.prior and (self.means or self.sds or self.covariances):
            raise InputError("prior= covers the means and spreads, so leave out their own priors.")
        if self.covariance == "spherical" and (self.prior or (self.sds and self.standardize)):
            raise InputError(
                "A spherical mixture takes no prior=, nor sds= with standardize=. Use "
                "covariance='diagonal', or give covariances=."
            )
        if components * len(self.columns) ** 2 > _MOST_CELLS:
            raise InputError(
                f"components × columns² is past the limit of {_MOST_CELLS:,}. Use fewer of either; "
                "PCA can reduce the columns."
            )

    @property
    def inputs(self) -> Inputs:
        return Inputs(columns=self.columns, gaps="predicting")

    def resolve(self, data: Data) -> Self:
        refuse_unresolvable(data)
        if (distinct := _distinct_rows(data.x, self.components)) < self.components:
            raise InputError(
                f"components is {self.components}, but there are only {distinct} distinct rows. "
                "Use fewer components, or add rows."
            )
        names, constant = data.layout.columns, data.statistics.sd == 0
        if self.sds and constant.any() and self.sds.power_at_zero < math.inf:
            raise InputError(
                f"{names[constant.argmax()]} is constant, so under {self.sds} its sd collapses to "
                "zero. Leave the column out, or leave out sds=."
            )
        model = replace(self, weights=self.weights or Dirichlet(1.0))
        if self.prior is None:
            spreads = None if self.sds else self.covariances or self._default_covariances(data)
            model = replace(model, means=self._by_column(data), covariances=spreads)
        model._check_sizes(data)
        return model

    def _default_covariances(self, data: Data) -> InverseWishart:
        from posterity.models.mixture.default_scale import inferred_scale

        df = 2 + (len(self.columns) if self._coordinates(data.layout).correlated else 1)
        prior = self._with_defaults(data, InverseWishart(df, 1))._prior_of(data)
        return InverseWishart(df, inferred_scale(prior, data))

    def _with_defaults(self, data: Data, covariances: InverseWishart) -> Self:
        """The model with these `covariances`, and defaults for every other prior."""
        return replace(
            self,
            means=_default_means(data),
            covariances=covariances,
            weights=Dirichlet(1.0),
            sds=None,
            prior=None,
        )

    def _by_column(self, data: Data) -> dict[str, ScalarPrior]:
        default = _default_means(data)
        if isinstance(self.means, ScalarPrior):
            return dict.fromkeys(default, self.means)
        for name in set(self.means or ()) - set(default):
            hint = suggestion(str(name), default)
            raise InputError(f"means has a prior for {name!r}, which is not a column.{hint}")
        each = default | dict(self.means or {})
        if len(set(map(type, each.values()))) > 1:
            raise InputError(
                "The priors in means= must be of one family. Give one for each column."
            )
        return each

    def _check_sizes(self, data: Data) -> None:
        prior = self._prior_of(data)
        at = prior.coordinates
        if not prior.exchangeable and self.components > _MOST_NAMED_COMPONENTS:
            raise InputError(
                f"Unequal concentrations make every order of the components a mode of its own, "
                f"and those of more than {_MOST_NAMED_COMPONENTS} are too many. Give one number."
            )
        if at.correlated and prior.df <= at.width - 1:
            raise InputError(
                f"Over {at.width} columns the prior's df must be above {at.width - 1}, not "
                f"{prior.df:g}. A mild choice is {at.width + 2}."
            )
        if not at.correlated and np.triu(prior.scale, 1).any():
            raise InputError("These components have no correlations. Give a diagonal scale.")

    def _coordinates(self, layout: Layout, units: Array | None = None) -> MixtureCoordinates:
        units = np.ones(len(layout.columns)) if units is None else units
        return MixtureCoordinates(self.components, self.covariance, bool(self.sds), units)

    def _prior_of(self, data: Data) -> MixturePrior:
        assert self.weights is not None, "the model is not resolved"
        names, sd = data.layout.columns, spread(data.statistics.mean, data.statistics.sd)
        scaled = self.standardize and self.covariance == "spherical"
        centre, scale, df = data.statistics.mean, np.diag(sd**2), float(len(names))
        if self.prior:
            (centre, scale), df = self.prior.arrays(names), self.prior.df
        elif self.covariances:
            scale, df = self.covariances.matrix(names), self.covariances.df
        return MixturePrior(
            self._coordinates(data.layout, sd if scaled else None),
            self.weights.concentrations(tuple(map(str, range(self.components)))),
            self.sds,
            df,
            scale,
            tuple(self.means.values()) if isinstance(self.means, Mapping) else (),
            self.prior.strength if self.prior else 0.0,
            centre,
        )


class BoundGaussianMixture(BoundModel, of=GaussianMixture):
    model: GaussianMixture

    @cached_property
    def _prior(self) -> MixturePrior:
        return self.model._prior_of(self.data)

    @property
    def priors(self) -> dict[str, object]:
        model = self.model
        if model.prior:
            return {"weights": model.weights, "means, covariances": model.prior}
        assert isinstance(model.means, Mapping), "the model is not resolved"
        means = {f"means[k, {column}]": prior for column, prior in model.means.items()}
        spreads = {"sds": model.sds} if model.sds else {"covariances": model.covariances}
        return {"weights": model.weights, **means, **spreads}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        at, columns = self._prior.coordinates, self.layout.columns
        labels: dict[str, Any] = {
            "component": tuple(range(self.model.components)),
            "column": columns,
        }
        found = [Variable("weights", {"component": labels["component"]})]
        found += [Variable("means", labels), Variable("sds", labels)]
        if at.correlated:
            pairs = tuple(f"{a}:{b}" for a, b in itertools.combinations(columns, 2))
            found.append(
                Variable("correlations", {"component": labels["component"], "pair": pairs})
            )
        dims = {dim: labels.get(dim, columns) for dim in at.spread_dims}
        return *found, Variable(at.spread_name, dims, reported=False)

    @property
    def parameter_count(self) -> int:
        return self._prior.coordinates.size

    def pymc(self) -> Any:
        from posterity.models.mixture.definition import mixture

        return mixture(self._prior, self.data.x, coordinates(self.variables))

    def em_steps(self, priors: bool) -> "MixtureSteps":
        from posterity.models.mixture.em import MixtureSteps

        if not priors and (constant := self.data.statistics.sd == 0).any():
            raise InputError(
                f"{self.layout.columns[constant.argmax()]} is constant, so the likelihood has no "
                "maximum. Leave the column out, or use method 'em'."
            )
        return MixtureSteps(self.data, self._prior, priors)

    def _rough_fits(self) -> list[EMRun]:
        """Short EM runs, best first, under priors with a closed-form M step and no collapse."""
        model, data = self.model, self.data
        model = model._with_defaults(data, model.covariances or model._default_covariances(data))
        steps = BoundGaussianMixture(model, data).em_steps(priors=True)
        return steps.rough_fits(4 + 3 * self.model.components)

    def new_density(self) -> Density:
        from posterity.models.mixture.density import mixture_density
        from posterity.models.mixture.merging import lead_over_fewer

        data = self.data
        prior, at = self._prior, self._prior.coordinates
        if at.size > _MOST_SAMPLED_PARAMETERS:
            raise InputError(
                f"This mixture has {at.size:,} parameters, and a posterior may have "
                f"{_MOST_SAMPLED_PARAMETERS:,}. Use method 'em', or covariance='diagonal'."
            )
        ends = self._rough_fits()
        fits, heights = [end.state for end in ends], np.array([end.objective[-1] for end in ends])
        symmetry = Relabelling(at, fits[0], _probed_rows(data.x)) if prior.exchangeable else None
        points = np.array([at.point(state) for state in fits])
        if symmetry:
            points = symmetry.fold(points)
        else:
            orders = np.array(list(itertools.permutations(range(self.model.components))))
            points = at.reordered(
                np.repeat(points, len(orders), 0), np.tile(orders, (len(fits), 1))
            )
        starts: list[DensePreconditioner] = []
        for point in points:
            widths = at.widths(at.state(point), data.count)
            if all(np.abs((point - start.shift) / widths).max() > 1 for start in starts):
                starts.append(DensePreconditioner(point, np.diag(widths)))
        return replace(
            mixture_density(prior, data.x, starts=starts),
            symmetry=symmetry,
            definition=self._definition,
            starts_disagree=bool(np.median(heights) < heights[0] - _SAME_HEIGHT),
            lead=lambda: lead_over_fewer(prior, data, fits[0]),
        )

    @cached_property
    def assignments(self) -> Assignments | None:
        from posterity.models.mixture.assignments import MixtureAssignments

        if self.model.sds or not all(isinstance(each, Normal) for each in self._prior.means):
            return None
        return MixtureAssignments(self._prior, self.data)

    @cached_property
    def exact_draws(self) -> ExactDraws | None:
        count = self.data.count
        too_many = count > 60 or self.model.components**count > exact.MOST_ASSIGNMENTS
        if self.model.prior is None or too_many:
            return None
        return exact.summed(self._prior, self.data.x, self.density.fold)

    def checks(self, posterior: Posterior) -> tuple[Check, ...]:
        data = self.data
        if not self.model.sds:
            return ()
        relative = posterior.draws["sds"] / spread(data.statistics.mean, data.statistics.sd)
        advice = (
            "A component has shrunk onto repeated values. Leave out sds=, or give a prior that "
            "vanishes at zero, such as InverseGamma."
        )
        return (
            Check.at_least("smallest sd over its column's", relative.min(), _COLLAPSED, advice),
        )

    def aligned(self, points: Parameters) -> Parameters:
        at, fits = self._prior.coordinates, Components(points)
        roots = fits.sds[..., None] * (np.eye(at.width) if fits.roots is None else fits.roots)
        packed = at.pack(fits.weights, fits.means, roots @ roots.mT)
        return at.parameters(Relabelling(at, at.state(packed[0]), self.data.x[:0]).fold(packed))

    def predictive(self, parameters: Parameters, rows: Rows) -> MixturePredictive:
        return MixturePredictive(Components(parameters), rows.x)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        components = Components(posterior.draws)
        return lambda rows: MixturePredictive(components, rows.x)

    def rows_per_block(self, draws: int) -> int:
        return rows_per_block(draws * max(self.model.components, len(self.model.columns)) // 4 + 1)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return (f"Components: {self.model.components}, with {self.model.covariance} covariance",)

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        if posterior.kind == "point" or not len(moving := unsettled(posterior.draws)):
            return ()
        note = (
            f"Components {moving.tolist()} have few rows, or differ between rival solutions, so "
            "their estimates and labels may be averages of unlike things. The density and the "
            "evidence are not affected. Try another number of components, or see the best "
            "solution alone with method 'em'."
        )
        return (note,)

    def arranged(self, posterior: Posterior) -> Posterior:
        """Components go by rising mean in the first column, unless the prior tells them apart."""
        assert self.model.weights is not None, "the model is not resolved"
        if np.ptp(self.model.weights.concentration):
            return posterior
        order = np.argsort(posterior.draws["means"][..., 0].mean(axis=0), kind="stable")
        variables, draws = self.variables, dict(posterior.draws)
        draws |= {v.name: draws[v.name][:, order] for v in variables if "component" in v.dims}
        places, first = {}, 0
        for variable in variables:
            place = first + np.arange(len(variable.rows)).reshape(1, *variable.shape)
            places[variable.name] = place[:, order] if variable.reported else place
            first += place.size
        rows = reported_draws(variables, places)[0].astype(int)
        diagnostics = {name: values[rows] for name, values in posterior.diagnostics.items()}
        return replace(posterior, draws=draws, diagnostics=diagnostics)

    @offered
    def sample(self, fitted: Fitted, count: int, seed: int | None = None) -> pd.DataFrame:
        """New rows from the posterior predictive distribution, indexed by their component."""
        count = whole_number("count", count, most=_MOST_NEW_VALUES // len(self.model.columns) ** 2)
        rng = fitted.generator(seed)
        draws = rng.integers(fitted.posterior.size, size=count)
        labels, x = Components(fitted.posterior.draws).draw(draws, rng)
        return pd.DataFrame(x, pd.Index(labels, name="component"), list(self.model.columns))


def _default_means(data: Data) -> dict[str, ScalarPrior]:
    mean, sd = data.statistics.mean, spread(data.statistics.mean, data.statistics.sd)
    return dict(zip(data.layout.columns, map(Normal, mean, DEFAULT_WIDTH * sd), strict=True))


def _check_prior(name: str, prior: object, support: Support, example: str) -> None:
    fits = isinstance(prior, ScalarPrior) and prior.proper and prior.support is support
    if not (prior is None or fits):
        raise InputError(
            f"{name} needs a proper prior over its whole range, such as {example}, not {prior}: "
            "a component may have no rows, and then has only its prior."
        )


def _probed_rows(x: Array) -> Array:
    """Evenly spaced by the first column, from one end to the other."""
    return np.asarray(x[np.argsort(x[:, 0])[np.linspace(0, len(x) - 1, _PROBED_ROWS).astype(int)]])


def _distinct_rows(x: Array, enough: int) -> int:
    found = len(np.unique(x[: 10 * enough], axis=0))
    return found if found >= enough else len(np.unique(x, axis=0))
