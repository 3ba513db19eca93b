"""Probabilistic principal component analysis (Tipping and Bishop)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import Inputs
from posterity.core.posterior import Posterior
from posterity.core.predictive import Forecaster, rows_per_block
from posterity.core.rows import Rows
from posterity.core.solution import Solution
from posterity.core.spec import probability, whole_number
from posterity.core.variables import Variable, coordinates
from posterity.densities.density import Density
from posterity.models.common import spectrum
from posterity.models.common.noise import Noise
from posterity.models.pca import missing_cells
from posterity.models.pca.coordinates import PCACoordinates
from posterity.models.pca.density import complete_likelihood, density, diagonal_priors
from posterity.models.pca.em import PCASteps
from posterity.models.pca.gappy_em import GappySteps
from posterity.models.pca.scores import RowDistribution, RowPredictive, Scores
from posterity.models.pca.seen_cells import SeenCells
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.patterns import by_pattern
from posterity.numerics.threads import blocks
from posterity.priors import Flat, HalfNormal, Normal
from posterity.priors.base import ScalarPrior
from posterity.priors.from_preliz import convert_settings
from posterity.priors.settings import positive_setting
from posterity.problems.em import EMSteps
from posterity.problems.model import BoundModel, Model
from posterity.problems.offers import Fitted, offered

_DEFAULT_WIDTH = 2.5  # in root mean variances of the columns
_MOST_COLUMNS = 5000  # every eigenvector is kept
_MOST_PARAMETERS = 3000  # the engines hold a dense Hessian
_MOST_SAMPLED_CELLS = 50_000_000
_PATTERN_COST = 20  # in complete rows: each draw inverts a matrix for each pattern of gaps


@dataclass(frozen=True)
class ProbabilisticPCA(Model, tag="ProbabilisticPCA"):
    """x = mean + Wz + σε, with z and ε standard normal. So x ~ N(mean, WWᵀ + σ²I).

    `mean` is one Normal prior, or a dict of them by column. `loadings` is the Normal(0, s) of
    every entry of W (D, K). With `standardize`, W and σ are in sds of each column. That is the
    default, unless `loadings` or `noise_sd` is given. Missing cells are integrated out.

    >>> import posterity as po
    >>> table = {"a": [-4, 4, 0, 0], "b": [0, 0, -2, 2]}
    >>> fit = po.fit(ProbabilisticPCA(["a", "b"], standardize=False), table, "ml")
    >>> round(float(fit.summary().loc["noise_sd", "mean"]) ** 2, 6)
    2.0
    """

    columns: Sequence[str]
    components: int = 1
    _: KW_ONLY
    mean: Normal | Mapping[str, Normal] | None = None
    loadings: Normal | None = None
    noise_sd: ScalarPrior | float | None = None
    standardize: bool | None = None

    command = "ppca"
    title = "Probabilistic PCA"

    def __post_init__(self) -> None:
        convert_settings(self)
        if self.standardize is None:  # a given prior or noise level is in the columns' own units
            self._store(standardize=self.loadings is None and self.noise_sd is None)
        self._store(
            **spectrum.checked_settings(
                self.columns, self.components, standardize=self.standardize
            ),
            noise_sd=positive_setting("noise_sd", self.noise_sd),
        )
        if self.components >= (size := len(self.columns)):
            raise InputError(
                f"components={self.components} needs at least {self.components + 1} columns, so "
                f"that one direction is left to the noise, but there are {size}. Ask for fewer "
                "components, or add columns."
            )
        if size > _MOST_COLUMNS:
            raise InputError(f"{size:,} columns are past the limit of {_MOST_COLUMNS:,}. Use PCA.")
        centred = isinstance(self.loadings, Normal) and self.loadings.mean == 0
        if not (centred or self.loadings is None):
            raise InputError(
                "loadings must be Normal(0, sd), which treats every rotation of the components "
                f"alike, not {self.loadings}."
            )
        for name, prior in self._means.items():
            if name not in self.columns:
                hint = suggestion(str(name), self.columns)
                raise InputError(f"mean names {name!r}, which is not among the columns.{hint}")
            if not isinstance(prior, Normal):
                raise InputError(
                    f"mean must be a Normal, or a dict of them by column, not {prior}."
                )

    @property
    def _means(self) -> Mapping[str, Normal]:
        if self.mean is None or isinstance(self.mean, Mapping):
            return self.mean or {}
        return dict.fromkeys(self.columns, self.mean)

    @property
    def _loadings(self) -> Normal:
        assert self.loadings is not None, "the model is not resolved"
        return self.loadings

    @property
    def _noise(self) -> Noise:
        assert self.noise_sd is not None, "the model is not resolved"
        return Noise(self.noise_sd)

    @property
    def needs(self) -> Literal["statistics"]:
        return "statistics"

    @property
    def inputs(self) -> Inputs:
        return Inputs(columns=tuple(self.columns), gaps="always")

    def resolve(self, data: Data) -> Self:
        if data.missing_cells:
            missing_cells.refuse_empty_columns(data)
        root = spectrum.scaled_root(data, self.standardize)
        if not root.any():
            raise spectrum.too_few_directions(data, self.components, 0, "Give rows that differ.")
        scale = math.sqrt((root**2).sum() / (data.count - 1) / len(self.columns))
        widths = _DEFAULT_WIDTH * scale * spectrum.column_units(data, self.standardize)
        means = dict(zip(self.columns, map(Normal, data.statistics.mean, widths), strict=True))
        model = replace(
            self,
            mean={**means, **self._means},
            loadings=self.loadings or Normal(0, _DEFAULT_WIDTH * scale),
            noise_sd=self.noise_sd or HalfNormal(scale),
        )
        if (prior := model._noise.prior) is not None and not prior.terms.inverse:
            model._require_noise(data)
        return model

    def _require_noise(self, data: Data) -> None:
        """The likelihood grows without end as σ → 0 if the components can explain everything."""
        if data.missing_cells and self._noise.prior is not None:
            missing_cells.require_spare_cells(data, self.components)
            self._coordinates(data)  # refuses cells that are fitted exactly, though they are many
        rank = spectrum.rank(data.statistics.root)
        if self._noise.prior is not None and rank <= self.components:
            fewer = f"Ask for at most {rank - 1}, or g" if rank > 1 else "G"
            cure = f"That leaves none to the noise. {fewer}ive noise_sd as a number."
            raise spectrum.too_few_directions(data, self.components, rank, cure)

    def _coordinates(self, data: Data) -> PCACoordinates:
        found = spectrum.Spectrum.of(spectrum.scaled_root(data, self.standardize), complete=True)
        basis = PCACoordinates(
            data.count,
            data.statistics.mean,
            spectrum.column_units(data, self.standardize),
            found.axes,
            found.squares / data.count,
            self.components,
            self._noise,
        )
        return missing_cells.refined(basis, data) if data.missing_cells else basis


class BoundProbabilisticPCA(BoundModel, of=ProbabilisticPCA):
    model: ProbabilisticPCA

    @cached_property
    def _basis(self) -> PCACoordinates:
        return self.model._coordinates(self.data)

    @property
    def priors(self) -> Mapping[str, object]:
        means = {f"mean[{name}]": prior for name, prior in self.model._means.items()}
        return {"loadings": self.model.loadings, "noise_sd": self.model.noise_sd, **means}

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        model = self.model
        dims = spectrum.loading_dims(self.layout, model.components)
        cells = len(model.columns) * model.components - math.comb(model.components + 1, 2)
        return (
            Variable("mean", {"column": self.layout.columns}),
            Variable("squared_diagonal", {"component": dims["component"]}, reported=False),
            Variable("below_diagonal", {"cell": tuple(range(cells))}, reported=False),
            Variable("loadings", dims),
            *model._noise.variables,
        )

    def pymc(self) -> Any:
        import pymc as pm

        basis, coords = self._basis, coordinates(self.variables)
        centres, widths = np.transpose([(p.mean, p.sd) for p in self.model._means.values()])
        chi_squares = diagonal_priors(self.model._loadings, self.model.components)
        shapes, rates = np.transpose([(p.shape, p.rate) for p in chi_squares])
        with pm.Model(coords={**coords, "row": range(self.data.count)}) as model:
            mean = pm.Normal("mean", centres, widths, dims="column")
            loadings = basis.pymc_loadings(
                pm.Gamma("squared_diagonal", shapes, rates, dims="component"),
                self.model._loadings.pymc("below_diagonal", dims="cell"),
            )
            covariance = loadings @ loadings.T + self.model._noise.pymc() ** 2 * np.eye(
                len(centres)
            )
            covariance *= np.outer(basis.units, basis.units)
            x = self.data.x
            if self.data.missing_cells:
                mean, covariance, x = missing_cells.pymc_marginals(mean, covariance, x)
            pm.MvNormal("y", mean, cov=covariance, observed=x, dims=("row", "column"))
        return model

    def new_density(self) -> Density:
        if (size := len(self.model.columns) * (self.model.components + 1)) > _MOST_PARAMETERS:
            raise InputError(
                f"A posterior over {size:,} means and loadings is past the limit of "
                f"{_MOST_PARAMETERS:,}. Use method 'ml' or 'em', or fewer components."
            )
        basis, means = self._basis, list(self.model._means.values())
        likelihood = complete_likelihood
        if self.data.missing_cells:
            likelihood = SeenCells.of(self.data.patterns, basis.units).likelihood
        return density(basis, likelihood, means, self.model._loadings, self._definition)

    def em_steps(self, priors: bool) -> EMSteps:
        model = self.model
        if not priors:
            model._require_noise(self.data)
        means = list(model._means.values()) if priors else [Flat()] * len(model.columns)
        loadings, noise = (
            (model._loadings, model._noise.prior or Flat()) if priors else (Flat(), Flat())
        )
        basis = self._basis
        if self.data.missing_cells:
            return GappySteps(
                basis, means, loadings, noise, SeenCells.of(self.data.patterns, basis.units)
            )
        return PCASteps(basis, means, loadings, noise)

    def maximum_likelihood(self) -> Parameters | None:
        """σ² is the mean of the D − K smallest eigenvalues, and W = V(Λ − σ²I)^½.

        With missing cells there is no closed form, and EM climbs to it.
        """
        if self.data.missing_cells:
            return None
        self.model._require_noise(self.data)
        basis = self._basis
        lower = np.eye(len(self.model.columns), self.model.components) * np.sqrt(basis.best_squares)
        return basis.parameters(basis.mean[None], lower[None], np.sqrt([basis.best_noise_variance]))

    def solve(self, rng: np.random.Generator) -> Solution:
        if (found := self.maximum_likelihood()) is not None:
            return Solution(found)
        return missing_cells.solution(self.em_steps(priors=False), rng)

    def simulated(self, observed: Parameters) -> Data:
        data = self.data
        drawn = np.where(np.isnan(data.x), np.nan, np.reshape(observed["y"], data.x.shape))
        return Data.of(self.layout, Rows(drawn))

    @property
    def log_likelihood_cost(self) -> float:
        return self.data.count + _PATTERN_COST * min(self.data.missing_cells, self.data.count)

    def _distribution(self, parameters: Parameters) -> RowDistribution:
        scores = Scores(parameters["loadings"], self.model._noise.variance(parameters))
        return RowDistribution(
            parameters["mean"], spectrum.column_units(self.data, self.model.standardize), scores
        )

    def predictive(self, parameters: Parameters, rows: Rows) -> RowPredictive:
        return RowPredictive(self._distribution(parameters), rows.x)

    def forecaster(self, posterior: Posterior) -> Forecaster:
        distribution = self._distribution(posterior.draws)
        return lambda rows: RowPredictive(distribution, rows.x)

    def rows_per_block(self, draws: int) -> int:
        return rows_per_block(draws * len(self.model.columns))

    def description(self, posterior: Posterior) -> tuple[str, ...]:
        model = self.model
        lines = ["Loadings and noise_sd are in sds of each column."] if model.standardize else []
        if missing := self.data.missing_cells:
            cells = self.data.count * len(model.columns)
            lines.insert(0, f"Missing cells: {missing:,} of {cells:,}, integrated out")
        return tuple(lines)

    def notes(self, posterior: Posterior) -> tuple[str, ...]:
        return missing_cells.unlinked_columns(self.data) if self.data.missing_cells else ()

    @offered
    def transform(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """Each row's expected `score[0]`, `score[1]`, … `predict` adds their uncertainty."""
        distribution = self._distribution(fitted.posterior.draws)
        return fitted.by_row(
            new, lambda rows: spectrum.by_component("score", distribution.averaged(rows.x))
        )

    @offered
    def reconstruct(self, fitted: Fitted, new: Any) -> pd.DataFrame:
        """Each row without its noise: the posterior mean of mean + Wz."""
        distribution = self._distribution(fitted.posterior.draws)

        def compute(rows: Rows) -> dict[str, Array]:
            signal = distribution.averaged(rows.x, distribution.scores.loadings)
            rebuilt = distribution.mean.mean(axis=0) + distribution.units * signal
            return dict(zip(self.model.columns, rebuilt.T, strict=True))

        return fitted.by_row(new, compute)

    @offered
    def explained_variance(self, fitted: Fitted) -> pd.DataFrame:
        """By component: an eigenvalue of WWᵀ + σ²I as `variance`, its `share`, `cumulative`."""
        draws = fitted.posterior.draws
        signal, noise = np.linalg.svdvals(draws["loadings"]) ** 2, self.model._noise.variance(draws)
        totals = signal.sum(axis=1, keepdims=True) + len(self.model.columns) * noise
        return spectrum.variance_table(signal + noise, totals)

    @offered
    def impute(self, fitted: Fitted, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """The columns with their missing cells filled in, then `sd[x]`, `lower[x]`, `upper[x]`.

        A cell that was given comes back as it was, with an sd of 0.
        """
        prob = probability("prob", prob)
        x = fitted.rows(frame := fitted.read(new)).x
        distribution = self._distribution(fitted.posterior.draws)
        parts = {"mean": x.copy(), "sd": np.zeros(x.shape), "lower": x.copy(), "upper": x.copy()}
        for missing, alike in by_pattern(np.isnan(x)):
            if not missing.any():
                continue
            for block in blocks(len(alike), self.rows_per_block(fitted.posterior.size)):
                found = distribution.missing_cells(x[alike[block]], missing).table(prob)
                for name, part in parts.items():
                    part[np.ix_(alike[block], missing)] = found[name].reshape(-1, missing.sum())
        labels = [
            c if name == "mean" else f"{name}[{c}]" for name in parts for c in self.model.columns
        ]
        return pd.DataFrame(np.hstack(list(parts.values())), frame.index, labels)

    @offered
    def sample(self, fitted: Fitted, count: int, seed: int | None = None) -> pd.DataFrame:
        """New rows, each under a posterior draw picked at random."""
        count = whole_number("count", count, most=_MOST_SAMPLED_CELLS // len(self.model.columns))
        rng, parts = fitted.generator(seed), []
        picks = rng.integers(fitted.posterior.size, size=count)
        for block in blocks(count, self.rows_per_block(self.model.components)):
            picked = {name: values[picks[block]] for name, values in fitted.posterior.draws.items()}
            parts.append(self._distribution(picked).draw(1, rng)[:, 0])
        return pd.DataFrame(np.vstack(parts), columns=list(self.model.columns))
