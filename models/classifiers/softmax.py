"""Bayesian softmax regression."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Label, Layout
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecaster
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.distributions.classes import ClassPredictive, LinearClassPredictive
from posterity.models.common.columns import refuse_unresolvable
from posterity.models.common.default_prior import is_wide
from posterity.models.common.labels import check_classes, position_of_class, refuse_separation
from posterity.models.common.linear_predictor import BoundLinearPredictor, LinearPredictor
from posterity.models.common.pilot import LINK_SHARE, Priors, widened
from posterity.models.common.softmax import Softmax
from posterity.notes.ends import End
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.statistics import Statistics

_MOST_COEFFICIENTS = 5000


@dataclass(frozen=True)
class SoftmaxRegression(LinearPredictor, tag="SoftmaxRegression"):
    """P(y = k) ∝ exp(wₖᵀφ), with the same prior on every class's coefficients.

    Adding one vector to every wₖ changes nothing, so `coef` is reported with its mean over the
    classes removed. With two classes this is logistic regression with priors √2 times as wide.
    The class named as `baseline` instead has wₖ = 0, so the others' are log odds against it.

    >>> import posterity as po
    >>> table = {"x": [0, 1, 4, 5, 8, 9], "y": list("aabbcc")}
    >>> po.fit(SoftmaxRegression("y ~ x"), table, seed=1).predict({"x": [9]})["label"].item()
    'c'
    """

    _: KW_ONLY
    baseline: Label | None = None

    command = "softmax"
    title = "Softmax regression"

    def __post_init__(self) -> None:
        if self._has_joint_prior or self.infers_scale:
            raise InputError("Softmax regression takes its priors from coef= and intercept= alone.")
        if self.weights is not None:
            raise InputError("Softmax regression takes no row weights. Repeat the rows.")
        if isinstance(self.baseline, np.generic):
            self._store(baseline=self.baseline.item())
        if not isinstance(self.baseline, str | int | float | None):
            raise InputError(f"baseline must be the label of one class, not {self.baseline!r:.80}.")
        super().__post_init__()

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.formula, response="label")

    def resolve(self, data: Data) -> Self:
        layout = data.layout
        check_classes(layout)
        if (size := len(layout.columns) * len(layout.classes)) > _MOST_COEFFICIENTS:
            raise InputError(
                f"{len(layout.columns):,} columns and {len(layout.classes):,} classes make "
                f"{size:,} coefficients, and the limit is {_MOST_COEFFICIENTS:,}. Merge classes, "
                "or drop terms."
            )
        refuse_unresolvable(data)
        lacking, working = self.lacking(layout), partial(_with_indicators, data)
        default = self.default_on_link(data, 0.0, 1.0, working) if lacking else None
        (model := self.with_default_priors(data, default))._refuse_improper(data)
        if default is None or self.prior_scale or is_wide(data):
            return model

        def density(priors: Priors, _: float) -> Density:
            return self.with_default_priors(data, priors["coef"]).bind(data).density

        found, _ = widened({"coef": replace(default, columns=lacking)}, density, LINK_SHARE)
        return self.with_default_priors(data, found["coef"])

    def _refuse_improper(self, data: Data) -> None:
        layout, softmax = data.layout, self._softmax(data.layout)
        self.refuse_unidentified(data)
        if (coefficients := softmax.prior).flat.any():
            if not coefficients.is_gaussian and self.baseline is None:
                raise InputError(
                    "Softmax regression can mix flat priors only with Normal ones, unless it has "
                    "a baseline=."
                )
            x, basis, y = data.x @ coefficients.flat_directions, softmax.basis.T, data.y
            against = basis[y.astype(int), None, None, :] - basis[:, None, :]
            margins = x[:, None, :, None] * against
            refuse_separation(margins.reshape(len(x) * len(basis), -1), layout)

    def _softmax(self, layout: Layout) -> Softmax:
        return Softmax(self.coefficients(layout), len(layout.classes), self._baseline(layout))

    def _baseline(self, layout: Layout) -> int | None:
        return None if self.baseline is None else position_of_class(self.baseline, layout)


class BoundSoftmaxRegression(BoundLinearPredictor, of=SoftmaxRegression):
    model: SoftmaxRegression

    @cached_property
    def _softmax(self) -> Softmax:
        return self.model._softmax(self.layout)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        softmax = self._softmax
        free = range(len(self.layout.columns) * len(softmax.basis))
        classes = tuple(self.layout.classes[k] for k in softmax.reported)
        return (
            Variable("free_coef", {"free": tuple(free)}, reported=False),
            Variable("coef", {"term": self.layout.columns, "class": classes}),
        )

    def pymc(self) -> Any:
        import pymc as pm

        data = self.data
        softmax = self._softmax
        free, reported = self.variables
        with pm.Model(coords={**free.dims, **reported.dims, "row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "term"))
            columns = softmax.free.pymc("free_coef", "free").reshape((-1, len(softmax.basis)))
            coef = columns @ softmax.basis
            pm.Deterministic("coef", coef[:, softmax.reported], dims=("term", "class"))
            pm.Categorical("y", logit_p=x @ coef, observed=data.y.astype(int), dims="row")
        return model

    def new_density(self) -> Density:
        return self._softmax.density(self.data, self._definition)

    def predictive(self, parameters: Parameters, rows: Rows) -> ClassPredictive:
        return ClassPredictive(rows.x @ self._every_coef(parameters), self.layout.classes)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        coef = self._every_coef(posterior.draws).transpose(1, 2, 0)
        by_term = np.subtract(coef[:, :-1], coef[:, -1:], order="C")
        return lambda rows: LinearClassPredictive(rows.x, by_term, self.layout.classes)

    def _every_coef(self, parameters: Parameters) -> Array:
        """(S, D, K), with the baseline's zeros."""
        coef, baseline = parameters["coef"], self._softmax.baseline
        return coef if baseline is None else np.insert(coef, baseline, 0.0, axis=-1)

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        if model.baseline is not None:
            return (f"Coefficients are log odds against the baseline class, {model.baseline}.",)
        return ("Each term's coefficients sum to zero over the classes.",)

    def ends(self) -> tuple[End, ...]:
        data = self.data
        labels = list(enumerate(self.layout.classes))
        always = (End.of(f"is always {label!r}", data.rows, data.y != k) for k, label in labels)
        return *always, *(
            End.of(f"is never {label!r}", data.rows, data.y == k) for k, label in labels
        )


def _with_indicators(data: Data) -> Statistics:
    """The statistics of the columns and of an indicator for each class."""
    return Statistics.of(data.x, 1.0 * (data.y[:, None] == np.arange(len(data.layout.classes))))
