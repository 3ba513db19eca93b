"""A user's `group_sd`, `group_corr` and `smooth_sd`: their checks and their defaults."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import INTERCEPT, Layout, RandomTerm
from posterity.models.common.columns import DEFAULT_WIDTH
from posterity.models.common.orthogonal import Orthogonal, robust_spreads
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.priors import LKJ, Exponential, HalfStudentT
from posterity.priors.arguments import frozen
from posterity.priors.base import ScalarPrior
from posterity.priors.joint import CentredLKJ
from posterity.priors.settings import positive_setting, stated_size

type Sd = ScalarPrior | float
type OneOrEach[T] = T | Mapping[str, T] | None

_FARTHEST_ORIGIN = 10_000
_GROUP_WIDTH, _LKJ_ETA = 1.5, 1
_SMOOTH_DF = 3  # a curve with many turns needs an sd far above its own size


def sd_label(term: RandomTerm, column: int) -> str:
    return term.name if term.is_smooth else f"{term.columns[column]} | {term.name}"


def by_level(smooth: RandomTerm) -> list[RandomTerm]:
    """A smooth for each level of its `by`."""
    each = [replace(smooth, name=f"{smooth.name}[{level}]", levels=()) for level in smooth.levels]
    return each or [smooth]


@dataclass(frozen=True)
class RandomPriors:
    """Once resolved, each is None or a dict: sds by their row's label, and LKJs by group."""

    group_sd: OneOrEach[Sd]
    group_corr: OneOrEach[LKJ]
    smooth_sd: OneOrEach[Sd]

    def checked(self) -> "RandomPriors":
        return RandomPriors(
            _each("group_sd", self.group_sd, _checked_sd),
            _each("group_corr", self.group_corr, _checked_lkj),
            _each("smooth_sd", self.smooth_sd, _checked_sd),
        )

    def stated_sd(self, layout: Layout) -> float:
        """The size that the settings give the groups' intercepts together."""
        groups = [
            term for term in layout.random if INTERCEPT in term.columns and not term.parameter
        ]
        each = (_given(self.group_sd, _keys(t, t.columns.index(INTERCEPT))) for t in groups)
        return math.hypot(*map(stated_size, each))

    def resolved(self, data: Data, unit: float) -> "RandomPriors":
        """`unit` is how far the fixed terms may leave η unexplained."""
        sds, correlations, smooths = [], [], []
        for t, term in enumerate(data.layout.random):
            own = 1.0 if term.parameter else unit
            if term.is_smooth:
                width = DEFAULT_WIDTH * own / size(term, data.random_statistics[t])
                named = map(_bare, self.smooth_sd) if isinstance(self.smooth_sd, Mapping) else ()
                is_shared = _bare(term.name) in named
                for piece in [term] if is_shared else by_level(term):
                    keys = tuple(dict.fromkeys([piece.name, term.name]))
                    smooths.append((keys, HalfStudentT(_SMOOTH_DF, width)))
                continue
            widths, correlation = self._of_group(data, t)
            for i, width in enumerate(own * widths):
                sds.append((_keys(term, i), Exponential(1 / (_GROUP_WIDTH * width))))
            if len(set(term.sets)) < len(term.sets):
                correlations.append(((term.name,), correlation))
        return RandomPriors(
            _filled("group_sd", self.group_sd, sds, "group term such as (1 | g)"),
            _filled("group_corr", self.group_corr, correlations, "correlated term such as (x | g)"),
            _filled("smooth_sd", self.smooth_sd, smooths, "smooth such as s(x)"),
        )

    def _of_group(self, data: Data, place: int) -> tuple[Array, LKJ]:
        """The width of each sd for one unit of η, and the prior of the correlations.

        They are set at average predictors, unless the user's own priors are about the origin.
        """
        term, design = data.layout.random[place], Orthogonal.of_group(data, place)
        sizes = data.rows.total(np.abs(data.rows.random[place].z @ design.inverse))
        widths = 1 / robust_spreads((design.rows**2).sum(axis=0), sizes, design.spreads)
        moved = {i for margin in term.margins for i in margin.lower}
        correlation = _given(self.group_corr, (term.name,))
        given = correlation or any(_given(self.group_sd, _keys(term, i)) for i in moved)
        if moved and (not given or isinstance(correlation, CentredLKJ)):
            return widths, CentredLKJ(_LKJ_ETA, frozen(design.combinations))
        at_origin = np.linalg.norm(design.inverse * widths, axis=1)
        if (at_origin > _FARTHEST_ORIGIN * widths).any():
            raise InputError(
                f"The slopes of {term.name} have their data over {_FARTHEST_ORIGIN:,} sds from 0, "
                "where the given priors put the intercepts, so rounding would hide them. Write "
                "center(x) for each slope x, or leave out group_sd= and group_corr=."
            )
        return at_origin, LKJ(_LKJ_ETA)


def _keys(group: RandomTerm, column: int) -> tuple[str, ...]:
    return sd_label(group, column), group.name


def size(smooth: RandomTerm, statistics: Statistics) -> float:
    """The root mean square of a smooth whose sd is 1. It is 1, unless a number multiplies it."""
    rows = statistics.stand_in_rows[:, : len(smooth.columns)]
    return float(np.linalg.norm(rows)) / math.sqrt(statistics.count) or 1.0


def _each[T](name: str, given: object, check: Callable[[str, object], T]) -> OneOrEach[T]:
    if isinstance(given, Mapping):
        return {key: check(name, value) for key, value in given.items()}
    return None if given is None else check(name, given)


def _checked_sd(name: str, given: object) -> Sd:
    setting = positive_setting(name, given)
    if setting is None or (isinstance(setting, ScalarPrior) and not setting.proper):
        raise InputError(
            f"{name} needs a proper prior or a number, since a flat one can leave no posterior. "
            "Use priors.HalfCauchy(1), or method 'ml' for an estimate without priors."
        )
    return setting


def _checked_lkj(name: str, given: object) -> LKJ:
    if not isinstance(given, LKJ):
        raise InputError(
            f"{name} must be priors.LKJ(eta), not {given!r:.80}. For no correlation, write "
            "(1 + x || g)."
        )
    return given


def _filled[T](
    name: str, given: OneOrEach[T], wanted: Sequence[tuple[tuple[str, ...], T]], kind: str
) -> dict[str, T] | None:
    """`wanted` has the keys that can set each entry, its own label first, and its default."""
    if not wanted:
        if given is not None:
            raise InputError(f"{name}= was given, but the formula has no {kind}. Leave it out.")
        return None
    known = list(dict.fromkeys(key for keys, _ in wanted for key in reversed(keys)))
    for key in given if isinstance(given, Mapping) else ():
        if _bare(key) not in map(_bare, known):
            raise InputError(
                f"{name} has an entry for {key!r}, which the formula does not have. Its keys can "
                f"be: {', '.join(map(repr, known))}.{suggestion(str(key), known)}"
            )
    return {keys[0]: _given(given, keys) or default for keys, default in wanted}


def _given[T](given: OneOrEach[T], keys: Sequence[str]) -> T | None:
    if not isinstance(given, Mapping):
        return given
    by_key = {_bare(key): value for key, value in given.items()}
    return next((by_key[key] for key in map(_bare, keys) if key in by_key), None)


def _bare(key: object) -> str:
    return str(key).replace(" ", "").replace("`", "")
