"""Neural networks for regression and classification."""

from dataclasses import dataclass, replace
from functools import cached_property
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
from posterity.models.common.columns import (
    check_formula,
    refuse_extreme_units,
    refuse_unresolvable,
    spread,
)
from posterity.models.common.labels import check_classes
from posterity.models.common.noise import Noise, Setting
from posterity.models.networks.chains import Chains
from posterity.models.networks.ensemble import LEAST_VARIANCE, NETWORKS, Ensemble
from posterity.models.networks.layers import (
    Architecture,
    ColumnScaling,
    Layer,
)
from posterity.models.networks.loss import Examples, Loss
from posterity.models.networks.training import BIAS_SD, Trainable, Trained
from posterity.models.networks.weight_priors import GivenSd, LearnedSd, SdByInput
from posterity.numerics.arrays import Array, Parameters
from posterity.priors import Exponential, Flat, Normal
from posterity.priors.base import ScalarPrior
from posterity.priors.settings import positive_setting
from posterity.problems.model import BoundModel, Model

_PROBES = 5
_MOST_SAMPLED, _MOST_SAMPLED_CELLS = 200, 200_000
_LAST_LAYER = "Only the last layer has a posterior: the hidden layers' uncertainty is left out."
_X, _Y = slice(-1), slice(-1, None)


@dataclass(frozen=True)
class _OfFormula:
    """A base, so that this is the model's first field."""

    formula: str


@dataclass(frozen=True, kw_only=True)
class NeuralNetwork(Trainable, _OfFormula, Model, tag="NeuralNetwork"):
    """Layers h = g(h′W + b) on standardised columns, under a Gaussian or softmax likelihood.

    The penalty `l2` is the prior W ~ N(0, 1/(l2·fan-in)). Without it, the weights' sds are learned.
    By default five networks are trained, each without a `validation` share of the rows, and then
    explore the posterior of all their weights. The summary has the predictions at five rows.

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
        return "solve" if self.l2 == 0 else "ensemble"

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

    def _noise_sd(self, loss: Array) -> Array:
        """In the response's unit, from the plain loss. It is 1 for a classifier."""
        if self._noise.prior:
            return np.asarray(self._unit * np.sqrt(np.maximum(2 * loss, LEAST_VARIANCE)))
        return np.full_like(loss, self._noise.known_sd)

    def _refuse_flat_priors(self) -> None:
        if self.l2 == 0:
            raise InputError("With l2=0 the weights have no posterior. Raise l2, or use 'solve'.")

    @property
    def _unit(self) -> float:
        return 1.0 if self._classifies else self._scaling.spread[-1]


