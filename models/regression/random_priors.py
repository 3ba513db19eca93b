"""A user's `group_sd`, `group_corr` and `smooth_sd`: their checks and their defaults."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from posterity.core.data import Data
from posterity.core.errors import InputError, suggestion
from posterity.core.layout import INTERCEPT, RandomTerm
from posterity.models.common.columns import DEFAULT_WIDTH, spread
from posterity.numerics.arrays import Array
from posterity.numerics.statistics import Statistics
from posterity.priors import LKJ, Exponential, HalfStudentT
from posterity.priors.base import ScalarPrior, positive_setting

type Sd = ScalarPrior | float
type OneOrEach[T] = T | Mapping[str, T] | None

_FARTHEST_ORIGIN = 10_000
_SMOOTH_DF = 3  # a curve with many turns needs an sd far above its own size


def sd_label(term: RandomTerm, column: int) -> str:
    return term.name if term.is_smooth else f"{term.columns[column]} | {term.name}"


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

    def resolved(self, data: Data, scale: float) -> "RandomPriors":
        """`scale` is that of η."""
        sds, correlations, smooths = [], [], []
        for term, statistics in zip(data.layout.random, data.random_statistics, strict=True):
            own = 1.0 if term.parameter else scale
            if term.is_smooth:
                default = HalfStudentT(_SMOOTH_DF, DEFAULT_WIDTH * own / size(term, statistics))
                smooths.append(((term.name,), default))
                continue
            for i, mean in enumerate(own * _per_unit(term, statistics)):
                sds.append(((sd_label(term, i), term.name), Exponential(1 / mean)))
            if len(set(term.sets)) < len(term.sets):
                correlations.append(((term.name,), LKJ(2)))
        return RandomPriors(
            _filled("group_sd", self.group_sd, sds, "group term such as (1 | g)"),
            _filled("group_corr", self.group_corr, correlations, "correlated term such as (x | g)"),
            _filled("smooth_sd", self.smooth_sd, smooths, "smooth such as s(x)"),
        )


def size(smooth: RandomTerm, statistics: Statistics) -> float:
    """The root mean square of a smooth whose sd is 1. It is 1, unless a number multiplies it."""
    rows = statistics.stand_in_rows[:, : len(smooth.columns)]
    return float(np.linalg.norm(rows)) / math.sqrt(statistics.count) or 1.0


def _per_unit(group: RandomTerm, statistics: Statistics) -> Array:
    """An intercept far from its slopes' data must make up for what they do on the way there."""
    mean, sd = (part[: len(group.columns)] for part in (statistics.mean, statistics.sd))
    widths, slopes = 1 / spread(mean, sd), np.array(group.columns) != INTERCEPT
    if not slopes.all() and (far := np.abs(mean * widths) > _FARTHEST_ORIGIN).any():
        column = group.columns[far.argmax()]
        raise InputError(
            f"{column} lies over {_FARTHEST_ORIGIN:,} of its sds from 0, where the intercepts of "
            f"{group.name} are, so rounding would hide them. Write center({column}) in its place."
        )
    return np.where(slopes, widths, math.hypot(1, *(mean * widths)[slopes]))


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
    if not isinstance(given, Mapping):
        return {keys[0]: default if given is None else given for keys, default in wanted}
    known = list(dict.fromkeys(key for keys, _ in wanted for key in reversed(keys)))
    by_key = {_bare(key): value for key, value in given.items()}
    for key in given:
        if _bare(key) not in map(_bare, known):
            raise InputError(
                f"{name} has an entry for {key!r}, which the formula does not have. Its keys can "
                f"be: {', '.join(map(repr, known))}.{suggestion(str(key), known)}"
            )
    return {
        keys[0]: next((by_key[key] for key in map(_bare, keys) if key in by_key), default)
        for keys, default in wanted
    }


def _bare(key: object) -> str:
    return str(key).replace(" ", "").replace("`", "")
