"""Bayesian softmax regression."""

from dataclasses import dataclass
from typing import Any, Self

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.rows import Rows
from posterity.core.variables import Variable
from posterity.densities.density import Density
from posterity.distributions.classes import ClassPredictive
from posterity.models.common.columns import refuse_unresolvable
from posterity.models.common.labels import check_classes, refuse_separation
from posterity.models.common.linear_predictor import LinearPredictor
from posterity.models.common.softmax import Softmax
from posterity.numerics.arrays import Parameters
from posterity.problems.ends import End

_MOST_COEFFICIENTS = 5000


@dataclass(frozen=True)
class SoftmaxRegression(LinearPredictor, tag="SoftmaxRegression"):
    """P(y = k) ∝ exp(wₖᵀφ), with the same prior on every class's coefficients.

    Adding one vector to every wₖ changes nothing, so `coef` is reported with its mean over the
    classes removed. With two classes this is logistic regression with priors √2 times as wide.

    >>> import posterity as po
    >>> table = {"x": [0, 1, 4, 5, 8, 9], "y": list("aabbcc")}
    >>> po.fit(SoftmaxRegression("y ~ x"), table, seed=1).predict({"x": [9]})["label"].item()
    'c'
    """

    command = "softmax"
    title = "Softmax regression"

    def __post_init__(self) -> None:
        if self.prior is not None or self.infers_scale:
            raise InputError("Softmax regression takes its priors from coef= and intercept= alone.")
        if self.weights is not None:
            raise InputError("Softmax regression takes no row weights. Repeat the rows.")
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
        model = self.with_default_priors(data, 0.0, 1.0)
        model.refuse_unidentified(data)
        if (coefficients := model.coefficients(layout)).flat.any():
            if not coefficients.is_gaussian:
                raise InputError("Softmax regression can mix flat priors only with Normal ones.")
            x, basis, y = (
                data.x @ coefficients.flat_directions,
                model._softmax(layout).basis.T,
                data.y,
            )
            against = basis[y.astype(int), None, None, :] - basis[:, None, :]
            margins = x[:, None, :, None] * against
            refuse_separation(margins.reshape(len(x) * len(basis), -1), layout)
        return model

    def _softmax(self, layout: Layout) -> Softmax:
        return Softmax(self.coefficients(layout), len(layout.classes))

    def variables(self, layout: Layout) -> tuple[Variable, ...]:
        free = range(len(layout.columns) * len(self._softmax(layout).basis))
        return (
            Variable("free_coef", {"free": tuple(free)}, reported=False),
            Variable("coef", {"term": layout.columns, "class": layout.classes}),
        )

    def description(self, data: Data) -> tuple[str, ...]:
        return ("Each term's coefficients sum to zero over the classes.",)

    def ends(self, data: Data) -> tuple[End, ...]:
        labels = list(enumerate(data.layout.classes))
        always = (End.of(f"is always {label!r}", data.rows, data.y != k) for k, label in labels)
        return *always, *(
            End.of(f"is never {label!r}", data.rows, data.y == k) for k, label in labels
        )

    def pymc(self, data: Data) -> Any:
        import pymc as pm

        layout, basis = data.layout, self._softmax(data.layout).basis
        free, reported = self.variables(layout)
        with pm.Model(coords={**free.dims, **reported.dims, "row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "term"))
            columns = self._softmax(layout).free.pymc("free_coef", "free").reshape((-1, len(basis)))
            coef = pm.Deterministic("coef", columns @ basis, dims=("term", "class"))
            pm.Categorical("y", logit_p=x @ coef, observed=data.y.astype(int), dims="row")
        return model

    def predictive(self, data: Data, parameters: Parameters, rows: Rows) -> ClassPredictive:
        return ClassPredictive(rows.x @ parameters["coef"], data.layout.classes)

    def density(self, data: Data) -> Density:
        return self._softmax(data.layout).density(data, lambda: self.pymc(data))