class BoundNeuralNetwork(BoundModel, of=NeuralNetwork):
    model: NeuralNetwork
    has_evidence = False  # no engine visits every reordering of the hidden units

    @cached_property
    def _architecture(self) -> Architecture:
        return self.model._architecture(self.layout)

    @cached_property
    def _weight_priors(self) -> list[GivenSd]:
        l2, architecture = self.model.l2, self._architecture
        if l2 == 0:
            return []
        kinds: list[type[GivenSd]] = [GivenSd if l2 else LearnedSd] * len(architecture.shapes)
        if self.model.hidden and not l2:
            kinds[0] = SdByInput
        layers = zip(kinds, architecture.names, architecture.widths, strict=False)
        return [kind(name, ((l2 or 1) * inputs) ** -0.5) for kind, (_, name), inputs in layers]

    @property
    def _hyperpriors(self) -> dict[str, ScalarPrior]:
        layers = self._weight_priors
        return {name: prior for layer in layers for name, prior in layer.hyperpriors.items()}

    @property
    def priors(self) -> dict[str, Any]:
        each: list[Layer] = [(Flat(), Flat())] * len(self._architecture.shapes)
        if self.model.l2 != 0:
            each = [(Normal(0, BIAS_SD), layer.shown) for layer in self._weight_priors]
        noise = {"noise_sd": self.model.noise_sd} if self.model.noise_sd else {}
        return {**self._architecture.parameters(each), **self._hyperpriors, **noise}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        classes = {"class": self.layout.classes} if self.model._classifies else {}
        prediction = Variable("prediction", {"probe": tuple(range(_PROBES)), **classes})
        weights = self._architecture.variables(self.layout.columns)
        hyper = (Variable(name, reported=False) for name in self._hyperpriors)
        return *hyper, *weights, prediction, *self.model._noise.variables

    def pymc(self) -> Any:
        import pymc as pm

        from posterity.models.networks.graph import output

        data = self.data
        architecture, priors, variables = self._architecture, self.priors, self.variables
        with pm.Model(coords=coordinates(variables) | {"row": range(data.count)}) as model:
            x = pm.Data("x", data.x, dims=("row", "column"))
            hyper = {name: prior.pymc(name) for name, prior in self._hyperpriors.items()}
            own = {layer.name: layer for layer in self._weight_priors}
            layers = architecture.layers(
                {
                    v.name: own[v.name].pymc(pm, hyper, v.dims)
                    if v.name in own
                    else priors[v.name].pymc(v.name, dims=tuple(v.dims))
                    for v in architecture.variables(self.layout.columns)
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

    def _train(self, networks: int, rng: np.random.Generator) -> tuple[Loss, Examples, Trained]:
        model = self.model
        if model._classifies:
            target = np.eye(len(self.layout.classes))[self.data.y.astype(int)]
        else:
            target = model._scaling.scaled(self.data.y[:, None], _Y)
        rows = Examples(np.ascontiguousarray(model._scaling.scaled(self.data.x, _X)), target)
        loss = Loss(self._architecture, model._classifies)

        def variance(losses: Array) -> Array:
            return (model._noise_sd(losses) / model._unit) ** 2

        return loss, rows, model._train(loss, rows, rng, variance=variance, networks=networks)

    def _with_weights(self, flat: Array, others: Parameters) -> Parameters:
        weights = self._architecture.parameters(self._architecture.split(flat))
        return self.aligned({**weights, **others})

    def solve(self, rng: np.random.Generator) -> Solution:
        *_, trained = self._train(1, rng)
        noise = self.model._noise.parameters(self.model._noise_sd(trained.loss))
        return Solution(self._with_weights(trained.flat, noise), trained.checks, trained.records)

    def ensemble(self, draws: int, rng: np.random.Generator) -> Posterior:
        model = self.model
        model._refuse_flat_priors()
        loss, rows, trained = self._train(NETWORKS, rng)

        def disturbed(batch: Examples) -> Examples:
            return model._with_dropout(loss, model._corrupted(batch.x, rng), batch.target, rng)

        chains = Chains(loss, self._weight_priors, rows, disturbed, trained.flat, rng)
        noise, sd = None if model._classifies else model._noise, model._noise_sd(trained.loss)
        flat, others, checks = Ensemble(chains, trained, noise, model._unit, sd, rng).draws(draws)
        found, checks = self._with_weights(flat, others), trained.checks + checks
        stats = {"run": np.arange(len(flat)) * NETWORKS // len(flat)}
        return Posterior("ensemble", found, "runs", checks, stats=stats, records=trained.records)

    def new_density(self) -> Density:
        model, size = self.model, self._architecture.size
        model._refuse_flat_priors()
        limits = {"weights": _MOST_SAMPLED, "weights × rows": _MOST_SAMPLED_CELLS}
        for count, (what, limit) in zip(
            (size, size * self.data.count), limits.items(), strict=True
        ):
            if count > limit:
                raise InputError(
                    f"This network has {count:,} {what}, and this method takes up to {limit:,}. "
                    "Use fewer hidden units, or method 'auto' or 'solve'."
                )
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
        lines = self.model._stopping_lines(posterior)
        if posterior.method == "ensemble":
            lines = (f"The draws are approximate: they come from {NETWORKS} trained networks.",)
        elif posterior.method == "laplace" and self.model.hidden:  # from an older file
            lines += (_LAST_LAYER,)
        return (
            self.model._layers_line(self._architecture),
            f"prediction[…] is at {_PROBES} evenly spaced rows, from the first to the last.",
            *lines,
        )


def _probes(data: Data) -> Array:
    return data.x.take(np.linspace(0, data.count - 1, _PROBES).astype(int), axis=0)
