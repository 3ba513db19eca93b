"""Numeric columns that are Gaussian within each class."""

import itertools
import math
from functools import cached_property
from typing import Any

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError
from posterity.core.layout import Layout
from posterity.core.variables import Variable
from posterity.models.classifiers.features import Features
from posterity.models.classifiers.marginals import (
    Correlation,
    Marginal,
    SdMarginal,
    StudentMarginal,
)
from posterity.models.common.columns import spread
from posterity.models.common.least_squares import column_lengths
from posterity.models.common.wishart import NormalWishart, normal_log_density
from posterity.models.common.wishart_scale import compact, narrowed_scale, narrowed_variances
from posterity.numerics.arrays import Array, Parameters
from posterity.numerics.structs import struct
from posterity.priors import NormalInverseWishart

_MOST_STRENGTH = 0.01
_MOST_CORRELATED_COLUMNS = 500
_SINGULAR = 1e-7  # singular value of a correlation root, whose square is lost in rounding


def numeric_names(layout: Layout) -> tuple[str, ...]:
    return tuple(itertools.compress(layout.columns, np.logical_not(layout.categorical)))


def resolved_prior(
    prior: NormalInverseWishart | None, covariance: str, data: Data
) -> NormalInverseWishart:
    """The given prior if it suits the columns, or else the default."""
    names = numeric_names(data.layout)
    joined = 1 if covariance == "diagonal" else len(names)
    if joined > _MOST_CORRELATED_COLUMNS:
        raise InputError(
            f"A covariance over {joined:,} columns is past the limit of "
            f"{_MOST_CORRELATED_COLUMNS}. Use covariance='diagonal', or fewer columns."
        )
    if prior is None:
        return _default_prior(covariance, data, df=joined + 2)
    scale = prior.arrays(names)[1]
    if prior.df <= joined - 1:
        raise InputError(
            f"Over {joined} columns, NormalInverseWishart's df must be above {joined - 1}, not "
            f"{prior.df:g}. A mild choice is {joined + 2}."
        )
    if joined == 1 and np.triu(scale, 1).any():
        raise InputError(
            "The columns are independent within a class, so NormalInverseWishart's scale must "
            "be diagonal. Give one number for each column."
        )
    return prior


def _default_prior(covariance: str, data: Data, df: int) -> NormalInverseWishart:
    """A prior weak enough that neither its scale nor its mean widens any class."""
    numeric = _numeric_columns(data.layout)
    mean, sd = data.statistics.mean[numeric], data.statistics.sd[numeric]
    counts, means, roots = _class_statistics(data)
    gaps = (means - mean)[counts > 0]
    scale = spread(mean, sd) ** 2 / len(counts) ** (2 / len(mean))
    if covariance == "shared":
        counts, roots = np.array([counts.sum() - len(gaps) + 1]), np.concatenate(roots)[None]
    if covariance == "diagonal":
        scale = narrowed_variances(scale, counts, (roots**2).sum(axis=1))
        distances = gaps**2 / scale
    else:
        scale = narrowed_scale(scale, counts, roots.mT @ roots)
        distances = (np.linalg.solve(np.linalg.cholesky(scale), gaps.T) ** 2).sum(axis=0)
        scale = compact(scale)
    return NormalInverseWishart(mean, 1 / max(2 * distances.max(), 1 / _MOST_STRENGTH), df, scale)


def _numeric_columns(layout: Layout) -> Array:
    return np.flatnonzero(np.logical_not(layout.categorical))


def _class_statistics(data: Data) -> tuple[Array, Array, Array]:
    """Counts (K,), means (K, D) and roots of the scatter (K, M, D), padded with zeros."""
    parts, numeric = data.class_statistics, _numeric_columns(data.layout)
    roots = np.zeros((len(parts), max(len(p.root) for p in parts), len(numeric)))
    for root, part in zip(roots, parts, strict=True):
        root[: len(part.root)] = part.root[:, numeric]
    counts = np.array([part.count for part in parts], dtype=float)
    return counts, np.array([part.mean[numeric] for part in parts]), roots


