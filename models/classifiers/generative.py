"""What the generative classifiers share: p(x, y = k) = πₖ·p(x | k), with conjugate priors."""

import itertools
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy import special

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.posterior import ClosedForm, Posterior
from posterity.core.predictive import Predictive
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.variables import Variable, coordinates
from posterity.densities.density import Density
from posterity.distributions.classes import ClassForecast, ClassPredictive
from posterity.models.classifiers.features import Features
from posterity.models.classifiers.level_features import categories, dirichlet_log_evidence
from posterity.models.classifiers.marginals import BetaMarginal, Marginal
from posterity.models.common.columns import check_formula, refuse_unresolvable
from posterity.models.common.labels import check_classes
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks
from posterity.priors import Dirichlet, NormalInverseWishart
from posterity.problems.model import BoundModel, Model

UNIFORM = Dirichlet(1)
_GUESSES = 50
_CELLS_PER_BLOCK = 2**22


@dataclass(frozen=True)
class Generative(Model):
    formula: str
    _: KW_ONLY
    prior: NormalInverseWishart | None = None
    weights: Dirichlet = UNIFORM

    def __post_init__(self) -> None:
        check_formula(self.formula)
        if not isinstance(self.prior, NormalInverseWishart | None):
            raise InputError(
                "prior must be priors.NormalInverseWishart(mean, strength, df, scale), "
                f"not {self.prior}."
            )
        check_dirichlet("weights", self.weights)

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, response="label", features=True, gaps="predicting")

    @abstractmethod
    def features(self, data: Data) -> list[Features]:
        """The groups of columns that are independent within a class, in the summary's order."""

    def check_data(self, data: Data) -> None:
        if data.layout.response is None or not data.layout.columns:
            raise InputError(
                f"The formula {self.formula!r} needs a label and at least one column. "
                "Write it like 'species ~ length + depth'."
            )
        check_classes(data.layout)
        refuse_unresolvable(data)
        self._concentrations(data.layout)
        _counts(data)  # a fit that is saved without its rows keeps the statistics computed so far

    def _concentrations(self, layout: Layout) -> Array:
        return self.weights.concentrations(tuple(map(str, layout.classes)))

    @abstractmethod
    def feature_variables(self, layout: Layout) -> tuple[Variable, ...]: ...

    @abstractmethod
    def feature_priors(self, layout: Layout) -> dict[str, object]: ...


