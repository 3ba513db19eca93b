"""The default prior on a formula's coefficients. No unit or origin matters, and the data win.

It is a Gaussian over the coefficients of the `Orthogonal` design, whose covariance has two parts.
The shared part is like a g-prior: it is wide in every direction, however collinear the columns are.
Each column's own part shrinks as ridge does where the data are weak, and widens to cover that
column's estimate. So no column's width depends on another's effect.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from scipy import linalg, special

from posterity.core.data import Data
from posterity.core.rows import Rows
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.common.orthogonal import Orthogonal, robust_spreads
from posterity.notes.dependence import ROUNDING
from posterity.numerics.arrays import Array
from posterity.numerics.roots import cholesky_from_root
from posterity.numerics.structs import struct
from posterity.numerics.threads import blocks, parallel_map
from posterity.priors import CentredNormal, Normal
from posterity.priors.joint import Correlated

# On a link's scale these give an indicator an sd of about 3.5, and a number one of 1.5 for each sd.
_OWN_WIDTH, _SHARED_WIDTH = 1.5, 1.0
_UNMEASURED_SD, _CLEAR = 10.0, 3.0  # in prior sds, and in standard errors
_NOISE_BOUND_TAIL = 0.05  # the tail probability behind the upper bound on the noise
_MANY_COLUMNS, _MANY_FOR_LABELS = 15, 50
_ROWS_OF_A_CLASS = 3  # for each column. With fewer, unshrunk estimates run far past the truth
_ODDS = np.geomspace(1e-3, 1e10, 300)  # of signal to noise
_CELLS_AT_ONCE = 2**16


@struct
class DefaultPrior:
    """u = combinations·w has this `mean`, and the covariance diag(own²) + shared·sharedᵀ."""

    combinations: Array
    mean: Array
    own: Array
    shared: Array
    columns: Sequence[int] = ()
    """The columns for which the user gave no prior."""

    @property
    def sds(self) -> Array:
        return np.asarray(np.hypot(self.own, np.linalg.norm(self.shared, axis=1)))

    def each(self, columns: Sequence[int], intercept: int | None) -> dict[int | None, Any]:
        """The marginal prior of each of some columns."""
        found, sds = dict[int | None, Any](), self.sds
        for i in columns:
            found[i], others = Normal(self.mean[i], sds[i]), np.delete(self.combinations[i], i)
            if i == intercept or others.any():
                found[i] = CentredNormal(self.mean[i], sds[i], tuple(others))
        return found

    def correlated(self, columns: list[int]) -> Correlated | None:
        if len(columns) < 2 or not self.shared[columns].any():
            return None
        root = self.root(columns) / self.sds[columns, None]
        return Correlated(tuple(columns), tuple(root[np.tril_indices(len(root))].tolist()))

    def root(self, columns: Sequence[int]) -> Array:
        """The Cholesky factor of the covariance of some columns."""
        at = list(columns)
        return cholesky_from_root(np.hstack([np.diag(self.own[at]), self.shared[at]]))

    def times(self, factor: float) -> Self:
        return replace(self, own=factor * self.own, shared=factor * self.shared)

    def measured(self, coef: Array, axes: Array) -> Array:
        """The maximum-likelihood u, without the directions that diverge, as under separation.

        `coef` is (D, K) for K predictors, and `axes` (D, K, P) a root of its covariance.
        """
        at, found = list(self.columns), self.combinations @ coef
        if not at:
            return found
        root = self.root(at)
        whitening = linalg.solve_triangular(root, self.combinations[at], lower=True)
        centre = linalg.solve_triangular(root, self.mean[at], lower=True)
        peak = (whitening @ coef - centre[:, None]).ravel()
        spread = np.tensordot(whitening, axes, 1).reshape(len(peak), -1)
        directions, errors, _ = np.linalg.svd(spread, full_matrices=False)
        effects = peak @ directions
        kept = np.where(
            np.abs(effects) > _CLEAR * errors, 1, 1 / (1 + (errors / _UNMEASURED_SD) ** 2)
        )
        found[at] = root @ ((directions @ (kept * effects)).reshape(len(at), -1) + centre[:, None])
        return found

    def farthest(self, u: Array) -> float:
        """The largest distance of the estimates (D, K) from the prior mean, in prior sds."""
        at = list(self.columns)
        whitened = linalg.solve_triangular(self.root(at), (u - self.mean[:, None])[at], lower=True)
        return float(np.abs(whitened).max(initial=0))

    def reaching(self, u: Array, share: float) -> Self:
        """Widened until each sd is at least `share` of the distance to its estimates (D, K)."""
        distances = np.abs(u - self.mean[:, None]).max(axis=1)
        return replace(self, own=np.maximum(self.own, share * distances))


def is_wide(data: Data) -> bool:
    """Whether there are so few rows for each column that the prior must shrink.

    The levels of one category, such as the pairs of a paired design, do not make it so.
    """
    layout, size = data.layout, len(data.layout.columns)
    levels = max(Counter(compress(layout.terms, layout.categorical)).values(), default=0)
    spare = data.statistics.count - size
    if layout.classes and size - levels >= _MANY_FOR_LABELS:  # a label says less than a number
        share = 1 / 2 if layout.ordered else 1 / len(layout.classes)
        if len(layout.classes) == 2:
            share -= abs(data.statistics.mean[-1] - share)  # the rarer one's
        spare = min(spare, share * data.statistics.count / _ROWS_OF_A_CLASS)
    return spare < 0 or spare < size - levels >= _MANY_COLUMNS


def by_column(design: Orthogonal, location: float, scale: float) -> DefaultPrior:
    """Each column may move η by 2.5·`scale`, about its `location`."""
    own = DEFAULT_WIDTH * scale / design.spreads
    return DefaultPrior(
        design.combinations, location * design.ones + 0.0, own, np.empty((len(own), 0))
    )


def residual_scale(design: Orthogonal, base: DefaultPrior, scale: float) -> float:
    """An upper confidence bound on the residual sd, capped at the response's `scale`."""
    _, residual, df = design.least_squares(base.mean)
    if df < 1 or not residual:
        return scale
    return min(_sd_at_most(residual, df), max(scale, residual / math.sqrt(df)))


