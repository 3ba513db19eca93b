"""Neural networks for regression and classification."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Inputs, Layout
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecast, Forecaster, NormalPredictive, Predictive
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.spec import one_of
from posterity.core.variables import Variable, coordinates
from posterity.densities.density import Density
from posterity.distributions.classes import ClassPredictive
from posterity.models.common.columns import check_formula, refuse_unresolvable, spread
from posterity.models.common.labels import check_classes
from posterity.models.common.noise import Noise, Setting
from posterity.models.networks.layers import (
    Architecture,
    ColumnScaling,
    compacted,
    refuse_extreme_units,
)
from posterity.models.networks.training import BIAS_SD, Examples, Trainable
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Exponential, Flat, Normal
from posterity.priors.settings import positive_setting
from posterity.problems.conditional import Conditional, Sampler
from posterity.problems.model import BoundModel, Model

_PROBES = 5
_MOST_SAMPLED, _MOST_SAMPLED_CELLS = 200, 200_000
_MOST_IN_LAST_LAYER = 2000
_LEAST_VARIANCE = 1e-8  # of the scaled response
_X, _Y = slice(-1), slice(-1, None)


@dataclass(frozen=True)
class _OfFormula:
    """A base, so that this is the model's first field."""

    formula: str


@dataclass(frozen=True, kw_only=True)
class NeuralNetwork(Trainable, _OfFormula, Model, tag="NeuralNetwork"):
    """Layers h = g(h′W + b) on standardised columns, under a Gaussian or softmax likelihood.

    The penalty `l2` is the prior W ~ N(0, 1/(l2·fan-in)). `dropout`, `input_noise` and early
    stopping, on a `validation` share of the rows, shape training alone. By default it is trained,
    and its last layer gets a posterior. The summary has its predictions at five rows.

    >>> import posterity as po
    >>> table = {"a": [0, 0, 1, 1] * 25, "b": [0, 1, 0, 1] * 25, "y": [0, 1, 1, 0] * 25}
    >>> fit = po.fit(NeuralNetwork("y ~ a + b", task="classification"), table, "solve", seed=1)
    >>> fit.predict({"a": [1, 1], "b": [0, 1]})["label"].tolist()
    [1, 0]
    """

    task: str = "regression"
    noise_sd: Setting | None = None
    command = "network"
    title = "Neural network"

    def __post_init__(self) -> None:
        check_formula(self.formula)
        super().__post_init__()
        one_of("task", self.task, "regression", "classification")
        self._store(noise_sd=positive_setting("noise_sd", self.noise_sd))
        if self._classifies and self.noise_sd:
            raise InputError("A classifier has no noise_sd. Leave it out.")
        if self.dropout and not self.hidden:
            raise InputError("dropout acts on hidden layers, and there are none. Leave it out.")

    @property
    def default_method(self) -> str:  # type: ignore[override]
        return "laplace" if self.l2 else "solve"

    @property
    def inputs(self) -> Inputs:
        return Inputs(
            self.formula, response="label" if self._classifies else "number", features=True
        )

    @property
    def _classifies(self) -> bool:
        return self.task == "classification"

    @property
    def _noise(self) -> Noise:
        return Noise(self.noise_sd or 1.0)

    def _architecture(self, layout: Layout) -> Architecture:
        """K logits that sum to zero need only K − 1 outputs."""
        widths = len(layout.columns), *self.hidden, max(len(layout.classes) - 1, 1)
        return Architecture(widths, (self.activation,) * len(self.hidden) + ("linear",))

    def resolve(self, data: Data) -> Self:
        layout = data.layout
        if layout.response is None:
            raise InputError(
                f"The formula {self.formula!r} has no response. Write it like 'y ~ x'."
            )
        if self._classifies:
            check_classes(layout)
        self._architecture(layout).refuse_if_huge()
        refuse_extreme_units(data)
        refuse_unresolvable(data)
        mean, sd = data.statistics.mean, data.statistics.sd
        if not (self._classifies or sd[-1]):
            raise InputError(f"{layout.response} never varies. Give rows in which it differs.")
        # Scaling would make a rare level's indicator huge.
        spreads = np.where([*layout.categorical, False], 1.0, spread(mean, sd)).tolist()
        if isinstance(self.noise_sd, float):  # a few rows may agree more than the noise allows
            spreads[-1] = max(spreads[-1], self.noise_sd)
        noise_sd = None if self._classifies else self.noise_sd or Exponential(1 / spreads[-1])
        scaling = ColumnScaling(tuple(mean.tolist()), tuple(spreads))
        return replace(self, scaling=scaling, noise_sd=noise_sd)

    def _weight_sd(self, inputs: int) -> float:
        return 1 / math.sqrt(self.l2 * inputs)

    def _scaled_variance(self, loss: float) -> float:
        if self._noise.prior:
            return max(2 * loss, _LEAST_VARIANCE)
        return (self._noise.known_sd / self._scaling.spread[-1]) ** 2

    def _refuse_past(self, count: int, limit: int, what: str) -> None:
        if not self.l2:
            raise InputError("With l2=0 the weights have no posterior. Raise l2, or use 'solve'.")
        if count > limit:
            others = "'solve'" if limit == _MOST_IN_LAST_LAYER else "'laplace' or 'solve'"
            raise InputError(
                f"This network has {count:,} {what}, and this method takes up to {limit:,}. "
                f"Use fewer hidden units, or method {others}."
            )