class BoundGenerative(BoundModel, of=Generative):
    model: Generative
    observes_inputs = True

    @cached_property
    def _features(self) -> list[Features]:
        return self.model.features(self.data)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        weights = Variable("weights", {"class": self.layout.classes})
        return weights, *self.model.feature_variables(self.layout)

    @property
    def priors(self) -> dict[str, object]:
        return {"weights": self.model.weights, **self.model.feature_priors(self.layout)}

    def pymc(self) -> Any:
        import pymc as pm

        coords = {**coordinates(self.variables), "row": range(self.data.count)}
        with pm.Model(coords=coords) as model:
            weights = pm.Dirichlet("weights", self.model._concentrations(self.layout), dims="class")
            labels = pm.Categorical("y", weights, observed=self.data.y.astype(int), dims="row")
            for features in self._features:
                features.pymc(self.data.x, labels)
        return model

    def new_density(self) -> Density:
        from posterity.models.classifiers.guided_density import GuidedDensity

        guesses = self.closed_form.draw(_GUESSES, np.random.default_rng(0))
        return GuidedDensity(self.pymc(), guesses)

    @cached_property
    def closed_form(self) -> ClosedForm:
        prior, classes = self.model._concentrations(self.layout), self.layout.classes
        return _Conjugate(prior, prior + _counts(self.data), self._features, classes)

    def maximum_likelihood(self) -> Parameters:
        counts = _counts(self.data)
        if not counts.all():
            raise InputError(
                f"Class {self.layout.classes[counts.argmin()]!r} has no rows, so it has no "
                "empirical estimate. Use the posterior (the default method and prediction)."
            )
        found = {"weights": counts[None] / counts.sum()}
        for features in self._features:
            found |= features.empirical()
        return found

    def solve(self, rng: np.random.Generator) -> Solution:
        return Solution(self.maximum_likelihood())

    def simulated(self, observed: Parameters) -> Data:
        layout = self.layout
        x = np.tile(np.array(layout.categorical, dtype=float), (self.data.count, 1))
        if "x" in observed:
            x[:, np.logical_not(layout.categorical)] = observed["x"]
        for n, columns in enumerate(categories(layout)):
            x[:, columns] = np.eye(len(columns))[observed[f"x_{n}"]]
        return Data.of(layout, Rows(x, observed["y"].astype(float)))

    def _log_joint(self, parameters: Parameters, rows: Rows) -> Array:
        """(S, R, K): log p(x, y = k)."""
        features, weights = self._features, parameters["weights"]
        joint = np.empty((weights.shape[1], len(weights), len(rows)))
        with np.errstate(divide="ignore"):
            joint[:] = np.log(weights).T[..., None]
        for at, part in itertools.product(_row_blocks(rows.x, len(weights)), features):
            joint[..., at] += part.log_density(parameters, rows.x[at])
        joint[..., ~rows.complete] = np.nan
        return np.moveaxis(joint, 0, -1)

    def predictive(self, parameters: Parameters, rows: Rows) -> ClassPredictive:
        joint = self._log_joint(parameters, rows)
        if (impossible := joint == -np.inf).any() and impossible.all(axis=-1).any():
            raise InputError(
                "A row has probability zero in every class: each class lacks one of its levels "
                "in the training rows. Use the posterior (the default method and prediction)."
            )
        return ClassPredictive(joint, self.layout.classes)

    def log_likelihood(self, parameters: Parameters, some: slice = slice(None)) -> Array:
        """(S, N): each row's joint log p(x, y)."""
        return self.over_training_rows(parameters, self._of_own_class, some)

    def both_log_likelihoods(self, parameters: Parameters, some: slice) -> tuple[Array, Array]:
        def both(each: Predictive, at: slice) -> Array:
            return np.dstack([self._of_own_class(each, at), each.log_likelihood(self.data.y[at])])

        found = self.over_training_rows(parameters, both, some)
        return found[..., 0], found[..., 1]

    def _of_own_class(self, each: Any, at: slice) -> Array:
        labels = self.data.y[at].astype(int)
        return np.asarray(each.logits[:, np.arange(len(labels)), labels])

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        return ("The model describes the columns as well as the label, and so does its evidence.",)


@struct
class _Conjugate(ClosedForm):
    """`prior` and `posterior` are the concentrations of the class weights."""

    prior: Array
    posterior: Array
    features: list[Features]
    classes: tuple[Label, ...]

    @property
    def _marginals(self) -> list[Marginal]:
        weights = BetaMarginal(self.posterior, self.posterior.sum())
        return [weights, *(each for part in self.features for each in part.marginals)]

    def moments(self) -> tuple[Array, Array]:
        means, sds = zip(*(each.moments() for each in self._marginals), strict=True)
        return np.concatenate(means, axis=None), np.concatenate(sds, axis=None)

    def quantile(self, probability: float) -> Array:
        return np.concatenate([each.quantile(probability) for each in self._marginals], axis=None)

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        found: dict[str, Array] = {"weights": rng.dirichlet(self.posterior, count)}
        for features in self.features:
            found |= features.draw(count, rng)
        return found

    def forecast(self, rows: Rows) -> ClassForecast:
        joint = np.tile(np.log(self.posterior), (len(rows), 1))
        for at in _row_blocks(rows.x, len(self.classes)):
            joint[at] += sum(features.log_predictive(rows.x[at]) for features in self.features)
        return ClassForecast(special.softmax(joint, axis=1), self.classes)

    @property
    def log_evidence(self) -> float:
        labels = dirichlet_log_evidence(self.prior, self.posterior)
        return labels + sum(features.log_evidence for features in self.features)


def check_dirichlet(name: str, prior: object) -> None:
    if not isinstance(prior, Dirichlet):
        raise InputError(f"{name} must be a prior such as priors.Dirichlet(1), not {prior}.")


def _counts(data: Data) -> Array:
    return np.array([part.count for part in data.class_statistics], dtype=float)


def _row_blocks(x: Array, copies: int) -> list[slice]:
    return blocks(len(x), max(_CELLS_PER_BLOCK // (copies * x.shape[1]), 16))