def _sd_at_most(residual: float, df: float) -> float:
    return residual / math.sqrt(special.chdtri(df, 1 - _NOISE_BOUND_TAIL))


@struct
class Within:
    """The whitened design and the response, with the random terms projected out.

    A contrast within levels is measured against the noise alone, however far the levels lie apart.
    """

    rows: Array
    spare_rows: float
    least: float
    """A lower bound on the noise sd."""

    def scales(self, unit: float, along: Array) -> tuple[float, Array, Array]:
        """The noise, the scale along each whitened direction, and the estimates.

        Directions that vary only between levels keep the scale `unit` and the estimates `along`.
        """
        left, shares, turn = np.linalg.svd(self.rows[:, :-1], full_matrices=False)
        left, y = left * (shares > ROUNDING), self.rows[:, -1]
        residual = float(np.linalg.norm(y - left @ (y @ left)))
        df = self.spare_rows - (shares > ROUNDING).sum()
        noise = min(max(_sd_at_most(residual, df), self.least) or unit, unit) if df >= 1 else unit
        is_within = shares * unit > noise * (1 + ROUNDING)
        shares = np.where(is_within, shares, noise / unit)
        estimates = np.where(is_within, y @ left / shares, turn @ along[:, 0])
        return noise, turn.T * noise / shares, turn.T @ estimates[:, None]


def by_least_squares(
    design: Orthogonal, base: DefaultPrior, unit: float, within: Within | None = None
) -> DefaultPrior:
    """The prior where η has the response's unit. `unit` is the fixed terms' residual sd."""
    along = design.least_squares(base.mean)[0]
    noise, axes = unit, unit * np.eye(len(along))
    if within is not None:
        noise, axes, along = within.scales(unit, along)
    own = np.where(design.is_intercept, base.own, DEFAULT_WIDTH * noise / design.spreads)
    shared = DEFAULT_WIDTH * math.sqrt(design.count) * design.whitening @ axes
    u = base.mean[:, None] + design.whitening @ along
    return replace(base, own=own, shared=shared).reaching(u, DEFAULT_WIDTH)


def by_range(
    data: Data,
    location: float,
    unit: float,
    parameter: str | None = None,
    level: float = DEFAULT_WIDTH,
) -> DefaultPrior:
    """The prior on a link's scale, where a rare level must get no wider one than a common level.

    So the shared part weighs each row by its leverage, as Firth's penalty does. `level` is the
    intercept's width.
    """
    own_data = data if parameter is None else data.of_predictor(parameter)
    design = Orthogonal.of(own_data.layout, own_data.statistics)
    base, whitening = by_column(design, location, unit), design.whitening
    work = partial(_sums, parameter, design.origin, design.inverse, whitening)
    sums: Array = data.fold(work, np.add)
    sizes, gram = np.split(sums, [len(base.own)])
    root = np.linalg.cholesky(gram.reshape(whitening.shape[1], whitening.shape[1]))
    shared = _SHARED_WIDTH * unit * linalg.solve_triangular(root, whitening.T, lower=True).T
    spreads = robust_spreads((design.rows**2).sum(axis=0), sizes, design.spreads)
    own = unit * np.where(design.is_intercept, level, _OWN_WIDTH / spreads)
    return replace(base, own=own, shared=shared)