class BoundNeuralNetwork(BoundModel, of=NeuralNetwork):
    model: NeuralNetwork
    has_evidence = False  # no engine visits every reordering of the hidden units

    @cached_property
    def _architecture(self) -> Architecture:
        return self.model._architecture(self.layout)

    @property
    def priors(self) -> dict[str, Any]:
        architecture = self._architecture
        each = [
            (Normal(0, BIAS_SD), Normal(0, self.model._weight_sd(inputs)))
            if self.model.l2
            else (Flat(), Flat())
            for inputs, _ in architecture.shapes
        ]
        noise = {"noise_sd": self.model.noise_sd} if self.model.noise_sd else {}
        return {**architecture.parameters(each), **noise}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        classes = {"class": self.layout.classes} if self.model._classifies else {}
        prediction = Variable("prediction", {"probe": tuple(range(_PROBES)), **classes})
        weights = self._architecture.variables(self.layout.columns)
        return *weights, prediction, *self.model._noise.variables

    def pymc(self) -> Any:
        import pymc as pm

        from posterity.models.networks.graph import output

        data = self.data
        architecture, priors, variables = self._architecture, self.priors, self.variables
        with pm.Model(coords=coordinates(variables) | {"row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "column"))
            layers = architecture.layers(
                {
                    v.name: priors[v.name].pymc(v.name, dims=tuple(v.dims))
                    for v in variables
                    if not v.reported
                }
            )

            def response(rows: Any) -> Any:
                scaled = self.model._scaling.scaled(rows, _X)
                return self._response(output(architecture.activations, layers, scaled))

            probed = response(_probes(data))
            if self.model._classifies:
                pm.Deterministic(
                    "prediction", pm.math.softmax(probed, axis=-1), dims=("probe", "class")
                )
                pm.Categorical("y", logit_p=response(x), observed=data.y.astype(int), dims="row")
            else:
                pm.Deterministic("prediction", probed, dims="probe")
                pm.Normal("y", response(x), self.model._noise.pymc(), observed=data.y, dims="row")
        return model

    def _response(self, outputs: Any) -> Any:
        """Logits, or the mean in the response's units, in NumPy or PyTensor."""
        if self.model._classifies:
            return outputs @ linalg.helmert(len(self.layout.classes))
        return self.model._scaling.raw(outputs, _Y)[..., 0]

    def solve(self, rng: np.random.Generator) -> Solution:
        from posterity.models.networks.graph import Loss

        model = self.model
        architecture, scaling = self._architecture, model._scaling
        if model._classifies:
            target = np.eye(len(self.layout.classes))[self.data.y.astype(int)]
        else:
            target = scaling.scaled(self.data.y[:, None], _Y)
        rows = Examples(scaling.scaled(self.data.x, _X), target)
        variance = None if model._classifies else model._scaled_variance
        trained = model._train(Loss(architecture, model._classifies), rows, rng, variance=variance)
        # Training error understates the noise, so held-out rows set it.
        held_out = trained.records.get("validation")
        loss = trained.loss if held_out is None else max(trained.loss, np.nanmin(held_out))
        sd = np.array([scaling.spread[-1] * math.sqrt(model._scaled_variance(loss))])
        weights = architecture.parameters(architecture.split(trained.flat[None]))
        parameters = self.aligned({**weights, **model._noise.parameters(sd)})
        return Solution(parameters, trained.checks, trained.records)

    def conditional(self, rng: np.random.Generator) -> Conditional:
        from posterity.models.networks import last_layer

        model, data = self.model, self.data
        architecture, scaling = self._architecture, model._scaling
        inputs, outputs = architecture.shapes[-1]
        model._refuse_past((inputs + 1) * outputs, _MOST_IN_LAST_LAYER, "weights in its last layer")
        trained = self.solve(rng)
        features = architecture.forward(trained.parameters, scaling.scaled(data.x, _X), slice(-1))
        rows, sd = last_layer.on_features(data, features[0]), model._weight_sd(inputs)
        posterior: Density | Sampler
        checks, held_out = trained.checks, trained.records.get("held_out")
        if model._classifies:
            posterior = last_layer.softmax_density(rows, sd)
        else:
            units = scaling.centre[-1], scaling.spread[-1]
            linear = last_layer.LinearLayer(rows, sd, model._noise, *units, held_out)
            posterior, checks = linear.draw, checks + linear.checks

        def completed(draws: Parameters) -> Parameters:
            block = draws["free_coef"].reshape(-1, inputs + 1, outputs)
            held = [
                tuple(np.broadcast_to(part, (len(block), *part.shape[1:])) for part in layer)
                for layer in architecture.layers(trained.parameters)[:-1]
            ]
            weights = architecture.parameters([*held, (block[:, 0], block[:, 1:])])  # type: ignore[list-item]
            return self.aligned(
                {**weights, **{v.name: draws[v.name] for v in model._noise.variables}}
            )

        compare = partial(last_layer.same_probabilities, self)
        return Conditional(posterior, completed, compare, checks, trained.records)

    def new_density(self) -> Density:
        model = self.model
        size = self._architecture.size
        model._refuse_past(size, _MOST_SAMPLED, "weights")
        model._refuse_past(size * self.data.count, _MOST_SAMPLED_CELLS, "weights × rows")
        from posterity.models.networks.density import NetworkDensity

        plain = replace(model, dropout=0, input_noise=0, validation=0, patience=None, epochs=300)
        trainer = BoundNeuralNetwork(plain, self.data)
        return NetworkDensity(self.pymc(), lambda rng: trainer.solve(rng).parameters)

    def aligned(self, points: Parameters) -> Parameters:
        """With the predictions at the probe rows of the whole table."""
        return {**points, "prediction": self.predictive(points, Rows(_probes(self.data))).expected}

    def predictive(self, parameters: Parameters, rows: Rows) -> Predictive:
        outputs = self._architecture.forward(parameters, self.model._scaling.scaled(rows.x, _X))
        if self.model._classifies:
            return ClassPredictive(self._response(outputs), self.layout.classes)
        return NormalPredictive(self._response(outputs), self.model._noise.variance(parameters))

    def forecaster(self, posterior: Posterior) -> Forecaster:
        return partial(self.predictive, compacted(posterior.draws))

    def shortcuts(self, posterior: Posterior) -> dict[str, Forecaster]:
        def refuse(rows: Rows) -> Forecast:
            raise InputError(
                "These draws number their hidden units differently, so their mean is no network. "
                "Predict with using='posterior'."
            )

        return (
            {"mean": refuse}
            if self.model.hidden and np.ptp(posterior.draws["biases_1"], 0).any()
            else {}
        )

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        fixed = "Only the last layer has a posterior: the hidden layers' uncertainty is left out."
        return (
            self.model._layers_line(self._architecture),
            f"prediction[…] is at {_PROBES} evenly spaced rows, from the first to the last.",
            *self.model._stopping_lines(posterior),
            *([fixed] if self.model.hidden and posterior.method == "laplace" else []),
        )


def _probes(data: Data) -> Array:
    return data.x.take(np.linspace(0, data.count - 1, _PROBES).astype(int), axis=0)
