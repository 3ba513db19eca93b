"""Principal component analysis."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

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
from posterity.models.common import spectrum
from posterity.models.common.point_predictive import Reconstruction
from posterity.numerics.arrays import Array, Parameters
from posterity.problems.model import BoundModel, PointModel
from posterity.problems.offers import Fitted, offered


class SVD(NamedTuple):
    """The leading part of X = U·diag(S)·Vh, named as in NumPy."""

    U: pd.DataFrame
    S: pd.Series
    Vh: pd.DataFrame


@dataclass(frozen=True)
class PCA(PointModel, tag="PCA"):
    """The top right singular vectors V of the centred table X: scores XV, reconstruction XVVᵀ.

    With `center=False` it is the truncated SVD. `standardize` divides each column by its sd.

    >>> import posterity as po
    >>> fit = po.fit(PCA(["a", "b"]), {"a": [-3, 3, 0, 0], "b": [0, 0, -1, 1]})
    >>> fit.explained_variance()["share"].round(3).tolist()
    [0.9]
    """

    columns: Sequence[str]
    components: int = 1
    _: KW_ONLY
    center: bool = True
    standardize: bool = False

    command = "pca"
    title = "Principal component analysis"

    def __post_init__(self) -> None:
        switches = {"center": self.center, "standardize": self.standardize}
        self._store(**spectrum.checked_settings(self.columns, self.components, **switches))
        if self.components > len(self.columns):
            raise InputError(
                f"components={self.components} is more than the "
                f"{counted(len(self.columns), 'column')}. Ask for at most {len(self.columns)}."
            )

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    @property
    def inputs(self) -> Inputs:
        return Inputs(columns=tuple(self.columns))

    def resolve(self, data: Data) -> Self:
        if (rank := spectrum.rank(self._root(data))) < self.components:
            cure = f"Ask for at most {rank}." if rank else "Give rows that differ."
            raise spectrum.too_few_directions(data, self.components, rank, cure)
        return self

    def _root(self, data: Data) -> Array:
        """Rows whose cross-products are the covariance."""
        root = spectrum.scaled_root(data, self.standardize, self.center)
        return np.asarray(root / np.sqrt(max(data.count - self.center, 1)))


class BoundPCA(BoundModel, of=PCA):
    model: PCA

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        dims = spectrum.loading_dims(self.layout, self.model.components)
        return (
            Variable("mean", {"column": self.layout.columns}, reported=self.model.center),
            Variable("loadings", dims),
            Variable("variance", {"component": dims["component"]}),
        )

    def solve(self, rng: np.random.Generator) -> Solution:
        return Solution(self._estimate)

    @cached_property
    def _estimate(self) -> Parameters:
        found = spectrum.Spectrum.of(self.model._root(self.data))
        return {
            "mean": self.data.statistics.mean[None] * self.model.center,
            "loadings": found.axes[None, :, : self.model.components],
            "variance": found.squares[None, : self.model.components],
        }

    def _projected(self, parameters: Parameters, rows: Rows) -> tuple[Array, Array]:
        """The scores (S, R, K), and the average residuals (R, D) in the units of the fit."""
        axes, centred = parameters["loadings"], (rows.x - parameters["mean"][:, None]) / self._units
        scores = centred @ axes
        return scores, (centred - scores @ axes.mT).mean(axis=0)

    @cached_property
    def _units(self) -> Array:
        return spectrum.column_units(self.data, self.model.standardize)

    def predictive(self, parameters: Parameters, rows: Rows) -> Reconstruction:
        scores, residuals = self._projected(parameters, rows)
        named = spectrum.by_component("score", scores.mean(axis=0))
        return Reconstruction(scores, named, (residuals**2).sum(axis=1), self.model.standardize)

    def rows_per_block(self, draws: int) -> int:
        return rows_per_block(draws * len(self.model.columns))

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        root = model._root(self.data)
        share = spectrum.Spectrum.of(root).squares[: model.components].sum() / (root**2).sum()
        whole = "variance" if model.center else "sum of squares"
        columns = "standardised columns" if model.standardize else "columns, in their own units"
        held = counted(model.components, "component") + " hold" + "s" * (model.components == 1)
        return (f"{held} {share:.2%} of the {whole} of the {columns}.",)

    @offered
    def transform(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """Each row's `score[0]`, `score[1]`, …"""
        draws = fitted.posterior.draws
        return fitted.by_row(new, lambda rows: self.predictive(draws, rows).scores)

    @offered
    def reconstruct(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """The nearest row that the components can express, in the columns' own units."""

        def compute(rows: Rows) -> dict[str, Array]:
            rebuilt = rows.x - self._projected(fitted.posterior.draws, rows)[1] * self._units
            return dict(zip(self.model.columns, rebuilt.T, strict=True))

        return fitted.by_row(new, compute)

    @offered
    def svd(self, fitted: Fitted, new: Any = None) -> SVD:
        """`U`, the singular values `S` and `Vh` of the fitted table, as it was centred and scaled.

        `U` has a row for each training row, or else for each row of `new`: its scores over `S`.
        """
        data, estimate = self.data, self._estimate
        names = pd.RangeIndex(self.model.components, name="component")
        singular = np.sqrt(estimate["variance"][0] * max(data.count - self.model.center, 1))

        def left(rows: Rows) -> dict[str, Array]:
            return spectrum.by_component("U", self.predictive(estimate, rows).mean[0] / singular)

        if new is None:
            u = pd.DataFrame(left(data.rows), fitted.row_index())
        else:
            u = fitted.by_row(new, left)
        vh = pd.DataFrame(estimate["loadings"][0].T, names, list(self.model.columns))
        return SVD(u.set_axis(names, axis="columns"), pd.Series(singular, names, name="S"), vh)

    @offered
    def explained_variance(self, fitted: Fitted) -> pd.DataFrame:
        """By component: the `variance` of its scores, its `share` of the total, `cumulative`."""
        total = (self.model._root(self.data) ** 2).sum()
        return spectrum.variance_table(fitted.posterior.draws["variance"], total)