def _sums(
    parameter: str | None, origin: Array, inverse: Array, whitening: Array, rows: Rows
) -> Array:
    """Σ|r|, then the cross products of the whitened columns, weighted by leverage."""

    def part(at: slice) -> Array:
        some = rows.take(at)
        r = ((some.x if parameter is None else some.predictors[parameter]) - origin) @ inverse
        q = r @ whitening
        leverages = some.weighted(np.einsum("ij,ij->i", q, q))
        return np.append(some.total(np.abs(r)), (q.T * leverages) @ q)

    size = max(_CELLS_AT_ONCE // max(len(origin), 1), len(origin))
    return np.asarray(sum(parallel_map(part, blocks(len(rows), size) or [slice(0)])))


def with_robust_spreads(design: Orthogonal, data: Data) -> Orthogonal:
    """So that a rare value gets no wider a prior than a common one."""
    sizes: Array = data.fold(partial(_sizes, design), np.add)
    spreads = robust_spreads((design.rows**2).sum(axis=0), sizes, design.spreads)
    return replace(design, spreads=np.where(design.is_intercept, design.spreads, spreads))


def _sizes(design: Orthogonal, rows: Rows) -> Array:
    return np.asarray(rows.total(np.abs(design.freed(rows.x))))


def by_shrinkage(design: Orthogonal, base: DefaultPrior) -> DefaultPrior:
    """Ridge, at the ratio of signal to noise that the evidence favours. η has y's unit."""
    if (found := _Ridge.of(design, base, _ODDS)) is None:
        return base
    shrunk = replace(base, own=found.widths(_ODDS * found.noise))
    return shrunk.reaching(base.mean[:, None] + found.clear_effects, DEFAULT_WIDTH)


def by_shrinkage_on_link(
    design: Orthogonal, base: DefaultPrior, bounds: tuple[float, float]
) -> DefaultPrior:
    """The same from a working response, whose noise variance the family holds within `bounds`."""
    if (found := _Ridge.of(design, base, _ODDS)) is None:
        return base
    # Low counts flatten the working response, and what is too much for their noise is signal.
    flattening = np.maximum(bounds[0] / ((1 + _ODDS) * found.noise), 1)
    signal = _ODDS * found.noise * flattening + (found.noise - bounds[1]).clip(0)
    return found.up_to(base.own, signal)


def by_shrinkage_for_labels(design: Orthogonal, base: DefaultPrior, cuts: int) -> DefaultPrior:
    """The same where labels show only on which side of some `cuts` η and logistic noise fall.

    One cut through a Gaussian keeps 2/π of the share of its variance that is signal.
    """
    share = _ODDS / (1 + _ODDS) * (1 - (1 - 2 / math.pi) / cuts)
    if (found := _Ridge.of(design, base, share / (1 - share))) is None:
        return base
    return found.up_to(base.own * _OWN_WIDTH / DEFAULT_WIDTH, _ODDS * math.pi**2 / 3)


@struct
class _Ridge:
    """The share of the variance that is signal has a uniform prior, so it never collapses to 0."""

    design: Orthogonal
    base: DefaultPrior
    masses: Array
    """The posterior of `_ODDS`."""
    noise: Array
    """Its variance at each of those."""
    columns: float
    clear_effects: Array
    """(D, K): those that stand out even by least squares, which are not shrunk with the rest."""

    @classmethod
    def of(cls, design: Orthogonal, base: DefaultPrior, seen: Array) -> Self | None:
        """`seen` is how each of `_ODDS` shows in the response. None if that does not vary."""
        (along, residual, df), values = design.least_squares(base.mean), design.decomposition[1]
        columns, count = max((values**2).sum() / design.count, 1), along.shape[1]
        variances = 1 + np.outer(seen, values**2 / columns)
        misfit = ((along**2).sum(axis=1) / variances).sum(axis=1) + residual**2
        if not misfit.all():
            return None
        evidence = -(np.log(variances).sum(axis=1) + design.count * np.log(misfit)) * count / 2
        masses = special.softmax(evidence + np.log(_ODDS / (1 + _ODDS) ** 2))
        effects = design.whitening @ along * (df >= 1)
        if df >= 1:
            errors = np.linalg.norm(design.whitening, axis=1) * residual / math.sqrt(df * count)
            effects *= np.abs(effects) > special.stdtrit(df, special.ndtr(_CLEAR)) * errors[:, None]
        return cls(design, base, masses, misfit / design.count, columns, effects)

    def widths(self, signal: Array) -> Array:
        """`signal` is the variance of η at each of `_ODDS`."""
        own = math.exp(self.masses @ np.log(signal / self.columns) / 2) / self.design.spreads
        return np.where(self.design.is_intercept, self.base.own, own)

    def up_to(self, widest: Array, signal: Array) -> DefaultPrior:
        own, is_clear = self.widths(signal), self.clear_effects.any(axis=1)
        slopes = np.where(is_clear, widest, np.minimum(own, widest))
        return replace(self.base, own=np.where(self.design.is_intercept, own, slopes))