def gaussian_variables(covariance: str, layout: Layout) -> tuple[Variable, ...]:
    names = numeric_names(layout)
    own = {} if covariance == "shared" else {"class": layout.classes}
    variables = [
        Variable("means", {"class": layout.classes, "column": names}),
        Variable("sds", {**own, "column": names}),
    ]
    if covariance == "diagonal":
        return *variables, Variable("variances", {**own, "column": names}, reported=False)
    if pairs := tuple(map(", ".join, itertools.combinations(names, 2))):
        variables.append(Variable("correlations", {**own, "pair": pairs}))
    matrix = {**own, "column": names, "other_column": names}
    return *variables, Variable("covariances", matrix, reported=False)


@struct
class ClassGaussians(Features):
    """One `NormalWishart` serves each kind of covariance, by how it is batched.

    "full" has K matrices with one mean each, "shared" one matrix with K means, and "diagonal"
    K × D matrices of size 1.
    """

    covariance: str
    prior: NormalInverseWishart
    data: Data

    @cached_property
    def _numeric(self) -> Array:
        return _numeric_columns(self.data.layout)

    @cached_property
    def _statistics(self) -> tuple[Array, Array, Array]:
        return _class_statistics(self.data)

    @cached_property
    def _conjugates(self) -> tuple[NormalWishart, NormalWishart]:
        """The prior and the posterior."""
        counts, means, roots = self._statistics
        mean, scale = self.prior.arrays(numeric_names(self.data.layout))
        if self.covariance == "full":
            counts, means = counts[:, None], means[:, None]
        elif self.covariance == "shared":
            roots = np.concatenate(roots)
        else:
            counts = np.broadcast_to(counts[:, None], means.shape)[..., None]
            means, roots = means[..., None, None], np.linalg.norm(roots, axis=1)[..., None, None]
            mean, scale = mean[:, None, None], np.diag(scale)[:, None, None]
        strength, df = self.prior.strength, self.prior.df
        prior = NormalWishart.repeated(mean, strength, df, scale, counts.shape)
        return prior, prior.updated(counts, means, roots)

    def pymc(self, x: Array, labels: Any) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        from posterity.models.common.wishart_pymc import inverse_wishart, normal_by_class

        mean, scale = self.prior.arrays(numeric_names(self.data.layout))
        strength, df, dims = self.prior.strength, self.prior.df, ("class", "column")
        observed = {"observed": x[:, self._numeric], "dims": ("row", "column")}
        if self.covariance == "diagonal":
            variances = pm.InverseGamma("variances", df / 2, np.diag(scale) / 2, dims=dims)
            sds = pm.Deterministic("sds", pt.sqrt(variances), dims=dims)
            means = pm.Normal("means", mean, sds / math.sqrt(strength), dims=dims)
            pm.Normal("x", means[labels], sds[labels], **observed)
            return
        own = ("class",) if self.covariance == "full" else ()
        covariances = inverse_wishart("covariances", df, scale, (*own, "column", "other_column"))
        sds = pt.sqrt(pt.diagonal(covariances, axis1=-2, axis2=-1))
        pm.Deterministic("sds", sds, dims=(*own, "column"))
        if len(mean) > 1:
            pm.Deterministic(
                "correlations", _correlations(covariances, sds, len(mean)), dims=(*own, "pair")
            )
        means = pm.MvNormal("means", mean, cov=covariances / strength, dims=dims)
        if own:
            normal_by_class("x", means, covariances, labels, **observed)
        else:
            pm.MvNormal("x", means[labels], cov=covariances, **observed)

    def log_density(self, parameters: Parameters, x: Array) -> Array:
        x, each = x[:, self._numeric], []
        by_class = enumerate(parameters["means"].swapaxes(0, 1))
        if self.covariance == "diagonal":
            seen = ~np.isnan(columns := np.ascontiguousarray(x.T))
            for k, means in by_class:
                # A quadratic about a typical draw's mean keeps its digits.
                centre, variances = np.median(means[::16], axis=0), parameters["variances"][:, k]
                gaps, moved = np.where(seen, columns - centre[:, None], 0), means - centre
                level = moved**2 / variances + np.log(2 * math.pi * variances)
                terms = np.hstack([level, -2 * moved / variances, 1 / variances])
                each.append(-terms / 2 @ np.vstack([seen, gaps, gaps**2]))
        else:
            covariances = parameters["covariances"]
            for k, means in by_class:
                own = covariances[:, k] if self.covariance == "full" else covariances
                each.append(normal_log_density(x, means, own))
        return np.stack(each)

    def log_predictive(self, x: Array) -> Array:
        posterior, x = self._conjugates[1], x[:, self._numeric]
        if self.covariance == "diagonal":
            each = posterior.log_predictive(np.nan_to_num(x).T[..., None])[:, :, 0]
            return np.asarray(each.sum(axis=1, where=~np.isnan(x).T).T)
        return posterior.log_predictive(x).reshape(len(self.data.layout.classes), len(x)).T

    @property
    def log_evidence(self) -> float:
        prior, posterior = self._conjugates
        return float(posterior.log_evidence(prior).sum())

    @cached_property
    def marginals(self) -> list[Marginal]:
        posterior = self._conjugates[1]
        df, scale = posterior.marginal_df[..., None], posterior.root.mT @ posterior.root
        squares = np.diagonal(scale, 0, -2, -1)
        spreads = squares[..., None, :] / posterior.strength[..., None]
        found: list[Marginal] = [
            StudentMarginal(df[..., None], posterior.mean, spreads),
            SdMarginal(df, squares),
        ]
        if posterior.size > 1:
            found.append(
                Correlation(df + 1, _correlations(scale, np.sqrt(squares), posterior.size))
            )
        return found

    def draw(self, count: int, rng: np.random.Generator) -> Parameters:
        means, covariances = self._conjugates[1].draw(count, rng)
        return self._parameters(means.reshape(count, *self._statistics[1].shape), covariances)

    def empirical(self) -> Parameters:
        counts, means, roots = self._statistics
        layout = self.data.layout
        groups = [f"class {label!r}" for label in layout.classes]
        if self.covariance == "shared":
            counts, roots, groups = counts.sum()[None], np.concatenate(roots)[None], ["the classes"]
        for group, root in zip(groups, roots, strict=True):
            self._refuse_singular(root, group)
        if self.covariance == "diagonal":
            variances = (roots**2).sum(axis=1) / counts[:, None]
            return self._parameters(means[None], variances[None, ..., None, None])
        covariances = roots.mT @ roots / counts[:, None, None]
        own = covariances[None] if self.covariance == "full" else covariances
        return self._parameters(means[None], own)

    def _refuse_singular(self, root: Array, group: str) -> None:
        names = numeric_names(self.data.layout)
        if not (varies := root.any(axis=0)).all():
            cause = f"{names[varies.argmin()]} is constant there"
        elif self.covariance == "diagonal":
            return
        elif np.linalg.matrix_rank(root / column_lengths(root), tol=_SINGULAR) < len(names):
            cause = f"there are too few rows for {len(names)} columns, or one follows from others"
        else:
            return
        raise InputError(
            f"The empirical covariance within {group} is singular: {cause}. Use the posterior "
            "(the default method and prediction), which needs no inverse of it, or drop a column."
        )

    def _parameters(self, means: Array, covariances: Array) -> Parameters:
        if self.covariance == "diagonal":
            variances = covariances[..., 0, 0]
            return {"means": means, "sds": np.sqrt(variances), "variances": variances}
        sds, size = np.sqrt(np.diagonal(covariances, 0, -2, -1)), means.shape[-1]
        pairs = {"correlations": _correlations(covariances, sds, size)} if size > 1 else {}
        return {"means": means, "sds": sds, **pairs, "covariances": covariances}


def _correlations(covariances: Any, sds: Any, size: int) -> Any:
    """The correlation of each pair of columns, for arrays or tensors."""
    first, second = np.triu_indices(size, 1)
    return covariances[..., first, second] / (sds[..., first] * sds[..., second])
