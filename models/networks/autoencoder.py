"""Bottleneck, denoising and sparse autoencoders."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import InputError, counted
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.predictive import rows_per_block
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.variables import Variable
from posterity.models.common.columns import refuse_extreme_units, refuse_unresolvable, spread
from posterity.models.common.point_predictive import Reconstruction
from posterity.models.common.spectrum import by_component, checked_settings
from posterity.models.networks.layers import Architecture, ColumnScaling
from posterity.models.networks.loss import Examples, Loss
from posterity.models.networks.training import Trainable, share
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.threads import blocks
from posterity.problems.model import BoundModel, PointModel
from posterity.problems.offers import Fitted, offered


@dataclass(frozen=True)
class _OfColumns:
    """A base, so that this is the model's first field."""

    columns: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Autoencoder(Trainable, _OfColumns, PointModel, tag="Autoencoder"):
    """A network that rebuilds each row from `components` scores, under squared error.

    The decoder mirrors the encoder's `hidden` layers. With `corruption`, that share of cells is
    masked in training. With `sparsity`, only that share of a row's scores, the largest, are
    not zero (Makhzani and Frey).

    >>> import posterity as po
    >>> model = Autoencoder(["a", "b"], hidden=(), activation="linear")
    >>> fit = po.fit(model, {"a": [0, 1, 2, 3], "b": [0, 2, 4, 6]}, seed=1)
    >>> fit.reconstruct({"a": [4], "b": [8]}).round(1).to_numpy().tolist()
    [[4.0, 8.0]]
    """

    components: int = 1
    corruption: float = 0.0
    sparsity: float | None = None
    standardize: bool = True
    l2: float = 0.001
    validation: float = 0.0
    command = "autoencoder"
    title = "Autoencoder"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._store(**checked_settings(self.columns, self.components, standardize=self.standardize))
        self._store(corruption=share("corruption", self.corruption))
        if self.sparsity is not None:
            self._store(sparsity=share("sparsity", self.sparsity))
            if not self._active:
                raise InputError(
                    f"sparsity={self.sparsity:g} leaves none of the "
                    f"{counted(self.components, 'component')} active. Raise it, or components, "
                    "until their product is at least 1."
                )
        hindered = self.corruption or self.sparsity or self.input_noise or self.dropout
        if self.components > len(self.columns) and not hindered:
            raise InputError(
                f"components={self.components} is more than the "
                f"{counted(len(self.columns), 'column')}, so "
                "the network would only copy them. Ask for fewer, or give corruption or sparsity."
            )
        self._architecture.refuse_if_huge()

    @property
    def inputs(self) -> Inputs:
        return Inputs(columns=tuple(self.columns))

    @property
    def _architecture(self) -> Architecture:
        side, inner = (len(self.columns), *self.hidden), (self.activation,) * len(self.hidden)
        code = self._active or "linear"
        return Architecture((*side, self.components, *side[::-1]), (*inner, code, *inner, "linear"))

    @property
    def _active(self) -> int:
        return int((self.sparsity or 0) * self.components + 1e-9)

    @property
    def _depth(self) -> int:
        """The number of layers in the encoder."""
        return len(self.hidden) + 1

    def resolve(self, data: Data) -> Self:
        refuse_extreme_units(data)
        refuse_unresolvable(data)
        mean, sd = data.statistics.mean, data.statistics.sd
        if not sd.any():
            raise InputError(
                "No column varies, so there is nothing to encode. Give rows that differ."
            )
        # One unit for all columns leaves their relative weights as they are.
        units = spread(mean, sd) if self.standardize else np.full(len(sd), np.mean(sd**2) ** 0.5)
        return replace(self, scaling=ColumnScaling(tuple(mean.tolist()), tuple(units.tolist())))

    @property
    def _units(self) -> Array:
        return np.array(self._scaling.spread if self.standardize else 1.0)


class BoundAutoencoder(BoundModel, of=Autoencoder):
    model: Autoencoder

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        return *self.model._architecture.variables(self.layout.columns), Variable(
            "reconstruction_error"
        )

    def solve(self, rng: np.random.Generator) -> Solution:
        architecture, x = self.model._architecture, self.model._scaling.scaled(self.data.x)
        # Zero may lie thousands of sds from a column such as the year.
        blank = np.clip(self.model._scaling.scaled(0.0), x.min(axis=0), x.max(axis=0))

        def corrupted(rows: Array, rng: np.random.Generator) -> Array:
            noisy = self.model._corrupted(rows, rng)
            if not self.model.corruption:
                return noisy
            return np.where(rng.random(rows.shape) < self.model.corruption, blank, noisy)

        trained = self.model._train(Loss(architecture), Examples(x, x), rng, corrupted)
        weights = architecture.parameters(architecture.split(trained.flat))
        parts = blocks(self.data.count, self.rows_per_block(1))
        total = sum(self.predictive(weights, self.data.rows.take(at)).error.sum() for at in parts)
        parameters = weights | {"reconstruction_error": np.array([total / self.data.count])}
        return Solution(parameters, trained.checks, trained.records)

    def predictive(self, parameters: Parameters, rows: Rows) -> Reconstruction:
        scaled, scores = self.model._scaling.scaled(rows.x), {}
        rebuilt = self.model._scaling.raw(self.model._architecture.forward(parameters, scaled))
        if len(rebuilt) == 1:
            code = self.model._architecture.forward(parameters, scaled, slice(self.model._depth))
            scores = by_component("score", code[0])
        error = (((rebuilt.mean(axis=0) - rows.x) / self.model._units) ** 2).sum(axis=1)
        return Reconstruction(rebuilt, scores, error, self.model.standardize)

    def rows_per_block(self, draws: int) -> int:
        return rows_per_block(draws * max(self.model._architecture.widths))

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        total = ((self.data.statistics.sd / model._units) ** 2).sum() * (1 - 1 / self.data.count)
        baseline = f"The columns' means alone would leave a reconstruction_error of {total:.4g}."
        return (
            model._layers_line(model._architecture),
            baseline,
            *model._stopping_lines(posterior),
        )

    @offered
    def transform(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """Encode each row as `score[0]`, `score[1]`, …"""
        model = self.model
        weights, encoder = _one_network(fitted), slice(model._depth)

        def compute(rows: Rows) -> dict[str, Array]:
            scores = model._architecture.forward(weights, model._scaling.scaled(rows.x), encoder)
            return by_component("score", scores[0])

        return fitted.by_row(new, compute)

    @offered
    def decode(self, fitted: Fitted, scores: Any) -> pd.DataFrame:
        """Rows in the columns' own units, from a table like `transform`'s or an (R, K) array."""
        weights, names = _one_network(fitted), [f"score[{k}]" for k in range(self.model.components)]
        plain = isinstance(scores, np.ndarray | list | tuple)
        table = scores if plain else fitted.read(scores)
        refusal = InputError(
            f"decode takes a table with the {counted(len(names), 'column')} that transform gives, "
            f"or an array of shape (rows, {len(names)}), holding finite numbers."
        )
        try:
            code = np.asarray(table if plain else table[names], dtype=float)
        except (KeyError, TypeError, ValueError) as error:
            raise refusal from error
        if code.shape[1:] != (self.model.components,) or np.isinf(code).any():
            raise refusal
        rebuilt = self.model._architecture.forward(weights, code, slice(self.model._depth, None))[0]
        index = None if plain else table.index
        return pd.DataFrame(self.model._scaling.raw(rebuilt), index, list(self.model.columns))

    @offered
    def reconstruct(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """Each row encoded and decoded, in the columns' own units."""

        def compute(rows: Rows) -> dict[str, Array]:
            parts = blocks(len(rows), self.rows_per_block(fitted.posterior.size)) or [slice(0)]
            found = (self.predictive(fitted.posterior.draws, rows.take(at)) for at in parts)
            rebuilt = np.vstack([part.mean.mean(axis=0) for part in found])
            return dict(zip(self.model.columns, rebuilt.T, strict=True))

        return fitted.by_row(new, compute)


def _one_network(fitted: Fitted) -> Parameters:
    if fitted.posterior.size > 1:
        raise InputError(
            "Each bagged autoencoder has scores of its own, which cannot be averaged. Use "
            "reconstruct, or fit with method 'auto'."
        )
    return fitted.posterior.draws
